/* What the device transport's messages share. */
#ifndef GW_TRANSPORT_DEVICE_STATE_H
#define GW_TRANSPORT_DEVICE_STATE_H

#include "base/option_table.h"
#include "transport/device/copies.h"
#include "transport/device/ipc.h"
#include "transport/device/nccl_rounds.h"

/* A set of gw_gpu_transport. */
typedef unsigned gw_ways;

#define GW_WAY(way) (1U << (way))

/* The first of `ways`, or staging. */
static inline gw_gpu_transport gw_best_way(gw_ways ways)
{
    return (gw_gpu_transport)__builtin_ctz(ways | GW_WAY(GW_GPU_TRANSPORT_STAGING));
}

typedef struct gw_device_transport {
    gw_transport base;
    gw_transport_ops ops;
    gw_transport *inner;
    int first_tag; /* lower ones are for the host's memory, and only they may be tried */

    /*
     * By peer. Both ranks of a pair are linked, by staging at least, before their first message, or
     * never. The other ways may change at any time; NCCL's needs `nccl`.
     */
    _Atomic gw_ways *ways;
    gw_nccl_rounds *_Atomic nccl;

    gw_copy_stream *streams;
    gw_ipc ipc;
    GW_ARRAY(struct gw_exchange *) exchanges; /* of the started messages, and then spare ones */
    size_t steps;
    gw_error fault;                                /* for the next test() */
    size_t received[GW_GPU_TRANSPORT_STAGING + 1]; /* messages into a GPU, by way */
} gw_device_transport;

#endif
