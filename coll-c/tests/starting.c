/* Options, and joining through the program's own allgather. */
#include "check.h"

static int over_the_world(void *calls, const void *mine, void *all, size_t bytes) {
    ++*(int *)calls;
    return coll_allgather(world, mine, all, bytes, COLL_BYTE);
}

static int broken(void *state, const void *mine, void *all, size_t bytes) {
    (void)state, (void)mine, (void)all, (void)bytes;
    return 42;
}

static void is_a_second_world(coll_team_t team) {
    int sum = 1, translated;
    OK(coll_allreduce(team, &sum, &sum, 1, COLL_I32, COLL_SUM));
    OK(coll_team_translate_rank(team, 0, world, &translated));
    CHECK(sum == ranks && translated == -1);
    OK(coll_team_close(team));
}

static void ranks_join_at_once_or_in_steps(void) {
    coll_team_t team;
    coll_joining_t joining;
    int calls = 0;
    OK(coll_join(NULL, rank, ranks, over_the_world, &calls, &team));
    CHECK((calls > 0) == (ranks > 1));
    is_a_second_world(team);

    OK(coll_join_start(NULL, rank, ranks, &joining, &team));
    while (joining) {
        const void *mine;
        size_t bytes;
        OK(coll_join_bytes(joining, &mine, &bytes));
        void *all = malloc((size_t)ranks * bytes);
        CHECK(!team && !over_the_world(&calls, mine, all, bytes));
        REFUSED(coll_join_resume(&joining, NULL, &team), "`all` is null");
        OK(coll_join_resume(&joining, all, &team));
        free(all);
    }
    is_a_second_world(team);
}

static void a_join_can_fail_or_be_given_up(void) {
    coll_team_t team;
    coll_joining_t joining;
    FAILS(coll_join(NULL, 0, 2, broken, NULL, &team), COLL_ERROR_STARTUP, "returned 42");
    REFUSED(coll_join(NULL, 0, 2, NULL, NULL, &team), "`allgather` is null");
    REFUSED(coll_join(NULL, 2, 2, broken, NULL, &team), "`rank` is 2");
    REFUSED(coll_join(NULL, 0, -2, broken, NULL, &team), "`size` is -2");
    OK(coll_join_start(NULL, 0, 2, &joining, &team));
    OK(coll_join_free(joining));
    REFUSED(coll_join_free(joining), "`joining` has been freed");
}

/* Makes and frees a team of one. */
static coll_result_t try_out(const coll_options_t *options) {
    coll_team_t team = world;
    const coll_result_t result = coll_join(options, 0, 1, broken, NULL, &team);
    if (result) CHECK(!team);
    else OK(coll_team_drop(team));
    return result;
}

static void settings_come_from_the_environment_and_the_options(void) {
    const char *setting;
    coll_options_t options = COLL_OPTIONS_INIT;
    setenv("COLL_SPIN", "often", 1);
    FAILS(try_out(&options), COLL_ERROR_INVALID_SETTING, "COLL_SPIN");
    options.flags = COLL_IGNORE_ENVIRONMENT;
    OK(try_out(&options));
    unsetenv("COLL_SPIN");
    options.settings = &setting, options.setting_count = 1;
    setting = "coll_fragment_size = 4 KiB", OK(try_out(&options));
    setting = "COLL_BACKEND=pigeon", FAILS(try_out(&options), COLL_ERROR_INVALID_SETTING, "pigeon");
    setting = "COLL_BACKEND", FAILS(try_out(&options), COLL_ERROR_INVALID_SETTING, "NAME=value");
    setting = NULL, REFUSED(try_out(&options), "is null");
    options.flags = 2, REFUSED(try_out(&options), "unknown flag");
}

static void a_structure_of_a_later_version_is_taken_unless_it_asks_for_more(void) {
    struct {
        coll_options_t known;
        uint64_t later;
    } options = {COLL_OPTIONS_INIT, 0};
    struct {
        coll_counters_t known;
        uint64_t later;
    } counters = {COLL_COUNTERS_INIT, 7};
    options.known.size = sizeof options, OK(try_out(&options.known));
    options.later = 1, REFUSED(try_out(&options.known), "sets a member");
    options.known.size = 0, REFUSED(try_out(&options.known), "COLL_OPTIONS_INIT");
    OK(coll_team_counters(world, &counters.known)), CHECK(counters.later == 7);
    counters.known.size = sizeof counters;
    OK(coll_team_counters(world, &counters.known)), CHECK(counters.later == 0 && counters.known.size == sizeof counters);
}

int main(void) {
    CHECK(coll_version() == COLL_VERSION && !*coll_last_error() && coll_last_error_rank() == -1);
    begin(NULL);
    ranks_join_at_once_or_in_steps();
    unsetenv("COLL_SPLIT_HOSTS");
    a_join_can_fail_or_be_given_up();
    settings_come_from_the_environment_and_the_options();
    a_structure_of_a_later_version_is_taken_unless_it_asks_for_more();
    return end();
}
