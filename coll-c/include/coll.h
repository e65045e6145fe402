/* coll: collectives, messages and windows over shared memory, RDMA and TCP. For C99 and C++.
 *
 *     coll_team_t world;
 *     if (coll_init(NULL, &world) || coll_allreduce(world, in, out, count, COLL_F64, COLL_SUM))
 *         fprintf(stderr, "%s\n", coll_last_error());
 *
 * These rules hold for every function. docs/c.md is the manual.
 *
 * - A handle that is null, freed or of another kind is COLL_ERROR_INVALID_ARGUMENT. So is a bad enumerator,
 *   or a null pointer that is needed. An empty buffer may be null. Any other pointer must be valid.
 * - A team, window or request serves one call at a time, on any thread. A second call on it is
 *   COLL_ERROR_INVALID_ARGUMENT, so threads that work at once need a team each.
 * - The buffers of collectives, messages and windows may lie in CUDA device memory: see docs/gpu.md.
 * - A callback must return: it must neither throw nor longjmp.
 * - A structure begins with its size, which its COLL_..._INIT sets. Later versions add members at its
 *   end, so a program keeps working with a later library.
 *
 * Licence: MIT or Apache-2.0, at your choice.
 */
#ifndef COLL_H
#define COLL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* 1,000,000 * major + 1,000 * minor + patch, of this header and of the library that runs. */
#define COLL_VERSION 1000
int coll_version(void);

typedef struct coll_team *coll_team_t;
typedef struct coll_request *coll_request_t;
typedef struct coll_window *coll_window_t;
typedef struct coll_notifier *coll_notifier_t;
typedef struct coll_joining *coll_joining_t;

/* ==== Errors ==== */

/* Later versions may add codes. */
typedef int coll_result_t;
enum {
    COLL_OK = 0,
    COLL_ERROR_INVALID_ARGUMENT = 1, /* Nothing was sent or written, and the team can still be used. */
    COLL_ERROR_INVALID_SETTING = 2,  /* A COLL_* setting has a value that cannot be used. */
    COLL_ERROR_STARTUP = 3,          /* The ranks could not find each other, or set up their links. */
    COLL_ERROR_MISMATCH = 4,         /* Two ranks made different calls. */
    COLL_ERROR_RANK_GONE = 5,        /* A rank that the call needs has died or left. */
    COLL_ERROR_ABORTED = 6,          /* A rank gave the team up. */
    COLL_ERROR_TRANSPORT = 7,        /* A link failed. */
    COLL_ERROR_TIMED_OUT = 8,        /* A call stood still for longer than its team allows. */
    COLL_ERROR_LIMIT = 9,            /* A stated limit was reached, or the system has run out of something. */
    COLL_ERROR_INTERNAL = 10         /* A bug in coll. */
};

/* The whole message of this thread's latest error, in UTF-8, or "". It lasts until the next error. */
const char *coll_last_error(void);
/* The rank that this error blames, in the team that failed, or -1. */
int coll_last_error_rank(void);
/* A few words for a code, which last for ever. */
const char *coll_result_name(coll_result_t result);

/* ==== Start-up ==== */

/* A flag: the COLL_* variables of the environment set nothing. */
enum { COLL_IGNORE_ENVIRONMENT = 1 };

/* Wherever options are asked for, null means the defaults. */
typedef struct coll_options {
    size_t size;
    const char *const *settings; /* Each as "COLL_TIMEOUT=10s". They override the environment. */
    size_t setting_count;
    uint64_t flags;
    /* Called again and again on a thread that waits in coll, with no lock held. */
    void (*progress_hook)(void *state);
    void *progress_state;
} coll_options_t;
#define COLL_OPTIONS_INIT {sizeof(coll_options_t), NULL, 0, 0, NULL, NULL}

/* Joins the job that `coll run`, mpiexec, srun or torchrun started. Alone, a process is a team of one. */
coll_result_t coll_init(const coll_options_t *options, coll_team_t *world);

