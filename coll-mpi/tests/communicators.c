/* However a communicator is made, it gets a team of its members, which goes when it is freed. */
#include "check.h"

/* Rank 0 starts a call before the others can, so starting must wait for nobody. */
static void use_and_free(MPI_Comm comm) {
    if (comm == MPI_COMM_NULL) return;
    int me, size, one = 1, total;
    MPI_Request request;
    MPI_Comm_rank(comm, &me), MPI_Comm_size(comm, &size);
    if (me > 0) MPI_Recv(NULL, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    SERVED(MPI_Iallreduce(&one, &total, 1, MPI_INT, MPI_SUM, comm, &request));
    for (int r = 1; r < size && me == 0; r++) MPI_Send(NULL, 0, MPI_INT, r, 0, comm);
    SERVED(gathers_its_members(comm));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(total == size);
    OK(MPI_Comm_free(&comm));
}

#define MADE_BY(call) (OK(call), use_and_free(comm))

static void every_constructor_gives_a_served_communicator(void) {
    MPI_Comm comm, grid;
    MPI_Group world, group;
    MPI_Request request;
    const int next = (rank + 1) % ranks, before = (rank + ranks - 1) % ranks, one = 1;
    MADE_BY(MPI_Comm_dup(WORLD, &comm));
    MADE_BY(MPI_Comm_dup(MPI_COMM_SELF, &comm));
    MADE_BY(MPI_Comm_dup_with_info(WORLD, MPI_INFO_NULL, &comm));
    OK(MPI_Comm_idup(WORLD, &comm, &request));
    MADE_BY(MPI_Wait(&request, MPI_STATUS_IGNORE));
    MADE_BY(MPI_Comm_split(WORLD, rank % 2, -rank, &comm));
    MADE_BY(MPI_Comm_split(WORLD, rank == 1 ? MPI_UNDEFINED : 0, 0, &comm));
    MADE_BY(MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm));

    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, ranks > 1 ? 2 : 1, (int[]){ranks - 1, 0}, &group);
    MADE_BY(MPI_Comm_create(WORLD, group, &comm));
    if (rank == 0 || rank == ranks - 1) MADE_BY(MPI_Comm_create_group(WORLD, group, 5, &comm));
    MPI_Group_free(&world), MPI_Group_free(&group);

    int lengths[2] = {0, 0};
    MPI_Dims_create(ranks, 2, lengths);
    OK(MPI_Cart_create(WORLD, 2, lengths, (int[]){1, 0}, 1, &grid));
    MADE_BY(MPI_Cart_sub(grid, (int[]){1, 0}, &comm));
    use_and_free(grid);
    MADE_BY(MPI_Graph_create(WORLD, ranks, (int[]){1, 2, 3, 4}, (int[]){0, 0, 0, 0}, 0, &comm));
    MADE_BY(MPI_Dist_graph_create(WORLD, 1, &rank, &one, &next, &one, MPI_INFO_NULL, 0, &comm));
    MADE_BY(MPI_Dist_graph_create_adjacent(WORLD, 1, &before, &one, 1, &next, &one, MPI_INFO_NULL, 0, &comm));
}

static void an_intercommunicator_is_passed_on_until_it_is_merged(void) {
    MPI_Comm half, inter, comm;
    OK(MPI_Comm_split(WORLD, rank % 2, 0, &half));
    OK(MPI_Intercomm_create(half, 0, WORLD, !(rank % 2), 0, &inter));
    PASSED(MPI_Barrier(inter));
    MADE_BY(MPI_Intercomm_merge(inter, rank % 2 == 0, &comm));
    MPI_Comm_free(&inter);
    use_and_free(half);
}

/* The next communicator mostly has the same handle. */
static void one_that_is_made_and_freed_unseen_is_served_from_its_first_blocking_call(void) {
    for (int order = -1; order <= 1; order += 2) {
        MPI_Comm comm;
        MPI_Request request;
        OK(PMPI_Comm_split(WORLD, 0, order * rank, &comm));
        PASSED(MPI_Ibarrier(comm, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        SERVED(gathers_its_members(comm));
        SERVED(MPI_Ibarrier(comm, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        OK(PMPI_Comm_free(&comm));
    }
}

static void a_pending_call_outlives_its_communicator(void) {
    enum { N = 1 << 18 };
    int *numbers = calloc(N, sizeof *numbers);
    MPI_Comm comm;
    MPI_Request request;
    for (int i = 0; i < N; i++) numbers[i] = i;
    OK(MPI_Comm_dup(WORLD, &comm));
    SERVED(MPI_Iallreduce(MPI_IN_PLACE, numbers, N, MPI_INT, MPI_SUM, comm, &request));
    OK(MPI_Comm_free(&comm));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    for (int i = 0; i < N; i++) CHECK(numbers[i] == i * ranks);
    free(numbers);
}

static int gather_at_the_end(MPI_Comm comm, int key, void *value, void *state) {
    (void)key, (void)value, (void)state;
    SERVED(gathers_its_members(comm));
    return MPI_SUCCESS;
}

/* Open MPI deletes a duplicate's attributes in an order that goes by their keys' numbers, and each
 * rank uses other keys here. */
static void a_delete_callback_may_use_its_communicator(void) {
    int keys[64];
    for (int i = 0; i < LENGTH(keys); i++) MPI_Comm_create_keyval(MPI_COMM_DUP_FN, gather_at_the_end, &keys[i], NULL);
    for (int i = 0; i < LENGTH(keys); i++) {
        MPI_Comm comm, copy;
        OK(MPI_Comm_split(WORLD, 0, i % 2 ? rank : -rank, &comm));
        MPI_Comm_set_attr(comm, keys[(i + 7 * rank) % LENGTH(keys)], NULL);
        OK(MPI_Comm_dup(comm, &copy));
        OK(MPI_Comm_free(&copy)), OK(MPI_Comm_free(&comm));
    }
    /* Here the callback makes the first call, and the next communicator mostly has the same handle. */
    for (int order = -1; order <= 1; order += 2) {
        MPI_Comm comm;
        OK(PMPI_Comm_split(WORLD, 0, order * rank, &comm));
        MPI_Comm_set_attr(comm, keys[0], NULL);
        OK(PMPI_Comm_free(&comm));
    }
    for (int i = 0; i < LENGTH(keys); i++) MPI_Comm_free_keyval(&keys[i]);
}

/* Half of them are never freed. */
static void many_are_told_apart(void) {
    static MPI_Comm comms[1500];
    for (int i = 0; i < LENGTH(comms); i++) OK(MPI_Comm_dup(i % 750 ? MPI_COMM_SELF : WORLD, &comms[i]));
    for (int i = 0; i < 2 * LENGTH(comms); i++) SERVED(gathers_its_members(comms[i % LENGTH(comms)]));
    for (int i = 0; i < LENGTH(comms) / 2; i++) OK(MPI_Comm_free(&comms[i]));
}

int main(void) {
    begin();
    SERVED(gathers_its_members(MPI_COMM_SELF));
    every_constructor_gives_a_served_communicator();
    if (ranks > 1) an_intercommunicator_is_passed_on_until_it_is_merged();
    one_that_is_made_and_freed_unseen_is_served_from_its_first_blocking_call();
    a_pending_call_outlives_its_communicator();
    a_delete_callback_may_use_its_communicator();
    many_are_told_apart();
    return end();
}
