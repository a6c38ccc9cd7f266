/*
 * Loading a sync, from a file or from each rank's exported state. The new state is put together
 * beside the live one, which changes only after the last negotiation. Where the file fits the sync
 * as it is, values are only copied, and so keep their bits.
 */
#include "base/dtype.h"
#include "base/float_mode.h"
#include "base/hash.h"
#include "collectives/invocation.h"
#include "sync/loader.h"

#include <stdlib.h>
#include <string.h>

/* The metadata */

static uint64_t delivered_by(const gw_loader *l, uint64_t rank)
{
    return (uint64_t)json_integer_value(json_array_get(l->delivered, rank));
}

gw_step_info gw_loader_step_info(const gw_loader *l, uint64_t step)
{
    gw_step_info info;
    const int failed = json_unpack(json_array_get(l->undelivered, step - l->m.first), "{sF sb}",
                                   "weight", &info.weight, "nonfinite", &info.nonfinite);
    return failed ? (gw_step_info){-1} : info;
}

static gw_status read_metadata(gw_loader *l)
{
    const gw_catalog *catalog = &l->c.catalog;
    gw_manifest *m = &l->m;

    GW_TRY(gw_catalog_number(catalog, "ranks", 1, GW_MAX_RANKS, &m->ranks));
    GW_TRY(gw_catalog_number(catalog, "step", 0, GW_LAST_STEP, &m->step));
    GW_TRY(gw_catalog_number(catalog, "undone", 0, m->step, &m->undone));
    l->delivered = gw_catalog_get(catalog, "delivered");
    l->undelivered = gw_catalog_get(catalog, "undelivered");
    l->loss_scale = gw_catalog_get(catalog, "loss_scale");
    l->scale_known = gw_catalog_get(catalog, "scale_known");
    l->note = gw_catalog_get(catalog, "note");

    if (json_string_length(l->note) >= sizeof(gw_note))
        return gw_fail_damaged("its \"note\" is too long");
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
        if (gw_loader_step_info(l, step).weight < 0)
            return gw_fail_damaged("its \"undelivered\" is malformed");
    return GW_OK;
}

/* Checks and allocations */

static bool is_required(const gw_loader *l, int kind)
{
    const bool in_flight = l->m.first < l->m.step;

    if (kind == GW_WEIGHTS)
        return l->local.delivered < l->local.step;
    if (kind == GW_ANCHOR || (kind == GW_ORIGIN && in_flight))
        return gw_sync_is_local(l->sync);
    return kind == GW_RESULTS && in_flight;
}

/* Whether the kind goes with the sync's `exchange`. An entry that does not is refused as unknown.
 */
static bool suits_exchange(const gw_loader *l, int kind)
{
    if (kind < GW_STATE_KINDS || kind == GW_RESULTS)
        return true;
    return gw_sync_is_local(l->sync) == (kind >= GW_ANCHOR);
}

/* Estimates that the sync cannot use are left in the file. */
static bool needs_room(const gw_loader *l, const gw_loaded *t, int kind)
{
    if (kind == GW_ESTIMATES || kind == GW_ESTIMATED_MOMENTUM)
        return t->entries[kind] != NULL && gw_loader_is_same_rank(l) &&
               gw_tensor_copies(l->sync, t->tensor, kind) > 0;
    return suits_exchange(l, kind);
}

