/*
 * A load reads a checkpoint's arrays in slices, and inserts each like any batch, into a new shard
 * beside the live one. An import loads several images as one checkpoint.
 */
#include "table/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The file, of which each rank reads a share; or one of the images that this rank alone reads. */
typedef struct source {
    gw_checkpoint file;
    section sections[GW_STORES];
    bool timed;
    uint64_t pushes, clock;
    uint64_t shard, shards; /* of an image */
} source;

/* The first source also serves the negotiations, and says what holds for the whole table. */
typedef struct loader {
    gw_table *table;
    gw_shard *shard; /* the new one */
    source *sources;
    size_t count;
    const void *const *states; /* with `bytes`, the images; NULL for a file */
    const size_t *bytes;
} loader;

static gw_status find(gw_catalog *catalog, const char *name, section *s, bool stateless, bool timed)
{
    for (column c = KEYS; c < COLUMNS; c++) {
        /* A table without a capacity checks the times, and then leaves them. */
        if (c == TIMES ? !timed : s->bytes[c] == 0 || (c == STATE && stateless))
            continue;
        const gw_entry *entry = s->entries[c] = gw_catalog_find(catalog, name, s->kinds[c]);
        if (entry != NULL && c == KEYS)
            s->count = entry->shape.rows;
        if (entry == NULL || !gw_same_shape(entry->shape, gw_column_shape(s, c)))
            return gw_fail_damaged("\"%s\" is missing or has a wrong shape", s->kinds[c]);
    }
    return GW_OK;
}

/* State means something only to the optimizer that made it. A file without any suits them all. */
static gw_status check_optimizer(const gw_catalog *catalog, const gw_optimizer *optimizer,
                                 const gw_entry *state)
{
    json_t *value = gw_catalog_get(catalog, "optimizer");
    const char *saved = json_string_value(value);
    const char *name = gw_optimizer_name(optimizer);
    gw_status status = GW_OK;

    if (saved == NULL)
        status = gw_fail_damaged("it names no optimizer");
    else if (state != NULL &&
             (strcmp(saved, name) != 0 || state->shape.columns != optimizer->state_dim))
        status = gw_fail(GW_ERR_MISMATCH,
                         "the file has optimizer %.32s with state_dim %" PRIu64
                         ", but the table has %s with %zu",
                         saved, state->shape.columns, name, optimizer->state_dim);
    json_decref(value);
    return status;
}

static gw_status read_catalog(source *from, const gw_table *table, const gw_shard *shard)
{
    gw_catalog *catalog = &from->file.catalog;
    section *rows = &from->sections[GW_ROWS], *candidates = &from->sections[GW_CANDIDATES];
    uint64_t dim = 0;

    *rows = gw_section_of(shard, GW_ROWS);
    *candidates = gw_section_of(shard, GW_CANDIDATES);
    const gw_entry *state = gw_catalog_find(catalog, table->name, rows->kinds[STATE]);
    from->timed = gw_catalog_find(catalog, table->name, rows->kinds[TIMES]) != NULL;

    GW_TRY(gw_catalog_number(catalog, "dim", 1, GW_TABLE_MOST_DIM, &dim));
    if (gw_catalog_find(catalog, table->name, rows->kinds[KEYS]) == NULL)
        return gw_fail(GW_ERR_MISMATCH, "the file has no table \"%.200s\"", table->name);
    if (dim != table->dim)
        return gw_fail(GW_ERR_MISMATCH, "the file has dim %" PRIu64 ", but the table has %zu", dim,
                       table->dim);
    GW_TRY(gw_catalog_number(catalog, "pushes", 0, INT64_MAX, &from->pushes));
    GW_TRY(check_optimizer(catalog, &shard->optimizer, state));
    GW_TRY(find(catalog, table->name, rows, state == NULL, from->timed));
    GW_TRY(find(catalog, table->name, candidates, false, from->timed));
    if (from->timed)
        GW_TRY(gw_catalog_number(catalog, "clock", 0, GW_LATEST_TIME / 2, &from->clock));
    return gw_catalog_check_found(catalog);
}

