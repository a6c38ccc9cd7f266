/*
 * A table's checkpoint: the shards one after another, in arrays that say nothing of ranks. A load
 * reads them in slices and inserts each like any batch, into a new shard beside the live one.
 */
#include "checkpoint/checkpoint.h"
#include "table/table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    VERSION = 1,
    SLICE_BYTES = 4 << 20
};

typedef enum column {
    KEYS,
    ROWS,
    STATE,
    TIMES,
    COLUMNS
} column;

/* One of a shard's two stores, as the file has it. */
typedef struct section {
    const char *kinds[COLUMNS];
    gw_table_op op;
    const gw_store *store;
    const gw_recency *recency;
    size_t bytes[COLUMNS]; /* of one key; 0 for a column that the shard does not have */
    uint64_t count;
    const gw_entry *entries[COLUMNS]; /* NULL for an array that is left out */
} section;

static section section_of(const gw_shard *shard, int store)
{
    static const section named[GW_STORES] = {
        {{"keys", "rows", "state", "times"}, GW_TABLE_OP_LOAD_ROWS},
        {{"candidates", NULL, "counts", "candidate_times"}, GW_TABLE_OP_LOAD_COUNTS}};
    section s = named[store];

    s.store = store == GW_ROWS ? &shard->rows : &shard->candidates;
    s.recency = &shard->recency[store];
    s.bytes[KEYS] = sizeof(uint64_t);
    s.bytes[ROWS] = s.store->dim * sizeof(float);
    s.bytes[STATE] = s.store->state_dim * sizeof(float);
    s.bytes[TIMES] = shard->capacity > 0 ? sizeof(uint64_t) : 0;
    return s;
}

static gw_checkpoint checkpoint_for(const gw_table *table, gw_table_op op, const char *path)
{
    return (gw_checkpoint){table->comm,
                           table->options.timeout,
                           gw_table_op_name(op),
                           path,
                           {"gradweave.table", VERSION}};
}

static gw_shape shape_of(const section *s, column c)
{
    return c == KEYS || c == TIMES
               ? gw_vector(GW_ELEMENT_U64, s->count)
               : gw_matrix(GW_ELEMENT_F32, s->count, s->bytes[c] / sizeof(float));
}

/* Saving */

static void list(gw_catalog *catalog, const char *name, section *s, uint64_t count)
{
    s->count = count;
    for (column c = KEYS; c < COLUMNS; c++)
        if (s->bytes[c] > 0)
            gw_catalog_add(catalog, name, s->kinds[c], shape_of(s, c));
}

/* Call between listing and creating the file, since a lookup may run out of memory. */
static void locate(gw_catalog *catalog, const char *name, section *s)
{
    for (column c = KEYS; c < COLUMNS; c++)
        if (s->bytes[c] > 0)
            s->entries[c] = gw_catalog_find(catalog, name, s->kinds[c]);
}

/* Times pass through `page`, and so does a store that is not on the host. */
static const void *column_of(const section *s, column c, gw_records run, void *page)
{
    gw_heap *heap = s->store->records.heap;
    const void *const data[COLUMNS] = {run.keys, run.rows, run.state, run.keys};

    if (heap == NULL && c != TIMES)
        return data[c];
    gw_heap_copy(heap, page, data[c], run.count * s->bytes[c]);
    if (c == TIMES)
        gw_recency_get_times(s->recency, page, run.count);
    return page;
}

static void put(gw_checkpoint *file, const section *s, uint64_t first, void *page)
{
    for (column c = KEYS; c < COLUMNS; c++) {
        const size_t bytes = s->bytes[c];
        for (uint32_t slot = 0; bytes > 0 && slot < s->store->count;) {
            const gw_records run = gw_store_at(s->store, slot);
            gw_checkpoint_put(file, s->entries[c], (first + slot) * bytes,
                              column_of(s, c, run, page), run.count * bytes);
            slot += (uint32_t)run.count;
        }
    }
}