static gw_status prepare_tensor(gw_loader *l, gw_loaded *t, size_t index)
{
    gw_tensor *tensor = &l->sync->tensors.at[index];
    const char *name = gw_saved_name(l->sync, l->names, index);
    bool any = false;

    *t = (gw_loaded){tensor, gw_dtype_working(tensor->type), tensor->count, gw_state_bytes(tensor)};
    for (int kind = 0; kind < GW_ENTRY_KINDS; kind++) {
        if (!suits_exchange(l, kind))
            continue;
        const gw_entry *entry = gw_catalog_find(&l->c.catalog, name, gw_entry_kinds[kind].name);
        if (entry != NULL ? !gw_same_shape(entry->shape, gw_entry_shape(&l->m, tensor, kind))
                          : is_required(l, kind))
            return gw_fail_damaged("the %s of \"%.200s\" is missing or has a wrong shape",
                                   gw_entry_kinds[kind].name, tensor->name);
        t->entries[kind] = entry;
        any |= entry != NULL;
    }
    if (!any)
        return GW_OK;

    bool allocated = (t->spare = gw_zeroed(t->bytes, 1 + gw_sync_is_local(l->sync))) != NULL;
    for (int kind = 0; allocated && kind < GW_ENTRY_KINDS; kind++) {
        const size_t rows = gw_is_by_step(kind) ? l->m.step - l->kept : 1;
        if (needs_room(l, t, kind))
            allocated = (t->values[kind] = gw_zeroed(rows * t->bytes, 1)) != NULL;
    }
    return allocated ? GW_OK : gw_fail_memory("a copy of the checkpoint's state");
}

/* Steps without a slot go into a result, which is the same on all ranks. */
static gw_status check_slots(const gw_loader *l)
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

static gw_status check_owner(gw_loader *l)
{
    const bool local = gw_sync_is_local(l->sync);
    uint64_t is_personal = 0;

    GW_TRY(gw_catalog_number(&l->c.catalog, "rank", 0, l->m.ranks - 1, &l->saved_rank));
    GW_TRY(gw_catalog_number(&l->c.catalog, "personal", 0, 1, &is_personal));
    if (!is_personal || gw_loader_is_same_rank(l))
        return GW_OK;
    return gw_fail(GW_ERR_MISMATCH,
                   "rank %ju of %ju was given the %s of rank %ju of %ju; %s"
                   "give each rank its own state, or use save and load, whose one file has every "
                   "rank's and suits any number of ranks",
                   (uintmax_t)l->rank, (uintmax_t)l->ranks,
                   local ? "local progress" : "residuals or the momentum", (uintmax_t)l->saved_rank,
                   (uintmax_t)l->m.ranks, local ? "drain before you export, or " : "");
}

