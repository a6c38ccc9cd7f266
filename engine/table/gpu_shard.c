/* The kernels of a shard on a GPU. They follow codelets/table/host.c, a whole batch at a time. */
#include "table/gpu.h"

#include "codelets/table/wire.h"
#include "cuda/driver.h"

#include <stdlib.h>

struct gw_gpu_shard {
    gw_gpu_heap heap;

    /* A lookup may run beside a change, so they share nothing. */
    gw_region fixed;
    uint64_t *pulled_keys;
    uint32_t *pulled_slots;
    float *pulled_rows;
    void *code;
    gw_gpu_counters *counts;

    gw_region region;
    uint32_t *lists[3]; /* each with an item for every merged key */
    size_t bounds[2];
};

static gw_gpu_shard *gpu_of(const gw_shard *shard)
{
    return (gw_gpu_shard *)shard->heap;
}

static void zero(const gw_gpu_shard *gpu, void *memory, size_t bytes)
{
    const gw_memory in = gpu->heap.in;
    if (!in.comm->failed)
        gw_memory_accept(in, gw_cuda.zero(in.device->ordinal, in.stream, memory, bytes));
}

static gw_gpu_counters *zero_counters(const gw_gpu_shard *gpu)
{
    zero(gpu, gpu->counts, sizeof *gpu->counts);
    return gpu->counts;
}

static gw_gpu_counters read_counters(const gw_gpu_shard *gpu)
{
    gw_gpu_counters counts;
    gw_gpu_read(&gpu->heap, &counts, gpu->counts, sizeof counts);
    return counts;
}

static void look_up(gw_shard *shard, const uint64_t *keys, size_t count, float *rows)
{
    const gw_gpu_shard *gpu = gpu_of(shard);
    const gw_gpu_heap *heap = &gpu->heap;

    gw_memory_copy_now(heap->in, gpu->pulled_keys, keys, count * sizeof *keys);
    GW_GPU_LAUNCH(heap, find, &shard->rows, gpu->pulled_keys, count, gpu->pulled_slots, NULL);
    GW_GPU_LAUNCH(heap, fetch, &shard->rows, shard->options, gpu->pulled_keys, gpu->pulled_slots,
                  count, gpu->pulled_rows, NULL);
    gw_gpu_read(heap, rows, gpu->pulled_rows, count * shard->rows.dim * sizeof *rows);
}

static void receive(gw_shard *shard, size_t first, size_t count, gw_codec_id codec,
                    const uint64_t *message)
{
    const gw_gpu_shard *gpu = gpu_of(shard);
    const gw_gpu_heap *heap = &gpu->heap;
    const gw_change *c = &shard->change;
    float *values = c->values + first * c->width;

    gw_memory_copy_now(heap->in, c->keys + first, message, count * sizeof *message);
    gw_memory_copy_now(heap->in, codec != GW_CODEC_NONE ? gpu->code : values, message + count,
                       count * gw_wire_bytes(codec, c->width));
    if (codec == GW_CODEC_8BIT)
        GW_GPU_LAUNCH(heap, unquantize, count, c->width, gpu->code, values);
    else if (codec != GW_CODEC_NONE)
        gw_memory_convert(heap->in, count * c->width, (gw_floats){GW_F32, values},
                          gw_wire_halves(codec, gpu->code));
    gw_memory_finish(heap->in);
}

/* Preparing */

static gw_status refuse(const gw_shard *shard, gw_flaw flaw, const uint64_t *keys, size_t place,
                        gw_senders from)
{
    uint64_t key;
    gw_gpu_read(&gpu_of(shard)->heap, &key, keys + place, sizeof key);
    return gw_shard_refuse(shard, flaw, key, from, place);
}

