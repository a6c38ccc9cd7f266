#include "sync/checkpoint.h"

#include <string.h>

const gw_entry_kind gw_entry_kinds[GW_ENTRY_KINDS] = {
    [GW_VALUE_RESIDUAL] = {"value_residual", GW_ROWS_BY_RANK},
    [GW_TOTAL_RESIDUAL] = {"total_residual", GW_ROW_SPLIT},
    [GW_MOMENTUM] = {"momentum", GW_ROWS_BY_RANK},
    [GW_CARRY] = {"carry", GW_ROW_SHARED},
    [GW_CODING_ERROR] = {"coding_error", GW_ROWS_BY_RANK, .disposable = true},
    [GW_ESTIMATES] = {"estimates", GW_ROWS_BY_RANK_AND_STEP, .disposable = true},
    [GW_ESTIMATED_MOMENTUM] = {"estimated_momentum", GW_ROWS_BY_RANK, .disposable = true},
    [GW_ANCHOR] = {"anchor", GW_ROW_SHARED},
    [GW_OUTER_MOMENTUM] = {"outer_momentum", GW_ROW_SHARED},
    [GW_ORIGIN] = {"sent_weights", GW_ROWS_BY_RANK},
    [GW_WEIGHTS] = {"weights", GW_ROWS_BY_RANK},
    [GW_RESULTS] = {"results", GW_ROWS_BY_STEP},
};

static uint64_t rows_of_a_rank(const gw_manifest *manifest, int kind)
{
    return gw_is_by_step(kind) ? manifest->step - manifest->first : 1;
}

static bool has_rows_of_all_ranks(const gw_manifest *manifest, int kind)
{
    return gw_is_personal(kind) && gw_entry_kinds[kind].rows != GW_ROW_SPLIT && !manifest->exported;
}

uint64_t gw_entry_row(const gw_manifest *manifest, int kind, uint64_t rank, uint64_t step)
{
    return (has_rows_of_all_ranks(manifest, kind) ? rank * rows_of_a_rank(manifest, kind) : 0) +
           (gw_is_by_step(kind) ? step - manifest->first : 0);
}

gw_shape gw_entry_shape(const gw_manifest *manifest, const gw_tensor *tensor, int kind)
{
    const gw_dtype element = gw_entry_type(tensor, kind);
    const uint64_t ranks = has_rows_of_all_ranks(manifest, kind) ? manifest->ranks : 1;

    if (gw_entry_kinds[kind].rows == GW_ROW_SHARED || gw_entry_kinds[kind].rows == GW_ROW_SPLIT)
        return gw_vector(element, tensor->count);
    return gw_matrix(element, ranks * rows_of_a_rank(manifest, kind), tensor->count);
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

static gw_text describe(json_int_t count, const char *type, const char *op)
{
    gw_text text = {0};
    gw_text_add(&text, "count=%jd, type=%.10s, op=%.10s", (intmax_t)count, type, op);
    return text;
}

/* `facts` is what the file says of the tensor, under `name`, which is escaped in `key`. */
static gw_status match(const gw_tensor *tensor, const char *name, const char *key, json_t *facts,
                       gw_catalog *catalog)
{
    const char *layout = json_string_value(json_object_get(facts, "layout"));
    const char *type, *op;
    json_int_t count;

    if (key == NULL)
        return gw_fail_memory("a checkpoint's tensors");
    if (facts == NULL)
        return gw_fail(GW_ERR_MISMATCH, "the file has no tensor \"%.200s\"", key);
    if (json_unpack(facts, "{sI ss ss}", "count", &count, "type", &type, "op", &op) != 0)
        return gw_fail_damaged("its tensor \"%.200s\" is malformed", key);

    const gw_text saved = describe(count, type, op);
    const gw_text own = describe((json_int_t)tensor->count, gw_dtype_name(tensor->type),
                                 gw_options_choice("op", (int)tensor->options.op));
    if (strcmp(saved.chars, own.chars) != 0)
        return gw_fail(GW_ERR_MISMATCH, "tensor \"%.200s\" has %s in the file, but %s in the sync",
                       key, saved.chars, own.chars);
    if (layout == NULL || tensor->layout == NULL || strcmp(layout, tensor->layout) == 0)
        return GW_OK;
    /* State is saved in the order of memory, so in another layout it would meet wrong values. */
    for (int kind = 0; kind < GW_ENTRY_KINDS; kind++)
        if (!gw_entry_kinds[kind].disposable &&
            gw_catalog_find(catalog, name, gw_entry_kinds[kind].name) != NULL)
            return gw_fail(GW_ERR_MISMATCH,
                           "tensor \"%.200s\" has its axes in %.100s in the file, but in %.100s in "
                           "the sync; load it in the layout, such as channels_last, that was saved",
                           tensor->name, layout, tensor->layout);
    return GW_OK;
}

gw_status gw_sync_match_tensors(const gw_sync *sync, const char *const *names, gw_catalog *catalog)
{
    json_t *unmatched = gw_catalog_get(catalog, "tensors");
    gw_status status = json_is_object(unmatched)
                           ? GW_OK
                           : gw_fail_damaged("its \"tensors\" is missing or malformed");

    for (size_t i = 0; status == GW_OK && i < sync->tensors.count; i++) {
        const char *name = gw_saved_name(sync, names, i);
        json_t *escaped = gw_escape_name(name);
        const char *key = json_string_value(escaped);

        status = match(&sync->tensors.at[i], name, key, json_object_get(unmatched, key), catalog);
        json_object_del(unmatched, key);
        json_decref(escaped);
    }
    if (status == GW_OK && json_object_size(unmatched) > 0)
        status = gw_fail(GW_ERR_MISMATCH, "the sync lacks the file's tensor \"%.200s\"",
                         json_object_iter_key(json_object_iter(unmatched)));
    json_decref(unmatched);
    return status;
}
