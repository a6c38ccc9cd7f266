/* The benchmark's table, its verdicts on compression, and the same as JSON. */
#include "base/dtype.h"
#include "cli/bench.h"
#include "cli/output.h"

#include <math.h>
#include <stdio.h>

#define MPI_NAME "MPI_Allreduce"
#define ROW "%8s  %-5s  %-17s  %8s  %7s  %9s  %8s  %8s  %6s  %7s  %5s"

/* How a codec's best algorithm fares against one rival. */
typedef struct verdict {
    gw_codec_id codec;
    bool against_mpi; /* or else against codec=none */
    bool loses[CLI_MAX_ITEMS];
    size_t wins_from; /* the size after the last loss */
} verdict;

static size_t bytes_of(const cli_sweep *sweep, size_t size)
{
    return sweep->counts.at[size] * gw_dtype_size(sweep->type);
}

static const char *codec_name(gw_codec_id codec)
{
    return gw_options_choice("codec", (int)codec);
}

static const char *algo_name(gw_algorithm algo)
{
    return gw_options_choice("algo", (int)algo);
}

static const char *rival_name(const verdict *v)
{
    return v->against_mpi ? MPI_NAME : "codec=none";
}

static bool bypasses_its_codec(const cli_result *r)
{
    return r->codec != GW_CODEC_NONE && !r->coded;
}

static bool anything_is_coded(const cli_sweep *sweep)
{
    bool coded = false;

    for (const cli_result *r = sweep->results; r < cli_results(sweep, sweep->counts.count); r++)
        coded |= r->coded;
    return coded;
}

/* A result that is wrong, or was never coded, wins nothing for its codec. */
static double best_time(const cli_sweep *sweep, size_t size, gw_codec_id codec)
{
    double best = INFINITY;

    for (const cli_result *r = cli_results(sweep, size) + 1; r < cli_results(sweep, size + 1); r++)
        if (r->codec == codec && r->failure == NULL && !bypasses_its_codec(r))
            best = fmin(best, r->seconds);
    return best;
}

/* Verdict `number`, of each lossy codec against each rival that ran. False past the last. */
static bool find_verdict(const cli_sweep *sweep, size_t number, verdict *v)
{
    const size_t exact = sweep->codecs.at[0] == GW_CODEC_NONE;
    const size_t rivals = 1 + exact;

    if (exact + number / rivals >= sweep->codecs.count || !anything_is_coded(sweep))
        return false;
    *v = (verdict){(gw_codec_id)sweep->codecs.at[exact + number / rivals], number % rivals == 0};
    for (size_t size = 0; size < sweep->counts.count; size++) {
        const double rival = v->against_mpi ? cli_results(sweep, size)->seconds
                                            : best_time(sweep, size, GW_CODEC_NONE);
        v->loses[size] = best_time(sweep, size, v->codec) >= rival;
        if (v->loses[size])
            v->wins_from = size + 1;
    }
    return true;
}

/* For people */

void cli_report_heading(const cli_sweep *sweep)
{
    const gw_topology *topology = gw_engine_topology(sweep->engine);

    printf("Allreduce of %s by %s.\n", gw_dtype_name(sweep->type), cli_job_size(topology).chars);
    if (topology->ranks == 1)
        puts("One rank exchanges nothing: run this under mpirun.");
    printf("\n" ROW "\n", "size", "codec", "algorithm", "time", "vs MPI", "predicted", "chunk",
           "sent", "memory", "error", "calls");
    fflush(stdout);
}

static void print_row(const cli_sweep *sweep, size_t size, const cli_result *r)
{
    const double bytes = (double)bytes_of(sweep, size);
    const gw_text blank = {0};
    gw_text algo = {0};
    gw_text ratio = {0};
    gw_text memory = {0};
    gw_text error = {0};
    gw_text calls = {0};

    if (r->refused) {
        printf("%8s  %-5s  %-17s  (does not take this codec on so many ranks)\n",
               cli_bytes(bytes).chars, codec_name(r->codec), algo_name(r->algo));
        return;
    }
    if (r->is_mpi) {
        gw_text_add(&algo, MPI_NAME);
    } else {
        gw_text_add(&algo, "%s%s", r->algo == GW_ALGO_AUTO ? "auto:" : "",
                    algo_name(r->method.algo));
        gw_text_add(&memory, "%.2fx", (double)r->plan_bytes / bytes);
    }
    gw_text_add(&ratio, "%.2fx", cli_results(sweep, size)->seconds / r->seconds);
    gw_text_add(&error, "%.2g", r->error);
    gw_text_add(&calls, "%zu", r->repeats);
    printf(ROW, cli_bytes(bytes).chars, r->is_mpi ? "" : codec_name(r->codec), algo.chars,
           cli_seconds(r->seconds).chars, ratio.chars,
           (r->is_mpi ? blank : cli_seconds(r->method.seconds)).chars,
           (r->is_mpi ? blank : cli_bytes((double)r->method.chunk)).chars,
           (r->is_mpi ? blank : cli_bytes((double)r->sent_bytes)).chars, memory.chars, error.chars,
           calls.chars);
    if (r->failure != NULL)
        printf("  WRONG: %s", r->failure);
    else if (bypasses_its_codec(r))
        printf("  (no hop is coded)");
    putchar('\n');
}

