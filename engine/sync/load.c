/*
 * Loading a sync, from a file or from each rank's exported state. The new state is put together
 * beside the live one, which changes only after the last negotiation. Where the file fits the sync
 * as it is, values are only copied, and so keep their bits.
 */
#include "base/dtype.h"
#include "base/float_mode.h"
#include "base/hash.h"
#include "collectives/invocation.h"
#include "sync/checkpoint.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* The engine keeps the plan of a sum, so it should be small. */
    SUMMED_AT_ONCE = 1 << 18
};

/* So far from the end of the range that a step number never wraps. */
static const uint64_t LAST_STEP = UINT64_C(1) << 62;

/* A tensor's new state. Its arrays are whole, but pages that stay zero take no memory. */
typedef struct loaded {
    gw_tensor *tensor;
    gw_dtype type;
    size_t count, bytes;
    const gw_entry *entries[GW_ENTRY_KINDS];
    char *values[GW_ENTRY_KINDS]; /* NULL if there is no entry at all */
    char *spare;
} loaded;

typedef struct loader {
    gw_checkpoint c;
    gw_sync *sync;
    const char *const *names; /* see gw_saved_name() */
    gw_manifest m;
    json_t *delivered, *undelivered, *loss_scale, *scale_known; /* as the file has them */
    uint64_t rank, ranks;
    uint64_t saved_rank; /* the saved rank whose deliveries this one continues */
    uint64_t kept;       /* the first step that has a slot */
    loaded *begin, *end;
} loader;

/* The metadata */

static uint64_t delivered_by(const loader *l, uint64_t rank)
{
    return (uint64_t)json_integer_value(json_array_get(l->delivered, rank));
}

/* Its weight is negative if the step is malformed. */
static gw_step_info info_of(const loader *l, uint64_t step)
{
    gw_step_info info;
    const int failed = json_unpack(json_array_get(l->undelivered, step - l->m.first), "{sF sb}",
                                   "weight", &info.weight, "nonfinite", &info.nonfinite);
    return failed ? (gw_step_info){-1} : info;
}

static gw_status read_metadata(loader *l)
{
    const gw_catalog *catalog = &l->c.catalog;
    gw_manifest *m = &l->m;

    GW_TRY(gw_catalog_number(catalog, "ranks", 1, GW_MAX_RANKS, &m->ranks));
    GW_TRY(gw_catalog_number(catalog, "step", 0, LAST_STEP, &m->step));
    GW_TRY(gw_catalog_number(catalog, "undone", 0, m->step, &m->undone));
    l->delivered = gw_catalog_get(catalog, "delivered");
    l->undelivered = gw_catalog_get(catalog, "undelivered");
    l->loss_scale = gw_catalog_get(catalog, "loss_scale");
    l->scale_known = gw_catalog_get(catalog, "scale_known");

    if (json_number_value(l->loss_scale) < 1e-30 || json_number_value(l->loss_scale) > 1e30)
        return gw_fail_damaged("its \"loss_scale\" is missing or out of range");
    if (json_array_size(l->delivered) != m->ranks)
        return gw_fail_damaged("its \"delivered\" does not list every rank");
    m->first = m->step;
    for (uint64_t rank = 0; rank < m->ranks; rank++) {
        if (!json_is_integer(json_array_get(l->delivered, rank)) || delivered_by(l, rank) > m->step)
            return gw_fail_damaged("its \"delivered\" is out of range");
        m->first = GW_MIN(m->first, delivered_by(l, rank));
    }
    if (!json_is_array(l->undelivered) || json_array_size(l->undelivered) != m->step - m->first)
        return gw_fail_damaged("its \"undelivered\" does not list every such step");
    for (uint64_t step = m->first; step < m->step; step++)
        if (info_of(l, step).weight < 0)
            return gw_fail_damaged("its \"undelivered\" is malformed");
    return GW_OK;
}

