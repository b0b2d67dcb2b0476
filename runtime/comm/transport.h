/* What the two modules that move data between ranks export: MPI's, and NCCL's for GPUs.
 * Their functions fail as any other does. */
#pragma once

#include <sched.h>

#include "grain.h"

typedef enum gr_collective_kind { GR_ALL_REDUCE, GR_BROADCAST, GR_ALL_GATHER } gr_collective_kind;
typedef enum gr_reduce_op { GR_BY_SUM, GR_BY_PRODUCT, GR_BY_MIN, GR_BY_MAX } gr_reduce_op;

/* One collective on dense memory. */
typedef struct gr_collective {
    gr_collective_kind kind;
    gr_reduce_op reduce_op;
    int root;
    gr_dtype dtype; /* int64, float32 or float64 to reduce; otherwise uint8 */
    int64_t count;
    void *data;     /* is overwritten, unless it is gathered... */
    void *gathered; /* ...into this, rank after rank */
} gr_collective;

/* The ranks of this host. */
typedef struct gr_local_ranks {
    int count;
    int sharing;           /* how many may run on a core of ours, this one too */
    bool bound_by_default; /* as PMIx tells it */
} gr_local_ranks;

typedef struct gr_mpi {
    /* Joins the job, which must have this size, and leaves it when the process exits. An exit with
     * an error, or in the middle of a collective, ends the whole job. */
    gr_local_ranks (*open)(int rank, int size, const cpu_set_t *cores);
    /* Starts to check that every rank runs the same collective next. Errors quote `what`. */
    void (*check_order)(uint64_t signature, const char *what);
    /* Starts a collective, whose memory is MPI's until `wait` succeeds. */
    void (*start)(const gr_collective *message);
    /* Makes progress on the started collectives, without waiting. */
    void (*poll)(void);
    void (*wait)(void);
    /* Whether anything was started and has not been waited for. */
    bool (*busy)(void);
} gr_mpi;

enum { GR_NCCL_ID_BYTES = 128 };

/* NCCL has a stream of its own, beside the one that computes. */
typedef struct gr_nccl {
    void (*make_id)(char id[GR_NCCL_ID_BYTES]);
    void (*open)(const char id[GR_NCCL_ID_BYTES], int rank, int size, int gpu);
    /* Queues a collective, to run after all that is now in `stream`. */
    void (*start)(const gr_collective *message, void *stream);
    /* Makes all that comes later in `stream` wait for the collectives so far. */
    void (*join)(void *stream);
} gr_nccl;
