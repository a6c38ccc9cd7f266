/* The launchers that take plain arrays. */
#include "tests/codelets/cuda/mirror.h"

#include "base/dtype.h"
#include "tests/support/integers.h"

#include <stdio.h>

static const gw_launchers *const gpu = &gw_cuda_launchers;
static const gw_dtype types[] = {GW_F32, GW_F16, GW_BF16, GW_F64};

typedef struct arrays {
    rng *r;
    gw_dtype type;
    size_t count;
    flavour flavour;
    bool skewed;
    mirror a, b, c;
} arrays;

/* Runs the check on arrays of each type, length and flavour. */
static void for_all_arrays(void (*check)(const arrays *x))
{
    static const size_t counts[] = {0, 1, 33, 1024, 2 * 1024 + 5};
    rng r = rng_seeded(1);

    for (size_t n = 0; n < LENGTH(types) * 2 * FLAVOURS; n++) {
        arrays x = {&r, types[n % LENGTH(types)], counts[n % LENGTH(counts)],
                    (flavour)(n / LENGTH(types) % FLAVOURS), rng_below(&r, 2)};

        if (x.flavour == NOT_FINITE)
            x.count = 1024 + n;
        snprintf(case_name, sizeof case_name, "%zu of %s, flavour %d", x.count,
                 gw_dtype_name(x.type), x.flavour);
        x.a = mirror_draw(&r, x.flavour, x.type, x.count, x.skewed);
        x.b = mirror_draw(&r, n % 3 ? x.flavour : SPARSE, x.type, x.count, x.skewed);
        x.c = mirror_draw(&r, x.flavour, x.type, x.count, x.skewed);
        check(&x);
        assert_same_values(x.a, x.type, "first array");
        assert_same_values(x.b, x.type, "second array");
        assert_same_values(x.c, x.type, "third array");
        assert_int_equal(take_report(), 0);
        mirror_free(x.a);
        mirror_free(x.b);
        mirror_free(x.c);
    }
}

static gw_floats on_host(gw_dtype type, mirror m)
{
    return (gw_floats){type, m.host};
}

static gw_floats on_gpu(gw_dtype type, mirror m)
{
    return (gw_floats){type, m.gpu};
}

static void reduce(const arrays *x)
{
    static const gw_op ops[] = {GW_OP_SUM, GW_OP_MAX, GW_OP_MIN};
    const gw_dtype type = x->type;

    for (size_t i = 0; i < LENGTH(ops); i++) {
        const gw_dtype other = type == GW_F64 ? type : types[rng_below(x->r, 3)];
        const mirror b = mirror_draw(x->r, x->flavour, other, x->count, x->skewed);
        const mirror out = rng_below(x->r, 2) ? x->a : x->c;
        const double divisor = rng_below(x->r, 2) ? 1 : 3;

        if (type == GW_F64)
            gw_isa_portable.f64->reduce(ops[i], x->count, x->a.host, b.host, divisor, out.host);
        else
            gw_half_reduce(ops[i], x->count, on_host(type, x->a), on_host(other, b), divisor,
                           on_host(type, out));
        assert_cuda(gpu->reduce(&queue, ops[i], x->count, on_gpu(type, x->a), on_gpu(other, b),
                                divisor, on_gpu(type, out)));
        assert_same_values(out, type, "result");
        mirror_free(b);
    }
}

static void convert(const arrays *x)
{
    if (x->type == GW_F64)
        return;
    const mirror wide = mirror_draw(x->r, x->flavour, GW_F32, x->count, x->skewed);

    gw_half_convert(x->count, on_host(x->type, x->a), on_host(GW_F32, wide));
    gw_half_convert(x->count, on_host(GW_F32, wide), on_host(x->type, x->b));
    assert_cuda(gpu->convert(&queue, x->count, on_gpu(x->type, x->a), on_gpu(GW_F32, wide)));
    assert_cuda(gpu->convert(&queue, x->count, on_gpu(GW_F32, wide), on_gpu(x->type, x->b)));
    assert_same_values(wide, GW_F32, "widened");
    mirror_free(wide);
}