/* Checks and allocations */

static gw_status prepare_tensor(loader *l, loaded *t, size_t index)
{
    gw_tensor *tensor = &l->sync->tensors.at[index];
    const char *name = gw_saved_name(l->sync, l->names, index);
    bool any = false;

    *t = (loaded){tensor, gw_dtype_working(tensor->type), tensor->count, gw_state_bytes(tensor)};
    for (int kind = 0; kind < GW_ENTRY_KINDS; kind++) {
        const gw_entry *entry = gw_catalog_find(&l->c.catalog, name, gw_entry_kinds[kind].name);
        if (entry != NULL ? !gw_same_shape(entry->shape, gw_entry_shape(&l->m, tensor, kind))
                          : kind == GW_RESULTS && l->m.first < l->m.step)
            return gw_fail_damaged("the %s of \"%.200s\" is missing or has a wrong shape",
                                   gw_entry_kinds[kind].name, tensor->name);
        t->entries[kind] = entry;
        any |= entry != NULL;
    }
    if (!any)
        return GW_OK;

    bool allocated = (t->spare = gw_zeroed(t->bytes, 1)) != NULL;
    for (int kind = 0; allocated && kind < GW_ENTRY_KINDS; kind++) {
        const size_t rows = kind == GW_RESULTS ? l->m.step - l->kept : 1;
        allocated = (t->values[kind] = gw_zeroed(rows * t->bytes, 1)) != NULL;
    }
    return allocated ? GW_OK : gw_fail_memory("a copy of the checkpoint's state");
}

/* Steps without a slot go into a result, which is the same on all ranks. */
static gw_status check_slots(const loader *l)
{
    const gw_manifest *m = &l->m;

    for (uint64_t rank = 0; m->first < l->kept && l->ranks == m->ranks && rank < m->ranks; rank++)
        if (delivered_by(l, rank) != m->first)
            return gw_fail(GW_ERR_MISMATCH,
                           "the ranks had delivered different steps; for each to resume from its "
                           "own, staleness must be at least %ju",
                           (uintmax_t)(m->step - m->first));
    return GW_OK;
}

static gw_status check_owner(loader *l)
{
    uint64_t is_personal = 0;

    GW_TRY(gw_catalog_number(&l->c.catalog, "rank", 0, l->m.ranks - 1, &l->saved_rank));
    GW_TRY(gw_catalog_number(&l->c.catalog, "personal", 0, 1, &is_personal));
    if (!is_personal || (l->saved_rank == l->rank && l->m.ranks == l->ranks))
        return GW_OK;
    return gw_fail(GW_ERR_MISMATCH,
                   "rank %ju of %ju was given the residuals or the momentum of rank %ju of %ju; "
                   "give each rank its own state, or use save and load, whose one file has every "
                   "rank's and suits any number of ranks",
                   (uintmax_t)l->rank, (uintmax_t)l->ranks, (uintmax_t)l->saved_rank,
                   (uintmax_t)l->m.ranks);
}

static gw_status prepare(loader *l)
{
    const gw_sync *sync = l->sync;

    GW_TRY(read_metadata(l));
    GW_TRY(gw_sync_match_tensors(sync, l->names, &l->c.catalog));

    l->rank = (uint64_t)sync->comm->rank;
    l->ranks = (uint64_t)sync->comm->size;
    l->saved_rank = l->ranks == l->m.ranks ? l->rank : 0;
    l->kept = l->m.step - GW_MIN(l->m.step - l->m.first, sync->options.staleness);
    l->begin = l->end = gw_zeroed(sync->tensors.count, sizeof *l->begin);
    if (l->begin == NULL)
        return gw_fail_memory("a checkpoint's tensors");
    if (l->m.exported)
        GW_TRY(check_owner(l));
    GW_TRY(check_slots(l));
    for (size_t i = 0; i < sync->tensors.count; i++)
        GW_TRY(prepare_tensor(l, l->end++, i));
    return gw_catalog_check_found(&l->c.catalog);
}

