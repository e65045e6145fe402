/* Blocks from MPI_Alloc_mem: which of them are shared, and that they serve every purpose. */
#include "check.h"

enum { COUNT = 300001 };

/* Whether an address lies in the engine's shared memory. */
static int is_shared(const void *address) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    unsigned long from, to, at = (unsigned long)address;
    int found = 0;
    CHECK(maps);
    while (fgets(line, sizeof line, maps))
        if (sscanf(line, "%lx-%lx", &from, &to) == 2 && from <= at && at < to) found = !!strstr(line, "memfd:coll");
    fclose(maps);
    return found;
}

static void *allocate(MPI_Aint bytes, MPI_Info info) {
    void *block;
    OK(MPI_Alloc_mem(bytes, info, &block));
    return block;
}

static void only_large_blocks_without_hints_are_shared(void) {
    MPI_Info hints;
    MPI_Info_create(&hints);
    void *large = allocate(1 << 20, MPI_INFO_NULL);
    void *others[] = {allocate(100, MPI_INFO_NULL), allocate(1 << 20, hints), allocate(1 << 29, MPI_INFO_NULL)};
    CHECK(is_shared(large) == (ranks > 1));
    for (int i = 0; i < LENGTH(others); i++) {
        CHECK(!is_shared(others[i]));
        OK(MPI_Free_mem(others[i]));
    }
    OK(PMPI_Free_mem(large));
    CHECK(allocate(1 << 20, MPI_INFO_NULL) == large);
    OK(MPI_Free_mem(large));
    MPI_Info_free(&hints);
}

static void reductions_give_the_bits_that_ordinary_buffers_do(void) {
    const size_t bytes = COUNT * sizeof(float);
    float *in = allocate(bytes, MPI_INFO_NULL), *out = allocate(bytes, MPI_INFO_NULL);
    float *plain = malloc(bytes), *expected = malloc(bytes);
    for (int i = 0; i < COUNT; i++) in[i] = plain[i] = 1.0f / (1 + i % 977 + 13 * rank);
    SERVED(MPI_Scan(plain, expected, COUNT, MPI_FLOAT, MPI_SUM, WORLD));
    SERVED(MPI_Scan(in, out, COUNT, MPI_FLOAT, MPI_SUM, WORLD));
    CHECK(!memcmp(out, expected, bytes));
    SERVED(MPI_Allreduce(plain, expected, COUNT, MPI_FLOAT, MPI_SUM, WORLD));
    SERVED(MPI_Reduce(in, out, COUNT, MPI_FLOAT, MPI_SUM, 0, WORLD));
    CHECK(rank != 0 || !memcmp(out, expected, bytes));
    SERVED(MPI_Allreduce(rank % 2 ? plain : in, out, COUNT, MPI_FLOAT, MPI_SUM, WORLD));
    CHECK(!memcmp(out, expected, bytes));
    SERVED(MPI_Allreduce(MPI_IN_PLACE, in, COUNT, MPI_FLOAT, MPI_SUM, WORLD));
    CHECK(!memcmp(in, expected, bytes));
    MPI_Free_mem(in), MPI_Free_mem(out), free(plain), free(expected);
}

static void the_host_can_make_a_window_of_one(void) {
    int *block = allocate(1 << 20, MPI_INFO_NULL), got = -1;
    MPI_Win window;
    block[1000] = rank;
    if (ranks > 1) {
        OK(MPI_Win_create(block, 1 << 20, sizeof(int), MPI_INFO_NULL, WORLD, &window));
        OK(MPI_Win_fence(0, window));
        OK(MPI_Get(&got, 1, MPI_INT, (rank + 1) % ranks, 1000, 1, MPI_INT, window));
        OK(MPI_Win_fence(0, window));
        OK(MPI_Win_free(&window));
        CHECK(got == (rank + 1) % ranks);
    }
    OK(MPI_Free_mem(block));
}

int main(void) {
    begin();
    only_large_blocks_without_hints_are_shared();
    reductions_give_the_bits_that_ordinary_buffers_do();
    the_host_can_make_a_window_of_one();
    return end();
}
