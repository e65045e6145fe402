/* A block of more than 2 GiB is packed, though the host may count only with an `int`. */
#include "check.h"

int main(void) {
    const long half = (1L << 30) + 4;
    char *in = calloc(2 * half + 1, 1), *out = calloc(2 * half, 1);
    MPI_Datatype spaced, dense;
    CHECK(in && out);
    begin();
    MPI_Type_vector(2, half, half + 1, MPI_CHAR, &spaced), MPI_Type_commit(&spaced);
    MPI_Type_contiguous(half, MPI_CHAR, &dense), MPI_Type_commit(&dense);
    in[0] = 1, in[half - 1] = 2, in[half] = 3, in[half + 1] = 4, in[2 * half] = 5;
    SERVED(MPI_Gather(in, 1, spaced, out, 2, dense, 0, MPI_COMM_SELF));
    CHECK(out[0] == 1 && out[half - 1] == 2 && out[half] == 4 && out[2 * half - 1] == 5);
    MPI_Type_free(&spaced), MPI_Type_free(&dense);
    return end();
}