static gw_status open_file(const loader *l)
{
    gw_checkpoint *file = &l->sources->file;

    GW_TRY(gw_checkpoint_open(file, GW_OK));
    return gw_checkpoint_negotiate(file, read_catalog(l->sources, l->table, l->shard), NULL);
}

static gw_status read_images(const loader *l)
{
    for (size_t i = 0; i < l->count; i++) {
        source *from = &l->sources[i];
        const gw_catalog *catalog = &from->file.catalog;
        if (l->states[i] == NULL)
            return gw_fail(GW_ERR_ARGUMENT, "a state is NULL");
        GW_TRY(gw_device_refuse("state", l->states[i]));
        GW_TRY(gw_checkpoint_open_image(&from->file, l->states[i], l->bytes[i]));
        GW_TRY(read_catalog(from, l->table, l->shard));
        GW_TRY(gw_catalog_number(catalog, "shards", 1, GW_TABLE_MOST_RANKS, &from->shards));
        GW_TRY(gw_catalog_number(catalog, "shard", 0, from->shards - 1, &from->shard));
    }
    return GW_OK;
}

/* Collective. Shards of different moments would lose some updates, or have some twice. */
static gw_status check_same_moment(const loader *l)
{
    gw_checkpoint *file = &l->sources->file;
    const source *first = l->sources;
    uint64_t latest[] = {first->shards, first->pushes, first->clock, first->timed};
    gw_status status = GW_OK;

    for (size_t i = 0; i < sizeof latest / sizeof *latest; i++)
        GW_TRY(gw_checkpoint_negotiate(file, GW_OK, &latest[i]));
    for (const source *s = l->sources; s < l->sources + l->count; s++)
        if (s->shards != latest[0] || s->pushes != latest[1] || s->clock != latest[2] ||
            s->timed != latest[3])
            status = gw_fail(GW_ERR_MISMATCH,
                             "the states were not exported together: one is of %" PRIu64
                             " shards after %" PRIu64 " pushes, and another of %" PRIu64
                             " after %" PRIu64,
                             s->shards, s->pushes, latest[0], latest[1]);
    return gw_checkpoint_negotiate(file, status, NULL);
}

/* Collective. Empties all images of a shard but one. */
static gw_status choose_image(const loader *l, uint64_t shard)
{
    const uint64_t ranks = (uint64_t)l->table->comm->size;
    const source *own = NULL;

    for (const source *s = l->sources; s < l->sources + l->count; s++)
        own = s->shard == shard ? s : own;
    /* The claims rotate, so that ranks which all have all images share the work. */
    const uint64_t claim = own != NULL ? 1 + ((uint64_t)l->table->comm->rank + shard) % ranks : 0;
    uint64_t best = claim;
    GW_TRY(gw_checkpoint_negotiate(&l->sources->file, GW_OK, &best));
    if (best == 0)
        return gw_fail(GW_ERR_MISMATCH,
                       "no rank has shard %" PRIu64 " of %" PRIu64 ", so its rows would be lost",
                       shard, l->sources->shards);
    for (source *s = l->sources; s < l->sources + l->count; s++)
        if (s->shard == shard && (s != own || claim != best))
            s->sections[GW_ROWS].count = s->sections[GW_CANDIDATES].count = 0;
    return GW_OK;
}

static gw_status open_images(const loader *l)
{
    GW_TRY(gw_checkpoint_negotiate(&l->sources->file, read_images(l), NULL));
    GW_TRY(check_same_moment(l));
    for (uint64_t shard = 0; shard < l->sources->shards; shard++)
        GW_TRY(choose_image(l, shard));
    return GW_OK;
}

static gw_status read_initial_rows(const gw_catalog *catalog, gw_options *saved)
{
    json_t *value = gw_catalog_get(catalog, "init");
    const int init =
        json_is_string(value) ? gw_options_find_choice("init", json_string_value(value)) : -1;
    uint64_t seed = 0;

    json_decref(value);
    if (init < 0)
        return gw_fail_damaged("its \"init\" is missing or unknown");
    const gw_status status = gw_catalog_number(catalog, "seed", 0, (UINT64_C(1) << 53) - 1, &seed);
    saved->init = (gw_init)init;
    saved->seed = seed;
    return status;
}