/* Fills `all` with every rank's `mine`, of `bytes` each, in the order of the ranks. Returns 0 if it could. */
typedef int (*coll_allgather_fn)(void *state, const void *mine, void *all, size_t bytes);

/* Joins a job through the caller's own allgather, which is called only during this call. Unless
 * COLL_JOB_KEY is set, whoever reads what it carries can get into the job. */
coll_result_t coll_join(const coll_options_t *options, int rank, int size, coll_allgather_fn allgather,
                        void *state, coll_team_t *world);

/* The same in steps, none of which waits for another rank. While `*joining` is not null, allgather its
 * bytes and resume it with the result. Then `*world` is set. The bytes last until it is resumed. */
coll_result_t coll_join_start(const coll_options_t *options, int rank, int size, coll_joining_t *joining,
                              coll_team_t *world);
coll_result_t coll_join_bytes(coll_joining_t joining, const void **mine, size_t *bytes);
coll_result_t coll_join_resume(coll_joining_t *joining, const void *all, coll_team_t *world);
/* Gives up joining. */
coll_result_t coll_join_free(coll_joining_t joining);

/* ==== Teams ==== */

/* These two, and coll_team_abort, also work while another call uses the team. */
coll_result_t coll_team_rank(coll_team_t team, int *rank);
coll_result_t coll_team_size(coll_team_t team, int *size);
/* The place in `other` of a rank of `team`, or -1. */
coll_result_t coll_team_translate_rank(coll_team_t team, int rank, coll_team_t other, int *translated);

/* Collective. Ranks of one colour make a team, in the order of their keys and then of their ranks. */
coll_result_t coll_team_split(coll_team_t team, uint64_t colour, int64_t key, coll_team_t *made);
/* Every rank calls these two. They send nothing, and wait for nobody. */
coll_result_t coll_team_split_by_host(coll_team_t team, coll_team_t *made);
coll_result_t coll_team_duplicate(coll_team_t team, coll_team_t *made);
/* The team of `ranks`, in that order. Only they call this. It sends nothing, and waits for nobody. */
coll_result_t coll_team_subteam(coll_team_t team, const int *ranks, int count, coll_team_t *made);
/* The same, for ranks that may make their teams in different orders. A label serves once for a list. */
coll_result_t coll_team_labelled_subteam(coll_team_t team, const int *ranks, int count, uint64_t label,
                                         coll_team_t *made);

/* Names the team in errors. */
coll_result_t coll_team_set_name(coll_team_t team, const char *name);
/* Makes a call fail once it has stood still for so long. 0 means never. */
coll_result_t coll_team_set_timeout(coll_team_t team, double seconds);
/* Puts the team's later collectives on a CUDA stream, a CUstream or a cudaStream_t: each runs after the
 * stream's earlier work, and its later work waits until that has ended, well or not. NULL, as at first,
 * means no stream; the default one is CU_STREAM_LEGACY. The stream must exist whenever a collective
 * starts. Messages and windows are not affected. */
coll_result_t coll_team_set_stream(coll_team_t team, void *stream);
/* Makes reductions give the same bits on any backend and placement. All ranks must say the same. */
coll_result_t coll_team_set_reproducible(coll_team_t team, int reproducible);

/* What a rank has done, in all the teams that come from one start-up. */
typedef struct coll_counters {
    size_t size;
    uint64_t calls;
    uint64_t fragments;
    uint64_t bytes_sent;
    uint64_t sleeps;
} coll_counters_t;
#define COLL_COUNTERS_INIT {sizeof(coll_counters_t), 0, 0, 0, 0}
coll_result_t coll_team_counters(coll_team_t team, coll_counters_t *counters);

/* Collective. Fails unless all ranks have made the same calls, and frees the handle either way. */
coll_result_t coll_team_close(coll_team_t team);
/* Frees the handle, and tells nobody. Its requests run on. Freeing a rank's last handle waits for them. */
coll_result_t coll_team_drop(coll_team_t team);

