/*
 * Buffers on a GPU. Needs no CUDA header: a cudaStream_t is a `struct CUstream_st *`.
 *
 * The collectives, syncs and plans recognise device pointers by themselves. The buffers of one
 * call, sync or plan are all on the host or all on one GPU; ranks may differ in which.
 */
#ifndef GRADWEAVE_CUDA_H
#define GRADWEAVE_CUDA_H

#include <gradweave/graph.h>

struct CUstream_st;

/**
 * Name the stream on which this thread works on its buffers. At first it is NULL, CUDA's legacy
 * default stream. It must belong to the buffers' GPU, and must not be capturing.
 *
 * A call that takes buffers from the caller returns or goes on without waiting for the stream, and
 * touches them only after what the stream held at the call. When a call gives buffers back, work
 * that is then queued on the stream sees the results.
 */
GW_API void gw_cuda_set_stream(struct CUstream_st *stream);

/**
 * A gw_kernel_fn for operands on a GPU, which is the current one. It queues its work on @p stream
 * and returns without waiting. gw_call_data() gives device pointers.
 */
typedef int (*gw_cuda_kernel_fn)(gw_call *call, struct CUstream_st *stream, void *context);

/**
 * Like gw_graph_kernel(), for a kernel that can run on a GPU. Each rank runs the function that
 * suits its buffers.
 *
 * @param on_host  May be NULL; a rank whose buffers are on the host then cannot run the kernel.
 */
GW_API gw_kernel gw_graph_cuda_kernel(gw_graph *graph, const char *name, gw_kernel_fn on_host,
                                      gw_cuda_kernel_fn on_gpu, void *context);

#endif
