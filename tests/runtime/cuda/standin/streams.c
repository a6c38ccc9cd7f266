/* Streams and events. Work runs as late as CUDA's rules allow, on the thread that asks about it. */
#include "base/clock.h"
#include "tests/runtime/cuda/standin/state.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The moment at which a stream has done that many operations. */
typedef struct point {
    cudaStream_t stream;
    uint64_t done;
} point;

typedef struct operation {
    point after;
    double not_before;
    unsigned mendings; /* that it waits for */
    void (*run)(void *arguments);
    bool (*step)(void *arguments); /* in place of `run` */
    bool is_kernel;
    void *arguments;
    struct operation *next;
} operation;

/* Never freed: events may still point into a stream that has been destroyed. */
struct CUstream_st {
    int gpu;
    bool destroyed;
    operation *first, *last;
    uint64_t queued, done;
    cudaStream_t next;
};

struct CUevent_st {
    int gpu;
    point at;
    bool asked;
    bool timed;
    double passed_at;
    cudaEvent_t next;
};

typedef struct bytes_job {
    void *to;
    const void *from; /* NULL to fill with `value` */
    size_t bytes;
    int value;
} bytes_job;

typedef struct host_job {
    cudaHostFn_t function;
    void *data;
} host_job;

static struct CUstream_st defaults[STANDIN_GPUS] = {{0, .next = &defaults[1]}, {1}};
static cudaStream_t streams = defaults;
static _Thread_local cudaStream_t threads_own[STANDIN_GPUS];

/* Those of a GPU that has faulted cannot be destroyed, and are no leak. */
static cudaEvent_t events;

static cudaStream_t add_stream(int gpu)
{
    cudaStream_t stream = allocate(sizeof *stream);

    *stream = (struct CUstream_st){.gpu = gpu, .next = streams};
    return streams = stream;
}

static cudaStream_t resolve(cudaStream_t stream, int gpu)
{
    if (stream == NULL || stream == cudaStreamLegacy)
        return &defaults[gpu];
    if (stream == cudaStreamPerThread)
        return threads_own[gpu] != NULL ? threads_own[gpu] : (threads_own[gpu] = add_stream(gpu));
    if (stream->destroyed)
        die("a stream was used after its destruction");
    return stream;
}

static point end_of(cudaStream_t stream)
{
    return (point){stream, stream->queued};
}

/* Runs what `goal` depends on. False if some of that has to wait. */
static bool reach(point goal) /* NOLINT(misc-no-recursion): streams wait for streams. */
{
    cudaStream_t stream = goal.stream;

    while (stream != NULL && stream->done < goal.done) {
        operation *op = stream->first;
        if (!reach(op->after) || gw_now() < op->not_before || mendings < op->mendings)
            return false;
        if (op->is_kernel)
            expose(stream->gpu, true);
        if (op->run != NULL && faults[stream->gpu] == cudaSuccess)
            op->run(op->arguments);
        const bool waits =
            op->step != NULL && faults[stream->gpu] == cudaSuccess && !op->step(op->arguments);
        if (op->is_kernel)
            expose(stream->gpu, false);
        if (waits)
            return false;
        stream->first = op->next;
        stream->done++;
        free(op->arguments);
        free(op);
    }
    return true;
}

static void await(point goal)
{
    while (!reach(goal)) {
        unlock();
        usleep(200);
        lock();
    }
}

void drain(int gpu)
{
    for (cudaStream_t stream = streams; stream != NULL; stream = stream->next)
        if (stream->gpu == gpu)
            await(end_of(stream));
}

static void push(cudaStream_t stream, operation head, const void *arguments, size_t bytes)
{
    operation *op = allocate(sizeof *op);

    *op = head;
    if (bytes > 0)
        op->arguments = memcpy(allocate(bytes), arguments, bytes);
    *(stream->first != NULL ? &stream->last->next : &stream->first) = op;
    stream->last = op;
    stream->queued++;
}

static bool is_picked_to_fail(void)
{
    return settings.failing_call > 0 && --settings.failing_call == 0;
}

/* Kernels */

static int launch(cudaStream_t stream, operation kernel, const void *arguments, size_t bytes)
{
    const int gpu = enter();

    stream = resolve(stream, gpu);
    if (stream->gpu != gpu)
        return leave(gpu, cudaErrorInvalidResourceHandle);
    if (is_picked_to_fail())
        return leave(gpu, cudaErrorLaunchOutOfResources);
    if (settings.skips_kernels)
        kernel.run = NULL;
    push(stream, kernel, arguments, bytes);
    counts.launches += kernel.step == NULL;
    return leave(gpu, cudaSuccess);
}

int standin_launch(cudaStream_t stream, void (*kernel)(void *), const void *arguments, size_t bytes)
{
    return launch(stream, (operation){.run = kernel, .is_kernel = true}, arguments, bytes);
}

int standin_launch_waiting(cudaStream_t stream, bool (*step)(void *), const void *arguments,
                           size_t bytes)
{
    return launch(stream, (operation){.step = step, .is_kernel = true}, arguments, bytes);
}

static void call_host(void *arguments)
{
    const host_job *job = arguments;
    job->function(job->data);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData)
{
    const host_job job = {fn, userData};

    stream = resolve(stream, enter());
    push(stream, (operation){.run = call_host}, &job, sizeof job);
    return leave(stream->gpu, cudaSuccess);
}

size_t standin_queued(cudaStream_t stream)
{
    const size_t queued = resolve(stream, enter())->queued;

    unlock();
    return queued;
}

void standin_hold(cudaStream_t stream, double seconds)
{
    push(resolve(stream, enter()), (operation){.not_before = gw_now() + seconds}, NULL, 0);
    unlock();
}

