/* failures SCENARIO: what a program sees when the engine fails, or cannot start. */
#include "check.h"

static int handled;

static void note_error(MPI_Comm *comm, int *code, ...) { handled = *comm == WORLD ? *code : -1; }

static int mismatch(void) {
    int out;
    served++;
    return MPI_Allreduce(&rank, &out, 1, MPI_INT, rank == 0 ? MPI_MAX : MPI_SUM, WORLD);
}

static void a_mismatch_reaches_the_handler_with_its_message(void) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Errhandler_free(&handler);
    const int code = mismatch();
    CHECK(code != MPI_SUCCESS && code == handled);
    MPI_Error_string(code, text, &length);
    CHECK(strstr(text, "rank 0 called allreduce(1 × i32, max)"));
    /* More failures than the host has error codes. */
    for (int i = 0; i < 10000; i++) CHECK(mismatch() == code);
}

static int a_mismatch_that_nobody_waited_for_fails_finalize(void) {
    int number = 0;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    served++;
    const int code = MPI_Bcast(&number, 1, MPI_INT, rank, WORLD);
    CHECK(MPI_Finalize() != MPI_SUCCESS || code != MPI_SUCCESS);
    print_expected_stats();
    return 0;
}

static void the_host_takes_over(void) {
    int total, one = 1;
    PASSED(MPI_Allreduce(&one, &total, 1, MPI_INT, MPI_SUM, WORLD));
    CHECK(total == ranks);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    begin();
    if (!strcmp(argv[1], "handled")) a_mismatch_reaches_the_handler_with_its_message();
    else if (!strcmp(argv[1], "unnoticed")) return a_mismatch_that_nobody_waited_for_fails_finalize();
    else if (!strcmp(argv[1], "fatal")) mismatch();
    else if (!strcmp(argv[1], "fallback")) the_host_takes_over();
    else CHECK(!"a known scenario");
    return end();
}
