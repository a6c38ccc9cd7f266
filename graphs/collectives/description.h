/* What a built-in collective is, and the buffers that its graph has. */
#ifndef GW_GRAPHS_COLLECTIVES_DESCRIPTION_H
#define GW_GRAPHS_COLLECTIVES_DESCRIPTION_H

#include "base/array.h"
#include "base/dtype.h"
#include "base/options.h"

#include <gradweave/graph.h>

typedef enum gw_collective_kind {
    GW_ALLREDUCE,
    GW_REDUCE_SCATTER,
    GW_ALLGATHER,
    GW_GATHER,
    GW_BROADCAST
} gw_collective_kind;

/*
 * What sets a bucket's reduction apart. It works in place, on one buffer. A reduce-scatter cuts
 * each of its tensors into a part for each rank; see gw_part_end().
 */
typedef struct gw_bucketing {
    const size_t *ends;    /* of its tensors; they must outlive the plan */
    const size_t *columns; /* likewise; see gw_options_columns() */
    size_t tensors;
    gw_storage storage;
    bool undoable; /* residuals are backed up before they change */

    /* Each runs on every tile of every rank, with the tile's number as its argument. */
    gw_kernel fetch, store; /* write the input, and read the result; a rank may do without both */
    gw_kernel prepare;      /* updates the input, or its copy in f32 */
    gw_kernel inspect;      /* reads the result, or its code if the operand is of GW_BYTE */

    /*
     * Uncoded halves are weighted in f32, where they are added. The operands are the sum and its
     * two terms. Each half of the argument, the low one first, is the rank of a term that is an
     * input, or -1.
     */
    gw_kernel weighted_sum;
} gw_bucketing;

/* Kernels that keep a coding or momentum from making a result overflow, and their operands. */
typedef struct gw_range_kernels {
    gw_kernel clamp, unclamp; /* state, its backup */
    gw_kernel locate;         /* places, result in f32, and perhaps the carry */
    gw_kernel probe;          /* places that become probes, input */
    /* Output, result in f32, the carry if the argument is 1, and perhaps the probes' sums. */
    gw_kernel narrow;
} gw_range_kernels;

typedef struct gw_collective {
    gw_collective_kind kind;
    gw_dtype type;
    size_t count;         /* of the whole tensor */
    const size_t *counts; /* of each rank's part, where there are parts; NULL if they are equal */
    int root;             /* of a gather or a broadcast; in an allreduce, of the first stripe */
    const gw_bucketing *bucket; /* NULL unless it is a sync's bucket */
    gw_range_kernels range;     /* a bucket needs them; without, f16 just overflows */
} gw_collective;

static inline bool gw_collective_reduces(const gw_collective *c)
{
    return c->kind == GW_ALLREDUCE || c->kind == GW_REDUCE_SCATTER;
}

static inline bool gw_collective_has_slices(const gw_collective *c)
{
    return c->kind != GW_ALLREDUCE && c->kind != GW_BROADCAST;
}

static inline size_t gw_collective_slice(const gw_collective *c, int ranks, int rank)
{
    return c->counts != NULL ? c->counts[rank] : c->count / (size_t)ranks;
}

/* Where a rank's part ends in a bucket's tensor of `count` values. The last may be short or empty.
 */
static inline size_t gw_part_end(size_t count, int ranks, int rank)
{
    return GW_MIN(gw_divide_up(count, (size_t)ranks) * ((size_t)rank + 1), count);
}

/* The kinds of a tensor's codec state. */
typedef enum gw_state_kind {
    GW_VALUE_RESIDUAL, /* of partial sums, in the input's units, on the ranks that code them */
    GW_TOTAL_RESIDUAL, /* of totals, in the output's units; each value is on one rank */
    GW_MOMENTUM,       /* in the input's units, and whole on every rank */
    GW_CARRY,          /* owed to the result as it is, and alike on the ranks that get that */
    GW_CODING_ERROR,   /* of the rank's last coding, without a unit; losing it only adds noise */
    GW_STATE_KINDS
} gw_state_kind;

static inline gw_dtype gw_state_type(gw_dtype of_tensor, gw_state_kind kind)
{
    return kind == GW_CODING_ERROR ? GW_BYTE : gw_dtype_working(of_tensor);
}

/*
 * `in` and `out` hold the whole tensor; a broadcast has only `out`. Where one of them is a part,
 * it is zeroed here, and each rank has a buffer of its own.
 */
typedef struct gw_collective_buffers {
    gw_buffer in, out;
    gw_buffer first_slice;
    bool coded;
    bool weighs_in_sums; /* the bucket's `weighted_sum` applies the weights */

    gw_buffer state[GW_STATE_KINDS];   /* each is zeroed unless the options call for it */
    gw_buffer backups[GW_STATE_KINDS]; /* of those, in an undoable bucket */
    int contributors; /* without a total residual, the ranks with a value residual of a tile */

    /* The audit of the codings of partial sums and of totals. See gw_squares_place(). */
    gw_buffer squares[2];
    size_t raw_bytes_sent; /* by the kept rank in a reduction, were there no codec */
} gw_collective_buffers;

static inline gw_buffer gw_slice_buffer(const gw_collective_buffers *buffers, int rank)
{
    return (gw_buffer){buffers->first_slice.id + rank};
}

/* The index of the gw_squares for what a tile holds of the bucket's `tensor`-th tensor. */
static inline size_t gw_squares_place(size_t tile, size_t tensor)
{
    return tile + tensor;
}

#endif