/* ==== Failures ==== */

/* Makes the team's pending and later calls fail on every rank, with `why` in their errors. */
coll_result_t coll_team_abort(coll_team_t team, const char *why);
/* Counts the ranks that this one knows to have died or left, and lists the lowest `capacity` of them. */
coll_result_t coll_team_gone_ranks(coll_team_t team, int *ranks, int capacity, int *count);
/* Makes a send or receive of this rank that needs a dead rank fail alone, and leave the team usable. A
 * receive from any rank then also fails once for each rank that has left in good order. */
coll_result_t coll_team_set_fault_tolerant(coll_team_t team, int tolerant);
/* These two are collective among the living, and work on a failed team too. All get the same answer, even
 * if ranks die meanwhile. `*flags` becomes the bitwise AND of the ranks' flags. `gone_count` may be null. */
coll_result_t coll_team_agree(coll_team_t team, uint64_t *flags, int *gone_count);
/* The team of the ranks that are not gone, in their old order. */
coll_result_t coll_team_shrink(coll_team_t team, coll_team_t *made);

/* ==== Types and operators ==== */

typedef int coll_datatype_t;
enum {
    COLL_I8 = 0x100,
    COLL_I16 = 0x101,
    COLL_I32 = 0x102,
    COLL_I64 = 0x103,
    COLL_I128 = 0x104,
    COLL_U8 = 0x105,
    COLL_U16 = 0x106,
    COLL_U32 = 0x107,
    COLL_U64 = 0x108,
    COLL_U128 = 0x109,
    COLL_F16 = 0x10a,
    COLL_BF16 = 0x10b,
    COLL_F32 = 0x10c, /* float */
    COLL_F64 = 0x10d, /* double */
    COLL_COMPLEX_F32 = 0x10e,
    COLL_COMPLEX_F64 = 0x10f,
    COLL_BOOL = 0x110, /* One byte, which is true unless it is 0. */
    COLL_BYTE = 0x105  /* The same as COLL_U8, for data that are not numbers. */
};

/* One of these enumerators, or a handle from coll_op_create. */
typedef uintptr_t coll_op_t;
enum {
    COLL_SUM = 0x200,
    COLL_PRODUCT = 0x201,
    COLL_MIN = 0x202,
    COLL_MAX = 0x203,
    COLL_AVERAGE = 0x204,
    COLL_AND = 0x205,
    COLL_OR = 0x206,
    COLL_XOR = 0x207,
    COLL_BIT_AND = 0x208,
    COLL_BIT_OR = 0x209,
    COLL_BIT_XOR = 0x20a,
    /* An element of these two is a struct of a value of the type, and then an int32_t location. */
    COLL_MIN_LOCATION = 0x20b,
    COLL_MAX_LOCATION = 0x20c
};

/* Sets `count` elements of `into` to those of `left` combined with those of `right`. `left` comes from
 * lower ranks, unless the operator is commutative. `into` may be `left` or `right`. All three are aligned
 * for any type of the element's size, up to 64 bytes. It runs on any thread, and must not call coll. */
typedef void (*coll_op_fn)(void *state, void *into, const void *left, const void *right, size_t count);

/* An associative operator on elements of 1 to 16,384 bytes. In a call with it, `count` is in those
 * elements, and `datatype` is COLL_BYTE or a type of their size. Threads may share it. */
coll_result_t coll_op_create(coll_op_fn function, void *state, size_t element_size, int commutative,
                             coll_op_t *op);
/* Requests that have the operator keep it, so its `state` must outlive them. */
coll_result_t coll_op_free(coll_op_t op);

/* ==== Collectives ====
 *
 * All ranks of a team make the same calls in the same order. `count` is the number of elements in a block,
 * which is what one rank gives or gets. A buffer or list that counts only at the root may be null elsewhere.
 *
 * A call works in place if `input` is COLL_IN_PLACE or is `output`. `output` is then the one buffer, and
 * where that has a block for each rank, this rank's own data are in its own block. As with NCCL, the buffer
 * of one block may also be this rank's block of the other. In no other way may buffers overlap.
 */

