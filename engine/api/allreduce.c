#include "api/engine.h"
#include "base/dtype.h"

#include <stdlib.h>
#include <string.h>

typedef struct request {
    const char *name;
    const void *in;
    void *out;
    size_t count;
    gw_dtype type;
    const char *text;
    gw_options options;
} request;

static gw_status check_buffers(const request *r)
{
    const size_t size = gw_dtype_size(r->type);
    const uintptr_t in = (uintptr_t)r->in;
    const uintptr_t out = (uintptr_t)r->out;

    if (r->count == 0)
        return GW_OK;
    if (in == 0 || out == 0)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", in == 0 ? "in" : "out");
    if (r->in == MPI_IN_PLACE)
        return gw_fail(GW_ERR_ARGUMENT, "in is MPI_IN_PLACE; pass the same pointer as out instead");
    if (in % size != 0 || out % size != 0)
        return gw_fail(GW_ERR_ARGUMENT, "%s is not aligned for %s", in % size != 0 ? "in" : "out",
                       gw_dtype_name(r->type));
    if (in != out && (in < out ? out - in : in - out) < r->count * size)
        return gw_fail(GW_ERR_ARGUMENT, "in and out overlap without being the same");
    return GW_OK;
}

/* Parses the request into `motion`, and checks it against the name's plan if there is one. */
static gw_status read_request(request *r, const gw_named *named, gw_motion *motion)
{
    gw_text lines = {0};

    *motion = gw_motion_make("gw_allreduce", r->name);
    gw_status status = gw_options_parse(&r->options, r->text, GW_SCOPE_ALLREDUCE);
    if (status == GW_OK && r->name == NULL)
        status = gw_fail(GW_ERR_ARGUMENT, "name is NULL");
    if (status == GW_OK)
        status = gw_check_allreduce(r->count, r->type, &r->options);
    if (status != GW_OK)
        return status;

    gw_text_add(&lines, "count=%zu\ntype=%s\n", r->count, gw_dtype_name(r->type));
    gw_options_describe(&r->options, GW_SCOPE_ALLREDUCE, &lines);
    gw_motion_add(motion, lines.chars);
    if (named == NULL || named->motion.hash == motion->hash)
        return GW_OK;
    const gw_difference d = gw_motion_compare(&named->motion, motion);
    return gw_fail(GW_ERR_MISMATCH, "its plan has %s=%s, not %s; gw_forget() frees the name",
                   d.key.chars, d.first.chars, d.second.chars);
}

static bool is_repeat(const request *r, const gw_named *named)
{
    return named != NULL && named->count == r->count && named->type == r->type &&
           named->options != NULL && strcmp(named->options, r->text) == 0;
}

static void remember(const request *r, gw_named *named, const gw_motion *motion)
{
    free(named->options);
    named->options = strdup(r->text); /* If that fails, the next call is only parsed again. */
    named->count = r->count;
    named->type = r->type;
    named->motion = *motion;
    named->plan->timeout = r->options.timeout;
}

static gw_status make_plan(gw_engine *engine, const request *r, gw_named **named)
{
    gw_team *team = engine->team;
    gw_graph *graph = NULL;
    gw_text name = {0};

    gw_text_add(&name, "gw_allreduce \"%.100s\"", r->name);
    *named = gw_registry_add(&engine->named, r->name);
    if (*named == NULL)
        return gw_plan_open(team, gw_fail_memory("a name"), NULL, name.chars, &r->options, NULL);

    gw_status status = gw_graph_create_for(team->size, team->rank, &graph);
    if (status == GW_OK)
        status = gw_build_allreduce(graph, r->count, r->type, &r->options, &(*named)->buffers);
    status = gw_plan_open(team, status, graph, name.chars, &r->options, &(*named)->plan);
    gw_graph_destroy(graph);
    if (status != GW_OK)
        gw_registry_remove(&engine->named, r->name);
    return status;
}

gw_status gw_allreduce(gw_engine *engine, const char *name, const void *in, void *out, size_t count,
                       gw_dtype type, const char *options)
{
    gw_status status = gw_engine_check(engine);
    if (status != GW_OK)
        return status;

    request r = {
        name, in, out, count, type, options != NULL ? options : "", gw_engine_defaults(engine)};
    gw_named *named = name != NULL ? gw_registry_find(&engine->named, name) : NULL;
    const bool repeat = is_repeat(&r, named);
    gw_motion fresh;

    if (repeat)
        r.options.timeout = named->plan->timeout;
    else
        status = read_request(&r, named, &fresh);
    if (status == GW_OK)
        status = check_buffers(&r);
    if (status != GW_OK)
        status = gw_fail(status, "gw_allreduce \"%.200s\": %s", name != NULL ? name : "",
                         gw_last_error());

    status =
        gw_vote(engine->team, status, repeat ? &named->motion : &fresh, r.options.timeout, NULL);
    if (status == GW_OK && named == NULL)
        status = make_plan(engine, &r, &named);
    if (status != GW_OK)
        return status;

    if (!repeat)
        remember(&r, named, &fresh);
    gw_plan_bind(named->plan, named->buffers.in, (void *)in);
    gw_plan_bind(named->plan, named->buffers.out, out);
    return gw_plan_run(named->plan);
}

gw_status gw_forget(gw_engine *engine, const char *name)
{
    gw_status status = gw_engine_check(engine);
    if (status != GW_OK)
        return status;

    const gw_motion motion = gw_motion_make("gw_forget", name);
    if (name == NULL)
        status = gw_fail(GW_ERR_ARGUMENT, "gw_forget: name is NULL");
    status = gw_vote(engine->team, status, &motion, engine->team->timeout, NULL);
    if (status == GW_OK)
        gw_registry_remove(&engine->named, name);
    return status;
}
