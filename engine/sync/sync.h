/*
 * What a sync is made of.
 *
 * The commit packs the tensors into buckets. Each bucket has a plan, which borrows its tensors'
 * codec state, and has a slot for each of staleness + 1 steps, numbered as the sync's. A step is:
 *
 *   begun      at its first mark, which starts to gather the ranks' weights         marking.c
 *   finished   when every bucket, launched once full and weighed, has ended         launch.c
 *   collected  when the caller's thread has retired it from the plans               delivery.c
 *   delivered  when a wait or a drain has put its result into the tensors           delivery.c
 *
 * With exchange=weights such a step is an exchange, and local.c counts the caller's steps.
 */
#ifndef GW_SYNC_SYNC_H
#define GW_SYNC_SYNC_H

#include "base/map.h"
#include "collectives/engine.h"

#include <gradweave/sync.h>

/* Tensors that are exchanged as one. */
typedef struct gw_bucket {
    const gw_sync *sync;
    size_t number;
    gw_options options;
    gw_dtype type;
    uint64_t kind;  /* a hash of those two; tensors share a bucket only with their kind */
    bool closed;    /* takes no more tensors */
    bool is_copied; /* works on a copy for each step in flight, not on its tensors */
    char *data;     /* of its first tensor that has values */
    GW_ARRAY(size_t) indices, ends, columns; /* of its tensors; see gw_bucketing */
    size_t count;

    gw_codec_state state; /* its tensors' */
    gw_plan *plan;
    gw_collective_buffers buffers;
    gw_buffer results; /* `buffers.out`, but a copy in f32 for halves that may be stale */
    gw_kernel weigh;
    atomic_size_t unmarked;
} gw_bucket;

typedef GW_ARRAY(gw_bucket) gw_buckets;

/* A step that has begun. */
typedef struct gw_sync_step {
    gw_sync *sync;
    uint64_t number;
    gw_agreement gathering;            /* of the weights */
    gw_agreement comparison;           /* with scatter=on, of whether the ranks' parts are finite */
    uint64_t spoiled[GW_ROUND_VALUES]; /* its values */
    bool cut_short;                    /* the comm failed before one of those had ended */
    double own_weight, weight;
    atomic_bool nonfinite;
    double bound;    /* on its result, as a share of the range; 1 if it is not finite */
    bool weighed;    /* the weights have arrived */
    size_t unfilled; /* buckets */
    size_t running;  /* buckets and the gathering, until they have ended */
} gw_sync_step;

/* What the kernels have met in a step's result. */
typedef struct gw_result_flags {
    atomic_int nonfinite;
    atomic_int large; /* a stale value beyond gw_sync_small_bound() */
} gw_result_flags;

/* A full bucket that waits to be launched. */
typedef struct gw_bucket_launch {
    gw_launch base;
    gw_sync *sync;
    gw_bucket *bucket;
    uint64_t step;
    bool is_fenced; /* the GPU has yet to copy its tensors in */
    gw_fence fence;
} gw_bucket_launch;

/* See device.c. */
typedef struct gw_sync_gpu {
    struct gw_mark *marks; /* by tensor and slot */
    bool is_entering;  /* a launched bucket's stream waits for its marks; under the queue's lock */
    gw_event delivery; /* after the last, in the stream that it went to */
    float *slab;       /* in which stale halves are added up */
    size_t slab_count;
} gw_sync_gpu;

/* The copies that a sync may keep of a tensor, in its working type. They follow gw_state_kind. */
enum {
    GW_FIRST_COPY = GW_STATE_KINDS,
    GW_ESTIMATES = GW_FIRST_COPY, /* this rank's, of the results in flight */
    GW_ESTIMATED_MOMENTUM,        /* stands for GW_MOMENTUM, which waits for the peers' weights */
    GW_ANCHOR,                    /* the weights that all ranks agree on */
    GW_OUTER_MOMENTUM,            /* the anchor's velocity */
    GW_ORIGIN,                    /* the weights from which this rank's unsent progress counts */
    GW_COPIES_END
};

/* The caller's steps with exchange=weights: delivered <= sent <= begun, and step <= begun. */
typedef struct gw_local {
    uint64_t step;
    atomic_uint_fast64_t begun; /* step + 1 from its first mark */
    uint64_t sent;              /* the progress of the steps before has gone into an exchange */
    uint64_t delivered;         /* and of those before this, into the anchor */
    double weight;              /* this rank's, summed over the ended steps from `sent` on */

    /* A drain delivers two runs of steps. The second begins at `last_delivery`. */
    uint64_t first_delivered, last_delivery;
    gw_step_info infos[2];
} gw_local;

