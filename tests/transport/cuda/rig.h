/* The device transport of an engine, behind a transport that puts host messages on the GPU. */
#ifndef GW_TESTS_TRANSPORT_CUDA_RIG_H
#define GW_TESTS_TRANSPORT_CUDA_RIG_H

#include "runtime/cuda/links.h"
#include "tests/support/harness.h"
#include "tests/transport/conformance.h"
#include "transport/device/device_transport.h"

typedef enum memory_kind {
    SENDABLE,
    APPLICATIONS, /* of cudaMalloc() */
    POOLED,
    MANAGED,
    HOST,
    ANY_MEMORY /* drawn for each message */
} memory_kind;

typedef struct rig {
    gw_transport base; /* Closing it destroys the engine. */
    gw_engine *engine;
    gw_comm *comm;
    gw_device *device;
    gw_device_transport *tested;

    memory_kind memory;
    bool starts_early; /* a planted fault: before the data's copy to the GPU is done */
    gw_stream early;
    rng random;
    GW_ARRAY(struct copy_on_gpu *) messages; /* that have ever started */
} rig;

/* Collective. An engine with these options, whose ranks have agreed on their GPUs. */
rig *rig_open(const char *options, memory_kind memory);

/* Leaves only `way` and staging open, where it is. Returns whether it links the previous rank. */
bool rig_keep_only(const rig *r, gw_gpu_transport way);

/* Each rank sends to the next, with `*status` for an error. Returns whether its own came right. */
bool rig_pass_around(rig *r, gw_status *status);

/* Each program has its own: this rank's GPU, and whether a way may be missing. */
int own_gpu(void);
extern const bool HAS_ALL_WAYS;

/* The suite over each way. Returns how many cases failed. */
int test_ways(void);

#endif
