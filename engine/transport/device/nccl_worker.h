/*
 * A thread that owns a non-blocking NCCL communicator, and runs one group at a time on it.
 *
 * NCCL keeps a group in progress in the state of the thread that began it, and even its abort may
 * block. The thread also aborts a kernel whose peer stays away while no other thread is looking,
 * since the application would hang in its next wait for the GPU.
 */
#ifndef GW_TRANSPORT_DEVICE_NCCL_WORKER_H
#define GW_TRANSPORT_DEVICE_NCCL_WORKER_H

#include "base/array.h"
#include "cuda/nccl.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

typedef struct gw_nccl_member {
    gw_nccl_id id;
    int gpu, rank, size;
    double join_timeout, timeout;
} gw_nccl_member;

typedef struct gw_nccl_operation {
    bool is_send;
    int peer, tag;
    void *data;
    size_t bytes;
} gw_nccl_operation;

typedef struct gw_nccl_worker {
    gw_nccl_member member;
    atomic_bool is_busy; /* joining, or with a group; the next two are then the thread's */
    GW_ARRAY(gw_nccl_operation) group;
    gw_error failure; /* is final */

    pthread_t thread;
    sem_t wakeup;
    atomic_bool stopping;
    bool has_stopped;
    gw_nccl_comm comm;
    gw_stream stream;
    gw_event event;
} gw_nccl_worker;

/* It starts busy. NCCL must be loaded. */
gw_status gw_nccl_worker_open(const gw_nccl_member *member, gw_nccl_worker **worker);

/* Runs `group`. The worker must be neither busy nor failed. */
void gw_nccl_worker_run(gw_nccl_worker *worker);

/* Aborts the communicator. Returns whether that has ended within `seconds`. */
bool gw_nccl_worker_stop(gw_nccl_worker *worker, double seconds);

/* Stops it, and frees it unless that takes too long. `worker` may be NULL. */
void gw_nccl_worker_close(gw_nccl_worker *worker, double seconds);

#endif