static gw_status prepare(gw_loader *l)
{
    const gw_sync *sync = l->sync;

    GW_TRY(read_metadata(l));
    GW_TRY(gw_loader_read_local_steps(l));
    GW_TRY(gw_sync_match_tensors(sync, l->names, &l->c.catalog));

    l->rank = (uint64_t)sync->comm->rank;
    l->ranks = (uint64_t)sync->comm->size;
    l->saved_rank = l->ranks == l->m.ranks ? l->rank : 0;
    l->kept = l->m.step -
              GW_MIN(l->m.step - l->m.first, gw_sync_is_local(sync) ? 1 : sync->options.staleness);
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

static void get_rows(gw_loader *l, const gw_loaded *t, int kind, uint64_t row, size_t rows,
                     char *to)
{
    const size_t bytes = gw_row_bytes(t->tensor, kind);

    if (t->entries[kind] != NULL)
        gw_checkpoint_get(&l->c, t->entries[kind], row * bytes, to, rows * bytes);
}

static void get_state(gw_loader *l, const gw_loaded *t, int kind)
{
    const uint64_t row = gw_entry_row(&l->m, kind, l->rank, l->kept);
    char *const to = t->values[kind];

    if (to == NULL || (gw_entry_kinds[kind].disposable && !gw_loader_is_same_rank(l)))
        return;
    if (gw_is_by_step(kind)) {
        get_rows(l, t, kind, row, l->m.step - l->kept, to);
    } else if (gw_entry_kinds[kind].rows == GW_ROWS_BY_RANK) {
        /* Another number of ranks adds up codec state from here, but averages weights afresh. */
        if (!gw_loader_regroups(l) || (kind < GW_STATE_KINDS && l->rank < l->m.ranks))
            get_rows(l, t, kind, row, 1, to);
    } else if (l->m.exported || kind >= GW_STATE_KINDS || !gw_tensor_keeps(t->tensor, kind)) {
        get_rows(l, t, kind, 0, 1, to);
    } else if (t->entries[kind] != NULL) {
        for (gw_segment s = gw_tensor_walk(t->tensor, kind); gw_segment_next(&s);)
            gw_checkpoint_get(&l->c, t->entries[kind], s.offset, to + s.offset, s.bytes);
    }
}

bool gw_loader_read_row(gw_loader *l, int kind, uint64_t row, bool wanted)
{
    for (const gw_loaded *t = l->begin; wanted && t < l->end; t++)
        get_rows(l, t, kind, row, 1, t->spare);
    return gw_checkpoint_flush(&l->c, GW_OK) == GW_OK;
}

/* Collective. Adds a saved row of every tensor to its new state, on the ranks that want it. */
static void add_row(gw_loader *l, int from, uint64_t row, int to, bool wanted)
{
    if (!gw_loader_read_row(l, from, row, wanted))
        return;
    for (const gw_loaded *t = l->begin; wanted && t < l->end; t++)
        if (t->entries[from] != NULL)
            gw_values_add(t->type, t->count, t->values[to], t->spare, 1);
}

/* Rank r takes the saved ranks r, r + P, ...; a mean will divide by another number from now on. */
static void fold_ranks(gw_loader *l, int kind)
{
    for (uint64_t base = l->ranks; base < l->m.ranks; base += l->ranks)
        add_row(l, kind, base + l->rank, kind, base + l->rank < l->m.ranks);
    for (const gw_loaded *t = l->begin; t < l->end; t++)
        if (t->entries[kind] != NULL && t->tensor->options.op == GW_REDUCE_MEAN)
            gw_values_scale(t->type, t->count, t->values[kind],
                            (double)l->ranks / (double)l->m.ranks);
}

/*
 * A smaller staleness has no slots for the oldest steps, so they come with the next result. Nothing
 * could report one that is not finite there, so it is left out.
 */
static void fold_steps(gw_loader *l)
{
    for (uint64_t step = delivered_by(l, l->saved_rank); step < l->kept; step++)
        if (!gw_loader_step_info(l, step).nonfinite)
            add_row(l, GW_RESULTS, step - l->m.first, GW_CARRY, true);
}

/* Placing */

bool gw_loader_sum(gw_loader *l, const gw_loaded *t, char *values)
{
    gw_status status = gw_error_raise(&l->c.error);

    if (status == GW_OK)
        status = gw_engine_sum_in_pieces(l->sync->engine, t->type, t->count, values, NULL);
    return gw_checkpoint_negotiate(&l->c, status, NULL) == GW_OK;
}

/* Collective. Moves what has landed where this rank codes nothing into the total residual. */
static void move_uncoded_residual(gw_loader *l, const gw_loaded *t)
{
    char *const uncoded = t->spare;

    memcpy(uncoded, t->values[GW_VALUE_RESIDUAL], t->bytes);
    for (gw_segment s = gw_tensor_walk(t->tensor, GW_VALUE_RESIDUAL); gw_segment_next(&s);)
        memset(uncoded + s.offset, 0, s.bytes);

    uint64_t any = !gw_values_zero(t->type, t->count, uncoded);
    if (gw_checkpoint_negotiate(&l->c, GW_OK, &any) == GW_OK && any && gw_loader_sum(l, t, uncoded))
        gw_values_add(t->type, t->count, t->values[GW_TOTAL_RESIDUAL], uncoded,
                      1 / gw_tensor_divisor(t->tensor));
}

/* Every rank has the whole of a total residual that the tensor does not keep. */
static void move_total_residual(const gw_loaded *t)
{
    const char *total = t->values[GW_TOTAL_RESIDUAL];

    /* A sparsifier owes many steps' worth, which as a carry would come all at once. */
    if (gw_tensor_keeps(t->tensor, GW_VALUE_RESIDUAL))
        gw_values_add(t->type, t->count, t->values[GW_VALUE_RESIDUAL], total,
                      gw_tensor_divisor(t->tensor) / t->tensor->state->contributors);
    else
        gw_values_add(t->type, t->count, t->values[GW_CARRY], total, 1);
}

static void place(gw_loader *l, gw_loaded *t)
{
    /* Each rank has exported its part of a total, and other buckets cut it elsewhere. */
    if (l->m.exported && t->entries[GW_TOTAL_RESIDUAL] != NULL)
        gw_loader_sum(l, t, t->values[GW_TOTAL_RESIDUAL]);
    if (t->entries[GW_VALUE_RESIDUAL] != NULL)
        move_uncoded_residual(l, t);
    if (t->spare != NULL && !gw_tensor_keeps(t->tensor, GW_TOTAL_RESIDUAL))
        move_total_residual(t);
    gw_comm_dispose(l->sync->comm, t->spare);
    t->spare = NULL;
}

static gw_status read_state(gw_loader *l)
{
    const fenv_t callers = gw_float_mode_enter();

    for (const gw_loaded *t = l->begin; t < l->end; t++)
        for (int kind = 0; kind < GW_ENTRY_KINDS; kind++)
            get_state(l, t, kind);
    gw_checkpoint_flush(&l->c, GW_OK);

    for (int kind = 0; gw_loader_regroups(l) && kind < GW_STATE_KINDS; kind++)
        if (gw_entry_kinds[kind].rows == GW_ROWS_BY_RANK && !gw_entry_kinds[kind].disposable)
            fold_ranks(l, kind);
    fold_steps(l);
    if (gw_sync_is_local(l->sync))
        gw_loader_place_weights(l);
    for (gw_loaded *t = l->begin; t < l->end; t++)
        place(l, t);
    gw_float_mode_leave(&callers);
    return gw_checkpoint_negotiate(&l->c, GW_OK, NULL);
}

/* Installing, which only a GPU can make fail */

/* Another rank's estimates are no use to this one, but the results themselves are at hand. */
static void install_estimates(const gw_loader *l, const gw_loaded *t)
{
    const char *estimates = t->values[t->values[GW_ESTIMATES] != NULL ? GW_ESTIMATES : GW_RESULTS];
    const bool has_velocity = t->values[GW_ESTIMATED_MOMENTUM] != NULL;
    const gw_segment velocity = gw_tensor_walk_copy(l->sync, t->tensor, GW_ESTIMATED_MOMENTUM, 0);

    for (uint64_t step = l->kept; step < l->m.step; step++)
        gw_segment_write(gw_tensor_walk_copy(l->sync, t->tensor, GW_ESTIMATES, step),
                         estimates + (step - l->kept) * t->bytes);
    gw_segment_write(velocity, t->values[has_velocity ? GW_ESTIMATED_MOMENTUM : GW_MOMENTUM]);
    if (!has_velocity && t->tensor->options.op == GW_REDUCE_SUM) {
        gw_segment_scale_state(velocity, (double)l->ranks);
        gw_memory_finish(velocity.in);
    }
}

static void install_tensor(const gw_loader *l, gw_loaded *t)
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
    if (l->sync->options.lookahead)
        install_estimates(l, t);
}

