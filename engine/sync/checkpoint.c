#include "sync/checkpoint.h"

#include "base/dtype.h"

#include <stdlib.h>
#include <string.h>

#define IN_PLAN(field) true, offsetof(gw_collective_buffers, field)

/* So far from the end of the range that a step number never wraps. */
static const uint64_t LAST_STEP = UINT64_C(1) << 62;

const gw_kind_info gw_kinds[GW_KINDS] = {
    [GW_KIND_VALUE_RESIDUAL] = {"value_residual", GW_ROWS_BY_RANK, IN_PLAN(value_residual)},
    [GW_KIND_TOTAL_RESIDUAL] = {"total_residual", GW_ROWS_ONE, IN_PLAN(total_residual)},
    [GW_KIND_MOMENTUM] = {"momentum", GW_ROWS_BY_RANK, IN_PLAN(momentum)},
    [GW_KIND_CARRY] = {"carry", GW_ROWS_ONE},
    [GW_KIND_RESULTS] = {"results", GW_ROWS_BY_STEP},
};

size_t gw_state_bytes(const gw_tensor *tensor)
{
    return tensor->count * gw_dtype_size(gw_dtype_working(tensor->type));
}

gw_shape gw_state_shape(const gw_manifest *manifest, const gw_tensor *tensor, gw_kind kind)
{
    const gw_element element = (gw_element)gw_dtype_working(tensor->type);

    if (gw_kinds[kind].rows == GW_ROWS_BY_RANK)
        return gw_matrix(element, manifest->exported ? 1 : manifest->ranks, tensor->count);
    if (gw_kinds[kind].rows == GW_ROWS_BY_STEP)
        return gw_matrix(element, manifest->step - manifest->first, tensor->count);
    return gw_vector(element, tensor->count);
}

gw_buffer gw_state_buffer(const gw_sync *sync, const gw_tensor *tensor, gw_kind kind)
{
    const char *buffers = (const char *)&sync->buckets.at[tensor->bucket].buffers;
    gw_buffer buffer = {0};

    if (gw_kinds[kind].in_plan)
        memcpy(&buffer, buffers + gw_kinds[kind].buffer, sizeof buffer);
    return buffer;
}

gw_segment gw_state_walk(const gw_sync *sync, const gw_tensor *tensor, gw_kind kind)
{
    return gw_segment_walk(sync->buckets.at[tensor->bucket].plan,
                           gw_state_buffer(sync, tensor, kind), 0, tensor->first, tensor->count);
}

bool gw_state_exists(const gw_sync *sync, const gw_manifest *manifest, const gw_tensor *tensor,
                     gw_kind kind)
{
    if (kind == GW_KIND_CARRY)
        return tensor->carry != NULL;
    if (kind == GW_KIND_RESULTS)
        return manifest->first < manifest->step;
    return gw_state_buffer(sync, tensor, kind).id != 0;
}

gw_status gw_checkpoint_of(gw_sync *sync, const char *call, const char *path, gw_checkpoint *c)
{
    gw_status status = gw_sync_check(sync);
    if (status != GW_OK)
        return status;

    const gw_signature signature = gw_sync_signature(sync, call, path);
    *c = (gw_checkpoint){sync->comm, sync->options.timeout, call, path, {"gradweave.sync", 1}};
    if (path == NULL)
        status = gw_fail(GW_ERR_ARGUMENT, "%s: path is NULL", call);
    status = gw_sync_settle(sync, status, &signature);
    return status == GW_OK ? gw_sync_borrow(sync) : status;
}

/* The manifest */

