/*
 * A model's gradients, exchanged in place while the backward pass goes on.
 *
 * Add the tensors and commit. In each step, mark every tensor ready and then wait. Any thread may
 * mark tensors; the other calls on a sync are made one at a time. Ranks may order their
 * steps differently among the engine's other collective calls, but none may block in such a call
 * before it has marked a step that a peer waits for.
 *
 * A collective call inside a step, or at different steps, fails on all ranks and changes nothing.
 * Destroying the sync at different steps fails the engine.
 *
 * With `scatter=on` the exchange is a reduce-scatter. Each tensor is cut into a part for each of
 * the P ranks, of ceil(count / P) values as far as they last. Rank r gets the result in place in
 * part r, and the rest of the tensor is undefined. Residuals and checkpoints still cover whole
 * tensors.
 *
 * With `exchange=weights` the tensors are the model's weights, and ranks take local steps. Mark
 * them and wait after every step of the optimizer. Most such steps are only counted. The wait of
 * every `period`-th starts an exchange of the ranks' progress since the anchor, which is the
 * weights that they last agreed on. The wait `staleness` steps later moves the anchor by the mean
 * progress, with `outer_lr` and `outer_momentum`, and sets the tensors to it, plus what this rank
 * has gained meanwhile. On a GPU, the weights are read and written in the stream of the wait.
 */
#ifndef GRADWEAVE_SYNC_H
#define GRADWEAVE_SYNC_H

#include <gradweave/core.h>

typedef struct gw_sync gw_sync;

/* Setting up */

/**
 * Collective.
 *
 * @param options    Such as "codec=4bit, op=mean, staleness=1", or NULL.
 * @param[out] sync  NULL on failure.
 */
GW_API gw_status gw_sync_create(gw_engine *engine, const char *options, gw_sync **sync);

/**
 * Add a tensor, whose memory must stay valid until it is moved or the sync is destroyed.
 *
 * Local; all ranks add the same tensors in the same order. A repeated name or overlapping memory is
 * refused. Tensors under 256 KiB (under `bucket` if any rank uses a GPU) share buckets with those
 * of the same type and options, in that order. A codec's block never spans two tensors.
 *
 * @param options     Overrides the sync's, or NULL.
 * @param[out] index  Counts the tensors from 0. May be NULL.
 */
GW_API gw_status gw_sync_add(gw_sync *sync, const char *name, void *data, size_t count,
                             gw_dtype type, const char *options, int *index);

/**
 * Name the order of a tensor's values in memory, such as "NHWC". Local.
 *
 * Checkpoints record it, and a load refuses state that was saved under another name.
 */
GW_API gw_status gw_sync_set_layout(gw_sync *sync, int index, const char *layout);

/**
 * The bytes that this rank needs for the tensors so far, with all bookkeeping. Local, so it
 * assumes that no rank uses a GPU, and that tensors which lie end to end here do so everywhere.
 */
GW_API gw_status gw_sync_memory(const gw_sync *sync, size_t *bytes);

/**
 * Make sure that all ranks have added the same, and allocate that memory. Collective.
 *
 * With `exchange=weights` it then does what gw_sync_set_anchor() does.
 *
 * @retval GW_ERR_OPTION  The sync has an option for a codec that none of its tensors has, or
 *                        `exchange=weights` and no tensor.
 */
GW_API gw_status gw_sync_commit(gw_sync *sync);

/**
 * With `exchange=weights`: copy rank 0's tensors to all ranks, and make them the anchor.
 *
 * Collective, between steps. It is for weights that were replaced after the commit, so it drops
 * what belongs to the old ones: an exchange in flight, the residuals and the outer momentum. A new
 * period begins.
 */
GW_API gw_status gw_sync_set_anchor(gw_sync *sync);

/**
 * Free @p sync, before its engine. NULL is ignored.
 *
 * Collective. Frees whatever it returns.
 *
 * @retval GW_ERR_STATE  Some steps had not been delivered. Or the sync is a pipeline's, and stays.
 */
