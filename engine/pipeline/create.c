/* Creating, committing and destroying a pipeline. */
#include "base/clock.h"
#include "base/dtype.h"
#include "pipeline/pipeline.h"
#include "runtime/cuda/links.h"
#include "runtime/trace/trace.h"
#include "topology/topology.h"

#include <stdlib.h>

static const char CREATE[] = "gw_pipeline_create";
static const double HEARTBEATS_IN_A_TIMEOUT = 4;

/* What gw_pipeline_create() was given. */
typedef struct arguments {
    gw_model model;
    gw_options options, sync_options;
    const char *sync_text;
    double shortest_timeout; /* of any rank */
} arguments;

/* What a rank does by itself */

static gw_status read_arguments(arguments *r, const gw_model *model, const char *options)
{
    GW_TRY(gw_options_parse(&r->options, options, GW_SCOPE_PIPELINE));
    gw_status status = gw_options_parse(&r->sync_options, r->sync_text, GW_SCOPE_SYNC);
    if (status == GW_OK && r->sync_options.exchange == GW_EXCHANGE_WEIGHTS)
        return gw_fail(GW_ERR_OPTION,
                       "a pipeline exchanges gradients, so it cannot take exchange=weights");
    if (status == GW_OK && r->sync_options.scatter)
        return gw_fail(GW_ERR_OPTION,
                       "a stage needs whole gradients, so it cannot take scatter=on");
    if (status == GW_OK)
        status = gw_sync_complete_options(&r->sync_options);
    if (status != GW_OK)
        return gw_fail(status, "in the sync options: %s", gw_last_error());
    if (model == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "model is NULL");
    if (model->size != sizeof *model || model->layer_size != sizeof *model->layers)
        return gw_fail(GW_ERR_ARGUMENT,
                       "the model's size and layer_size are %zu and %zu; set them with "
                       "GW_MODEL_SIZES, and build against this release",
                       model->size, model->layer_size);
    r->model = *model;
    if (model->forward == NULL || model->backward == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the model's %s callback is NULL",
                       model->forward == NULL ? "forward" : "backward");
    if (model->weight == NULL && r->options.schedule == GW_SCHEDULE_ZERO_BUBBLE)
        return gw_fail(GW_ERR_ARGUMENT, "schedule=zero-bubble needs the model's weight callback");
    if (r->sync_options.nonfinite == GW_NONFINITE_SKIP && r->sync_options.staleness > 0)
        return gw_fail(GW_ERR_OPTION, "in a pipeline, nonfinite=skip needs staleness=0: all stages "
                                      "must know a step's result before any takes the next");
    if (r->sync_options.lag == GW_LAG_BOUNDED && r->sync_options.staleness > 0)
        return gw_fail(GW_ERR_OPTION, "a pipeline needs lag=fixed: all stages must deliver the "
                                      "same steps");
    return GW_OK;
}

static gw_status lay_out(gw_pipeline *p, const arguments *r)
{
    const gw_layout *layout = &p->layout;
    const gw_schedule *schedule = &layout->schedule;

    GW_TRY(gw_layout_make(r->model.layers, r->model.layer_count, &r->options, p->comm->topology,
                          &p->layout));
    p->stages = gw_zeroed((size_t)schedule->stages, sizeof *p->stages);
    if (p->stages == NULL)
        return gw_fail_memory("a pipeline's stages");

    const int place = gw_layout_place(layout, p->comm->rank);
    const int replica = place / schedule->ranks;
    p->first_stage = place % schedule->ranks;
    p->model = r->model;
    p->model.layers = NULL;
    for (int i = 0; i < schedule->stages; i++)
        p->stages[i] = (gw_stage){.index = i,
                                  .stages = schedule->stages,
                                  .replica = replica,
                                  .replicas = layout->replicas,
                                  .microbatches = schedule->microbatches,
                                  .first_layer = layout->first_layers[i],
                                  .end_layer = layout->first_layers[i + 1],
                                  .rank = gw_layout_rank(layout, replica, i),
                                  .slots = gw_schedule_held(schedule, i)};
    return GW_OK;
}

/* Agreeing */

static gw_signature layer_signature(const void *layers, size_t index)
{
    const gw_layer *layer = (const gw_layer *)layers + index;
    gw_signature signature = gw_signature_make(CREATE, NULL);
    gw_text lines = {0};

    gw_text_add(&lines, "the output of layer %zu=%zu values of %s\n", index, layer->count,
                gw_dtype_name(layer->type));
    gw_text_add(&lines, "the cost of layer %zu=%.17g\n", index, layer->cost);
    gw_signature_add(&signature, lines.chars);
    return signature;
}

