#ifndef START_H
#define START_H

#include <mpi.h>
#include <starpu.h>

/*
 * starpu_init() on all ranks. At its first start on a host StarPU writes files, and aborts if it
 * reads one that another rank has half written. So one rank of each host goes first.
 */
static inline void start_starpu_on_all_ranks(struct starpu_conf *conf)
{
    MPI_Comm host;
    int local_rank;

    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &local_rank);
    if (local_rank > 0)
        MPI_Barrier(host);
    if (starpu_init(conf) != 0)
        MPI_Abort(MPI_COMM_WORLD, 1);
    if (local_rank == 0)
        MPI_Barrier(host);
    MPI_Comm_free(&host);
}

#endif