GW_API gw_status gw_sync_destroy(gw_sync *sync);

/** Set `timeout`, in seconds, for the waits from now on. Local, after the commit. */
GW_API gw_status gw_sync_set_timeout(gw_sync *sync, double seconds);

/* A step */

/**
 * Give unmarked tensors other memory: they lie end to end from @p data, on the same device.
 *
 * Local, and copies nothing. The old memory may have been freed, as long as each tensor is moved
 * before it is next marked or delivered to. Nothing checks that tensors do not overlap.
 * After an error, the tensors before the offending one have moved. With `exchange=weights` the new
 * memory must hold the weights, which a drain, a checkpoint and gw_sync_set_anchor() use too.
 *
 * @retval GW_ERR_STATE  The tensor was added end to end with others, and they are exchanged as one.
 */
GW_API gw_status gw_sync_move(gw_sync *sync, const int *indices, size_t count, void *data);

/**
 * Weight this rank's tensors in the coming step, for instance by its samples. It is 1 otherwise.
 *
 * Local; before the step's first gw_sync_ready(). A mean becomes the weighted mean, and a sum the
 * weighted sum; a maximum or minimum leaves out ranks of weight 0. Momentum applies after the
 * weight. At weight 0 the tensors are not read, and need not be marked. A step without weight on
 * any rank exchanges nothing and gives zeros. Like a skipped step, it leaves the codecs' state as
 * it was.
 *
 * With `exchange=weights`, a rank's progress is weighted by the mean of its weights over the
 * period. If that is 0, the rank only takes the others' result.
 */
GW_API gw_status gw_sync_set_weight(gw_sync *sync, double weight);

/**
 * Mark a tensor as holding this step's values. It is the library's until gw_sync_wait() returns.
 *
 * In any order and from any thread. Does not block. A second mark is an error; the first holds.
 */
GW_API gw_status gw_sync_ready(gw_sync *sync, int index);

/**
 * Mark several tensors, as gw_sync_ready() would in turn. A GPU records fewer events for it.
 *
 * After an error, the tensors before the offending one are marked.
 */
GW_API gw_status gw_sync_ready_many(gw_sync *sync, const int *indices, size_t count);

/**
 * Set @p done to whether gw_sync_wait() would end the step without waiting.
 *
 * At weight 0, the unmarked tensors become the library's with this call. With `exchange=weights`,
 * it starts the exchange that the wait would wait for.
 */
GW_API gw_status gw_sync_test(gw_sync *sync, int *done);

/**
 * End step t, and leave in each tensor the sum of the results that it delivers.
 *
 * Those are the steps up to t - `staleness`, and with `lag=bounded` the later ones that have
 * arrived; zeros if there is none. Every step is delivered once, in order. One that is not finite,
 * or that could overflow a sum of steps, never comes early.
 *
 * With `exchange=weights`, a wait that applies an exchange delivers the steps of its period, and
 * the others deliver none and leave the tensors alone. A NaN or an infinity on one rank reaches all
 * ranks' weights; with `nonfinite=skip` all ranks go back to the anchor instead.
 *
 * @retval GW_ERR_STATE     A tensor was not marked. The step stays open.
 * @retval GW_ERR_MISMATCH  A peer has left the step out. The engine has failed.
 * @retval GW_ERR_KERNEL    A codec failed. The sync can only be destroyed.
 * @retval GW_ERR_TIMEOUT   MPI may still hold the tensors: keep them allocated.
 */
GW_API gw_status gw_sync_wait(gw_sync *sync);

/**
 * Put the residuals and the momentum back as they were before the last step, as `nonfinite=skip`
 * does. For a result that is discarded after all, since another sync's was not finite.
 *
 * Collective. It needs `nonfinite=skip` and no `staleness`, and must be the sync's first collective
 * call after the wait. A residual that was delivered without error feedback does not come back.
 */
GW_API gw_status gw_sync_undo(gw_sync *sync);

