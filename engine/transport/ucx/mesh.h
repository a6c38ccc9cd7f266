/*
 * A UCX worker with a connection to each rank of a job.
 *
 * Ranks greet each other three times, always with the job's key. A hello tells where the rank
 * listens. It then vouches for its connections, so that the peer can drop all others. At its end it
 * says goodbye, so a connection that breaks without that means a dead peer.
 */
#ifndef GW_TRANSPORT_UCX_MESH_H
#define GW_TRANSPORT_UCX_MESH_H

#include "transport/ucx/door.h"
#include "transport/ucx/library.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct gw_job_key {
    uint64_t words[2];
} gw_job_key;

typedef enum gw_greeting {
    GW_SILENT,
    GW_HELLO,
    GW_VOUCHED,
    GW_GOODBYE
} gw_greeting;

typedef struct gw_peer {
    ucp_ep_h endpoint;
    gw_greeting heard; /* the latest */
    gw_ends listeners;
    double broken_at; /* 0 while the connection holds */
} gw_peer;

typedef struct gw_mesh {
    pthread_mutex_t lock; /* of the worker and the peers, once the mesh is shared */
    atomic_int references;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *address;
    size_t address_bytes;
    gw_door door;

    gw_job_key key;
    int rank, size;
    gw_peer *peers;
    int unsent;     /* copies that UCX still holds */
    size_t started; /* messages, of all groups */
    void *flush;
    double timeout;
} gw_mesh;

/* Starts to listen on `interface`, as a rank of the job that has `key`. */
gw_status gw_mesh_create(const char *interface, gw_job_key key, int rank, int size, double timeout,
                         gw_mesh **mesh);

/* Connects to the peer whose mesh has `address`, and greets it. */
gw_status gw_mesh_call(gw_mesh *mesh, int peer, const void *address);

/* Waits for all peers, and closes the door. `*silent` is one that has failed to answer, or -1. */
gw_status gw_mesh_complete(gw_mesh *mesh, int *silent);

/* Returns whether anything has happened. */
bool gw_mesh_progress(gw_mesh *mesh);

/* Whether the sockets have taken all that was sent. UCX may end a send before that. */
bool gw_mesh_is_flushed(gw_mesh *mesh);

/* Sends a copy of a small message, as best it can. */
void gw_mesh_post(gw_mesh *mesh, int peer, ucp_tag_t tag, const void *data, size_t bytes);

void gw_peer_break(gw_peer *peer);

/* Whether the peer has ended without a goodbye, and all that it has sent has arrived. */
bool gw_peer_is_lost(const gw_peer *peer);

/* The last release ends the connections. Unless it is `in_order`, peers take this rank for lost. */
void gw_mesh_release(gw_mesh *mesh, bool in_order);

#endif