gw_status gw_table_save(gw_table *table, const char *path)
{
    GW_TRY(gw_table_check(table));

    const gw_shard *shard = table->shard;
    gw_checkpoint file = checkpoint_for(table, GW_TABLE_OP_SAVE, path);
    gw_table_call counting = {.args = {GW_TABLE_OP_SAVE}};
    section rows = section_of(shard, GW_ROWS), candidates = section_of(shard, GW_CANDIDATES);

    gw_status status = gw_table_run(table, &counting, GW_OK);
    if (status != GW_OK)
        return gw_checkpoint_close(&file, status);

    gw_catalog_set(&file.catalog, "dim", json_integer((json_int_t)table->dim));
    gw_catalog_set(&file.catalog, "optimizer", json_string(gw_optimizer_name(&shard->optimizer)));
    gw_catalog_set(&file.catalog, "pushes", json_integer((json_int_t)shard->pushes));
    gw_catalog_set(&file.catalog, "init",
                   json_string(gw_options_choice("init", (int)table->options.init)));
    gw_catalog_set(&file.catalog, "seed", json_integer((json_int_t)table->options.seed));
    if (shard->capacity > 0)
        gw_catalog_set(&file.catalog, "clock", json_integer((json_int_t)shard->clock));
    list(&file.catalog, table->name, &rows, counting.total.rows);
    list(&file.catalog, table->name, &candidates, counting.total.candidates);
    locate(&file.catalog, table->name, &rows);
    locate(&file.catalog, table->name, &candidates);

    const size_t page_bytes = GW_MAX(shard->rows.records.page_bytes, (size_t)GW_HUGE_PAGE);
    const bool needs_page = shard->heap != NULL || shard->capacity > 0;
    void *page = needs_page ? calloc(1, page_bytes) : NULL;
    status = gw_checkpoint_create(
        &file, needs_page && page == NULL ? gw_fail_memory("a page of rows") : GW_OK);
    if (status == GW_OK) {
        put(&file, &rows, counting.before.rows, page);
        put(&file, &candidates, counting.before.candidates, page);
        status = gw_checkpoint_commit(&file, GW_OK);
    }
    free(page);
    return gw_checkpoint_close(&file, status);
}

/* Loading */