static gw_status agree_on_options(gw_comm *comm, gw_status status, arguments *r)
{
    gw_signature signature = gw_signature_make(CREATE, NULL);
    gw_text lines = {0};
    uint64_t inverted_microseconds = ~(uint64_t)(1e6 * r->options.timeout);

    gw_options_describe(&r->options, GW_SCOPE_PIPELINE, &lines);
    gw_text_add(&lines, "the number of layers=%d\nthe weight callback=%s\n", r->model.layer_count,
                r->model.weight != NULL ? "one" : "none");
    gw_signature_add(&signature, lines.chars);
    status = gw_negotiate(comm, status, &signature, r->options.timeout, &inverted_microseconds);
    r->shortest_timeout = 1e-6 * (double)~inverted_microseconds;
    GW_TRY(status);

    signature = gw_signature_make(CREATE, "sync options");
    gw_signature_add_options(&signature, &r->sync_options, GW_SCOPE_SYNC);
    return gw_negotiate(comm, GW_OK, &signature, r->options.timeout, NULL);
}

/* What the ranks do together */

/* Makes the engine of the ranks that hold the same stages as this one. */
static gw_status open_replicas(gw_pipeline *p, const arguments *r)
{
    int *ranks = gw_zeroed((size_t)p->layout.replicas, sizeof *ranks);
    gw_transport *all = p->comm->transport;
    gw_transport *part = NULL;
    gw_text options = {0};

    for (int replica = 0; ranks != NULL && replica < p->layout.replicas; replica++)
        ranks[replica] = gw_layout_rank(&p->layout, replica, p->first_stage);
    /* Splitting has no timeout, but every rank has just negotiated, and so is on its way here. */
    gw_status status = ranks != NULL ? all->ops->split(all, ranks, p->layout.replicas, &part)
                                     : gw_fail_memory("a pipeline");
    /* A number of hosts in GRADWEAVE_OPTIONS is that of the whole job, and so is a trace. */
    gw_text_add(&options, "timeout=%.17g link=%.0fkbit hosts=auto trace=off", r->options.timeout,
                8e-3 * p->comm->topology->link_rate);
    gw_text_add(&options, " transport=%s gpu_transport=%s",
                gw_options_choice("transport", (int)r->options.transport),
                gw_options_choice("gpu_transport", (int)r->options.gpu_transport));
    if (status == GW_OK)
        status = gw_engine_open(part, GW_OK, options.chars, &p->replicas);
    else
        gw_comm_abort(p->comm, status);

    if (status == GW_OK) {
        p->replicas->comm->known_as = ranks;
        gw_trace_share(p->replicas->comm, p->comm);
    } else {
        free(ranks);
    }
    return status;
}

static gw_status open_syncs(gw_pipeline *p, const arguments *r)
{
    GW_TRY(open_replicas(p, r));
    for (gw_stage *s = NULL; (s = gw_pipeline_next(p, s)) != NULL;) {
        GW_TRY(gw_sync_create(p->replicas, r->sync_text, &s->sync));
        s->sync->of_a_stage = true;
    }
    p->heartbeat.interval = r->shortest_timeout / HEARTBEATS_IN_A_TIMEOUT;
    p->heartbeat.last = gw_now();
    return gw_comm_take_tags(p->comm, 1, &p->heartbeat.tag);
}

static gw_status open_plan(gw_pipeline *p, gw_status status)
{
    const gw_pass_kernel kernel = gw_pipeline_kernel(p);
    gw_graph *graph = NULL;

    if (status == GW_OK)
        status = gw_graph_create_for(p->comm->size, p->comm->rank, &graph);
    if (status == GW_OK)
        status = gw_build_pipeline(graph, &p->layout, &p->options, &kernel);
    status =
        gw_plan_open(p->comm, status, graph, "a pipeline", &p->options, p->device, NULL, &p->plan);
    gw_graph_destroy(graph);
    return status;
}

static gw_status open_all(gw_pipeline *p, const arguments *r)
{
    GW_TRY(gw_negotiate_each(p->comm, CREATE, "layer", (size_t)r->model.layer_count,
                             layer_signature, r->model.layers, r->options.timeout));
    GW_TRY(gw_agree_on_links(p->comm, GW_OK, p->device, r->options.timeout, &(bool){false}));
    return open_plan(p, open_syncs(p, r));
}

