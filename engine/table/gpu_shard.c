/* The kernels of a shard on a GPU. They follow codelets/table/host.c, a whole batch at a time. */
#include "table/gpu.h"

#include "codelets/table/wire.h"
#include "cuda/driver.h"

#include <stdlib.h>

typedef struct findings {
    gw_gpu_counters counts;
    size_t bounds[2]; /* of the merged keys */
} findings;

struct gw_gpu_shard {
    gw_gpu_heap heap;

    /* A lookup may run beside a change, so they share nothing. */
    gw_region fixed;
    uint64_t *pulled_keys;
    uint32_t *pulled_slots;
    float *pulled_rows;
    gw_gpu_counters *counts;
    uint64_t *evicted_keys;
    uint32_t *evicted_lists[3];

    gw_region region;
    uint32_t *lists[3]; /* each with an item for every merged key */
};

static gw_gpu_shard *gpu_of(const gw_shard *shard)
{
    return (gw_gpu_shard *)shard->heap;
}

static void zero(gw_gpu_shard *gpu, void *memory, size_t bytes)
{
    const gw_memory in = gw_gpu_flush(&gpu->heap);
    if (!in.comm->failed)
        gw_memory_accept(in, gw_cuda.zero(in.device->ordinal, in.stream, memory, bytes));
}

static gw_gpu_counters *zero_counters(gw_gpu_shard *gpu)
{
    zero(gpu, gpu->counts, sizeof *gpu->counts);
    return gpu->counts;
}

/* The host has them after its next wait. */
static const gw_gpu_counters *request_counters(gw_gpu_shard *gpu)
{
    findings *found = gpu->heap.findings;

    gw_gpu_queue_copy(&gpu->heap.base, &found->counts, gpu->counts, sizeof found->counts);
    return &found->counts;
}

/* Waits for all that is queued. Zeros if the comm has failed. */
static gw_gpu_counters read_counters(gw_gpu_shard *gpu)
{
    const gw_gpu_counters *counts = request_counters(gpu);
    return gw_heap_finish(&gpu->heap.base) ? *counts : (gw_gpu_counters){0};
}

static void look_up(gw_shard *shard, const gw_lookup *lookups, size_t ranks)
{
    gw_gpu_shard *gpu = gpu_of(shard);
    const size_t dim = shard->rows.dim;
    size_t count = 0;

    for (const gw_lookup *l = lookups; l < lookups + ranks; count += l++->count)
        gw_gpu_queue_copy(shard->heap, gpu->pulled_keys + count, l->keys,
                          l->count * sizeof *l->keys);
    GW_GPU_LAUNCH(&gpu->heap, find, &shard->rows, gpu->pulled_keys, count, gpu->pulled_slots, NULL);
    GW_GPU_LAUNCH(&gpu->heap, fetch, &shard->rows, shard->options, gpu->pulled_keys,
                  gpu->pulled_slots, count, gpu->pulled_rows, NULL);

    const float *rows = gpu->pulled_rows;
    for (const gw_lookup *l = lookups; l < lookups + ranks; rows += l++->count * dim)
        gw_gpu_queue_copy(shard->heap, l->rows, rows, l->count * dim * sizeof *rows);
}

/* A code waits in the sums, until decode() takes all of it at once. */
static void receive(gw_shard *shard, size_t first, size_t count, gw_codec_id codec,
                    const uint64_t *message)
{
    const gw_change *c = &shard->change;
    const size_t each = gw_wire_bytes(codec, c->width);
    char *code = (char *)(codec != GW_CODEC_NONE ? c->sums : c->values);

    gw_gpu_queue_copy(shard->heap, c->keys + first, message, count * sizeof *message);
    gw_gpu_queue_copy(shard->heap, code + first * each, message + count, count * each);
}