static gw_status install(const gw_loader *l)
{
    gw_sync *sync = l->sync;

    for (gw_loaded *t = l->begin; t < l->end; t++)
        install_tensor(l, t);
    if (gw_sync_is_local(sync))
        gw_loader_install_weights(l);
    for (uint64_t step = l->kept; step < l->m.step; step++) {
        gw_sync_step_at(sync, step)->weight = gw_loader_step_info(l, step).weight;
        gw_sync_step_at(sync, step)->nonfinite = gw_loader_step_info(l, step).nonfinite;
    }
    gw_sync_set_note(sync, json_is_string(l->note) ? json_string_value(l->note) : "");
    sync->loss_scale = json_number_value(l->loss_scale);
    /* Older files do not say, and have a scale of 1 also where nobody told the sync the true one.
     */
    sync->scale_known = json_is_true(l->scale_known) || sync->loss_scale != 1;
    gw_sync_resume_at(sync, l->m.step, GW_MAX(delivered_by(l, l->saved_rank), l->kept));
    return gw_memory_outcome(sync->comm);
}

/* `status` is what the ranks have agreed on, once all is prepared. */
static gw_status finish(gw_loader *l, gw_status status)
{
    if (status == GW_OK)
        status = read_state(l);
    if (status == GW_OK)
        status = install(l);

    /* After a timeout the transport may still write a sum over the ranks. */
    for (gw_loaded *t = l->begin; t != l->end; t++) {
        for (int kind = 0; kind < GW_ENTRY_KINDS; kind++)
            gw_comm_dispose(l->sync->comm, t->values[kind]);
        free(t->spare);
    }
    free(l->begin);
    json_decref(l->delivered);
    json_decref(l->undelivered);
    json_decref(l->loss_scale);
    json_decref(l->scale_known);
    json_decref(l->local_steps);
    json_decref(l->note);
    return gw_checkpoint_close(&l->c, status);
}