#define COLL_IN_PLACE ((const void *)1)

/* No rank leaves before all have entered. */
coll_result_t coll_barrier(coll_team_t team);
/* The root does not leave before all have entered. */
coll_result_t coll_fan_in(coll_team_t team, int root);
/* No rank leaves before the root has entered. */
coll_result_t coll_fan_out(coll_team_t team, int root);
/* Every rank gets the root's buffer. */
coll_result_t coll_bcast(coll_team_t team, void *buffer, size_t count, coll_datatype_t datatype, int root);
/* The root gets the reduction of all inputs. */
coll_result_t coll_reduce(coll_team_t team, const void *input, void *output, size_t count,
                          coll_datatype_t datatype, coll_op_t op, int root);
/* Every rank gets the reduction of all inputs, with the same bits. */
coll_result_t coll_allreduce(coll_team_t team, const void *input, void *output, size_t count,
                             coll_datatype_t datatype, coll_op_t op);
/* Rank i gets the reduction of ranks 0 to i. */
coll_result_t coll_scan(coll_team_t team, const void *input, void *output, size_t count,
                        coll_datatype_t datatype, coll_op_t op);
/* Rank i gets the reduction of the ranks before it. The output of rank 0 stays as it is. */
coll_result_t coll_exscan(coll_team_t team, const void *input, void *output, size_t count,
                          coll_datatype_t datatype, coll_op_t op);
/* The root's output gets a block from each rank. */
coll_result_t coll_gather(coll_team_t team, const void *input, void *output, size_t count,
                          coll_datatype_t datatype, int root);
/* Rank i gets block i of the root's input. */
coll_result_t coll_scatter(coll_team_t team, const void *input, void *output, size_t count,
                           coll_datatype_t datatype, int root);
/* Every rank's output gets a block from each rank. */
coll_result_t coll_allgather(coll_team_t team, const void *input, void *output, size_t count,
                             coll_datatype_t datatype);
/* Block j of rank i's input becomes block i of rank j's output. */
coll_result_t coll_alltoall(coll_team_t team, const void *input, void *output, size_t count,
                            coll_datatype_t datatype);
/* The input has a block for each rank. Rank i gets the reduction of all blocks i. */
coll_result_t coll_reduce_scatter(coll_team_t team, const void *input, void *output, size_t count,
                                  coll_datatype_t datatype, coll_op_t op);

/* In the uneven forms, a buffer with a block for each rank has a count and an offset for each, in elements.
 * Null offsets put the blocks one after another. `count` is that of the other buffer, which has one block.
 * In place, an alltoallv needs only the output's lists. */
coll_result_t coll_gatherv(coll_team_t team, const void *input, size_t count, void *output,
                           const size_t *output_counts, const size_t *output_offsets,
                           coll_datatype_t datatype, int root);
coll_result_t coll_scatterv(coll_team_t team, const void *input, const size_t *input_counts,
                            const size_t *input_offsets, void *output, size_t count, coll_datatype_t datatype,
                            int root);
coll_result_t coll_allgatherv(coll_team_t team, const void *input, size_t count, void *output,
                              const size_t *output_counts, const size_t *output_offsets,
                              coll_datatype_t datatype);
coll_result_t coll_alltoallv(coll_team_t team, const void *input, const size_t *input_counts,
                             const size_t *input_offsets, void *output, const size_t *output_counts,
                             const size_t *output_offsets, coll_datatype_t datatype);
coll_result_t coll_reduce_scatterv(coll_team_t team, const void *input, const size_t *input_counts,
                                   const size_t *input_offsets, void *output, coll_datatype_t datatype,
                                   coll_op_t op);

/* Each of these starts its collective, which then advances in the background. Leave the buffers alone until
 * the request has ended. The lists are copied. Ranks may mix all three forms of a collective. */
