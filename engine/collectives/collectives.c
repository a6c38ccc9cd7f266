/* The blocking collectives. */
#include "collectives/invocation.h"

#include <gradweave/collectives.h>

#include <string.h>

gw_status gw_allreduce(gw_engine *engine, const char *name, const void *in, void *out, size_t count,
                       gw_dtype type, const char *options)
{
    const gw_collective c = {.kind = GW_ALLREDUCE, .type = type, .count = count};
    return gw_invocation_run((gw_invocation){engine, c, name, in, out, options});
}

gw_status gw_reduce_scatter(gw_engine *engine, const char *name, const void *in, void *out,
                            size_t count, const size_t *counts, gw_dtype type, const char *options)
{
    const gw_collective c = {
        .kind = GW_REDUCE_SCATTER, .type = type, .count = count, .counts = counts};
    return gw_invocation_run((gw_invocation){engine, c, name, in, out, options});
}

gw_status gw_reduce(gw_engine *engine, const char *name, const void *in, void *out, size_t count,
                    gw_dtype type, int root, const char *options)
{
    const gw_collective c = {.kind = GW_REDUCE, .type = type, .count = count, .root = root};
    return gw_invocation_run((gw_invocation){engine, c, name, in, out, options});
}

gw_status gw_allgather(gw_engine *engine, const void *in, void *out, size_t count,
                       const size_t *counts, gw_dtype type, const char *options)
{
    const gw_collective c = {.kind = GW_ALLGATHER, .type = type, .count = count, .counts = counts};
    return gw_invocation_run((gw_invocation){engine, c, NULL, in, out, options});
}

gw_status gw_gather(gw_engine *engine, const void *in, void *out, size_t count,
                    const size_t *counts, gw_dtype type, int root, const char *options)
{
    const gw_collective c = {GW_GATHER, type, count, counts, root};
    return gw_invocation_run((gw_invocation){engine, c, NULL, in, out, options});
}

gw_status gw_scatter(gw_engine *engine, const void *in, void *out, size_t count,
                     const size_t *counts, gw_dtype type, int root, const char *options)
{
    const gw_collective c = {GW_SCATTER, type, count, counts, root};
    return gw_invocation_run((gw_invocation){engine, c, NULL, in, out, options});
}

gw_status gw_broadcast(gw_engine *engine, void *data, size_t count, gw_dtype type, int root,
                       const char *options)
{
    const gw_collective c = {.kind = GW_BROADCAST, .type = type, .count = count, .root = root};
    return gw_invocation_run((gw_invocation){engine, c, NULL, data, data, options});
}

/* No negotiation ends before every rank has begun it, so a barrier needs no graph. */
gw_status gw_barrier(gw_engine *engine, const char *options)
{
    GW_TRY(gw_engine_check(engine));

    const gw_signature signature = gw_signature_make("gw_barrier", NULL);
    gw_options parsed = engine->defaults;
    gw_status status = gw_options_parse(&parsed, options, GW_SCOPE_BARRIER);
    return gw_negotiate(engine->comm, status, &signature, parsed.timeout, NULL);
}

gw_status gw_expect_same(gw_engine *engine, const char *key, const char *value)
{
    GW_TRY(gw_engine_check(engine));
    if (key == NULL || value == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", key == NULL ? "key" : "value");
    if (strpbrk(key, "=\n") != NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the key \"%.200s\" has a \"=\" or a line break", key);
    gw_negotiation_expect(engine->comm, key, value);
    return GW_OK;
}

gw_status gw_forget(gw_engine *engine, const char *name)
{
    GW_TRY(gw_engine_check(engine));

    const gw_signature signature = gw_signature_make("gw_forget", name);
    gw_status status = name != NULL ? gw_named_check_idle(gw_registry_find(&engine->named, name))
                                    : gw_fail(GW_ERR_ARGUMENT, "name is NULL");
    if (status != GW_OK)
        status = gw_fail(status, "gw_forget: %s", gw_last_error());
    status = gw_negotiate(engine->comm, status, &signature, engine->comm->timeout, NULL);
    if (status == GW_OK)
        gw_registry_remove(&engine->named, name);
    return status;
}
