/* Checking each of the GPU's kernels against the CPU's, and timing it beside a copy. */
#include "base/array.h"
#include "base/dtype.h"
#include "cli/bench.h"
#include "cli/kernel_cases.h"
#include "cli/table_cases.h"
#include "cli/workload.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    WINDOW = 16 << 20 /* bytes that are compared at a time */
};

typedef enum moment {
    BEFORE_COPY,
    BEFORE_KERNEL,
    AFTER_KERNEL,
    MOMENTS
} moment;

/* Between two cases, the host's arrays and the GPU's hold the same bits. */
typedef struct rig {
    cli_sweep *sweep;
    const cli_gpu *gpu;
    bool prose;
    size_t bytes[CLI_ARRAYS], workspace_bytes; /* the most of any case */
    char *host[CLI_ARRAYS], *device[CLI_ARRAYS];
    void *copied; /* on the GPU: where the rival copy goes */
    void *window; /* pinned */
    gw_cuda_queue queue;
    gw_cuda_pages pages;
    gw_event timers[MOMENTS];
    double *copy_times, *kernel_times;
} rig;

typedef gw_status visitor(rig *r, const cli_case *c);

/* The cases like `c`, from its kernel up to `end`. */
static gw_status visit_kernels(rig *r, visitor *visit, cli_case c, cli_kernel end)
{
    for (; c.kernel < end; c.kernel++)
        if (cli_case_exists(&c))
            GW_TRY(visit(r, &c));
    return GW_OK;
}

static gw_status visit_cases(rig *r, visitor *visit)
{
    const cli_sweep *sweep = r->sweep;
    const cli_case plain = {0, sweep->type, sweep->kernel_count};
    const cli_case table = {CLI_TABLE_SPLIT, plain.type, cli_table_keys(plain.count)};

    GW_TRY(visit_kernels(r, visit, plain, CLI_ENCODE));
    for (size_t i = sweep->codecs.at[0] == GW_CODEC_NONE; i < sweep->codecs.count; i++) {
        gw_options options = sweep->parsed;
        options.codec = (gw_codec_id)sweep->codecs.at[i];
        const gw_codec codec = gw_codec_make(&options, plain.type);
        const cli_case coded = {CLI_ENCODE, plain.type, plain.count, &codec,
                                gw_codec_keeps_residuals(&options) ||
                                    gw_codec_keeps_errors(&options)};
        GW_TRY(visit_kernels(r, visit, coded, CLI_TABLE_SPLIT));
    }
    return visit_kernels(r, visit, table, CLI_KERNELS);
}

static size_t tensor_bytes(const rig *r)
{
    return r->sweep->kernel_count * gw_dtype_size(r->sweep->type);
}

static gw_status push(const rig *r, cli_array array, size_t bytes)
{
    return cli_gpu_copy(r->gpu, r->device[array], r->host[array], bytes);
}

static gw_status note_sizes(rig *r, const cli_case *c)
{
    const size_t workspace_bytes = cli_case_workspace(c, &r->queue);

    for (cli_array array = 0; array < CLI_ARRAYS; array++)
        r->bytes[array] = GW_MAX(r->bytes[array], cli_case_bytes(c, array));
    r->workspace_bytes = GW_MAX(r->workspace_bytes, workspace_bytes);
    return GW_OK;
}

static gw_status open_array(rig *r, cli_array array)
{
    const size_t bytes = r->bytes[array];
    void *device;

    if (bytes == 0)
        return GW_OK;
    GW_TRY(cli_gpu_allocate(r->gpu, bytes, &device));
    r->device[array] = device;
    r->host[array] = calloc(bytes, 1);
    if (r->host[array] == NULL)
        return gw_fail_memory("the CPU's results; lower --kernel-count");
    if (array == CLI_IN || array == CLI_STATE)
        cli_draw_values(r->sweep->type, bytes / gw_dtype_size(r->sweep->type), array,
                        r->host[array]);
    if (array == CLI_ADDRESSES)
        memcpy(r->host[array], r->device, bytes);
    return push(r, array, bytes);
}

