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
    GW_REDUCE,
    GW_ALLGATHER,
    GW_GATHER,
    GW_SCATTER,
    GW_BROADCAST,
    GW_ALLTOALL
} gw_collective_kind;

/* What a collective's input or output holds on each rank. */
typedef enum gw_holding {
    GW_WHOLE,    /* the tensor */
    GW_ROOTS,    /* the tensor on the root, and nothing elsewhere */
    GW_OWN_PART, /* the rank's part of the tensor */
    GW_PAIRWISE  /* a part for or from each rank, whose size only those two ranks need know */
} gw_holding;

/* All that defines a kind. Where every rank gives the whole tensor, the values are reduced. */
typedef struct gw_kind {
    const char *call;
    gw_holding in, out;
} gw_kind;

static const gw_kind GW_KINDS[] = {
    [GW_ALLREDUCE] = {"gw_allreduce", GW_WHOLE, GW_WHOLE},
    [GW_REDUCE_SCATTER] = {"gw_reduce_scatter", GW_WHOLE, GW_OWN_PART},
    [GW_REDUCE] = {"gw_reduce", GW_WHOLE, GW_ROOTS},
    [GW_ALLGATHER] = {"gw_allgather", GW_OWN_PART, GW_WHOLE},
    [GW_GATHER] = {"gw_gather", GW_OWN_PART, GW_ROOTS},
    [GW_SCATTER] = {"gw_scatter", GW_ROOTS, GW_OWN_PART},
    [GW_BROADCAST] = {"gw_broadcast", GW_ROOTS, GW_WHOLE},
    [GW_ALLTOALL] = {"gw_alltoall", GW_PAIRWISE, GW_PAIRWISE},
};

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
    int root;             /* in an allreduce, that of the first stripe */
    const gw_bucketing *bucket; /* NULL unless it is a sync's bucket */
    gw_range_kernels range;     /* a bucket needs them; without, f16 just overflows */

    /*
     * In an alltoall, `count` and `counts` are what the kept rank sends, and `received` is NULL if
     * all ranks' parts are equal. For a graph of all ranks, both lists go on with rank 1's, and so
     * on.
     */
    const size_t *received;
    bool in_place; /* only an alltoall's graph depends on it */
} gw_collective;

static inline bool gw_collective_reduces(const gw_collective *c)
{
    return GW_KINDS[c->kind].in == GW_WHOLE;
}

/* Whether every rank gets the whole result. */
static inline bool gw_collective_spreads(const gw_collective *c)
{
    return GW_KINDS[c->kind].out == GW_WHOLE;
}

/* Whether each value goes from one rank to one other, and so needs no tree. */
static inline bool gw_collective_is_direct(const gw_collective *c)
{
    return !gw_collective_reduces(c) && !gw_collective_spreads(c);
}

static inline bool gw_collective_has(const gw_collective *c, gw_holding holding)
{
    return GW_KINDS[c->kind].in == holding || GW_KINDS[c->kind].out == holding;
}

static inline bool gw_collective_has_slices(const gw_collective *c)
{
    return gw_collective_has(c, GW_OWN_PART) || gw_collective_has(c, GW_PAIRWISE);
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

typedef struct gw_collective_buffers {
    /* Rank 0's, and the step to the next rank's id. A broadcast and a bucket have one for both. */
    gw_buffer in, out;
    int in_stride, out_stride;
    bool scattered; /* no two ranks get the same value of the result */
    bool coded;
    bool weighs_in_sums; /* the bucket's `weighted_sum` applies the weights */

    gw_buffer state[GW_STATE_KINDS];   /* each is zeroed unless the options call for it */
    gw_buffer backups[GW_STATE_KINDS]; /* of those, in an undoable bucket */
    int contributors; /* without a total residual, the ranks with a value residual of a tile */

    /* The audit of the codings of partial sums and of totals. See gw_squares_place(). */
    gw_buffer squares[2];
    size_t raw_bytes_sent; /* by the kept rank in a reduction, were there no codec */
} gw_collective_buffers;

static inline gw_buffer gw_input_of(const gw_collective_buffers *buffers, int rank)
{
    return (gw_buffer){buffers->in.id + rank * buffers->in_stride};
}

static inline gw_buffer gw_output_of(const gw_collective_buffers *buffers, int rank)
{
    return (gw_buffer){buffers->out.id + rank * buffers->out_stride};
}

/* The index of the gw_squares for what a tile holds of the bucket's `tensor`-th tensor. */
static inline size_t gw_squares_place(size_t tile, size_t tensor)
{
    return tile + tensor;
}

#endif
