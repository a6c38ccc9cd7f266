#include "sync/checkpoint.h"

#include <string.h>

const gw_entry_kind gw_entry_kinds[GW_ENTRY_KINDS] = {
    [GW_VALUE_RESIDUAL] = {"value_residual", GW_ROWS_BY_RANK},
    [GW_TOTAL_RESIDUAL] = {"total_residual", GW_ROW_SPLIT},
    [GW_MOMENTUM] = {"momentum", GW_ROWS_BY_RANK},
    [GW_CARRY] = {"carry", GW_ROW_SHARED},
    [GW_RESULTS] = {"results", GW_ROWS_BY_STEP},
};

gw_shape gw_entry_shape(const gw_manifest *manifest, const gw_tensor *tensor, int kind)
{
    const gw_element element = (gw_element)gw_dtype_working(tensor->type);

    if (gw_entry_kinds[kind].rows == GW_ROWS_BY_RANK)
        return gw_matrix(element, manifest->exported ? 1 : manifest->ranks, tensor->count);
    if (gw_entry_kinds[kind].rows == GW_ROWS_BY_STEP)
        return gw_matrix(element, manifest->step - manifest->first, tensor->count);
    return gw_vector(element, tensor->count);
}

gw_status gw_checkpoint_of(gw_sync *sync, const char *call, const char *path, gw_checkpoint *c)
{
    GW_TRY(gw_sync_check(sync));

    const gw_signature signature = gw_sync_signature(sync, call, path);
    *c = (gw_checkpoint){sync->comm, sync->options.timeout, call, path, {"gradweave.sync", 1}};
    return gw_sync_settle(sync,
                          path != NULL ? GW_OK : gw_fail(GW_ERR_ARGUMENT, "%s: path is NULL", call),
                          &signature);
}

json_t *gw_sync_describe_tensors(const gw_sync *sync, const char *const *names)
{
    json_t *tensors = json_object();

    for (size_t i = 0; tensors != NULL && i < sync->tensors.count; i++) {
        const gw_tensor *t = &sync->tensors.at[i];
        json_t *name = gw_escape_name(gw_saved_name(sync, names, i));
        json_t *facts = json_pack("{sI ss ss ss*}", "count", (json_int_t)t->count, "type",
                                  gw_dtype_name(t->type), "op",
                                  gw_options_choice("op", (int)t->options.op), "layout", t->layout);
        if (json_object_set_new(tensors, json_string_value(name), facts) != 0) {
            json_decref(tensors);
            tensors = NULL;
        }
        json_decref(name);
    }
    return tensors;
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
static gw_status check_layout(const gw_tensor *tensor, const char *saved_name, const json_t *saved,
                              gw_catalog *catalog)
{
    json_t *name = gw_escape_name(saved_name);
    const json_t *facts = json_object_get(saved, json_string_value(name));
    const char *layout = json_string_value(json_object_get(facts, "layout"));

    json_decref(name);
    if (facts == NULL)
        return gw_fail_memory("a checkpoint's tensors");
    if (layout == NULL || tensor->layout == NULL || strcmp(layout, tensor->layout) == 0)
        return GW_OK;
    for (int kind = 0; kind < GW_ENTRY_KINDS; kind++)
        if (gw_catalog_find(catalog, saved_name, gw_entry_kinds[kind].name) != NULL)
            return gw_fail(GW_ERR_MISMATCH,
                           "tensor \"%.200s\" has its axes in %.100s in the file, but in %.100s in "
                           "the sync; load it in the layout, such as channels_last, that was saved",
                           tensor->name, layout, tensor->layout);
    return GW_OK;
}

gw_status gw_sync_match_tensors(const gw_sync *sync, const char *const *names, gw_catalog *catalog)
{
    json_t *own = gw_sync_describe_tensors(sync, names);
    json_t *saved = gw_catalog_get(catalog, "tensors");
    gw_status status = compare_tensors(own, saved);

    for (size_t i = 0; status == GW_OK && i < sync->tensors.count; i++)
        status = check_layout(&sync->tensors.at[i], gw_saved_name(sync, names, i), saved, catalog);
    json_decref(own);
    json_decref(saved);
    return status;
}
