/* Makes small MPI calls on two ranks, for .ci/instructions to count the instructions of on rank 0.
 *
 * Rank 1 starts each collective, and then says so in a message of the host's. So rank 0 finds its
 * data already there, and no count depends on timing. Prints how many calls followed the warm-up.
 *
 * usage: instructions allreduce|changing|iallreduce|allgatherv
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Both are multiples of every case's period. */
enum { WARM_UP = 60, CALLS = 600 };

static int rank;
static MPI_Comm comms[2];

/* Where callgrind forgets what it has counted so far. */
__attribute__((noinline)) void warmed_up(void) { __asm__ volatile(""); }

static void check(int is_right) {
    if (is_right) return;
    fprintf(stderr, "rank %d: a wrong result\n", rank);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void await_peer(void) { MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }

static void release_peer(MPI_Request *request) {
    MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    MPI_Wait(request, MPI_STATUS_IGNORE);
}

/* Eight bytes. Operator, type and communicator all differ from one shape to the next. */
static void allreduce(int shape, int blocks) {
    union { double real; long whole; } in, out;
    const int is_real = shape % 2, expected = (int[]){5, 3, 2}[shape % 3];
    const MPI_Op op = (MPI_Op[]){MPI_SUM, MPI_MAX, MPI_MIN}[shape % 3];
    const MPI_Datatype type = is_real ? MPI_DOUBLE : MPI_LONG;
    const MPI_Comm comm = comms[shape % 2];
    MPI_Request request;
    if (is_real) in.real = 2 + rank;
    else in.whole = 2 + rank;
    if (rank == 0) await_peer();
    if (rank == 0 && blocks) {
        MPI_Allreduce(&in, &out, 1, type, op, comm);
    } else {
        MPI_Iallreduce(&in, &out, 1, type, op, comm, &request);
        if (rank == 1) release_peer(&request);
        else MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    check(is_real ? out.real == expected : out.whole == expected);
}

/* The counts differ from one call to the next. */
static void allgatherv(int nth) {
    const int counts[] = {1 + nth % 2, 1 + nth % 3}, offsets[] = {0, counts[0]};
    const int in[] = {nth + rank, nth + rank, nth + rank};
    int out[5];
    MPI_Request request;
    if (rank == 0) {
        await_peer();
        MPI_Allgatherv(in, counts[0], MPI_INT, out, counts, offsets, MPI_INT, comms[0]);
    } else {
        MPI_Iallgatherv(in, counts[1], MPI_INT, out, counts, offsets, MPI_INT, comms[0], &request);
        release_peer(&request);
    }
    for (int i = 0; i < counts[0] + counts[1]; i++) check(out[i] == nth + (i >= counts[0]));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    comms[0] = MPI_COMM_WORLD;
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
    const char *name = argc > 1 ? argv[1] : "";
    for (int nth = 0; nth < WARM_UP + CALLS; nth++) {
        if (nth == WARM_UP) warmed_up();
        if (!strcmp(name, "allreduce")) allreduce(0, 1);
        else if (!strcmp(name, "changing")) allreduce(nth, 1);
        else if (!strcmp(name, "iallreduce")) allreduce(0, 0);
        else if (!strcmp(name, "allgatherv")) allgatherv(nth);
        else MPI_Abort(MPI_COMM_WORLD, 2);
    }
    if (rank == 0) printf("%d\n", CALLS);
    MPI_Comm_free(&comms[1]);
    MPI_Finalize();
    return 0;
}
