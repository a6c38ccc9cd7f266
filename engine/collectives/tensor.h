/*
 * A tensor that is reduced again and again, under a name or in a sync, and its codec state.
 *
 * A kernel takes a tile's residual as one array, and a tile may span the tensors of a bucket. So
 * these share one gw_codec_state, of which each has a range. A plan only borrows it.
 *
 * To add a kind of state, name it in gw_state_kind, declare its buffer in declare_states(), and
 * give it a row in gw_entry_kinds. Undoing, rescaling and checkpoints then cover it.
 */
#ifndef GW_COLLECTIVES_TENSOR_H
#define GW_COLLECTIVES_TENSOR_H

#include "base/dtype.h"
#include "codelets/reduce/values.h"
#include "graphs/collectives/collective.h"
#include "runtime/segment.h"

typedef struct gw_codec_state {
    gw_state base;
    gw_comm *comm; /* set by the owner, who zeroes the rest */
    /* As in gw_collective_buffers. A rank stores only the tiles that it uses. */
    gw_tiling kinds[GW_STATE_KINDS], backups[GW_STATE_KINDS], squares[2];
    int contributors;
    bool scattered; /* no two ranks get the same value of the result */
} gw_codec_state;

typedef struct gw_tensor {
    char *name;
    gw_dtype type;
    size_t count;
    char *layout; /* the order of its axes in memory, for checkpoints; NULL if unknown */

    gw_codec_state *state;
    size_t number, first; /* its place there, among the tensors and among the values */
    /*
     * The memory of GW_CARRY where no kernel uses that, and so `state` has no room for it. It is on
     * the host, and NULL unless something is owed, which is rare.
     */
    void *rare_carry;

    /* Only in a sync */
    void *data;
    size_t bucket;
    char *copies; /* its part of the sync's */
    /* The last step, plus 1, in which the caller marked it, and in which it was taken unread. */
    atomic_uint_fast64_t marked, taken_unread;

    gw_options options; /* last, since it is large and a step does not read it */
} gw_tensor;

/* Learns where the tiles lie, from a plan that has been opened on the state's `base`. */
void gw_codec_state_lay_out(gw_codec_state *state, gw_plan *plan,
                            const gw_collective_buffers *buffers);

/* After the last plan that borrowed it. */
void gw_codec_state_free(gw_codec_state *state);

/* Queues the copies that put back the state from before the last step. */
void gw_codec_state_undo(gw_codec_state *state, gw_memory in);

/* Frees what the tensor has to itself. */
void gw_tensor_free(gw_tensor *tensor);

/* Of its values in their working type. */
static inline size_t gw_state_bytes(const gw_tensor *tensor)
{
    return tensor->count * gw_dtype_size(gw_dtype_working(tensor->type));
}

/* Whether the kernels use this kind of state, on some rank. */
static inline bool gw_tensor_keeps(const gw_tensor *tensor, gw_state_kind kind)
{
    return tensor->state->kinds[kind].starts != NULL;
}

/* From the input's units to the output's. */
static inline double gw_tensor_divisor(const gw_tensor *tensor)
{
    return tensor->options.op == GW_REDUCE_MEAN ? tensor->state->comm->size : 1;
}

/*
 * For the rest, no step may be using the state, and no work be queued on it. They block, and an
 * error of a GPU fails the comm. Arrays have the tensor's count and working type.
 */

/* What this rank stores of one kind. */
gw_segment gw_tensor_walk(const gw_tensor *tensor, gw_state_kind kind);

/* Gives this rank's share of the residuals and the carry, in the output's units. */
void gw_tensor_get_residual(const gw_tensor *tensor, void *values);

/* Sets the residuals to this rank's share of a total, or to zeros for NULL. */
void gw_tensor_set_residual(const gw_tensor *tensor, const void *values);

/* Takes `values`, which are from malloc(), or NULL for zeros. */
void gw_tensor_set_carry(gw_tensor *tensor, void *values);

/* Moves as much of the carry into a finite result as the tensor's type holds. */
void gw_tensor_pay_carry(gw_tensor *tensor, gw_segment result);

/* Multiplies all state that has units. On a GPU this is only queued, on gw_idle_memory(). */
void gw_tensor_scale(const gw_tensor *tensor, double factor);

/* Adds this rank's audit of the last step to `sums`, in the output's units. */
void gw_tensor_add_squares(const gw_tensor *tensor, gw_squares *sums);

#endif