/**
 * Deliver all outstanding steps as gw_sync_wait() does. Collective, between steps.
 *
 * Unless they are not finite, it adds what fits of any residual that waits for no codec, such as
 * one that was set or loaded without error feedback. So apply the result even if it has no step.
 *
 * With `exchange=weights` it leaves the same weights on all ranks, and a new period begins. After
 * applying an exchange in flight, it adds to the anchor the exact mean of the remaining progress,
 * and all residuals. That uses neither the codec, nor `outer_lr`, nor `outer_momentum`.
 */
GW_API gw_status gw_sync_drain(gw_sync *sync);

/**
 * Leave in each tensor this rank's estimate of an undelivered step's result. Needs `lookahead=on`.
 *
 * Local, between steps; it waits for a GPU's stream, but never for a peer. The undelivered steps
 * are the last GW_SYNC_LAG before GW_SYNC_STEPS, also with `lag=bounded`.
 *
 * The estimate is what the result would be if all ranks had this rank's values and weight, and
 * there were no codec. For a mean that is its own values; a sum multiplies them by its weight and
 * the number of ranks. At weight 0 they count as zeros. `momentum` and the present loss scale
 * apply. If any value is not finite in its tensor's type, all tensors get zeros.
 *
 * After loading a checkpoint without this rank's estimates, such as one from another number of
 * ranks, the saved results stand for them.
 */
GW_API gw_status gw_sync_in_flight(gw_sync *sync, uint64_t step);

/**
 * Say by what the gradients are multiplied from now on; 1 at first.
 *
 * Between steps. A change is collective: it waits for the steps in flight, and rescales their
 * results and estimates, the residuals and the momentum. A result that no longer fits its tensor is
 * delivered as not finite.
 *
 * @retval GW_ERR_STATE  With `lag=bounded`, that could befall a result that some ranks have
 *                       delivered. Nothing has changed; drain first. Or the sync exchanges weights,
 *                       which have no scale.
 */
GW_API gw_status gw_sync_set_loss_scale(gw_sync *sync, double scale);

/** The loss scale that was last set or loaded. Local. */
GW_API gw_status gw_sync_loss_scale(const gw_sync *sync, double *scale);

/* What was delivered */

/** The steps that the last wait or drain delivered: @p count of them, from @p first. Local. */
GW_API gw_status gw_sync_delivered(const gw_sync *sync, uint64_t *first, uint64_t *count);

/**
 * What is known of a delivered step, the same on all ranks. With `exchange=weights`, all steps of a
 * period have the facts of its exchange.
 *
 * Where values pass the tensor's range:
 *  - A step is not finite if the sum of its own gradients overflows.
 *  - Steps that are delivered together are not finite if their sum overflows. `nonfinite=skip`
 *    drops their results, but does not restore the residuals.
 *  - A step stands, and the excess comes later, if it is due to a residual that was set or loaded,
 *    or to any residual or momentum of a GW_F16 tensor. Under `skip`, that also holds where the f32
 *    sum of the ranks' residuals or velocities overflows.
 *  - Without residuals or momentum, a GW_F16 value that a coding takes out of range saturates.
 *
 * To tell the first case from the last two in GW_F16, the ranks sum their gradients exactly at the
 * largest result of each 1,024. An overflow beside a larger excess is thus treated as that is.
 */
typedef struct gw_step_info {
    double weight; /**< The total over the ranks. */
    int nonfinite; /**< Its result or its delivery had a NaN or an infinity; `skip` drops it. */
} gw_step_info;

/** About one of those steps. Local. */
GW_API gw_status gw_sync_step_info(const gw_sync *sync, uint64_t step, gw_step_info *info);

typedef enum gw_sync_stat {
    GW_SYNC_STEPS = 0,            /**< Ended, so also the number of the next; a load sets it. */
    GW_SYNC_NONFINITE_STEPS = 1,  /**< Among those delivered. */
    GW_SYNC_RAW_BYTES = 2,        /**< What this rank would have sent without codecs. */
    GW_SYNC_BYTES_SENT = 3,       /**< What it did send. */
    GW_SYNC_WAIT_NANOSECONDS = 4, /**< In all calls that wait for steps. */
    GW_SYNC_LAG = 5,              /**< Steps ended but not delivered. */
    GW_SYNC_GREATEST_LAG = 6,
    GW_SYNC_STATE_BYTES = 7 /**< Of the codecs' state and `momentum` in gw_sync_export(). */
} gw_sync_stat;

