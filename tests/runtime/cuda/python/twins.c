/*
 * Twins on the stand-in's GPU for tensors that PyTorch keeps on the host, and the copies that keep
 * each pair alike. tests/python/emulated_gpu.py calls these, one at a time.
 *
 * Only bytes that have changed are copied, since the library may be at work on their neighbours.
 * A twin is named by its offset in one allocation, the arena.
 */
#include "tests/runtime/cuda/standin/standin.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

static struct {
    char *device; /* through the back door */
    char *host;   /* what the tensors held when they were last looked at */
    char *known;  /* what the device holds, but for the library's writes since the last fetch */
    cudaStream_t idle;
} arena;

typedef struct span {
    size_t at, bytes;
} span;

typedef struct upload {
    span span;
    bool whole;
    char values[]; /* the new ones, and then the old ones */
} upload;

typedef struct fetch {
    span span;
    char *tensor;
    size_t changed;
} fetch;

/* Returns the arena's address on the GPU, or NULL. Each of its bytes is `garbage`. */
void *twins_open(size_t bytes, int garbage)
{
    void *memory = NULL;

    arena.host = malloc(bytes);
    arena.known = malloc(bytes);
    if (arena.host == NULL || arena.known == NULL || cudaMalloc(&memory, bytes) != cudaSuccess ||
        cudaStreamCreateWithFlags(&arena.idle, cudaStreamNonBlocking) != cudaSuccess)
        return NULL;
    arena.device = standin_back_door(memory);
    memset(arena.device, garbage, bytes);
    memset(arena.known, garbage, bytes);
    return memory;
}

static void run_upload(void *data)
{
    upload *job = data;
    const span s = job->span;

    for (size_t i = 0; i < s.bytes; i++)
        if (job->whole || job->values[i] != job->values[s.bytes + i])
            arena.device[s.at + i] = arena.known[s.at + i] = job->values[i];
    free(job);
}

/* Queues what PyTorch has written to a tensor, or all of it, as work on PyTorch's stream. */
void twins_upload(cudaStream_t stream, size_t at, size_t bytes, const char *tensor, bool whole)
{
    if (!whole && memcmp(tensor, arena.host + at, bytes) == 0)
        return;
    upload *job = malloc(sizeof *job + 2 * bytes);
    if (job == NULL)
        abort();

    *job = (upload){{at, bytes}, whole};
    memcpy(job->values, tensor, bytes);
    memcpy(job->values + bytes, arena.host + at, bytes);
    memcpy(arena.host + at, job->values, bytes);
    cudaLaunchHostFunc(stream, run_upload, job);
}

static void run_fetch(void *data)
{
    fetch *job = data;
    const span s = job->span;

    if (memcmp(arena.device + s.at, arena.known + s.at, s.bytes) == 0)
        return;
    for (size_t i = s.at; i < s.at + s.bytes; i++) {
        if (arena.device[i] == arena.known[i])
            continue;
        arena.host[i] = arena.known[i] = arena.device[i];
        if (job->tensor != NULL)
            job->tensor[i - s.at] = arena.device[i];
        job->changed++;
    }
}

/*
 * Gives `tensor`, which may be NULL, what the library has written so far, and returns how many
 * bytes that is. Work that is only queued stays so.
 */
size_t twins_fetch(size_t at, size_t bytes, char *tensor)
{
    fetch job = {{at, bytes}};

    job.tensor = tensor;
    /* In a stream, so that no other work runs meanwhile. */
    cudaLaunchHostFunc(arena.idle, run_fetch, &job);
    cudaStreamSynchronize(arena.idle);
    return job.changed;
}

/* Returns a new stream, whose work follows what `leader` has got so far. */
cudaStream_t twins_next_stream(cudaStream_t leader)
{
    cudaStream_t stream = NULL;
    cudaEvent_t event = NULL;

    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    cudaEventRecord(event, leader);
    cudaStreamWaitEvent(stream, event, 0);
    cudaEventDestroy(event);
    return stream;
}

size_t twins_launches(void)
{
    return standin_count().launches;
}