/* Reading. A failure stays in the checkpoint, and makes the rest do nothing. */

static void get_rows(loader *l, const loaded *t, int kind, uint64_t row, size_t rows, char *to)
{
    const size_t bytes = gw_row_bytes(t->tensor, kind);

    if (t->entries[kind] != NULL)
        gw_checkpoint_get(&l->c, t->entries[kind], row * bytes, to, rows * bytes);
}

static void get_state(loader *l, const loaded *t, int kind)
{
    const gw_rows rows = gw_entry_kinds[kind].rows;
    char *const to = t->values[kind];

    if (gw_entry_kinds[kind].disposable && (l->saved_rank != l->rank || l->m.ranks != l->ranks))
        return;
    if (rows == GW_ROWS_BY_STEP) {
        get_rows(l, t, kind, l->kept - l->m.first, l->m.step - l->kept, to);
    } else if (rows == GW_ROWS_BY_RANK && !l->m.exported) {
        if (l->rank < l->m.ranks)
            get_rows(l, t, kind, l->rank, 1, to);
    } else if (l->m.exported || !gw_tensor_keeps(t->tensor, kind)) {
        get_rows(l, t, kind, 0, 1, to);
    } else if (t->entries[kind] != NULL) {
        for (gw_segment s = gw_tensor_walk(t->tensor, kind); gw_segment_next(&s);)
            gw_checkpoint_get(&l->c, t->entries[kind], s.offset, to + s.offset, s.bytes);
    }
}

/* Collective. Adds a saved row of every tensor to its new state, on the ranks that want it. */
static void add_row(loader *l, int from, uint64_t row, int to, bool wanted)
{
    for (const loaded *t = l->begin; wanted && t < l->end; t++)
        get_rows(l, t, from, row, 1, t->spare);
    if (gw_checkpoint_flush(&l->c, GW_OK) != GW_OK)
        return;
    for (const loaded *t = l->begin; wanted && t < l->end; t++)
        if (t->entries[from] != NULL)
            gw_values_add(t->type, t->count, t->values[to], t->spare, 1);
}

/* Rank r takes the saved ranks r, r + P, ...; a mean will divide by another number from now on. */
static void fold_ranks(loader *l, int kind)
{
    for (uint64_t base = l->ranks; base < l->m.ranks; base += l->ranks)
        add_row(l, kind, base + l->rank, kind, base + l->rank < l->m.ranks);
    for (const loaded *t = l->begin; t < l->end; t++)
        if (t->entries[kind] != NULL && t->tensor->options.op == GW_REDUCE_MEAN)
            gw_values_scale(t->type, t->count, t->values[kind],
                            (double)l->ranks / (double)l->m.ranks);
}

/*
 * A smaller staleness has no slots for the oldest steps, so they come with the next result. Nothing
 * could report one that is not finite there, so it is left out.
 */
static void fold_steps(loader *l)
{
    for (uint64_t step = delivered_by(l, l->saved_rank); step < l->kept; step++)
        if (!info_of(l, step).nonfinite)
            add_row(l, GW_RESULTS, step - l->m.first, GW_CARRY, true);
}

/* Placing */

/* Collective. False if it has failed on any rank. */
static bool sum_over_ranks(loader *l, const loaded *t, char *values)
{
    gw_status status = gw_error_raise(&l->c.error);

    for (size_t done = 0; status == GW_OK && done < t->count; done += SUMMED_AT_ONCE)
        status = gw_engine_sum(l->sync->engine, t->type, GW_MIN(t->count - done, SUMMED_AT_ONCE),
                               values + done * gw_dtype_size(t->type));
    return gw_checkpoint_negotiate(&l->c, status, NULL) == GW_OK;
}

