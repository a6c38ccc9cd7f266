/* Gradweave: gradient exchange as task graphs. */
#ifndef GRADWEAVE_H
#define GRADWEAVE_H

#include <gradweave/audit.h>
#include <gradweave/check.h>
#include <gradweave/codec.h>
#include <gradweave/collectives.h>
#include <gradweave/core.h>
#include <gradweave/counters.h>
#include <gradweave/cuda.h>
#include <gradweave/engine.h>
#include <gradweave/graph.h>
#include <gradweave/pipeline.h>
#include <gradweave/plan.h>
#include <gradweave/rendezvous.h>
#include <gradweave/residuals.h>
#include <gradweave/sync.h>
#include <gradweave/table.h>
#include <gradweave/topology.h>

/* GW_NO_MPI leaves out the rest. A library built without MPI has its users define it. */
#ifndef GW_NO_MPI

/* MPI's removed C++ bindings would make C++ callers link one more library. */
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif
#include <mpi.h>

/**
 * Make an engine on a private duplicate of the intra-communicator @p comm.
 *
 * Collective. MPI must be initialized, at any thread level; below MPI_THREAD_MULTIPLE,
 * transfers advance only inside the library's calls. Engines may overlap in ranks and in time.
 * All ranks make an engine's collective calls in the same order, one call at a time.
 *
 * @param options      Such as "timeout=30s", or NULL. Overrides GRADWEAVE_OPTIONS.
 * @param[out] engine  NULL on failure.
 *
 * @retval GW_ERR_STATE  A launcher has started several tasks, but MPI's world has one. Tasks that
 *                       are meant to be independent pass MPI_COMM_SELF.
 */
GW_API gw_status gw_engine_create(MPI_Comm comm, const char *options, gw_engine **engine);

#endif
#endif
