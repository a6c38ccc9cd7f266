/* A pipeline's step: the passes on the workers, and the caller's wait beside them. */
#include "base/clock.h"
#include "pipeline/pipeline.h"

#include <inttypes.h>

/* Passes */

static void set_progress(gw_pipeline *p, gw_pass_record running, gw_pass_record ended)
{
    pthread_mutex_lock(&p->lock);
    p->running = running;
    p->ended = ended;
    p->since = gw_now();
    pthread_mutex_unlock(&p->lock);
}

static gw_pass_kind last_kind(const gw_pipeline *p)
{
    return p->model.weight != NULL ? GW_PASS_WEIGHT : GW_PASS_BACKWARD;
}

static int run_pass(gw_pipeline *p, gw_call *call, gw_stream stream)
{
    const gw_pass_fn callbacks[] = {p->model.forward, p->model.backward, p->model.weight};
    gw_pass pass;
    gw_pass_record record = {gw_pipeline_pass(&p->layout, call, &pass), p->comm->rank};
    const gw_scheduled_pass at = record.pass;

    pass.stage = &p->stages[at.stage];
    pass.stream = stream;
    pass.slot = pass.microbatch % pass.stage->slots;
    set_progress(p, record, (gw_pass_record){0});
    record.result = callbacks[at.kind](&pass, p->model.context);
    set_progress(p, (gw_pass_record){0}, record);

    /* Marks on the host cannot wait for a stream, so those are left to the end of the passes. */
    if (at.kind == last_kind(p) && pass.microbatch == pass.stage->microbatches - 1 &&
        (stream == NULL || pass.stage->sync->residence.device == p->device))
        gw_sync_mark_rest(pass.stage->sync);
    return record.result;
}

static int run_on_host(gw_call *call, void *pipeline)
{
    return run_pass(pipeline, call, NULL);
}

/* A tensor that is marked in a pass is exchanged after what the pass has queued. */
static int run_on_gpu(gw_call *call, gw_stream stream, void *pipeline)
{
    gw_stream before = gw_callers_stream();

    gw_cuda_set_stream(stream);
    const int result = run_pass(pipeline, call, stream);
    gw_cuda_set_stream(before);
    return result;
}

gw_pass_kernel gw_pipeline_kernel(gw_pipeline *pipeline)
{
    return (gw_pass_kernel){last_kind(pipeline), run_on_host, run_on_gpu, pipeline};
}

/* Waiting */

typedef struct step_wait {
    gw_pipeline *pipeline;
    uint64_t step;
    gw_report all; /* of the last agreement */
    uint64_t traffic;
    double last_traffic;
} step_wait;

static gw_text name_pass(const gw_pass_record *record)
{
    const gw_scheduled_pass *pass = &record->pass;
    gw_text name = {0};

    gw_text_add(&name, "the %s pass of micro-batch %d at stage %d", gw_pass_name(pass->kind),
                pass->microbatch, pass->stage);
    return name;
}

static void describe_step(void *context, gw_text *text)
{
    gw_text_add(text, "step %" PRIu64 " of a pipeline", ((const step_wait *)context)->step);
}

void gw_pipeline_share_failure(const gw_pipeline *pipeline)
{
    gw_comm *all = pipeline->comm;
    gw_comm *replicas = pipeline->replicas != NULL ? pipeline->replicas->comm : all;

    if (all->failed != replicas->failed)
        gw_comm_abort(all->failed ? replicas : all,
                      gw_error_raise(all->failed ? &all->failure : &replicas->failure));
}

/* For how long nothing has got done on this rank. The heartbeat's own messages do not count. */
static double idle_seconds(step_wait *v, double last_pass)
{
    const gw_pipeline *p = v->pipeline;
    const uint64_t traffic =
        p->comm->counters[GW_ENGINE_BYTES_RECEIVED] + p->replicas->comm->activity;
    const double now = gw_now();

    if (traffic != v->traffic)
        v->last_traffic = now;
    v->traffic = traffic;
    return now - GW_MAX(last_pass, v->last_traffic);
}

