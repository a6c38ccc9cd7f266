/* A table's launchers for batches and rows. tests/runtime/cuda/table.c covers its store. */
#include "tests/codelets/cuda/mirror.h"

#include "codelets/table/launchers.h"
#include "codelets/table/optimizers.h"
#include "codelets/table/wire.h"

#include <stdio.h>

enum {
    PLACES = 700,
    ROWS = 37
};

static const gw_table_launchers *const gpu = &gw_cuda_table_launchers;
static const size_t dims[] = {1, 7, 8, 9, 70};

/* A batch that the GPU has split, as each side sees it. */
typedef struct split {
    mirror keys, starts, places, shards;
    gw_batch host, gpu;
} split;

static void leave_an_error(void)
{
    void *memory;
    assert_int_equal(cudaMalloc(&memory, (size_t)1 << 50), cudaErrorMemoryAllocation);
}

static void do_nothing(void)
{
}

/* One key pads half of the batch. Calls before() ahead of each launcher. */
static split split_open(rng *r, void (*before)(void))
{
    split s = {
        mirror_new(PLACES * sizeof(uint64_t), 0), mirror_new((PLACES + 1) * sizeof(uint32_t), 0),
        mirror_new((PLACES + GW_AHEAD) * sizeof(uint32_t), 0), mirror_new(2 * sizeof(size_t), 0)};
    gw_split_space space = {0};

    s.host = (gw_batch){.keys = (uint64_t *)s.keys.host,
                        .shards = (size_t *)s.shards.host,
                        .starts = (uint32_t *)s.starts.host,
                        .places = (uint32_t *)s.places.host};
    s.gpu = (gw_batch){.place_count = PLACES,
                       .keys = (uint64_t *)s.keys.gpu,
                       .shards = (size_t *)s.shards.gpu,
                       .starts = (uint32_t *)s.starts.gpu,
                       .places = (uint32_t *)s.places.gpu};
    for (size_t i = 0; i < PLACES; i++)
        s.host.keys[i] = rng_below(r, 2) ? 0 : rng_below(r, 1 + rng_below(r, 100));
    memset(s.host.places, 0, s.places.bytes);
    mirror_push(s.keys);
    mirror_push(s.places);

    before();
    assert_cuda(gpu->split_bytes(&queue, PLACES, &space.cub_bytes));
    assert_cuda(cudaMalloc(&space.cub, space.cub_bytes));
    assert_cuda(cudaMalloc((void **)&space.hashes, 3 * s.keys.bytes));
    space.sorted = space.hashes + PLACES;
    space.numbers = (uint32_t *)(space.sorted + PLACES);
    before();
    assert_cuda(gpu->split(&queue, &s.gpu, s.gpu.keys, PLACES, 1, &space));
    mirror_pull(s.starts);
    mirror_pull(s.places);
    mirror_pull(s.shards);
    assert_cuda(cudaFree(space.cub));
    assert_cuda(cudaFree(space.hashes));
    s.gpu.count = s.host.count = s.host.shards[1];
    assert_int_equal(s.host.starts[s.host.count], PLACES);
    return s;
}

static void split_close(const split *s)
{
    mirror_free(s->keys);
    mirror_free(s->starts);
    mirror_free(s->places);
    mirror_free(s->shards);
}

static void cuda_split_ignores_the_applications_last_error(void **state)
{
    rng r = rng_seeded(10);
    const split s = split_open(&r, leave_an_error);

    (void)state;
    split_close(&s);
}

static void check_batch(rng *r, const split *s, size_t dim)
{
    const mirror rows = mirror_draw(r, NORMAL, GW_F32, PLACES * dim, true);
    const mirror dense = mirror_draw(r, NORMAL, GW_F32, s->host.count * dim, true);

    snprintf(case_name, sizeof case_name, "dim %zu", dim);
    gw_batch_sum(&s->host, dim, (float *)rows.host, (float *)dense.host);
    gw_batch_scatter(&s->host, dim, (float *)dense.host, (float *)rows.host);
    assert_cuda(
        gpu->merge(&queue, &s->gpu, dim, true, (float *)rows.gpu, NULL, (float *)dense.gpu));
    assert_cuda(gpu->scatter(&queue, &s->gpu, dim, (float *)dense.gpu, (float *)rows.gpu));
    assert_same_values(dense, GW_F32, "sums");
    assert_same_values(rows, GW_F32, "scattered rows");
    mirror_free(rows);
    mirror_free(dense);
}

static void cuda_padded_batches_merge_and_scatter(void **state)
{
    rng r = rng_seeded(11);
    const split s = split_open(&r, do_nothing);

    (void)state;
    for (size_t i = 0; i < LENGTH(dims); i++)
        check_batch(&r, &s, dims[i]);
    split_close(&s);
}

static void check_rows(rng *r, flavour f, size_t dim)
{
    const mirror grads = mirror_draw(r, f, GW_F32, ROWS * dim, true);
    const mirror rows = mirror_draw(r, NORMAL, GW_F32, ROWS * dim, true);
    const mirror state = mirror_draw(r, ZEROS, GW_F32, ROWS, true);
    const mirror code = mirror_new(ROWS * gw_wire_bytes(GW_CODEC_8BIT, dim), 0);
    gw_options options = gw_options_default();

    snprintf(case_name, sizeof case_name, "dim %zu, flavour %d", dim, f);
    mirror_push(code);
    gw_wire_encode(GW_CODEC_8BIT, ROWS, dim, (float *)grads.host, code.host);
    assert_cuda(gpu->quantize(&queue, ROWS, dim, (float *)grads.gpu, code.gpu));
    assert_same_bytes(code, "code");

    options.optimizer = GW_OPTIMIZER_ADAGRAD;
    options.bound = 1.5;
    for (int step = 0; step < 2; step++) {
        const gw_table_update on_host = {
            ROWS,     dim, NULL, (float *)grads.host, (float *)rows.host, (float *)state.host,
            .lr = 0.3};
        const gw_table_update on_gpu = {
            ROWS, dim, NULL, (float *)grads.gpu, (float *)rows.gpu, (float *)state.gpu, .lr = 0.3};
        gw_optimizer_make(&options).function(&on_host, &options);
        assert_cuda(gpu->optimize(&queue, &options, &on_gpu));
    }
    assert_same_values(rows, GW_F32, "rows");
    assert_same_values(state, GW_F32, "state");
    mirror_free(grads);
    mirror_free(rows);
    mirror_free(state);
    mirror_free(code);
}

static void cuda_rows_are_coded_and_adapted_as_on_the_cpu(void **state)
{
    rng r = rng_seeded(12);

    (void)state;
    for (size_t i = 0; i < LENGTH(dims); i++)
        for (int f = 0; f < FLAVOURS; f++)
            check_rows(&r, (flavour)f, dims[i]);
}

int test_table(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cuda_split_ignores_the_applications_last_error),
        cmocka_unit_test(cuda_padded_batches_merge_and_scatter),
        cmocka_unit_test(cuda_rows_are_coded_and_adapted_as_on_the_cpu),
    };
    return cmocka_run_group_tests_name("table", tests, NULL, NULL);
}