/* `status` is this rank's so far. */
static gw_status load_file(gw_loader l, const char *call, const char *path, gw_status status)
{
    GW_TRY(gw_checkpoint_of(l.sync, call, path, &l.c));

    status = gw_checkpoint_open(&l.c, status);
    if (status == GW_OK)
        status = gw_checkpoint_negotiate(&l.c, prepare(&l), NULL);
    return finish(&l, status);
}

gw_status gw_sync_load(gw_sync *sync, const char *path)
{
    GW_TRY(load_file((gw_loader){.sync = sync}, __func__, path, GW_OK));
    sync->scale_known = true;
    return GW_OK;
}

gw_status gw_sync_load_as(gw_sync *sync, const char *path, const char *const *names)
{
    return load_file((gw_loader){.sync = sync, .names = names}, __func__, path,
                     names != NULL ? GW_OK : gw_fail(GW_ERR_ARGUMENT, "names is NULL"));
}

static gw_status open_image(gw_loader *l, const char *state, size_t bytes)
{
    if (state == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "state is NULL");
    GW_TRY(gw_device_refuse("state", state));
    l->c.catalog = GW_EXPORT_CATALOG;
    GW_TRY(gw_checkpoint_open_image(&l->c, state, bytes));
    return prepare(l);
}

/* Ranks that saved at different times would mix two steps, or wait for each other in vain. */
static gw_status agree_on_images(gw_loader *l, gw_status status)
{
    gw_signature signature = gw_signature_make(l->c.call, NULL);
    uint64_t entries = 0;

    for (const gw_loaded *t = l->begin; t != l->end; t++)
        for (int kind = 0; kind < GW_ENTRY_KINDS; kind++)
            if (gw_is_owed_by_rank(kind))
                entries = gw_hash_number(entries, t->entries[kind] != NULL);
    gw_signature_add_number(&signature, "the step of the state", l->m.step);
    gw_signature_add_number(&signature, "the local step of the state", l->local.step);
    gw_signature_add_number(&signature, "its delivered local steps", l->local.delivered);
    gw_signature_add_number(&signature, "the skipped steps of the state", l->m.undone);
    gw_signature_add_number(&signature, "the hash of the state's entries", entries);
    return gw_negotiate(l->c.comm, status, &signature, l->c.timeout, NULL);
}

gw_status gw_sync_import(gw_sync *sync, const void *state, size_t bytes)
{
    gw_loader l = {.sync = sync, .m.exported = true};

    GW_TRY(gw_checkpoint_of(sync, __func__, "state", &l.c));
    return finish(&l, agree_on_images(&l, open_image(&l, state, bytes)));
}