static void decode(const gw_shard *shard)
{
    gw_gpu_heap *heap = &gpu_of(shard)->heap;
    const gw_change *c = &shard->change;
    const gw_codec_id codec = c->kind == GW_CHANGE_PUSH ? shard->options->codec : GW_CODEC_NONE;

    if (codec == GW_CODEC_8BIT)
        GW_GPU_LAUNCH(heap, unquantize, c->count, c->width, c->sums, c->values);
    else if (codec != GW_CODEC_NONE)
        gw_memory_convert(gw_gpu_flush(heap), c->count * c->width, (gw_floats){GW_F32, c->values},
                          gw_wire_halves(codec, c->sums));
}

/* Preparing */

static gw_status refuse(const gw_shard *shard, gw_flaw flaw, const uint64_t *keys, size_t place,
                        gw_senders from)
{
    uint64_t key = 0;
    gw_heap_copy(shard->heap, &key, keys + place, sizeof key);
    return gw_shard_refuse(shard, flaw, key, from, place);
}

static gw_status optimize(const gw_shard *shard, double lr)
{
    gw_gpu_heap *heap = &gpu_of(shard)->heap;
    const gw_change *c = &shard->change;
    const gw_table_update update = {c->stored.count,
                                    c->width,
                                    c->stored.keys,
                                    c->sums,
                                    c->values,
                                    c->state,
                                    shard->rows.state_dim,
                                    shard->pushes,
                                    lr,
                                    heap->in.stream,
                                    shard->push};
    gw_status status = GW_OK;
    void *previous;

    if (shard->optimizer.built_in) {
        GW_GPU_LAUNCH(heap, optimize, shard->options, &update);
    } else if (gw_memory_enter(heap->in, &previous)) {
        status = gw_shard_optimize(shard, &update);
        gw_driver_restore(previous);
    }
    return status;
}

/* Sorts the merged keys into the stored and the counted, and sums their gradients in that order. */
static gw_status admit(gw_shard *shard, gw_senders from)
{
    gw_gpu_shard *gpu = gpu_of(shard);
    gw_gpu_heap *heap = &gpu->heap;
    gw_change *c = &shard->change;
    const size_t count = c->merged.count;
    const gw_admission admission = {count,
                                    c->merged.keys,
                                    gpu->lists[0],
                                    gpu->lists[1],
                                    (float)shard->options->admit,
                                    c->stored.keys,
                                    c->counted.keys,
                                    c->stored.slots,
                                    c->counted.slots,
                                    gpu->lists[2]};
    gw_gpu_counters *counters = zero_counters(gpu);

    GW_GPU_LAUNCH(heap, find, &shard->rows, c->merged.keys, count, gpu->lists[0], NULL);
    GW_GPU_LAUNCH(heap, find, &shard->candidates, c->merged.keys, count, gpu->lists[1], NULL);
    GW_GPU_LAUNCH(heap, admit, &shard->candidates, &admission, counters);
    GW_GPU_LAUNCH(heap, merge, &c->merged, c->width, true, c->values, admission.order, c->sums);
    GW_GPU_LAUNCH(heap, inspect, count, c->width, c->sums, &counters->flaws[0]);

    const gw_gpu_counters counts = read_counters(gpu);
    c->stored.count = counts.stored;
    c->stored.missing = counts.missing;
    c->counted.count = counts.counted;
    c->counted.missing = counts.missing_counted;
    if (counts.flaws[0] == 0)
        return GW_OK;
    return counts.flaws[0] > counts.counted
               ? refuse(shard, GW_FLAW_SUM, c->stored.keys, count - counts.flaws[0], from)
               : refuse(shard, GW_FLAW_SUM, c->counted.keys, counts.flaws[0] - 1, from);
}

