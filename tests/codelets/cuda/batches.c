/* Batches of calls, which must do in one launch what the same calls do in order on the CPU. */
#include "tests/codelets/cuda/mirror.h"

#include "tests/runtime/cuda/standin/standin.h"

#include <stdio.h>

#pragma weak standin_count /* A real GPU does not count its launches. */
#pragma weak standin_set
#pragma weak standin_defaults

enum {
    ARRAYS = 5,
    CODES = 3,
    TENSORS = 6,
    MOST_VALUES = 14000,
    CODE_ROOM = 10 * MOST_VALUES
};

static const gw_launchers *const gpu = &gw_cuda_launchers;

/* Arrays of values, and messages. All of them can hold all the tensors. */
typedef struct world {
    rng r;
    gw_codec codec;
    size_t ends[TENSORS], columns[TENSORS];
    size_t count, size;
    mirror arrays[ARRAYS], halves, errors, codes[CODES];
    gw_cuda_batch batch;
    gw_cuda_queue on;
} world;

/* Of the tensors from `first` to `end`. A code holds the values of one such range. */
typedef struct range {
    size_t first, end;
} range;

static gw_cuda_pages pages;

static size_t operations(void)
{
    return standin_count != NULL ? standin_count().launches + standin_count().copies : 0;
}

static void open_world(world *w, uint32_t seed, const char *options, gw_dtype type)
{
    gw_options parsed = gw_options_default();

    *w = (world){rng_seeded(seed), .size = value_size(type), .batch = {pages}, .on = queue};
    w->on.batch = &w->batch;
    snprintf(case_name, sizeof case_name, "%s, seed %d", options, (int)seed);
    assert_ok(gw_options_parse(&parsed, options, GW_SCOPE_TENSOR));
    w->codec = gw_codec_make(&parsed, type);
    w->codec.isa = &gw_isa_portable;
    for (size_t i = 0; i < TENSORS; i++) {
        w->ends[i] = w->count += i == 1 ? 4200 + rng_below(&w->r, 4200) : rng_below(&w->r, 1100);
        w->columns[i] = seed % 2 * rng_below(&w->r, 60);
    }
    for (size_t i = 0; i < ARRAYS; i++)
        w->arrays[i] = mirror_draw(&w->r, i == 0 ? SPARSE : NORMAL, type, w->count, seed % 3 == 0);
    w->halves = mirror_draw(&w->r, NORMAL, GW_F16, w->count, false);
    w->errors = mirror_draw(&w->r, NORMAL, GW_F16, w->count, false);
    for (size_t i = 0; i < CODES; i++)
        mirror_push(w->codes[i] = mirror_new(CODE_ROOM, 0));
    assert_cuda(cudaMalloc(&w->on.workspace, gpu->workspace(&w->codec, w->count) + (1 << 20)));
}

static void compare_and_close(world *w)
{
    for (size_t i = 0; i < ARRAYS; i++) {
        assert_same_values(w->arrays[i], w->codec.type, "values");
        mirror_free(w->arrays[i]);
    }
    for (size_t i = 0; i < CODES; i++) {
        assert_same_bytes(w->codes[i], "code");
        mirror_free(w->codes[i]);
    }
    assert_same_values(w->halves, GW_F16, "halves");
    assert_same_bytes(w->errors, "errors");
    assert_int_equal(take_report(), 0);
    mirror_free(w->halves);
    mirror_free(w->errors);
    assert_cuda(cudaFree(w->on.workspace));
}

static size_t start_of(const world *w, size_t tensor)
{
    return tensor > 0 ? w->ends[tensor - 1] : 0;
}

static mirror from(mirror m, size_t bytes)
{
    return m.host != NULL ? (mirror){m.host + bytes, m.gpu + bytes} : m;
}