coll_result_t coll_ibarrier(coll_team_t team, coll_request_t *request);
coll_result_t coll_ifan_in(coll_team_t team, int root, coll_request_t *request);
coll_result_t coll_ifan_out(coll_team_t team, int root, coll_request_t *request);
coll_result_t coll_ibcast(coll_team_t team, void *buffer, size_t count, coll_datatype_t datatype, int root,
                          coll_request_t *request);
coll_result_t coll_ireduce(coll_team_t team, const void *input, void *output, size_t count,
                           coll_datatype_t datatype, coll_op_t op, int root, coll_request_t *request);
coll_result_t coll_iallreduce(coll_team_t team, const void *input, void *output, size_t count,
                              coll_datatype_t datatype, coll_op_t op, coll_request_t *request);
coll_result_t coll_iscan(coll_team_t team, const void *input, void *output, size_t count,
                         coll_datatype_t datatype, coll_op_t op, coll_request_t *request);
coll_result_t coll_iexscan(coll_team_t team, const void *input, void *output, size_t count,
                           coll_datatype_t datatype, coll_op_t op, coll_request_t *request);
coll_result_t coll_igather(coll_team_t team, const void *input, void *output, size_t count,
                           coll_datatype_t datatype, int root, coll_request_t *request);
coll_result_t coll_iscatter(coll_team_t team, const void *input, void *output, size_t count,
                            coll_datatype_t datatype, int root, coll_request_t *request);
coll_result_t coll_iallgather(coll_team_t team, const void *input, void *output, size_t count,
                              coll_datatype_t datatype, coll_request_t *request);
coll_result_t coll_ialltoall(coll_team_t team, const void *input, void *output, size_t count,
                             coll_datatype_t datatype, coll_request_t *request);
coll_result_t coll_ireduce_scatter(coll_team_t team, const void *input, void *output, size_t count,
                                   coll_datatype_t datatype, coll_op_t op, coll_request_t *request);
coll_result_t coll_igatherv(coll_team_t team, const void *input, size_t count, void *output,
                            const size_t *output_counts, const size_t *output_offsets,
                            coll_datatype_t datatype, int root, coll_request_t *request);
coll_result_t coll_iscatterv(coll_team_t team, const void *input, const size_t *input_counts,
                             const size_t *input_offsets, void *output, size_t count,
                             coll_datatype_t datatype, int root, coll_request_t *request);
coll_result_t coll_iallgatherv(coll_team_t team, const void *input, size_t count, void *output,
                               const size_t *output_counts, const size_t *output_offsets,
                               coll_datatype_t datatype, coll_request_t *request);
coll_result_t coll_ialltoallv(coll_team_t team, const void *input, const size_t *input_counts,
                              const size_t *input_offsets, void *output, const size_t *output_counts,
                              const size_t *output_offsets, coll_datatype_t datatype,
                              coll_request_t *request);
coll_result_t coll_ireduce_scatterv(coll_team_t team, const void *input, const size_t *input_counts,
                                    const size_t *input_offsets, void *output, coll_datatype_t datatype,
                                    coll_op_t op, coll_request_t *request);

/* Each of these checks and plans its collective once, and sends nothing. The request is persistent: each
 * coll_start runs it again, and waiting for it does not free it. */
coll_result_t coll_barrier_init(coll_team_t team, coll_request_t *request);
coll_result_t coll_fan_in_init(coll_team_t team, int root, coll_request_t *request);
coll_result_t coll_fan_out_init(coll_team_t team, int root, coll_request_t *request);
coll_result_t coll_bcast_init(coll_team_t team, void *buffer, size_t count, coll_datatype_t datatype,
                              int root, coll_request_t *request);
coll_result_t coll_reduce_init(coll_team_t team, const void *input, void *output, size_t count,
                               coll_datatype_t datatype, coll_op_t op, int root, coll_request_t *request);