static void scale_add_fill(const arrays *x)
{
    gw_values_scale(x->type, x->count, x->c.host, 0.3);
    gw_values_add(x->type, x->count, x->a.host, x->b.host, -1.7);
    gw_values_fill(x->type, x->count, x->b.host, 0.1);
    assert_cuda(gpu->scale(&queue, x->type, x->count, x->c.gpu, 0.3));
    assert_cuda(gpu->add(&queue, x->type, x->count, x->a.gpu, x->b.gpu, -1.7));
    assert_cuda(gpu->fill(&queue, x->type, x->count, x->b.gpu, 0.1));
}

static void momentum_divide_copy(const arrays *x)
{
    if (gw_dtype_working(x->type) != x->type)
        return;
    gw_values_momentum(x->type, x->count, x->a.host, x->b.host, x->c.host, 0.9);
    memcpy(x->c.host, x->a.host, x->a.bytes);
    gw_isa_kernels(&gw_isa_portable, x->type)->divide(x->count, 7, x->c.host);
    assert_cuda(gpu->momentum(&queue, x->type, x->count, x->a.gpu, x->b.gpu, x->c.gpu, 0.9));
    assert_cuda(gpu->copy(&queue, x->c.gpu, x->a.gpu, x->a.bytes));
    assert_cuda(gpu->divide(&queue, x->type, x->count, x->c.gpu, 7));
}

static void inspect_spoil(const arrays *x)
{
    assert_cuda(gpu->inspect(&queue, x->type, x->count, x->a.gpu));
    assert_int_equal(take_report(), x->flavour == NOT_FINITE);

    for (size_t i = 0; i < x->count; i++)
        if (isinf(value_at(x->type, x->a.host, i)))
            value_set(x->type, x->a.host, i, NAN);
    assert_cuda(gpu->spoil(&queue, x->type, x->count, x->a.gpu));
}

static void within_clamp_unclamp(const arrays *x)
{
    const double limit = x->flavour == HUGE_VALUES ? gw_values_largest(x->type) / 32 : 0.7;

    assert_cuda(gpu->inspect_within(&queue, x->type, x->count, x->a.gpu, limit));
    assert_int_equal(take_report(), !gw_values_within(x->type, x->count, x->a.host, limit));
    if (gw_dtype_working(x->type) != x->type)
        return;
    gw_values_clamp(x->type, x->count, x->a.host, x->b.host, limit);
    gw_values_unclamp(x->type, x->count, x->c.host, x->b.host, limit);
    assert_cuda(gpu->clamp(&queue, x->type, x->count, x->a.gpu, x->b.gpu, limit));
    assert_cuda(gpu->unclamp(&queue, x->type, x->count, x->c.gpu, x->b.gpu, limit));
}

static void weighted_sum(const arrays *x)
{
    if (x->type == GW_F64)
        return;
    const mirror sum = mirror_draw(x->r, x->flavour, GW_F32, x->count, x->skewed);

    for (int even = 0; even <= 1; even++) {
        const double factor = even ? 1 : 1.7;
        gw_half_weighted_sum(x->count, on_host(GW_F32, sum), 1, on_host(x->type, x->a), factor,
                             (float *)sum.host);
        assert_cuda(gpu->weighted_sum(&queue, x->count, on_gpu(GW_F32, sum), 1,
                                      on_gpu(x->type, x->a), factor, (float *)sum.gpu));
    }
    assert_same_values(sum, GW_F32, "sum");
    mirror_free(sum);
}

