/* Timing and checking all contenders at one size. */
#include "base/array.h"
#include "base/clock.h"
#include "base/dtype.h"
#include "base/hash.h"
#include "cli/bench_call.h"
#include "cli/job.h"
#include "codelets/codecs/codec.h"
#include "runtime/tuning.h"

#include <gradweave/topology.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_REPAYMENTS = 200
};

/* A result of zeros gives 1, and one that leaves out one of P ranks gives 1/sqrt(P). */
static const double running_error_limit = 0.05;

typedef struct contender {
    cli_result *result;
    gw_text options; /* also the name of its plan */
    gw_options parsed;
    double divisor;
    double *times;
    double spent;
    cli_errors errors;
} contender;

typedef struct contest {
    const cli_sweep *sweep;
    cli_tensors tensors;
    contender *contenders, *end;
    unsigned short draws[3]; /* the same on all ranks */
} contest;

static void take_most(uint64_t *values, int count)
{
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_UINT64_T, MPI_MAX, MPI_COMM_WORLD);
}

static bool is_rival(const contender *who)
{
    return who->result->runner != CLI_LIBRARY;
}

static gw_status call(const contest *c, const contender *who)
{
    return cli_call(&c->tensors, who->result->runner, who->options.chars);
}

/* All ranks reach the same finding. */
static void check(const contest *c, contender *who)
{
    const cli_workload *w = &c->tensors.workload;
    const bool inexact = !who->result->coded && !cli_workload_is_exact(w, who->divisor);
    /* The rivals do not promise equal bits. */
    const uint64_t bits = is_rival(who) ? 0 : gw_hash(0, w->out, w->count * gw_dtype_size(w->type));
    uint64_t most[] = {inexact, bits, ~bits};

    cli_errors_add(&who->errors, w, who->divisor);
    take_most(most, GW_LENGTH(most));
    if (most[0] != 0)
        who->result->failure = "a value is off by more than rounding";
    else if (most[1] != ~most[2])
        who->result->failure = "the ranks have different bits";
}