void standin_stall(cudaStream_t stream)
{
    stream = resolve(stream, enter());
    push(stream, (operation){.mendings = mendings + 1}, NULL, 0);
    unlock();
}

static void fault(void *gpu)
{
    faults[*(int *)gpu] = cudaErrorIllegalAddress;
}

void standin_queue_fault(cudaStream_t stream)
{
    stream = resolve(stream, enter());
    push(stream, (operation){.run = fault}, &stream->gpu, sizeof stream->gpu);
    unlock();
}

/* Copies */

static void move_bytes(void *arguments)
{
    const bytes_job *job = arguments;

    if (place_of(job->to, job->bytes) == STRAY || place_of(job->from, job->bytes) == STRAY)
        die("memory was freed before a copy that used it");
    if (job->from != NULL &&
        !(settings.peers_read_zeros && find_mapped(job->from, 1, &(int){0}) != NULL))
        memcpy(reachable(job->to), reachable(job->from), job->bytes);
    else
        memset(reachable(job->to), job->value, job->bytes);
}

static cudaError_t queue_bytes(cudaStream_t stream, bytes_job job)
{
    const int current = enter();
    const int to = place_of(job.to, job.bytes);
    const int from = job.from != NULL ? place_of(job.from, job.bytes) : to;

    stream = resolve(stream, current);
    if (to == STRAY || from == STRAY)
        die("a copy passes the end of an allocation");
    if (to >= 0 && from >= 0 && to != from && (is_pooled(job.to) || is_pooled(job.from)))
        return leave(stream->gpu, cudaErrorInvalidValue);
    if (is_picked_to_fail())
        return leave(stream->gpu, cudaErrorUnknown);
    counts.copies++;
    counts.bytes_to_host += from >= 0 && to < 0 ? job.bytes : 0;
    counts.bytes_from_host += from < 0 && to >= 0 ? job.bytes : 0;
    push(stream, (operation){.run = move_bytes}, &job, sizeof job);
    if (from == PAGEABLE || to == PAGEABLE) {
        counts.pageable_copies++;
        counts.host_waits++;
        await(end_of(stream));
    }
    return leave(stream->gpu, cudaSuccess);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    (void)kind;
    return queue_bytes(stream, (bytes_job){dst, src, count});
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    return queue_bytes(stream, (bytes_job){devPtr, NULL, count, value});
}

/* Streams */

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = 0;
    *greatestPriority = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags)
{
    const int gpu = enter();

    if (flags != cudaStreamNonBlocking)
        die("a blocking stream waits for the application's default stream");
    if (faults[gpu] != cudaSuccess)
        return leave(gpu, cudaSuccess);
    *pStream = add_stream(gpu);
    counts.streams++;
    return leave(gpu, cudaSuccess);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned int flags, int priority)
{
    (void)priority;
    return cudaStreamCreateWithFlags(pStream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    resolve(stream, enter())->destroyed = true;
    counts.streams--;
    return leave(stream->gpu, cudaSuccess);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    stream = resolve(stream, enter());
    if (ruins_capture())
        return leave(stream->gpu, cudaErrorStreamCaptureUnsupported);
    /* StarPU's worker does this after each task to a stream of its own, which never has work. */
    counts.host_waits += stream->queued > 0;
    await(end_of(stream));
    return leave(stream->gpu, cudaSuccess);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *pCaptureStatus)
{
    stream = resolve(stream, enter());
    *pCaptureStatus =
        is_capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return leave(stream->gpu, cudaSuccess);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags)
{
    (void)flags;
    stream = resolve(stream, enter());
    if (!settings.drops_waits)
        push(stream, (operation){.after = event->at}, NULL, 0);
    return leave(stream->gpu, cudaSuccess);
}

/* Events */

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags)
{
    const int gpu = enter();

    if (faults[gpu] != cudaSuccess)
        return leave(gpu, cudaSuccess);
    *event = allocate(sizeof **event);
    **event =
        (struct CUevent_st){gpu, .timed = (flags & cudaEventDisableTiming) == 0, .next = events};
    events = *event;
    counts.events++;
    return leave(gpu, cudaSuccess);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    lock();
    const int gpu = event->gpu;
    if (event->timed)
        await(event->at); /* its stamp points to it */
    cudaEvent_t *link = &events;
    while (*link != event)
        link = &(*link)->next;
    *link = event->next;
    free(event);
    counts.events--;
    return leave(gpu, cudaSuccess);
}

static void stamp(void *event)
{
    (*(cudaEvent_t *)event)->passed_at = gw_now();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    stream = resolve(stream, enter());
    if (stream->gpu != event->gpu)
        return leave(event->gpu, cudaErrorInvalidResourceHandle);
    if (event->timed)
        push(stream, (operation){.run = stamp}, &event, sizeof(cudaEvent_t));
    *event =
        (struct CUevent_st){event->gpu, end_of(stream), .timed = event->timed, .next = event->next};
    return leave(event->gpu, cudaSuccess);
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    lock();
    if (!start->timed || !end->timed || start->at.stream == NULL || end->at.stream == NULL)
        return leave(end->gpu, cudaErrorInvalidResourceHandle);
    if (start->passed_at == 0 || end->passed_at == 0)
        return leave(end->gpu, cudaErrorNotReady);
    *ms = (float)(1e3 * (end->passed_at - start->passed_at));
    return leave(end->gpu, cudaSuccess);
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    lock();
    if (ruins_capture())
        return leave(event->gpu, cudaErrorStreamCaptureUnsupported);
    /* The first answer is always no, so that nobody gets by with asking once. */
    const bool passed = settings.events_pass_early || (event->asked && reach(event->at));
    counts.host_waits += !event->asked;
    event->asked = true;
    counts.queries++;
    return leave(event->gpu, passed ? cudaSuccess : cudaErrorNotReady);
}
