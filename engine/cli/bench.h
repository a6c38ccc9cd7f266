/* gradweave bench: a sweep is one contest for each size, between MPI_Allreduce and the library. */
#ifndef GW_CLI_BENCH_H
#define GW_CLI_BENCH_H

#include "graphs/collective.h"

#include <gradweave.h>

enum {
    CLI_MAX_ITEMS = 64
};

typedef struct cli_list {
    size_t count;
    size_t at[CLI_MAX_ITEMS]; /* rising */
} cli_list;

typedef struct cli_result {
    bool is_mpi;
    gw_codec_id codec;
    gw_algorithm algo; /* as asked for */

    double seconds; /* the median, over the repetitions, of the slowest rank's time */
    size_t repeats;
    double error;        /* of one call: RMS, relative to the right result's */
    const char *failure; /* what the check found, or NULL */

    /* Not for MPI. */
    uint64_t sent_bytes, plan_bytes; /* the most of any rank */
    gw_method method;
    bool refused; /* the algorithm does not take the codec, so nothing ran */
    bool coded;   /* a codec was asked for, and some hop uses it */
} cli_result;

typedef struct cli_sweep {
    cli_list counts, codecs, algos;
    gw_dtype type;
    const char *options; /* of every call */
    gw_reduction op;
    size_t repeats; /* 0 to fit them to `seconds` */
    double seconds; /* for one contender at one size */

    gw_engine *engine;
    cli_result *results; /* by size; within one, MPI's first */
} cli_sweep;

static inline size_t cli_contenders(const cli_sweep *sweep)
{
    return 1 + sweep->codecs.count * sweep->algos.count;
}

static inline cli_result *cli_results(const cli_sweep *sweep, size_t size)
{
    return sweep->results + size * cli_contenders(sweep);
}

/* Collective. Fills the results of counts.at[size]. */
gw_status cli_contest(const cli_sweep *sweep, size_t size);

/* The report for people, which grows as the sweep goes. */
void cli_report_heading(const cli_sweep *sweep);
void cli_report_size(const cli_sweep *sweep, size_t size);
void cli_report_verdicts(const cli_sweep *sweep);

gw_status cli_report_json(const cli_sweep *sweep);

#endif