static void narrow_with_carry(const arrays *x, float *carry, float *gpu_carry)
{
    const size_t groups = gw_divide_up(x->count, GW_HALF_GROUP);
    const mirror halves = mirror_draw(x->r, NORMAL, GW_F16, x->count, x->skewed);
    const mirror probes = mirror_draw(x->r, NORMAL, GW_F32, groups, x->skewed);

    gw_f16_locate(x->count, (float *)probes.host, (float *)x->a.host, carry);
    assert_cuda(gpu->locate(&queue, x->count, (float *)probes.gpu, (float *)x->a.gpu, gpu_carry));
    assert_same_values(probes, GW_F32, "places");
    gw_f16_probe(x->count, (float *)probes.host, (uint16_t *)halves.host);
    assert_cuda(gpu->probe(&queue, x->count, (float *)probes.gpu, (uint16_t *)halves.gpu));
    assert_same_values(probes, GW_F32, "probes");

    gw_values_scale(GW_F32, groups, probes.host, 1e5);
    mirror_push(probes);
    gw_f16_narrow_carrying(x->count, (uint16_t *)halves.host, (float *)x->a.host, carry,
                           (float *)probes.host);
    assert_cuda(gpu->narrow_carrying(&queue, x->count, (uint16_t *)halves.gpu, (float *)x->a.gpu,
                                     gpu_carry, (float *)probes.gpu));
    assert_same_values(halves, GW_F16, "narrowed");
    mirror_free(halves);
    mirror_free(probes);
}

/* The results and the carry are scaled to either side of the end of f16. */
static void probe_and_narrow(const arrays *x)
{
    if (x->type != GW_F32)
        return;
    gw_values_scale(GW_F32, x->count, x->a.host, 50000);
    gw_values_scale(GW_F32, x->count, x->b.host, 50000);
    mirror_push(x->a);
    mirror_push(x->b);
    narrow_with_carry(x, NULL, NULL);
    narrow_with_carry(x, (float *)x->b.host, (float *)x->b.gpu);
}

static void squares(const arrays *x)
{
    if (gw_dtype_working(x->type) != x->type || x->flavour > TIED)
        return;
    const mirror sums = mirror_new(sizeof(gw_squares), 0);
    const gw_squares *got = (const gw_squares *)sums.host;
    const gw_squares want =
        gw_values_squares(x->type, x->count, x->a.host, x->b.host, x->skewed ? x->c.host : NULL);

    assert_cuda(gpu->squares(&queue, x->type, x->count, x->a.gpu, x->b.gpu,
                             x->skewed ? x->c.gpu : NULL, (gw_squares *)sums.gpu));
    mirror_pull(sums);
    assert_true(fabs(got->in - want.in) <= 1e-12 * want.in);
    assert_true(fabs(got->coded - want.coded) <= 1e-12 * want.coded);
    assert_true(fabs(got->lost - want.lost) <= 1e-12 * want.lost);
    mirror_free(sums);
}

/* Several CTAs share these, and leave their sums in the workspace of any codec. */
static void cuda_long_squares(void **state)
{
    gw_options options = gw_options_default();
    rng r = rng_seeded(9);
    arrays x = {&r, GW_F32, 25000, NORMAL, true};

    (void)state;
    options.codec = GW_CODEC_1BIT;
    const gw_codec codec = gw_codec_make(&options, x.type);
    assert_cuda(cudaMalloc(&queue.workspace, gpu->workspace(&codec, x.count)));
    x.a = mirror_draw(&r, x.flavour, x.type, x.count, x.skewed);
    x.b = mirror_draw(&r, x.flavour, x.type, x.count, x.skewed);
    x.c = mirror_draw(&r, x.flavour, x.type, x.count, x.skewed);
    squares(&x);
    mirror_free(x.a);
    mirror_free(x.b);
    mirror_free(x.c);
    assert_cuda(cudaFree(queue.workspace));
    queue.workspace = NULL;
}

#define PASS_TEST(check)                   \
    static void cuda_##check(void **state) \
    {                                      \
        (void)state;                       \
        for_all_arrays(check);             \
    }

PASS_TEST(reduce)
PASS_TEST(convert)
PASS_TEST(scale_add_fill)
PASS_TEST(momentum_divide_copy)
PASS_TEST(inspect_spoil)
PASS_TEST(within_clamp_unclamp)
PASS_TEST(weighted_sum)
PASS_TEST(probe_and_narrow)
PASS_TEST(squares)

static mirror mirror_integers(integer_type t, size_t count, bool skewed, uint32_t seed)
{
    const mirror m = mirror_new(count * t.size, skewed ? t.size : 0);
    void *values = integers_draw(t, count, seed);

    memcpy(m.host, values, m.bytes);
    free(values);
    mirror_push(m);
    return m;
}

