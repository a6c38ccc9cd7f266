/* Each GPU's memory is mapped twice: where its pointers point, with no access, and at a back door.
 */
#include "tests/runtime/cuda/standin/state.h"

#include <sanitizer/asan_interface.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    CAPACITY = 1 << 30,
    ALIGNMENT = 256, /* and the gap after an allocation, which ASan watches */
    GARBAGE = 0xff
};

typedef struct block {
    char *start;
    size_t bytes;
    struct block *next; /* in a GPU, at a higher address */
    bool pooled;
    int gpu; /* of managed memory */
} block;

static struct {
    int file;
    char *front, *back;
    size_t exposed; /* bytes of the front */
    block *blocks;
} gpus[STANDIN_GPUS];

static block *pinned, *managed;
static uint64_t serial;

__attribute__((constructor)) static void map_memory(void)
{
    for (int gpu = 0; gpu < STANDIN_GPUS; gpu++) {
        const int file = memfd_create("gpu", MFD_CLOEXEC);
        if (file < 0 || ftruncate(file, CAPACITY) != 0)
            die("no file for a GPU's memory");
        gpus[gpu].front = mmap(NULL, CAPACITY, PROT_NONE, MAP_SHARED, file, 0);
        gpus[gpu].back = mmap(NULL, CAPACITY, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (gpus[gpu].front == MAP_FAILED || gpus[gpu].back == MAP_FAILED)
            die("no room for a GPU's memory");
        gpus[gpu].file = file;
    }
}

static int gpu_of(const void *pointer)
{
    for (int gpu = 0; gpu < STANDIN_GPUS; gpu++)
        if ((uintptr_t)pointer - (uintptr_t)gpus[gpu].front < CAPACITY)
            return gpu;
    return -1;
}

static const block *holder(const block *b, const void *pointer, size_t bytes)
{
    for (; b != NULL; b = b->next)
        if ((uintptr_t)pointer >= (uintptr_t)b->start &&
            (uintptr_t)pointer + bytes <= (uintptr_t)b->start + b->bytes)
            return b;
    return NULL;
}

int place_of(const void *pointer, size_t bytes)
{
    int gpu = gpu_of(pointer);
    if (gpu >= 0)
        return holder(gpus[gpu].blocks, pointer, bytes) ? gpu : STRAY;
    if (find_mapped(pointer, 1, &gpu) != NULL)
        return find_mapped(pointer, bytes, &gpu) != NULL ? gpu : STRAY;
    if (holder(managed, pointer, bytes))
        return MANAGED;
    return holder(pinned, pointer, bytes) ? PINNED : PAGEABLE;
}

bool is_pooled(const void *pointer)
{
    const int gpu = gpu_of(pointer);
    const block *its = gpu >= 0 ? holder(gpus[gpu].blocks, pointer, 1) : NULL;
    return its != NULL && its->pooled;
}

static void *back_door(int gpu, const void *pointer)
{
    return gpus[gpu].back + ((const char *)pointer - gpus[gpu].front);
}

void *reachable(const void *pointer)
{
    int gpu = gpu_of(pointer);
    void *door = gpu >= 0 ? back_door(gpu, pointer) : find_mapped(pointer, 1, &gpu);
    return door != NULL ? door : (void *)pointer;
}

static export_state *export_of(const void *start)
{
    return (export_state *)reachable(start) - 1;
}

export_state *find_export(const void *start, int *file, size_t *offset, size_t *bytes)
{
    const int gpu = gpu_of(start);
    const block *its = gpu >= 0 ? holder(gpus[gpu].blocks, start, 1) : NULL;

    if (its == NULL || its->pooled || its->start != start)
        return NULL;
    *file = gpus[gpu].file;
    *offset = (size_t)(its->start - gpus[gpu].front);
    *bytes = its->bytes;
    return export_of(start);
}

void *standin_back_door(const void *pointer)
{
    lock();
    if (is_pooled(pointer))
        die("MPI was given a pool's memory");
    unlock();
    return gpu_of(pointer) >= 0 ? back_door(gpu_of(pointer), pointer) : NULL;
}

bool standin_pinned_holds(const void *pattern, size_t bytes)
{
    lock();
    const block *b = pinned;
    while (b != NULL && memmem(b->start, b->bytes, pattern, bytes) == NULL)
        b = b->next;
    unlock();
    return b != NULL;
}

/* Only up to the last block, since each page that was ever touched takes time. */
void expose(int gpu, bool exposed)
{
    for (const block *b = gpus[gpu].blocks; exposed && b != NULL; b = b->next)
        gpus[gpu].exposed = (size_t)(b->start - gpus[gpu].front) + b->bytes;
    mprotect(gpus[gpu].front, gpus[gpu].exposed, exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

static size_t footprint(size_t bytes)
{
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT + ALIGNMENT;
}

static void *add_block(block **link, char *start, size_t bytes)
{
    block *b = allocate(sizeof *b);

    *b = (block){start, bytes, *link};
    *link = b;
    memset(reachable(start), GARBAGE, bytes);
    counts.allocations++;
    return start;
}

static void remove_block(block **link)
{
    block *b = *link;

    memset(reachable(b->start), GARBAGE, b->bytes);
    if (gpu_of(b->start) >= 0) {
        if (export_of(b->start)->mappings > 0)
            die("memory was freed that another process has mapped");
        export_of(b->start)->serial = 0;
        ASAN_POISON_MEMORY_REGION(b->start, b->bytes);
        counts.device_bytes -= b->bytes;
    } else {
        free(b->start);
    }
    *link = b->next;
    free(b);
    counts.allocations--;
}

void destroy_buffers(int gpu)
{
    while (gpus[gpu].blocks != NULL)
        remove_block(&gpus[gpu].blocks);
}

static cudaError_t allocate_on(int gpu, void **devPtr, size_t size, bool pooled)
{
    block **link = &gpus[gpu].blocks;
    char *start = gpus[gpu].front + ALIGNMENT;

    if (ruins_capture())
        return leave(gpu, cudaErrorStreamCaptureUnsupported);
    if (faults[gpu] != cudaSuccess || size > settings.free_bytes || size > CAPACITY)
        return leave(gpu, cudaErrorMemoryAllocation);
    for (; *link != NULL && start + footprint(size) > (*link)->start; link = &(*link)->next)
        start = (*link)->start + footprint((*link)->bytes);
    const size_t end = (size_t)(start - gpus[gpu].front) + footprint(size);
    if (end > CAPACITY)
        return leave(gpu, cudaErrorMemoryAllocation);

    ASAN_POISON_MEMORY_REGION(start - ALIGNMENT, ALIGNMENT + footprint(size));
    ASAN_UNPOISON_MEMORY_REGION(start, size);
    *devPtr = add_block(link, start, size);
    (*link)->pooled = pooled;
    *export_of(start) = (export_state){++serial};
    counts.device_bytes += size;
    return leave(gpu, cudaSuccess);
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    return allocate_on(enter(), devPtr, size, false);
}

cudaError_t cudaMallocManaged(void **devPtr, size_t size, unsigned int flags)
{
    (void)flags;
    const int gpu = enter();

    *devPtr = add_block(&managed, allocate(size), size);
    managed->gpu = gpu;
    return leave(gpu, cudaSuccess);
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags)
{
    (void)flags;
    const int gpu = enter();

    if (ruins_capture())
        return leave(gpu, cudaErrorStreamCaptureUnsupported);
    if (faults[gpu] != cudaSuccess || size > settings.free_pinned_bytes)
        return leave(gpu, cudaErrorMemoryAllocation);
    *pHost = add_block(&pinned, allocate(size + (size == 0)), size);
    return leave(gpu, cudaSuccess);
}

static cudaError_t release_at_once(int gpu, block **link, const void *start)
{
    while (*link != NULL && (*link)->start != start)
        link = &(*link)->next;
    if (*link == NULL)
        die("a pointer was freed that is not an allocation's");
    remove_block(link);
    return leave(gpu, cudaSuccess);
}

static cudaError_t release(int gpu, block **link, const void *start)
{
    if (start == NULL)
        return leave(gpu, cudaSuccess);
    drain(gpu);
    counts.frees++;
    return release_at_once(gpu, link, start);
}

cudaError_t cudaFree(void *devPtr)
{
    const int current = enter();
    const int gpu = gpu_of(devPtr);
    return gpu >= 0 ? release(gpu, &gpus[gpu].blocks, devPtr) : release(current, &managed, devPtr);
}

cudaError_t cudaFreeHost(void *ptr)
{
    return release(enter(), &pinned, ptr);
}

/* A pool is no more than its GPU. */

cudaError_t cudaMemPoolCreate(cudaMemPool_t *memPool, const struct cudaMemPoolProps *poolProps)
{
    const int gpu = enter();

    if (settings.has_no_pools || faults[gpu] != cudaSuccess)
        return leave(gpu, cudaErrorNotSupported);
    *memPool = (cudaMemPool_t)gpus[poolProps->location.id].front;
    counts.pools++;
    return leave(gpu, cudaSuccess);
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t memPool)
{
    lock();
    counts.pools--;
    return leave(gpu_of(memPool), cudaSuccess);
}

cudaError_t cudaMallocFromPoolAsync(void **ptr, size_t size, cudaMemPool_t memPool,
                                    cudaStream_t stream)
{
    (void)stream;
    lock();
    return allocate_on(gpu_of(memPool), ptr, size, true);
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream)
{
    (void)hStream;
    lock();
    if (!is_pooled(devPtr))
        die("a pool was given memory that is not its own");
    return release_at_once(gpu_of(devPtr), &gpus[gpu_of(devPtr)].blocks, devPtr);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the signature is CUDA's. */
CUresult cuPointerGetAttributes(unsigned int numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr)
{
    lock();
    const block *shared = holder(managed, (const void *)ptr, 1);
    const int where = shared != NULL ? shared->gpu : place_of((const void *)ptr, 1);
    const block *its =
        shared != NULL || where < 0 ? shared : holder(gpus[where].blocks, (const void *)ptr, 1);
    const bool is_shareable = its != NULL && shared == NULL && !its->pooled;
    unlock();

    for (unsigned i = 0; i < numAttributes; i++) {
        int *value = data[i];
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *value = where >= 0 ? CU_MEMORYTYPE_DEVICE : where == PINNED ? CU_MEMORYTYPE_HOST : 0;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *value = where >= 0 ? where : where == PINNED ? 0 : CU_DEVICE_INVALID;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED)
            *value = shared != NULL;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)
            *value = is_shareable;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_BUFFER_ID)
            *(unsigned long long *)data[i] = (uintptr_t)its;
        else
            die("a pointer attribute that is not emulated");
    }
    return CUDA_SUCCESS;
}
