/* The engine and the host work side by side: pending sends, threads, and finalisation. */
#include <pthread.h>

#include "check.h"

/* Rank 1 enters the barrier only once it has the message, which rank 0 is too busy to push. The
 * type has gaps, so that the receiver cannot just read it out of the sender's memory. */
static void a_pending_send_moves_during_a_barrier(void) {
    enum { N = 1 << 19 };
    int *numbers = calloc(2 * N, sizeof *numbers);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Datatype spaced;
    MPI_Type_vector(N, 1, 2, MPI_INT, &spaced);
    MPI_Type_commit(&spaced);
    if (rank == 0) {
        for (int i = 0; i < N; i++) numbers[2 * i] = i;
        MPI_Isend(numbers, 1, spaced, 1, 0, WORLD, &request);
    } else if (rank == 1) {
        MPI_Recv(numbers, N, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < N; i++) CHECK(numbers[i] == i);
    }
    SERVED(MPI_Barrier(WORLD));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Type_free(&spaced);
    free(numbers);
}

static void add_up(int round) {
    int total;
    SERVED(MPI_Allreduce(&round, &total, 1, MPI_INT, MPI_SUM, WORLD));
    CHECK(total == round * ranks);
}

static void *use_the_engine(void *unused) {
    for (int round = 0; round < 200; round++) add_up(round);
    return unused;
}

static void threads_use_the_engine_and_the_host_at_once(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, use_the_engine, NULL) == 0);
    for (int round = 0; round < 10; round++) {
        int got, left = (rank + ranks - 1) % ranks;
        MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % ranks, 0, &got, 1, MPI_INT, MPI_ANY_SOURCE,
                     MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
        CHECK(got == left);
        SERVED(MPI_Barrier(MPI_COMM_SELF));
    }
    CHECK(pthread_join(thread, NULL) == 0);
    /* Open MPI 4's MPI_Comm_create_group sends messages that a slower rank's wildcards would take. */
    SERVED(MPI_Barrier(WORLD));
}

/* Each thread makes a communicator of the same ranks, in whatever order, and packs its data. */
static void *use_a_communicator(void *argument) {
    const int tag = (int)(long)argument;
    MPI_Comm comm;
    MPI_Group world;
    MPI_Datatype spaced;
    MPI_Comm_group(WORLD, &world);
    OK(MPI_Comm_create_group(WORLD, world, tag, &comm));
    MPI_Type_vector(2, 1, 2, MPI_INT, &spaced), MPI_Type_commit(&spaced);
    for (int round = 0; round < 50; round++) {
        const int root = round % ranks;
        int sent[] = {tag, -1, round}, got[] = {0, -1, 0}, *buffer = rank == root ? sent : got;
        MPI_Request request = MPI_REQUEST_NULL;
        SERVED(round % 2 ? MPI_Bcast(buffer, 1, spaced, root, comm)
                         : MPI_Ibcast(buffer, 1, spaced, root, comm, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        CHECK(!memcmp(buffer, sent, sizeof sent));
    }
    MPI_Type_free(&spaced), MPI_Group_free(&world), MPI_Comm_free(&comm);
    return NULL;
}

static void threads_use_their_own_communicators_at_once(void) {
    pthread_t threads[3];
    for (long i = 0; i < LENGTH(threads); i++) {
        void *tag = (void *)((i + rank) % LENGTH(threads) + 1);
        CHECK(pthread_create(&threads[i], NULL, use_a_communicator, tag) == 0);
    }
    for (int i = 0; i < LENGTH(threads); i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

static int add_up_at_the_end(MPI_Comm comm, int key, void *value, void *state) {
    (void)comm, (void)key, (void)value, (void)state;
    add_up(7);
    return MPI_SUCCESS;
}

int main(void) {
    int level, key;
    CHECK(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level) == MPI_SUCCESS);
    CHECK(level == MPI_THREAD_MULTIPLE);
    find_place();
    if (ranks > 1) a_pending_send_moves_during_a_barrier();
    threads_use_the_engine_and_the_host_at_once();
    threads_use_their_own_communicators_at_once();

    /* Rank 0 makes its last call from within MPI_Finalize, and the others before it. */
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, add_up_at_the_end, &key, NULL);
    if (rank == 0) MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    else add_up(7);
    MPI_Comm_free_keyval(&key);
    return end();
}
