/* What the test programs share. Each counts the calls that the engine should serve and pass on,
 * and rank 0 prints the line that COLL_STATS=1 must then give. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define SERVED(call) ((void)served++, CHECK((call) == MPI_SUCCESS))
#define PASSED(call) ((void)passed++, CHECK((call) == MPI_SUCCESS))

static int rank, ranks;
static _Atomic int served, passed;

static inline void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: on rank %d of %d, not true: %s\n", file, line, rank, ranks, condition);
    exit(1);
}

static inline void find_place(void) {
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
}

static inline void begin(void) {
    CHECK(MPI_Init(NULL, NULL) == MPI_SUCCESS);
    find_place();
}

static inline void print_expected_stats(void) {
    if (rank == 0) printf("coll: served %d collective calls, passed on %d\n", served, passed);
}

static inline int end(void) {
    CHECK(MPI_Finalize() == MPI_SUCCESS);
    print_expected_stats();
    return 0;
}
