/* An engine's end and failure, and the allreduce. Needs no MPI. */
#ifndef GRADWEAVE_ENGINE_H
#define GRADWEAVE_ENGINE_H

#include <gradweave/core.h>

/**
 * Free @p engine with its named plans and their residuals. NULL is ignored.
 *
 * Collective, before MPI_Finalize(). Frees whatever it returns, and waits for no peer once the
 * engine has failed. With requests in flight it waits for them and returns GW_ERR_STATE; they must
 * still be completed. GW_ERR_IO, here or from gw_engine_create(), means an unwritable trace.
 */
GW_API gw_status gw_engine_destroy(gw_engine *engine);

/** GW_OK, or the error with which @p engine has failed. Local, and safe from any thread. */
GW_API gw_status gw_engine_status(const gw_engine *engine);

/**
 * Fail @p engine on all ranks, whose waiting calls return GW_ERR_STATE and quote @p reason.
 *
 * Local, and safe from any thread. Below MPI_THREAD_MULTIPLE, the peers hear of it only once this
 * rank waits in a call. An engine that has failed already keeps its error.
 */
GW_API gw_status gw_engine_abort(gw_engine *engine, const char *reason);

/**
 * Wait without a timeout until all ranks have finished with @p engines, so as to destroy them.
 *
 * Collective over each engine, in any order. Steps and requests in flight go on. If a peer needs
 * this rank for anything else, that engine fails a second later with GW_ERR_STATE. Waits for all
 * engines that have not failed, and returns the error of the first that has.
 */
GW_API gw_status gw_engine_leave(gw_engine *const *engines, size_t count);

/**
 * Reduce @p count values over all ranks, and leave the same bits in every rank's @p out.
 *
 * Collective and blocking. The first call under @p name makes a plan, which keeps the codec's
 * residuals; later calls replay it. If any rank's call is wrong, all ranks return the error with
 * buffers and residuals untouched, and the engine stays usable. At count 0 the buffers are ignored.
 * A result that its type cannot hold is infinite; but what a residual or momentum adds beyond the
 * range of GW_F16 comes with later results.
 *
 * @param in       May equal @p out, but not overlap it otherwise. Both may change between calls.
 * @param options  Such as "codec=4bit, op=mean", or NULL for an exact sum.
 * @retval GW_ERR_MISMATCH  The ranks disagree, or @p name has another count, type or options,
 *                          `timeout` apart.
 * @retval GW_ERR_KERNEL    A codec failed. The output is undefined; gw_forget() the name.
 * @retval GW_ERR_TIMEOUT   MPI may still hold both buffers: keep them allocated.
 */
GW_API gw_status gw_allreduce(gw_engine *engine, const char *name, const void *in, void *out,
                              size_t count, gw_dtype type, const char *options);

/**
 * Free the plan and the residuals kept under @p name, so that it can be used afresh.
 *
 * Collective. A name that has no plan is not an error.
 */
GW_API gw_status gw_forget(gw_engine *engine, const char *name);

#endif