/* Makes a call on three arrays, both on the CPU and in the batch. */
static void take_pass(world *w, size_t n, mirror a, mirror b, mirror c, mirror halves)
{
    const gw_dtype type = w->codec.type;
    const gw_kernels *cpu = gw_codec_kernels(&w->codec);
    const gw_cuda_queue *on = &w->on;

    switch (rng_below(&w->r, type == GW_F32 ? 9 : 7)) {
    case 0:
        memcpy(a.host, b.host, n * w->size);
        assert_cuda(gpu->copy(on, a.gpu, b.gpu, n * w->size));
        break;
    case 1:
        cpu->reduce(GW_OP_SUM, n, b.host, c.host, 1.5, a.host);
        assert_cuda(gpu->reduce(on, GW_OP_SUM, n, (gw_floats){type, b.gpu},
                                (gw_floats){type, c.gpu}, 1.5, (gw_floats){type, a.gpu}));
        break;
    case 2:
        gw_values_scale(type, n, a.host, -0.9);
        assert_cuda(gpu->scale(on, type, n, a.gpu, -0.9));
        break;
    case 3:
        gw_values_add(type, n, a.host, b.host, 0.3);
        assert_cuda(gpu->add(on, type, n, a.gpu, b.gpu, 0.3));
        break;
    case 4:
        gw_values_momentum(type, n, a.host, b.host, c.host, 0.5);
        assert_cuda(gpu->momentum(on, type, n, a.gpu, b.gpu, c.gpu, 0.5));
        break;
    case 5:
        gw_values_clamp(type, n, a.host, b.host, 2);
        assert_cuda(gpu->clamp(on, type, n, a.gpu, b.gpu, 2));
        break;
    case 6:
        assert_cuda(gpu->inspect(on, type, n, a.gpu));
        break;
    case 7:
        gw_half_convert(n, (gw_floats){type, a.host}, (gw_floats){GW_F16, halves.host});
        assert_cuda(gpu->convert(on, n, (gw_floats){type, a.gpu}, (gw_floats){GW_F16, halves.gpu}));
        break;
    default:
        gw_f16_narrow_carrying(n, (uint16_t *)halves.host, (float *)a.host, (float *)b.host, NULL);
        assert_cuda(gpu->narrow_carrying(on, n, (uint16_t *)halves.gpu, (float *)a.gpu,
                                         (float *)b.gpu, NULL));
    }
}

static gw_codec codec_for(const world *w, range of)
{
    return gw_codec_at(w->codec, w->ends, w->columns, TENSORS, start_of(w, of.first));
}

static void encode(world *w, range of, mirror in, mirror residual, mirror code)
{
    const gw_codec codec = codec_for(w, of);
    const size_t n = start_of(w, of.end) - start_of(w, of.first);
    const gw_key key = {rng_below(&w->r, 100), rng_below(&w->r, 100)};

    assert_int_equal(gw_codec_encode(&codec, key, n, in.host, residual.host, code.host), 0);
    assert_cuda(gpu->encode(&w->on, &codec, key, n, in.gpu, residual.gpu, code.gpu));
    if (codec.kind->is_finite != NULL && key.step % 4 == 0)
        assert_cuda(gpu->inspect_code(&w->on, &codec, n, code.gpu));
}

static void decode(world *w, range of, mirror code, mirror out, mirror base)
{
    const gw_codec codec = codec_for(w, of);
    const size_t n = start_of(w, of.end) - start_of(w, of.first);

    assert_int_equal(gw_codec_decode(&codec, n, code.host, &(gw_sink){out.host, base.host, 2}), 0);
    assert_cuda(gpu->decode(&w->on, &codec, n, code.gpu, &(gw_sink){out.gpu, base.gpu, 2}));
}

/* Calls often keep the range of the one before, which makes chains, or take the same number of
 * values from elsewhere, which must not. */
static void make_calls(world *w, int calls)
{
    range held[CODES] = {{0}}, now = {0, TENSORS};

    while (calls-- > 0) {
        const size_t kind = rng_below(&w->r, 4), slot = rng_below(&w->r, CODES);
        const bool decodes = kind == 0 && held[slot].end > 0;

        if (decodes) {
            now = held[slot];
        } else if (rng_below(&w->r, 4) == 0) {
            now.first = rng_below(&w->r, 3);
            now.end = TENSORS - rng_below(&w->r, 3);
        }
        const size_t n = start_of(w, now.end) - start_of(w, now.first);
        const size_t first =
            rng_below(&w->r, 6) > 0 ? start_of(w, now.first) : rng_below(&w->r, w->count - n + 1);
        const size_t i = rng_below(&w->r, ARRAYS);
        const mirror a = from(w->arrays[i], first * w->size);
        const mirror b = from(w->arrays[(i + 1) % ARRAYS], first * w->size);
        const mirror c = from(w->arrays[(i + 2) % ARRAYS], first * w->size);
        const mirror state = w->codec.kind->keeps_errors ? from(w->errors, first) : b;

        if (decodes)
            decode(w, now, w->codes[slot], a, (mirror[]){{0}, a, b}[rng_below(&w->r, 3)]);
        else if (kind <= 1)
            encode(w, held[slot] = now, a, calls % 3 > 0 ? state : (mirror){0}, w->codes[slot]);
        else
            take_pass(w, n, a, b, c, from(w->halves, 2 * first));
    }
}