coll_result_t coll_allreduce_init(coll_team_t team, const void *input, void *output, size_t count,
                                  coll_datatype_t datatype, coll_op_t op, coll_request_t *request);
coll_result_t coll_scan_init(coll_team_t team, const void *input, void *output, size_t count,
                             coll_datatype_t datatype, coll_op_t op, coll_request_t *request);
coll_result_t coll_exscan_init(coll_team_t team, const void *input, void *output, size_t count,
                               coll_datatype_t datatype, coll_op_t op, coll_request_t *request);
coll_result_t coll_gather_init(coll_team_t team, const void *input, void *output, size_t count,
                               coll_datatype_t datatype, int root, coll_request_t *request);
coll_result_t coll_scatter_init(coll_team_t team, const void *input, void *output, size_t count,
                                coll_datatype_t datatype, int root, coll_request_t *request);
coll_result_t coll_allgather_init(coll_team_t team, const void *input, void *output, size_t count,
                                  coll_datatype_t datatype, coll_request_t *request);
coll_result_t coll_alltoall_init(coll_team_t team, const void *input, void *output, size_t count,
                                 coll_datatype_t datatype, coll_request_t *request);
coll_result_t coll_reduce_scatter_init(coll_team_t team, const void *input, void *output, size_t count,
                                       coll_datatype_t datatype, coll_op_t op, coll_request_t *request);
coll_result_t coll_gatherv_init(coll_team_t team, const void *input, size_t count, void *output,
                                const size_t *output_counts, const size_t *output_offsets,
                                coll_datatype_t datatype, int root, coll_request_t *request);
coll_result_t coll_scatterv_init(coll_team_t team, const void *input, const size_t *input_counts,
                                 const size_t *input_offsets, void *output, size_t count,
                                 coll_datatype_t datatype, int root, coll_request_t *request);
coll_result_t coll_allgatherv_init(coll_team_t team, const void *input, size_t count, void *output,
                                   const size_t *output_counts, const size_t *output_offsets,
                                   coll_datatype_t datatype, coll_request_t *request);
coll_result_t coll_alltoallv_init(coll_team_t team, const void *input, const size_t *input_counts,
                                  const size_t *input_offsets, void *output, const size_t *output_counts,
                                  const size_t *output_offsets, coll_datatype_t datatype,
                                  coll_request_t *request);
coll_result_t coll_reduce_scatterv_init(coll_team_t team, const void *input, const size_t *input_counts,
                                        const size_t *input_offsets, void *output, coll_datatype_t datatype,
                                        coll_op_t op, coll_request_t *request);

/* ==== Messages ====
 *
 * Lengths are in bytes, and a tag is from 0 to 2^32 - 1. Messages from one rank with one tag meet their
 * receives in order. One that is longer than the receive's `room` is COLL_ERROR_MISMATCH.
 */

/* For a receive or a probe. */
enum { COLL_ANY_RANK = -1, COLL_ANY_TAG = -1 };

/* What a receive or a probe has found. Anything else gives no bytes, and -1 as the tag and the rank.
 * Wherever a function fills one in, it may be null. */
typedef struct coll_status {
    size_t size;
    size_t bytes;
    int64_t tag;
    int from;
    int reserved;
} coll_status_t;
#define COLL_STATUS_INIT {sizeof(coll_status_t), 0, 0, 0, 0}

/* Only a short message does not wait for its receive. */
coll_result_t coll_send(coll_team_t team, const void *buffer, size_t bytes, int to, int64_t tag);
coll_result_t coll_isend(coll_team_t team, const void *buffer, size_t bytes, int to, int64_t tag,
                         coll_request_t *request);
/* A receive from any rank fails once for each rank that has died, and the team can still be used. */
coll_result_t coll_receive(coll_team_t team, void *buffer, size_t room, int from, int64_t tag,
                           coll_status_t *status);
coll_result_t coll_ireceive(coll_team_t team, void *buffer, size_t room, int from, int64_t tag,
                            coll_request_t *request);
