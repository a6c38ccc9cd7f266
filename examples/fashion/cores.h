#ifndef FASHION_CORES_H
#define FASHION_CORES_H

#include <mpi.h>

/* How many cores this rank has to itself, and at least 1. Collective. */
int own_cores(MPI_Comm comm);

#endif