static void flush_as_one(world *w, size_t before)
{
    assert_cuda(gpu->flush(&w->on));
    assert_int_equal(operations(), standin_count != NULL ? before + 1 : 0);
}

static void cuda_a_batch_is_one_launch_with_the_cpus_bits(void **state)
{
    static const char *const codecs[] = {"codec=1bit",
                                         "codec=1bit, threshold=mean, block=100",
                                         "codec=2bit",
                                         "codec=8bit, block=2500",
                                         "codec=fp16",
                                         "codec=bf16",
                                         "codec=drive",
                                         "codec=drive, bits=3, block=64",
                                         "codec=drive, bits=2, block=2048"};
    world w;

    (void)state;
    for (uint32_t seed = 0; seed < 4 * LENGTH(codecs); seed++) {
        open_world(&w, seed, codecs[seed / 4], seed % 4 == seed / 4 % 4 ? GW_F64 : GW_F32);
        const size_t before = operations();
        make_calls(&w, seed % 4 == 0 ? 6 : 24);
        flush_as_one(&w, before);
        compare_and_close(&w);
    }
}

static void cuda_a_batch_keeps_order_across_launches(void **state)
{
    static const char *const codecs[] = {"codec=1bit", "codec=drive", "codec=topk", "codec=randk"};
    world w;

    (void)state;
    for (uint32_t seed = 0; seed < 2 * LENGTH(codecs); seed++) {
        gw_options other = gw_options_default();

        open_world(&w, seed, codecs[seed / 2], GW_F32);
        if (seed % 2 == 1)
            w.batch.pages = (gw_cuda_pages){0};
        make_calls(&w, 24);
        other.codec = GW_CODEC_BF16;
        w.codec = gw_codec_make(&other, GW_F32);
        make_calls(&w, 12);
        assert_cuda(gpu->flush(&w.on));
        compare_and_close(&w);
    }
}

/* A sum of many ranks' codes is longer than a chain may be. */
static void cuda_a_long_sum_is_one_launch(void **state)
{
    const range some = {2, TENSORS};
    world w;

    (void)state;
    open_world(&w, 1, "codec=1bit", GW_F32);
    const size_t before = operations();
    for (size_t i = 0; i < CODES; i++)
        encode(&w, some, w.arrays[1 + i], (mirror){0}, w.codes[i]);
    for (size_t rank = 0; rank < 70; rank++)
        decode(&w, some, w.codes[rank % CODES], w.arrays[0], w.arrays[0]);
    flush_as_one(&w, before);
    compare_and_close(&w);
}

/* Calls on as many values at one address, which they cut into items in different ways. */
static void cuda_a_chain_needs_the_same_items(void **state)
{
    const range all = {0, TENSORS};
    world w;

    (void)state;
    open_world(&w, 6, "codec=1bit", GW_F32);
    const size_t odd = (w.count - 1) | 1;
    const mirror a = w.arrays[1];

    encode(&w, all, w.arrays[2], (mirror){0}, w.codes[0]);
    decode(&w, all, w.codes[0], a, a);
    w.ends[0] += 100;
    encode(&w, all, a, (mirror){0}, w.codes[1]);
    for (size_t i = 3; i < ARRAYS; i++) {
        memcpy(w.arrays[i].host, a.host, 2 * odd);
        gw_values_scale(GW_F32, odd, a.host, 3);
        assert_cuda(gpu->copy(&w.on, w.arrays[i].gpu, a.gpu, 2 * odd));
        assert_cuda(gpu->scale(&w.on, GW_F32, odd, a.gpu, 3));
    }
    assert_cuda(gpu->flush(&w.on));
    compare_and_close(&w);
}

