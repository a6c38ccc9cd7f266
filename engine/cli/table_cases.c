#include "cli/table_cases.h"

#include "codelets/table/index.h"
#include "codelets/table/launchers.h"
#include "codelets/table/optimizers.h"
#include "codelets/table/wire.h"
#include "cuda/gpu.h"

#include <stdlib.h>

enum {
    DIM = CLI_TABLE_DIM,
    PLACES = CLI_TABLE_PLACES,
    MOST_KEYS = 1 << 18, /* whose rows outgrow a GPU's cache */
    KEYS_A_BUCKET = 8
};

static const size_t row_bytes = DIM * sizeof(float);

size_t cli_table_keys(size_t values)
{
    return GW_MIN(GW_MAX(values / PLACES / DIM, 1), (size_t)MOST_KEYS);
}

size_t cli_table_bytes(const cli_case *c, cli_array array)
{
    const size_t keys = c->count;
    const size_t bytes[CLI_ARRAYS] = {
        [CLI_IN] = PLACES * keys * row_bytes,
        [CLI_STATE] = keys * row_bytes,
        [CLI_OUT] = keys * row_bytes,
        [CLI_CODE] = keys * gw_wire_bytes(GW_CODEC_8BIT, DIM),
        [CLI_BATCH] = PLACES * keys * sizeof(uint64_t),
        [CLI_KEYS] = keys * sizeof(uint64_t),
        [CLI_STARTS] = (keys + 1) * sizeof(uint32_t),
        [CLI_PLACES] = (PLACES * keys + GW_AHEAD) * sizeof(uint32_t),
        [CLI_ROW_STATE] = keys * sizeof(float),
        [CLI_SLOTS] = keys * sizeof(uint32_t),
        [CLI_INDEX] = gw_divide_up(keys, KEYS_A_BUCKET) * sizeof(bucket),
        [CLI_RECORDS] = keys * (row_bytes + sizeof(uint64_t)),
        [CLI_TALLY] = sizeof(gw_gpu_counters),
    };
    return bytes[array];
}

/* The arrays as the kernels of either side take them. */
typedef struct view {
    size_t count;
    float *rows, *dense; /* by place, and by key */
    uint32_t *slots;
    gw_gpu_counters *tally;
    gw_batch batch;
    gw_options options;
    gw_table_update update;
    gw_store store; /* with one page of records and one of buckets, so that they are plain arrays */
} view;

static gw_pages page_of(const cli_case *c, char *const at[], cli_array array)
{
    return (gw_pages){.page_bytes = cli_table_bytes(c, array),
                      .list = {(char **)&at[array], 1},
                      .mirror = (char **)at[CLI_ADDRESSES] + array};
}

static view view_of(const cli_case *c, char *const at[])
{
    view v = {
        .count = c->count,
        .rows = (float *)at[CLI_IN],
        .dense = (float *)at[CLI_OUT],
        .slots = (uint32_t *)at[CLI_SLOTS],
        .tally = (gw_gpu_counters *)at[CLI_TALLY],
        .batch = {.count = c->count,
                  .place_count = PLACES * c->count,
                  .keys = (uint64_t *)at[CLI_KEYS],
                  .starts = (uint32_t *)at[CLI_STARTS],
                  .places = (uint32_t *)at[CLI_PLACES]},
        .options = gw_options_default(),
        .update = {c->count, DIM, .grads = (float *)at[CLI_STATE], .rows = (float *)at[CLI_OUT],
                   .state = (float *)at[CLI_ROW_STATE], .lr = 0x1p-7},
        .store = {.dim = DIM,
                  .count = c->kernel == CLI_TABLE_ADD ? 0 : c->count,
                  .per_page = (uint32_t)c->count,
                  .records = page_of(c, at, CLI_RECORDS),
                  .index = page_of(c, at, CLI_INDEX),
                  .buckets = cli_table_bytes(c, CLI_INDEX) / sizeof(bucket),
                  .page_shift = 32},
    };
    v.options.optimizer = c->kernel == CLI_TABLE_SGD ? GW_OPTIMIZER_SGD : GW_OPTIMIZER_ADAGRAD;
    return v;
}

/* Splitting. The workspace holds three arrays of an item a place, the shards, and CUB's own. */

void cli_table_list_keys(const cli_case *c, uint64_t *keys)
{
    for (size_t place = 0; place < PLACES * c->count; place++)
        keys[place] = place % c->count;
}

static size_t array_bytes(size_t places)
{
    return gw_round_up(places * sizeof(uint64_t), 256);
}

size_t cli_table_workspace(const cli_case *c, const gw_cuda_queue *on)
{
    size_t cub_bytes = 0;

    /* The launch asks again, and reports an error. */
    gw_cuda.table_launchers->split_bytes(on, PLACES * c->count, &cub_bytes);
    return 4 * array_bytes(PLACES * c->count) + cub_bytes;
}

static int launch_split(const gw_cuda_queue *on, view *v, const uint64_t *keys)
{
    const gw_table_launchers *gpu = gw_cuda.table_launchers;
    const size_t places = PLACES * v->count, each = array_bytes(places);
    char *room = on->workspace;
    gw_split_space space = {(uint64_t *)room, (uint64_t *)(room + each),
                            (uint32_t *)(room + 2 * each), room + 4 * each};
    const int error = gpu->split_bytes(on, places, &space.cub_bytes);

    v->batch.shards = (size_t *)(room + 3 * each);
    return error != 0 ? error : gpu->split(on, &v->batch, keys, places, 1, &space);
}