static gw_status open_pages(const cli_gpu *gpu, gw_cuda_pages *pages)
{
    const size_t bytes = GW_CUDA_PAGES_BYTES;

    GW_TRY(cli_gpu_allocate(gpu, bytes, &pages->device));
    GW_TRY(cli_gpu_allocate_pinned(gpu, bytes, &pages->pinned));
    return cli_gpu_copy(gpu, pages->device, memset(pages->pinned, 0, bytes), bytes);
}

static gw_status open_rig(rig *r)
{
    void *report = NULL;

    r->queue.stream = r->gpu->stream;
    r->bytes[CLI_ADDRESSES] = sizeof r->device;
    visit_cases(r, note_sizes);
    r->copy_times = gw_zeroed(cli_most_repeats(r->sweep), sizeof(double));
    r->kernel_times = gw_zeroed(cli_most_repeats(r->sweep), sizeof(double));
    if (r->copy_times == NULL || r->kernel_times == NULL)
        return gw_fail_memory("the times");

    GW_TRY(cli_gpu_allocate(r->gpu, tensor_bytes(r), &r->copied));
    for (cli_array array = 0; array < CLI_ARRAYS; array++)
        GW_TRY(open_array(r, array));
    GW_TRY(cli_gpu_allocate(r->gpu, r->workspace_bytes, &r->queue.workspace));
    GW_TRY(open_pages(r->gpu, &r->pages));
    GW_TRY(cli_gpu_allocate_pinned(r->gpu, WINDOW, &r->window));
    GW_TRY(cli_gpu_allocate_pinned(r->gpu, sizeof *r->queue.report, &report));
    r->queue.report = report;
    for (moment at = 0; at < MOMENTS; at++)
        GW_TRY(cli_probe.open_timer(r->gpu->ordinal, &r->timers[at]));
    return GW_OK;
}

static void close_rig(rig *r)
{
    for (moment at = 0; at < MOMENTS; at++)
        gw_cuda.close_event(r->gpu->ordinal, r->timers[at]);
    for (cli_array array = 0; array < CLI_ARRAYS; array++) {
        cli_gpu_free(r->gpu, r->device[array]);
        free(r->host[array]);
    }
    cli_gpu_free(r->gpu, r->copied);
    cli_gpu_free(r->gpu, r->queue.workspace);
    cli_gpu_free(r->gpu, r->pages.device);
    cli_gpu_free_pinned(r->gpu, r->pages.pinned);
    cli_gpu_free_pinned(r->gpu, r->window);
    cli_gpu_free_pinned(r->gpu, r->queue.report);
    free(r->copy_times);
    free(r->kernel_times);
}

/* As a batch, like the phase of a step. */
static gw_status launch(const rig *r, const cli_case *c)
{
    gw_cuda_batch batch = {r->pages};
    gw_cuda_queue on = r->queue;

    on.batch = &batch;
    const int error = cli_case_launch(c, &on, r->device);
    const int flushed = gw_cuda.launchers->flush(&on);
    return gw_cuda.check(r->gpu->ordinal, error != 0 ? error : flushed, "a launch");
}

/* Lets the case be launched again. */
static gw_status undo(const rig *r, const cli_case *c)
{
    const int error = c->kernel == CLI_TABLE_ADD ? cli_table_empty(c, &r->queue, r->device) : 0;
    return gw_cuda.check(r->gpu->ordinal, error, "a launch");
}

static gw_status compare(const rig *r, const cli_case *c, cli_array array, bool *same)
{
    const size_t bytes = cli_case_bytes(c, array);

    for (size_t at = 0; at < bytes; at += WINDOW) {
        const size_t length = GW_MIN(bytes - at, (size_t)WINDOW);
        GW_TRY(cli_gpu_copy(r->gpu, r->window, r->device[array] + at, length));
        *same &= cli_case_agrees(c, array, r->window, r->host[array] + at, length);
    }
    return GW_OK;
}