/* Both at once, with neither waiting for the other. It takes no wildcards. */
coll_result_t coll_send_receive(coll_team_t team, const void *input, size_t bytes, int to, void *output,
                                size_t room, int from, int64_t tag, coll_status_t *status);
/* Describes the message that a receive would get, and leaves it there. Only the first waits for one. */
coll_result_t coll_probe(coll_team_t team, int from, int64_t tag, coll_status_t *status);
coll_result_t coll_try_probe(coll_team_t team, int from, int64_t tag, int *found, coll_status_t *status);

/* ==== Requests and progress ====
 *
 * A function that sees a request end returns that request's result. Unless the request is persistent, it
 * also frees it and makes the handle null. A persistent request that is not running counts as ended.
 */

coll_result_t coll_wait(coll_request_t *request, coll_status_t *status);
/* Advances this rank's requests without waiting, and says whether this one has ended. */
coll_result_t coll_test(coll_request_t *request, int *ended, coll_status_t *status);
/* The same, but waits for up to `seconds` before it says no. The request then runs on. */
coll_result_t coll_test_for(coll_request_t *request, double seconds, int *ended, coll_status_t *status);
/* These two pass over entries that are null or not running. If all are such, `*index` becomes `count`. */
coll_result_t coll_wait_any(coll_request_t *requests, size_t count, size_t *index, coll_status_t *status);
/* Waits for all even if some fail, and returns the result of the first entry that did. */
coll_result_t coll_wait_all(coll_request_t *requests, size_t count);
/* Frees a receive that has no message yet, and says so. Any other request goes on as before. */
coll_result_t coll_cancel(coll_request_t *request, int *cancelled);

/* Runs once, with no lock held, on whichever thread ends the request, even within coll_on_end. It should not
 * block. After an error, coll_last_error has the message. */
typedef void (*coll_end_fn)(void *state, coll_result_t result, const coll_status_t *status);
/* Frees the handle of a request that is not persistent, and lets it run on. `function` may be null. */
coll_result_t coll_on_end(coll_request_t *request, coll_end_fn function, void *state);

/* These two take a persistent request that is not running. A start also uses the request's team. */
coll_result_t coll_start(coll_request_t request);
coll_result_t coll_request_free(coll_request_t request);

/* Advances the requests of all teams that come from the same start-up as this one, without waiting. With
 * COLL_PROGRESS_THREAD=0 a program calls it from its own loop. `idle`, if not null, says that all have ended. */
coll_result_t coll_progress(coll_team_t team, int *idle);

/* A descriptor for poll, epoll or kqueue, which becomes readable when a watched request has ended. Then clear
 * it, and watch each request again. Threads may share a notifier. Freeing it closes the descriptor. */
coll_result_t coll_notifier_create(coll_notifier_t *notifier, int *fd);
/* Says whether the request has ended, so that coll_wait returns at once. If not, watches it. */
coll_result_t coll_notifier_watch(coll_notifier_t notifier, coll_request_t request, int *ended);
coll_result_t coll_notifier_clear(coll_notifier_t notifier);
coll_result_t coll_notifier_free(coll_notifier_t notifier);

/* ==== Memory and windows ====
 *
 * A window has a part on each rank of a team, which every rank can reach while its owner does something else.
 * Lengths and offsets are in bytes. Accesses that are unfinished together have no order.
 */

/* Zeroed memory that starts on a page, from which large messages need fewer copies. It may outlive the team. */
coll_result_t coll_allocate(coll_team_t team, size_t bytes, void **memory);
coll_result_t coll_free(void *memory);

