/* Finding the GPU of a buffer, and the life of its thread. */
#include "runtime/cuda/device.h"

#include "base/clock.h"
#include "comm/progress.h"
#include "cuda/driver.h"
#include "runtime/starpu/scheduler.h"
#include "runtime/starpu/startup.h"

#include <stdlib.h>
#include <string.h>

static const double IDLE_SECONDS = 3600;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GW_ARRAY(gw_device *) devices;

static bool is_healthy(const gw_device *device)
{
    return gw_cuda.finish(device->ordinal, device->idle) == GW_OK;
}

static void *serve(void *context)
{
    gw_device *device = context;
    double last_work = gw_now();

    /* StarPU aborts at a CUDA error, so it gets to start and end only on a GPU that works. */
    device->has_worker = gw_cuda.reside(device->ordinal) == GW_OK && is_healthy(device) &&
                         gw_starpu_adopt_gpu(device->ordinal, &device->wakeup);
    pthread_setname_np(pthread_self(), "gw-gpu");
    gw_wakeup_signal(&device->wakeup);

    for (;;) {
        const unsigned signals = device->wakeup.signals;
        const bool launched = gw_scheduler_launch_one();
        if (gw_fences_poll(device) || launched)
            last_work = gw_now();
        else if (device->watched != NULL)
            gw_pause(&device->wakeup, signals, gw_now() - last_work, true);
        else if (device->stopping)
            break;
        else
            gw_wakeup_sleep(&device->wakeup, signals, IDLE_SECONDS);
    }
    if (device->has_worker && is_healthy(device))
        gw_scheduler_leave_gpu();
    return NULL;
}

static void free_device(gw_device *device)
{
    for (size_t i = 0; i < device->spare_events.count; i++)
        gw_cuda.close_event(device->ordinal, device->spare_events.at[i]);
    free(device->spare_events.at);
    gw_allocator_return(&device->allocator, device->pages.pinned);
    gw_allocator_return(&device->allocator, device->pages.device);
    gw_allocator_close(&device->allocator);
    gw_cuda.close_stream(device->ordinal, device->utility);
    gw_cuda.close_stream(device->ordinal, device->idle);
    free(device);
}

/* If there is no room, batches take more launches. */
static gw_status open_pages(gw_device *device)
{
    gw_cuda_pages *pages = &device->pages;
    const size_t bytes = GW_CUDA_PAGES_BYTES;

    /* Not from the pool: a block that is kept outlives work that was given up on. */
    gw_status status =
        gw_allocator_take(&device->allocator, GW_MEMORY_SENDABLE, bytes, &pages->device);
    if (status == GW_OK)
        status = gw_allocator_take(&device->allocator, GW_MEMORY_PINNED, bytes, &pages->pinned);
    if (status != GW_OK)
        return status == GW_ERR_MEMORY ? GW_OK : status;
    return gw_device_copy(device, pages->device, memset(pages->pinned, 0, bytes), bytes);
}

static gw_status start(gw_device *device)
{
    GW_TRY(gw_cuda.open_stream(device->ordinal, &device->idle));
    GW_TRY(gw_cuda.open_stream(device->ordinal, &device->utility));

    gw_allocator_open(&device->allocator, device->ordinal, device->utility);
    GW_TRY(open_pages(device));
    gw_cuda.load_kernels(device->ordinal);
    GW_TRY(gw_thread_start(&device->thread, serve, device));
    /* Until the first signal it is not known who launches the kernels. */
    while (device->wakeup.signals == 0)
        gw_wakeup_sleep(&device->wakeup, 0, IDLE_SECONDS);
    return GW_OK;
}

static gw_status open_device(int ordinal)
{
    gw_device *device = gw_array_reserve(&devices, 1) ? malloc(sizeof *device) : NULL;
    if (device == NULL)
        return gw_fail_memory("a GPU's thread");

    *device = (gw_device){.ordinal = ordinal,
                          .space = {ordinal, gw_cuda.enter, gw_driver_restore, &device->allocator},
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .fresh_end = &device->fresh};
    const gw_status status = start(device);
    if (status == GW_OK)
        devices.at[devices.count++] = device;
    else
        free_device(device);
    return status;
}

gw_status gw_device_get(int ordinal, gw_device **device)
{
    if (gw_cuda.launchers == NULL)
        return gw_fail(GW_ERR_UNSUPPORTED,
                       "a buffer is on GPU %d, but this Gradweave was built without CUDA "
                       "(see ./run build --cuda)",
                       ordinal);
    size_t i = 0;

    pthread_mutex_lock(&lock);
    while (i < devices.count && devices.at[i]->ordinal != ordinal)
        i++;
    const gw_status status = i < devices.count ? GW_OK : open_device(ordinal);
    if (status == GW_OK)
        *device = devices.at[i];
    pthread_mutex_unlock(&lock);
    return status;
}

gw_status gw_device_locate(const void *pointer, gw_device **device)
{
    const gw_pointer_info where = gw_driver_locate(pointer);

    *device = NULL;
    if (where.gpu < 0 || (where.managed && gw_cuda.launchers == NULL))
        return GW_OK;
    return gw_device_get(where.gpu, device);
}

gw_status gw_device_refuse(const char *name, const void *pointer)
{
    const gw_pointer_info where = gw_driver_locate(pointer);

    if (where.gpu < 0 || where.managed)
        return GW_OK;
    return gw_fail(GW_ERR_UNSUPPORTED, "%s is on GPU %d, but this call takes host memory only",
                   name, where.gpu);
}

void gw_devices_close(void)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < devices.count; i++) {
        devices.at[i]->stopping = true;
        gw_wakeup_signal(&devices.at[i]->wakeup);
        pthread_join(devices.at[i]->thread, NULL);
        free_device(devices.at[i]);
    }
    free(devices.at);
    memset(&devices, 0, sizeof devices);
    pthread_mutex_unlock(&lock);
}

void gw_device_give_up(gw_device *device, gw_comm *comm)
{
    comm->gpu_work_stuck = true;
    device->allocator.stalled = true;
}

void gw_device_release(gw_device *device, const gw_comm *comm, void *memory)
{
    if (!comm->gpu_work_stuck)
        gw_allocator_return(&device->allocator, memory);
}

gw_status gw_device_copy(const gw_device *device, void *to, const void *from, size_t bytes)
{
    if (bytes == 0)
        return GW_OK;
    const gw_status status = gw_cuda.copy(device->ordinal, device->utility, to, from, bytes);
    return status == GW_OK ? gw_cuda.finish(device->ordinal, device->utility) : status;
}

gw_text gw_device_name(const gw_device *device)
{
    gw_text text = {0};

    if (device == NULL)
        gw_text_add(&text, "the host");
    else
        gw_text_add(&text, "GPU %d", device->ordinal);
    return text;
}

gw_status gw_residence_add(gw_residence *residence, const char *name, const void *pointer)
{
    gw_device *device = NULL;

    GW_TRY(gw_device_locate(pointer, &device));
    if (residence->first_name == NULL)
        *residence = (gw_residence){device, name};
    if (residence->device == device)
        return GW_OK;
    return gw_fail(GW_ERR_ARGUMENT,
                   "\"%.200s\" is on %s but \"%.200s\" is on %s; they must be on one device",
                   residence->first_name, gw_device_name(residence->device).chars, name,
                   gw_device_name(device).chars);
}
