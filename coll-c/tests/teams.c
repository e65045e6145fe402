/* Making teams, their settings, and what happens when they fail. */
#include "check.h"

static void has_members(coll_team_t team, const int *members, int count) {
    int all[MOST_RANKS], size, mine, translated;
    OK(coll_team_size(team, &size));
    OK(coll_team_rank(team, &mine));
    OK(coll_allgather(team, &rank, all, 1, COLL_I32));
    CHECK(size == count && members[mine] == rank && !memcmp(all, members, (size_t)count * sizeof *all));
    for (int nth = 0; nth < count; nth++) {
        OK(coll_team_translate_rank(team, nth, world, &translated));
        CHECK(translated == members[nth]);
    }
    OK(coll_team_close(team));
}

static void teams_have_the_members_that_were_asked_for(void) {
    const int everyone[MOST_RANKS] = {0, 1, 2, 3, 4, 5, 6, 7};
    int alike[MOST_RANKS], count = 0, translated;
    coll_team_t team;
    for (int peer = ranks - 1; peer >= 0; peer--) {
        if (peer % 2 == rank % 2) alike[count++] = peer;
    }
    OK(coll_team_split(world, (uint64_t)rank % 2, -rank, &team));
    OK(coll_team_translate_rank(world, ranks > 1 && rank % 2 == 0, team, &translated));
    CHECK(translated == (ranks > 1 ? -1 : 0));
    has_members(team, alike, count);
    OK(coll_team_subteam(world, alike, count, &team)), has_members(team, alike, count);
    OK(coll_team_labelled_subteam(world, alike, count, 7, &team)), has_members(team, alike, count);
    OK(coll_team_duplicate(world, &team)), has_members(team, everyone, ranks);
    OK(coll_team_split_by_host(world, &team));
    if (getenv("COLL_SPLIT_HOSTS")) has_members(team, &rank, 1);
    else has_members(team, everyone, ranks);
}

static void calls_are_counted(void) {
    coll_counters_t before = COLL_COUNTERS_INIT, after = COLL_COUNTERS_INIT;
    OK(coll_team_counters(world, &before));
    OK(coll_barrier(world));
    OK(coll_team_counters(world, &after));
    CHECK(after.size == sizeof after && after.calls == before.calls + 1);
}

/* Nobody frees a failed team before all have seen the failure. */
static void leave(coll_team_t team) {
    OK(coll_barrier(world));
    OK(coll_team_drop(team));
}

static void each_failure_has_its_status_and_its_words(void) {
    coll_team_t team;
    double value = 1;
    OK(coll_team_duplicate(world, &team));
    OK(coll_team_set_name(team, "solver"));
    OK(coll_team_set_reproducible(team, rank == 0));
    FAILS(coll_allreduce(team, &value, &value, 1, COLL_F64, COLL_SUM), COLL_ERROR_MISMATCH, "\"solver\"");
    leave(team);

    OK(coll_team_duplicate(world, &team));
    if (rank == 1) OK(coll_team_abort(team, "out of patience"));
    FAILS(coll_barrier(team), COLL_ERROR_ABORTED, "out of patience");
    CHECK(coll_last_error_rank() == 1);
    leave(team);

    OK(coll_team_duplicate(world, &team));
    OK(coll_team_set_stream(team, NULL));
    OK(coll_team_set_timeout(team, 0.05));
    if (rank == 0) CHECK(coll_barrier(team) == COLL_ERROR_TIMED_OUT);
    leave(team);
}

static coll_team_t waiting;

/* It runs within a barrier on `waiting`, which only an abort can end. */
static void hook(void *calls) {
    int mine;
    if (!waiting || ++*(int *)calls > 1) return;
    REFUSED(coll_barrier(waiting), "`team` is in use by another call");
    REFUSED(coll_team_drop(waiting), "`team` is in use by another call");
    OK(coll_team_rank(waiting, &mine));
    CHECK(mine == rank);
    OK(coll_team_abort(waiting, "from the hook"));
}

static void a_team_that_is_in_a_call_can_be_aborted_but_not_used(void) {
    coll_team_t team;
    OK(coll_team_duplicate(world, &team));
    if (rank == 0) {
        waiting = team;
        FAILS(coll_barrier(team), COLL_ERROR_ABORTED, "from the hook");
        waiting = NULL;
    }
    leave(team);
}

static void survivors_agree_and_go_on(void) {
    const int last = ranks - 1;
    int gone[1], count, size;
    uint64_t flags = ~((uint64_t)1 << rank);
    coll_team_t living;
    /* A quicker survivor's next barrier may fail the team while this rank is still in this one. */
    const coll_result_t met = coll_barrier(world);
    CHECK(met == COLL_OK || (met == COLL_ERROR_RANK_GONE && rank != last));
    if (rank == last) {
        OK(coll_team_drop(world));
        exit(0);
    }
    CHECK(coll_barrier(world) == COLL_ERROR_RANK_GONE && coll_last_error_rank() == last);
    OK(coll_team_gone_ranks(world, gone, 1, &count));
    CHECK(count == 1 && gone[0] == last);
    OK(coll_team_agree(world, &flags, &count));
    CHECK(flags == ~(uint64_t)0 << last && count == 1);
    OK(coll_team_shrink(world, &living));
    OK(coll_team_size(living, &size));
    CHECK(size == last);
    OK(coll_barrier(living));
    OK(coll_team_drop(world));
    world = living;
}

int main(void) {
    int calls = 0;
    coll_options_t options = COLL_OPTIONS_INIT;
    options.progress_hook = hook, options.progress_state = &calls;
    begin(&options);
    teams_have_the_members_that_were_asked_for();
    calls_are_counted();
    if (ranks > 1) {
        each_failure_has_its_status_and_its_words();
        a_team_that_is_in_a_call_can_be_aborted_but_not_used();
        survivors_agree_and_go_on();
    }
    return end();
}
