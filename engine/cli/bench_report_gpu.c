/* What the benchmark says about the GPU and its kernels. */
#include "base/dtype.h"
#include "cli/bench.h"
#include "cli/job.h"
#include "cli/output.h"
#include "cli/table_cases.h"

#include <stdio.h>

static double share_of_copy(const cli_kernel_result *r)
{
    return ((double)r->bytes / r->seconds) / ((double)r->copy_bytes / r->copy_seconds);
}

static const char *codec_of(const cli_kernel_result *r)
{
    return r->codec != GW_CODEC_NONE ? gw_options_choice("codec", (int)r->codec) : NULL;
}

void cli_report_emulation(const cli_gpu *gpu)
{
    if (gpu != NULL && gpu->emulated)
        puts("EMULATED: this is a stand-in for CUDA, so every time and ratio is meaningless.");
}

void cli_report_gpu(const cli_gpu *gpu)
{
    printf("%d rank%s on %d GPU%s; rank 0 has: %s.\n", cli_ranks(), cli_ranks() > 1 ? "s" : "",
           gpu->in_use, gpu->in_use > 1 ? "s" : "", gpu->name.chars);
    cli_report_emulation(gpu);
    putchar('\n');
}

void cli_report_kernels_heading(const cli_sweep *sweep)
{
    printf("Kernels on %zu values of %s, each beside a device-to-device copy of them.\n",
           sweep->kernel_count, gw_dtype_name(sweep->type));
    if (sweep->type == GW_F32)
        printf("The table has %zu keys, each with %d floats and %d places in a batch.\n",
               cli_table_keys(sweep->kernel_count), CLI_TABLE_DIM, CLI_TABLE_PLACES);
    putchar('\n');
    printf("%-5s  %-13s  %8s  %8s  %8s  %9s  %7s  %5s\n", "codec", "kernel", "time", "bytes",
           "GB/s", "copy GB/s", "of copy", "calls");
    fflush(stdout);
}

void cli_report_kernel(const cli_kernel_result *r)
{
    printf("%-5s  %-13s  %8s  %8s  %8.1f  %9.1f  %6.1f%%  %5zu",
           codec_of(r) != NULL ? codec_of(r) : "", r->kernel, gw_readable_seconds(r->seconds).chars,
           gw_readable_bytes((double)r->bytes).chars, 1e-9 * (double)r->bytes / r->seconds,
           1e-9 * (double)r->copy_bytes / r->copy_seconds, 100 * share_of_copy(r), r->repeats);
    if (r->failure != NULL)
        printf("  WRONG: %s", r->failure);
    putchar('\n');
    fflush(stdout);
}

static json_t *kernel_json(const cli_kernel_result *r)
{
    return json_pack("{ss ss? sf sI sf sf sI ss?}", "kernel", r->kernel, "codec", codec_of(r),
                     "seconds", r->seconds, "bytes", (json_int_t)r->bytes, "copy_seconds",
                     r->copy_seconds, "share_of_copy", share_of_copy(r), "repeats",
                     (json_int_t)r->repeats, "failure", r->failure);
}

json_t *cli_gpu_json(const cli_sweep *sweep)
{
    const cli_nccl *nccl = &sweep->nccl;
    json_t *kernels = json_array();

    for (size_t i = 0; i < sweep->kernels.count; i++)
        json_array_append_new(kernels, kernel_json(&sweep->kernels.at[i]));
    return json_pack("{ss si sb sI so so ss?}", "name", sweep->gpu->name.chars, "in_use",
                     sweep->gpu->in_use, "emulated", sweep->gpu->emulated, "kernel_count",
                     (json_int_t)sweep->kernel_count, "kernels", kernels, "nccl_version",
                     nccl->comm != NULL ? json_integer(nccl->version) : json_null(), "nccl_absence",
                     nccl->absence.length > 0 ? nccl->absence.chars : NULL);
}
