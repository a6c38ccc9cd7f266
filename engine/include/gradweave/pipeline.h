/*
 * A model that is split into stages, with activations and gradients moving while they compute.
 *
 * Create the pipeline from the model's layers, ask which stages are this rank's, add their
 * gradients to their syncs, and commit. Then each step runs all passes of all micro-batches.
 * The calls on a pipeline are made one at a time.
 */
#ifndef GRADWEAVE_PIPELINE_H
#define GRADWEAVE_PIPELINE_H

#include <gradweave/sync.h>

typedef struct gw_pipeline gw_pipeline;
struct CUstream_st;

/**
 * The smallest part of a model that a stage can hold.
 *
 * Start from a zeroed one. Later releases may add optional fields at the end.
 */
typedef struct gw_layer {
    size_t count;  /**< Values in its output for one micro-batch, and in that output's gradient. */
    gw_dtype type; /**< Of those values. */
    double cost;   /**< In any unit. Equal costs, zeros too, split the layers evenly. */
} gw_layer;

/** Where a stage is, in this rank's replica. It belongs to the pipeline. */
typedef struct gw_stage {
    int index, stages;
    int replica, replicas;
    int microbatches;
    int first_layer, end_layer; /**< It holds the layers from the first up to the end. */
    int rank;                   /**< Of the engine. */
    int slots;                  /**< The most micro-batches whose activations it holds at once. */

    /**
     * Exchanges its gradients with the other replicas, if any; NULL on any rank but `rank`. The
     * pipeline commits it, ends its steps and destroys it. Between steps, its other calls are the
     * caller's. It exchanges gradients, and with `staleness` it can have neither `lag=bounded` nor
     * `nonfinite=skip`.
     */
    gw_sync *sync;
} gw_stage;

/** One stage's work on one micro-batch. A buffer that the pass does not have is NULL. */
typedef struct gw_pass {
    const gw_stage *stage;
    uint64_t step;
    int microbatch; /**< A stage's passes of one kind come in ascending order. */
    int slot;       /**< Below the stage's `slots`; this micro-batch's until its last pass ends. */

    const void *input;           /**< In all passes; not at the first stage. */
    void *output;                /**< To fill in a forward pass; not at the last stage. */
    const void *output_gradient; /**< In backward and weight passes; not at the last stage. */
    void *input_gradient;        /**< To fill in a backward pass; not at the first stage. */

    /** If the buffers are on a GPU, the cudaStream_t on which to queue the pass; else NULL. */
    struct CUstream_st *stream;
} gw_pass;

/**
 * Runs on one of the engine's threads, and a rank's passes run one at a time. Of the library's
 * calls, it may use gw_pipeline_stage() and gw_sync_ready(); MPI only at MPI_THREAD_MULTIPLE. It
 * has the default floating-point environment. A result other than 0 fails the step on every rank.
 */
typedef int (*gw_pass_fn)(const gw_pass *pass, void *context);

/**
 * Start from `{GW_MODEL_SIZES}`. Later releases may add optional fields at the end.
 *
 *     gw_model model = {GW_MODEL_SIZES, .layers = layers, .layer_count = 8, ...};
 */
typedef struct gw_model {
    size_t size;       /**< sizeof(gw_model) */
    size_t layer_size; /**< sizeof(gw_layer) */

    const gw_layer *layers; /**< All of them, the same on every rank. */
    int layer_count;

    gw_pass_fn forward;
    gw_pass_fn backward;
    /**
     * The weights' gradients, if `backward` leaves them out; else NULL. `zero-bubble` needs it and
     * defers it. The others call it right after `backward`, while the input gradient travels.
     */
    gw_pass_fn weight;
    void *context;

    /** Any address on the GPU that should hold this rank's boundaries; NULL for the host. */
    const void *gpu_address;
} gw_model;

/** The first two fields of a gw_model. */
#define GW_MODEL_SIZES sizeof(gw_model), sizeof(gw_layer)

/**
 * Split @p model into stages, and place them on the ranks of @p engine.
 *
 * Collective; all ranks fail together. @p model and its layers are copied. It has at most 16,384
 * layers, and one for each stage at least. Stages times micro-batches is at most 2^20, and a
 * stage's output is from 1 byte to 1 GiB.
 *
 * @param options        Such as "schedule=1f1b, microbatches=16, replicas=2, codec=bf16", or NULL.
 * @param sync_options   Of the stages' syncs, such as "codec=4bit, nonfinite=skip", or NULL.
 * @param[out] pipeline  NULL on failure.
 * @retval GW_ERR_MISMATCH  The ranks disagree on a boundary, a layer or an option.
 */
GW_API gw_status gw_pipeline_create(gw_engine *engine, const gw_model *model, const char *options,
                                    const char *sync_options, gw_pipeline **pipeline);

/** The stage at @p index, from 0; NULL if there is none. Local. */
GW_API const gw_stage *gw_pipeline_stage(const gw_pipeline *pipeline, int index);

/** Commit the stages' syncs, with the tensors added so far. Collective; all ranks fail together. */
GW_API gw_status gw_pipeline_commit(gw_pipeline *pipeline);

/**
 * Run all passes of one step, and leave in the stages' tensors what their syncs deliver.
 *
 * Collective and blocking. When a stage's last pass ends, those of its tensors that no callback
 * has marked are marked ready. After a failure the pipeline can only be destroyed.
 *
 * @param[out] nonfinite   Whether any stage's tensors had a NaN or an infinity. With
 *                         `nonfinite=skip` all stages then undid the step. May be NULL.
 * @retval GW_ERR_KERNEL   A callback failed on some rank. The engine stays usable.
 * @retval GW_ERR_TIMEOUT  For `timeout`, a rank was silent, or no rank got any further.
 *                         MPI may still hold the tensors: keep them allocated. The timeout has to
 *                         cover one pass, not the step, and may be noticed a quarter late.
 */
GW_API gw_status gw_pipeline_step(gw_pipeline *pipeline, int *nonfinite);

/**
 * Free @p pipeline with its syncs, before its engine. NULL is ignored.
 *
 * Collective. Frees whatever it returns.
 */
GW_API gw_status gw_pipeline_destroy(gw_pipeline *pipeline);

#endif
