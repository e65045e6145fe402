/* An MPI program that calls collectives as a solver does: many shapes, mostly small, back to back.
 *
 * A seed draws the shapes, and then the order of a pass, in which some shapes are far more common
 * than others. Every call of a pass has its own buffers. They are filled before the pass and checked
 * after it, so that only the calls are timed. A pass takes as long as its slowest rank, and a
 * batch's time is its median pass. Prints a line for each batch, as batch.h describes, with the seed
 * as the cell's number; exits 1 on a wrong result.
 *
 * usage: mixed [seconds-per-seed [seed...]]
 */
#include "batch.h"

#include <stdint.h>
#include <stdlib.h>

enum { SHAPES = 60, CALLS = 500, WARM_UP = 5, MIN_PASSES = 3, MAX_PASSES = 4000 };

enum kind {
    ALLREDUCE, REDUCE, SCAN, REDUCE_SCATTER, BARRIER, BCAST, GATHER, SCATTER, ALLGATHER, ALLTOALL,
    GATHERV, SCATTERV, ALLGATHERV, ALLTOALLV, KINDS
};
/* Each kind's share of the shapes, in percent. */
static const struct { const char *name; int share; } kinds[KINDS] = {
    {"allreduce", 36}, {"reduce", 7}, {"scan", 3}, {"reduce_scatter", 3}, {"barrier", 5},
    {"bcast", 14}, {"gather", 3}, {"scatter", 3}, {"allgather", 6}, {"alltoall", 4},
    {"gatherv", 3}, {"scatterv", 2}, {"allgatherv", 6}, {"alltoallv", 5}};

enum type { DOUBLE, FLOAT, INT, INT64, TYPES };
static const int type_bytes[TYPES] = {sizeof(double), sizeof(float), sizeof(int), sizeof(int64_t)};
enum op { SUM, MAX, MIN };
/* A non-blocking call is waited for at once, or after the call that follows it. */
enum form { BLOCKING, WAITED, OVERLAPPED };

struct comm {
    MPI_Comm handle;
    int rank, size;
};

struct shape {
    enum kind kind;
    enum type type;
    enum op op;
    enum form form;
    const struct comm *comm;
    int count, is_in_place;
};

struct call {
    struct shape shape;
    /* Its place in the pass, on which its data and the counts of a v-form depend. */
    int nth, root;
    MPI_Datatype type;
    MPI_Op op;
    /* The elements of each buffer, and for each rank those that go to it and come from it. */
    int in_length, out_length, *sent, *sent_at, *got, *got_at;
    void *in, *out;
    /* What MPI is given: `in`, or MPI_IN_PLACE. */
    const void *source;
};

static struct comm comms[4];
static struct call calls[CALLS];
static uint64_t state;

/* A number below `limit`. All ranks draw the same. */
static int draw(int limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int)((state >> 33) % (unsigned)limit);
}

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) MPI_Abort(MPI_COMM_WORLD, 2);
    return memory;
}

/* The world, a copy, the world backwards, and every other rank if that leaves at least two. */
static void make_comms(void) {
    int rank, size;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    comms[0].handle = MPI_COMM_WORLD;
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[1].handle);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comms[2].handle);
    MPI_Comm_split(MPI_COMM_WORLD, size < 4 ? 0 : rank % 2, rank, &comms[3].handle);
    for (int c = 0; c < 4; c++) {
        MPI_Comm_rank(comms[c].handle, &comms[c].rank);
        MPI_Comm_size(comms[c].handle, &comms[c].size);
    }
}

/* Of 20 counts, 8 are 1, 7 are up to 8, 3 are up to 64, and 2 are up to 512: 4 KiB of doubles. */
static int draw_count(void) {
    const int class = draw(20);
    return class < 8 ? 1 : class < 15 ? 2 + draw(7) : class < 18 ? 9 + draw(56) : 65 + draw(448);
}

static struct shape draw_shape(void) {
    struct shape s = {.kind = ALLREDUCE};
    for (int left = draw(100); (left -= kinds[s.kind].share) >= 0;) s.kind++;
    s.type = draw(2) ? DOUBLE : draw(TYPES);
    s.op = draw(3) ? SUM : MAX + draw(2);
    s.form = draw(5) ? BLOCKING : WAITED + draw(2);
    s.comm = &comms[draw(4)];
    s.count = draw_count();
    s.is_in_place = draw(3) == 0;
    return s;
}

static int reduces(enum kind kind) { return kind < BARRIER; }

/* Whether a sender has a block of its own for each receiver. */
static int deals(enum kind kind) {
    return kind == REDUCE_SCATTER || kind == SCATTER || kind == SCATTERV || kind == ALLTOALL || kind == ALLTOALLV;
}