/* Two reductions and a copy in one batch, each of which needs the one before. */
static void cuda_reduce_integers(void **state)
{
    static const size_t counts[] = {0, 1, 33, 1024, 17 * 1024 + 5};
    rng r = rng_seeded(3);
    gw_cuda_batch batch = {0};
    const gw_cuda_queue batched = {queue.stream, .batch = &batch};

    (void)state;
    for (size_t n = 0; n < LENGTH(INTEGER_TYPES) * LENGTH(OP_NAMES) * LENGTH(counts); n++) {
        const integer_type t = INTEGER_TYPES[n % LENGTH(INTEGER_TYPES)];
        const gw_op op = n / LENGTH(INTEGER_TYPES) % LENGTH(OP_NAMES);
        const size_t count = counts[n % LENGTH(counts)];
        mirror m[3];

        snprintf(case_name, sizeof case_name, "%s of %zu of %s", OP_NAMES[op], count,
                 gw_dtype_name(t.type));
        for (size_t i = 0; i < LENGTH(m); i++)
            m[i] = mirror_integers(t, count, rng_below(&r, 5) == 0, (uint32_t)(3 * n + i));
        memcpy(m[2].host, m[0].host, m[0].bytes);
        integers_fold(t, op, count, m[2].host, m[1].host);
        integers_fold(t, GW_OP_SUM, count, m[0].host, m[2].host);
        memcpy(m[1].host, m[0].host, m[0].bytes);

        assert_cuda(
            gpu->reduce_integers(&batched, t.type, op, count, m[0].gpu, m[1].gpu, m[2].gpu));
        assert_cuda(
            gpu->reduce_integers(&batched, t.type, GW_OP_SUM, count, m[2].gpu, m[0].gpu, m[0].gpu));
        assert_cuda(gpu->copy(&batched, m[1].gpu, m[0].gpu, m[0].bytes));
        assert_cuda(gpu->flush(&batched));
        for (size_t i = 0; i < LENGTH(m); i++) {
            assert_same_bytes(m[i], "integers");
            mirror_free(m[i]);
        }
    }
}

/* Of every alignment, and of lengths around a CTA's share. */
static void cuda_many_copies(void **state)
{
    (void)state;
    static const size_t units[] = {16, 4, 2, 1};
    enum {
        COPIES = 128,
        ROOM = 40 << 10
    };
    rng r = rng_seeded(2);
    const size_t floats = (size_t)COPIES * ROOM / sizeof(float);
    const mirror from = mirror_draw(&r, NORMAL, GW_F32, floats, false);
    const mirror to = mirror_draw(&r, NORMAL, GW_F32, floats, false);
    gw_cuda_batch batch = {0};
    const gw_cuda_queue batched = {queue.stream, .batch = &batch};

    for (size_t i = 0; i < COPIES; i++) {
        const size_t unit = units[i % LENGTH(units)];
        const size_t bytes = i % 5 == 0 ? 0 : i % 3 * (16 << 10) + unit * rng_below(&r, 3);
        const size_t source = rng_below(&r, COPIES) * ROOM + unit * rng_below(&r, 4);
        const size_t target = i * ROOM + unit * rng_below(&r, 4);

        memcpy(to.host + target, from.host + source, bytes);
        assert_cuda(gpu->copy(&batched, to.gpu + target, from.gpu + source, bytes));
    }
    assert_cuda(gpu->flush(&batched));
    assert_same_bytes(to, "copies");
    mirror_free(from);
    mirror_free(to);
}

int test_passes(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cuda_reduce),         cmocka_unit_test(cuda_convert),
        cmocka_unit_test(cuda_scale_add_fill), cmocka_unit_test(cuda_momentum_divide_copy),
        cmocka_unit_test(cuda_inspect_spoil),  cmocka_unit_test(cuda_within_clamp_unclamp),
        cmocka_unit_test(cuda_weighted_sum),   cmocka_unit_test(cuda_probe_and_narrow),
        cmocka_unit_test(cuda_squares),        cmocka_unit_test(cuda_long_squares),
        cmocka_unit_test(cuda_many_copies),    cmocka_unit_test(cuda_reduce_integers),
    };
    return cmocka_run_group_tests_name("passes", tests, NULL, NULL);
}
