/*
 * One rank's share of a graph, with memory laid out: what the runtime replays.
 *
 * Tiles become cells, the units of memory and of dependency. Temporaries whose lives do not
 * overlap may share a cell. That only orders nodes as the program already does, so it cannot
 * deadlock, and it bounds both the memory and how far a rank runs ahead.
 */
#ifndef GW_GRAPHS_COMPILE_PROGRAM_H
#define GW_GRAPHS_COMPILE_PROGRAM_H

#include "graphs/compile/call.h"

/* A fused program has two more kinds of storage than a graph; see phase_layout.c. */
#define GW_PINNED ((gw_storage)(GW_STATE + 1)) /* on the host, for each step in flight */
#define GW_SHARED ((gw_storage)(GW_STATE + 2)) /* by all phases, and undefined between them */

enum {
    GW_STORAGES = GW_STATE + 3,
    GW_CELL_ALIGNMENT = 64
};

/* Whether each step in flight has such cells of its own. */
static inline bool gw_is_per_step(gw_storage storage)
{
    return storage == GW_SCRATCH || storage == GW_PINNED;
}

typedef struct gw_cell {
    gw_storage storage;
    int32_t buffer; /* an id, or GW_TEMPORARIES */
    size_t offset;  /* in the caller's buffer, or in the arena of its storage */
    size_t bytes;
} gw_cell;

typedef struct gw_use {
    uint32_t cell;
    gw_access access;
    gw_dtype type;
    bool variable;
    size_t count;
} gw_use;

typedef enum gw_job_kind {
    GW_JOB_COMPUTE,
    GW_JOB_SEND,
    GW_JOB_RECEIVE,
    GW_JOB_PORT,
    /* In a fused program. Its kernels and copies are the members of its phases. */
    GW_JOB_PHASE,
    GW_JOB_COPY /* to, from */
} gw_job_kind;

/* A node, or this rank's end of one. */
typedef struct gw_job {
    gw_job_kind kind;
    uint32_t node; /* equal at both ends of a transfer; no two ranks' kernels share one */
    int32_t id;    /* of its kernel or port */
    union {
        struct {
            int peer;          /* of a transfer */
            uint32_t sequence; /* among the transfers in this direction with that peer */
        };
        struct {
            uint32_t first_member, members; /* of a phase */
        };
    };
    uint32_t count;   /* of uses */
    size_t first;     /* use */
    int64_t argument; /* of its node; of a phase, its gw_priority */
    double divisor;   /* of a divide node that was folded into this one; else 0 */
} gw_job;

static inline bool gw_job_is_transfer(const gw_job *job)
{
    return job->kind == GW_JOB_SEND || job->kind == GW_JOB_RECEIVE;
}

typedef struct gw_program_buffer {
    char name[GW_NAME_SIZE];
    gw_storage storage;
    gw_dtype type;
    size_t tiles;
    size_t *starts;  /* tiles + 1 offsets, in values */
    uint32_t *cells; /* by tile; GW_NO_CELL where this rank does not touch it */
    size_t *offsets; /* of those cells; GW_NO_OFFSET where there is none */
    bool written;
} gw_program_buffer;

#define GW_NO_CELL UINT32_MAX
#define GW_NO_OFFSET SIZE_MAX

typedef struct gw_program {
    int rank;
    bool fallible;      /* some rank runs a kernel of the caller's, or a codec that can fail */
    uint32_t sequences; /* the most transfers in one direction with one peer */
    bool keeps_order;   /* no job may be made to wait for one that it does not need */
    size_t scratch_bytes, state_bytes, pinned_bytes, shared_bytes;
    size_t first_temporary; /* in the scratch, after the buffers' cells */

    GW_ARRAY(gw_program_buffer) buffers;
    GW_ARRAY(gw_kernel_info) kernels;
    GW_ARRAY(gw_port_info) ports;
    GW_ARRAY(gw_cell) cells;
    GW_ARRAY(gw_job) jobs, members;
    GW_ARRAY(gw_use) uses;
} gw_program;

/* `threads` is how many kernels may run at once. Free `program` whatever this returns. */
gw_status gw_program_make(const gw_graph *graph, int rank, int threads, gw_program *program);
void gw_program_free(gw_program *program);

/* Lays out the temporaries that are in the scratch, and sets its size. */
void gw_program_place_temporaries(gw_program *program);

/* Makes `job` a copy between two cells of values like those of `like`. False without memory. */
bool gw_program_add_copy(gw_program *program, gw_job *job, gw_use like, uint32_t to, uint32_t from);

/* The bytes that a GW_JOB_COPY has to move. Passes their length on. */
size_t gw_program_copy(const gw_program *program, const gw_job *job, size_t *lengths);

/*
 * Has `run`, such as gw_call_run(), do a compute job whose `views` already have their data.
 * `lengths` holds the values in use of each cell that is a message. Returns the kernel's result.
 */
int gw_program_call(const gw_program *program, const gw_job *job, uint64_t step,
                    uint64_t codec_step, gw_view *views, size_t *lengths, gw_kernel_fn run,
                    void *context);

#endif
