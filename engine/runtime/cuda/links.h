/* How the messages of a GPU's memory reach each peer. */
#ifndef GW_RUNTIME_CUDA_LINKS_H
#define GW_RUNTIME_CUDA_LINKS_H

#include "runtime/cuda/device.h"

/*
 * Whether the transport takes the memory of `device` in messages to and from `peer`. If not, the
 * caller stages them in pinned memory. Local and cheap. The answer never turns from true to false.
 *
 * Such a message has its `space` set, and may name any memory of that GPU, though that of
 * GW_MEMORY_SENDABLE goes fastest. No queued work may touch it when the message starts, and every
 * stream sees what has arrived when it ends. The peer's end may be any memory.
 */
bool gw_link_is_direct(const gw_comm *comm, const gw_device *device, int peer);

/* Whether the messages of this rank's `device` take the links that the routes count on. */
bool gw_has_direct_paths(const gw_comm *comm, const gw_device *device);

/* Collective, once the ranks know that one of them is on a GPU. Finds out whether all have them. */
gw_status gw_agree_on_links(gw_comm *comm, gw_status status, const gw_device *device,
                            double timeout, bool *linked);

#endif