/* Collective. Moves what has landed where this rank codes nothing into the total residual. */
static void move_uncoded_residual(loader *l, const loaded *t)
{
    char *const uncoded = t->spare;

    memcpy(uncoded, t->values[GW_VALUE_RESIDUAL], t->bytes);
    for (gw_segment s = gw_tensor_walk(t->tensor, GW_VALUE_RESIDUAL); gw_segment_next(&s);)
        memset(uncoded + s.offset, 0, s.bytes);

    uint64_t any = !gw_values_zero(t->type, t->count, uncoded);
    if (gw_checkpoint_negotiate(&l->c, GW_OK, &any) == GW_OK && any &&
        sum_over_ranks(l, t, uncoded))
        gw_values_add(t->type, t->count, t->values[GW_TOTAL_RESIDUAL], uncoded,
                      1 / gw_tensor_divisor(t->tensor));
}

/* Every rank has the whole of a total residual that the tensor does not keep. */
static void move_total_residual(const loaded *t)
{
    const char *total = t->values[GW_TOTAL_RESIDUAL];

    /* A sparsifier owes many steps' worth, which as a carry would come all at once. */
    if (gw_tensor_keeps(t->tensor, GW_VALUE_RESIDUAL))
        gw_values_add(t->type, t->count, t->values[GW_VALUE_RESIDUAL], total,
                      gw_tensor_divisor(t->tensor) / t->tensor->state->contributors);
    else
        gw_values_add(t->type, t->count, t->values[GW_CARRY], total, 1);
}

static void place(loader *l, loaded *t)
{
    /* Each rank has exported its part of a total, and other buckets cut it elsewhere. */
    if (l->m.exported && t->entries[GW_TOTAL_RESIDUAL] != NULL)
        sum_over_ranks(l, t, t->values[GW_TOTAL_RESIDUAL]);
    if (t->entries[GW_VALUE_RESIDUAL] != NULL)
        move_uncoded_residual(l, t);
    if (t->spare != NULL && !gw_tensor_keeps(t->tensor, GW_TOTAL_RESIDUAL))
        move_total_residual(t);
    gw_comm_dispose(l->sync->comm, t->spare);
    t->spare = NULL;
}

static gw_status read_state(loader *l)
{
    const fenv_t callers = gw_float_mode_enter();

    for (const loaded *t = l->begin; t < l->end; t++)
        for (int kind = 0; kind < GW_ENTRY_KINDS; kind++)
            get_state(l, t, kind);
    gw_checkpoint_flush(&l->c, GW_OK);

    for (int kind = 0; !l->m.exported && l->ranks != l->m.ranks && kind < GW_ENTRY_KINDS; kind++)
        if (gw_entry_kinds[kind].rows == GW_ROWS_BY_RANK && !gw_entry_kinds[kind].disposable)
            fold_ranks(l, kind);
    fold_steps(l);
    for (loaded *t = l->begin; t < l->end; t++)
        place(l, t);
    gw_float_mode_leave(&callers);
    return gw_checkpoint_negotiate(&l->c, GW_OK, NULL);
}

/* Installing, which only a GPU can make fail */

static void install_tensor(const loader *l, loaded *t)
{
    for (int kind = 0; kind < GW_STATE_KINDS; kind++)
        if (kind != GW_CARRY)
            gw_segment_write(gw_tensor_walk(t->tensor, kind), t->values[kind]);
    gw_tensor_set_carry(t->tensor, t->values[GW_CARRY]);
    t->values[GW_CARRY] = NULL;
    t->tensor->state->base.steps = l->m.step - l->m.undone;
    for (uint64_t step = l->kept; step < l->m.step; step++)
        gw_segment_write(gw_tensor_result(l->sync, t->tensor, step),
                         t->values[GW_RESULTS] + (step - l->kept) * t->bytes);
}

