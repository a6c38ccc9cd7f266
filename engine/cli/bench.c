#include "cli/bench.h"

#include "cli/job.h"

#include <stdio.h>
#include <stdlib.h>

static gw_status judge(const cli_sweep *sweep)
{
    const size_t kernels = sweep->kernels.count;
    const size_t rows = kernels + sweep->counts.count * cli_contenders(sweep);
    const char *first = NULL;
    size_t failures = 0;

    for (size_t i = 0; i < rows; i++) {
        const char *failure =
            i < kernels ? sweep->kernels.at[i].failure : sweep->results[i - kernels].failure;
        if (failure != NULL && failures++ == 0)
            first = failure;
    }
    if (failures == 0)
        return GW_OK;
    return gw_fail(GW_ERR_MISMATCH, "%zu of %zu results are wrong; in the first, %s", failures,
                   rows, first);
}

/* The other ranks wait, so that rank 0 has its GPU to itself. */
static gw_status run_kernels(cli_sweep *sweep, bool prose)
{
    if (prose)
        cli_report_kernels_heading(sweep);
    const gw_status status = cli_agree(cli_rank() == 0 ? cli_bench_kernels(sweep, prose) : GW_OK);
    if (prose)
        putchar('\n');
    return status;
}

static gw_status run_exchange(cli_sweep *sweep, bool prose)
{
    if (sweep->gpu != NULL)
        cli_nccl_open(sweep->gpu, &sweep->nccl);
    sweep->results = gw_zeroed(sweep->counts.count * cli_contenders(sweep), sizeof(cli_result));

    GW_TRY(cli_agree(sweep->results != NULL ? GW_OK : gw_fail_memory("the results")));
    if (prose)
        cli_report_heading(sweep);
    for (size_t size = 0; size < sweep->counts.count; size++) {
        GW_TRY(cli_contest(sweep, size));
        if (prose)
            cli_report_size(sweep, size);
    }
    if (prose && sweep->counts.count > 1)
        cli_plot_bars(sweep);
    if (prose)
        cli_report_comparisons(sweep);
    return GW_OK;
}

static gw_status run_sweep(cli_sweep *sweep, bool json, bool gnuplot)
{
    const bool prose = !json && !gnuplot && cli_rank() == 0;

    if (prose && sweep->gpu != NULL)
        cli_report_gpu(sweep->gpu);
    if (sweep->kernel_count > 0)
        GW_TRY(run_kernels(sweep, prose));
    if (sweep->counts.count > 0)
        GW_TRY(run_exchange(sweep, prose));

    if (prose)
        cli_report_emulation(sweep->gpu);
    if (gnuplot && cli_rank() == 0)
        cli_plot_script(sweep);
    const gw_status status = json && cli_rank() == 0 ? cli_report_json(sweep) : GW_OK;
    return cli_agree(status == GW_OK ? judge(sweep) : status);
}

static gw_status run(const cli_arguments *arguments)
{
    cli_sweep sweep = {0};
    cli_gpu gpu = {0};
    gw_error error = {0};

    cli_join();
    gw_status status = cli_agree(cli_read_sweep(arguments, &sweep));
    if (status == GW_OK && cli_given(arguments, "gpu")) {
        sweep.gpu = &gpu;
        status = cli_gpu_open(&gpu);
    }
    if (status == GW_OK && sweep.counts.count > 0)
        status =
            gw_engine_create(MPI_COMM_WORLD, cli_value(arguments, "engine-options"), &sweep.engine);
    if (status == GW_OK)
        status = run_sweep(&sweep, arguments->json, cli_given(arguments, "gnuplot"));

    gw_error_keep(&error, status);
    /* After a fatal error the other ranks may be anywhere, and main() ends the job. */
    if (!cli_is_fatal(status)) {
        gw_error_keep(&error, gw_engine_destroy(sweep.engine));
        cli_nccl_close(&sweep.nccl);
        cli_gpu_close(&gpu);
    }
    free(sweep.results);
    free(sweep.kernels.at);
    return gw_error_raise(&error);
}

const cli_command cli_bench = {
    .name = "bench",
    .summary = "time codecs and algorithms beside MPI_Allreduce",
    .about =
        "Times every size, codec and algorithm beside MPI_Allreduce on changing random data,\n"
        "checks the results, plots them, and says where compression wins. Run it under mpirun.\n"
        "Commas separate the items of a list. The exit status is 1 if a result is wrong.\n"
        "With --gpu, it times each kernel beside a device-to-device copy, and then the\n"
        "exchange of device buffers beside MPI_Allreduce staged through the host, and beside\n"
        "NCCL if that is installed and each rank has a GPU of its own.\n",
    .flags =
        {
            {"sizes", "LIST", "tensor sizes", "4KiB,32KiB,256KiB,2MiB,16MiB,100MB"},
            {"counts", "LIST", "tensor sizes in values, instead of --sizes"},
            {"codecs", "LIST", "codecs, or all", "none,1bit,8bit,drive,bf16"},
            {"algos", "LIST", "algorithms, or all", "auto"},
            {"type", "TYPE", "f32 or f64", "f32"},
            {"options", "TEXT", "options for every call, such as \"block=512\"", ""},
            {"engine-options", "TEXT", "options for the engine, such as \"link=10Gbit\""},
            {"time", "TIME", "how long to time one row, 3 calls at least", "300ms"},
            {"repeats", "N", "how many calls to time for one row, instead of --time"},
            {"gnuplot", NULL, "print a gnuplot script of the speed over MPI against size"},
            {"gpu", NULL, "run on GPUs"},
            {"only", "PART", "with --gpu: kernels or exchange"},
            {"kernel-count", "N", "with --gpu: how many values a kernel gets", "268435456"},
        },
    .run = run,
};