/* Collective. Keys without a row read as they did, unless some rank's options say otherwise. */
static gw_status choose_initial_rows(gw_checkpoint *file, const gw_options *own, gw_options *chosen)
{
    uint64_t own_init = gw_options_given(own, "init");
    uint64_t own_seed = gw_options_given(own, "seed");

    gw_checkpoint_negotiate(file, read_initial_rows(&file->catalog, chosen), &own_init);
    const gw_status status = gw_checkpoint_negotiate(file, GW_OK, &own_seed);
    if (own_init)
        chosen->init = own->init;
    if (own_seed)
        chosen->seed = own->seed;
    return status;
}

/* Collective. `memory` has room for the slice twice, and is zero where the file has nothing. */
static gw_status load_slice(gw_checkpoint *file, gw_table *table, gw_shard *shard, const section *s,
                            uint64_t first, size_t most, char *memory)
{
    const size_t count = GW_MIN(most, s->count - GW_MIN(first, s->count));
    char *columns[COLUMNS];

    for (column c = KEYS; c < COLUMNS; memory += most * s->bytes[c++]) {
        columns[c] = memory;
        if (s->entries[c] != NULL && count * s->bytes[c] > 0)
            gw_checkpoint_get(file, s->entries[c], first * s->bytes[c], memory,
                              count * s->bytes[c]);
    }
    GW_TRY(gw_checkpoint_flush(file, GW_OK));

    gw_table_call insert = {
        .args = {s->op, shard, (const uint64_t *)columns[KEYS], count, (const float *)memory}};
    for (size_t k = 0; k < count; k++)
        for (column c = ROWS; c < COLUMNS; memory += s->bytes[c++])
            memcpy(memory, columns[c] + k * s->bytes[c], s->bytes[c]);
    gw_status status = gw_table_run(table, &insert, GW_OK);
    return status == GW_ERR_ARGUMENT ? gw_fail_damaged("%s", gw_last_error()) : status;
}

/* Only the keys and their `times`, or else all other columns. */
static section narrowed(section s, bool times)
{
    s.op = times ? GW_TABLE_OP_LOAD_TIMES : s.op;
    for (column c = ROWS; c < COLUMNS; c++)
        s.bytes[c] = (c == TIMES) == times ? s.bytes[c] : 0;
    return s;
}

/* Collective. Sends the keys of one store to their shards. */
static gw_status load_section(const loader *l, int store, bool times)
{
    const gw_comm *comm = l->table->comm;
    gw_checkpoint *file = &l->sources->file;
    section s = narrowed(l->sources->sections[store], times);
    const size_t bytes = s.bytes[KEYS] + s.bytes[ROWS] + s.bytes[STATE] + s.bytes[TIMES];
    const size_t most = gw_divide_up(SLICE_BYTES, bytes);
    const size_t stride = l->states == NULL ? most * (size_t)comm->size : most;
    uint64_t first = l->states == NULL ? most * (size_t)comm->rank : 0;
    GW_AUTOFREE char *memory = gw_zeroed(2 * most, bytes);

    if (memory == NULL)
        return gw_checkpoint_negotiate(file, gw_fail_memory("a slice of the checkpoint"), NULL);
    for (source *from = l->sources;; first += stride) {
        for (; first >= s.count && from + 1 < l->sources + l->count; first = 0)
            s = narrowed((++from)->sections[store], times);
        uint64_t any_left = first < s.count;
        GW_TRY(gw_checkpoint_negotiate(file, GW_OK, &any_left));
        if (!any_left)
            return GW_OK;
        GW_TRY(load_slice(&from->file, l->table, l->shard, &s, first, most, memory));
    }
}

/* Orders the loaded keys by their times, or as equally old, and then evicts what does not fit. */
static gw_status load_recency(const loader *l, uint64_t rows)
{
    gw_shard *shard = l->shard;

    if (!l->sources->timed && rows > l->table->options.capacity)
        return gw_fail(GW_ERR_MISMATCH,
                       "the file has %" PRIu64 " rows, but the table's capacity is %zu; it was "
                       "saved without a capacity, so it does not say which rows are the oldest",
                       rows, l->table->options.capacity);
    GW_TRY(load_section(l, GW_ROWS, true));
    GW_TRY(load_section(l, GW_CANDIDATES, true));

    gw_status status = gw_recency_sort(&shard->recency[GW_ROWS]);
    if (status == GW_OK)
        status = gw_recency_sort(&shard->recency[GW_CANDIDATES]);
    shard->capacity = l->table->options.capacity;
    return gw_table_run(l->table, &(gw_table_call){.args = {GW_TABLE_OP_LOAD_TIMES, shard}},
                        status);
}