static void time_out(step_wait *v)
{
    const gw_pipeline *p = v->pipeline;
    gw_text text = {0};

    gw_text_add(&text, "timed out after %g s in ", p->options.timeout);
    describe_step(v, &text);
    if (v->all.longest.seconds > 0)
        gw_text_add(&text, ", waiting for %s on rank %d", name_pass(&v->all.longest).chars,
                    v->all.longest.rank);
    else
        gw_text_add(&text, ": every rank answers, but none gets any further");
    gw_comm_abort(p->comm, gw_fail(GW_ERR_TIMEOUT, "%s", text.chars));
}

static bool failed_sooner(const gw_pass_record *a, const gw_pass_record *b)
{
    if (a->result == 0 || b->result == 0)
        return a->result != 0;
    return a->pass.start != b->pass.start ? a->pass.start < b->pass.start : a->rank < b->rank;
}

static void merge_reports(const gw_agreement *agreement, const void *from)
{
    gw_report *a = agreement->values;
    const gw_report *b = from;

    a->busy |= b->busy;
    a->nonfinite |= b->nonfinite;
    a->idle = GW_MIN(a->idle, b->idle);
    if (failed_sooner(&b->failure, &a->failure))
        a->failure = b->failure;
    if (b->longest.seconds != a->longest.seconds ? b->longest.seconds > a->longest.seconds
                                                 : b->longest.rank < a->longest.rank)
        a->longest = b->longest;
    if (b->codec.result != 0 && (a->codec.result == 0 || b->codec.stage < a->codec.stage))
        a->codec = b->codec;
}

/* Takes part in the heartbeat. Its messages keep a wait from timing out, so this checks for that.
 */
static void report(step_wait *v, gw_report own)
{
    static const gw_value_type type = {merge_reports};
    gw_pipeline *p = v->pipeline;
    gw_heartbeat *h = &p->heartbeat;

    pthread_mutex_lock(&p->lock);
    own.failure = p->ended;
    own.longest = p->running;
    own.longest.seconds = p->running.pass.end > 0 ? gw_now() - p->since : 0;
    own.idle = idle_seconds(v, p->since);
    pthread_mutex_unlock(&p->lock);

    if (!h->started && !p->comm->failed && (!own.busy || gw_now() - h->last >= h->interval)) {
        h->started = true;
        h->reports[0] = own;
        gw_agreement_set(&h->agreement, p->comm, h->tag, &type, h->reports, sizeof own, gw_flag_set,
                         &h->ended);
        gw_agreement_start(&h->agreement);
    }
    const bool heard = atomic_exchange(&h->ended, false);
    if (heard) {
        h->started = false;
        h->last = gw_now();
        v->all = h->reports[0];
    }
    /* A rank that runs a kernel is not waiting for anyone. */
    if (heard && v->all.busy && p->comm->running == 0 &&
        GW_MIN(own.idle, v->all.idle) > p->options.timeout)
        time_out(v);
    gw_pipeline_share_failure(p);
}

static bool passes_have_ended(void *context)
{
    step_wait *v = context;

    report(v, (gw_report){.busy = true});
    return gw_plan_retire(v->pipeline->plan, v->step);
}

static bool all_are_done(void *context)
{
    step_wait *v = context;
    const gw_pipeline *p = v->pipeline;
    gw_report own = {0};

    for (gw_stage *s = NULL; (s = gw_pipeline_next(p, s)) != NULL;) {
        gw_arrival arrival = {0};
        own.busy |= !gw_sync_has_arrived(s->sync, &arrival);
        own.nonfinite |= arrival.nonfinite;
        if (own.codec.result == 0)
            own.codec = (struct gw_codec_failure){
                s->index, gw_comm_known_as(s->sync->comm, arrival.failure.rank),
                arrival.failure.result};
    }
    report(v, own);
    /* A failed comm holds no more agreements, and what its syncs have launched only unwinds. */
    return p->comm->failed ? !own.busy && !p->heartbeat.started : !v->all.busy;
}

