/*
 * A stand-in for NCCL, between processes of one machine, as strict as NCCL is:
 *
 * - A communicator starts only when all its ranks have come, and refuses two on one GPU.
 * - A group is one kernel, which blocks its stream. It serves its peers one distance at a time, and
 *   a send ends only when it has been received. So ranks that differ in order or grouping hang.
 * - Transfers match in their order, and abort the process if their sizes differ.
 * - An aborted send ends its peer's further receives, with junk.
 * - A non-blocking call does its work only once its thread has asked about it twice.
 *
 * FAULT in the environment makes the last rank refuse to start (nccl-start), never start
 * (nccl-hang), or never run its kernels (nccl-stall).
 */
#include "tests/runtime/cuda/standin/standin.h"

#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* It has NCCL's own declarations where the toolkit holds them. */
#if __has_include(<nccl.h>)
#include <nccl.h>
#else
typedef struct ncclComm *ncclComm_t;
typedef struct {
    char internal[128];
} ncclUniqueId;
typedef struct {
    size_t size;
    unsigned magic, version;
    int blocking;
} ncclConfig_t;
typedef enum {
    ncclSuccess,
    ncclUnhandledCudaError,
    ncclSystemError,
    ncclInvalidUsage = 5,
    ncclInProgress = 7
} ncclResult_t;
typedef enum {
    ncclSum,
    ncclMax = 2,
    ncclMin
} ncclRedOp_t;
typedef enum {
    ncclUint8 = 1,
    ncclFloat32 = 7,
    ncclFloat64
} ncclDataType_t;
#endif

enum {
    MOST_RANKS = 8,
    PIECE = 256 << 10
};

typedef struct wire {
    atomic_bool is_full;
    atomic_bool is_cut; /* by an aborted send */
    size_t total;
    char piece[PIECE];
} wire;

/* The file that a communicator's ranks share. */
typedef struct shared {
    atomic_int joined;
    atomic_bool is_refused;
    cudaUUID_t gpus[MOST_RANKS];
    wire wires[MOST_RANKS][MOST_RANKS];
} shared;

typedef struct unique_id {
    int pid, file;
    char name[32];
} unique_id;

typedef struct transfer {
    bool is_send;
    int peer; /* -1 once it has ended */
    char *data;
    size_t bytes, moved;
} transfer;

typedef struct group {
    ncclComm_t comm;
    cudaStream_t stream;
    size_t count;
    transfer transfers[];
} group;

struct ncclComm {
    unique_id id;
    shared *shared;
    int rank, size;
    bool has_started;
    atomic_bool is_aborted;
    pthread_t caller; /* of the call in progress */
    int questions;    /* about it */
    group *last;
    ncclResult_t state;
};

static _Thread_local group *open_group;

static void require(bool holds, const char *fault)
{
    if (holds)
        return;
    fprintf(stderr, "NCCL stand-in: %s\n", fault);
    abort();
}

static size_t bytes_of(size_t transfers)
{
    return sizeof(group) + transfers * sizeof(transfer);
}

static bool suffers(const struct ncclComm *comm, const char *name)
{
    const char *fault = getenv("FAULT");
    return comm->rank == comm->size - 1 && fault != NULL && strcmp(fault, name) == 0;
}

ncclResult_t ncclGetVersion(int *version)
{
    *version = 21400;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclInvalidUsage ? "invalid usage" : "unhandled error";
}

/* Linking the stand-in does not make a test an application that uses NCCL. */
bool __wrap_gw_nccl_is_shared(void); /* NOLINT: the linker's name. */
bool __wrap_gw_nccl_is_shared(void)  /* NOLINT */
{
    const char *fault = getenv("FAULT");
    return fault != NULL && strcmp(fault, "nccl-shared") == 0;
}

/* Kernels */

