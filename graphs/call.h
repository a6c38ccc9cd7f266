/* One run of a kernel, the same under the runtime and the interpreter. */
#ifndef GW_GRAPHS_CALL_H
#define GW_GRAPHS_CALL_H

#include "graphs/graph.h"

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
};

/* Runs the kernel and returns its result, which is 0 for every built-in one. */
int gw_call_run(gw_call *call);

#endif
