/*
 * Who may stay connected to a worker. UCX takes any caller, and does not tell its sockets, so this
 * finds them among the process's own.
 */
#ifndef GW_TRANSPORT_UCX_DOOR_H
#define GW_TRANSPORT_UCX_DOOR_H

#include "base/array.h"
#include "base/error.h"

#include <netinet/in.h>

/* A TCP socket that listens or is connected. An end is a hash of an address and a port. */
typedef struct gw_socket {
    int descriptor;
    in_port_t port;
    uint64_t end, far_end; /* a listener has no far end, which is 0 */
} gw_socket;

typedef GW_ARRAY(gw_socket) gw_sockets;

/* A few ends, and then zeros. */
typedef struct gw_ends {
    uint64_t at[16];
} gw_ends;

typedef struct gw_door {
    gw_ends listeners;
    GW_ARRAY(uint64_t) callers; /* the ends that ranks with the job's key have vouched for */
} gw_door;

/* Of the whole process. The caller frees them, also after a failure. */
gw_status gw_sockets_list(gw_sockets *sockets);

/* The own ends of those that are connected to one of `listeners`. */
gw_ends gw_sockets_calling(const gw_sockets *sockets, const gw_ends *listeners);

/* The listeners of a new worker are not among the `earlier` sockets, and its address has their
 * ports. */
gw_status gw_door_find(gw_door *door, const gw_sockets *earlier, const void *worker, size_t bytes);

/* False if memory runs out. */
bool gw_door_admit(gw_door *door, const gw_ends *callers);

/* Drops the connections that were not admitted, and all that come later. */
gw_status gw_door_close(const gw_door *door);

#endif