/* Moves a piece if it can. Returns whether the transfer has ended. */
static bool move(const struct ncclComm *comm, transfer *t)
{
    wire *w = t->is_send ? &comm->shared->wires[comm->rank][t->peer]
                         : &comm->shared->wires[t->peer][comm->rank];
    const size_t bytes = t->bytes - t->moved < PIECE ? t->bytes - t->moved : PIECE;

    if (!t->is_send && w->is_cut && !w->is_full) {
        memset(t->data + t->moved, 0xee, t->bytes - t->moved);
        return true;
    }
    if (w->is_full == t->is_send)
        return false;
    if (bytes == 0)
        return true;
    if (t->is_send) {
        w->total = t->bytes;
        memcpy(w->piece, t->data + t->moved, bytes);
    } else {
        require(w->total == t->bytes, "a send has met a receive of another size");
        memcpy(t->data + t->moved, w->piece, bytes);
    }
    t->moved += bytes;
    w->is_full = t->is_send;
    return !t->is_send && t->moved == t->bytes;
}

/* Returns whether the group has no such transfer left. */
static bool serve(group *g, bool is_send, int peer)
{
    for (transfer *t = g->transfers; t < g->transfers + g->count; t++) {
        if (t->is_send != is_send || t->peer != peer)
            continue;
        if (!move(g->comm, t))
            return false;
        t->peer = -1;
    }
    return true;
}

static bool run_group(void *arguments)
{
    group *g = arguments;
    const struct ncclComm *comm = g->comm;

    for (const transfer *t = g->transfers; comm->is_aborted && t < g->transfers + g->count; t++)
        if (t->is_send && t->peer >= 0)
            comm->shared->wires[comm->rank][t->peer].is_cut = true;
    if (comm->is_aborted || suffers(comm, "nccl-stall"))
        return comm->is_aborted;
    for (int distance = 1; distance < comm->size; distance++) {
        const bool sent = serve(g, true, (comm->rank + distance) % comm->size);
        if (!serve(g, false, (comm->rank + comm->size - distance) % comm->size) || !sent)
            return false;
    }
    return true;
}

/* Communicators */

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    static atomic_int made;
    unique_id id = {getpid()};

    snprintf(id.name, sizeof id.name, "nccl-%d-id", ++made);
    id.file = memfd_create(id.name, MFD_CLOEXEC);
    require(id.file >= 0 && ftruncate(id.file, sizeof(shared)) == 0, "no file for a communicator");
    memcpy(uniqueId, &id, sizeof id);
    return ncclSuccess;
}

