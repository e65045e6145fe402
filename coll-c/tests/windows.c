/* Windows over the library's memory and over the program's, and buffers from the library. */
#include "check.h"

typedef struct {
    int32_t slots[4];
    uint64_t wide, wide_owner;
    uint32_t narrow, narrow_owner;
} part_t;

#define AT(member) offsetof(part_t, member)

static void gets_and_puts_arrive(coll_window_t window, const part_t *mine) {
    coll_request_t requests[2];
    int32_t got[4];
    OK(coll_put(window, &rank, 4, next, 0));
    OK(coll_iput(window, &rank, 4, next, 4, NULL));
    OK(coll_flush_target(window, next));
    OK(coll_put_signal(window, &rank, 4, next, 8));
    OK(coll_iput_signal(window, &rank, 4, next, 12, &requests[0]));
    OK(coll_wait(&requests[0], NULL));
    OK(coll_wait_signal(window, previous));
    OK(coll_wait_signal(window, previous));
    for (int nth = 0; nth < 4; nth++) CHECK(mine->slots[nth] == previous);

    memset(got, 0xFF, sizeof got);
    OK(coll_get(window, &got[0], 8, next, 0));
    OK(coll_iget(window, &got[2], 4, next, 8, NULL));
    OK(coll_flush(window));
    CHECK(got[2] == rank);
    OK(coll_iget(window, &got[3], 4, next, 12, &requests[0]));
    OK(coll_iput(window, NULL, 0, next, sizeof *mine, &requests[1]));
    OK(coll_wait_all(requests, 2));
    CHECK(got[0] == rank && got[1] == rank && got[3] == rank);
    REFUSED(coll_get(window, got, 8, next, sizeof *mine - 4), "run past");
    REFUSED(coll_put(window, NULL, 4, next, 0), "`buffer` is null");
    REFUSED(coll_iput(window, got, 4, ranks, 0, NULL), "names rank");
    OK(coll_fence(window));
}

/* All ranks count at rank 0, and then vie for a word of their own there. */
#define ATOMICS(bits, counter, owner, step)                                                              \
    do {                                                                                                 \
        const coll_comparison_t comparisons[] = {COLL_EQUAL,         COLL_NOT_EQUAL, COLL_LESS,          \
                                                 COLL_LESS_OR_EQUAL, COLL_GREATER,   COLL_GREATER_OR_EQUAL}; \
        const uint##bits##_t total = (uint##bits##_t)ranks * step;                                       \
        uint##bits##_t before, tickets;                                                                  \
        int holds, winners;                                                                              \
        OK(coll_fetch_add##bits(window, step, 0, AT(counter), &before));                                 \
        if (rank == 0) OK(coll_wait_value##bits(window, AT(counter), COLL_EQUAL, total, &tickets));      \
        CHECK(rank > 0 || tickets == total);                                                             \
        for (int nth = 0; nth < 18 && rank == 0; nth++) {                                                \
            const uint##bits##_t value = total - 1 + (uint##bits##_t)(nth / 6);                          \
            const int expected[] = {total == value, total != value, total < value,                       \
                                    total <= value, total > value,  total >= value};                     \
            OK(coll_test_value##bits(window, AT(counter), comparisons[nth % 6], value, &holds));         \
            CHECK(holds == expected[nth % 6]);                                                           \
        }                                                                                                \
        OK(coll_allreduce(world, &before, &tickets, 1, COLL_U##bits, COLL_SUM));                         \
        CHECK(tickets == (uint##bits##_t)(ranks * (ranks - 1) / 2) * step);                              \
        OK(coll_compare_swap##bits(window, 0, step, 0, AT(owner), &before));                             \
        winners = before == 0;                                                                           \
        OK(coll_allreduce(world, &winners, &winners, 1, COLL_I32, COLL_SUM));                            \
        CHECK(winners == 1);                                                                             \
        if (next == 0) OK(coll_swap##bits(window, 5, 0, AT(owner), &before)), CHECK(before == step);     \
        OK(coll_fence(window));                                                                          \
        CHECK(rank > 0 || mine->owner == 5);                                                             \
        CHECK(coll_swap##bits(window, 5, 0, 2, NULL) == COLL_ERROR_INVALID_ARGUMENT);                    \
        REFUSED(coll_wait_value##bits(window, AT(counter), 0, 0, NULL), "`comparison` is 0");            \
    } while (0)

static void use(coll_window_t window, const part_t *mine) {
    void *memory;
    size_t bytes;
    OK(coll_window_query(window, rank, &memory, &bytes));
    CHECK(memory == mine && bytes == sizeof *mine);
    gets_and_puts_arrive(window, mine);
    ATOMICS(32, narrow, narrow_owner, 3u);
    ATOMICS(64, wide, wide_owner, ((uint64_t)1 << 40));
}

static void buffers_from_the_library_are_zeroed_and_freed_once(void) {
    void *memory;
    OK(coll_allocate(world, 1 << 18, &memory));
    char *bytes = memory;
    CHECK((uintptr_t)memory % 4096 == 0 && bytes[(1 << 18) - 1] == 0);
    bytes[(1 << 18) - 1] = (char)(1 + rank);
    OK(coll_bcast(world, memory, 1 << 18, COLL_BYTE, ranks - 1));
    CHECK(bytes[(1 << 18) - 1] == ranks);
    OK(coll_free(memory));
    REFUSED(coll_free(memory), "has been freed");
    CHECK(coll_allocate(world, SIZE_MAX, &memory) == COLL_ERROR_LIMIT && !memory);
    OK(coll_free(NULL));
}

int main(void) {
    static part_t own;
    void *memory;
    coll_window_t window;
    begin(NULL);
    OK(coll_window_allocate(world, sizeof own, &memory, &window));
    use(window, memory);
    OK(coll_window_free(window));
    REFUSED(coll_fence(window), "`window` has been freed");

    REFUSED(coll_window_create(world, NULL, sizeof own, &window), "`memory` is null");
    OK(coll_window_create(world, &own, sizeof own, &window));
    use(window, &own);
    OK(coll_fence(window));
    OK(coll_window_drop(window));
    buffers_from_the_library_are_zeroed_and_freed_once();
    return end();
}
