/*
 * gradweave bench: a sweep is one contest for each size, between the library and its rivals. On a
 * GPU, the kernels are timed first.
 */
#ifndef GW_CLI_BENCH_H
#define GW_CLI_BENCH_H

#include "base/array.h"
#include "base/dtype.h"
#include "cli/command.h"
#include "cli/nccl.h"
#include "graphs/collectives/collective.h"

#include <gradweave.h>
#include <jansson.h>

enum {
    CLI_MAX_ITEMS = 64
};

typedef struct cli_list {
    size_t count;
    size_t at[CLI_MAX_ITEMS]; /* rising */
} cli_list;

/* In the order of a size's results. */
typedef enum cli_runner {
    CLI_MPI,
    CLI_NCCL,
    CLI_LIBRARY
} cli_runner;

typedef struct cli_result {
    cli_runner runner;
    gw_codec_id codec;
    gw_algorithm algo; /* as asked for */

    double seconds; /* the median, over the repetitions, of the slowest rank's time */
    size_t repeats;
    double error;        /* of one call: RMS, relative to the right result's */
    const char *failure; /* what the check found, or NULL */

    /* Only for the library. */
    uint64_t sent_bytes, plan_bytes; /* the most of any rank */
    gw_method method;
    bool coded; /* a codec was asked for, and some hop uses it */
} cli_result;

typedef struct cli_kernel_result {
    const char *kernel;
    gw_codec_id codec;
    size_t bytes, copy_bytes;     /* read and written */
    double seconds, copy_seconds; /* medians */
    size_t repeats;
    const char *failure; /* what the check found, or NULL */
} cli_kernel_result;

typedef GW_ARRAY(cli_kernel_result) cli_kernel_results;

typedef struct cli_sweep {
    cli_list counts, codecs, algos;
    gw_dtype type;
    gw_options parsed;   /* --options */
    size_t repeats;      /* 0 to fit them to `seconds` */
    double seconds;      /* for one contender at one size */
    size_t kernel_count; /* values; 0 if the kernels are left out */

    const cli_gpu *gpu; /* NULL on the host */
    cli_nccl nccl;
    gw_engine *engine;          /* NULL, with no counts, if the exchange is left out */
    cli_result *results;        /* by size */
    cli_kernel_results kernels; /* on rank 0 */
} cli_sweep;

static inline size_t cli_rivals(const cli_sweep *sweep)
{
    return sweep->nccl.comm != NULL ? 2 : 1;
}

static inline size_t cli_contenders(const cli_sweep *sweep)
{
    return cli_rivals(sweep) + sweep->codecs.count * sweep->algos.count;
}

static inline cli_result *cli_results(const cli_sweep *sweep, size_t size)
{
    return sweep->results + size * cli_contenders(sweep);
}

static inline size_t gw_readable_bytes_of(const cli_sweep *sweep, size_t size)
{
    return sweep->counts.at[size] * gw_dtype_size(sweep->type);
}

gw_status cli_read_sweep(const cli_arguments *arguments, cli_sweep *sweep);

/* The options of one row's calls: those of --options that its codec has a use for. */
gw_text cli_options_of(const cli_sweep *sweep, gw_codec_id codec, gw_algorithm algo);

size_t cli_most_repeats(const cli_sweep *sweep);

/* Of a row that has had so many calls, and seconds: 1 or more once it needs no more. */
double cli_progress(const cli_sweep *sweep, size_t repeats, double spent);

/* Sorts the times. */
double cli_median(double *times, size_t count);

/* Fills `kernels`. With `prose`, prints each row as it comes. */
gw_status cli_bench_kernels(cli_sweep *sweep, bool prose);

/* Collective. Fills the results of counts.at[size]. */
gw_status cli_contest(const cli_sweep *sweep, size_t size);

/* Of a codec's rows that are right and, if it is lossy, coded. INFINITY if there is none. */
double cli_best_time(const cli_sweep *sweep, size_t size, gw_codec_id codec);

/* Such as "f32 by 2 ranks on 1 host (avx2 kernels)". */
gw_text cli_title(const cli_sweep *sweep);

/* The report for people, which grows as the sweep goes. */
void cli_report_gpu(const cli_gpu *gpu);
void cli_report_emulation(const cli_gpu *gpu);
void cli_report_kernels_heading(const cli_sweep *sweep);
void cli_report_kernel(const cli_kernel_result *result);
void cli_report_heading(const cli_sweep *sweep);
void cli_report_size(const cli_sweep *sweep, size_t size);
void cli_report_comparisons(const cli_sweep *sweep);

/* Each codec's speed over MPI_Allreduce against size, as text or for gnuplot. */
void cli_plot_bars(const cli_sweep *sweep);
void cli_plot_script(const cli_sweep *sweep);

json_t *cli_gpu_json(const cli_sweep *sweep);
gw_status cli_report_json(const cli_sweep *sweep);

#endif
