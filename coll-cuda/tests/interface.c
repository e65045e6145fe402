/* Device buffers and streams in coll.h. Rank 2 uses host memory. */
#include "../../coll-c/tests/check.h"
#include "device.h"

enum { COUNT = 100000, BYTES = COUNT * sizeof(int32_t) };

static int32_t values[COUNT], seen[COUNT];

static int32_t *filled(int32_t first) {
    for (int nth = 0; nth < COUNT; nth++) values[nth] = first + nth;
    return rank == 2 ? memcpy(malloc(BYTES), values, BYTES) : on_device(values, BYTES);
}

static void release(int32_t *buffer) {
    if (rank == 2) free(buffer);
    else CU(cuMemFree_v2, buffer);
}

static int holds(const int32_t *buffer, int32_t first, int32_t step) {
    copy(seen, buffer, BYTES);
    for (int nth = 0; nth < COUNT; nth++)
        if (seen[nth] != first + step * nth) return 0;
    return 1;
}

static void collectives(coll_team_t team) {
    int32_t *input = filled(rank), *output = filled(0), sum = ranks * (ranks - 1) / 2;
    coll_request_t request;
    OK(coll_allreduce(team, input, output, COUNT, COLL_I32, COLL_SUM));
    CHECK(holds(output, sum, ranks));
    OK(coll_iscan(team, input, output, COUNT, COLL_I32, COLL_MAX, &request));
    OK(coll_wait(&request, NULL));
    CHECK(holds(output, rank, 1));
    OK(coll_bcast_init(team, output, COUNT, COLL_I32, ranks - 1, &request));
    OK(coll_start(request));
    OK(coll_wait(&request, NULL));
    CHECK(holds(output, ranks - 1, 1));
    OK(coll_request_free(request));
    release(input), release(output);
}

static void messages(void) {
    int32_t *input = filled(rank), *output = filled(-1);
    coll_status_t status = COLL_STATUS_INIT;
    coll_request_t request;
    OK(coll_send_receive(world, input, BYTES, next, output, BYTES, previous, 1, &status));
    CHECK(holds(output, previous, 1) && status.bytes == BYTES && status.from == previous);
    OK(coll_ireceive(world, output, BYTES, next, 2, &request));
    OK(coll_send(world, input, BYTES, previous, 2));
    OK(coll_wait(&request, NULL));
    CHECK(holds(output, next, 1));
    OK(coll_isend(world, input, BYTES, next, 3, &request));
    OK(coll_receive(world, output, BYTES, COLL_ANY_RANK, 3, &status));
    OK(coll_wait(&request, NULL));
    CHECK(holds(output, previous, 1) && status.tag == 3);
    release(input), release(output);
}

static void windows(void) {
    int32_t *exposed = filled(rank), *own = filled(-1);
    coll_window_t window;
    OK(coll_window_create(world, exposed, BYTES, &window));
    OK(coll_get(window, own, BYTES, next, 0));
    CHECK(holds(own, next, 1));
    OK(coll_fence(window));
    OK(coll_put_signal(window, own, BYTES, previous, 0));
    OK(coll_wait_signal(window, next));
    CHECK(holds(exposed, (next + 1) % ranks, 1));
    OK(coll_window_free(window));
    release(exposed), release(own);
}

static void streams(void) {
    int32_t *buffer = filled(0), *pinned;
    coll_request_t request;
    void *stream;
    CU(cuStreamCreate, &stream, 1U);
    CU(cuMemHostAlloc, &pinned, (size_t)BYTES, 0U);
    for (int nth = 0; nth < COUNT; nth++) pinned[nth] = 1 + nth;
    OK(coll_team_set_stream(world, stream));
    CU(cuMemcpyAsync, buffer, pinned, (size_t)BYTES, stream);
    OK(coll_iallreduce(world, COLL_IN_PLACE, buffer, COUNT, COLL_I32, COLL_SUM, &request));
    CU(cuMemcpyAsync, pinned, buffer, (size_t)BYTES, stream);
    CU(cuStreamSynchronize, stream);
    CHECK(holds(pinned, ranks, ranks));
    OK(coll_wait(&request, NULL));
    CU(cuMemcpyAsync, buffer, pinned, (size_t)BYTES, stream);
    OK(coll_allreduce(world, COLL_IN_PLACE, buffer, COUNT, COLL_I32, COLL_SUM));
    CHECK(holds(buffer, ranks * ranks, ranks * ranks));
    OK(coll_team_set_stream(world, NULL));
    release(buffer);
}

static void on_the_host(void) {
    int count = 1;
    OK(coll_allreduce(world, COLL_IN_PLACE, &count, 1, COLL_I32, COLL_SUM));
    CHECK(count == ranks);
}

/* With an argument, the driver is loaded only after the team has been used. */
int main(int arguments, char **words) {
    coll_team_t twins[300];
    (void)words;
    if (arguments == 1) open_device();
    begin(NULL);
    OK(coll_barrier(world));
    if (arguments > 1) open_device_late(on_the_host);
    collectives(world), messages(), windows(), streams();
    /* The later handles are found in another way. */
    for (size_t nth = 0; nth < LENGTH(twins); nth++) OK(coll_team_duplicate(world, &twins[nth]));
    collectives(twins[LENGTH(twins) - 1]);
    for (size_t nth = 0; nth < LENGTH(twins); nth++) OK(coll_team_drop(twins[nth]));
    return end();
}