/* The elements that rank `from` contributes to the output of rank `to`. */
static int block(const struct call *c, int from, int to) {
    const enum kind kind = c->shape.kind;
    if (kind == BARRIER || (kind == SCAN && from > to)) return 0;
    if ((kind == REDUCE || kind == GATHER || kind == GATHERV) && to != c->root) return 0;
    if ((kind == BCAST || kind == SCATTER || kind == SCATTERV) && from != c->root) return 0;
    if (kind < GATHERV) return c->shape.count;
    return c->shape.count + (c->nth + from + 2 * to * deals(kind)) % 3;
}

static void prepare(struct call *c) {
    const enum kind kind = c->shape.kind;
    const int rank = c->shape.comm->rank, size = c->shape.comm->size;
    c->type = (MPI_Datatype[]){MPI_DOUBLE, MPI_FLOAT, MPI_INT, MPI_INT64_T}[c->shape.type];
    c->op = (MPI_Op[]){MPI_SUM, MPI_MAX, MPI_MIN}[c->shape.op];
    c->sent = allocate(4 * size, sizeof(int));
    c->sent_at = c->sent + size, c->got = c->sent + 2 * size, c->got_at = c->sent + 3 * size;
    for (int r = 0; r < size; r++) {
        c->sent[r] = block(c, rank, r), c->sent_at[r] = deals(kind) ? c->in_length : 0;
        c->got[r] = block(c, r, rank), c->got_at[r] = reduces(kind) ? 0 : c->out_length;
        if (c->sent[r]) c->in_length = c->sent_at[r] + c->sent[r];
        if (c->got[r]) c->out_length = c->got_at[r] + c->got[r];
    }
    c->in = allocate(c->in_length, type_bytes[c->shape.type]);
    c->out = allocate(c->out_length, type_bytes[c->shape.type]);
    /* In place, where a rank's one block of input is part of its output. A bcast always is. */
    const int may_stay = !deals(kind) && c->got[rank] > 0;
    c->source = may_stay && (c->shape.is_in_place || kind == BCAST) ? MPI_IN_PLACE : c->in;
}

static void draw_pass(int seed) {
    struct shape shapes[SHAPES];
    state = (uint64_t)seed;
    draw(1);
    for (int s = 0; s < SHAPES; s++) shapes[s] = draw_shape();
    for (int nth = 0; nth < CALLS; nth++) {
        /* The first shapes are those of the inner loops. */
        const struct shape shape = shapes[draw(1 + draw(SHAPES))];
        calls[nth] = (struct call){.shape = shape, .nth = nth, .root = draw(1 << 20) % shape.comm->size};
        prepare(&calls[nth]);
    }
}

static void put(const struct call *c, void *buffer, int at, int number) {
    switch (c->shape.type) {
    case DOUBLE: ((double *)buffer)[at] = number; break;
    case FLOAT: ((float *)buffer)[at] = (float)number; break;
    case INT: ((int *)buffer)[at] = number; break;
    default: ((int64_t *)buffer)[at] = number;
    }
}

static double result(const struct call *c, int at) {
    switch (c->shape.type) {
    case DOUBLE: return ((double *)c->out)[at];
    case FLOAT: return ((float *)c->out)[at];
    case INT: return ((int *)c->out)[at];
    default: return (double)((int64_t *)c->out)[at];
    }
}

/* Small whole numbers, so that a sum is exact in any order. */
static int value(const struct call *c, int pass, int from, int to, int index) {
    return (pass + 7 * c->nth + 389 * from + 53 * to * deals(c->shape.kind) + index) % 1021;
}

static void fill(const struct call *c, int pass) {
    const int rank = c->shape.comm->rank;
    for (int i = 0; i < c->out_length; i++) put(c, c->out, i, -1);
    if (c->source == MPI_IN_PLACE) {
        for (int i = 0; i < c->got[rank]; i++) put(c, c->out, c->got_at[rank] + i, value(c, pass, rank, rank, i));
        return;
    }
    for (int to = 0; to < c->shape.comm->size; to++)
        for (int i = 0; i < c->sent[to]; i++) put(c, c->in, c->sent_at[to] + i, value(c, pass, rank, to, i));
}

static int is_right(const struct call *c, int pass) {
    const int rank = c->shape.comm->rank, size = c->shape.comm->size;
    int wrong = 0;
    if (!reduces(c->shape.kind)) {
        for (int from = 0; from < size; from++)
            for (int i = 0; i < c->got[from]; i++)
                wrong |= result(c, c->got_at[from] + i) != value(c, pass, from, rank, i);
        return !wrong;
    }
    for (int i = 0; i < c->out_length; i++) {
        int all = value(c, pass, 0, rank, i);
        for (int from = 1; from < size && c->got[from]; from++) {
            const int one = value(c, pass, from, rank, i);
            all = c->shape.op == SUM ? all + one : (c->shape.op == MAX) == (one > all) ? one : all;
        }
        wrong |= result(c, i) != all;
    }
    return !wrong;
}

