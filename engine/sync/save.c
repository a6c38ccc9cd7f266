/* Saving a sync: all ranks' state in a file, or one rank's in the caller's memory. */
#include "base/float_mode.h"
#include "sync/checkpoint.h"

#include <gradweave/collectives.h>

#include <stdlib.h>
#include <string.h>

enum {
    COMPARED_AT_ONCE = 8192
};

/* How far a rank has come. */
typedef struct standing {
    uint64_t delivered;
    double weight; /* see gw_local */
    uint64_t has_own_weights;
    gw_note note;
} standing;

/* This takes both values, and like Jansson's own calls, turns a NULL in either into NULL. */
static json_t *with_item(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

/* By escaped name. NULL if memory runs out. */
static json_t *describe_tensors(const gw_sync *sync)
{
    json_t *tensors = json_object();

    for (size_t i = 0; tensors != NULL && i < sync->tensors.count; i++) {
        const gw_tensor *t = &sync->tensors.at[i];
        const char *op = gw_options_choice("op", (int)t->options.op);
        json_t *name = gw_escape_name(t->name);
        json_t *facts = json_pack("{sI ss ss ss*}", "count", (json_int_t)t->count, "type",
                                  gw_dtype_name(t->type), "op", op, "layout", t->layout);
        if (json_object_set_new(tensors, json_string_value(name), facts) != 0) {
            json_decref(tensors);
            tensors = NULL;
        }
        json_decref(name);
    }
    return tensors;
}

static bool has_entry(const gw_sync *sync, const gw_manifest *m, const gw_tensor *tensor, int kind)
{
    const bool in_flight = m->first < m->step;

    switch (kind) {
    case GW_RESULTS:
        return in_flight;
    case GW_WEIGHTS:
        return m->has_weights;
    case GW_ESTIMATES:
    case GW_ORIGIN:
        return in_flight && gw_tensor_copies(sync, tensor, kind) > 0;
    case GW_CARRY:
        return !gw_segment_within(gw_tensor_walk(tensor, GW_CARRY), 0);
    default:
        return kind < GW_STATE_KINDS ? gw_tensor_keeps(tensor, kind)
                                     : gw_tensor_copies(sync, tensor, kind) > 0;
    }
}

static json_t *describe_local_steps(const gw_sync *sync, const standing *ranks)
{
    const gw_local *local = &sync->local;
    json_t *weights = json_array();

    for (int rank = 0; rank < sync->comm->size; rank++)
        weights = with_item(weights, json_real(ranks[rank].weight));
    return json_pack("{sI sI sI so}", "ended", (json_int_t)local->step, "sent",
                     (json_int_t)local->sent, "delivered", (json_int_t)local->delivered, "weight",
                     weights);
}

/* Fills the catalog with the metadata and the entries. */
static gw_manifest describe(const gw_sync *sync, const standing *ranks, bool exported,
                            gw_catalog *catalog)
{
    const uint64_t counted =
        sync->buckets.count > 0 ? sync->buckets.at->state.base.steps : sync->step;
    gw_manifest m = {(uint64_t)sync->comm->size, sync->step, sync->step - counted, sync->step,
                     exported};
    const char *note = exported ? sync->note.chars : ranks->note.chars;
    json_t *by_rank = json_array();
    json_t *by_step = json_array();

    for (uint64_t rank = 0; rank < m.ranks; rank++) {
        m.first = GW_MIN(m.first, ranks[rank].delivered);
        m.has_weights |= ranks[rank].has_own_weights != 0;
        by_rank = with_item(by_rank, json_integer((json_int_t)ranks[rank].delivered));
    }
    for (uint64_t step = m.first; step < m.step; step++) {
        const gw_sync_step *s = gw_sync_step_at(sync, step);
        by_step = with_item(
            by_step, json_pack("{sf sb}", "weight", s->weight, "nonfinite", (int)s->nonfinite));
    }
    gw_catalog_set(catalog, "ranks", json_integer((json_int_t)m.ranks));
    gw_catalog_set(catalog, "step", json_integer((json_int_t)m.step));
    gw_catalog_set(catalog, "undone", json_integer((json_int_t)m.undone));
    gw_catalog_set(catalog, "loss_scale", json_real(sync->loss_scale));
    gw_catalog_set(catalog, "scale_known", json_boolean(sync->scale_known));
    gw_catalog_set(catalog, "delivered", by_rank);
    gw_catalog_set(catalog, "undelivered", by_step);
    gw_catalog_set(catalog, "tensors", describe_tensors(sync));
    if (*note != '\0')
        gw_catalog_set(catalog, "note", json_string(note));
    if (gw_sync_is_local(sync))
        gw_catalog_set(catalog, "local_steps", describe_local_steps(sync, ranks));

    for (size_t i = 0; i < sync->tensors.count; i++) {
        const gw_tensor *t = &sync->tensors.at[i];
        for (int kind = 0; kind < GW_ENTRY_KINDS; kind++)
            if (has_entry(sync, &m, t, kind))
                gw_catalog_add(catalog, t->name, gw_entry_kinds[kind].name,
                               gw_entry_shape(&m, t, kind));
    }
    return m;
}

static gw_segment walk_of(const gw_sync *sync, const gw_tensor *tensor, int kind, uint64_t step)
{
    if (kind < GW_STATE_KINDS)
        return gw_tensor_walk(tensor, kind);
    if (kind < GW_COPIES_END)
        return gw_tensor_walk_copy(sync, tensor, kind, step);
    if (kind == GW_WEIGHTS)
        return gw_tensor_values(sync, tensor);
    /* Every rank holds the results of the last `staleness` steps, delivered or not. */
    return gw_sync_step_counts(sync, step) ? gw_tensor_result(sync, tensor, step) : (gw_segment){0};
}

static void put_entry(gw_checkpoint *c, const gw_sync *sync, const gw_manifest *m,
                      const gw_tensor *tensor, int kind)
{
    const gw_entry *entry = gw_catalog_find(&c->catalog, tensor->name, gw_entry_kinds[kind].name);
    const uint64_t end = gw_is_by_step(kind) ? m->step : m->first + 1;
    gw_bounce_buffer bounce;

    for (uint64_t step = m->first; entry != NULL && step < end; step++) {
        const uint64_t row = gw_entry_row(m, kind, (uint64_t)sync->comm->rank, step);
        for (gw_segment s = walk_of(sync, tensor, kind, step); gw_segment_fetch(&s, &bounce);)
            (gw_is_personal(kind) ? gw_checkpoint_put : gw_checkpoint_put_shared)(
                c, entry, row * gw_row_bytes(tensor, kind) + s.offset, s.data, s.bytes);
    }
}

static void put_tensors(gw_checkpoint *c, const gw_sync *sync, const gw_manifest *m)
{
    for (size_t i = 0; i < sync->tensors.count; i++)
        for (int kind = 0; kind < GW_ENTRY_KINDS; kind++)
            put_entry(c, sync, m, &sync->tensors.at[i], kind);
}

static bool holds_anchor(const gw_sync *sync, const gw_tensor *t)
{
    const gw_memory in = gw_sync_callers_memory(sync);
    const gw_dtype working = gw_dtype_working(t->type);
    const size_t size = gw_dtype_size(t->type), working_size = gw_dtype_size(working);
    double values[COMPARED_AT_ONCE], rounded[COMPARED_AT_ONCE];
    bool same = true;

    for (size_t first = 0; same && first < t->count; first += COMPARED_AT_ONCE) {
        const size_t count = GW_MIN(t->count - first, (size_t)COMPARED_AT_ONCE);
        gw_memory_copy_now(in, values, gw_tensor_copy(sync, t, GW_ANCHOR, 0) + first * working_size,
                           count * working_size);
        gw_memory_assign((gw_memory){0}, count, (gw_floats){t->type, rounded},
                         (gw_floats){working, values});
        gw_memory_copy_now(in, values, (const char *)t->data + first * size, count * size);
        same = memcmp(values, rounded, count * size) == 0;
    }
    return same;
}

/* Right after an exchange or a drain, the anchor stands for all ranks' weights. */
static bool has_own_weights(const gw_sync *sync)
{
    if (!gw_sync_is_local(sync))
        return false;
    const fenv_t callers = gw_float_mode_enter();
    bool differs = gw_sync_lag(sync) > 0;

    for (size_t i = 0; !differs && i < sync->tensors.count; i++)
        differs = !holds_anchor(sync, &sync->tensors.at[i]);
    gw_float_mode_leave(&callers);
    return differs;
}

/* `ranks` has a place for each, and then one from which this rank sends its own. */
static gw_status save(gw_checkpoint *c, const gw_sync *sync, standing *ranks)
{
    if (ranks != NULL)
        ranks[sync->comm->size] =
            (standing){sync->delivered, sync->local.weight, has_own_weights(sync), sync->note};
    GW_TRY(gw_checkpoint_negotiate(
        c, ranks != NULL ? GW_OK : gw_fail_memory("a checkpoint's steps"), NULL));
    GW_TRY(gw_allgather(sync->engine, ranks + sync->comm->size, ranks, sizeof *ranks, NULL, GW_BYTE,
                        NULL));

    const gw_manifest m = describe(sync, ranks, false, &c->catalog);
    GW_TRY(gw_checkpoint_create(c, GW_OK));
    put_tensors(c, sync, &m);
    return gw_checkpoint_commit(c, GW_OK);
}

gw_status gw_sync_save(gw_sync *sync, const char *path)
{
    gw_checkpoint c;

    GW_TRY(gw_checkpoint_of(sync, __func__, path, &c));

    standing *ranks = gw_zeroed((size_t)sync->comm->size + 1, sizeof *ranks);
    const gw_status status = save(&c, sync, ranks);
    gw_comm_dispose(sync->comm, ranks); /* the transport may still hold it */
    return gw_checkpoint_close(&c, status);
}

/* Whether any rank may owe state of its own. Before a tensor's first coding, all have zeros. */
static bool ranks_may_differ(const gw_sync *sync)
{
    if (gw_sync_is_local(sync) && gw_sync_lag(sync) > 0)
        return true;
    for (size_t i = 0; i < sync->tensors.count; i++) {
        const gw_tensor *t = &sync->tensors.at[i];
        for (int kind = 0; kind < GW_STATE_KINDS; kind++)
            if (gw_is_owed_by_rank(kind) && gw_tensor_keeps(t, kind) &&
                (t->state->base.steps > (kind == GW_MOMENTUM ? 0 : t->options.warmup) ||
                 !gw_segment_within(gw_tensor_walk(t, kind), 0)))
                return true;
    }
    return false;
}

static gw_status export(gw_checkpoint *c, const gw_sync *sync, void *state, size_t capacity,
                        size_t *bytes)
{
    standing *ranks = gw_zeroed((size_t)sync->comm->size, sizeof *ranks);
    if (ranks == NULL)
        return gw_fail_memory("a checkpoint's steps");

    /* A peer may lag as far as it is allowed to, and a later save takes its steps from any rank. */
    for (int rank = 0; rank < sync->comm->size; rank++)
        ranks[rank].delivered = sync->options.lag == GW_LAG_BOUNDED && rank != sync->comm->rank
                                    ? sync->step - GW_MIN(sync->step, sync->options.staleness)
                                    : sync->delivered;
    /* All ranks' exports must have the same entries. */
    ranks[sync->comm->rank] =
        (standing){sync->delivered, sync->local.weight, gw_sync_is_local(sync)};
    const gw_manifest m = describe(sync, ranks, true, &c->catalog);
    free(ranks);
    gw_catalog_set(&c->catalog, "rank", json_integer(sync->comm->rank));
    gw_catalog_set(&c->catalog, "personal", json_integer(ranks_may_differ(sync)));

    GW_TRY(gw_checkpoint_create_image(c, state, capacity, bytes));
    if (state != NULL) {
        put_tensors(c, sync, &m);
        GW_TRY(gw_checkpoint_commit_image(c));
    }
    return gw_memory_outcome(sync->comm);
}

gw_status gw_sync_export(gw_sync *sync, void *state, size_t capacity, size_t *bytes)
{
    if (bytes == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "bytes is NULL");
    GW_TRY(gw_sync_check(sync));
    GW_TRY(gw_device_refuse("state", state));
    GW_TRY(gw_sync_pause(sync, __func__));

    gw_checkpoint c = {sync->comm, sync->options.timeout, __func__, "state", GW_EXPORT_CATALOG};
    return gw_checkpoint_close(&c, export(&c, sync, state, capacity, bytes));
}
