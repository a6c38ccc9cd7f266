/* Engines whose ranks find each other through a key-value store, and need no MPI. */
#ifndef GRADWEAVE_RENDEZVOUS_H
#define GRADWEAVE_RENDEZVOUS_H

#include <gradweave/core.h>

/** A rank's place in its job, and a store that the job's ranks, and nobody else, can use. */
typedef struct gw_rendezvous {
    int rank, size; /**< At most 8,192 ranks. */

    /** Stores a value, in place of any earlier one. Returns 0, or -1 on failure. */
    int (*set)(void *context, const char *key, const void *value, size_t bytes);
    /** Never waits. Returns 1 with a value of that size, 0 if there is none, or -1 on failure. */
    int (*get)(void *context, const char *key, void *value, size_t bytes);
    void *context;

    /** Between hosts, the rank listens only on this interface, such as "eth0". May be NULL. */
    const char *interface;
    /** Else on the one that leads to this host of the job, such as the store's. NULL is this one.
     */
    const char *host;

    /** Seconds for the other ranks to come, or 0 for the engine's `timeout`. */
    double timeout;
} gw_rendezvous;

/**
 * Make an engine of the ranks that meet at @p rendezvous. Its messages go over UCX.
 *
 * Collective. The store is used only during the call, by the calling thread. What earlier engines
 * or an earlier run have left in it does no harm, but ranks that meet at one time for different
 * engines need different stores, or prefixes.
 *
 * @param options      As for gw_engine_create().
 * @param[out] engine  NULL on failure.
 *
 * @retval GW_ERR_TIMEOUT      Some ranks have not come. The error names them.
 * @retval GW_ERR_NETWORK      The store has failed, or a rank cannot listen or be reached.
 * @retval GW_ERR_UNSUPPORTED  The library was built without UCX, or cannot load it.
 */
GW_API gw_status gw_engine_join(const gw_rendezvous *rendezvous, const char *options,
                                gw_engine **engine);

#endif
