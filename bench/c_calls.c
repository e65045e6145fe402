/* Makes the small calls of benches/instructions.rs through coll.h, for .ci/instructions to compare.
 *
 * One thread plays both ranks, so no count depends on timing. Prints how many calls followed the warm-up.
 *
 * usage: c_calls CASE
 */
#include <coll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Both are multiples of every case's period. */
enum { WARM_UP = 240, CALLS = 2400 };

static coll_team_t team, peer;
static coll_request_t mine, theirs;
static uint64_t input, output, other;

/* Where callgrind forgets what it has counted so far. */
__attribute__((noinline)) void warmed_up(void) { __asm__ volatile(""); }

/* What callgrind counts in. It only jumps on, so as in Rust, setting up the arguments does not count. */
#define COUNTED(name, parameters, arguments) \
    __attribute__((noipa)) coll_result_t counted_##name parameters { return coll_##name arguments; }

static void check(int is_right) {
    if (is_right) return;
    fprintf(stderr, "a wrong result; the last error: %s\n", coll_last_error());
    exit(1);
}

static void ok(coll_result_t result) { check(result == COLL_OK); }

/* The peer never has a progress thread. */
static void join(int has_thread) {
    const char *no_thread = "COLL_PROGRESS_THREAD=0";
    coll_team_t *teams[] = {&team, &peer};
    coll_joining_t joining[2];
    coll_options_t options = COLL_OPTIONS_INIT;
    options.settings = &no_thread;
    for (int rank = 0; rank < 2; rank++) {
        options.setting_count = rank == 1 || !has_thread;
        ok(coll_join_start(&options, rank, 2, &joining[rank], teams[rank]));
    }
    while (joining[0]) {
        const void *entries[2];
        size_t bytes;
        for (int rank = 0; rank < 2; rank++) ok(coll_join_bytes(joining[rank], &entries[rank], &bytes));
        char *all = malloc(2 * bytes);
        for (int rank = 0; rank < 2; rank++) memcpy(all + rank * bytes, entries[rank], bytes);
        for (int rank = 0; rank < 2; rank++) ok(coll_join_resume(&joining[rank], all, teams[rank]));
        free(all);
    }
}

COUNTED(allreduce, (coll_team_t a, void *b, void *c, size_t d, int e, coll_op_t f), (a, b, c, d, e, f))
COUNTED(iallreduce, (coll_team_t a, void *b, void *c, size_t d, int e, coll_op_t f, void *g), (a, b, c, d, e, f, g))
COUNTED(allgatherv, (coll_team_t a, void *b, size_t c, void *d, void *e, void *f, int g), (a, b, c, d, e, f, g))
COUNTED(bcast, (coll_team_t a, void *b, size_t c, int d, int e), (a, b, c, d, e))
COUNTED(barrier, (coll_team_t a), (a))
COUNTED(send, (coll_team_t a, void *b, size_t c, int d, int64_t e), (a, b, c, d, e))
COUNTED(receive, (coll_team_t a, void *b, size_t c, int d, int64_t e, void *f), (a, b, c, d, e, f))
COUNTED(start, (coll_request_t a), (a))
COUNTED(wait, (coll_request_t *a, void *b), (a, b))

static void start_mine(void) { ok(counted_iallreduce(team, &output, &output, 1, COLL_U64, COLL_SUM, &mine)); }

static void start_peer(void) { ok(coll_iallreduce(peer, &other, &other, 1, COLL_U64, COLL_SUM, &theirs)); }

static void finish_peer(uint64_t expected) {
    ok(coll_wait(&theirs, NULL));
    check(output == expected && other == expected);
}

static void reduce(int shape) {
    const size_t count = 1 + (shape + 1) % 8;
    const uint32_t expected = (uint32_t[]){5, 3, 2}[shape % 3];
    const coll_op_t op = (coll_op_t[]){COLL_SUM, COLL_MAX, COLL_MIN}[shape % 3];
    uint32_t twos[] = {2, 2, 2, 2, 2, 2, 2, 2}, threes[] = {3, 3, 3, 3, 3, 3, 3, 3}, got[8];
    ok(coll_iallreduce(peer, threes, threes, count, COLL_U32, op, &theirs));
    ok(counted_allreduce(team, twos, got, count, COLL_U32, op));
    ok(coll_wait(&theirs, NULL));
    check(got[count - 1] == expected && threes[count - 1] == expected);
}

static void allreduce(int nth) { (void)nth, reduce(0); }

static void start_wait(int nth) {
    start_peer(), start_mine(), ok(counted_wait(&mine, NULL)), finish_peer(2 * nth + 1);
}

static void start_first(int nth) {
    start_mine(), start_peer(), ok(counted_wait(&mine, NULL)), finish_peer(2 * nth + 1);
}

static void persistent(int nth) {
    if (nth == 0) ok(coll_allreduce_init(team, &output, &output, 1, COLL_U64, COLL_SUM, &mine));
    start_peer(), ok(counted_start(mine)), ok(counted_wait(&mine, NULL)), finish_peer(2 * nth + 1);
}

static void allgatherv(int nth) {
    size_t counts[] = {2, 3}, offsets[] = {0, 2};
    uint32_t all[5], others[5] = {0, 0, 0, 0, nth};
    ok(coll_iallgatherv(peer, COLL_IN_PLACE, 3, others, counts, offsets, COLL_U32, &theirs));
    ok(counted_allgatherv(team, (uint32_t[]){1, 2}, 2, all, counts, offsets, COLL_U32));
    ok(coll_wait(&theirs, NULL));
    check(all[1] == 2 && all[4] == (uint32_t)nth && !memcmp(all, others, sizeof all));
}

static void bcast(int nth) {
    ok(coll_ibcast(peer, &other, 1, COLL_U64, nth % 2, &theirs));
    ok(counted_bcast(team, &output, 1, COLL_U64, nth % 2));
    finish_peer(nth + nth % 2);
}

static void barrier(int nth) {
    (void)nth, ok(coll_ibarrier(peer, &theirs)), ok(counted_barrier(team)), ok(coll_wait(&theirs, NULL));
}

static void send(int nth) {
    ok(counted_send(team, &input, sizeof input, 1, 0));
    ok(coll_receive(peer, &other, sizeof other, 0, 0, NULL));
    check(other == (uint64_t)nth);
}

static void receive(int nth) {
    ok(coll_isend(peer, &other, sizeof other, 0, 0, &theirs));
    ok(counted_receive(team, &output, sizeof output, 1, 0, NULL));
    finish_peer(nth + 1);
}

static const struct {
    const char *name;
    void (*round)(int);
} cases[] = {
    {"allreduce", allreduce},   {"changing", reduce},       {"start-wait", start_wait}, {"start-first", start_first},
    {"persistent", persistent}, {"allgatherv", allgatherv}, {"bcast", bcast},           {"barrier", barrier},
    {"send", send},             {"receive", receive},
};

int main(int argc, char **argv) {
    for (size_t which = 0; argc == 2 && which < sizeof cases / sizeof *cases; which++) {
        if (strcmp(argv[1], cases[which].name)) continue;
        /* A progress thread would take up a request that is left running, by the clock. */
        join(cases[which].round != start_first);
        for (int nth = 0; nth < WARM_UP + CALLS; nth++) {
            if (nth == WARM_UP) warmed_up();
            input = output = nth, other = nth + 1;
            cases[which].round(nth);
        }
        printf("%d\n", CALLS);
        return 0;
    }
    fprintf(stderr, "there is no such case; .ci/instructions lists them\n");
    return 2;
}
