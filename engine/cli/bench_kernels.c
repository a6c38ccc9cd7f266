/* Checking each of the GPU's kernels against the CPU's, and timing it beside a copy. */
#include "base/array.h"
#include "base/dtype.h"
#include "cli/bench.h"
#include "cli/kernel_cases.h"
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
    const cli_sweep *sweep;
    const cli_gpu *gpu;
    void *host[CLI_ARRAYS], *device[CLI_ARRAYS];
    void *copied; /* on the GPU: where the rival copy goes */
    void *window; /* pinned */
    gw_cuda_queue queue;
    gw_event timers[MOMENTS];
    double *copy_times, *kernel_times;
} rig;

static gw_options options_for(const cli_sweep *sweep, size_t codec)
{
    gw_options options = sweep->parsed;
    options.codec = (gw_codec_id)sweep->codecs.at[codec];
    return options;
}

static cli_case case_of(const cli_sweep *sweep, cli_kernel kernel, const gw_codec *codec)
{
    return (cli_case){kernel, sweep->type, sweep->kernel_count, codec};
}

static gw_status push(const rig *r, cli_array array, size_t bytes)
{
    return cli_gpu_copy(r->gpu, r->device[array], r->host[array], bytes);
}

/* The sizes that serve all of the sweep's codecs. */
static void find_sizes(const cli_sweep *sweep, size_t bytes[CLI_ARRAYS], size_t *workspace)
{
    const cli_case plain = case_of(sweep, CLI_NARROW, NULL);

    *workspace = 0;
    for (cli_array array = 0; array < CLI_ARRAYS; array++)
        bytes[array] = cli_case_bytes(&plain, array);
    for (size_t i = sweep->codecs.at[0] == GW_CODEC_NONE; i < sweep->codecs.count; i++) {
        const gw_options options = options_for(sweep, i);
        const gw_codec codec = gw_codec_make(&options, sweep->type);
        bytes[CLI_CODE] = GW_MAX(bytes[CLI_CODE], gw_codec_bytes(&codec, plain.count));
        *workspace = GW_MAX(*workspace, gw_cuda.launchers->workspace(&codec, plain.count));
    }
}

static gw_status open_array(rig *r, cli_array array, size_t bytes)
{
    const gw_status status = cli_gpu_allocate(r->gpu, bytes, &r->device[array]);
    if (status != GW_OK)
        return status;
    r->host[array] = calloc(bytes, 1);
    if (r->host[array] == NULL)
        return gw_fail_memory("the CPU's results; lower --kernel-count");
    if (array == CLI_IN || array == CLI_STATE)
        cli_draw_values(r->sweep->type, r->sweep->kernel_count, array, r->host[array]);
    return push(r, array, bytes);
}

static gw_status open_rig(rig *r)
{
    size_t bytes[CLI_ARRAYS];
    size_t workspace;
    void *report = NULL;

    find_sizes(r->sweep, bytes, &workspace);
    r->queue.stream = r->gpu->stream;
    r->copy_times = gw_zeroed(cli_most_repeats(r->sweep), sizeof(double));
    r->kernel_times = gw_zeroed(cli_most_repeats(r->sweep), sizeof(double));
    if (r->copy_times == NULL || r->kernel_times == NULL)
        return gw_fail_memory("the times");

    gw_status status = cli_gpu_allocate(r->gpu, bytes[CLI_IN], &r->copied);
    for (cli_array array = 0; status == GW_OK && array < CLI_ARRAYS; array++)
        status = open_array(r, array, bytes[array]);
    if (status == GW_OK && workspace > 0)
        status = cli_gpu_allocate(r->gpu, workspace, &r->queue.workspace);
    if (status == GW_OK)
        status = cli_gpu_allocate_pinned(r->gpu, WINDOW, &r->window);
    if (status == GW_OK)
        status = cli_gpu_allocate_pinned(r->gpu, sizeof *r->queue.report, &report);
    r->queue.report = report;
    for (moment at = 0; status == GW_OK && at < MOMENTS; at++)
        status = cli_probe.open_timer(r->gpu->ordinal, &r->timers[at]);
    return status;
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
    cli_gpu_free_pinned(r->gpu, r->window);
    cli_gpu_free_pinned(r->gpu, r->queue.report);
    free(r->copy_times);
    free(r->kernel_times);
}

static gw_status launch(const rig *r, const cli_case *c)
{
    return gw_cuda.check(r->gpu->ordinal, cli_case_launch(c, &r->queue, r->device), "a launch");
}

static gw_status compare(const rig *r, cli_array array, size_t bytes, bool *same)
{
    gw_status status = GW_OK;

    for (size_t at = 0; status == GW_OK && at < bytes; at += WINDOW) {
        const size_t length = GW_MIN(bytes - at, (size_t)WINDOW);
        status = cli_gpu_copy(r->gpu, r->window, (char *)r->device[array] + at, length);
        *same &= memcmp(r->window, (char *)r->host[array] + at, length) == 0;
    }
    return status;
}

