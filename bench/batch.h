/* What the MPI benchmarks share: the clock, and the report of a batch with the distance between the cores.
 *
 * The host of a virtual machine moves its cores, and the cost of every transfer between them changes
 * with that. Two ranks therefore time the swap of a cache line before and after each batch. The swap
 * uses memory of its own, so it is the same under every library.
 *
 * Include this file first: it needs _GNU_SOURCE.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { BATCHES = 5, BURSTS = 4, SWAPS_IN_A_BURST = 100 };

/* Two cache lines wide, because processors fetch lines in pairs. */
struct flag {
    _Alignas(128) atomic_ulong swaps;
};

/* Null in a job that has no distance. */
static struct flag *own_flag, *other_flag;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}

static double slowest(double mine) {
    double most;
    MPI_Allreduce(&mine, &most, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return most;
}

static void require(int succeeded, const char *what) {
    if (succeeded) return;
    perror(what);
    MPI_Abort(MPI_COMM_WORLD, 2);
}

/* The cores on which at least one rank may run. */
static int cores_of_job(void) {
    cpu_set_t cores;
    require(sched_getaffinity(0, sizeof cores, &cores) == 0, "sched_getaffinity");
    MPI_Allreduce(MPI_IN_PLACE, &cores, sizeof cores, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
    return CPU_COUNT(&cores);
}

/* Collective. Only two ranks that can run at the same time have a distance. */
static void map_flags(int rank, int ranks) {
    if (ranks != 2 || cores_of_job() < 2) return;
    char name[32];
    snprintf(name, sizeof name, "/coll-bench-%d", (int)getpid());
    MPI_Bcast(name, sizeof name, MPI_CHAR, 0, MPI_COMM_WORLD);
    const size_t bytes = 2 * sizeof(struct flag);
    const int file = shm_open(name, O_CREAT | O_RDWR, 0600);
    require(file >= 0 && ftruncate(file, bytes) == 0, name);
    struct flag *flags = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    require(flags != MAP_FAILED, name);
    close(file);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) shm_unlink(name);
    own_flag = &flags[rank], other_flag = &flags[1 - rank];
}

static double time_burst(void) {
    const unsigned long done = atomic_load_explicit(&own_flag->swaps, memory_order_relaxed);
    const double start = now();
    /* Relaxed, because the flags guard no other data. */
    for (unsigned long swap = done + 1; swap <= done + SWAPS_IN_A_BURST; swap++) {
        atomic_store_explicit(&own_flag->swaps, swap, memory_order_relaxed);
        while (atomic_load_explicit(&other_flag->swaps, memory_order_relaxed) < swap) continue;
    }
    return now() - start;
}

/* Collective. The seconds that one swap takes, or 0 in a job that has no distance.
 * The fastest burst counts: the others may include an interrupt, or the wait for a late rank. */
static double swap_time(void) {
    if (!own_flag) return 0;
    double fastest = time_burst();
    for (int burst = 1; burst < BURSTS; burst++) {
        const double took = time_burst();
        if (took < fastest) fastest = took;
    }
    return fastest / SWAPS_IN_A_BURST;
}

struct batches {
    double seconds[BATCHES];
    /* Batch b ran between swaps b and b + 1. */
    double swaps[BATCHES + 1];
};

/* A line for each batch: the cell's name and number, microseconds, and nanoseconds for a swap before and after. */
static void report(const char *name, size_t number, const struct batches *batches) {
    for (int b = 0; b < BATCHES; b++)
        printf("%s,%zu,%.3f,%.0f,%.0f\n", name, number, 1e6 * batches->seconds[b], 1e9 * batches->swaps[b],
               1e9 * batches->swaps[b + 1]);
    fflush(stdout);
}
