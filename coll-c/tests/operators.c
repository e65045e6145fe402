/* Built-in types and operators, and the program's own. */
#include "check.h"

#define SUMS(type, code)                                                \
    do {                                                                \
        type sums[3] = {(type)rank, 1, 77};                             \
        OK(coll_allreduce(world, sums, sums, 2, code, COLL_SUM));       \
        CHECK(sums[0] == (type)(ranks * (ranks - 1) / 2) && sums[1] == (type)ranks && sums[2] == 77); \
    } while (0)

static void each_type_has_its_size(void) {
    SUMS(int8_t, COLL_I8);
    SUMS(uint16_t, COLL_U16);
    SUMS(int32_t, COLL_I32);
    SUMS(uint64_t, COLL_U64);
    SUMS(float, COLL_F32);
    SUMS(double, COLL_F64);
    SUMS(double _Complex, COLL_COMPLEX_F64);
}

static void built_in_operators_do_what_they_are_called(void) {
    const coll_op_t ops[] = {COLL_PRODUCT, COLL_MIN, COLL_MAX, COLL_BIT_AND, COLL_BIT_OR, COLL_BIT_XOR};
    int64_t expected[] = {1, 2, ranks + 1, -1, 0, 0};
    for (int64_t each = 2; each < ranks + 2; each++) {
        expected[0] *= each, expected[3] &= each, expected[4] |= each, expected[5] ^= each;
    }
    for (size_t nth = 0; nth < LENGTH(ops); nth++) {
        int64_t value = rank + 2;
        OK(coll_allreduce(world, COLL_IN_PLACE, &value, 1, COLL_I64, ops[nth]));
        CHECK(value == expected[nth]);
    }
    struct {
        double value;
        int32_t location;
    } best[2];
    memset(best, 0, sizeof best);
    best[0].value = rank, best[1].value = -rank, best[0].location = best[1].location = 10 + rank;
    OK(coll_allreduce(world, best, best, 2, COLL_F64, COLL_MIN_LOCATION));
    CHECK(best[0].location == 10 && best[1].location == 9 + ranks && best[1].value == 1 - ranks);
}

/* The map x -> scale * x + shift. */
typedef struct {
    uint64_t scale, shift;
} map_t;

static map_t then(map_t first, map_t second) {
    return (map_t){first.scale * second.scale, first.shift * second.scale + second.shift};
}

static void compose(void *state, void *into, const void *left, const void *right, size_t count) {
    CHECK(state == &world && ((uintptr_t)into | (uintptr_t)left | (uintptr_t)right) % sizeof(map_t) == 0);
    for (size_t i = 0; i < count; i++) ((map_t *)into)[i] = then(((const map_t *)left)[i], ((const map_t *)right)[i]);
}

/* The maps are off their alignment by `skew` bytes, and the operator is freed while a request has it. */
static void an_operator_of_the_program_goes_in_rank_order(size_t count, size_t skew, int is_started) {
    char *memory = malloc(count * sizeof(map_t) + skew), *maps = memory + skew;
    coll_op_t op;
    coll_request_t request;
    for (size_t i = 0; i < count; i++) memcpy(maps + i * sizeof(map_t), &(map_t){2 + i, (uint64_t)rank + 1}, sizeof(map_t));
    OK(coll_op_create(compose, &world, sizeof(map_t), 0, &op));
    if (is_started) OK(coll_iscan(world, maps, maps, count, COLL_BYTE, op, &request));
    else OK(coll_scan(world, maps, maps, count, COLL_U128, op));
    OK(coll_op_free(op));
    if (is_started) OK(coll_wait(&request, NULL));
    for (size_t i = 0; i < count; i++) {
        map_t expected = {1, 0};
        for (int from = 0; from <= rank; from++) expected = then(expected, (map_t){2 + i, (uint64_t)from + 1});
        CHECK(!memcmp(maps + i * sizeof(map_t), &expected, sizeof expected));
    }
    free(memory);
}

static void ranks_must_agree_on_whether_an_operator_commutes(void) {
    coll_team_t team;
    coll_op_t op;
    map_t map = {1, 1};
    OK(coll_team_duplicate(world, &team));
    OK(coll_op_create(compose, &world, sizeof map, rank == 0, &op));
    REFUSED(coll_allreduce(team, &map, &map, 1, COLL_F64, op), "`op` has elements of 16 bytes");
    CHECK(coll_allreduce(team, &map, &map, 1, COLL_BYTE, op) == (ranks > 1 ? COLL_ERROR_MISMATCH : COLL_OK));
    OK(coll_op_free(op));
    OK(coll_barrier(world));
    OK(coll_team_drop(team));
}

int main(void) {
    begin(NULL);
    each_type_has_its_size();
    built_in_operators_do_what_they_are_called();
    for (int way = 0; way < 8; way++) an_operator_of_the_program_goes_in_rank_order(way & 1 ? 9000 : 1, way & 2 ? 3 : 0, way & 4);
    ranks_must_agree_on_whether_an_operator_commutes();
    return end();
}
