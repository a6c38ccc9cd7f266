/* Another user of MPI's profiling interface. */
#include <mpi.h>
#include <stdio.h>

#pragma GCC visibility push(default)

int MPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                  MPI_Comm comm)
{
    puts("the profiler saw a call");
    return PMPI_Allreduce(sendbuf, recvbuf, count, datatype, op, comm);
}

int MPI_Finalize(void)
{
    puts("the profiler saw the end");
    return PMPI_Finalize();
}