void cli_report_size(const cli_sweep *sweep, size_t size)
{
    for (const cli_result *r = cli_results(sweep, size); r < cli_results(sweep, size + 1); r++)
        print_row(sweep, size, r);
    putchar('\n');
    fflush(stdout);
}

static void print_verdict(const cli_sweep *sweep, const verdict *v)
{
    gw_text losses = {0};
    size_t lost = 0;

    for (size_t size = 0; size < sweep->counts.count; size++)
        if (v->loses[size])
            gw_text_add(&losses, "%s%s", lost++ > 0 ? ", " : "",
                        cli_bytes((double)bytes_of(sweep, size)).chars);

    const bool mixed = lost > 0 && lost < sweep->counts.count;
    printf("%s %s %s at %s", codec_name(v->codec), lost > 0 ? "loses to" : "wins against",
           rival_name(v), mixed ? losses.chars : "every size tried");
    if (lost > 0 && v->wins_from < sweep->counts.count)
        printf(" and wins from %s", cli_bytes((double)bytes_of(sweep, v->wins_from)).chars);
    puts(".");
}

void cli_report_verdicts(const cli_sweep *sweep)
{
    verdict v;
    for (size_t number = 0; find_verdict(sweep, number, &v); number++)
        print_verdict(sweep, &v);
}

/* For programs */

static json_t *result_json(const cli_result *r, double mpi_seconds)
{
    json_t *object = json_pack(
        "{sf sI so ss?}", "seconds", r->seconds, "repeats", (json_int_t)r->repeats, "error",
        isfinite(r->error) ? json_real(r->error) : json_null(), "failure", r->failure);
    if (r->is_mpi)
        return object;

    json_t *more = json_pack(
        "{ss ss ss sI sf sf sI sI}", "codec", codec_name(r->codec), "requested_algo",
        algo_name(r->algo), "algo", algo_name(r->method.algo), "chunk", (json_int_t)r->method.chunk,
        "speedup", mpi_seconds / r->seconds, "predicted_seconds", r->method.seconds, "sent_bytes",
        (json_int_t)r->sent_bytes, "memory_bytes", (json_int_t)r->plan_bytes);
    json_object_update(more, object);
    json_decref(object);
    return more;
}

static json_t *size_json(const cli_sweep *sweep, size_t size)
{
    const cli_result *mpi = cli_results(sweep, size);
    json_t *results = json_array();

    for (size_t i = 1; i < cli_contenders(sweep); i++)
        if (!mpi[i].refused)
            json_array_append_new(results, result_json(mpi + i, mpi->seconds));
    return json_pack("{sI sI so so}", "count", (json_int_t)sweep->counts.at[size], "bytes",
                     (json_int_t)bytes_of(sweep, size), "mpi", result_json(mpi, mpi->seconds),
                     "results", results);
}

static json_t *verdict_json(const cli_sweep *sweep, const verdict *v)
{
    json_t *losses = json_array();
    json_t *from = v->wins_from < sweep->counts.count
                       ? json_integer((json_int_t)bytes_of(sweep, v->wins_from))
                       : json_null();

    for (size_t size = 0; size < sweep->counts.count; size++)
        if (v->loses[size])
            json_array_append_new(losses, json_integer((json_int_t)bytes_of(sweep, size)));
    return json_pack("{ss ss so so}", "codec", codec_name(v->codec), "rival", rival_name(v),
                     "loses_at", losses, "wins_from", from);
}

gw_status cli_report_json(const cli_sweep *sweep)
{
    const gw_topology *topology = gw_engine_topology(sweep->engine);
    json_t *sizes = json_array();
    json_t *verdicts = json_array();
    verdict v;

    for (size_t size = 0; size < sweep->counts.count; size++)
        json_array_append_new(sizes, size_json(sweep, size));
    for (size_t number = 0; find_verdict(sweep, number, &v); number++)
        json_array_append_new(verdicts, verdict_json(sweep, &v));
    return cli_print_json(json_pack("{si si ss so so}", "ranks", topology->ranks, "hosts",
                                    topology->hosts, "type", gw_dtype_name(sweep->type), "sizes",
                                    sizes, "verdicts", verdicts));
}
