/* One run of a kernel, the same under the runtime and the interpreter. */
#ifndef GW_GRAPHS_COMPILE_CALL_H
#define GW_GRAPHS_COMPILE_CALL_H

#include "graphs/ir/graph.h"

/* An operand as a kernel sees it. */
typedef struct gw_view {
    void *data;
    size_t count;
    size_t capacity;
    gw_dtype type;
    bool resizable;
} gw_view;

struct gw_call {
    const gw_kernel_info *kernel;
    gw_view *views;
    int count;
    int rank;
    int64_t argument;
    uint64_t step;
    uint64_t codec_step; /* the same, less the steps that were undone */
};

/*
 * The built-in work that touches memory, for one kind of processor. `lane` is the back end's own.
 * Arrays of values have the length of the first view, and may coincide.
 */
typedef struct gw_backend {
    void (*copy)(void *lane, void *dst, const void *src, size_t bytes);
    /* One of the two is f32, and the other f16 or bf16. */
    void (*convert)(void *lane, const gw_view *dst, const gw_view *src);
    /* Three views, dst = (a op b) / divisor: all f64, or each any of f32, f16 and bf16. */
    void (*reduce)(void *lane, gw_op op, const gw_view *v, double divisor);

    /* The rest see only f32 and f64, and do what their namesakes in codelets/ do. */
    void (*divide)(void *lane, const gw_view *values, double divisor);
    void (*momentum)(void *lane, const gw_view *dst, const void *src, void *velocity,
                     double factor);
    int (*encode)(void *lane, const gw_codec *codec, gw_key key, size_t count, const void *in,
                  void *residual, void *code);
    int (*decode)(void *lane, const gw_codec *codec, size_t count, const void *code,
                  const gw_sink *sink);
    void (*merge)(void *lane, const gw_codec *codec, size_t bytes, const void *a, const void *b,
                  double divisor, void *out);
    /* The views of a GW_ROLE_AUDIT node; `residual` may be NULL. */
    void (*audit)(void *lane, const gw_codec *codec, const gw_view *v, const void *residual);
} gw_backend;

extern const gw_backend gw_cpu_backend;

/* Runs a built-in kernel without reading or writing any operand itself. Only a codec can fail. */
int gw_call_run_on(gw_call *call, const gw_backend *backend, void *lane);

/* Runs any kernel on this thread, and returns its result. */
int gw_call_run(gw_call *call);

#endif
