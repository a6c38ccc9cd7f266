/* CUDA IPC. A process maps another's GPU memory through /proc, with a back door of its own. */
#include "tests/runtime/cuda/standin/state.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* What a handle holds. */
typedef struct origin {
    int pid, file, gpus, gpu;
    size_t offset, bytes;
    uint64_t serial;
} origin;

/* Both addresses are of the file's start. */
typedef struct mapping {
    origin of;
    char *front, *back;
    int gpu, references;
    struct mapping *next;
} mapping;

static mapping *mappings;

static size_t span_of(const mapping *m)
{
    return m->of.offset + m->of.bytes;
}

static export_state *state_of(const mapping *m)
{
    return (export_state *)(m->back + m->of.offset) - 1;
}

void *find_mapped(const void *pointer, size_t bytes, int *gpu)
{
    for (const mapping *m = mappings; m != NULL; m = m->next) {
        const size_t offset = (uintptr_t)pointer - (uintptr_t)m->front;
        if (offset >= m->of.offset && offset < span_of(m) && bytes <= span_of(m) - offset) {
            *gpu = m->gpu;
            return m->back + offset;
        }
    }
    return NULL;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr)
{
    const int gpu = enter();
    origin o = {getpid(), .gpus = chosen_gpus, place_of(devPtr, 1)};
    const export_state *state = find_export(devPtr, &o.file, &o.offset, &o.bytes);

    if (state == NULL)
        return leave(gpu, cudaErrorInvalidValue);
    o.serial = state->serial;
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &o, sizeof o);
    return leave(gpu, cudaSuccess);
}

static mapping *map(origin o, int gpu)
{
    mapping *m = allocate(sizeof *m);
    char path[64];

    *m = (mapping){o, .gpu = gpu, .next = mappings};
    snprintf(path, sizeof path, "/proc/%d/fd/%d", o.pid, o.file);
    const int file = open(path, O_RDWR | O_CLOEXEC);
    m->front = mmap(NULL, span_of(m), PROT_NONE, MAP_SHARED, file, 0);
    m->back = mmap(NULL, span_of(m), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (m->front == MAP_FAILED || m->back == MAP_FAILED || state_of(m)->serial != o.serial)
        die("memory was mapped that is gone");
    close(file);
    state_of(m)->mappings++;
    return mappings = m;
}

cudaError_t cudaIpcOpenMemHandle(void **devPtr, cudaIpcMemHandle_t handle, unsigned int flags)
{
    const int gpu = enter();
    mapping *m = mappings;
    origin o;

    memcpy(&o, &handle, sizeof o);
    if (o.pid == 0 || o.pid == getpid() || flags != cudaIpcMemLazyEnablePeerAccess ||
        faults[gpu] != cudaSuccess)
        return leave(gpu, cudaErrorInvalidValue);
    if (settings.has_no_peer_access && (o.gpus != chosen_gpus || o.gpu != gpu))
        return leave(gpu, cudaErrorPeerAccessUnsupported);
    while (m != NULL && (m->gpu != gpu || memcmp(&m->of, &o, sizeof o) != 0))
        m = m->next;
    m = m != NULL ? m : map(o, gpu);
    m->references++;
    *devPtr = m->front + o.offset;
    return leave(gpu, cudaSuccess);
}

cudaError_t cudaIpcCloseMemHandle(void *devPtr)
{
    const int gpu = enter();
    mapping **link = &mappings;

    drain(gpu);
    while (*link != NULL && (*link)->front + (*link)->of.offset != devPtr)
        link = &(*link)->next;
    mapping *m = *link;
    if (m == NULL || m->gpu != gpu)
        die("memory was unmapped that this GPU has not mapped");
    if (--m->references == 0) {
        *link = m->next;
        state_of(m)->mappings--;
        munmap(m->front, span_of(m));
        munmap(m->back, span_of(m));
        free(m);
    }
    return leave(gpu, cudaSuccess);
}