static gw_status optimize(const gw_shard *shard, double lr)
{
    const gw_gpu_heap *heap = &gpu_of(shard)->heap;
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
    const gw_gpu_shard *gpu = gpu_of(shard);
    const gw_gpu_heap *heap = &gpu->heap;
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
    GW_GPU_LAUNCH(heap, merge, &c->merged, &(gw_batch_slice){0, count, c->width, true}, c->values,
                  admission.order, c->sums);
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
    const gw_gpu_shard *gpu = gpu_of(shard);
    const gw_gpu_heap *heap = &gpu->heap;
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
    const gw_gpu_shard *gpu = gpu_of(shard);
    gw_change *c = &shard->change;
    gw_gpu_counters *counters = zero_counters(gpu);

    c->stored.count = c->merged.count;
    c->stored.keys = c->merged.keys;
    GW_GPU_LAUNCH(&gpu->heap, merge, &c->merged, &(gw_batch_slice){0, c->merged.count, c->width},
                  c->values, NULL, c->sums);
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

    GW_GPU_LAUNCH(&gpu->heap, inspect, c->count, c->width, c->values, &counters->flaws[0]);
    const uint32_t flaw = read_counters(gpu).flaws[0];
    if (flaw > 0)
        return refuse(shard, GW_FLAW_SENT, c->keys, c->count - flaw, from);

    const bool is_split = gw_gpu_split(&gpu->heap, &c->merged, c->keys, c->count, 1, gpu->bounds);
    const size_t bytes = c->merged.count * sizeof(uint32_t);
    if (!is_split || !gw_region_divide(&gpu->region, {&gpu->lists[0], bytes},
                                       {&gpu->lists[1], bytes}, {&gpu->lists[2], bytes}))
        return gw_fail_memory("merging the keys that a shard was sent");
    if (c->kind == GW_CHANGE_ERASE || c->merged.count == 0)
        return GW_OK;
    return c->kind == GW_CHANGE_PUSH ? prepare_push(shard, from, lr) : prepare_insert(shard);
}

/* Committing */

static void remove_keys(const gw_gpu_shard *gpu, gw_store *store, const uint64_t *keys,
                        size_t count)
{
    if (store->count == 0)
        return;
    gw_gpu_counters *counters = zero_counters(gpu);

    GW_GPU_LAUNCH(&gpu->heap, find, store, keys, count, gpu->lists[0], &counters->missing);
    const size_t found = GW_MIN(count - read_counters(gpu).missing, store->count);
    zero(gpu, gpu->lists[1], count * sizeof(uint32_t));
    GW_GPU_LAUNCH(&gpu->heap, remove, store, gpu->lists[0], count, found, gpu->lists[1],
                  gpu->lists[2], counters);
    store->count -= found;
}

static void add_keys(const gw_gpu_shard *gpu, const gw_store *store, const gw_slot_list *list)
{
    if (list->missing == 0)
        return;
    gw_gpu_counters *counters = zero_counters(gpu);
    GW_GPU_LAUNCH(&gpu->heap, add, store, list->keys, list->count, list->slots, counters);
}

static void store_keys(gw_shard *shard)
{
    const gw_gpu_shard *gpu = gpu_of(shard);
    const gw_gpu_heap *heap = &gpu->heap;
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
        remove_keys(gpu, &shard->candidates, c->stored.keys, c->stored.count);
}

static void commit(gw_shard *shard)
{
    const gw_gpu_shard *gpu = gpu_of(shard);
    const gw_batch *merged = &shard->change.merged;

    if (merged->count == 0)
        return;
    if (shard->change.kind == GW_CHANGE_ERASE) {
        remove_keys(gpu, &shard->rows, merged->keys, merged->count);
        remove_keys(gpu, &shard->candidates, merged->keys, merged->count);
    } else {
        store_keys(shard);
    }
    gw_memory_finish(gpu->heap.in);
}

/* Opening and closing */

gw_status gw_gpu_shard_open(gw_gpu_shard **gpu, gw_comm *comm, gw_shard *shard, size_t capacity)
{
    static const gw_shard_kernels kernels = {look_up, receive, prepare, commit};
    gw_device *device = NULL;
    int ordinal = 0;

    if (gw_cuda.launchers == NULL)
        return gw_fail(GW_ERR_UNSUPPORTED, "device=cuda, but this Gradweave was built without CUDA "
                                           "(see ./run build --cuda)");
    GW_TRY(gw_cuda.current(&ordinal));
    GW_TRY(gw_device_get(ordinal, &device));
    gw_gpu_shard *made = *gpu = calloc(1, sizeof *made);
    if (made == NULL)
        return gw_fail_memory("a shard");

    made->fixed.heap = made->region.heap = &made->heap.base;
    GW_TRY(gw_gpu_heap_open(&made->heap,
                            (gw_memory){comm, device, .timeout = shard->options->timeout}));
    gw_shard_init(shard, &kernels, &made->heap.base, shard->rows.dim, shard->options,
                  shard->optimizer);

    const size_t keys = capacity / (shard->rows.dim * sizeof(float));
    if (!gw_region_divide(&made->fixed, {&made->pulled_keys, keys * sizeof(uint64_t)},
                          {&made->pulled_slots, keys * sizeof(uint32_t)},
                          {&made->pulled_rows, capacity}, {&made->code, capacity},
                          {&made->counts, sizeof(gw_gpu_counters)}))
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
