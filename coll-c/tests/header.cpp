// The header serves C++, with its macros, lambdas as callbacks, and no casts.
#include <coll.h>

#include <algorithm>

int main() {
    const coll_options_t options = COLL_OPTIONS_INIT;
    coll_counters_t counters = COLL_COUNTERS_INIT;
    coll_status_t status = COLL_STATUS_INIT;
    coll_team_t world = nullptr;
    coll_request_t request = nullptr;
    coll_op_t most = COLL_MAX;
    int rank = 0, size = 0;
    const auto greater = [](void *, void *into, const void *left, const void *right, size_t) {
        *static_cast<int *>(into) = std::max(*static_cast<const int *>(left), *static_cast<const int *>(right));
    };
    return coll_init(&options, &world) || coll_team_rank(world, &rank) || coll_team_size(world, &size) ||
           coll_op_create(greater, nullptr, sizeof rank, true, &most) ||
           coll_iallreduce(world, COLL_IN_PLACE, &rank, 1, COLL_I32, most, &request) ||
           coll_wait(&request, &status) || rank != size - 1 || coll_op_free(most) ||
           coll_team_counters(world, &counters) || coll_team_close(world);
}