static gw_status fill_shard(const loader *l, gw_options *chosen)
{
    gw_shard *shard = l->shard;
    source *from = l->sources;
    gw_table_call counting = {.args = {GW_TABLE_OP_LOAD, shard}};

    GW_TRY(l->states == NULL ? open_file(l) : open_images(l));
    GW_TRY(choose_initial_rows(&from->file, &l->table->options, chosen));
    /* No key is evicted until all have their times. */
    shard->capacity = shard->capacity > 0 ? SIZE_MAX : 0;
    GW_TRY(load_section(l, GW_ROWS, false));
    GW_TRY(load_section(l, GW_CANDIDATES, false));
    GW_TRY(gw_table_run(l->table, &counting, GW_OK));
    if (l->states == NULL && (counting.total.rows != from->sections[GW_ROWS].count ||
                              counting.total.candidates != from->sections[GW_CANDIDATES].count))
        return gw_fail_damaged("it has a key twice");
    shard->pushes = from->pushes;
    shard->clock = from->clock;
    return shard->capacity > 0 ? load_recency(l, counting.total.rows) : GW_OK;
}

/* Collective. `own` is this rank's status so far. */
static gw_status load(loader l, gw_status own)
{
    gw_table *table = l.table;
    gw_shard *live = table->shard;
    gw_shard *shard = l.shard = own == GW_OK ? malloc(sizeof *shard) : NULL;

    if (own == GW_OK && shard == NULL)
        own = gw_fail_memory("a shard");
    gw_status status = gw_table_run(table, &(gw_table_call){.args = {GW_TABLE_OP_LOAD}}, own);
    if (status == GW_OK && shard != NULL) {
        const size_t held = gw_shard_bytes(live);
        gw_options chosen = table->options;
        gw_shard_init(shard, live->kernels, live->heap, table->dim, &table->options,
                      live->optimizer);
        shard->limit -= held;
        shard->evicted = live->evicted;
        status = fill_shard(&l, &chosen);
        shard->limit += held;
        shard->peak_bytes = live->peak_bytes = GW_MAX(live->peak_bytes, held + shard->peak_bytes);
        if (status == GW_OK) {
            table->options.init = chosen.init;
            table->options.seed = chosen.seed;
            table->shard = shard;
            shard = live;
        }
        gw_shard_free(shard);
    }
    free(shard);
    return status;
}

gw_status gw_table_load(gw_table *table, const char *path)
{
    GW_TRY(gw_table_check(table));

    source from = {gw_table_checkpoint(table, GW_TABLE_OP_LOAD, path)};
    return gw_checkpoint_close(&from.file, load((loader){table, .sources = &from, 1}, GW_OK));
}

gw_status gw_table_import_state(gw_table *table, const void *const *states, const size_t *bytes,
                                size_t count)
{
    GW_TRY(gw_table_check(table));

    const bool has_states = count > 0 && states != NULL && bytes != NULL;
    GW_AUTOFREE source *sources = has_states ? gw_zeroed(count, sizeof *sources) : NULL;
    if (sources == NULL)
        return gw_table_blame(
            table, __func__,
            load((loader){table}, has_states
                                      ? gw_fail_memory("the states' headers")
                                      : gw_fail(GW_ERR_ARGUMENT, "states is NULL or empty")));

    for (size_t i = 0; i < count; i++)
        sources[i].file = gw_table_image(table, __func__);
    const gw_status status = load((loader){table, NULL, sources, count, states, bytes}, GW_OK);
    for (size_t i = 1; i < count; i++)
        gw_checkpoint_close(&sources[i].file, GW_OK);
    return gw_checkpoint_close(&sources->file, status);
}
