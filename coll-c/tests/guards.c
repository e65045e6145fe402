/* Bad arguments are errors that name them, and the team goes on. */
#include "check.h"

#include <math.h>
#include <pthread.h>

static int values[2 * MOST_RANKS];

static void refuses_the_team(coll_team_t team, const char *words) {
    coll_request_t request;
    coll_team_t made = world;
    int answer;
    REFUSED(coll_allreduce(team, values, values, 1, COLL_I32, COLL_SUM), words);
    REFUSED(coll_ibarrier(team, &request), words), CHECK(!request);
    REFUSED(coll_barrier_init(team, &request), words);
    REFUSED(coll_send(team, values, 1, 0, 0), words);
    REFUSED(coll_team_duplicate(team, &made), words), CHECK(!made);
    REFUSED(coll_team_rank(team, &answer), words);
    REFUSED(coll_team_translate_rank(world, 0, team, &answer), words);
    REFUSED(coll_progress(team, NULL), words);
    REFUSED(coll_team_abort(team, "why"), words);
    REFUSED(coll_team_close(team), words);
    REFUSED(coll_team_drop(team), words);
}

static void handles_are_checked(void) {
    coll_team_t stale, fresh;
    coll_request_t request, persistent, copies[2];
    OK(coll_team_duplicate(world, &stale));
    OK(coll_barrier_init(stale, &persistent));
    OK(coll_team_drop(stale));
    OK(coll_team_duplicate(world, &fresh));
    refuses_the_team(NULL, "`team` is null");
    refuses_the_team(stale, "`team` has been freed");
    refuses_the_team((coll_team_t)persistent, "`team` is not a handle of that kind");
    refuses_the_team((coll_team_t)(void *)values, "`team` ");
    REFUSED(coll_start(persistent), "`team` has been freed");
    OK(coll_request_free(persistent));
    REFUSED(coll_start(persistent), "`request` has been freed");
    OK(coll_team_close(fresh));

    OK(coll_ibarrier(world, &request));
    copies[0] = copies[1] = request;
    REFUSED(coll_wait_all(copies, 2), "entry 1 of `requests`");
    REFUSED(coll_start(request), "not persistent");
    REFUSED(coll_request_free(request), "not persistent");
    OK(coll_wait(&request, NULL));
    REFUSED(coll_wait(&request, NULL), "`request` is null");
    REFUSED(coll_wait(&copies[0], NULL), "`request` has been freed");
    REFUSED(coll_wait(NULL, NULL), "`request` is null");
    REFUSED(coll_flush(NULL), "`window` is null");
    REFUSED(coll_notifier_free(NULL), "`notifier` is null");
    REFUSED(coll_join_free(NULL), "`joining` is null");
}

static void a_persistent_request_is_started_once_at_a_time(void) {
    coll_request_t request;
    OK(coll_allreduce_init(world, values, values + 1, 1, COLL_I32, COLL_SUM, &request));
    OK(coll_wait(&request, NULL));
    for (values[0] = 1; values[0] < 4; values[0]++) {
        OK(coll_start(request));
        REFUSED(coll_start(request), "running already");
        REFUSED(coll_request_free(request), "is running");
        REFUSED(coll_on_end(&request, NULL, NULL), "is persistent");
        OK(coll_wait(&request, NULL));
        CHECK(values[1] == values[0] * ranks);
    }
    OK(coll_request_free(request));
}

static void nothing(void *state, void *into, const void *left, const void *right, size_t count) {
    (void)state, (void)into, (void)left, (void)right, (void)count;
}

static void enumerators_are_checked(void) {
    const coll_datatype_t types[] = {0, -1, COLL_I8 - 1, COLL_BOOL + 1, COLL_SUM};
    const coll_op_t ops[] = {0, COLL_SUM - 1, COLL_MAX_LOCATION + 1, COLL_I32, (coll_op_t)-1, (coll_op_t)world};
    coll_request_t request;
    coll_op_t op;
    for (size_t nth = 0; nth < LENGTH(types); nth++) {
        REFUSED(coll_bcast(world, values, 1, types[nth], 0), "`datatype` is ");
        REFUSED(coll_iallreduce(world, values, values, 1, types[nth], COLL_SUM, &request), "`datatype` is ");
    }
    for (size_t nth = 0; nth < LENGTH(ops); nth++) {
        REFUSED(coll_allreduce(world, values, values, 1, COLL_I32, ops[nth]), "`op` is ");
        REFUSED(coll_scan_init(world, values, values, 1, COLL_I32, ops[nth], &request), "`op` is ");
    }
    REFUSED(coll_allreduce(world, values, values, 1, COLL_F32, COLL_BIT_AND), "does not apply to f32");
    REFUSED(coll_op_free(COLL_SUM), "built in");
    REFUSED(coll_op_create(NULL, NULL, 4, 1, &op), "`function` is null");
    REFUSED(coll_op_create(nothing, NULL, 0, 1, &op), "`element_size` is 0");
    REFUSED(coll_op_create(nothing, NULL, 16385, 1, &op), "from 1 to 16384");
    OK(coll_op_create(nothing, NULL, 4, 1, &op));
    OK(coll_op_free(op));
    REFUSED(coll_allreduce(world, values, values, 1, COLL_I32, op), "`op` has been freed");
    CHECK(!strcmp(coll_result_name(COLL_OK), "success") && !strcmp(coll_result_name(COLL_ERROR_TIMED_OUT), "timed out"));
    CHECK(!strcmp(coll_result_name(COLL_ERROR_INTERNAL + 1), coll_result_name(-1)));
}

