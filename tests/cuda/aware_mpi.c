/* Makes MPI CUDA-aware for the stand-in: it reaches device memory at once, in no stream's order. */
#include "tests/cuda/gpu.h"
#include "tests/cuda/standin/standin.h"

bool mpi_is_aware;

int MPIX_Query_cuda_support(void)
{
    return mpi_is_aware;
}

static void *reach(const void *buffer)
{
    void *door = standin_back_door(buffer);

    assert_true(door == NULL || mpi_is_aware);
    return door != NULL ? door : (void *)buffer;
}

int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    return PMPI_Isend(reach(buf), count, datatype, dest, tag, comm, request);
}

int MPI_Irecv(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    return PMPI_Irecv(reach(buf), count, datatype, source, tag, comm, request);
}