/* Only the last value is not finite, so that an inspection must read them all to find it. */
static gw_status plant_infinity(const rig *r, const cli_case *c)
{
    const size_t bytes = cli_case_bytes(c, CLI_OUT);

    gw_values_fill(c->type, 1, (char *)r->host[CLI_OUT] + bytes - gw_dtype_size(c->type), INFINITY);
    return push(r, CLI_OUT, bytes);
}

static gw_status check(const rig *r, const cli_case *c, cli_kernel_result *result)
{
    gw_status status = c->kernel == CLI_INSPECT ? plant_infinity(r, c) : GW_OK;

    *r->queue.report = 0;
    if (status == GW_OK)
        status = launch(r, c);
    if (status == GW_OK)
        status = cli_gpu_finish(r->gpu);
    bool same = cli_case_run(c, r->host) == *r->queue.report;
    for (cli_array array = 0; status == GW_OK && array < CLI_ARRAYS; array++)
        if (cli_case_writes(c, array))
            status = compare(r, array, cli_case_bytes(c, array), &same);
    if (!same)
        result->failure = "the GPU's bits differ from the CPU's";
    return status;
}

/* An untimed copy goes first, so that the GPU is still busy while the rest is being queued. */
static gw_status time_once(rig *r, const cli_case *c, double *copy_seconds, double *seconds)
{
    const int gpu = r->gpu->ordinal;
    gw_status status = GW_OK;

    for (moment at = 0; status == GW_OK && at < MOMENTS; at++) {
        status = at == AFTER_KERNEL ? launch(r, c)
                                    : gw_cuda.copy(gpu, r->queue.stream, r->copied,
                                                   r->device[CLI_IN], cli_case_bytes(c, CLI_IN));
        if (status == GW_OK)
            status = gw_cuda.record(gpu, r->queue.stream, &r->timers[at]);
    }
    if (status == GW_OK)
        status = cli_gpu_finish(r->gpu);
    if (status == GW_OK)
        status =
            cli_probe.elapsed(gpu, r->timers[BEFORE_COPY], r->timers[BEFORE_KERNEL], copy_seconds);
    if (status == GW_OK)
        status = cli_probe.elapsed(gpu, r->timers[BEFORE_KERNEL], r->timers[AFTER_KERNEL], seconds);
    return status;
}

static gw_status measure(rig *r, const cli_case *c, cli_kernel_result *result)
{
    gw_status status = check(r, c, result);
    double spent = 0;

    while (status == GW_OK && cli_progress(r->sweep, result->repeats, spent) < 1) {
        const size_t i = result->repeats++;
        status = time_once(r, c, &r->copy_times[i], &r->kernel_times[i]);
        spent += r->kernel_times[i];
    }
    for (cli_array array = 0; status == GW_OK && array < CLI_ARRAYS; array++)
        if (cli_case_writes(c, array))
            status = push(r, array, cli_case_bytes(c, array));
    if (status != GW_OK)
        return status;

    /* Events have a resolution, below which a tiny kernel seems to take no time. */
    result->seconds = fmax(cli_median(r->kernel_times, result->repeats), 1e-9);
    result->copy_seconds = fmax(cli_median(r->copy_times, result->repeats), 1e-9);
    result->bytes = cli_case_traffic(c);
    result->copy_bytes = 2 * cli_case_bytes(c, CLI_IN);
    return GW_OK;
}

static gw_status add_row(rig *r, const cli_case *c, cli_kernel_results *results, bool prose)
{
    cli_kernel_result result = {cli_kernel_name(c->kernel),
                                c->codec != NULL ? c->codec->id : GW_CODEC_NONE};
    const gw_status status = measure(r, c, &result);

    if (status != GW_OK)
        return gw_fail(status, "kernel %s, codec=%s: %s", result.kernel,
                       gw_options_choice("codec", (int)result.codec), gw_last_error());
    if (prose)
        cli_report_kernel(&result);
    return gw_array_push(results, result) ? GW_OK : gw_fail_memory("the results");
}

gw_status cli_bench_kernels(cli_sweep *sweep, bool prose)
{
    rig r = {sweep, sweep->gpu};
    gw_status status = open_rig(&r);

    for (cli_kernel kernel = 0; status == GW_OK && kernel < CLI_ENCODE; kernel++) {
        const cli_case c = case_of(sweep, kernel, NULL);
        if (sweep->type == GW_F32 || (kernel != CLI_NARROW && kernel != CLI_WIDEN))
            status = add_row(&r, &c, &sweep->kernels, prose);
    }
    for (size_t i = sweep->codecs.at[0] == GW_CODEC_NONE; i < sweep->codecs.count; i++) {
        const gw_options options = options_for(sweep, i);
        const gw_codec codec = gw_codec_make(&options, sweep->type);
        for (cli_kernel kernel = CLI_ENCODE; status == GW_OK && kernel < CLI_KERNELS; kernel++) {
            cli_case c = case_of(sweep, kernel, &codec);
            c.feedback = gw_codec_keeps_residuals(&options);
            status = add_row(&r, &c, &sweep->kernels, prose);
        }
    }
    close_rig(&r);
    return status;
}
