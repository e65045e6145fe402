/* Messages, and every way to learn of a request's end. */
#include "check.h"

#include <poll.h>

static int is(const coll_status_t *status, int from, int64_t tag, size_t bytes) {
    return status->size == sizeof *status && status->from == from && status->tag == tag && status->bytes == bytes;
}

static void a_message_is_described_by_probes_and_by_its_receive(void) {
    coll_status_t status = COLL_STATUS_INIT;
    int got[4], found;
    OK(coll_try_probe(world, COLL_ANY_RANK, 99, &found, &status));
    CHECK(!found && is(&status, -1, -1, 0));
    OK(coll_send(world, &rank, sizeof rank, next, UINT32_MAX));
    OK(coll_probe(world, COLL_ANY_RANK, COLL_ANY_TAG, &status));
    CHECK(is(&status, previous, UINT32_MAX, sizeof rank));
    OK(coll_try_probe(world, previous, UINT32_MAX, &found, NULL));
    CHECK(found);
    OK(coll_receive(world, got, sizeof got, COLL_ANY_RANK, UINT32_MAX, &status));
    CHECK(got[0] == previous && is(&status, previous, UINT32_MAX, sizeof rank));
    OK(coll_send(world, NULL, 0, next, 3));
    OK(coll_receive(world, NULL, 0, previous, COLL_ANY_TAG, &status));
    CHECK(is(&status, previous, 3, 0));
    OK(coll_barrier(world));
    OK(coll_send_receive(world, &rank, sizeof rank, previous, got, sizeof got, next, 4, &status));
    CHECK(got[0] == next && is(&status, next, 4, sizeof rank));
}

static void a_group_may_mix_kinds(void) {
    static char sent[300000], got[sizeof sent + 1];
    coll_status_t status = COLL_STATUS_INIT;
    coll_request_t requests[5] = {NULL}, persistent;
    size_t index;
    unsigned seen = 0;
    memset(sent, 'a' + rank, sizeof sent);
    OK(coll_ireceive(world, got, sizeof got, previous, 5, &requests[0]));
    OK(coll_isend(world, sent, sizeof sent, next, 5, &requests[2]));
    OK(coll_ibarrier(world, &requests[3]));
    OK(coll_barrier_init(world, &persistent));
    OK(coll_start(requests[4] = persistent));
    while (OK(coll_wait_any(requests, LENGTH(requests), &index, &status)), index < LENGTH(requests)) {
        CHECK(!(seen >> index & 1) && requests[index] == (index == 4 ? persistent : NULL));
        CHECK(index == 0 ? is(&status, previous, 5, sizeof sent) : is(&status, -1, -1, 0));
        seen |= 1u << index;
    }
    CHECK(seen == 0x1D && got[sizeof sent - 1] == 'a' + previous && got[sizeof sent] == 0);
    OK(coll_request_free(persistent));
}

/* Each rank sends to itself, so it knows when the message cannot have come. */
static void a_receive_is_unfinished_until_its_message_is_sent(void) {
    coll_status_t status = COLL_STATUS_INIT;
    coll_request_t request, copy;
    int got = -1, ended, cancelled, idle;
    OK(coll_ireceive(world, &got, sizeof got, rank, 6, &request));
    OK(coll_test(&request, &ended, NULL)), CHECK(!ended);
    OK(coll_test_for(&request, 0.002, &ended, NULL)), CHECK(!ended);
    OK(coll_progress(world, &idle)), CHECK(!idle);
    copy = request;
    OK(coll_cancel(&request, &cancelled)), CHECK(cancelled && !request);
    REFUSED(coll_wait(&copy, NULL), "`request` has been freed");

    OK(coll_ireceive(world, &got, sizeof got, rank, 6, &request));
    OK(coll_send(world, &rank, sizeof rank, rank, 6));
    do OK(coll_progress(world, &idle));
    while (!idle);
    OK(coll_cancel(&request, &cancelled)), CHECK(!cancelled);
    OK(coll_test(&request, &ended, &status));
    CHECK(ended && !request && got == rank && is(&status, rank, 6, sizeof rank));

    OK(coll_ibarrier(world, &request));
    OK(coll_cancel(&request, &cancelled)), CHECK(!cancelled);
    OK(coll_test_for(&request, 1e300, &ended, NULL)), CHECK(ended && !request);
}

