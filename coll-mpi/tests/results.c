/* Every collective gives the right result, for every type and operator, in place or not. */
#include <stdint.h>

#include "check.h"

#define NUMBERS(X) \
    X(MPI_CHAR, char) X(MPI_SIGNED_CHAR, signed char) X(MPI_UNSIGNED_CHAR, unsigned char) \
    X(MPI_SHORT, short) X(MPI_UNSIGNED_SHORT, unsigned short) X(MPI_INT, int) \
    X(MPI_UNSIGNED, unsigned) X(MPI_LONG, long) X(MPI_UNSIGNED_LONG, unsigned long) \
    X(MPI_LONG_LONG, long long) X(MPI_UNSIGNED_LONG_LONG, unsigned long long) \
    X(MPI_INT8_T, int8_t) X(MPI_INT16_T, int16_t) X(MPI_INT32_T, int32_t) X(MPI_INT64_T, int64_t) \
    X(MPI_UINT8_T, uint8_t) X(MPI_UINT16_T, uint16_t) X(MPI_UINT32_T, uint32_t) \
    X(MPI_UINT64_T, uint64_t) X(MPI_AINT, MPI_Aint) X(MPI_OFFSET, MPI_Offset) \
    X(MPI_COUNT, MPI_Count) X(MPI_FLOAT, float) X(MPI_DOUBLE, double) X(MPI_INTEGER, MPI_Fint) \
    X(MPI_INTEGER1, int8_t) X(MPI_INTEGER2, int16_t) X(MPI_INTEGER4, int32_t) \
    X(MPI_INTEGER8, int64_t) X(MPI_REAL, float) X(MPI_DOUBLE_PRECISION, double) \
    X(MPI_REAL4, float) X(MPI_REAL8, double)

/* Both signs occur, so that a signed type taken for an unsigned one shows. */
#define OPERAND(type, from, i) ((type)(((from) * 3 + (i)) % 7 - 3))
#define REDUCE_AS(handle, type) \
    for (int o = 0; o < LENGTH(ops); o++) { \
        type in[7], out[7]; \
        for (int i = 0; i < 7; i++) in[i] = OPERAND(type, rank, i); \
        SERVED(MPI_Allreduce(in, out, 7, handle, ops[o], WORLD)); \
        for (int i = 0; i < 7; i++) { \
            type all = OPERAND(type, 0, i); \
            for (int from = 1; from < ranks; from++) { \
                type next = OPERAND(type, from, i); \
                if (ops[o] == MPI_SUM) all += next; \
                else if (ops[o] == MPI_PROD) all *= next; \
                else if (ops[o] == MPI_MIN ? next < all : next > all) all = next; \
            } \
            CHECK(out[i] == all); \
        } \
    }

static void every_type_and_operator_is_reduced(void) {
    const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
    NUMBERS(REDUCE_AS)
}

enum { UNTOUCHED = -1 };

static int value(int from, int i) { return 1000003 * from + i; }

static int sum(int i) {
    int total = 0;
    for (int from = 0; from < ranks; from++) total += value(from, i);
    return total;
}

/* Fills both buffers, and returns the one to pass as the input. */
static void *prepare(int *in, int *out, int n, int in_place) {
    for (int i = 0; i <= n * ranks; i++) in[i] = value(rank, i), out[i] = UNTOUCHED;
    if (in_place) memcpy(out, in, sizeof *in * n * ranks);
    return in_place ? MPI_IN_PLACE : in;
}

/* Odd ranks use the large-count form, which matches the other. */
#define EITHER(name, ...) SERVED(rank % 2 ? name##_c(__VA_ARGS__) : name(__VA_ARGS__))

static void every_collective_gives_its_result(int n, int in_place) {
    int *in = malloc(sizeof *in * (n * ranks + 1)), *out = malloc(sizeof *out * (n * ranks + 1));
    void *input;
    SERVED(MPI_Barrier(WORLD));

    for (int root = 0; root < ranks; root++) {
        prepare(in, out, n, 0);
        EITHER(MPI_Bcast, in, n, MPI_INT, root, WORLD);
        for (int i = 0; i <= n; i++) CHECK(in[i] == value(i < n ? root : rank, i));

        input = prepare(in, out, n, in_place && rank == root);
        EITHER(MPI_Reduce, input, rank == root ? out : NULL, n, MPI_INT, MPI_SUM, root, WORLD);
        for (int i = 0; i < n; i++) CHECK(in[i] == value(rank, i) && (rank != root || out[i] == sum(i)));
    }

    input = prepare(in, out, n, in_place);
    EITHER(MPI_Allreduce, input, out, n, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < n; i++) CHECK(out[i] == sum(i));

    input = prepare(in, out, n, in_place);
    EITHER(MPI_Reduce_scatter_block, input, out, n, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < n; i++) CHECK(out[i] == sum(rank * n + i));
    CHECK(in_place || out[n] == UNTOUCHED);

    /* In place, the input's count and type are ignored. */
    const int sent = in_place ? -1 : n;
    const MPI_Datatype as = in_place ? MPI_DATATYPE_NULL : MPI_INT;
    prepare(in, out, n, 0);
    if (in_place) memcpy(out + rank * n, in, sizeof *in * n);
    EITHER(MPI_Allgather, input, sent, as, out, n, MPI_INT, WORLD);
    for (int i = 0; i < n * ranks; i++) CHECK(out[i] == value(i / n, i % n));
    CHECK(out[n * ranks] == UNTOUCHED);

    prepare(in, out, n, in_place);
    EITHER(MPI_Alltoall, input, sent, as, out, n, MPI_INT, WORLD);
    for (int i = 0; i < n * ranks; i++) CHECK(out[i] == value(i / n, rank * n + i % n));
    CHECK(out[n * ranks] == UNTOUCHED);
    free(in), free(out);
}

static void empty_calls_need_no_buffers(void) {
    SERVED(MPI_Bcast(NULL, 0, MPI_INT, 0, WORLD));
    SERVED(MPI_Reduce(NULL, NULL, 0, MPI_INT, MPI_SUM, 0, WORLD));
    SERVED(MPI_Allreduce(NULL, NULL, 0, MPI_INT, MPI_SUM, WORLD));
    SERVED(MPI_Reduce_scatter_block(NULL, NULL, 0, MPI_INT, MPI_SUM, WORLD));
    SERVED(MPI_Allgather(NULL, 0, MPI_INT, NULL, 0, MPI_INT, WORLD));
    SERVED(MPI_Alltoall(NULL, 0, MPI_INT, NULL, 0, MPI_INT, WORLD));
}

int main(void) {
    const int counts[] = {0, 1, 37, 300001};
    begin();
    every_type_and_operator_is_reduced();
    for (int i = 0; i < 2 * LENGTH(counts); i++) every_collective_gives_its_result(counts[i / 2], i % 2);
    empty_calls_need_no_buffers();
    return end();
}