static gw_status prepare_push(gw_shard *shard, gw_senders from, double lr)
{
    gw_gpu_shard *gpu = gpu_of(shard);
    gw_gpu_heap *heap = &gpu->heap;
    const gw_change *c = &shard->change;

    GW_TRY(admit(shard, from));

    const size_t count = c->stored.count;
    if (shard->options->op == GW_REDUCE_MEAN && count > 0)
        GW_LAUNCH(heap->in, NULL, launchers, divide, GW_F32, count * c->width, c->sums,
                  (double)from.ranks);
    GW_GPU_LAUNCH(heap, fetch, &shard->rows, shard->options, c->stored.keys, c->stored.slots, count,
                  c->values, c->state);
    gw_status status = optimize(shard, lr);
    GW_GPU_LAUNCH(heap, inspect, count, c->width, c->values, &gpu->counts->flaws[0]);
    GW_GPU_LAUNCH(heap, inspect, count, shard->rows.state_dim, c->state, &gpu->counts->flaws[1]);

    const gw_gpu_counters counts = read_counters(gpu);
    const uint32_t flaw = GW_MAX(counts.flaws[0], counts.flaws[1]);
    if (status == GW_OK && flaw > 0)
        return refuse(shard, flaw == counts.flaws[0] ? GW_FLAW_ROW : GW_FLAW_STATE, c->stored.keys,
                      count - flaw, from);
    return status;
}

static gw_status prepare_insert(gw_shard *shard)
{
    gw_gpu_shard *gpu = gpu_of(shard);
    gw_change *c = &shard->change;
    gw_gpu_counters *counters = zero_counters(gpu);

    c->stored.count = c->merged.count;
    c->stored.keys = c->merged.keys;
    GW_GPU_LAUNCH(&gpu->heap, merge, &c->merged, c->width, false, c->values, NULL, c->sums);
    c->values = c->sums;
    GW_GPU_LAUNCH(&gpu->heap, find, gw_shard_target(shard), c->stored.keys, c->stored.count,
                  c->stored.slots, &counters->missing);
    c->stored.missing = read_counters(gpu).missing;
    return GW_OK;
}

static gw_status prepare(gw_shard *shard, gw_senders from, double lr)
{
    gw_gpu_shard *gpu = gpu_of(shard);
    gw_change *c = &shard->change;
    gw_gpu_counters *counters = zero_counters(gpu);

    decode(shard);
    GW_GPU_LAUNCH(&gpu->heap, inspect, c->count, c->width, c->values, &counters->flaws[0]);
    const gw_gpu_counters *inspected = request_counters(gpu);

    c->merged.shards = ((findings *)gpu->heap.findings)->bounds;
    const bool is_split = gw_gpu_split(&gpu->heap, &c->merged, c->keys, c->count, 1);
    const size_t bytes = c->merged.count * sizeof(uint32_t);
    if (!is_split || !gw_region_divide(&gpu->region, {&gpu->lists[0], bytes},
                                       {&gpu->lists[1], bytes}, {&gpu->lists[2], bytes}))
        return gw_fail_memory("merging the keys that a shard was sent");
    if (c->kind == GW_CHANGE_ERASE || c->merged.count == 0)
        return GW_OK;
    /* The split has waited, since it found keys. */
    if (inspected->flaws[0] > 0)
        return refuse(shard, GW_FLAW_SENT, c->keys, c->count - inspected->flaws[0], from);
    return c->kind == GW_CHANGE_PUSH ? prepare_push(shard, from, lr) : prepare_insert(shard);
}

/* Committing */

/* Each of the three `lists` has room for an item a key. */
static void remove_keys(gw_gpu_shard *gpu, gw_store *store, const uint64_t *keys, size_t count,
                        uint32_t *const *lists)
{
    if (store->count == 0)
        return;
    gw_gpu_counters *counters = zero_counters(gpu);

    GW_GPU_LAUNCH(&gpu->heap, find, store, keys, count, lists[0], &counters->missing);
    const size_t found = GW_MIN(count - read_counters(gpu).missing, store->count);
    zero(gpu, lists[1], count * sizeof(uint32_t));
    GW_GPU_LAUNCH(&gpu->heap, remove, store, lists[0], count, found, lists[1], lists[2], counters);
    store->count -= found;
}

static void add_keys(gw_gpu_shard *gpu, const gw_store *store, const gw_slot_list *list)
{
    if (list->missing == 0)
        return;
    gw_gpu_counters *counters = zero_counters(gpu);
    GW_GPU_LAUNCH(&gpu->heap, add, store, list->keys, list->count, list->slots, counters);
}