static void the_descriptor_is_readable_once_a_request_has_ended(void) {
    struct pollfd polled = {0, POLLIN, 0};
    coll_notifier_t notifier;
    coll_request_t request;
    int got, ended;
    OK(coll_notifier_create(&notifier, &polled.fd));
    CHECK(poll(&polled, 1, 0) == 0);
    OK(coll_ireceive(world, &got, sizeof got, previous, 7, &request));
    OK(coll_notifier_watch(notifier, request, &ended)), CHECK(!ended);
    OK(coll_barrier(world));
    OK(coll_send(world, &rank, sizeof rank, next, 7));
    while (!ended) {
        CHECK(poll(&polled, 1, 60000) == 1);
        OK(coll_notifier_clear(notifier));
        OK(coll_notifier_watch(notifier, request, &ended));
    }
    OK(coll_wait(&request, NULL));
    CHECK(got == previous);
    OK(coll_notifier_free(notifier));
    REFUSED(coll_notifier_clear(notifier), "`notifier` has been freed");
}

/* Tells the rank itself, through a team of the callback's own. */
static void relay(void *team, coll_result_t result, const coll_status_t *status) {
    CHECK(result == COLL_OK ? is(status, previous, 8, sizeof rank) : !!strstr(coll_last_error(), "enough"));
    coll_request_t request;
    static coll_result_t told;
    told = result;
    OK(coll_isend(team, &told, sizeof told, rank, 9, &request));
    OK(coll_on_end(&request, NULL, NULL));
}

static void a_callback_gets_the_outcome(void) {
    /* A callback may still be in its call when this thread has heard from it, so each has its team. */
    coll_team_t team, relays[2];
    coll_request_t request, told;
    coll_result_t result;
    int got;
    OK(coll_team_duplicate(world, &team));
    for (int fails = 0; fails < 2; fails++) {
        OK(coll_team_duplicate(world, &relays[fails]));
        OK(coll_ireceive(relays[fails], &result, sizeof result, rank, 9, &told));
        OK(coll_ireceive(team, &got, sizeof got, previous, 8, &request));
        OK(coll_on_end(&request, relay, relays[fails])), CHECK(!request);
        OK(coll_barrier(world));
        OK(fails ? coll_team_abort(team, "enough") : coll_send(team, &rank, sizeof rank, next, 8));
        OK(coll_wait(&told, NULL));
        CHECK(result == (fails ? COLL_ERROR_ABORTED : COLL_OK) && got == previous);
    }
    OK(coll_barrier(world));
    OK(coll_team_drop(team));
    for (int nth = 0; nth < 2; nth++) {
        while (coll_team_drop(relays[nth])) CHECK(strstr(coll_last_error(), "in use"));
    }
}

static void waiting_for_all_frees_all_and_gives_the_first_failure(void) {
    coll_team_t team;
    coll_request_t requests[2];
    char got;
    OK(coll_team_subteam(world, &rank, 1, &team));
    OK(coll_ireceive(team, &got, 1, 0, 0, &requests[0]));
    OK(coll_ibarrier(world, &requests[1]));
    (void)coll_send(team, "too long", 8, 0, 0);
    CHECK(coll_wait_all(requests, 2) == COLL_ERROR_MISMATCH && !requests[0] && !requests[1]);
    OK(coll_team_drop(team));
}

static void a_tolerant_team_outlives_a_member(void) {
    int got;
    OK(coll_team_set_fault_tolerant(world, 1));
    OK(coll_barrier(world));
    if (rank == 1) return;
    CHECK(coll_receive(world, &got, sizeof got, 1, 0, NULL) == COLL_ERROR_RANK_GONE && coll_last_error_rank() == 1);
    OK(coll_send_receive(world, &rank, sizeof rank, rank, &got, sizeof got, rank, 0, NULL));
    CHECK(got == rank);
}

int main(void) {
    begin(NULL);
    a_message_is_described_by_probes_and_by_its_receive();
    a_group_may_mix_kinds();
    a_receive_is_unfinished_until_its_message_is_sent();
    the_descriptor_is_readable_once_a_request_has_ended();
    a_callback_gets_the_outcome();
    waiting_for_all_frees_all_and_gives_the_first_failure();
    if (ranks > 1) a_tolerant_team_outlives_a_member();
    OK(coll_team_drop(world));
    return 0;
}
