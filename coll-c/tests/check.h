/* What the test programs share. */
#define _POSIX_C_SOURCE 200809L
#include <coll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == COLL_OK)
#define FAILS(call, result, words) CHECK((call) == (result) && strstr(coll_last_error(), words))
#define REFUSED(call, words) FAILS(call, COLL_ERROR_INVALID_ARGUMENT, words)

enum { MOST_RANKS = 8 };

static coll_team_t world;
static int rank, ranks, next, previous;

static inline void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: on rank %d of %d, not true: %s\n  the last error: %s\n", file, line, rank, ranks,
            condition, coll_last_error());
    exit(1);
}

static inline void begin(const coll_options_t *options) {
    OK(coll_init(options, &world));
    OK(coll_team_rank(world, &rank));
    OK(coll_team_size(world, &ranks));
    CHECK(ranks <= MOST_RANKS);
    next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
}

static inline int end(void) {
    OK(coll_team_close(world));
    return 0;
}
