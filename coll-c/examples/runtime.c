/* A small runtime that embeds coll, with a launcher, a bootstrap and an event loop of its own.
 *
 * It forks its ranks, and serves their allgather over sockets. coll's requests end in the runtime's `poll`.
 * On that it runs a program whose ranks draw tasks from a shared counter, and check each other's sums.
 *
 *     cc runtime.c $(pkg-config --cflags --libs coll) -o runtime && ./runtime
 *
 * It needs no `coll run`. Under that, each copy runs a job of its own.
 */
#define _POSIX_C_SOURCE 200809L
#include <coll.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 3, TASKS = 200, MOST_WATCHED = 8 };

static void must(coll_result_t result) {
    if (result == COLL_OK) return;
    fprintf(stderr, "runtime: %s\n", coll_last_error());
    exit(1);
}

/* ---- The bootstrap. Each rank has a socket to the launcher. These return 0 if they could. ---- */

static int read_all(int socket, void *data, size_t bytes) {
    return recv(socket, data, bytes, MSG_WAITALL) != (ssize_t)bytes;
}

static int write_all(int socket, const void *data, size_t bytes) {
    return send(socket, data, bytes, MSG_NOSIGNAL) != (ssize_t)bytes;
}

static int allgather(void *state, const void *mine, void *all, size_t bytes) {
    const int launcher = *(int *)state;
    return write_all(launcher, &bytes, sizeof bytes) || write_all(launcher, mine, bytes) ||
           read_all(launcher, all, RANKS * bytes);
}

static int serve_allgather(const int *sockets) {
    size_t bytes = 0;
    for (int rank = 0; rank < RANKS; rank++) {
        if (read_all(sockets[rank], &bytes, sizeof bytes)) return 1;
    }
    char *all = malloc(RANKS * bytes);
    int failed = !all;
    for (size_t rank = 0; rank < RANKS && !failed; rank++) failed = read_all(sockets[rank], all + rank * bytes, bytes);
    for (size_t rank = 0; rank < RANKS && !failed; rank++) failed = write_all(sockets[rank], all, RANKS * bytes);
    free(all);
    return failed;
}

/* ---- The event loop. It calls a continuation when its request has ended. ---- */

typedef void continuation_t(void);

static struct {
    coll_request_t request;
    continuation_t *then;
} watched[MOST_WATCHED];
static int watched_count;

/* Gives the place for a request that is about to be started. */
static coll_request_t *and_then(continuation_t *then) {
    if (watched_count == MOST_WATCHED) abort();
    watched[watched_count].then = then;
    return &watched[watched_count++].request;
}

static void run_loop(void) {
    /* A real runtime would poll its own sockets and timers here too. */
    struct pollfd polled = {.events = POLLIN};
    coll_notifier_t notifier;
    must(coll_notifier_create(&notifier, &polled.fd));
    while (watched_count > 0) {
        int nth = 0, ended = 0;
        must(coll_notifier_clear(notifier));
        for (; nth < watched_count; nth++) {
            must(coll_notifier_watch(notifier, watched[nth].request, &ended));
            if (ended) break;
        }
        if (ended) {
            continuation_t *then = watched[nth].then;
            must(coll_wait(&watched[nth].request, NULL));
            watched[nth] = watched[--watched_count];
            then();
        } else if (poll(&polled, 1, -1) < 0 && errno != EINTR) {
            abort();
        }
    }
    must(coll_notifier_free(notifier));
}

/* ---- The program. Task n is to square n. ---- */

static coll_team_t world;
static uint64_t my_sum, sums[RANKS], total;
static int is_right;

static void compare(void) {
    uint64_t gathered = 0;
    for (int rank = 0; rank < RANKS; rank++) gathered += sums[rank];
    is_right = total == gathered && total == (TASKS - 1) * TASKS * (2 * TASKS - 1) / 6;
}

static void add_up(void) { must(coll_iallreduce(world, &my_sum, &total, 1, COLL_U64, COLL_SUM, and_then(compare))); }

static void draw_tasks(void) {
    coll_window_t counter;
    must(coll_window_allocate(world, sizeof(uint64_t), NULL, &counter));
    for (;;) {
        uint64_t task;
        must(coll_fetch_add64(counter, 1, 0, 0, &task));
        if (task >= TASKS) break;
        my_sum += task * task;
    }
    must(coll_window_free(counter));
}

static int rank_main(int rank, int launcher) {
    const char *settings[] = {"COLL_TIMEOUT=2min"};
    coll_options_t options = COLL_OPTIONS_INIT;
    options.settings = settings;
    options.setting_count = 1;
    must(coll_join(&options, rank, RANKS, allgather, &launcher, &world));
    close(launcher);

    draw_tasks();
    must(coll_iallgather(world, &my_sum, sums, 1, COLL_U64, and_then(add_up)));
    run_loop();
    must(coll_team_close(world));
    return !is_right;
}

/* ---- The launcher. ---- */

int main(void) {
    int sockets[RANKS], failures = 0, status;
    for (int rank = 0; rank < RANKS; rank++) {
        int ends[2];
        const pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) ? -1 : fork();
        if (child < 0) {
            perror("runtime: cannot start a rank");
            return 1;
        }
        sockets[rank] = ends[0];
        if (child == 0) {
            for (int other = 0; other <= rank; other++) close(sockets[other]);
            return rank_main(rank, ends[1]);
        }
        close(ends[1]);
    }
    while (serve_allgather(sockets) == 0) continue;
    for (int rank = 0; rank < RANKS; rank++) close(sockets[rank]);
    while (wait(&status) > 0) failures += status != 0;
    printf("%d ranks shared %d tasks, and their sum is %s\n", RANKS, TASKS, failures ? "WRONG" : "right");
    return failures > 0;
}
