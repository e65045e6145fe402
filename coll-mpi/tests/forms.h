/* Calls a collective on the world in one of its four forms. */
#include "check.h"

#if MPI_VERSION < 4
/* The library has these even where the host does not. */
typedef MPI_Count N;
typedef MPI_Datatype T;
typedef const void *In;
typedef const N *Ns;
#define DECLARE(name, started, ...) \
    __attribute__((weak)) int MPI_##name##_c(__VA_ARGS__, MPI_Comm), \
        MPI_##started##_c(__VA_ARGS__, MPI_Comm, MPI_Request *);
DECLARE(Bcast, Ibcast, void *, N, T, int)
DECLARE(Gather, Igather, In, N, T, void *, N, T, int)
DECLARE(Scatter, Iscatter, In, N, T, void *, N, T, int)
DECLARE(Allgather, Iallgather, In, N, T, void *, N, T)
DECLARE(Alltoall, Ialltoall, In, N, T, void *, N, T)
DECLARE(Gatherv, Igatherv, In, N, T, void *, Ns, Ns, T, int)
DECLARE(Scatterv, Iscatterv, In, Ns, Ns, T, void *, N, T, int)
DECLARE(Allgatherv, Iallgatherv, In, N, T, void *, Ns, Ns, T)
DECLARE(Alltoallv, Ialltoallv, In, Ns, Ns, T, void *, Ns, Ns, T)
DECLARE(Alltoallw, Ialltoallw, In, Ns, Ns, const T *, void *, Ns, Ns, const T *)
DECLARE(Reduce, Ireduce, In, void *, N, T, MPI_Op, int)
DECLARE(Allreduce, Iallreduce, In, void *, N, T, MPI_Op)
DECLARE(Scan, Iscan, In, void *, N, T, MPI_Op)
DECLARE(Exscan, Iexscan, In, void *, N, T, MPI_Op)
DECLARE(Reduce_scatter_block, Ireduce_scatter_block, In, void *, N, T, MPI_Op)
DECLARE(Reduce_scatter, Ireduce_scatter, In, void *, Ns, T, MPI_Op)
#endif

/* Ranks must agree on `blocks`, but need not on `is_large`. */
static int blocks, is_large;
static MPI_Request request;

/* After it comes `finish`. */
#define CALL(name, started, ...) \
    (request = MPI_REQUEST_NULL, \
     SERVED(blocks ? (is_large ? MPI_##name##_c(__VA_ARGS__, WORLD) : MPI_##name(__VA_ARGS__, WORLD)) \
            : is_large ? MPI_##started##_c(__VA_ARGS__, WORLD, &request) \
                       : MPI_##started(__VA_ARGS__, WORLD, &request)))

static inline void finish(void) { OK(MPI_Wait(&request, MPI_STATUS_IGNORE)); }

/* A number for each rank, in both widths. */
struct list {
    int narrow[8];
    MPI_Count wide[8];
};

static inline void set(struct list *list, int r, int value) { list->wide[r] = list->narrow[r] = value; }

static inline void *array(struct list *list) { return is_large ? (void *)list->wide : list->narrow; }
