#include "python/native/facts.h"

#include "base/hash.h"
#include "collectives/invocation.h"

#include <string.h>

static const gw_collective_kind kinds[] = {
    [GW_PY_ALLREDUCE] = GW_ALLREDUCE, [GW_PY_REDUCE_SCATTER] = GW_REDUCE_SCATTER,
    [GW_PY_ALLGATHER] = GW_ALLGATHER, [GW_PY_GATHER] = GW_GATHER,
    [GW_PY_BROADCAST] = GW_BROADCAST,
};

/* The facts go right after the call's name: a type says more than a count of bytes would. */
static gw_signature led_by(const char *facts, const gw_signature *signature)
{
    const char *lines = signature->lines.chars;
    const size_t call = strcspn(lines, "\n") + 1;
    gw_signature made = {.hash = gw_hash_text(signature->hash, facts)};

    gw_text_add(&made.lines, "%.*s%s%s", (int)call, lines, facts, lines + call);
    return made;
}

gw_status gw_py_move(gw_engine *engine, gw_py_kind kind, const void *in, void *out, size_t count,
                     const size_t *counts, gw_dtype type, int root, const char *options,
                     const char *facts)
{
    gw_invocation call = {engine, {kinds[kind], type, count, counts, root}, NULL, in, out, options};
    gw_reading reading;

    GW_TRY(gw_engine_check(engine));

    gw_status status = gw_invocation_read(&call, &reading);
    const gw_signature plain = reading.fresh;
    reading.fresh = led_by(facts, &plain);
    GW_TRY(gw_invocation_agree(&call, &reading, status));
    reading.named->signature = plain; /* The plan serves all arrays of this many bytes. */
    return gw_plan_run(reading.named->plan);
}

gw_status gw_py_compare_reduction(gw_engine *engine, gw_py_kind kind, const char *name,
                                  const void *in, void *out, size_t count, const size_t *counts,
                                  gw_dtype type, const char *options, const char *facts)
{
    gw_invocation call = {engine, {kinds[kind], type, count, counts}, name, in, out, options};
    gw_reading reading;

    GW_TRY(gw_engine_check(engine));

    gw_status status = gw_invocation_read(&call, &reading);
    gw_signature signature = *reading.signature;
    gw_signature_add(&signature, facts);
    return gw_negotiate(engine->comm, status, &signature, reading.options.timeout, NULL);
}

gw_status gw_py_compare(gw_engine *engine, const char *call, const char *name, const char *facts)
{
    GW_TRY(gw_engine_check(engine));

    gw_signature signature = gw_signature_make(call, name);
    gw_signature_add(&signature, facts);
    return gw_negotiate(engine->comm, GW_OK, &signature, engine->comm->timeout, NULL);
}