static void check_peers(void *context)
{
    const step_wait *v = context;
    const gw_pipeline *p = v->pipeline;

    gw_check_step_is_coming(p->comm, (gw_step_id){p->plan->first_tag, v->step}, "a pipeline");
    for (gw_stage *s = NULL; !p->replicas->comm->failed && (s = gw_pipeline_next(p, s)) != NULL;)
        gw_sync_check_step_is_coming(s->sync, s->sync->step);
}

static void await_step(step_wait *v)
{
    const gw_pipeline *p = v->pipeline;

    /* This thread runs no pass, so that it can move transfers even with no progress thread. */
    gw_wait(&(gw_waiting){p->comm, p->options.timeout, passes_have_ended, describe_step, v,
                          .polls_only = true, .on_silence = check_peers});
    /* Even after a failure, replicas that got further wait for the remaining gradients. */
    for (gw_stage *s = NULL; (s = gw_pipeline_next(p, s)) != NULL;)
        gw_sync_mark_rest(s->sync);
    gw_wait(&(gw_waiting){p->comm, p->options.timeout, all_are_done, describe_step, v,
                          .on_silence = check_peers});
}

/* A failure or a NaN at one stage undoes the step at all stages. */
static gw_status end_step(const step_wait *v)
{
    const gw_pipeline *p = v->pipeline;
    const gw_pass_record *failure = &v->all.failure;
    const struct gw_codec_failure *codec = &v->all.codec;
    gw_error error = {0};

    if (p->comm->failed)
        return gw_error_raise(&p->comm->failure);
    if (failure->result != 0)
        gw_error_keep(&error,
                      gw_fail(GW_ERR_KERNEL,
                              "step %" PRIu64 " of a pipeline failed: %s returned %d on rank %d",
                              v->step, name_pass(failure).chars, failure->result, failure->rank));
    if (codec->result != 0)
        gw_error_keep(&error,
                      gw_fail(GW_ERR_KERNEL,
                              "step %" PRIu64 " of a pipeline failed: a codec of stage %d's "
                              "sync returned %d on rank %d",
                              v->step, codec->stage, codec->result, codec->rank));

    const bool undone = v->all.nonfinite || error.status != GW_OK;
    for (gw_stage *s = NULL; (s = gw_pipeline_next(p, s)) != NULL;) {
        if (s->sync->options.nonfinite == GW_NONFINITE_SKIP && undone)
            gw_sync_flag_nonfinite(s->sync);
        gw_error_keep(&error, gw_sync_wait(s->sync));
    }
    gw_pipeline_share_failure(p);
    return gw_error_raise(&error);
}

static gw_status check_steppable(const gw_pipeline *p)
{
    if (!p->committed)
        return gw_fail(GW_ERR_STATE,
                       "the pipeline has not been committed; call gw_pipeline_commit first");
    if (p->error.status != GW_OK)
        return gw_fail(GW_ERR_STATE, "the pipeline can only be destroyed: %s", p->error.text);
    return gw_comm_check(p->comm);
}

static gw_status run_step(gw_pipeline *p, int *nonfinite)
{
    step_wait v = {.pipeline = p, .all = {.busy = true}};

    GW_TRY(check_steppable(p));
    set_progress(p, (gw_pass_record){0}, (gw_pass_record){0});
    GW_TRY(gw_plan_start(p->plan, &v.step));

    await_step(&v);
    gw_status status = end_step(&v);
    gw_error_keep(&p->error, status);
    if (status == GW_OK && nonfinite != NULL)
        *nonfinite = v.all.nonfinite;
    return status;
}

gw_status gw_pipeline_step(gw_pipeline *pipeline, int *nonfinite)
{
    if (pipeline == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "pipeline is NULL");
    if (atomic_exchange(&pipeline->stepping, true))
        return gw_fail(GW_ERR_STATE, "a step of the pipeline is running already");
    const gw_status status = run_step(pipeline, nonfinite);
    pipeline->stepping = false;
    return status;
}