/* Collective, once the pipeline has a plan or syncs. Keeps the first failure in `error`. */
static void free_pipeline(gw_pipeline *p, gw_error *error)
{
    if (p == NULL)
        return;
    gw_comm *comm = p->comm;

    gw_pipeline_share_failure(p);
    gw_error_keep(error, gw_plan_destroy(p->plan));
    gw_pipeline_share_failure(p);
    for (gw_stage *s = NULL; p->stages != NULL && (s = gw_pipeline_next(p, s)) != NULL;) {
        if (s->sync != NULL)
            s->sync->of_a_stage = false;
        const gw_status status = gw_sync_destroy(s->sync);
        /* A step that failed has been reported, and is bound to be undelivered. */
        gw_error_keep(error, p->error.status == GW_OK ? status : GW_OK);
    }
    gw_error_keep(error, gw_engine_destroy(p->replicas));
    gw_comm_return_tags(comm, p->heartbeat.tag);
    gw_layout_free(&p->layout);
    free(p->stages);
    gw_comm_dispose(comm, p);
    gw_comm_release(comm);
}

/* The calls */

gw_status gw_pipeline_create(gw_engine *engine, const gw_model *model, const char *options,
                             const char *sync_options, gw_pipeline **pipeline)
{
    if (pipeline != NULL)
        *pipeline = NULL;
    GW_TRY(gw_engine_check(engine));

    arguments r = {
        .options = engine->defaults, .sync_options = engine->defaults, .sync_text = sync_options};
    gw_pipeline *made = NULL;

    gw_status status = read_arguments(&r, model, options);
    if (status == GW_OK && pipeline == NULL)
        status = gw_fail(GW_ERR_ARGUMENT, "the pointer for the new pipeline is NULL");
    if (status == GW_OK && (made = malloc(sizeof *made)) == NULL)
        status = gw_fail_memory("a pipeline");
    if (made != NULL) {
        *made = (gw_pipeline){.comm = gw_comm_retain(engine->comm),
                              .options = r.options,
                              .lock = PTHREAD_MUTEX_INITIALIZER};
        status = lay_out(made, &r);
    }
    if (status == GW_OK && r.model.gpu_address != NULL)
        status = gw_device_locate(r.model.gpu_address, &made->device);
    status = agree_on_options(engine->comm, status, &r);
    if (status == GW_OK && made != NULL)
        status = open_all(made, &r);
    if (status == GW_OK && made != NULL) {
        *pipeline = made;
        return GW_OK;
    }

    gw_error error = {0};
    gw_error_keep(&error, status);
    free_pipeline(made, &error);
    return gw_error_raise(&error);
}

const gw_stage *gw_pipeline_stage(const gw_pipeline *pipeline, int index)
{
    const bool exists = pipeline != NULL && index >= 0 && index < pipeline->layout.schedule.stages;
    return exists ? &pipeline->stages[index] : NULL;
}

static gw_status commit_syncs(const gw_pipeline *p)
{
    for (gw_stage *s = NULL; (s = gw_pipeline_next(p, s)) != NULL;) {
        const gw_status status = s->sync->committed ? GW_OK : gw_sync_commit(s->sync);
        if (status != GW_OK)
            return gw_fail(status, "at stage %d: %s", s->index, gw_last_error());
    }
    return GW_OK;
}

gw_status gw_pipeline_commit(gw_pipeline *pipeline)
{
    if (pipeline == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "pipeline is NULL");
    GW_TRY(gw_comm_check(pipeline->comm));

    const gw_signature signature = gw_signature_make("gw_pipeline_commit", NULL);
    const double timeout = pipeline->options.timeout;
    const gw_status status = pipeline->committed
                                 ? gw_fail(GW_ERR_STATE, "the pipeline has been committed already")
                                 : GW_OK;

    /* The syncs commit on another engine, where a rank in the wrong call would never arrive. */
    GW_TRY(gw_negotiate(pipeline->comm, status, &signature, timeout, NULL));
    GW_TRY(gw_negotiate(pipeline->comm, commit_syncs(pipeline), &signature, timeout, NULL));
    pipeline->committed = true;
    return GW_OK;
}

gw_status gw_pipeline_destroy(gw_pipeline *pipeline)
{
    gw_error error = {0};

    if (pipeline != NULL && gw_fork_check() != GW_OK)
        return GW_ERR_STATE;
    free_pipeline(pipeline, &error);
    return gw_error_raise(&error);
}
