/* Order between streams, and between a stream and the host, by events alone. */
#include "base/clock.h"
#include "comm/progress.h"
#include "runtime/cuda/device.h"

#include <gradweave/cuda.h>

/* After a timeout, enough for a GPU that was not its cause to end what it has. */
static const double GRACE_SECONDS = 0.1;

static _Thread_local gw_stream callers_stream;

void gw_cuda_set_stream(struct CUstream_st *stream)
{
    callers_stream = stream;
}

gw_stream gw_callers_stream(void)
{
    return callers_stream;
}

/* NULL if there is none to spare. */
static gw_event take_event(gw_device *device)
{
    pthread_mutex_lock(&device->lock);
    gw_event event = device->spare_events.count > 0
                         ? device->spare_events.at[--device->spare_events.count]
                         : NULL;
    pthread_mutex_unlock(&device->lock);
    return event;
}

static void return_event(gw_device *device, gw_event event)
{
    pthread_mutex_lock(&device->lock);
    const bool kept = event == NULL || gw_array_push(&device->spare_events, event);
    pthread_mutex_unlock(&device->lock);
    if (!kept)
        gw_cuda.close_event(device->ordinal, event);
}

gw_status gw_device_check_stream(gw_device *device)
{
    if (device == NULL)
        return GW_OK;
    gw_event event = take_event(device);
    const gw_status status = gw_cuda.record(device->ordinal, callers_stream, &event);

    return_event(device, event);
    if (status == GW_OK)
        return GW_OK;
    return gw_fail(status, "the caller's stream cannot be followed: %s", gw_last_error());
}

gw_status gw_device_follow(gw_device *device, gw_stream stream, gw_stream leader)
{
    gw_event event = take_event(device);
    gw_status status = gw_cuda.record(device->ordinal, leader, &event);

    /* The wait is for this recording, whatever the event is used for next. */
    if (status == GW_OK)
        status = gw_cuda.follow(device->ordinal, stream, event);
    return_event(device, event);
    return status;
}

void gw_fence_raise(gw_fence *fence, gw_device *device, gw_stream stream)
{
    fence->stream = stream;
    fence->event = take_event(device);
    fence->since = gw_now();
    fence->next = NULL;
    const gw_status status = gw_cuda.record(device->ordinal, stream, &fence->event);
    if (status != GW_OK) {
        gw_device_give_up(device, fence->comm);
        gw_comm_abort_async(fence->comm, status);
        return_event(device, fence->event);
        fence->event = NULL;
    }

    fence->comm->fences++;
    pthread_mutex_lock(&device->lock);
    *device->fresh_end = fence;
    device->fresh_end = &fence->next;
    pthread_mutex_unlock(&device->lock);
    gw_wakeup_signal(&device->wakeup);
}

/* A failed comm still waits for its kernels, which write the caller's buffers, but not for ever. */
static bool gives_up(gw_device *device, gw_comm *comm, double since, double timeout)
{
    if (!comm->failed)
        return false;
    const double patience = comm->failure.status == GW_ERR_TIMEOUT ? GRACE_SECONDS : timeout;
    if (!comm->gpu_work_stuck && gw_now() - since <= patience)
        return false;
    gw_device_give_up(device, comm);
    return true;
}

static gw_status poll_event(gw_device *device, gw_comm *comm, gw_event event, double timeout)
{
    const double start = gw_now();

    for (;;) {
        const unsigned signals = device->wakeup.signals;
        bool passed = false;
        const gw_status status = gw_cuda.query(device->ordinal, event, &passed);
        if (passed)
            return status;
        if (gw_now() - start > timeout)
            gw_comm_abort_async(comm, gw_fail(GW_ERR_TIMEOUT,
                                              "timed out after %g s, with work still queued on "
                                              "the GPU or on the caller's stream",
                                              timeout));
        if (gives_up(device, comm, start, timeout))
            return gw_error_raise(&comm->failure);
        gw_pause(&device->wakeup, signals, gw_now() - start, true);
    }
}

gw_status gw_device_await(gw_device *device, gw_comm *comm, gw_stream stream, double timeout)
{
    gw_event event = take_event(device);
    gw_status status = gw_cuda.record(device->ordinal, stream, &event);

    if (status == GW_OK)
        status = poll_event(device, comm, event, timeout);
    else
        gw_device_give_up(device, comm);
    return_event(device, event);
    return status;
}

static bool has_passed(const gw_device *device, const gw_fence *fence)
{
    bool passed = true;
    const gw_status status =
        fence->event != NULL ? gw_cuda.query(device->ordinal, fence->event, &passed) : GW_OK;

    if (status != GW_OK)
        gw_comm_abort_async(fence->comm, status);
    return passed;
}

static void watch_fresh(gw_device *device)
{
    gw_fence **end = &device->watched;

    while (*end != NULL)
        end = &(*end)->next;
    pthread_mutex_lock(&device->lock);
    *end = device->fresh;
    device->fresh = NULL;
    device->fresh_end = &device->fresh;
    pthread_mutex_unlock(&device->lock);
}

/* cudaStreamPerThread, whose number is CUDA's ABI, names another stream on each thread. */
static bool share_stream(const gw_fence *a, const gw_fence *b)
{
    const uintptr_t per_thread = 2;
    return a->stream == b->stream && (uintptr_t)a->stream != per_thread;
}

bool gw_fences_poll(gw_device *device)
{
    const gw_fence *blocked = NULL; /* so are those behind it in its stream */
    bool any = false;

    watch_fresh(device);
    for (gw_fence **link = &device->watched, *fence; (fence = *link) != NULL;) {
        const bool is_behind = blocked != NULL && share_stream(blocked, fence);
        if ((is_behind || !has_passed(device, fence)) &&
            !gives_up(device, fence->comm, fence->since, fence->timeout)) {
            blocked = fence;
            link = &fence->next;
            continue;
        }
        *link = fence->next;
        return_event(device, fence->event);
        fence->comm->fences--;
        fence->comm->activity++;
        fence->passed(fence->context);
        any = true;
    }
    return any;
}
