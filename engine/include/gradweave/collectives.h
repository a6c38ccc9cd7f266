/*
 * The collectives beside gw_allreduce(), and the choice of their algorithm.
 *
 * All are collective, and fail as gw_allreduce() does: on all ranks together, with buffers
 * untouched. Those that only move data take any type, GW_BYTE included, and the options `algo`,
 * `chunk`, `relay` and `timeout`; the engine keeps the plans of their last 32 shapes.
 *
 * Where a tensor has a part for each rank, the parts lie side by side in rank order. `count` is
 * the size of this rank's; `counts` lists them all and is the same on all ranks, or is NULL if all
 * are equal. A part may be its own place in the whole tensor, but not overlap it otherwise.
 */
#ifndef GRADWEAVE_COLLECTIVES_H
#define GRADWEAVE_COLLECTIVES_H

#include <gradweave/topology.h>

/** Copy the root's @p data to all ranks. */
GW_API gw_status gw_broadcast(gw_engine *engine, void *data, size_t count, gw_dtype type, int root,
                              const char *options);

/** Put every rank's part @p in into every rank's @p out. */
GW_API gw_status gw_allgather(gw_engine *engine, const void *in, void *out, size_t count,
                              const size_t *counts, gw_dtype type, const char *options);

/**
 * Put every rank's part @p in into the root's @p out. Other ranks' @p out is ignored.
 *
 * Parts go straight to the root, whatever `algo` says.
 */
GW_API gw_status gw_gather(gw_engine *engine, const void *in, void *out, size_t count,
                           const size_t *counts, gw_dtype type, int root, const char *options);

/** The reverse of gw_gather(): cut the root's @p in into parts. Other ranks' @p in is ignored. */
GW_API gw_status gw_scatter(gw_engine *engine, const void *in, void *out, size_t count,
                            const size_t *counts, gw_dtype type, int root, const char *options);

/**
 * Send part r of @p in to rank r, and put what rank r sends here into part r of @p out.
 *
 * Parts go straight to their ranks, whatever `algo` and `relay` say. Counts may change with every
 * call at no cost in memory, if they are listed: either all ranks give a list, or none does.
 *
 * @param in              May equal @p out, if each part is replaced by one of its size. Without
 *                        lists, it then does so on all ranks.
 * @param count           The size of each part for which there is no list.
 * @param send_counts     The sizes of the parts of this rank's @p in, or NULL.
 * @param receive_counts  Those of its @p out, or NULL. To learn them, exchange the send counts.
 * @retval GW_ERR_MISMATCH  A rank expects another count than its peer sends. The text names both.
 */
GW_API gw_status gw_alltoall(gw_engine *engine, const void *in, void *out, size_t count,
                             const size_t *send_counts, const size_t *receive_counts, gw_dtype type,
                             const char *options);

/**
 * A gw_allreduce() whose result only the root gets. Other ranks' @p out is ignored.
 *
 * The root is part of what @p name stands for. A codec codes what is sent, not the result.
 */
GW_API gw_status gw_reduce(gw_engine *engine, const char *name, const void *in, void *out,
                           size_t count, gw_dtype type, int root, const char *options);

/**
 * Reduce the tensor @p in over all ranks, and leave this rank's part of the result in @p out.
 *
 * @p name and @p options are as for gw_allreduce(). A codec codes what is sent, not the result.
 */
GW_API gw_status gw_reduce_scatter(gw_engine *engine, const char *name, const void *in, void *out,
                                   size_t count, const size_t *counts, gw_dtype type,
                                   const char *options);

/** Return once all ranks have called this. Takes the option `timeout`. */
GW_API gw_status gw_barrier(gw_engine *engine, const char *options);

/**
 * Have the engine's next collective call also compare @p value, such as a shape, between the ranks.
 *
 * Local, and adds no message. If the ranks' keys or values differ, that call fails on all with
 * GW_ERR_MISMATCH and quotes them. Steps do not count as calls here, and of a table's calls only
 * create, save, load and destroy do.
 *
 * @param key  What the error calls the value. It has no "=" and no line break.
 */
GW_API gw_status gw_expect_same(gw_engine *engine, const char *key, const char *value);

/** A collective in flight. */
typedef struct gw_request gw_request;

/**
 * Start a gw_allreduce(). The buffers belong to the library until the request has completed.
 *
 * The first call under a name waits for all ranks, to make the plan; so does a call that is wrong.
 * Others return at once, while fewer than 1,024 requests still lack a rank.
 * Requests complete in any order, and each name has one at a time. One rank's gw_iallreduce() may
 * pair with another's gw_allreduce().
 *
 * @param[out] request  NULL on failure. Another rank's mistake is reported when it completes.
 * @retval GW_ERR_STATE  Some rank has not completed the name's last request.
 */
GW_API gw_status gw_iallreduce(gw_engine *engine, const char *name, const void *in, void *out,
                               size_t count, gw_dtype type, const char *options,
                               gw_request **request);

/** Complete a request: wait for it, free it, set it to NULL and return its result. NULL is done. */
GW_API gw_status gw_request_wait(gw_request **request);

/** Complete a request if that needs no waiting, and set @p done to whether it did. */
GW_API gw_status gw_request_test(gw_request **request, int *done);

/** How a collective is carried out. */
typedef struct gw_choice {
    const char *algo; /**< A value of the option `algo`, never "auto". */
    size_t chunk;     /**< In bytes of the tensor. */
    double seconds;   /**< Predicted, not measured. */
} gw_choice;

/** What gw_allreduce() chooses for these arguments on @p topology. Local; needs no MPI. */
GW_API gw_status gw_allreduce_choice(const gw_topology *topology, size_t count, gw_dtype type,
                                     const char *options, gw_choice *choice);

#endif