/* NULL if the id's maker has given up. */
static shared *open_shared(const unique_id *id)
{
    char path[64];
    char target[64] = "";

    snprintf(path, sizeof path, "/proc/%d/fd/%d", id->pid, id->file);
    if (readlink(path, target, sizeof target - 1) < 0 || strstr(target, id->name) == NULL)
        return NULL;
    const int file = open(path, O_RDWR | O_CLOEXEC);
    void *memory = mmap(NULL, sizeof(shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (file >= 0)
        close(file);
    return memory != MAP_FAILED ? memory : NULL;
}

static ncclResult_t go_on_starting(ncclComm_t comm)
{
    const shared *s = comm->shared;

    if (s->joined < comm->size)
        return ncclInProgress;
    for (int rank = 0; rank < comm->size; rank++)
        for (int other = 0; other < rank; other++)
            if (memcmp(&s->gpus[rank], &s->gpus[other], sizeof *s->gpus) == 0)
                return ncclInvalidUsage;
    comm->has_started = !s->is_refused;
    return s->is_refused ? ncclInvalidUsage : ncclSuccess;
}

static ncclResult_t begin_call(ncclComm_t comm)
{
    comm->caller = pthread_self();
    comm->questions = 0;
    return comm->state = ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    if (comm->state == ncclInProgress && ++comm->questions >= 2) {
        require(pthread_equal(comm->caller, pthread_self()), "a call in progress changed threads");
        if (!comm->has_started)
            comm->state = go_on_starting(comm);
        else if (standin_launch_waiting(comm->last->stream, run_group, comm->last,
                                        bytes_of(comm->last->count)) == cudaSuccess)
            comm->state = ncclSuccess;
        else
            comm->state = ncclUnhandledCudaError;
    }
    *asyncError = comm->state;
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    struct ncclComm *made = *comm = calloc(1, sizeof *made);
    struct cudaDeviceProp properties;
    int gpu = 0;

    require(made != NULL && nranks <= MOST_RANKS, "no room for a communicator");
    require(config == NULL ||
                (config->magic == 0xcafebeef && config->version >= 21400 &&
                 config->size > offsetof(ncclConfig_t, blocking) && config->blocking == 0),
            "a configuration that is not emulated");
    memcpy(&made->id, &commId, sizeof made->id);
    made->rank = rank;
    made->size = nranks;
    if ((made->shared = open_shared(&made->id)) == NULL)
        return made->state = ncclSystemError;
    cudaGetDevice(&gpu);
    cudaGetDeviceProperties(&properties, gpu);
    made->shared->gpus[rank] = properties.uuid;
    made->shared->is_refused |= suffers(made, "nccl-start");
    made->shared->joined += !suffers(made, "nccl-hang");

    ncclResult_t result = begin_call(made);
    for (; config == NULL && result == ncclInProgress; usleep(100))
        ncclCommGetAsyncError(made, &result);
    return result;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    comm->is_aborted = true;
    if (comm->last != NULL)
        cudaStreamSynchronize(comm->last->stream);
    free(comm->last);
    if (comm->shared != NULL)
        munmap(comm->shared, sizeof(shared));
    if (comm->id.pid == getpid())
        close(comm->id.file);
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    return ncclCommAbort(comm);
}

/* Transfers */

ncclResult_t ncclGroupStart(void)
{
    require(open_group == NULL, "nested groups are not emulated");
    open_group = calloc(1, sizeof *open_group);
    return open_group != NULL ? ncclSuccess : ncclSystemError;
}

static ncclResult_t add(transfer t, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream)
{
    require(comm->state == ncclSuccess, "a communicator was used that is not ready");
    require(t.peer >= 0 && t.peer < comm->size && t.peer != comm->rank, "there is no such peer");
    require(open_group != NULL && type == ncclUint8 && t.bytes > 0,
            "a transfer that is not emulated");

    group *g = realloc(open_group, bytes_of(open_group->count + 1));
    require(g != NULL, "no room for a group");
    open_group = g;
    g->comm = comm;
    g->stream = stream;
    g->transfers[g->count++] = t;
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return add((transfer){true, peer, (char *)sendbuff, count}, datatype, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return add((transfer){false, peer, recvbuff, count}, datatype, comm, stream);
}

ncclResult_t ncclGroupEnd(void)
{
    require(open_group != NULL && open_group->count > 0, "a group has ended that has nothing");
    ncclComm_t comm = open_group->comm;

    free(comm->last);
    comm->last = open_group;
    open_group = NULL;
    return begin_call(comm);
}

/* Over MPI. Its last copy is only queued, so whoever reads the result must wait for the stream. */
ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream)
{
    static double values[1 << 16];
    const size_t bytes = count * (datatype == ncclFloat32 ? sizeof(float) : sizeof(double));
    MPI_Op extreme = op == ncclMax ? MPI_MAX : MPI_MIN;

    if (comm == NULL || bytes > sizeof values)
        return ncclInvalidUsage;
    cudaMemcpyAsync(values, sendbuff, bytes, cudaMemcpyDefault, stream);
    cudaStreamSynchronize(stream);
    MPI_Allreduce(MPI_IN_PLACE, values, (int)count,
                  datatype == ncclFloat32 ? MPI_FLOAT : MPI_DOUBLE,
                  op == ncclSum ? MPI_SUM : extreme, MPI_COMM_WORLD);
    cudaMemcpyAsync(recvbuff, values, bytes, cudaMemcpyDefault, stream);
    return ncclSuccess;
}
