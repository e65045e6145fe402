/* hosts served|passed: with even and odd ranks on two hosts, what becomes of the world's calls.
 * Those of a communicator on one host are always served. */
#include "check.h"

int main(int argc, char **argv) {
    MPI_Comm comms[3];
    CHECK(argc == 2);
    begin();
    comms[0] = WORLD;
    OK(MPI_Comm_dup(WORLD, &comms[1]));
    OK(MPI_Comm_split(WORLD, 0, -rank, &comms[2]));
    for (int i = 0; i < LENGTH(comms); i++)
        if (!strcmp(argv[1], "served")) SERVED(gathers_its_members(comms[i]));
        else PASSED(gathers_its_members(comms[i]));
    OK(MPI_Comm_split(comms[1], rank % 2, 0, &comms[0]));
    SERVED(gathers_its_members(comms[0]));
    for (int i = 0; i < LENGTH(comms); i++) MPI_Comm_free(&comms[i]);
    return end();
}
