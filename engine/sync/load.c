/*
 * Loading a sync, from a file or from each rank's exported state. The new state is put together
 * beside the live one, which changes only after the last negotiation. Where the file fits the sync
 * as it is, values are only copied, and so keep their bits.
 */
#include "base/dtype.h"
#include "base/float_mode.h"
#include "base/hash.h"
#include "codelets/reduce/values.h"
#include "collectives/invocation.h"
#include "sync/checkpoint.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* The engine keeps the plan of a sum, so it should be small. */
    SUMMED_AT_ONCE = 1 << 18
};

/* A tensor's new state. Its arrays are whole, but pages that stay zero take no memory. */
typedef struct staged {
    gw_tensor *tensor;
    gw_dtype type;
    size_t count, bytes;
    const gw_entry *entries[GW_KINDS];
    char *values[GW_KINDS]; /* NULL if there is no entry at all */
    char *spare;
} staged;

typedef struct loader {
    gw_checkpoint c;
    gw_sync *sync;
    gw_manifest m;
    const char *image; /* the data of an exported state; NULL for a file */
    uint64_t rank, ranks;
    uint64_t model; /* the saved rank whose deliveries this one continues */
    uint64_t kept;  /* the first step that has a slot */
    staged *begin, *end;
} loader;

static gw_status prepare_tensor(loader *l, staged *t, gw_tensor *tensor)
{
    bool any = false;

    *t = (staged){tensor, gw_dtype_working(tensor->type), tensor->count, gw_state_bytes(tensor)};
    for (gw_kind kind = 0; kind < GW_KINDS; kind++) {
        const gw_entry *entry =
            gw_catalog_find(&l->c.catalog, gw_saved_name(tensor), gw_kinds[kind].name);
        if (entry != NULL ? !gw_same_shape(entry->shape, gw_state_shape(&l->m, tensor, kind))
                          : kind == GW_KIND_RESULTS && l->m.first < l->m.step)
            return gw_fail_damaged("the %s of \"%.200s\" is missing or has a wrong shape",
                                   gw_kinds[kind].name, tensor->name);
        t->entries[kind] = entry;
        any |= entry != NULL;
    }
    if (!any)
        return GW_OK;

    bool allocated = (t->spare = gw_zeroed(t->bytes, 1)) != NULL;
    for (gw_kind kind = 0; allocated && kind < GW_KINDS; kind++) {
        const size_t rows = kind == GW_KIND_RESULTS ? l->m.step - l->kept : 1;
        allocated = (t->values[kind] = gw_zeroed(rows * t->bytes, 1)) != NULL;
    }
    return allocated ? GW_OK : gw_fail_memory("a copy of the checkpoint's state");
}

/* Steps without a slot go into a result, which is the same on all ranks. */
static gw_status check_slots(const loader *l)
{
    const gw_manifest *m = &l->m;

    for (uint64_t rank = 0; m->first < l->kept && l->ranks == m->ranks && rank < m->ranks; rank++)
        if (m->delivered[rank] != m->first)
            return gw_fail(GW_ERR_MISMATCH,
                           "the ranks had delivered different steps; for each to resume from its "
                           "own, staleness must be at least %ju",
                           (uintmax_t)(m->step - m->first));
    return GW_OK;
}

static gw_status check_owner(loader *l)
{
    uint64_t is_personal = 0;
    gw_status status = gw_catalog_number(&l->c.catalog, "rank", 0, l->m.ranks - 1, &l->model);

    if (status == GW_OK)
        status = gw_catalog_number(&l->c.catalog, "personal", 0, 1, &is_personal);
    if (status != GW_OK || !is_personal || (l->model == l->rank && l->m.ranks == l->ranks))
        return status;
    return gw_fail(GW_ERR_MISMATCH,
                   "rank %ju of %ju was given the residuals or the momentum of rank %ju of %ju; "
                   "give each rank its own state, or use save and load, whose one file has every "
                   "rank's and suits any number of ranks",
                   (uintmax_t)l->rank, (uintmax_t)l->ranks, (uintmax_t)l->model,
                   (uintmax_t)l->m.ranks);
}

static gw_status prepare(loader *l)
{
    const gw_sync *sync = l->sync;

    GW_TRY(gw_manifest_read(&l->m, sync, &l->c.catalog));

    l->rank = (uint64_t)sync->comm->rank;
    l->ranks = (uint64_t)sync->comm->size;
    l->model = l->ranks == l->m.ranks ? l->rank : 0;
    l->kept = l->m.step - GW_MIN(l->m.step - l->m.first, sync->options.staleness);
    l->begin = l->end = gw_zeroed(sync->tensors.count, sizeof *l->begin);
    if (l->begin == NULL)
        return gw_fail_memory("a checkpoint's tensors");
    gw_status status = l->m.exported ? check_owner(l) : GW_OK;
    if (status == GW_OK)
        status = check_slots(l);
    for (size_t i = 0; status == GW_OK && i < sync->tensors.count; i++)
        status = prepare_tensor(l, l->end++, &sync->tensors.at[i]);
    return status == GW_OK ? gw_catalog_check_found(&l->c.catalog) : status;
}