static void pointers_and_numbers_are_checked(void) {
    const size_t ones[MOST_RANKS] = {1, 1, 1, 1, 1, 1, 1, 1}, huge[MOST_RANKS] = {SIZE_MAX, SIZE_MAX};
    const size_t shifted[MOST_RANKS] = {1, 2, 3, 4, 5, 6, 7, 8};
    coll_status_t unset = {0, 0, 0, 0, 0};
    coll_team_t made;
    /* A good call first, so that the bad ones find its schedule. */
    OK(coll_allreduce(world, values, values + 1, 1, COLL_I32, COLL_MAX));
    REFUSED(coll_allreduce(world, NULL, values, 1, COLL_I32, COLL_MAX), "`input` is null");
    REFUSED(coll_allreduce(world, values, NULL, 1, COLL_I32, COLL_MAX), "`output` is null");
    OK(coll_allreduce(world, NULL, NULL, 0, COLL_I32, COLL_MAX));
    REFUSED(coll_allreduce(world, values, values, SIZE_MAX, COLL_I32, COLL_MAX), "`count` is ");
    REFUSED(coll_bcast(world, values, 1, COLL_I32, -1), "`root` is -1");
    REFUSED(coll_bcast(world, values, 1, COLL_I32, ranks), "the team's ranks are 0 to");
    REFUSED(coll_scatter(world, values, (void *)COLL_IN_PLACE, 1, COLL_I32, 0), "only `input` may be");
    REFUSED(coll_allgatherv(world, &rank, 1, values, NULL, NULL, COLL_I32), "`output_counts` is null");
    REFUSED(coll_allgatherv(world, &rank, 1, values, huge, ones, COLL_I32), "overflows");
    REFUSED(coll_alltoallv(world, NULL, ones, NULL, values, ones, NULL, COLL_I32), "`input` is null");
    REFUSED(coll_alltoallv(world, values, ones, NULL, values, ones, shifted, COLL_I32), "offsets differ");
    REFUSED(coll_ibarrier(world, NULL), "`request` is null");
    REFUSED(coll_send(world, NULL, 1, 0, 0), "`buffer` is null");
    REFUSED(coll_send(world, values, SIZE_MAX, 0, 0), "cannot have a length");
    REFUSED(coll_send(world, values, 1, COLL_ANY_RANK, 0), "`to` is -1");
    REFUSED(coll_send(world, values, 1, 0, COLL_ANY_TAG), "`tag` is -1");
    REFUSED(coll_receive(world, values, 1, -2, 0, NULL), "`from` is -2");
    REFUSED(coll_receive(world, values, 1, 0, (int64_t)1 << 32, NULL), "`tag` is 4294967296");
    REFUSED(coll_receive(world, values, 1, 0, 0, &unset), "COLL_STATUS_INIT");
    REFUSED(coll_team_subteam(world, (int[]){rank, -3}, 2, &made), "`ranks[1]` is -3");
    REFUSED(coll_team_duplicate(world, NULL), "`made` is null");
    REFUSED(coll_team_translate_rank(world, ranks, world, values), "the team's ranks are 0 to");
    REFUSED(coll_team_set_name(world, NULL), "`name` is null");
    REFUSED(coll_team_set_timeout(world, NAN), "`seconds` is NaN");
    REFUSED(coll_team_counters(world, NULL), "`counters` is null");
    REFUSED(coll_init(NULL, NULL), "`world` is null");
}

static void a_program_may_hold_thousands_of_requests(void) {
    static coll_request_t requests[3000];
    static int sums[LENGTH(requests)];
    for (size_t nth = 0; nth < LENGTH(requests); nth++) {
        sums[nth] = (int)nth;
        OK(coll_iallreduce(world, &sums[nth], &sums[nth], 1, COLL_I32, COLL_SUM, &requests[nth]));
    }
    coll_request_t last = requests[LENGTH(requests) - 1];
    OK(coll_wait_all(requests, LENGTH(requests)));
    for (size_t nth = 0; nth < LENGTH(requests); nth++) CHECK(!requests[nth] && sums[nth] == (int)nth * ranks);
    REFUSED(coll_wait(&last, NULL), "`request` has been freed");
}

static void *work(void *team) {
    CHECK(!*coll_last_error());
    for (int round = 0; round < 50; round++) {
        coll_request_t request;
        int sum = round;
        OK(coll_iallreduce(team, &sum, &sum, 1, COLL_I32, COLL_SUM, &request));
        OK(coll_wait(&request, NULL));
        CHECK(sum == round * ranks);
    }
    REFUSED(coll_flush(NULL), "`window`");
    return NULL;
}

static void threads_have_their_own_teams_and_errors(void) {
    pthread_t threads[3];
    coll_team_t teams[3];
    REFUSED(coll_barrier(NULL), "`team`");
    for (int nth = 0; nth < 3; nth++) {
        OK(coll_team_duplicate(world, &teams[nth]));
        CHECK(!pthread_create(&threads[nth], NULL, work, teams[nth]));
    }
    for (int nth = 0; nth < 3; nth++) CHECK(!pthread_join(threads[nth], NULL)), OK(coll_team_close(teams[nth]));
    CHECK(strstr(coll_last_error(), "`team`"));
}

int main(void) {
    begin(NULL);
    handles_are_checked();
    a_persistent_request_is_started_once_at_a_time();
    enumerators_are_checked();
    pointers_and_numbers_are_checked();
    a_program_may_hold_thousands_of_requests();
    threads_have_their_own_teams_and_errors();
    return end();
}