static gw_status find(gw_catalog *catalog, const char *name, section *s, bool stateless, bool timed)
{
    for (column c = KEYS; c < COLUMNS; c++) {
        /* A table without a capacity checks the times, and then leaves them. */
        if (c == TIMES ? !timed : s->bytes[c] == 0 || (c == STATE && stateless))
            continue;
        const gw_entry *entry = s->entries[c] = gw_catalog_find(catalog, name, s->kinds[c]);
        if (entry != NULL && c == KEYS)
            s->count = entry->shape.rows;
        if (entry == NULL || !gw_same_shape(entry->shape, shape_of(s, c)))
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

static gw_status read_catalog(gw_catalog *catalog, const gw_table *table, gw_shard *shard,
                              section *rows, section *candidates, uint64_t *clock)
{
    const gw_entry *state = gw_catalog_find(catalog, table->name, rows->kinds[STATE]);
    const bool timed = gw_catalog_find(catalog, table->name, rows->kinds[TIMES]) != NULL;
    uint64_t dim = 0;

    GW_TRY(gw_catalog_number(catalog, "dim", 1, GW_TABLE_MOST_DIM, &dim));
    if (gw_catalog_find(catalog, table->name, rows->kinds[KEYS]) == NULL)
        return gw_fail(GW_ERR_MISMATCH, "the file has no table \"%.200s\"", table->name);
    if (dim != table->dim)
        return gw_fail(GW_ERR_MISMATCH, "the file has dim %" PRIu64 ", but the table has %zu", dim,
                       table->dim);
    GW_TRY(gw_catalog_number(catalog, "pushes", 0, INT64_MAX, &shard->pushes));
    GW_TRY(check_optimizer(catalog, &shard->optimizer, state));
    GW_TRY(find(catalog, table->name, rows, state == NULL, timed));
    GW_TRY(find(catalog, table->name, candidates, false, timed));
    if (timed)
        GW_TRY(gw_catalog_number(catalog, "clock", 0, GW_LATEST_TIME / 2, clock));
    else if (table->options.capacity > 0 && rows->count > table->options.capacity)
        return gw_fail(GW_ERR_MISMATCH,
                       "the file has %" PRIu64 " rows, but the table's capacity is %zu; it was "
                       "saved without a capacity, so it does not say which rows are the oldest",
                       rows->count, table->options.capacity);
    return gw_catalog_check_found(catalog);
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

/* Sends the keys to their shards: with their `times`, or else with all other columns. */
static gw_status load_section(gw_checkpoint *file, gw_table *table, gw_shard *shard, section s,
                              bool times)
{
    size_t bytes = s.bytes[KEYS];

    s.op = times ? GW_TABLE_OP_LOAD_TIMES : s.op;
    for (column c = ROWS; c < COLUMNS; bytes += s.bytes[c++])
        s.bytes[c] = (c == TIMES) == times ? s.bytes[c] : 0;

    const size_t most = gw_divide_up(SLICE_BYTES, bytes);
    const size_t rank = (size_t)table->comm->rank, ranks = (size_t)table->comm->size;
    GW_AUTOFREE char *memory = gw_zeroed(2 * most, bytes);

    if (memory == NULL)
        return gw_checkpoint_negotiate(file, gw_fail_memory("a slice of the checkpoint"), NULL);
    GW_TRY(gw_checkpoint_negotiate(file, GW_OK, NULL));
    for (uint64_t done = 0; done < s.count; done += most * ranks)
        GW_TRY(load_slice(file, table, shard, &s, done + most * rank, most, memory));
    return GW_OK;
}

/* Orders the loaded keys by their times, or as equally old, and then evicts what does not fit. */
static gw_status load_recency(gw_checkpoint *file, gw_table *table, gw_shard *shard,
                              const section *rows, const section *candidates)
{
    GW_TRY(load_section(file, table, shard, *rows, true));
    GW_TRY(load_section(file, table, shard, *candidates, true));

    gw_status status = gw_recency_sort(&shard->recency[GW_ROWS]);
    if (status == GW_OK)
        status = gw_recency_sort(&shard->recency[GW_CANDIDATES]);
    shard->capacity = table->options.capacity;
    return gw_table_run(table, &(gw_table_call){.args = {GW_TABLE_OP_LOAD_TIMES, shard}}, status);
}

static gw_status load_into(gw_checkpoint *file, gw_table *table, gw_shard *shard,
                           gw_options *chosen)
{
    gw_table_call counting = {.args = {GW_TABLE_OP_LOAD, shard}};
    section rows = section_of(shard, GW_ROWS), candidates = section_of(shard, GW_CANDIDATES);
    uint64_t clock = 0;

    GW_TRY(gw_checkpoint_open(file, GW_OK));
    GW_TRY(gw_checkpoint_negotiate(
        file, read_catalog(&file->catalog, table, shard, &rows, &candidates, &clock), NULL));
    GW_TRY(choose_initial_rows(file, &table->options, chosen));
    /* No key is evicted until all have their times. */
    shard->capacity = shard->capacity > 0 ? SIZE_MAX : 0;
    GW_TRY(load_section(file, table, shard, rows, false));
    GW_TRY(load_section(file, table, shard, candidates, false));
    GW_TRY(gw_table_run(table, &counting, GW_OK));
    if (counting.total.rows != rows.count || counting.total.candidates != candidates.count)
        return gw_fail_damaged("it has a key twice");
    shard->clock = clock;
    return shard->capacity > 0 ? load_recency(file, table, shard, &rows, &candidates) : GW_OK;
}

gw_status gw_table_load(gw_table *table, const char *path)
{
    GW_TRY(gw_table_check(table));

    gw_checkpoint file = checkpoint_for(table, GW_TABLE_OP_LOAD, path);
    gw_shard *live = table->shard;
    gw_shard *shard = malloc(sizeof *shard);

    gw_status status = gw_table_run(table, &(gw_table_call){.args = {GW_TABLE_OP_LOAD}},
                                    shard != NULL ? GW_OK : gw_fail_memory("a shard"));
    if (status == GW_OK && shard != NULL) {
        const size_t held = gw_shard_bytes(live);
        gw_options chosen = table->options;
        gw_shard_init(shard, live->kernels, live->heap, table->dim, &table->options,
                      live->optimizer);
        shard->limit -= held;
        shard->evicted = live->evicted;
        status = load_into(&file, table, shard, &chosen);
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
    return gw_checkpoint_close(&file, status);
}
