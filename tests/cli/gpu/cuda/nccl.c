/* A stand-in for NCCL, over MPI. It has NCCL's own declarations where the toolkit holds them. */
#include "tests/cli/gpu/cuda/faults.h"

#include <cuda_runtime_api.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#if __has_include(<nccl.h>)
#include <nccl.h>
#else
typedef struct ncclComm *ncclComm_t;
typedef struct {
    char internal[128];
} ncclUniqueId;
typedef enum {
    ncclSuccess,
    ncclInvalidUsage = 5
} ncclResult_t;
typedef enum {
    ncclSum,
    ncclMax = 2,
    ncclMin
} ncclRedOp_t;
typedef enum {
    ncclFloat32 = 7,
    ncclFloat64
} ncclDataType_t;
#endif

struct ncclComm {
    int gpu;
};

enum {
    ID_BYTE = 0x5a
};

bool is_fault(const char *name)
{
    const char *fault = getenv("FAULT");
    return fault != NULL && strcmp(fault, name) == 0;
}

ncclResult_t ncclGetVersion(int *version)
{
    *version = 20000;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclSuccess ? "no error" : "invalid usage";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    memset(uniqueId, ID_BYTE, sizeof *uniqueId);
    return ncclSuccess;
}

/* As in NCCL, all ranks need the one id, and no two may share a GPU. */
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    static struct ncclComm only;

    cudaGetDevice(&only.gpu);
    if (commId.internal[sizeof commId - 1] != ID_BYTE || only.gpu != rank ||
        (is_fault("nccl-start") && rank == nranks - 1))
        return ncclInvalidUsage;
    *comm = &only;
    return ncclSuccess;
}

/* Its last copy is only queued, so whoever reads the result must wait for the stream. */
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

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    return comm != NULL ? ncclSuccess : ncclInvalidUsage;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    return ncclCommDestroy(comm);
}
