/*
 * A GPU that this process uses. Wherever a `gw_device *` is NULL, it means the host.
 *
 * Each has one thread, which drives StarPU's worker for it and watches its fences. A device opens
 * when a buffer is first found on it, and closes with the session.
 */
#ifndef GW_RUNTIME_CUDA_DEVICE_H
#define GW_RUNTIME_CUDA_DEVICE_H

#include "codelets/cuda/launchers.h"
#include "comm/comm.h"
#include "comm/wakeup.h"
#include "cuda/allocator.h"

/* A point in a stream. Once the GPU has passed it, `passed` runs on the device's thread. */
typedef struct gw_fence {
    gw_comm *comm; /* which a CUDA error fails; `passed` runs then too */
    void (*passed)(void *context);
    void *context;
    double timeout; /* after which a comm that has failed gives up on it */

    gw_stream stream;
    gw_event event;
    double since;
    struct gw_fence *next;
} gw_fence;

typedef struct gw_device {
    int ordinal;
    gw_address_space space;
    /* These are never made to wait, so that no plan holds up another's copies. */
    gw_stream idle;    /* has no work, so waiting for it only reports a fault */
    gw_stream utility; /* for allocations, and copies that the host waits for */
    gw_allocator allocator;
    gw_cuda_pages pages;

    pthread_t thread;
    gw_wakeup wakeup;
    atomic_bool stopping;
    atomic_bool has_worker; /* the thread is StarPU's worker for this GPU */

    pthread_mutex_t lock;
    gw_fence *fresh, **fresh_end; /* fences that the thread has not seen */
    GW_ARRAY(gw_event) spare_events;
    gw_fence *watched; /* the thread's own */
} gw_device;

/* device.c. Only a member of the session may get a device. */

gw_status gw_device_get(int ordinal, gw_device **device);

/* The device whose memory holds `pointer`. */
gw_status gw_device_locate(const void *pointer, gw_device **device);

/* Fails unless the host can reach `pointer`, which the error calls `name`. */
gw_status gw_device_refuse(const char *name, const void *pointer);

void gw_devices_close(void);

/* Says that the comm has work on the GPU whose end will never be known. */
void gw_device_give_up(gw_device *device, gw_comm *comm);

/* Frees what the device's allocator gave, unless work that was given up on may still use it. */
void gw_device_release(gw_device *device, const gw_comm *comm, void *memory);

/* Blocks, but follows no stream. Either side may be pageable. */
gw_status gw_device_copy(const gw_device *device, void *to, const void *from, size_t bytes);

/* "the host" or "GPU 1". */
gw_text gw_device_name(const gw_device *device);

/* The memory that several buffers must share. Zeroed, it has seen none. */
typedef struct gw_residence {
    gw_device *device;
    const char *first_name; /* the name of the first buffer */
} gw_residence;

/* Fails if `pointer` is elsewhere than the earlier ones. */
gw_status gw_residence_add(gw_residence *residence, const char *name, const void *pointer);

/* fence.c */

/* The stream that this thread has named with gw_cuda_set_stream(). */
gw_stream gw_callers_stream(void);

/* Fails unless work on the device can be ordered after the caller's stream. */
gw_status gw_device_check_stream(gw_device *device);

/* Makes what `stream` gets from now on wait for what `leader` has got so far. */
gw_status gw_device_follow(gw_device *device, gw_stream stream, gw_stream leader);

/* Waits for what `stream` has got so far. If that takes longer than `timeout`, the comm fails. */
gw_status gw_device_await(gw_device *device, gw_comm *comm, gw_stream stream, double timeout);

/* From any thread. The fence, whose first four fields are set, must live until it has passed. */
void gw_fence_raise(gw_fence *fence, gw_device *device, gw_stream stream);

/* On the device's thread. Returns whether any fence has passed. */
bool gw_fences_poll(gw_device *device);

#endif