static void store_keys(gw_shard *shard)
{
    gw_gpu_shard *gpu = gpu_of(shard);
    gw_gpu_heap *heap = &gpu->heap;
    const gw_change *c = &shard->change;
    const bool push = c->kind == GW_CHANGE_PUSH;
    gw_store *store = gw_shard_target(shard);
    const size_t rest = store->dim + store->state_dim - c->width;

    add_keys(gpu, &shard->candidates, &c->counted);
    GW_GPU_LAUNCH(heap, count, &shard->candidates, c->counted.slots, c->counted.count);
    shard->candidates.count += c->counted.missing;

    add_keys(gpu, store, &c->stored);
    GW_GPU_LAUNCH(heap, put, store, c->stored.slots, c->stored.count, 0, c->width, c->values);
    GW_GPU_LAUNCH(heap, put, store, c->stored.slots, c->stored.count, c->width, rest,
                  push ? c->state : NULL);
    store->count += c->stored.missing;
    if (c->kind != GW_CHANGE_INSERT_COUNTS && c->stored.missing > 0)
        remove_keys(gpu, &shard->candidates, c->stored.keys, c->stored.count, gpu->lists);
}

static void commit(gw_shard *shard)
{
    gw_gpu_shard *gpu = gpu_of(shard);
    const gw_batch *merged = &shard->change.merged;

    if (merged->count == 0)
        return;
    if (shard->change.kind == GW_CHANGE_ERASE) {
        remove_keys(gpu, &shard->rows, merged->keys, merged->count, gpu->lists);
        remove_keys(gpu, &shard->candidates, merged->keys, merged->count, gpu->lists);
    } else {
        store_keys(shard);
    }
    gw_heap_finish(shard->heap);
}

static void evict(gw_shard *shard, gw_store *store, const uint64_t *keys, size_t count)
{
    gw_gpu_shard *gpu = gpu_of(shard);

    gw_heap_copy(shard->heap, gpu->evicted_keys, keys, count * sizeof *keys);
    remove_keys(gpu, store, gpu->evicted_keys, count, gpu->evicted_lists);
    gw_heap_finish(shard->heap);
}

/* Opening and closing */

gw_status gw_gpu_shard_open(gw_gpu_shard **gpu, gw_memory in, gw_shard *shard, size_t capacity)
{
    static const gw_shard_kernels kernels = {look_up, receive, prepare, commit, evict};
    gw_gpu_shard *made = *gpu = calloc(1, sizeof *made);
    if (made == NULL)
        return gw_fail_memory("a shard");

    made->fixed.heap = made->region.heap = &made->heap.base;
    GW_TRY(gw_gpu_heap_open(&made->heap, in, sizeof(findings)));
    gw_shard_init(shard, &kernels, &made->heap.base, shard->rows.dim, shard->options,
                  shard->optimizer);

    const size_t row_bytes = (size_t)in.comm->size * capacity;
    const size_t keys = row_bytes / (shard->rows.dim * sizeof(float));
    const size_t evicted = shard->capacity > 0 ? GW_EVICTED_BLOCK : 0;
    if (!gw_region_divide(&made->fixed, {&made->pulled_keys, keys * sizeof(uint64_t)},
                          {&made->pulled_slots, keys * sizeof(uint32_t)},
                          {&made->pulled_rows, row_bytes}, {&made->counts, sizeof(gw_gpu_counters)},
                          {&made->evicted_keys, evicted * sizeof(uint64_t)},
                          {&made->evicted_lists[0], evicted * sizeof(uint32_t)},
                          {&made->evicted_lists[1], evicted * sizeof(uint32_t)},
                          {&made->evicted_lists[2], evicted * sizeof(uint32_t)}))
        return gw_fail_memory("a shard on the GPU");
    return GW_OK;
}

void gw_gpu_shard_close(gw_gpu_shard *gpu)
{
    if (gpu == NULL)
        return;
    gw_region_free(&gpu->fixed);
    gw_region_free(&gpu->region);
    gw_gpu_heap_close(&gpu->heap);
    free(gpu);
}