/* One checked call on new data. No rank starts its check while another is being timed. */
static gw_status take_turn(contest *c, contender *who, double *seconds)
{
    cli_workload_refill(&c->tensors.workload);
    GW_TRY(cli_tensors_upload(&c->tensors));

    MPI_Barrier(MPI_COMM_WORLD);
    const double start = gw_now();
    GW_TRY(call(c, who));
    *seconds = gw_now() - start;

    MPI_Allreduce(MPI_IN_PLACE, seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    GW_TRY(cli_tensors_download(&c->tensors));
    check(c, who);
    return GW_OK;
}

static uint64_t counter(const contest *c, gw_engine_stat which)
{
    uint64_t value = 0;
    gw_engine_counter(c->sweep->engine, which, &value);
    return value;
}

static gw_status note_method(const contest *c, contender *who)
{
    const gw_topology *topology = gw_engine_topology(c->sweep->engine);
    const gw_collective allreduce = {GW_ALLREDUCE, c->tensors.workload.type,
                                     c->tensors.workload.count};

    who->parsed = gw_options_default();
    GW_TRY(gw_options_parse(&who->parsed, who->options.chars, GW_SCOPE_ALLREDUCE));
    if (c->sweep->gpu != NULL)
        gw_tune_for_gpus(&who->parsed, &allreduce, gw_topology_ranks(topology), false);
    GW_TRY(gw_method_choose(topology, &allreduce, &who->parsed, &who->result->method));
    who->result->coded = gw_method_codes(who->result->method, topology, &who->parsed);
    return GW_OK;
}

/* The first call makes the plan, opens connections and touches memory, so its time is dropped. */
static gw_status warm_up(contest *c, contender *who)
{
    const uint64_t sent = counter(c, GW_ENGINE_BYTES_SENT);
    const uint64_t held = counter(c, GW_ENGINE_PLAN_BYTES);
    double seconds;

    if (is_rival(who))
        return take_turn(c, who, &seconds);
    GW_TRY(cli_agree(note_method(c, who)));
    GW_TRY(take_turn(c, who, &seconds));
    uint64_t most[] = {counter(c, GW_ENGINE_BYTES_SENT) - sent,
                       counter(c, GW_ENGINE_PLAN_BYTES) - held};
    take_most(most, GW_LENGTH(most));
    who->result->sent_bytes = most[0];
    who->result->plan_bytes = most[1];
    return GW_OK;
}

static double progress(const cli_sweep *sweep, const contender *who)
{
    return cli_progress(sweep, who->result->repeats, who->spent);
}

/*
 * The one that is furthest behind, so that each one's turns spread over the whole contest and
 * noise hits all alike. Ties go by lot, so that nobody always follows the same rival.
 */
static contender *next_in_turn(contest *c)
{
    const long count = c->end - c->contenders;
    const long first = nrand48(c->draws);
    contender *next = NULL;
    double least = 1;

    for (long i = 0; i < count; i++) {
        contender *who = &c->contenders[(first % count + i) % count];
        if (progress(c->sweep, who) < least) {
            least = progress(c->sweep, who);
            next = who;
        }
    }
    return next;
}

/* A sparsifier pays back only its share in each call, and random-k a quarter of that. */
static size_t most_repayments(const contest *c, const contender *who)
{
    const double round = fmin(1 / who->parsed.ratio, (double)c->tensors.workload.count);
    const size_t rounds[] = {[GW_RECODED] = 0, [GW_GATHERED] = 2, [GW_MERGED] = 64};
    return MOST_REPAYMENTS + rounds[gw_codec_scheme(&who->parsed)] * (size_t)round;
}

/*
 * One lossy result may be as far off as a wrong one. But error feedback only delays what it
 * withholds, so further calls on zeros must bring the sum of all results close to the right one.
 */
static gw_status settle(contest *c, contender *who)
{
    const cli_workload *w = &c->tensors.workload;

    memset(w->in, 0, w->count * gw_dtype_size(w->type));
    GW_TRY(cli_tensors_upload(&c->tensors));
    for (size_t i = 0; i < most_repayments(c, who); i++) {
        const bool close = cli_errors_running_error(&who->errors, w) <= running_error_limit;
        uint64_t owing = !close;
        take_most(&owing, 1);
        if (!owing)
            return GW_OK;
        GW_TRY(call(c, who));
        GW_TRY(cli_tensors_download(&c->tensors));
        cli_errors_repay(&who->errors, w, who->divisor);
    }
    who->result->failure = "the results do not add up to the inputs";
    return GW_OK;
}

/* Without feedback nothing is paid back, but an unbiased codec's results have the right size. */
static void check_gain(const contest *c, const contender *who)
{
    const double gain = cli_errors_gain(&who->errors);
    /* So few of a small tensor's values may have been sent that the measured noise is too low. */
    const double sent = (double)GW_MIN(c->tensors.workload.count, (size_t)CLI_SAMPLES) *
                        (double)who->errors.calls *
                        (who->parsed.codec == GW_CODEC_RANDK ? who->parsed.ratio : 1);
    const double noise =
        fmax(cli_errors_gain_error(&who->errors, &c->tensors.workload), 1 / sqrt(sent));
    const double slack = running_error_limit + 8 * noise;
    const double least = gw_codec_class_of(who->parsed.codec)->unbiased ? 1 : 0;

    if (!(gain >= least - slack && gain <= 1 + slack))
        who->result->failure = "the results do not add up to the inputs";
}

static gw_status conclude(contest *c, contender *who)
{
    cli_result *result = who->result;

    result->seconds = cli_median(who->times, result->repeats);
    result->error = cli_errors_call_error(&who->errors, &c->tensors.workload);
    if (result->coded && result->failure == NULL) {
        if (gw_codec_keeps_residuals(&who->parsed))
            GW_TRY(settle(c, who));
        else
            check_gain(c, who);
    }
    if (!is_rival(who))
        GW_TRY(gw_forget(c->sweep->engine, who->options.chars));
    return GW_OK;
}

static gw_status enrol(contest *c, cli_result *results)
{
    const cli_sweep *sweep = c->sweep;
    const size_t rivals = cli_rivals(sweep);

    c->end = c->contenders = gw_zeroed(cli_contenders(sweep), sizeof *c->contenders);
    if (c->contenders == NULL)
        return gw_fail_memory("the contenders");
    for (size_t i = 0; i < cli_contenders(sweep); i++) {
        contender *who = c->end++;
        who->result = &results[i];
        who->result->runner = i < rivals ? (cli_runner)i : CLI_LIBRARY;
        who->divisor = i >= rivals && sweep->parsed.op == GW_REDUCE_MEAN ? cli_ranks() : 1;
        who->times = gw_zeroed(cli_most_repeats(sweep), sizeof *who->times);
        if (who->times == NULL)
            return gw_fail_memory("the times");
        if (i < rivals)
            continue;
        who->result->codec = (gw_codec_id)sweep->codecs.at[(i - rivals) / sweep->algos.count];
        who->result->algo = (gw_algorithm)sweep->algos.at[(i - rivals) % sweep->algos.count];
        who->options = cli_options_of(sweep, who->result->codec, who->result->algo);
    }
    return GW_OK;
}

static gw_status compete(contest *c)
{
    for (contender *who = c->contenders; who < c->end; who++)
        GW_TRY(warm_up(c, who));
    for (contender *who; (who = next_in_turn(c)) != NULL;) {
        double *seconds = &who->times[who->result->repeats++];
        GW_TRY(take_turn(c, who, seconds));
        who->spent += *seconds;
    }
    for (contender *who = c->contenders; who < c->end; who++)
        GW_TRY(conclude(c, who));
    return GW_OK;
}

gw_status cli_contest(const cli_sweep *sweep, size_t size)
{
    contest c = {.sweep = sweep};
    gw_status status = cli_agree(enrol(&c, cli_results(sweep, size)));

    if (status == GW_OK)
        status = cli_tensors_make(sweep, sweep->counts.at[size], &c.tensors);
    if (status == GW_OK)
        status = compete(&c);

    /* A failed engine leaves its buffers with MPI. */
    if (!cli_is_fatal(status))
        cli_tensors_free(&c.tensors);
    for (contender *who = c.contenders; who != c.end; who++)
        free(who->times);
    free(c.contenders);
    return status;
}