/* Reading. A failure stays in the checkpoint, and makes the rest do nothing. */

static void get_rows(loader *l, const staged *t, gw_kind kind, uint64_t row, size_t rows, char *to)
{
    if (t->entries[kind] != NULL && l->m.exported)
        memcpy(to, l->image + t->entries[kind]->start + row * t->bytes, rows * t->bytes);
    else if (t->entries[kind] != NULL)
        gw_checkpoint_get(&l->c, t->entries[kind], row * t->bytes, to, rows * t->bytes);
}

static void get_state(loader *l, const staged *t, gw_kind kind)
{
    char *const to = t->values[kind];

    if (t->entries[kind] == NULL)
        return;
    if (kind == GW_KIND_RESULTS) {
        get_rows(l, t, kind, l->kept - l->m.first, l->m.step - l->kept, to);
    } else if (gw_kinds[kind].rows == GW_ROWS_BY_RANK && !l->m.exported) {
        if (l->rank < l->m.ranks)
            get_rows(l, t, kind, l->rank, 1, to);
    } else if (l->m.exported || gw_state_buffer(l->sync, t->tensor, kind).id == 0) {
        get_rows(l, t, kind, 0, 1, to);
    } else {
        for (gw_segment s = gw_state_walk(l->sync, t->tensor, kind); gw_segment_next(&s);)
            gw_checkpoint_get(&l->c, t->entries[kind], s.offset, to + s.offset, s.bytes);
    }
}

/* Collective. Adds a saved row of every tensor to its new state, on the ranks that want it. */
static void add_row(loader *l, gw_kind from, uint64_t row, gw_kind to, bool wanted)
{
    for (const staged *t = l->begin; wanted && t < l->end; t++)
        get_rows(l, t, from, row, 1, t->spare);
    if (!l->m.exported && gw_checkpoint_flush(&l->c, GW_OK) != GW_OK)
        return;
    for (const staged *t = l->begin; wanted && t < l->end; t++)
        if (t->entries[from] != NULL)
            gw_values_add(t->type, t->count, t->values[to], t->spare, 1);
}

static bool is_mean(const loader *l, const staged *t)
{
    return l->sync->buckets.at[t->tensor->bucket].options.op == GW_REDUCE_MEAN;
}

/* Rank r takes the saved ranks r, r + P, ...; a mean will divide by another number from now on. */
static void fold_ranks(loader *l, gw_kind kind)
{
    for (uint64_t base = l->ranks; base < l->m.ranks; base += l->ranks)
        add_row(l, kind, base + l->rank, kind, base + l->rank < l->m.ranks);
    for (const staged *t = l->begin; t < l->end; t++)
        if (t->entries[kind] != NULL && is_mean(l, t))
            gw_values_scale(t->type, t->count, t->values[kind],
                            (double)l->ranks / (double)l->m.ranks);
}

/*
 * A smaller staleness has no slots for the oldest steps, so they come with the next result. Nothing
 * could report one that is not finite there, so it is left out.
 */
static void fold_steps(loader *l)
{
    for (uint64_t step = l->m.delivered[l->model]; step < l->kept; step++)
        if (!l->m.undelivered[step - l->m.first].nonfinite)
            add_row(l, GW_KIND_RESULTS, step - l->m.first, GW_KIND_CARRY, true);
}

/* Placing */

static gw_status sum_over_ranks(const loader *l, const staged *t, char *values)
{
    gw_status status = GW_OK;

    for (size_t done = 0; status == GW_OK && done < t->count; done += SUMMED_AT_ONCE) {
        const gw_collective sum = {GW_ALLREDUCE, t->type, GW_MIN(t->count - done, SUMMED_AT_ONCE)};
        char *at = values + done * gw_dtype_size(t->type);
        status = gw_invocation_run(
            (gw_invocation){l->sync->engine, sum, .in = at, .out = at, .internal = true});
    }
    return status;
}

