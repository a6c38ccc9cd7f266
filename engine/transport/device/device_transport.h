/*
 * A transport that takes the memory of GPUs, around one for the host's memory, which carries its
 * handshakes. Each message goes the first way that is open to both its ends:
 *
 *   ipc      the receiver maps the sender's memory and copies from it
 *   nccl     ncclSend() and ncclRecv()
 *   mpi      the inner transport gets the device pointers
 *   staging  the inner transport gets host memory, and an end on a GPU copies to or from it
 *
 * Neither end knows where the other's memory is, so between linked ranks host messages are
 * announced too. They wait for no answer.
 */
#ifndef GW_TRANSPORT_DEVICE_DEVICE_TRANSPORT_H
#define GW_TRANSPORT_DEVICE_DEVICE_TRANSPORT_H

#include "transport/device/state.h"

/* With no message started. The result owns `inner`, and has no links. NULL if memory runs out. */
gw_device_transport *gw_device_transport_open(gw_transport *inner, int first_tag);

#endif
