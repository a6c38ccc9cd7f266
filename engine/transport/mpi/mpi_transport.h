/* The transport over a private duplicate of an MPI communicator. */
#ifndef GW_TRANSPORT_MPI_MPI_TRANSPORT_H
#define GW_TRANSPORT_MPI_MPI_TRANSPORT_H

#include "transport/transport.h"

#include <mpi.h>

/* Collective, but does not wait. When MPI ends, `stop_threads` runs while it still works. */
gw_status gw_mpi_open(MPI_Comm mpi, void (*stop_threads)(void), gw_transport **transport);

/* The same on a private communicator whose errors return, which the transport then owns. Local. */
gw_status gw_mpi_adopt(MPI_Comm mpi, void (*stop_threads)(void), gw_transport **transport);

/* Fails unless MPI is running and this thread may call it. */
gw_status gw_mpi_check(void);

/* Before any transport opens: all calls will come from within the program's own calls of MPI. */
void gw_mpi_allow_any_thread(void);

/* Fails if a launcher that MPI cannot talk to has started each task as a world of one. */
gw_status gw_mpi_check_world(MPI_Comm mpi);

#endif