/* This takes both values, and like Jansson's own calls, turns a NULL in either into NULL. */
static json_t *with_item(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static const char *op_of(const gw_sync *sync, const gw_tensor *tensor)
{
    return gw_options_choice("op", (int)sync->buckets.at[tensor->bucket].options.op);
}

/* By escaped name. NULL if memory runs out. */
static json_t *describe_tensors(const gw_sync *sync)
{
    json_t *tensors = json_object();

    for (size_t i = 0; tensors != NULL && i < sync->tensors.count; i++) {
        const gw_tensor *t = &sync->tensors.at[i];
        json_t *name = gw_escape_name(gw_saved_name(t));
        json_t *facts =
            json_pack("{sI ss ss ss*}", "count", (json_int_t)t->count, "type",
                      gw_dtype_name(t->type), "op", op_of(sync, t), "layout", t->layout);
        if (json_object_set_new(tensors, json_string_value(name), facts) != 0) {
            json_decref(tensors);
            tensors = NULL;
        }
        json_decref(name);
    }
    return tensors;
}

bool gw_manifest_make(gw_manifest *manifest, const gw_sync *sync)
{
    gw_manifest *m = manifest;

    *m = (gw_manifest){.ranks = (uint64_t)sync->comm->size,
                       .step = sync->step,
                       .loss_scale = sync->loss_scale,
                       .scale_known = sync->scale_known,
                       .delivered = gw_zeroed((size_t)sync->comm->size, sizeof *m->delivered),
                       .first = sync->delivered,
                       .undelivered = gw_zeroed(sync->depth, sizeof *m->undelivered)};
    if (sync->buckets.count > 0)
        m->undone = sync->buckets.at[0].plan->program.undone;
    for (uint64_t rank = 0; m->delivered != NULL && rank < m->ranks; rank++)
        m->delivered[rank] = sync->delivered;
    return m->delivered != NULL && m->undelivered != NULL;
}

static void list_undelivered(gw_manifest *m, const gw_sync *sync)
{
    for (uint64_t rank = 0; rank < m->ranks; rank++)
        m->first = GW_MIN(m->first, m->delivered[rank]);
    for (uint64_t step = m->first; step < m->step; step++) {
        const gw_sync_step *s = gw_sync_step_at(sync, step);
        m->undelivered[step - m->first] =
            (gw_step_info){.weight = s->weight, .nonfinite = s->nonfinite};
    }
}

static void add_entries(const gw_manifest *m, const gw_sync *sync, gw_catalog *catalog)
{
    for (size_t i = 0; i < sync->tensors.count; i++) {
        const gw_tensor *t = &sync->tensors.at[i];
        for (gw_kind kind = 0; kind < GW_KINDS; kind++)
            if (gw_state_exists(sync, m, t, kind))
                gw_catalog_add(catalog, t->name, gw_kinds[kind].name, gw_state_shape(m, t, kind));
    }
}

void gw_manifest_write(gw_manifest *manifest, const gw_sync *sync, gw_catalog *catalog)
{
    const gw_manifest *m = manifest;
    json_t *delivered = json_array();
    json_t *undelivered = json_array();

    list_undelivered(manifest, sync);
    for (uint64_t rank = 0; rank < m->ranks; rank++)
        delivered = with_item(delivered, json_integer((json_int_t)m->delivered[rank]));
    for (const gw_step_info *s = m->undelivered; s < m->undelivered + (m->step - m->first); s++)
        undelivered = with_item(
            undelivered, json_pack("{sf sb}", "weight", s->weight, "nonfinite", s->nonfinite));

    gw_catalog_set(catalog, "ranks", json_integer((json_int_t)m->ranks));
    gw_catalog_set(catalog, "step", json_integer((json_int_t)m->step));
    gw_catalog_set(catalog, "undone", json_integer((json_int_t)m->undone));
    gw_catalog_set(catalog, "loss_scale", json_real(m->loss_scale));
    gw_catalog_set(catalog, "scale_known", json_boolean(m->scale_known));
    gw_catalog_set(catalog, "delivered", delivered);
    gw_catalog_set(catalog, "undelivered", undelivered);
    gw_catalog_set(catalog, "tensors", describe_tensors(sync));
    add_entries(m, sync, catalog);
}

static gw_status read_delivered(gw_manifest *m, const json_t *list)
{
    if (json_array_size(list) != m->ranks)
        return gw_fail_damaged("its \"delivered\" does not list every rank");
    m->delivered = gw_zeroed(m->ranks, sizeof *m->delivered);
    if (m->delivered == NULL)
        return gw_fail_memory("a checkpoint's steps");

    m->first = m->step;
    for (size_t rank = 0; rank < m->ranks; rank++) {
        const json_t *step = json_array_get(list, rank);
        m->delivered[rank] = (uint64_t)json_integer_value(step);
        if (!json_is_integer(step) || m->delivered[rank] > m->step)
            return gw_fail_damaged("its \"delivered\" is out of range");
        m->first = GW_MIN(m->first, m->delivered[rank]);
    }
    return GW_OK;
}

static gw_status read_undelivered(gw_manifest *m, const json_t *list)
{
    if (!json_is_array(list) || json_array_size(list) != m->step - m->first)
        return gw_fail_damaged("its \"undelivered\" does not list every such step");
    m->undelivered = gw_zeroed(m->step - m->first, sizeof *m->undelivered);
    if (m->undelivered == NULL)
        return gw_fail_memory("a checkpoint's steps");

    for (size_t i = 0; i < m->step - m->first; i++) {
        gw_step_info *s = &m->undelivered[i];
        if (json_unpack(json_array_get(list, i), "{sF sb}", "weight", &s->weight, "nonfinite",
                        &s->nonfinite) != 0 ||
            s->weight < 0)
            return gw_fail_damaged("its \"undelivered\" is malformed");
    }
    return GW_OK;
}

static gw_status read_loss_scale(gw_manifest *m, const json_t *scale)
{
    m->loss_scale = json_number_value(scale);
    if (m->loss_scale >= 1e-30 && m->loss_scale <= 1e30)
        return GW_OK;
    return gw_fail_damaged("its \"loss_scale\" is missing or out of range");
}

/* Older files do not say, and have a scale of 1 also where nobody told the sync the true one. */
static gw_status read_scale_known(gw_manifest *m, const json_t *known)
{
    m->scale_known = json_is_true(known) || m->loss_scale != 1;
    return GW_OK;
}

static gw_status read_value(gw_manifest *m, const gw_catalog *catalog, const char *key,
                            gw_status (*reader)(gw_manifest *, const json_t *))
{
    json_t *value = gw_catalog_get(catalog, key);
    const gw_status status = reader(m, value);
    json_decref(value);
    return status;
}

/* Both are described in the same manner; `saved` may be malformed. */
static gw_status compare_tensor(const char *name, json_t *own, json_t *saved)
{
    json_t *const sides[] = {saved, own};
    gw_text texts[2] = {{0}};

    if (saved == NULL)
        return gw_fail(GW_ERR_MISMATCH, "the file has no tensor \"%.200s\"", name);
    for (size_t i = 0; i < GW_LENGTH(sides); i++) {
        json_int_t count;
        const char *type, *op;
        if (json_unpack(sides[i], "{sI ss ss}", "count", &count, "type", &type, "op", &op) != 0)
            return gw_fail_damaged("its tensor \"%.200s\" is malformed", name);
        gw_text_add(&texts[i], "count=%jd, type=%.10s, op=%.10s", (intmax_t)count, type, op);
    }
    if (strcmp(texts[0].chars, texts[1].chars) == 0)
        return GW_OK;
    return gw_fail(GW_ERR_MISMATCH, "tensor \"%.200s\" has %s in the file, but %s in the sync",
                   name, texts[0].chars, texts[1].chars);
}

static gw_status compare_tensors(json_t *own, json_t *saved)
{
    const char *name;
    json_t *facts;

    if (own == NULL)
        return gw_fail_memory("a checkpoint's tensors");
    if (!json_is_object(saved))
        return gw_fail_damaged("its \"tensors\" is missing or malformed");
    json_object_foreach(own, name, facts)
    {
        GW_TRY(compare_tensor(name, facts, json_object_get(saved, name)));
    }
    json_object_foreach(saved, name, facts)
    {
        if (json_object_get(own, name) == NULL)
            return gw_fail(GW_ERR_MISMATCH, "the sync lacks the file's tensor \"%.200s\"", name);
    }
    return GW_OK;
}

/* State is saved in the order of memory, so in another layout it would meet the wrong values. */
static gw_status check_layout(const gw_tensor *tensor, const json_t *saved, gw_catalog *catalog)
{
    json_t *name = gw_escape_name(gw_saved_name(tensor));
    const json_t *facts = json_object_get(saved, json_string_value(name));
    const char *layout = json_string_value(json_object_get(facts, "layout"));

    json_decref(name);
    if (facts == NULL)
        return gw_fail_memory("a checkpoint's tensors");
    if (layout == NULL || tensor->layout == NULL || strcmp(layout, tensor->layout) == 0)
        return GW_OK;
    for (gw_kind kind = 0; kind < GW_KINDS; kind++)
        if (gw_catalog_find(catalog, gw_saved_name(tensor), gw_kinds[kind].name) != NULL)
            return gw_fail(GW_ERR_MISMATCH,
                           "tensor \"%.200s\" has its axes in %.100s in the file, but in %.100s in "
                           "the sync; load it in the layout, such as channels_last, that was saved",
                           tensor->name, layout, tensor->layout);
    return GW_OK;
}

gw_status gw_manifest_read(gw_manifest *manifest, const gw_sync *sync, gw_catalog *catalog)
{
    gw_manifest *m = manifest;
    gw_status status = gw_catalog_number(catalog, "ranks", 1, GW_MAX_RANKS, &m->ranks);

    if (status == GW_OK)
        status = gw_catalog_number(catalog, "step", 0, LAST_STEP, &m->step);
    if (status == GW_OK)
        status = gw_catalog_number(catalog, "undone", 0, m->step, &m->undone);
    if (status == GW_OK)
        status = read_value(m, catalog, "loss_scale", read_loss_scale);
    if (status == GW_OK)
        status = read_value(m, catalog, "scale_known", read_scale_known);
    if (status == GW_OK)
        status = read_value(m, catalog, "delivered", read_delivered);
    if (status == GW_OK)
        status = read_value(m, catalog, "undelivered", read_undelivered);
    if (status != GW_OK)
        return status;

    json_t *own = describe_tensors(sync);
    json_t *saved = gw_catalog_get(catalog, "tensors");
    status = compare_tensors(own, saved);
    for (size_t i = 0; status == GW_OK && i < sync->tensors.count; i++)
        status = check_layout(&sync->tensors.at[i], saved, catalog);
    json_decref(own);
    json_decref(saved);
    return status;
}