/* Runs a call, or with a request only starts it. */
static void issue(const struct call *c, MPI_Request *request) {
    const MPI_Comm comm = c->shape.comm->handle;
    const MPI_Datatype type = c->type;
    const int n = c->shape.count, root = c->root, rank = c->shape.comm->rank;
    const void *in = c->source;
    void *out = c->out;
#define EITHER(blocking, started, ...) (request ? started(__VA_ARGS__, request) : blocking(__VA_ARGS__))
    switch (c->shape.kind) {
    case ALLREDUCE: EITHER(MPI_Allreduce, MPI_Iallreduce, in, out, n, type, c->op, comm); break;
    case REDUCE: EITHER(MPI_Reduce, MPI_Ireduce, in, out, n, type, c->op, root, comm); break;
    case SCAN: EITHER(MPI_Scan, MPI_Iscan, in, out, n, type, c->op, comm); break;
    case REDUCE_SCATTER:
        EITHER(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, in, out, n, type, c->op, comm);
        break;
    case BARRIER: EITHER(MPI_Barrier, MPI_Ibarrier, comm); break;
    case BCAST: EITHER(MPI_Bcast, MPI_Ibcast, out, n, type, root, comm); break;
    case GATHER: EITHER(MPI_Gather, MPI_Igather, in, n, type, out, n, type, root, comm); break;
    case SCATTER: EITHER(MPI_Scatter, MPI_Iscatter, in, n, type, out, n, type, root, comm); break;
    case ALLGATHER: EITHER(MPI_Allgather, MPI_Iallgather, in, n, type, out, n, type, comm); break;
    case ALLTOALL: EITHER(MPI_Alltoall, MPI_Ialltoall, in, n, type, out, n, type, comm); break;
    case GATHERV:
        EITHER(MPI_Gatherv, MPI_Igatherv, in, c->sent[root], type, out, c->got, c->got_at, type, root, comm);
        break;
    case SCATTERV:
        EITHER(MPI_Scatterv, MPI_Iscatterv, in, c->sent, c->sent_at, type, out, c->got[root], type, root, comm);
        break;
    case ALLGATHERV:
        EITHER(MPI_Allgatherv, MPI_Iallgatherv, in, c->sent[rank], type, out, c->got, c->got_at, type, comm);
        break;
    default:
        EITHER(MPI_Alltoallv, MPI_Ialltoallv, in, c->sent, c->sent_at, type, out, c->got, c->got_at, type, comm);
    }
}

static void make_calls(void) {
    MPI_Request earlier = MPI_REQUEST_NULL;
    for (const struct call *c = calls; c < calls + CALLS; c++) {
        MPI_Request request = MPI_REQUEST_NULL;
        issue(c, c->shape.form == BLOCKING ? NULL : &request);
        if (c->shape.form == WAITED) MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (earlier != MPI_REQUEST_NULL) MPI_Wait(&earlier, MPI_STATUS_IGNORE);
        earlier = request;
    }
    if (earlier != MPI_REQUEST_NULL) MPI_Wait(&earlier, MPI_STATUS_IGNORE);
}

static double time_pass(int seed, int pass) {
    for (int nth = 0; nth < CALLS; nth++) fill(&calls[nth], pass);
    /* The second finds every rank awake, however long it has waited in the first. */
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = now();
    make_calls();
    /* This also keeps a rank that ends early from checking while the others are timed. */
    const double took = slowest(now() - start);
    for (const struct call *c = calls; c < calls + CALLS; c++) {
        if (is_right(c, pass)) continue;
        fprintf(stderr, "rank %d: wrong result in call %d of seed %d, %s of %d elements\n", comms[0].rank, c->nth,
                seed, kinds[c->shape.kind].name, c->shape.count);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return took;
}

static int by_time(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median pass of a batch. `pass` counts the seed's passes. */
static double time_batch(int seed, int *pass, double seconds) {
    static double times[MAX_PASSES];
    int passes = 0;
    /* All ranks have the same times, and so stop together. */
    for (double spent = 0; passes < MIN_PASSES || (spent < seconds && passes < MAX_PASSES); passes++)
        spent += times[passes] = time_pass(seed, (*pass)++);
    qsort(times, passes, sizeof *times, by_time);
    return times[passes / 2];
}

static void measure(int seed, double seconds) {
    int pass = 0;
    draw_pass(seed);
    while (pass < WARM_UP) time_pass(seed, pass++);
    struct batches batches = {.swaps = {swap_time()}};
    for (int b = 0; b < BATCHES; b++) {
        batches.seconds[b] = time_batch(seed, &pass, seconds / BATCHES);
        batches.swaps[b + 1] = swap_time();
    }
    if (comms[0].rank == 0) report("mixed", seed, &batches);
    for (struct call *c = calls; c < calls + CALLS; c++) free(c->sent), free(c->in), free(c->out);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    make_comms();
    map_flags(comms[0].rank, comms[0].size);
    const double seconds = argc > 1 ? atof(argv[1]) : 0.1;
    if (argc <= 2) measure(1, seconds);
    for (int nth = 2; nth < argc; nth++) measure(atoi(argv[nth]), seconds);
    for (int c = 1; c < 4; c++) MPI_Comm_free(&comms[c].handle);
    MPI_Finalize();
    return 0;
}