static int by_hash(const void *a, const void *b)
{
    const uint64_t x = gw_key_hash(*(const uint64_t *)a), y = gw_key_hash(*(const uint64_t *)b);
    return (x > y) - (x < y);
}

/* The CPU's own split keeps the keys as they first appeared, which a sort by hash cannot. */
static void run_split(const view *v, const uint64_t *keys)
{
    const gw_batch *batch = &v->batch;

    memcpy(batch->keys, keys, v->count * sizeof *keys);
    qsort(batch->keys, v->count, sizeof *keys, by_hash);
    for (size_t k = 0; k <= v->count; k++)
        batch->starts[k] = (uint32_t)(PLACES * k);
    for (size_t i = 0; i < PLACES * v->count; i++)
        batch->places[i] = (uint32_t)(batch->keys[i / PLACES] + i % PLACES * v->count);
}

/* All kernels */

int cli_table_launch(const cli_case *c, const gw_cuda_queue *on, char *const at[CLI_ARRAYS])
{
    const gw_table_launchers *gpu = gw_cuda.table_launchers;
    view v = view_of(c, at);

    switch (c->kernel) {
    case CLI_TABLE_SPLIT:
        return launch_split(on, &v, (uint64_t *)at[CLI_BATCH]);
    case CLI_TABLE_MERGE:
        return gpu->merge(on, &v.batch, DIM, true, v.rows, NULL, v.dense);
    case CLI_TABLE_SCATTER:
        return gpu->scatter(on, &v.batch, DIM, v.dense, v.rows);
    case CLI_TABLE_ENCODE:
        return gpu->quantize(on, v.count, DIM, v.dense, at[CLI_CODE]);
    case CLI_TABLE_DECODE:
        return gpu->unquantize(on, v.count, DIM, at[CLI_CODE], v.dense);
    case CLI_TABLE_ADD:
        return gpu->add(on, &v.store, v.batch.keys, v.count, v.slots, v.tally);
    case CLI_TABLE_FIND:
        return gpu->find(on, &v.store, v.batch.keys, v.count, v.slots, &v.tally->missing);
    case CLI_TABLE_PUT:
        return gpu->put(on, &v.store, v.slots, v.count, 0, DIM, v.update.grads);
    case CLI_TABLE_FETCH:
        return gpu->fetch(on, &v.store, &v.options, v.batch.keys, v.slots, v.count, v.dense, NULL);
    default:
        return gpu->optimize(on, &v.options, &v.update);
    }
}

int cli_table_empty(const cli_case *c, const gw_cuda_queue *on, char *const at[CLI_ARRAYS])
{
    const gw_table_launchers *gpu = gw_cuda.table_launchers;
    const view v = view_of(c, at);
    int error = gw_cuda.launchers->fill(on, GW_F32, sizeof *v.tally / sizeof(float), v.tally, 0);

    if (error == 0)
        error = gpu->refill(on, &v.store);
    return error != 0 ? error : gpu->find(on, &v.store, v.batch.keys, v.count, v.slots, NULL);
}

/* In the order of the keys' values, so that the later cases reach the records at random. */
static void run_add(view *v, const uint64_t *keys)
{
    gw_store_find(&v->store, keys, v->count, v->slots);
    gw_store_add(&v->store, keys, v->count, v->slots);
    v->tally->next = (uint32_t)v->store.count;
}

void cli_table_run(const cli_case *c, char *const at[CLI_ARRAYS])
{
    view v = view_of(c, at);

    switch (c->kernel) {
    case CLI_TABLE_SPLIT:
        run_split(&v, (uint64_t *)at[CLI_BATCH]);
        break;
    case CLI_TABLE_MERGE:
        gw_batch_sum(&v.batch, DIM, v.rows, v.dense);
        break;
    case CLI_TABLE_SCATTER:
        gw_batch_scatter(&v.batch, DIM, v.dense, v.rows);
        break;
    case CLI_TABLE_ENCODE:
        gw_wire_encode(GW_CODEC_8BIT, v.count, DIM, v.dense, at[CLI_CODE]);
        break;
    case CLI_TABLE_DECODE:
        gw_wire_decode(GW_CODEC_8BIT, v.count, DIM, at[CLI_CODE], v.dense);
        break;
    case CLI_TABLE_ADD:
        run_add(&v, (uint64_t *)at[CLI_BATCH]);
        break;
    case CLI_TABLE_FIND:
        gw_store_find(&v.store, v.batch.keys, v.count, v.slots);
        break;
    case CLI_TABLE_PUT:
        for (size_t k = 0; k < v.count; k++)
            memcpy(gw_store_at(&v.store, v.slots[k]).rows, v.update.grads + k * DIM, row_bytes);
        break;
    case CLI_TABLE_FETCH:
        for (size_t k = 0; k < v.count; k++)
            memcpy(v.dense + k * DIM, gw_store_at(&v.store, v.slots[k]).rows, row_bytes);
        break;
    default:
        gw_optimizer_make(&v.options).function(&v.update, &v.options);
    }
}
