#include "collectives/engine.h"
#include "transport/mpi/mpi_transport.h"

gw_status gw_engine_create(MPI_Comm mpi, const char *options, gw_engine **engine)
{
    gw_transport *transport = NULL;
    gw_status status = gw_fork_check();

    if (engine != NULL)
        *engine = NULL;
    if (status == GW_OK)
        status = gw_mpi_open(mpi, gw_progress_stop, &transport);
    return status == GW_OK ? gw_engine_open(transport, gw_mpi_check_world(mpi), options, engine)
                           : status;
}
