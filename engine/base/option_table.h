/* The definition of every option, which drives parsing, comparing and the reference page. */
#ifndef GW_BASE_OPTION_TABLE_H
#define GW_BASE_OPTION_TABLE_H

#include "base/error.h"
#include "base/quantity.h"

/* The kinds of object that take options. */
typedef enum gw_scope {
    GW_SCOPE_ENGINE = 1,
    GW_SCOPE_ALLREDUCE = 2,
    GW_SCOPE_CODING = 4,
    GW_SCOPE_PLAN = 8,
    GW_SCOPE_TOPOLOGY = 16,
    GW_SCOPE_MOVE = 32, /* a collective that only moves data */
    GW_SCOPE_BARRIER = 64,
    GW_SCOPE_SYNC = 128,
    GW_SCOPE_TENSOR = 256,
    GW_SCOPE_TABLE = 512,
    GW_SCOPE_PIPELINE = 1024,
    GW_SCOPE_ANY = 2047
} gw_scope;

typedef enum gw_reduction {
    GW_REDUCE_SUM,
    GW_REDUCE_MEAN,
    GW_REDUCE_MAX,
    GW_REDUCE_MIN
} gw_reduction;

typedef enum gw_algorithm {
    GW_ALGO_AUTO,
    GW_ALGO_STRIPED,
    GW_ALGO_RING,
    GW_ALGO_TREE,
    GW_ALGO_HALVING,
    GW_ALGO_HIERARCHICAL,
    GW_ALGO_ONESHOT
} gw_algorithm;

typedef enum gw_schedule_id {
    GW_SCHEDULE_1F1B,
    GW_SCHEDULE_GPIPE,
    GW_SCHEDULE_INTERLEAVED,
    GW_SCHEDULE_ZERO_BUBBLE
} gw_schedule_id;

typedef enum gw_transport_id {
    GW_TRANSPORT_AUTO,
    GW_TRANSPORT_MPI,
    GW_TRANSPORT_UCX
} gw_transport_id;

/* The ways of a GPU's messages to a peer, best first. */
typedef enum gw_gpu_transport {
    GW_GPU_TRANSPORT_AUTO,
    GW_GPU_TRANSPORT_IPC,
    GW_GPU_TRANSPORT_NCCL,
    GW_GPU_TRANSPORT_MPI,
    GW_GPU_TRANSPORT_STAGING
} gw_gpu_transport;

typedef enum gw_relay {
    GW_RELAY_AUTO,
    GW_RELAY_ON,
    GW_RELAY_OFF
} gw_relay;

typedef enum gw_codec_id {
    GW_CODEC_NONE,
    GW_CODEC_1BIT,
    GW_CODEC_2BIT,
    GW_CODEC_4BIT,
    GW_CODEC_8BIT,
    GW_CODEC_16BIT,
    GW_CODEC_32BIT,
    GW_CODEC_DRIVE,
    GW_CODEC_TOPK,
    GW_CODEC_RANDK,
    GW_CODEC_FP16,
    GW_CODEC_BF16,
    GW_CODEC_REGISTERED, /* the first of the caller's; their numbers may differ between ranks */
    GW_MOST_CODECS = GW_CODEC_REGISTERED + 64
} gw_codec_id;

typedef enum gw_feedback {
    GW_FEEDBACK_AUTO,
    GW_FEEDBACK_ON,
    GW_FEEDBACK_OFF
} gw_feedback;

typedef enum gw_threshold {
    GW_THRESHOLD_ZERO,
    GW_THRESHOLD_MEAN
} gw_threshold;

typedef enum gw_lag {
    GW_LAG_FIXED,
    GW_LAG_BOUNDED
} gw_lag;

typedef enum gw_nonfinite {
    GW_NONFINITE_PROPAGATE,
    GW_NONFINITE_SKIP
} gw_nonfinite;

typedef enum gw_exchanged {
    GW_EXCHANGE_GRADIENTS,
    GW_EXCHANGE_WEIGHTS
} gw_exchanged;

typedef enum gw_optimizer_id {
    GW_OPTIMIZER_SGD,
    GW_OPTIMIZER_ADAGRAD
} gw_optimizer_id;

typedef enum gw_shard_device {
    GW_SHARD_HOST,
    GW_SHARD_CUDA
} gw_shard_device;

typedef enum gw_init {
    GW_INIT_UNIFORM,
    GW_INIT_ZERO
} gw_init;

enum {
    GW_OPTION_TEXT_SIZE = 1024
};

/* A tensor seen as a matrix: its first dimension above 1, by all that follow. Zeroed for none. */
typedef struct gw_tensor_shape {
    size_t rows, columns;
    bool
        hint; /* it gives way where ranks or calls differ in it, and so is no part of a signature */
} gw_tensor_shape;

/* A number that takes "auto" or "none" is 0 then. */
typedef struct gw_options {
    gw_reduction op;
    gw_algorithm algo;
    gw_codec_id codec;
    gw_threshold threshold;
    gw_relay relay;
    bool self;
    gw_tensor_shape shape;
    size_t block;
    size_t bits;
    double range;
    double ratio;
    size_t seed;
    gw_feedback feedback;
    double momentum;
    size_t warmup;
    bool audit;
    size_t chunk;
    size_t bucket;
    size_t staleness;
    gw_lag lag;
    bool lookahead;
    bool scatter;
    gw_nonfinite nonfinite;
    gw_exchanged exchange;
    size_t period;
    double outer_lr, outer_momentum;
    gw_optimizer_id optimizer;
    double lr, g0, bound;
    gw_init init;
    size_t admit;
    size_t capacity;
    size_t memory;
    gw_shard_device device;
    gw_schedule_id schedule;
    size_t stages, microbatches, replicas;
    size_t depth;
    double timeout;
    size_t threads;
    gw_transport_id transport;
    gw_gpu_transport gpu_transport;
    size_t hosts;
    double link; /* bytes a second */
    char topology[GW_OPTION_TEXT_SIZE];
    char trace[GW_OPTION_TEXT_SIZE];
    size_t trace_memory;
    uint64_t given; /* a bit for each row of gw_option_table whose key was typed */
} gw_options;

gw_options gw_options_default(void);

typedef enum gw_option_kind {
    GW_OPTION_CHOICE, /* int: an index into `choices` */
    GW_OPTION_SWITCH, /* bool */
    GW_OPTION_WHOLE,  /* size_t */
    GW_OPTION_REAL,   /* double */
    GW_OPTION_SHAPE,  /* gw_tensor_shape */
    GW_OPTION_TEXT    /* char[GW_OPTION_TEXT_SIZE] */
} gw_option_kind;

typedef struct gw_option {
    const char *key;
    unsigned scopes; /* gw_scope bits */
    unsigned codecs; /* a bit for each gw_codec_id that uses it; 0 if it is no codec's option */
    gw_option_kind kind;
    size_t offset;              /* in gw_options */
    const char *const *choices; /* ends with NULL */
    gw_dimension dimension;
    double least, most;
    const char *expected; /* the valid numbers, in words */
    bool automatic;       /* also takes "auto", stored as 0 */
    bool optional;        /* also takes "none" or "inf", stored as 0 */
    bool limit;           /* also takes "inf", stored as `most` so that no arithmetic overflows */
    bool local;           /* may differ between ranks and between calls */
} gw_option;

/* Ends with a NULL key. */
extern const gw_option gw_option_table[];

/* The option's bit in gw_options.given. */
static inline uint64_t gw_option_bit(const gw_option *option)
{
    return UINT64_C(1) << (option - gw_option_table);
}

#endif
