/* Solves Poisson's equation on a square by conjugate gradients, and compares with the known answer.
 *
 * Each rank has some rows of the grid. It swaps its edge rows with its neighbours while it works on the
 * inner ones, and the dot products are one persistent allreduce.
 *
 *     cc solver.c $(pkg-config --cflags --libs coll) -lm -o solver && coll run -n 3 ./solver
 */
#include <coll.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 48, MOST_STEPS = 1000 };

typedef double row_t[SIDE];

static coll_team_t world;
static int rank, ranks, rows;

static void must(coll_result_t result) {
    if (result == COLL_OK) return;
    fprintf(stderr, "solver: %s\n", coll_last_error());
    exit(1);
}

/* This rank's rows are 1 to `rows`. Before and after them are copies of its neighbours', or the zero border. */
static row_t *new_grid(void) {
    row_t *grid = calloc((size_t)rows + 2, sizeof *grid);
    if (!grid) abort();
    return grid;
}

static void stencil(row_t *in, row_t *out, int y) {
    for (int x = 0; x < SIDE; x++) {
        const double beside = (x > 0 ? in[y][x - 1] : 0) + (x < SIDE - 1 ? in[y][x + 1] : 0);
        out[y][x] = 4 * in[y][x] - beside - in[y - 1][x] - in[y + 1][x];
    }
}

static void apply_laplacian(row_t *in, row_t *out) {
    coll_request_t halo[4] = {NULL};
    if (rank > 0) {
        must(coll_ireceive(world, in[0], sizeof(row_t), rank - 1, 0, &halo[0]));
        must(coll_isend(world, in[1], sizeof(row_t), rank - 1, 0, &halo[1]));
    }
    if (rank < ranks - 1) {
        must(coll_ireceive(world, in[rows + 1], sizeof(row_t), rank + 1, 0, &halo[2]));
        must(coll_isend(world, in[rows], sizeof(row_t), rank + 1, 0, &halo[3]));
    }
    for (int y = 2; y < rows; y++) stencil(in, out, y);
    must(coll_wait_all(halo, 4));
    stencil(in, out, 1);
    stencil(in, out, rows);
}

static double total;
static coll_request_t sum_total;

static double dot(row_t *a, row_t *b) {
    total = 0;
    for (int y = 1; y <= rows; y++) {
        for (int x = 0; x < SIDE; x++) total += a[y][x] * b[y][x];
    }
    must(coll_start(sum_total));
    must(coll_wait(&sum_total, NULL));
    return total;
}

/* into = a + factor * b */
static void combine(row_t *into, row_t *a, double factor, row_t *b) {
    for (int y = 1; y <= rows; y++) {
        for (int x = 0; x < SIDE; x++) into[y][x] = a[y][x] + factor * b[y][x];
    }
}

int main(void) {
    must(coll_init(NULL, &world));
    must(coll_team_rank(world, &rank));
    must(coll_team_size(world, &ranks));
    if (ranks > SIDE) {
        fprintf(stderr, "solver: the grid has rows for at most %d ranks\n", SIDE);
        return 1;
    }
    const int first = rank * SIDE / ranks;
    rows = (rank + 1) * SIDE / ranks - first;
    must(coll_allreduce_init(world, COLL_IN_PLACE, &total, 1, COLL_F64, COLL_SUM, &sum_total));

    /* The right-hand side is made from the answer. It is also the residual of the first guess, zero. */
    row_t *answer = new_grid(), *guess = new_grid(), *residual = new_grid();
    row_t *direction = new_grid(), *image = new_grid();
    for (int y = 1; y <= rows; y++) {
        for (int x = 0; x < SIDE; x++) answer[y][x] = sin(0.3 * x) + cos(0.01 * (first + y) * x);
    }
    apply_laplacian(answer, residual);
    combine(direction, residual, 0, residual);

    int steps = 0;
    for (double norm = dot(residual, residual); norm > 1e-22 && steps < MOST_STEPS; steps++) {
        apply_laplacian(direction, image);
        const double length = norm / dot(direction, image), before = norm;
        combine(guess, guess, length, direction);
        combine(residual, residual, -length, image);
        norm = dot(residual, residual);
        combine(direction, residual, norm / before, direction);
    }

    combine(image, guess, -1, answer);
    const double error = sqrt(dot(image, image));
    const int is_right = error < 1e-8;
    if (rank == 0) printf("after %d steps the error is %.1e, which is %s\n", steps, error, is_right ? "right" : "WRONG");

    free(answer), free(guess), free(residual), free(direction), free(image);
    must(coll_request_free(sum_total));
    must(coll_team_close(world));
    return !is_right;
}
