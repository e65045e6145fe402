/* Each collective on device buffers gives what the host library gives on host copies of them. Rank 2
 * keeps its input in host memory. With an argument, the driver is loaded only after the first call. */
#include "../../coll-mpi/tests/check.h"
#include "device.h"

enum { MOST = 40000, LEN = 2 * 4 * MOST + 64, BYTES = LEN * sizeof(int) };

static int given[LEN], expected[LEN], seen[LEN], *input, *output;

static void prepare(void) {
    for (int nth = 0; nth < LEN; nth++) given[nth] = nth % 1013 * (rank + 1), expected[nth] = nth % 7 - rank;
    copy(input, given, BYTES), copy(output, expected, BYTES);
}

static int agrees(void) {
    copy(seen, output, BYTES);
    return !memcmp(seen, expected, BYTES);
}

/* The arguments name the buffers `in` and `out`. */
#define ON_HOST(name, ...) \
    { int *in = given, *out = expected; (void)in; prepare(); OK(PMPI_##name(__VA_ARGS__, WORLD)); }
#define ON_DEVICE(name, ...) { int *in = input, *out = output; (void)in; SERVED(MPI_##name(__VA_ARGS__)); }
#define BLOCKING(name, ...) \
    { ON_HOST(name, __VA_ARGS__) ON_DEVICE(name, __VA_ARGS__, WORLD) CHECK(agrees()); }
#define BOTH(name, started, ...) \
    { \
        MPI_Request request; \
        BLOCKING(name, __VA_ARGS__) ON_HOST(name, __VA_ARGS__) ON_DEVICE(started, __VA_ARGS__, WORLD, &request) \
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE)); \
        CHECK(agrees()); \
    }

static void moving(int count, MPI_Datatype type) {
    int counts[4], places[4], each[4], root = ranks - 1;
    for (int nth = 0; nth < ranks; nth++)
        counts[nth] = count - nth % 2, places[nth] = (ranks - 1 - nth) * count + 1, each[nth] = count - rank % 2;
    BOTH(Bcast, Ibcast, out, count, type, root)
    BOTH(Gather, Igather, in, count, MPI_INT, out, count, type, root)
    BOTH(Scatter, Iscatter, in, count, type, out, count, MPI_INT, root)
    BOTH(Allgather, Iallgather, in, count, type, out, count, type)
    BOTH(Allgather, Iallgather, MPI_IN_PLACE, 0, type, out, count, type)
    BOTH(Alltoall, Ialltoall, in, count, type, out, count, MPI_INT)
    BOTH(Alltoall, Ialltoall, MPI_IN_PLACE, 0, type, out, count, type)
    BOTH(Gatherv, Igatherv, in, counts[rank], type, out, counts, places, type, root)
    BOTH(Scatterv, Iscatterv, in, counts, places, type, out, counts[rank], type, root)
    BOTH(Allgatherv, Iallgatherv, in, counts[rank], MPI_INT, out, counts, places, type)
    BOTH(Alltoallv, Ialltoallv, in, each, places, type, out, counts, places, type)
}

static void add(void *left, void *right, int *count, MPI_Datatype *type) {
    const int step = *type == MPI_INT ? 1 : 2;
    for (int nth = 0; nth < *count * step; nth += step) ((int *)right)[nth] += ((int *)left)[nth];
}

static void reducing(int count, MPI_Datatype spaced, MPI_Op own) {
    BOTH(Allreduce, Iallreduce, in, out, count, MPI_INT, MPI_SUM)
    BOTH(Allreduce, Iallreduce, MPI_IN_PLACE, out, count, MPI_INT, MPI_MAX)
    BOTH(Reduce, Ireduce, in, out, count, MPI_INT, MPI_SUM, 0)
    BOTH(Scan, Iscan, in, out, count, MPI_INT, MPI_SUM)
    BOTH(Reduce_scatter_block, Ireduce_scatter_block, in, out, count, MPI_INT, MPI_SUM)
    BOTH(Allreduce, Iallreduce, in, out, count, MPI_SHORT_INT, MPI_MAXLOC)
    BLOCKING(Allreduce, in, out, count, MPI_INT, own)
    BLOCKING(Scan, MPI_IN_PLACE, out, count, spaced, own)
    /* In place, only the first block is defined afterwards. */
    ON_HOST(Reduce_scatter_block, MPI_IN_PLACE, out, count, MPI_INT, MPI_SUM)
    ON_DEVICE(Reduce_scatter_block, MPI_IN_PLACE, out, count, MPI_INT, MPI_SUM, WORLD)
    copy(seen, output, BYTES);
    CHECK(!memcmp(seen, expected, count * sizeof(int)));
}

static void persistent(void) {
#if MPI_VERSION >= 4
    MPI_Request request;
    ON_DEVICE(Allreduce_init, in, out, MOST, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request)
    for (int run = 0; run < 2; run++) {
        ON_HOST(Allreduce, in, out, MOST, MPI_INT, MPI_SUM)
        SERVED(MPI_Start(&request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        CHECK(agrees());
    }
    OK(MPI_Request_free(&request));
#endif
}

static void on_the_host(void) {
    int count = 1;
    SERVED(MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, WORLD));
    CHECK(count == ranks);
}

int main(int arguments, char **words) {
    MPI_Datatype spaced;
    MPI_Op own;
    (void)words;
    if (arguments == 1) open_device();
    begin();
    SERVED(MPI_Barrier(WORLD));
    if (arguments > 1) open_device_late(on_the_host);
    CHECK(ranks <= 4);
    input = rank == 2 ? malloc(BYTES) : on_device(given, BYTES), output = on_device(given, BYTES);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced), MPI_Type_commit(&spaced);
    MPI_Op_create(add, 1, &own);
    for (int count = 2; count <= MOST; count *= MOST / 2) {
        moving(count, MPI_INT), moving(count, spaced);
        reducing(count, spaced, own);
    }
    persistent();
    MPI_Type_free(&spaced), MPI_Op_free(&own);
    return end();
}