/* The caller's text for checkpoints. */
typedef struct gw_note {
    char chars[1024];
} gw_note;

struct gw_sync {
    gw_engine *engine; /* valid while the comm has not failed */
    gw_comm *comm;
    gw_options options;
    uint64_t number; /* among its engine's syncs */

    GW_ARRAY(gw_tensor) tensors;
    gw_buckets buckets;         /* none before the commit */
    gw_map names;               /* from a hash to an index plus 1 */
    GW_ARRAY(size_t) addresses; /* the indices of the tensors that have values, by address */
    gw_residence residence;     /* of those */
    gw_sync_gpu gpu;
    gw_arena copies;
    gw_local local;
    bool committed;
    /* False after loading a checkpoint that was saved under a loss scale which it was not told. */
    bool scale_known;
    bool of_a_stage; /* and so its pipeline's to destroy */
    bool undoable;   /* some bucket has state that a skipped step must put back */
    bool may_undo;   /* no collective call has come since the last step */
    gw_error error;  /* a codec's, which ends the sync but not its comm */

    size_t depth;
    int first_tag;          /* of `depth` tags, for gathering the weights */
    double *weights;        /* by slot, as they are gathered */
    gw_sync_step *steps;    /* a ring of `depth` */
    gw_result_flags *flags; /* likewise, and then one for the caller's thread */

    /* delivered <= collected <= finished <= begun, and step <= begun <= step + 1. */
    uint64_t step;      /* the current one; those before have been ended by the caller */
    uint64_t delivered; /* to the caller */
    uint64_t collected; /* retired from the plans */
    double next_weight, loss_scale;
    gw_note note;
    gw_watch watch;

    uint64_t first_delivered; /* by the last wait or drain */
    gw_step_info *infos;      /* of the steps that it delivered */
    uint64_t counters[GW_SYNC_GREATEST_LAG + 1];

    /* Shared with the threads that mark tensors and end plans' steps. */
    gw_queue queue;
    atomic_uint_fast64_t begun, finished;
    gw_bucket_launch *launches; /* by slot and bucket */
};

static inline bool gw_sync_is_local(const gw_sync *sync)
{
    return sync->options.exchange == GW_EXCHANGE_WEIGHTS;
}

/*
 * Whether the caller's threads copy the bucket's tensors in and out. If it is copied but not by
 * them, its own phases on the GPU do that, at no cost in launches.
 */
static inline bool gw_bucket_is_staged(const gw_bucket *bucket)
{
    const gw_sync *sync = bucket->sync;
    return bucket->is_copied &&
           (sync->residence.device == NULL || sync->depth > 1 || gw_sync_is_local(sync));
}

/* The current step, and the number of those delivered, as the caller counts them. */
static inline uint64_t gw_sync_callers_step(const gw_sync *sync)
{
    return gw_sync_is_local(sync) ? sync->local.step : sync->step;
}

static inline uint64_t gw_sync_callers_delivered(const gw_sync *sync)
{
    return gw_sync_is_local(sync) ? sync->local.delivered : sync->delivered;
}

static inline uint64_t gw_sync_lag(const gw_sync *sync)
{
    return gw_sync_callers_step(sync) - gw_sync_callers_delivered(sync);
}

/* Whether the caller has begun its current step. */
static inline bool gw_sync_is_in_step(const gw_sync *sync)
{
    return gw_sync_is_local(sync) ? sync->local.begun > sync->local.step : sync->begun > sync->step;
}

static inline gw_sync_step *gw_sync_step_at(const gw_sync *sync, uint64_t step)
{
    return &sync->steps[step % sync->depth];
}

static inline gw_bucket_launch *gw_sync_launch_at(const gw_sync *sync, size_t bucket, uint64_t step)
{
    return &sync->launches[step % sync->depth * sync->buckets.count + bucket];
}

/* Whether a finished step counts. One that does not has changed no state, and delivers zeros. */
static inline bool gw_sync_step_counts(const gw_sync *sync, uint64_t step)
{
    const gw_sync_step *its = gw_sync_step_at(sync, step);
    return its->weight > 0 && !(its->nonfinite && sync->options.nonfinite == GW_NONFINITE_SKIP);
}

/* All undelivered steps this small can be added up, even after the loss scale has doubled. */
static inline double gw_sync_small_bound(const gw_sync *sync)
{
    return 0.5 / (double)sync->depth;
}

/* The magnitude that is this share of the type's range, with room for the rounding of sums. */
static inline double gw_limit_of(gw_dtype type, double bound)
{
    return 0.999 * bound * gw_values_largest(type);
}

