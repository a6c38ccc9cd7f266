/*
 * Exchanges in the application's own StarPU task graph. <gradweave.h> does not include this.
 *
 * Start StarPU before the first engine, which then uses its workers.
 */
#ifndef GRADWEAVE_STARPU_H
#define GRADWEAVE_STARPU_H

#include <gradweave.h>
#include <starpu.h>

/**
 * Submit a gw_allreduce() of @p handle, in place, like a task that takes it with STARPU_RW.
 *
 * Collective. The exchange runs after the handle's earlier tasks and before its later ones, and
 * starpu_task_wait_for_all() waits for it. Those of one name run in the order of their calls; the
 * others as their handles become ready, in any order on each rank.
 *
 * The first call under a name waits until all ranks have made it, but for no task; so does a call
 * that is wrong. Others return as soon as starpu_task_submit() would, while fewer than 1,024 calls
 * still lack a rank. Any other call on the name, gw_engine_leave() and gw_engine_destroy() first
 * wait for its exchanges.
 *
 * If an exchange fails after its call has returned, the engine fails on all ranks. The exchanges
 * that have not ended fill their handles with NaN, and the tasks after them still run. So ask
 * gw_engine_status() before you trust a result; gw_engine_destroy() returns that error too.
 * `timeout` runs only while the handle is ready, and this rank has no task to run.
 *
 * @param handle   A vector or a matrix, of f32 if its elements have 4 bytes and of f64 if they have
 *                 8. A matrix sets the option `shape` to `ny` rows of `nx` values. A later call may
 *                 give another handle of the same shape.
 * @retval GW_ERR_UNSUPPORTED  MPI's thread level is below MPI_THREAD_MULTIPLE.
 */
GW_API gw_status gw_starpu_allreduce(gw_engine *engine, const char *name,
                                     starpu_data_handle_t handle, const char *options);

#endif
