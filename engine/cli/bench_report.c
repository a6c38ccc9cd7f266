/* The benchmark's table, its comparisons of codecs with rivals, and the same as JSON. */
#include "base/dtype.h"
#include "cli/bench.h"
#include "cli/job.h"
#include "cli/output.h"
#include "codelets/simd/isa.h"

#include <math.h>
#include <stdio.h>

#define ROW "%8s  %-5s  %-17s  %8s  %7s  %9s  %8s  %8s  %6s  %7s  %5s"

/* How a codec's best algorithm fares against one rival. */
typedef struct comparison {
    gw_codec_id codec;
    cli_runner rival; /* the library stands for codec=none */
    bool loses[CLI_MAX_ITEMS];
    size_t wins_from; /* the size after the last loss */
} comparison;

static const char *codec_name(gw_codec_id codec)
{
    return gw_options_choice("codec", (int)codec);
}

static const char *algo_name(gw_algorithm algo)
{
    return gw_options_choice("algo", (int)algo);
}

static const char *rival_name(cli_runner rival)
{
    static const char *const names[] = {"MPI_Allreduce", "NCCL", "codec=none"};
    return names[rival];
}

/* The rival's time over that of `r`. */
static double speedup(const cli_sweep *sweep, size_t size, cli_runner rival, const cli_result *r)
{
    return cli_results(sweep, size)[rival].seconds / r->seconds;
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

double cli_best_time(const cli_sweep *sweep, size_t size, gw_codec_id codec)
{
    double best = INFINITY;

    for (const cli_result *r = cli_results(sweep, size); r < cli_results(sweep, size + 1); r++)
        if (r->runner == CLI_LIBRARY && r->codec == codec && r->failure == NULL &&
            !bypasses_its_codec(r))
            best = fmin(best, r->seconds);
    return best;
}

/* Comparison `number`, of each lossy codec against each rival that ran. False past the last. */
static bool find_comparison(const cli_sweep *sweep, size_t number, comparison *v)
{
    const size_t exact = sweep->codecs.at[0] == GW_CODEC_NONE;
    const size_t rivals = cli_rivals(sweep) + exact;
    const size_t place = number % rivals;

    if (exact + number / rivals >= sweep->codecs.count || !anything_is_coded(sweep))
        return false;
    *v = (comparison){(gw_codec_id)sweep->codecs.at[exact + number / rivals],
                      place < cli_rivals(sweep) ? (cli_runner)place : CLI_LIBRARY};
    for (size_t size = 0; size < sweep->counts.count; size++) {
        const double rival = v->rival != CLI_LIBRARY ? cli_results(sweep, size)[v->rival].seconds
                                                     : cli_best_time(sweep, size, GW_CODEC_NONE);
        v->loses[size] = cli_best_time(sweep, size, v->codec) >= rival;
        if (v->loses[size])
            v->wins_from = size + 1;
    }
    return true;
}

/* For people */

gw_text cli_title(const cli_sweep *sweep)
{
    gw_text title = {0};

    gw_text_add(&title, "%s by %s (%s kernels)", gw_dtype_name(sweep->type),
                cli_job_size(gw_engine_topology(sweep->engine)).chars,
                sweep->gpu != NULL ? "CUDA" : gw_isa_fastest()->name);
    return title;
}

void cli_report_heading(const cli_sweep *sweep)
{
    printf("Allreduce of %s.\n", cli_title(sweep).chars);
    if (cli_ranks() == 1)
        puts("One rank exchanges nothing: run this under mpirun.");
    if (sweep->gpu != NULL)
        puts("The tensors are on the GPU; MPI_Allreduce gets them through pinned memory.");
    if (sweep->nccl.absence.length > 0)
        printf("NCCL is left out: %s.\n", sweep->nccl.absence.chars);
    printf("\n" ROW "\n", "size", "codec", "algorithm", "time", "vs MPI", "predicted", "chunk",
           "sent", "memory", "error", "calls");
    fflush(stdout);
}

static void print_row(const cli_sweep *sweep, size_t size, const cli_result *r)
{
    const double bytes = (double)gw_readable_bytes_of(sweep, size);
    const bool is_rival = r->runner != CLI_LIBRARY;
    const gw_text blank = {0};
    gw_text algo = {0};
    gw_text ratio = {0};
    gw_text memory = {0};
    gw_text error = {0};
    gw_text calls = {0};

    if (is_rival) {
        gw_text_add(&algo, "%s", rival_name(r->runner));
    } else {
        gw_text_add(&algo, "%s%s", r->algo == GW_ALGO_AUTO ? "auto:" : "",
                    algo_name(r->method.algo));
        gw_text_add(&memory, "%.2fx", (double)r->plan_bytes / bytes);
    }
    gw_text_add(&ratio, "%.2fx", speedup(sweep, size, CLI_MPI, r));
    gw_text_add(&error, "%.2g", r->error);
    gw_text_add(&calls, "%zu", r->repeats);
    printf(ROW, gw_readable_bytes(bytes).chars, is_rival ? "" : codec_name(r->codec), algo.chars,
           gw_readable_seconds(r->seconds).chars, ratio.chars,
           (is_rival || sweep->gpu != NULL ? blank : gw_readable_seconds(r->method.seconds)).chars,
           (is_rival ? blank : gw_readable_bytes((double)r->method.chunk)).chars,
           (is_rival ? blank : gw_readable_bytes((double)r->sent_bytes)).chars, memory.chars,
           error.chars, calls.chars);
    if (!is_rival && sweep->nccl.comm != NULL)
        printf("  %.2fx vs NCCL", speedup(sweep, size, CLI_NCCL, r));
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

static void print_comparison(const cli_sweep *sweep, const comparison *v)
{
    gw_text losses = {0};
    size_t lost = 0;

    for (size_t size = 0; size < sweep->counts.count; size++)
        if (v->loses[size])
            gw_text_add(&losses, "%s%s", lost++ > 0 ? ", " : "",
                        gw_readable_bytes((double)gw_readable_bytes_of(sweep, size)).chars);

    const bool mixed = lost > 0 && lost < sweep->counts.count;
    printf("%s %s %s at %s", codec_name(v->codec), lost > 0 ? "loses to" : "wins against",
           rival_name(v->rival), mixed ? losses.chars : "every size tried");
    if (lost > 0 && v->wins_from < sweep->counts.count)
        printf(" and wins from %s",
               gw_readable_bytes((double)gw_readable_bytes_of(sweep, v->wins_from)).chars);
    puts(".");
}

void cli_report_comparisons(const cli_sweep *sweep)
{
    comparison v;
    for (size_t number = 0; find_comparison(sweep, number, &v); number++)
        print_comparison(sweep, &v);
}

/* For programs */

static json_t *result_json(const cli_sweep *sweep, size_t size, const cli_result *r)
{
    json_t *object = json_pack(
        "{sf sI so ss?}", "seconds", r->seconds, "repeats", (json_int_t)r->repeats, "error",
        isfinite(r->error) ? json_real(r->error) : json_null(), "failure", r->failure);
    if (r->runner != CLI_LIBRARY)
        return object;

    json_t *more = json_pack(
        "{ss ss ss sI sf so sI sI}", "codec", codec_name(r->codec), "requested_algo",
        algo_name(r->algo), "algo", algo_name(r->method.algo), "chunk_bytes",
        (json_int_t)r->method.chunk, "speedup", speedup(sweep, size, CLI_MPI, r),
        "predicted_seconds", sweep->gpu == NULL ? json_real(r->method.seconds) : json_null(),
        "sent_bytes", (json_int_t)r->sent_bytes, "memory_bytes", (json_int_t)r->plan_bytes);
    if (sweep->nccl.comm != NULL)
        json_object_set_new(more, "nccl_speedup", json_real(speedup(sweep, size, CLI_NCCL, r)));
    json_object_update(more, object);
    json_decref(object);
    return more;
}

static json_t *size_json(const cli_sweep *sweep, size_t size)
{
    const cli_result *rows = cli_results(sweep, size);
    json_t *results = json_array();

    for (size_t i = cli_rivals(sweep); i < cli_contenders(sweep); i++)
        json_array_append_new(results, result_json(sweep, size, &rows[i]));
    return json_pack("{sI sI so so* so}", "count", (json_int_t)sweep->counts.at[size], "bytes",
                     (json_int_t)gw_readable_bytes_of(sweep, size), "mpi",
                     result_json(sweep, size, &rows[CLI_MPI]), "nccl",
                     sweep->nccl.comm != NULL ? result_json(sweep, size, &rows[CLI_NCCL]) : NULL,
                     "results", results);
}

static json_t *comparison_json(const cli_sweep *sweep, const comparison *v)
{
    json_t *losses = json_array();
    json_t *from = v->wins_from < sweep->counts.count
                       ? json_integer((json_int_t)gw_readable_bytes_of(sweep, v->wins_from))
                       : json_null();

    for (size_t size = 0; size < sweep->counts.count; size++)
        if (v->loses[size])
            json_array_append_new(losses,
                                  json_integer((json_int_t)gw_readable_bytes_of(sweep, size)));
    return json_pack("{ss ss so so}", "codec", codec_name(v->codec), "rival", rival_name(v->rival),
                     "loses_at", losses, "wins_from", from);
}

gw_status cli_report_json(const cli_sweep *sweep)
{
    json_t *hosts =
        sweep->engine != NULL ? json_integer(gw_engine_topology(sweep->engine)->hosts) : NULL;
    json_t *sizes = json_array();
    json_t *comparisons = json_array();
    comparison v;

    for (size_t size = 0; size < sweep->counts.count; size++)
        json_array_append_new(sizes, size_json(sweep, size));
    for (size_t number = 0; find_comparison(sweep, number, &v); number++)
        json_array_append_new(comparisons, comparison_json(sweep, &v));
    return cli_print_json(json_pack(
        "{si so* ss ss so* so so}", "ranks", cli_ranks(), "hosts", hosts, "type",
        gw_dtype_name(sweep->type), "instruction_set", gw_isa_fastest()->name, "gpu",
        sweep->gpu != NULL ? cli_gpu_json(sweep) : NULL, "sizes", sizes, "verdicts", comparisons));
}
