/* What the files of the stand-in share. One lock covers all of it. */
#ifndef GW_TESTS_RUNTIME_CUDA_STANDIN_STATE_H
#define GW_TESTS_RUNTIME_CUDA_STANDIN_STATE_H

#include "tests/runtime/cuda/standin/standin.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include <stdint.h>

extern standin_settings settings;
extern standin_counts counts;
extern cudaError_t faults[STANDIN_GPUS];
extern unsigned mendings;
extern int chosen_gpus;

/* Takes the lock, and returns the thread's GPU, which gets a context. */
int enter(void);

/* Releases the lock, and returns `result`, or the GPU's fault if it has one. */
cudaError_t leave(int gpu, cudaError_t result);

void lock(void);
void unlock(void);
_Noreturn void die(const char *why);
void *allocate(size_t bytes);

/* memory.c */

typedef enum place {
    MANAGED = -4,
    PAGEABLE = -3,
    PINNED = -2,
    STRAY = -1 /* in a GPU's range, but not inside one allocation; from 0 on, the GPU */
} place;

int place_of(const void *pointer, size_t bytes);
bool is_pooled(const void *pointer);
void *reachable(const void *pointer);
void expose(int gpu, bool exposed);
void destroy_buffers(int gpu);

/* What other processes know of an allocation. It lies just before it. */
typedef struct export_state {
    uint64_t serial; /* 0 once it is freed */
    _Atomic int mappings;
} export_state;

/* Also sets the allocation's file and its place there. NULL if it cannot be exported. */
export_state *find_export(const void *start, int *file, size_t *offset, size_t *bytes);

/* ipc.c */

/* The back door to another process's memory, and the GPU that has mapped it; or else NULL. */
void *find_mapped(const void *pointer, size_t bytes, int *gpu);

/* streams.c */

/* Runs all that the GPU has queued. */
void drain(int gpu);

/* capture.c */

/* For a call that a capture does not tolerate. Returns whether it has just ruined one. */
bool ruins_capture(void);
bool is_capturing(cudaStream_t stream);

#endif