static gw_status install(const loader *l)
{
    gw_sync *sync = l->sync;

    for (loaded *t = l->begin; t < l->end; t++)
        install_tensor(l, t);
    for (uint64_t step = l->kept; step < l->m.step; step++) {
        gw_sync_step_at(sync, step)->weight = info_of(l, step).weight;
        gw_sync_step_at(sync, step)->nonfinite = info_of(l, step).nonfinite;
    }
    sync->loss_scale = json_number_value(l->loss_scale);
    /* Older files do not say, and have a scale of 1 also where nobody told the sync the true one.
     */
    sync->scale_known = json_is_true(l->scale_known) || sync->loss_scale != 1;
    gw_sync_resume_at(sync, l->m.step, GW_MAX(delivered_by(l, l->saved_rank), l->kept));
    return gw_memory_outcome(sync->comm);
}

/* `status` is what the ranks have agreed on, once all is prepared. */
static gw_status finish(loader *l, gw_status status)
{
    if (status == GW_OK)
        status = read_state(l);
    if (status == GW_OK)
        status = install(l);

    /* After a timeout the transport may still write a sum over the ranks. */
    for (loaded *t = l->begin; t != l->end; t++) {
        for (int kind = 0; kind < GW_ENTRY_KINDS; kind++)
            gw_comm_dispose(l->sync->comm, t->values[kind]);
        free(t->spare);
    }
    free(l->begin);
    json_decref(l->delivered);
    json_decref(l->undelivered);
    json_decref(l->loss_scale);
    json_decref(l->scale_known);
    return gw_checkpoint_close(&l->c, status);
}

/* `status` is this rank's so far. */
static gw_status load_file(loader l, const char *call, const char *path, gw_status status)
{
    GW_TRY(gw_checkpoint_of(l.sync, call, path, &l.c));

    status = gw_checkpoint_open(&l.c, status);
    if (status == GW_OK)
        status = gw_checkpoint_negotiate(&l.c, prepare(&l), NULL);
    return finish(&l, status);
}

gw_status gw_sync_load(gw_sync *sync, const char *path)
{
    GW_TRY(load_file((loader){.sync = sync}, __func__, path, GW_OK));
    sync->scale_known = true;
    return GW_OK;
}

gw_status gw_sync_load_as(gw_sync *sync, const char *path, const char *const *names)
{
    return load_file((loader){.sync = sync, .names = names}, __func__, path,
                     names != NULL ? GW_OK : gw_fail(GW_ERR_ARGUMENT, "names is NULL"));
}

static gw_status open_image(loader *l, const char *state, size_t bytes)
{
    if (state == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "state is NULL");
    GW_TRY(gw_device_refuse("state", state));
    l->c.catalog = GW_EXPORT_CATALOG;
    GW_TRY(gw_checkpoint_open_image(&l->c, state, bytes));
    return prepare(l);
}

/* Ranks that saved at different times would mix two steps, or wait for each other in vain. */
static gw_status agree_on_images(loader *l, gw_status status)
{
    gw_signature signature = gw_signature_make(l->c.call, NULL);
    uint64_t entries = 0;

    for (const loaded *t = l->begin; t != l->end; t++)
        for (int kind = 0; kind < GW_ENTRY_KINDS; kind++)
            if (gw_is_owed_by_rank(kind))
                entries = gw_hash_number(entries, t->entries[kind] != NULL);
    gw_signature_add_number(&signature, "the step of the state", l->m.step);
    gw_signature_add_number(&signature, "the skipped steps of the state", l->m.undone);
    gw_signature_add_number(&signature, "the hash of the state's entries", entries);
    return gw_negotiate(l->c.comm, status, &signature, l->c.timeout, NULL);
}

gw_status gw_sync_import(gw_sync *sync, const void *state, size_t bytes)
{
    loader l = {.sync = sync, .m.exported = true};

    GW_TRY(gw_checkpoint_of(sync, __func__, "state", &l.c));
    return finish(&l, agree_on_images(&l, open_image(&l, state, bytes)));
}