/* Collective. Moves what has landed where this rank codes nothing into the total residual. */
static void rescue_strays(loader *l, const staged *t)
{
    char *const strays = t->spare;

    memcpy(strays, t->values[GW_KIND_VALUE_RESIDUAL], t->bytes);
    for (gw_segment s = gw_state_walk(l->sync, t->tensor, GW_KIND_VALUE_RESIDUAL);
         gw_segment_next(&s);)
        memset(strays + s.offset, 0, s.bytes);

    uint64_t any = !gw_values_zero(t->type, t->count, strays);
    if (gw_checkpoint_negotiate(&l->c, GW_OK, &any) == GW_OK && any &&
        gw_checkpoint_negotiate(&l->c, sum_over_ranks(l, t, strays), NULL) == GW_OK)
        gw_values_add(t->type, t->count, t->values[GW_KIND_TOTAL_RESIDUAL], strays,
                      is_mean(l, t) ? 1 / (double)l->ranks : 1);
}

/* Every rank has the whole of a total residual for which the plan has no place. */
static void rehouse_total(const loader *l, const staged *t)
{
    const gw_collective_buffers *buffers = &l->sync->buckets.at[t->tensor->bucket].buffers;
    const char *total = t->values[GW_KIND_TOTAL_RESIDUAL];

    /* A sparsifier owes many steps' worth, which as a carry would come all at once. */
    if (buffers->value_residual.id != 0)
        gw_values_add(t->type, t->count, t->values[GW_KIND_VALUE_RESIDUAL], total,
                      (is_mean(l, t) ? (double)l->ranks : 1) / buffers->contributors);
    else
        gw_values_add(t->type, t->count, t->values[GW_KIND_CARRY], total, 1);
}

/* Collective. Each rank has exported its part of a total, and other buckets cut it elsewhere. */
static void join_parts(loader *l, const staged *t)
{
    char *const total = t->values[GW_KIND_TOTAL_RESIDUAL];

    if (l->c.error.status != GW_OK)
        return;
    memcpy(t->spare, total, t->bytes);
    if (gw_checkpoint_negotiate(&l->c, sum_over_ranks(l, t, t->spare), NULL) == GW_OK)
        memcpy(total, t->spare, t->bytes);
}

static void place(loader *l, staged *t)
{
    if (l->m.exported && t->entries[GW_KIND_TOTAL_RESIDUAL] != NULL)
        join_parts(l, t);
    if (t->entries[GW_KIND_VALUE_RESIDUAL] != NULL)
        rescue_strays(l, t);
    if (t->spare != NULL && gw_state_buffer(l->sync, t->tensor, GW_KIND_TOTAL_RESIDUAL).id == 0)
        rehouse_total(l, t);
    /* After a timeout the transport may still write the sum of the strays there. */
    gw_comm_dispose(l->sync->comm, t->spare);
    t->spare = NULL;
}

static gw_status stage(loader *l)
{
    const fenv_t callers = gw_float_mode_enter();

    for (const staged *t = l->begin; t < l->end; t++)
        for (gw_kind kind = 0; kind < GW_KINDS; kind++)
            get_state(l, t, kind);
    gw_checkpoint_flush(&l->c, GW_OK);

    for (gw_kind kind = 0; !l->m.exported && l->ranks != l->m.ranks && kind < GW_KINDS; kind++)
        if (gw_kinds[kind].in_plan && gw_kinds[kind].rows == GW_ROWS_BY_RANK)
            fold_ranks(l, kind);
    fold_steps(l);
    for (staged *t = l->begin; t < l->end; t++)
        place(l, t);
    gw_float_mode_leave(&callers);
    return gw_checkpoint_negotiate(&l->c, GW_OK, NULL);
}

/* Installing, which cannot fail */

/* NULL stands for zeros. */
static void overwrite(gw_segment s, const char *values)
{
    while (gw_segment_next(&s))
        if (values != NULL)
            memcpy(s.data, values + s.offset, s.bytes);
        else
            memset(s.data, 0, s.bytes);
}

static void install_tensor(const loader *l, staged *t)
{
    char **carry = &t->values[GW_KIND_CARRY];

    for (gw_kind kind = 0; kind < GW_KINDS; kind++)
        overwrite(gw_state_walk(l->sync, t->tensor, kind), t->values[kind]);
    for (uint64_t step = l->kept; step < l->m.step; step++)
        overwrite(gw_tensor_walk(l->sync, t->tensor, step),
                  t->values[GW_KIND_RESULTS] + (step - l->kept) * t->bytes);

    free(t->tensor->carry);
    t->tensor->carry = NULL;
    if (*carry != NULL && !gw_values_zero(t->type, t->count, *carry)) {
        t->tensor->carry = *carry;
        *carry = NULL;
    }
}

