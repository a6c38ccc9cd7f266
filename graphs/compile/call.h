/* One run of a kernel, the same under the runtime and the interpreter. */
#ifndef GW_GRAPHS_COMPILE_CALL_H
#define GW_GRAPHS_COMPILE_CALL_H

#include "codelets/reduce/half.h"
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
    uint64_t codec_step; /* `step`, less the steps that were skipped or undone */
    const struct gw_memory
        *memory; /* where a portable kernel makes its passes; NULL for the host */
};

/* What a built-in kernel needs beyond its views, on any kind of processor. */
typedef struct gw_work {
    gw_codec codec; /* as it is in this step */
    gw_key key;     /* of an encode */
    void *residual; /* of an encode or an audit; may be NULL */
    gw_sink sink;   /* of a decode or an accumulate */
} gw_work;

/* Also sets the length of the output, and touches no operand. Fails for a code of a wrong length.
 */
int gw_call_prepare(gw_call *call, gw_work *work);

static inline gw_floats gw_floats_of(const gw_view *view)
{
    return (gw_floats){view->type, view->data};
}

/* A gw_kernel_fn that runs any kernel on this thread, and returns its result. */
int gw_call_run(gw_call *call, void *unused);

#endif
