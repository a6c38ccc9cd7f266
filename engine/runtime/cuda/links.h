/* How the messages of a GPU's memory reach each peer. */
#ifndef GW_RUNTIME_CUDA_LINKS_H
#define GW_RUNTIME_CUDA_LINKS_H

#include "base/text.h"
#include "runtime/cuda/device.h"

typedef struct gw_links gw_links;

/*
 * Whether the transport takes the memory of `device` in messages to and from `peer`. If not, the
 * caller stages them in pinned memory. Local and cheap. The answer never turns from true to false.
 *
 * Such a message has `space` and `may_go_direct` set, and may name any memory of that GPU, though
 * that of GW_MEMORY_SENDABLE goes fastest. No queued work may touch it when the message starts, and
 * every stream sees what has arrived when it ends. The peer's end may be any memory.
 */
bool gw_link_is_direct(const gw_comm *comm, const gw_device *device, int peer);

/* Whether that peer reads messages in place, so that only GW_MEMORY_SENDABLE spares them a copy. */
bool gw_link_is_mapped(const gw_comm *comm, int peer);

/* Whether the messages of this rank's `device` take the links that the routes count on. */
bool gw_has_direct_paths(const gw_comm *comm, const gw_device *device);

/* The way that messages to `peer` try first. Adds to `why` the reason that it is no better one. */
gw_gpu_transport gw_link_explain(const gw_comm *comm, int peer, gw_text *why);

/*
 * Collective, once the ranks know that one of them is on a GPU. Opens the links that depend on
 * which GPU each has, and finds out whether all have direct paths.
 */
gw_status gw_agree_on_links(gw_comm *comm, gw_status status, const gw_device *device,
                            double timeout, bool *linked);

/* Whether any rank has come to that with a GPU. The same on all ranks. */
bool gw_links_are_agreed(const gw_comm *comm);

/* Local. Whether this rank could have a direct link. */
bool gw_links_are_possible(const gw_comm *comm);

/* Collective, if any rank could, and with no transfer under way. Wraps the comm's transport. */
gw_status gw_links_open(gw_comm *comm);

/* With no plan left, and before the comm's last negotiation, after which peers free what they lent.
 */
void gw_links_leave(const gw_comm *comm);

void gw_links_free(const gw_comm *comm);

#endif