/* Short copies of any alignment, each of which the next but one overwrites in part. */
static void copy_bytes(world *w, size_t copies)
{
    for (size_t i = 0; i < copies; i++) {
        const size_t bytes = rng_below(&w->r, 200);
        const mirror to = from(w->codes[i % 2], 32 * i + rng_below(&w->r, 16));
        const mirror source = from(w->arrays[1], rng_below(&w->r, 4000));

        memcpy(to.host, source.host, bytes);
        assert_cuda(gpu->copy(&w->on, to.gpu, source.gpu, bytes));
    }
}

static void cuda_thousands_of_calls_are_one_launch(void **state)
{
    world w;

    (void)state;
    open_world(&w, 2, "codec=1bit", GW_F32);
    const size_t before = operations();
    copy_bytes(&w, 2000);
    flush_as_one(&w, before);
    compare_and_close(&w);
}

/* The stand-in runs nothing until it is waited for, so the pages run out. */
static void cuda_pages_run_out_and_come_back(void **state)
{
    world w;

    (void)state;
    open_world(&w, 4, "codec=1bit", GW_F32);
    const size_t start = operations();
    for (size_t i = 0; i < 600; i++) {
        memcpy(w.codes[0].host + i, w.arrays[1].host + i, 1);
        memcpy(w.codes[1].host + i, w.codes[0].host + i, 2);
        assert_cuda(gpu->copy(&w.on, w.codes[0].gpu + i, w.arrays[1].gpu + i, 1));
        assert_cuda(gpu->copy(&w.on, w.codes[1].gpu + i, w.codes[0].gpu + i, 2));
        assert_cuda(gpu->flush(&w.on));
    }
    if (standin_count != NULL)
        assert_in_range(operations() - start, 601, 2 * 600 - 1);
    assert_int_equal(take_report(), 0);

    const size_t before = operations();
    copy_bytes(&w, 100);
    flush_as_one(&w, before);
    compare_and_close(&w);
}

static void cuda_a_failed_launch_keeps_no_pages(void **state)
{
    world w;

    (void)state;
    if (standin_set == NULL)
        return;
    standin_settings failing = standin_defaults();
    failing.failing_call = 1;
    open_world(&w, 5, "codec=1bit", GW_F32);
    for (size_t i = 0; i < 600; i++) {
        standin_set(failing);
        assert_cuda(gpu->copy(&w.on, w.codes[0].gpu, w.arrays[1].gpu, 1));
        assert_cuda(gpu->copy(&w.on, w.codes[1].gpu, w.codes[0].gpu, 2));
        assert_int_not_equal(gpu->flush(&w.on), cudaSuccess);
    }
    standin_set(standin_defaults());
    cudaGetLastError();

    const size_t before = operations();
    copy_bytes(&w, 100);
    flush_as_one(&w, before);
    compare_and_close(&w);
}

int test_batches(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cuda_a_batch_is_one_launch_with_the_cpus_bits),
        cmocka_unit_test(cuda_a_batch_keeps_order_across_launches),
        cmocka_unit_test(cuda_a_long_sum_is_one_launch),
        cmocka_unit_test(cuda_a_chain_needs_the_same_items),
        cmocka_unit_test(cuda_thousands_of_calls_are_one_launch),
        cmocka_unit_test(cuda_pages_run_out_and_come_back),
        cmocka_unit_test(cuda_a_failed_launch_keeps_no_pages),
    };

    assert_cuda(cudaHostAlloc(&pages.pinned, GW_CUDA_PAGES_BYTES, cudaHostAllocMapped));
    assert_cuda(cudaMalloc(&pages.device, GW_CUDA_PAGES_BYTES));
    memset(pages.pinned, 0, GW_CUDA_PAGES_BYTES);
    assert_cuda(cudaMemsetAsync(pages.device, 0, GW_CUDA_PAGES_BYTES, queue.stream));
    const int failures = cmocka_run_group_tests_name("batches", tests, NULL, NULL);
    assert_cuda(cudaFree(pages.device));
    assert_cuda(cudaFreeHost(pages.pinned));
    return failures;
}