/* Collective. This rank's part has `bytes` zeroed bytes, at `*memory` if that is asked for. */
coll_result_t coll_window_allocate(coll_team_t team, size_t bytes, void **memory, coll_window_t *window);
/* Collective. This rank's part is its own memory, which must outlive the window. */
coll_result_t coll_window_create(coll_team_t team, void *memory, size_t bytes, coll_window_t *window);
/* A rank's part: its address in this process, or null if it has none, and its length. Both are optional. */
coll_result_t coll_window_query(coll_window_t window, int rank, void **memory, size_t *bytes);
/* Collective. Waits for every rank's accesses, and frees the handle whether that succeeds or not. */
coll_result_t coll_window_free(coll_window_t window);
/* Waits only for this rank's accesses, and frees the handle. Later accesses to this rank's part fail. */
coll_result_t coll_window_drop(coll_window_t window);

/* These return once the bytes are in the buffer, or in the target's part. */
coll_result_t coll_get(coll_window_t window, void *buffer, size_t bytes, int target, size_t offset);
coll_result_t coll_put(coll_window_t window, const void *buffer, size_t bytes, int target, size_t offset);
/* A put that ends one coll_wait_signal of the target, once its bytes are in place. It may be empty. */
coll_result_t coll_put_signal(coll_window_t window, const void *buffer, size_t bytes, int target,
                              size_t offset);
coll_result_t coll_wait_signal(coll_window_t window, int from);

/* These start an access. `request` may be null, and a flush or a fence then waits for it. */
coll_result_t coll_iget(coll_window_t window, void *buffer, size_t bytes, int target, size_t offset,
                        coll_request_t *request);
coll_result_t coll_iput(coll_window_t window, const void *buffer, size_t bytes, int target, size_t offset,
                        coll_request_t *request);
coll_result_t coll_iput_signal(coll_window_t window, const void *buffer, size_t bytes, int target,
                               size_t offset, coll_request_t *request);
/* These wait until the accesses that this rank has started are complete: all, or those to one target. */
coll_result_t coll_flush(coll_window_t window);
coll_result_t coll_flush_target(coll_window_t window, int target);
/* Collective. Waits until every rank has flushed. */
coll_result_t coll_fence(coll_window_t window);

/* Atomic changes of an aligned word. `previous`, if not null, gets the value that it had. Sums wrap. */
coll_result_t coll_fetch_add32(coll_window_t window, uint32_t value, int target, size_t offset,
                               uint32_t *previous);
coll_result_t coll_fetch_add64(coll_window_t window, uint64_t value, int target, size_t offset,
                               uint64_t *previous);
coll_result_t coll_swap32(coll_window_t window, uint32_t value, int target, size_t offset,
                          uint32_t *previous);
coll_result_t coll_swap64(coll_window_t window, uint64_t value, int target, size_t offset,
                          uint64_t *previous);
coll_result_t coll_compare_swap32(coll_window_t window, uint32_t expected, uint32_t value, int target,
                                  size_t offset, uint32_t *previous);
coll_result_t coll_compare_swap64(coll_window_t window, uint64_t expected, uint64_t value, int target,
                                  size_t offset, uint64_t *previous);

typedef int coll_comparison_t;
enum {
    COLL_EQUAL = 0x300,
    COLL_NOT_EQUAL = 0x301,
    COLL_LESS = 0x302,
    COLL_LESS_OR_EQUAL = 0x303,
    COLL_GREATER = 0x304,
    COLL_GREATER_OR_EQUAL = 0x305
};

/* Waits until a word of this rank's own part compares so with `value`, and fails if any rank goes first.
 * `seen`, if not null, gets the word. */
coll_result_t coll_wait_value32(coll_window_t window, size_t offset, coll_comparison_t comparison,
                                uint32_t value, uint32_t *seen);
coll_result_t coll_wait_value64(coll_window_t window, size_t offset, coll_comparison_t comparison,
                                uint64_t value, uint64_t *seen);
/* The same without waiting. */
coll_result_t coll_test_value32(coll_window_t window, size_t offset, coll_comparison_t comparison,
                                uint32_t value, int *holds);
coll_result_t coll_test_value64(coll_window_t window, size_t offset, coll_comparison_t comparison,
                                uint64_t value, int *holds);

#ifdef __cplusplus
}
#endif

#endif
