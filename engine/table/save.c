/* Writing a table's checkpoint, or one shard's image. */
#include "table/checkpoint.h"

#include <stdlib.h>
#include <string.h>

static void list(gw_catalog *catalog, const char *name, section *s, uint64_t count)
{
    s->count = count;
    for (column c = KEYS; c < COLUMNS; c++)
        if (s->bytes[c] > 0)
            gw_catalog_add(catalog, name, s->kinds[c], gw_column_shape(s, c));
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

static void describe(gw_catalog *catalog, const gw_table *table, section *sections,
                     gw_table_counts counts)
{
    const gw_shard *shard = table->shard;

    gw_catalog_set(catalog, "dim", json_integer((json_int_t)table->dim));
    gw_catalog_set(catalog, "optimizer", json_string(gw_optimizer_name(&shard->optimizer)));
    gw_catalog_set(catalog, "pushes", json_integer((json_int_t)shard->pushes));
    gw_catalog_set(catalog, "init",
                   json_string(gw_options_choice("init", (int)table->options.init)));
    gw_catalog_set(catalog, "seed", json_integer((json_int_t)table->options.seed));
    if (shard->capacity > 0)
        gw_catalog_set(catalog, "clock", json_integer((json_int_t)shard->clock));
    for (int i = 0; i < GW_STORES; i++) {
        sections[i] = gw_section_of(shard, i);
        list(catalog, table->name, &sections[i], i == GW_ROWS ? counts.rows : counts.candidates);
    }
    for (int i = 0; i < GW_STORES; i++)
        locate(catalog, table->name, &sections[i]);
}

static gw_status make_page(const gw_shard *shard, char **page)
{
    if (shard->heap == NULL && shard->capacity == 0)
        return GW_OK;
    *page = calloc(1, GW_MAX(shard->rows.records.page_bytes, (size_t)GW_HUGE_PAGE));
    return *page != NULL ? GW_OK : gw_fail_memory("a page of rows");
}

gw_status gw_table_save(gw_table *table, const char *path)
{
    GW_TRY(gw_table_check(table));

    gw_checkpoint file = gw_table_checkpoint(table, GW_TABLE_OP_SAVE, path);
    gw_table_call counting = {.args = {GW_TABLE_OP_SAVE}};
    section sections[GW_STORES];
    char *page = NULL;

    gw_status status = gw_table_run(table, &counting, GW_OK);
    if (status != GW_OK)
        return gw_checkpoint_close(&file, status);

    describe(&file.catalog, table, sections, counting.total);
    status = gw_checkpoint_create(&file, make_page(table->shard, &page));
    if (status == GW_OK) {
        put(&file, &sections[GW_ROWS], counting.before.rows, page);
        put(&file, &sections[GW_CANDIDATES], counting.before.candidates, page);
        status = gw_checkpoint_commit(&file, GW_OK);
    }
    free(page);
    return gw_checkpoint_close(&file, status);
}

static gw_status export(gw_checkpoint *image, const gw_table *table, void *state, size_t capacity,
                        size_t *bytes)
{
    const gw_shard *shard = table->shard;
    section sections[GW_STORES];
    char *page = NULL;

    gw_catalog_set(&image->catalog, "shard", json_integer(table->comm->rank));
    gw_catalog_set(&image->catalog, "shards", json_integer(table->comm->size));
    describe(&image->catalog, table, sections,
             (gw_table_counts){shard->rows.count, shard->candidates.count});
    GW_TRY(gw_checkpoint_create_image(image, state, capacity, bytes));
    if (state == NULL)
        return GW_OK;

    GW_TRY(make_page(shard, &page));
    for (int i = 0; i < GW_STORES; i++)
        put(image, &sections[i], 0, page);
    free(page);
    /* A GPU's fault ends the engine too. */
    gw_comm_flush_abort(table->comm);
    GW_TRY(gw_comm_check(table->comm));
    return gw_checkpoint_commit_image(image);
}

gw_status gw_table_export_state(gw_table *table, void *state, size_t capacity, size_t *bytes)
{
    if (bytes == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "bytes is NULL");
    GW_TRY(gw_table_check(table));
    GW_TRY(gw_device_refuse("state", state));
    gw_table_drain(table);

    gw_checkpoint image = gw_table_image(table, __func__);
    return gw_checkpoint_close(&image, export(&image, table, state, capacity, bytes));
}
