/*
 * A stand-in for the CUDA runtime and driver, for tests on machines without a GPU. A program that
 * links it first has two GPUs, as strict as CUDA's rules allow:
 *
 * - Queued work runs only when an event or a stream that depends on it is asked about. So whatever
 *   is not ordered by a stream or an event happens in the wrong order.
 * - The host faults on device memory, and a kernel on that of another GPU. New memory is all NaN.
 * - A copy of pageable memory blocks, cudaFree() and loading a kernel wait for the whole GPU, and
 *   cudaFreeAsync() waits for nothing. A pool's memory is out of reach of MPI and of other GPUs.
 * - While a graph is captured, a thread that allocates or waits ruins it, unless its mode is
 * relaxed.
 * - Only the memory of cudaMalloc() can be mapped, and only by another process. Unmapping waits for
 *   the whole GPU, and freeing what is mapped aborts.
 * - cudaDeviceSynchronize() aborts, and cudaDeviceReset() destroys the GPU's buffers.
 */
#ifndef GW_TESTS_RUNTIME_CUDA_STANDIN_STANDIN_H
#define GW_TESTS_RUNTIME_CUDA_STANDIN_STANDIN_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct CUstream_st;

enum {
    STANDIN_GPUS = 2,
    STANDIN_KERNELS_A_MODULE = 3
};

/* Queues a kernel, which gets a copy of the arguments. Returns a cudaError_t. */
int standin_launch(struct CUstream_st *stream, void (*kernel)(void *arguments),
                   const void *arguments, size_t bytes);

/* The same for a kernel of NCCL's, which is not counted. `step` is called until it returns true. */
int standin_launch_waiting(struct CUstream_st *stream, bool (*step)(void *arguments),
                           const void *arguments, size_t bytes);

/* Keeps the stream busy until `seconds` from now. */
void standin_hold(struct CUstream_st *stream, double seconds);

/* Keeps it busy until standin_mend(). */
void standin_stall(struct CUstream_st *stream);

/* Queues a kernel that faults. From then on, every call about its GPU fails. */
void standin_queue_fault(struct CUstream_st *stream);

/* How many operations the stream has ever been given. */
size_t standin_queued(struct CUstream_st *stream);

/* Where a CUDA-aware MPI would reach device memory; NULL for the host's. */
void *standin_back_door(const void *pointer);

/* Whether any pinned memory holds these bytes. Kernels reach it without a copy that is counted. */
bool standin_pinned_holds(const void *pattern, size_t bytes);

/* What a test may set, between its calls of the library. */
typedef struct standin_settings {
    size_t free_bytes, free_pinned_bytes; /* the largest allocations that succeed */
    int failing_call;                     /* if positive, counts launches and copies down to one */
    bool drops_waits;                     /* cudaStreamWaitEvent() does nothing */
    bool events_pass_early;               /* cudaEventQuery() always succeeds */
    bool skips_kernels;                   /* counts them, but they do nothing */
    bool peers_read_zeros;                /* through IPC, as behind an IOMMU */
    bool has_no_pools, has_no_peer_access;
} standin_settings;

/* Totals over the GPUs, since the start. */
typedef struct standin_counts {
    size_t launches, queries, bytes_to_host, bytes_from_host;
    size_t copies, pageable_copies; /* fills too */
    size_t host_waits;              /* for a stream, or for one recording of an event */
    size_t frees, loads;            /* which wait for the whole GPU */
    size_t resets;
    size_t allocations, streams, events, pools; /* that exist now */
    size_t device_bytes;                        /* likewise */
    bool has_context[STANDIN_GPUS];
} standin_counts;

/* Processes have the same GPUs if they have the same number, which is 0 at first. */
void standin_choose_gpus(int number);

void standin_set(standin_settings wanted);
standin_settings standin_defaults(void);
standin_counts standin_count(void);

/* Restores the default settings, ends stalls, and mends GPUs that have faulted, as no real one can
 * be. */
void standin_mend(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