/* A rank's weight in a step whose weights have arrived. */
static inline double gw_sync_weight_at(const gw_sync *sync, uint64_t step, int rank)
{
    const double *weights = gw_sync_step_at(sync, step)->gathering.values;
    return weights[gw_gathered_place(sync->comm, rank)];
}

/* The tensors' memory, in the order of this thread's stream. */
static inline gw_memory gw_sync_callers_memory(const gw_sync *sync)
{
    return (gw_memory){sync->comm, sync->residence.device, gw_callers_stream(),
                       sync->options.timeout};
}

/* The tensor itself. */
static inline gw_segment gw_tensor_values(const gw_sync *sync, const gw_tensor *tensor)
{
    return gw_segment_make(gw_sync_callers_memory(sync), tensor->data, (gw_tiling){tensor->type}, 0,
                           tensor->count);
}

/* A tensor's result of a step. */
static inline gw_segment gw_tensor_result(const gw_sync *sync, const gw_tensor *tensor,
                                          uint64_t step)
{
    const gw_bucket *bucket = &sync->buckets.at[tensor->bucket];

    if (gw_bucket_is_staged(bucket))
        return gw_segment_in_plan(bucket->plan, bucket->results, step, tensor->first,
                                  tensor->count);
    return gw_segment_make(gw_idle_memory(sync->comm, sync->residence.device), tensor->data,
                           (gw_tiling){tensor->type}, 0, tensor->count);
}

/* options.c */

/* Checks what a sync's options say together, and fills in what they imply. */
gw_status gw_sync_complete_options(gw_options *options);

/* Fails for a tensor's option that does not suit its sync's. */
gw_status gw_sync_check_tensor_options(const gw_options *options, gw_dtype type);

/* tensors.c */

gw_status gw_sync_check_index(const gw_sync *sync, int index);

/* NULL if there is none. */
gw_tensor *gw_sync_find(const gw_sync *sync, const char *name);

typedef bool (*gw_tensor_test)(const gw_sync *sync, const gw_tensor *tensor);

/* Lists the tensors that pass the test, as far as an error has room. Returns how many there are. */
size_t gw_sync_name_tensors(const gw_sync *sync, gw_tensor_test holds, gw_text *text);

/* packing.c */

/* Before the commit: gives each tensor its place. Free the buckets whatever this returns. */
gw_status gw_sync_pack(const gw_sync *sync, bool for_gpus, gw_buckets *buckets);
void gw_buckets_free(gw_buckets *buckets);

/* commit.c */

/* Frees what the commit made. The sync must be quiet. */
void gw_sync_close_plans(gw_sync *sync);

/* copies.c */

/* How many of this kind the tensor has. */
size_t gw_tensor_copies(const gw_sync *sync, const gw_tensor *tensor, int kind);

size_t gw_sync_copies_bytes(const gw_sync *sync);

/* Makes `copies`, zeroed, once the plans are open. */
gw_status gw_sync_open_copies(gw_sync *sync);

/* NULL if there is none. Where there are several, the steps take them in turn. */
char *gw_tensor_copy(const gw_sync *sync, const gw_tensor *tensor, int kind, uint64_t step);
gw_segment gw_tensor_walk_copy(const gw_sync *sync, const gw_tensor *tensor, int kind,
                               uint64_t step);

/* lookahead.c */

/* Makes a marked tensor's estimate for the current step. */
void gw_sync_estimate(const gw_sync *sync, gw_memory in, const gw_tensor *tensor);

/* local.c: for exchange=weights. */

/* Collective, on a settled sync. Starts a period from rank 0's weights. */
gw_status gw_local_start(gw_sync *sync);

/* Whether the current step, which is marked, ends only with an exchange. May launch that. */
bool gw_local_must_wait(gw_sync *sync);

gw_status gw_local_end_step(gw_sync *sync);
gw_status gw_local_drain(gw_sync *sync);

/* device.c. For a sync on the host, these do next to nothing. */

/* Make and free `flags` and `gpu`. */
gw_status gw_sync_open_device(gw_sync *sync);
void gw_sync_close_device(gw_sync *sync);

/* Notes what this thread's stream holds now as the tensor's mark. */
void gw_sync_note_mark(gw_sync *sync, const gw_tensor *tensor, uint64_t step);

/* Makes what `in` gets from now on wait for the marks of a full bucket. */
void gw_sync_follow_marks(const gw_bucket *bucket, uint64_t step, gw_memory in);

/* After that, for a mark that takes the place of all. */
void gw_sync_forget_marks(const gw_bucket *bucket, uint64_t step);

/* A delivery may be still queued when its call returns. Whoever needs it done follows it. */
void gw_sync_note_delivery(gw_sync *sync, gw_memory in);
void gw_sync_follow_delivery(const gw_sync *sync, gw_memory in);