static gw_status check(const rig *r, const cli_case *c, cli_kernel_result *result)
{
    const cli_array staged = cli_case_stage(c, r->host);

    if (staged < CLI_ARRAYS)
        GW_TRY(push(r, staged, cli_case_bytes(c, staged)));
    *r->queue.report = 0;
    GW_TRY(undo(r, c));
    GW_TRY(launch(r, c));
    /* Only a search tells whether the keys are in the store. */
    if (c->kernel == CLI_TABLE_ADD)
        GW_TRY(launch(r, &(cli_case){CLI_TABLE_FIND, c->type, c->count}));
    GW_TRY(cli_gpu_finish(r->gpu));
    bool same = cli_case_run(c, r->host) == *r->queue.report;
    for (cli_array array = 0; array < CLI_ARRAYS; array++)
        if (cli_case_writes(c, array))
            GW_TRY(compare(r, c, array, &same));
    if (!same)
        result->failure = "the GPU's bits differ from the CPU's";
    return GW_OK;
}

/* An untimed copy goes first, so that the GPU is still busy while the rest is being queued. */
static gw_status time_once(rig *r, const cli_case *c, double *copy_seconds, double *seconds)
{
    const int gpu = r->gpu->ordinal;

    GW_TRY(undo(r, c));
    for (moment at = 0; at < MOMENTS; at++) {
        GW_TRY(at == AFTER_KERNEL ? launch(r, c)
                                  : gw_cuda.copy(gpu, r->queue.stream, r->copied, r->device[CLI_IN],
                                                 tensor_bytes(r)));
        GW_TRY(gw_cuda.record(gpu, r->queue.stream, &r->timers[at]));
    }
    GW_TRY(cli_gpu_finish(r->gpu));
    GW_TRY(cli_probe.elapsed(gpu, r->timers[BEFORE_COPY], r->timers[BEFORE_KERNEL], copy_seconds));
    return cli_probe.elapsed(gpu, r->timers[BEFORE_KERNEL], r->timers[AFTER_KERNEL], seconds);
}

static gw_status measure(rig *r, const cli_case *c, cli_kernel_result *result)
{
    double spent = 0;

    GW_TRY(check(r, c, result));
    while (cli_progress(r->sweep, result->repeats, spent) < 1) {
        const size_t i = result->repeats++;
        GW_TRY(time_once(r, c, &r->copy_times[i], &r->kernel_times[i]));
        spent += r->kernel_times[i];
    }
    for (cli_array array = 0; array < CLI_ARRAYS; array++)
        if (cli_case_writes(c, array))
            GW_TRY(push(r, array, cli_case_bytes(c, array)));

    /* Events have a resolution, below which a tiny kernel seems to take no time. */
    result->seconds = fmax(cli_median(r->kernel_times, result->repeats), 1e-9);
    result->copy_seconds = fmax(cli_median(r->copy_times, result->repeats), 1e-9);
    result->bytes = cli_case_traffic(c);
    result->copy_bytes = 2 * tensor_bytes(r);
    return GW_OK;
}

static gw_status add_row(rig *r, const cli_case *c)
{
    cli_kernel_result result = {cli_kernel_name(c->kernel),
                                c->codec != NULL ? c->codec->id : GW_CODEC_NONE};
    const gw_status status = measure(r, c, &result);

    if (status != GW_OK)
        return gw_fail(status, "kernel %s, codec=%s: %s", result.kernel,
                       gw_options_choice("codec", (int)result.codec), gw_last_error());
    if (r->prose)
        cli_report_kernel(&result);
    return gw_array_push(&r->sweep->kernels, result) ? GW_OK : gw_fail_memory("the results");
}

gw_status cli_bench_kernels(cli_sweep *sweep, bool prose)
{
    rig r = {sweep, sweep->gpu, prose};
    gw_status status = open_rig(&r);

    if (status == GW_OK)
        status = visit_cases(&r, add_row);
    close_rig(&r);
    return status;
}