static void install(const loader *l)
{
    gw_sync *sync = l->sync;

    for (staged *t = l->begin; t < l->end; t++)
        install_tensor(l, t);
    for (uint64_t step = l->kept; step < l->m.step; step++) {
        const gw_step_info *info = &l->m.undelivered[step - l->m.first];
        gw_sync_step_at(sync, step)->weight = info->weight;
        gw_sync_step_at(sync, step)->nonfinite = info->nonfinite;
    }
    for (size_t i = 0; i < sync->buckets.count; i++)
        sync->buckets.at[i].plan->program.undone = l->m.undone;
    sync->loss_scale = l->m.loss_scale;
    sync->scale_known = l->m.scale_known;
    gw_sync_resume_at(sync, l->m.step, GW_MAX(l->m.delivered[l->model], l->kept));
}

static void release(loader *l)
{
    for (staged *t = l->begin; t != l->end; t++) {
        for (gw_kind kind = 0; kind < GW_KINDS; kind++)
            free(t->values[kind]);
        free(t->spare);
    }
    free(l->begin);
    free(l->m.delivered);
    free(l->m.undelivered);
}

/* Once the ranks have agreed that all is prepared. */
static gw_status finish(loader *l, gw_status status)
{
    if (status == GW_OK)
        status = stage(l);
    if (status == GW_OK)
        install(l);
    release(l);
    return gw_sync_give_back(l->sync, gw_checkpoint_close(&l->c, status), true);
}

/* `status` is this rank's so far. */
static gw_status load_file(gw_sync *sync, const char *call, const char *path, gw_status status)
{
    loader l = {.sync = sync};

    GW_TRY(gw_checkpoint_of(sync, call, path, &l.c));

    status = gw_checkpoint_open(&l.c, status);
    if (status == GW_OK)
        status = gw_checkpoint_negotiate(&l.c, prepare(&l), NULL);
    return finish(&l, status);
}

gw_status gw_sync_load(gw_sync *sync, const char *path)
{
    GW_TRY(load_file(sync, __func__, path, GW_OK));
    sync->scale_known = true;
    return GW_OK;
}

gw_status gw_sync_load_as(gw_sync *sync, const char *path, const char *const *names)
{
    GW_TRY(gw_sync_check(sync));

    for (size_t i = 0; names != NULL && i < sync->tensors.count; i++)
        sync->tensors.at[i].saved_name = names[i];
    const gw_status status = load_file(
        sync, __func__, path, names != NULL ? GW_OK : gw_fail(GW_ERR_ARGUMENT, "names is NULL"));
    for (size_t i = 0; i < sync->tensors.count; i++)
        sync->tensors.at[i].saved_name = NULL;
    return status;
}

static gw_status open_image(loader *l, const char *state, size_t bytes)
{
    gw_catalog *catalog = &l->c.catalog;
    char prefix[GW_HEADER_PREFIX] = {0};
    uint64_t header_bytes = 0;
    gw_status status = state != NULL ? gw_device_refuse("state", state)
                                     : gw_fail(GW_ERR_ARGUMENT, "state is NULL");
    if (status != GW_OK || state == NULL)
        return status;

    *catalog = GW_EXPORT_CATALOG;
    memcpy(prefix, state, GW_MIN(sizeof prefix, bytes));
    status = gw_header_size(prefix, bytes, &header_bytes);
    if (status == GW_OK)
        status = gw_catalog_parse(catalog, state, header_bytes, bytes);
    if (status != GW_OK)
        return status;
    l->image = state + header_bytes;
    if (gw_hash(0, l->image, catalog->data_bytes) != catalog->data_checksum)
        return gw_fail_damaged("its data do not match their checksum");
    return prepare(l);
}

/* Ranks that saved at different times would mix two steps, or wait for each other in vain. */
static gw_status agree_on_images(loader *l, gw_status status)
{
    gw_signature signature = gw_signature_make(l->c.call, NULL);
    uint64_t entries = 0;

    for (const staged *t = l->begin; t != l->end; t++)
        for (gw_kind kind = 0; kind < GW_KINDS; kind++)
            if (gw_kinds[kind].in_plan)
                entries = gw_hash_number(entries, t->entries[kind] != NULL);
    gw_signature_add_number(&signature, "the step of the state", l->m.step);
    gw_signature_add_number(&signature, "the skipped steps of the state", l->m.undone);
    gw_signature_add_number(&signature, "the hash of the state's entries", entries);
    return gw_negotiate(l->c.comm, status, &signature, l->c.timeout, NULL);
}

gw_status gw_sync_import(gw_sync *sync, const void *state, size_t bytes)
{
    loader l = {.sync = sync, .m.exported = true};
    const gw_status status = gw_checkpoint_of(sync, __func__, "state", &l.c);

    return status == GW_OK ? finish(&l, agree_on_images(&l, open_image(&l, state, bytes))) : status;
}