/** Read one of this rank's counters. Local. */
GW_API gw_status gw_sync_counter(const gw_sync *sync, gw_sync_stat counter, uint64_t *value);

/* Checkpoints */

/**
 * Set a text of the caller's for the checkpoints from now on: up to 1,023 bytes of UTF-8. Local.
 *
 * A file has rank 0's, and an export its own rank's. A load replaces it.
 */
GW_API gw_status gw_sync_set_note(gw_sync *sync, const char *note);

/** The note that was last set or loaded, or "". Local. It lasts until the sync is destroyed. */
GW_API gw_status gw_sync_note(const gw_sync *sync, const char **note);

/**
 * Write all residuals and undelivered steps to one safetensors file. With `exchange=weights` it
 * also has the anchor, the outer momentum and every rank's weights.
 *
 * Collective, between steps, with the same path on all ranks. Only rank 0 touches the file, through
 * buffers of at most 32 MiB or 16 KiB a rank; `timeout` must cover its writing 256 MiB. The file is
 * replaced atomically, keeps its mode, and is on stable storage when this returns. A symbolic link
 * is followed. A kill leaves `.NAME.partial-*`, which the next save removes where files can be
 * locked.
 *
 * @retval GW_ERR_IO  The earlier file stands, unless the text says that the new one is in place.
 */
GW_API gw_status gw_sync_save(gw_sync *sync, const char *path);

/**
 * Replace the residuals, momentum, undelivered steps, step number and loss scale from a checkpoint.
 *
 * Collective, after the commit and between steps. With the same ranks and options, training resumes
 * bit for bit; otherwise each tensor keeps its total residual. Finite results that a smaller
 * `staleness` has no room for come with the next result or drain, and are not reported as steps.
 *
 * With `exchange=weights` it also sets the tensors: to this rank's saved weights, or on another
 * number of ranks to the mean of all. Without `staleness`, it applies an exchange in flight.
 *
 * A failure changes nothing, since the new state is built beside the old. With k undelivered steps,
 * that takes up to 6 + k times the tensors' size, k + 1 more with `lookahead`, or 12 for weights.
 *
 * @retval GW_ERR_MISMATCH  The file has other tensors, counts, types, `op` or `exchange`. Order
 *                          does not matter.
 */
GW_API gw_status gw_sync_load(gw_sync *sync, const char *path);

/**
 * As gw_sync_load(), from a file that has tensor i under @p names[i], as after renaming layers.
 *
 * If the file does not say its loss scale, the next gw_sync_set_loss_scale() names that scale and
 * rescales nothing. Release 0.1.0 did not say a scale of 1.
 */
GW_API gw_status gw_sync_load_as(gw_sync *sync, const char *path, const char *const *names);

/**
 * Copy this rank's part of a checkpoint to memory, for a checkpoint of the caller's own.
 *
 * Local, between steps: no peer has to make a call. Stale steps in flight are waited for. Each
 * needs every rank to have marked it, and below MPI_THREAD_MULTIPLE to be in some call.
 *
 * @param state       Host memory of @p capacity bytes, or NULL to ask only for the size.
 * @param[out] bytes  The size of the state.
 */
GW_API gw_status gw_sync_export(gw_sync *sync, void *state, size_t capacity, size_t *bytes);

/**
 * As gw_sync_load(), from what gw_sync_export() gave on each rank after the same step.
 *
 * Collective. Another rank's state will do, also from another number of ranks, if it has no
 * residuals and no momentum, and with `exchange=weights` no undelivered step.
 *
 * @retval GW_ERR_MISMATCH  It has, so some would be lost and others doubled.
 */
GW_API gw_status gw_sync_import(gw_sync *sync, const void *state, size_t bytes);

#endif