/* Waits for the caller's stream, and takes what the inspections there have put in the last flag. */
bool gw_sync_take_large_flag(const gw_sync *sync, gw_memory in);

/* Between steps: waits for the last delivery, and for what the plans' streams hold. */
gw_status gw_sync_finish_on_gpu(gw_sync *sync);

/* graphs.c */

/* Whether the bucket's `weigh` kernel has work in a step whose weights have arrived. */
bool gw_bucket_needs_weighing(const gw_bucket *bucket, const gw_sync_step *step);

/* Makes a graph that keeps this rank's nodes; destroy it in any case. */
gw_status gw_bucket_graph(gw_bucket *bucket, gw_graph **graph);

/* launch.c: what goes on behind the caller's back. */

/* Begins the current step with this rank's weight, unless it has begun. From any thread. */
void gw_sync_begin(gw_sync *sync, double weight);

/* Says that a bucket has all its values for a step. From the thread that has copied them in. */
void gw_sync_fill(gw_sync *sync, gw_bucket *bucket, uint64_t step);

/*
 * Makes the current step count as not finite. At staleness 0, on all ranks alike, between
 * gw_sync_has_arrived() and gw_sync_wait().
 */
void gw_sync_flag_nonfinite(gw_sync *sync);

/* The `on_entry` and `on_end` of the plans; the context is the sync. */
void gw_sync_bucket_entered(void *context);
void gw_sync_bucket_ended(void *context, uint64_t step);

/* Whether the current step has begun, and every bucket has been filled for it. */
bool gw_sync_is_filled(gw_sync *sync);

/* Whether nothing is running or waiting to. */
bool gw_sync_is_quiet(void *context);

/* marking.c */

/* Marks every tensor that has no mark in the current step. From any thread; does not wait. */
void gw_sync_mark_rest(gw_sync *sync);

/* Takes the tensors that need no mark. False, with their names, if others have none. */
bool gw_sync_finish_marking(gw_sync *sync, gw_text *unmarked);

/* Makes ready for the marks of the current step. */
void gw_sync_open_marking(gw_sync *sync);

/* delivery.c */

/* Collects the finished steps. Returns false at one that a failure cut short. */
bool gw_sync_collect(gw_sync *sync);

/* A wait's delivery: the collected steps before `due`, and with lag=bounded later ones. */
gw_status gw_sync_deliver(gw_sync *sync, uint64_t due);

/* A drain's delivery: all steps, which are collected, and the carries. Collective. */
gw_status gw_sync_deliver_all(gw_sync *sync);

/* waiting.c */

gw_status gw_sync_check_committed(const gw_sync *sync);

/* Fails unless the sync is committed and can take a call that waits, from this thread. */
gw_status gw_sync_check(const gw_sync *sync);

gw_status gw_sync_check_between_steps(const gw_sync *sync, const char *call);

/* Waits until every ended step has been collected. */
gw_status gw_sync_await_ended(gw_sync *sync);

/* Adds the time since `start` to GW_SYNC_WAIT_NANOSECONDS. */
void gw_sync_count_wait(gw_sync *sync, double start);

/* How the steps went that gw_sync_wait() must deliver. */
typedef struct gw_arrival {
    bool nonfinite;
    gw_kernel_failure failure; /* its result is 0 unless a codec has failed */
} gw_arrival;

/*
 * Whether gw_sync_wait() would not have to wait; only then is `arrival` set. For a caller that has
 * a wait of its own: it drives nothing, and runs no clock.
 */
bool gw_sync_has_arrived(gw_sync *sync, gw_arrival *arrival);

/* For a wait that has gone silent: fails the comm if a peer has left out `step`. */
void gw_sync_check_step_is_coming(const gw_sync *sync, uint64_t step);

/* A signature for one of the sync's collective calls, which says which sync and step it is in. */
gw_signature gw_sync_signature(gw_sync *sync, const char *call, const char *name);

/*
 * Collective, after gw_sync_check(). Negotiates with `status`, and fails if a step is open. Then
 * waits until every ended step has been collected and no GPU is at work on the sync, so that the
 * tensors' state and results can be touched.
 */
gw_status gw_sync_settle(gw_sync *sync, gw_status status, const gw_signature *signature);

/* gw_sync_settle() without the negotiation, for a local `call`. */
gw_status gw_sync_pause(gw_sync *sync, const char *call);

/* Makes a settled sync continue at `step`, with the steps from `delivered` on in its slots. */
void gw_sync_resume_at(gw_sync *sync, uint64_t step, uint64_t delivered);

#endif
