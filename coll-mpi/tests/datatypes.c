/* Ranks that describe the same integers with different datatypes are all served. */
#include "check.h"

enum { PAIRS = 3000, INTS = 2 * PAIRS, GAP = -1 };
enum { PLAIN, CONTIGUOUS, LARGE, SPACED, SWAPPED, ABSOLUTE, LAYOUTS };

/* Blocks of INTS integers, in one of the layouts. */
struct buffer {
    int layout, length, *memory;
    void *address;
    int count;
    MPI_Datatype type;
};

static int *at(struct buffer b, int i) {
    return &b.memory[b.layout == SPACED ? 2 * i : b.layout == SWAPPED ? i ^ 1 : i];
}

static struct buffer make(int layout) {
    struct buffer b = {.layout = layout % LAYOUTS, .length = 2 * INTS * ranks, .count = PAIRS};
    MPI_Datatype inner = MPI_DATATYPE_NULL;
    MPI_Aint address;
    b.address = b.memory = malloc(sizeof(int) * b.length);
    for (int i = 0; i < b.length; i++) b.memory[i] = GAP;
    switch (b.layout) {
    case PLAIN: b.type = MPI_INT, b.count = INTS; return b;
    case CONTIGUOUS:
        MPI_Type_dup(MPI_INT, &inner);
        MPI_Type_contiguous(2, inner, &b.type);
        break;
    case LARGE: MPI_Type_contiguous_c(2, MPI_INT, &b.type); break;
    case SPACED:
        MPI_Type_vector(2, 1, 2, MPI_INT, &inner);
        MPI_Type_create_resized(inner, 0, 4 * sizeof(int), &b.type);
        break;
    case SWAPPED: /* It has no gaps, and yet cannot be copied as it lies. */
        MPI_Type_create_indexed_block(2, 1, (int[]){1, 0}, MPI_INT, &inner);
        MPI_Type_contiguous(1, inner, &b.type);
        break;
    case ABSOLUTE:
        MPI_Get_address(b.memory, &address);
        MPI_Type_create_hindexed_block(1, 2, &address, MPI_INT, &b.type);
        b.address = MPI_BOTTOM;
        break;
    }
    if (inner != MPI_DATATYPE_NULL) MPI_Type_free(&inner);
    MPI_Type_commit(&b.type);
    return b;
}

/* Checks that just `written` integers were, and frees the buffer. */
static void drop(struct buffer b, int written) {
    for (int i = 0; i < b.length; i++) written -= b.memory[i] != GAP;
    CHECK(written == 0);
    if (b.layout != PLAIN) MPI_Type_free(&b.type);
    free(b.memory);
}

static int value(int from, int i) { return 1000003 * from + i; }

static void bcast(int layout, int root) {
    struct buffer b = make(layout);
    for (int i = 0; i < INTS && rank == root; i++) *at(b, i) = value(root, i);
    SERVED(MPI_Bcast(b.address, b.count, b.type, root, WORLD));
    for (int i = 0; i < INTS; i++) CHECK(*at(b, i) == value(root, i));
    drop(b, INTS);
}

static void exchange(int is_alltoall, int from, int to, int in_place) {
    struct buffer in = make(from), out = make(to);
    const int sent = is_alltoall ? INTS * ranks : INTS, own = INTS * rank;
    for (int i = 0; i < sent; i++) {
        *at(in, i) = value(rank, i);
        if (in_place) *at(out, is_alltoall ? i : own + i) = value(rank, i);
    }
    SERVED((is_alltoall ? MPI_Alltoall : MPI_Allgather)(in_place ? MPI_IN_PLACE : in.address,
        in.count, in.type, out.address, out.count, out.type, WORLD));
    for (int i = 0; i < INTS * ranks; i++)
        CHECK(*at(out, i) == value(i / INTS, is_alltoall * own + i % INTS));
    drop(in, sent), drop(out, INTS * ranks);
}

static void a_predefined_pair_with_padding_is_moved(void) {
    struct { short value; int index; } pairs[3] = {{0}};
    for (int i = 0; i < 3 && rank == 0; i++) pairs[i].value = i + 1, pairs[i].index = -i;
    SERVED(MPI_Bcast(pairs, 3, MPI_SHORT_INT, 0, WORLD));
    for (int i = 0; i < 3; i++) CHECK(pairs[i].value == i + 1 && pairs[i].index == -i);
}

int main(void) {
    begin();
    for (int first = 0; first < LAYOUTS; first++) {
        bcast(first + rank, first % ranks);
        for (int is_alltoall = 0; is_alltoall < 2; is_alltoall++) {
            for (int to = 0; to < LAYOUTS; to++) exchange(is_alltoall, first + rank, to + rank, 0);
            exchange(is_alltoall, PLAIN, first + rank, 1);
        }
    }
    a_predefined_pair_with_padding_is_moved();
    return end();
}
