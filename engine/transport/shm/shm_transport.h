/*
 * A transport that reaches the ranks of its host through shared memory, and leaves all else to the
 * transport that it wraps: other ranks, those whose memory it cannot map, notices, and messages
 * between GPUs.
 */
#ifndef GW_TRANSPORT_SHM_SHM_TRANSPORT_H
#define GW_TRANSPORT_SHM_SHM_TRANSPORT_H

#include "transport/shm/region.h"
#include "transport/transport.h"

typedef struct gw_shm gw_shm;

/*
 * Local. `host` lists this rank and its neighbours, in the same order on each of them. Sets the
 * `address` that they need. If the system refuses, that is zeroed, and the result is NULL.
 */
gw_shm *gw_shm_create(gw_transport *inner, const int *host, int count, gw_region_address *address);

/* Local. Maps a neighbour's region, if it can. `place` is in the host's list. */
void gw_shm_map(gw_shm *shm, int place, gw_region_address address);

/*
 * Once all neighbours have mapped, and with no message started. Returns the transport to go on
 * with, which now owns `inner`, or is `inner` if no neighbour is in reach.
 */
gw_transport *gw_shm_open(gw_shm *shm);

/* In place of gw_shm_open(). */
void gw_shm_destroy(gw_shm *shm);

#endif
