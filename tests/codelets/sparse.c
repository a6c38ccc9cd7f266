/* Top-k against a sort, random-k against its promises, and both on bad values and bad codes. */
#include "tests/codelets/sets.h"

typedef struct ranked {
    double magnitude;
    size_t index;
} ranked;

static int larger_first(const void *left, const void *right)
{
    const ranked *a = left;
    const ranked *b = right;
    if (a->magnitude != b->magnitude)
        return a->magnitude > b->magnitude ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

/* Returns the decoding, after checking what the code says of itself. */
static void *round_trip(bool top, const gw_sparsifier *s, size_t n, const void *in, void *residual)
{
    const gw_kernels *k = under_test.kernels;
    void *code = must_allocate(top ? gw_topk_bytes(s, n) : gw_randk_bytes(s, n), 1);
    const gw_sink sink = {.out = filled(n, 99)};

    (top ? k->topk_encode : k->randk_encode)(s, n, in, residual, code);
    if (top)
        assert_true(k->topk_decode(s, n, code, &sink));
    else
        k->randk_decode(s, n, code, &sink);
    assert_int_equal(k->sparse_is_finite(s, n, code), n == 0 || isfinite(get(sink.out, 0)));
    free(code);
    return sink.out;
}

enum {
    SHAPES = 9
};

/* Shapes 5 and 6 mislead the sample, which reads every 61st value, in either direction. */
static double shaped(int shape, size_t i, rng *r)
{
    const double x = 2 * rng_uniform(r) - 1;
    const double wide = ldexp(x, (int)rng_below(r, 260) - 140);
    const double shapes[SHAPES] = {
        x,
        round(3 * x),
        -1,
        fabs(x) > 0.997 ? x : 0,
        (double)i,
        i % 61 == 0 ? 100 + x : x,
        i % 61 == 0 ? 0 : x,
        1 + round(8 * x) * under_test.epsilon,
        wide,
    };
    return shapes[shape];
}

static void check_topk(size_t n, double ratio, int shape, bool feedback)
{
    const gw_sparsifier s = {under_test.type, ratio};
    rng r = rng_seeded((uint32_t)n);
    void *in = filled(n, 0);
    void *residual = filled(n, 0);
    void *sum = filled(n, 0);
    ranked *order = must_allocate(n, sizeof *order);

    for (size_t i = 0; i < n; i++) {
        set(in, i, shaped(shape, i, &r));
        set(residual, i, feedback ? shaped(shape, i, &r) : 0);
        set(sum, i, get(in, i) + get(residual, i));
        order[i] = (ranked){fabs(get(sum, i)), i};
    }
    qsort(order, n, sizeof *order, larger_first);

    void *out = round_trip(true, &s, n, in, feedback ? residual : NULL);
    for (size_t rank = 0; rank < n; rank++) {
        const size_t i = order[rank].index;
        const bool kept = rank < gw_sparse_kept(&s, n);
        if (get(out, i) != (kept ? get(sum, i) : 0) ||
            get(residual, i) != (kept || !feedback ? 0 : get(sum, i)))
            fail_msg("value %zu of %zu, ratio %g, shape %d", i, n, ratio, shape);
    }
    free(in);
    free(residual);
    free(sum);
    free(order);
    free(out);
}

static void topk_keeps_what_a_stable_sort_puts_first(void **state)
{
    static const size_t counts[] = {0, 1, 2, 31, 64, 255, 256, 257, 1000, 4097, 20011};
    static const double ratios[] = {1e-9, 0.01, 0.5, 1};

    (void)state;
    for (int shape = 0; shape < SHAPES; shape++)
        for (size_t c = 0; c < LENGTH(counts); c++)
            for (size_t r = 0; r < LENGTH(ratios); r++)
                check_topk(counts[c], ratios[r], shape, (c + r + shape) % 2 == 0);
    check_topk(600000, 0.01, 0, true);
}

static void k_is_the_ceiling_of_the_decimal_share(void **state)
{
    (void)state;
    for (size_t percent = 1; percent <= 100; percent++) {
        const gw_sparsifier s = {under_test.type, (double)percent / 100};
        for (size_t n = 0; n < 2000; n++)
            assert_int_equal(gw_sparse_kept(&s, n), gw_divide_up(n * percent, 100));
    }
}

static void topk_has_the_documented_format(void **state)
{
    static const uint8_t low[] = {5, 7, 188};
    const gw_sparsifier s = {under_test.type, 0.003};
    const size_t high = gw_round_up(3 * under_test.size + 3, 8);
    void *in = filled(1000, 0);
    uint8_t *code = must_allocate(high + 8, 1);

    (void)state;
    set(in, 5, 1);
    set(in, 7, -2);
    set(in, 700, 3);
    assert_int_equal(gw_topk_bytes(&s, 1000), high + 8);
    under_test.kernels->topk_encode(&s, 1000, in, NULL, code);
    assert_true(get(code, 0) == 1 && get(code, 1) == -2 && get(code, 2) == 3);
    assert_memory_equal(code + 3 * under_test.size, low, sizeof low);
    assert_memory_equal(code + high, "\x13\0\0\0\0\0\0", 8);
    free(in);
    free(code);
}

static void topk_refuses_bad_indices_and_writes_nothing(void **state)
{
    static const struct {
        uint8_t low[3];
        uint8_t high[8];
        bool valid;
    } rows[] = {
        {{5, 7, 231}, {0x23}, true},                       /* ends at 999 */
        {{5, 7, 232}, {0x23}, false},                      /* ends at 1000 */
        {{5, 7, 0}, {0x03, 0, 0, 0, 0, 0, 0, 128}, false}, /* far beyond */
        {{5, 5, 9}, {0x07}, false},                        /* a repeat */
        {{7, 5, 9}, {0x07}, false},                        /* out of order */
        {{5, 7, 9}, {0x03}, false},                        /* too few */
        {{5, 7, 9}, {0x17}, false},                        /* too many */
    };
    const gw_sparsifier s = {under_test.type, 0.003};
    const gw_topk_layout layout = gw_topk_layout_of(&s, 1000);

    (void)state;
    for (size_t row = 0; row < LENGTH(rows); row++) {
        uint8_t *code = must_allocate(layout.end, 1);
        void *out = filled(1000, 99);

        memcpy(code + layout.low, rows[row].low, 3);
        memcpy(code + layout.high, rows[row].high, 8);
        assert_int_equal(under_test.kernels->topk_decode(&s, 1000, code, &(gw_sink){out}),
                         rows[row].valid);
        for (size_t i = 0; i < 1000; i++)
            assert_near(get(out, i), rows[row].valid ? 0 : 99, 0);
        free(code);
        free(out);
    }
}

static void check_visits(size_t n, double ratio)
{
    gw_sparsifier s = {under_test.type, ratio, .seed = 7};
    const size_t k = gw_sparse_kept(&s, n);
    const size_t round_steps = gw_divide_up(n, GW_MAX(k, 1));
    void *in = filled(n, 1);
    void *residual = filled(n, 0);
    double *sent = must_allocate(n, sizeof *sent);

    for (s.step = 0; s.step < 5 * round_steps; s.step++) {
        void *out = round_trip(false, &s, n, in, residual);
        size_t kept = 0;
        for (size_t i = 0; i < n; i++) {
            kept += get(out, i) != 0;
            sent[i] += get(out, i);
            assert_near(sent[i] + get(residual, i), (double)s.step + 1, 0);
            if ((s.step + 1) % round_steps == 0)
                assert_true(get(residual, i) < (double)round_steps);
        }
        assert_int_equal(kept, k);
        free(out);
    }
    free(in);
    free(residual);
    free(sent);
}

static void randk_keeps_k_loses_nothing_and_visits_all_in_each_round(void **state)
{
    (void)state;
    for (size_t n = 1; n < 300; n += 1 + n / 4) {
        check_visits(n, 0.01);
        check_visits(n, 0.3);
        check_visits(n, 0.7);
        check_visits(n, 1);
    }
}

/* Runs of one and of two values: without the shift, some positions would always be kept. */
static void scaled_randk_is_unbiased_over_steps_seeds_and_streams(void **state)
{
    enum {
        COUNT = 10,
        DRAWS = 10000
    };
    void *in = filled(COUNT, 1);

    (void)state;
    for (int varied = 0; varied < 3; varied++) {
        gw_sparsifier s = {under_test.type, 0.7, .unbiased = true};
        uint64_t *const fields[] = {&s.step, &s.seed, &s.stream};
        double mean[COUNT] = {0};

        for (; *fields[varied] < DRAWS; ++*fields[varied]) {
            void *out = round_trip(false, &s, COUNT, in, NULL);
            for (size_t i = 0; i < COUNT; i++)
                mean[i] += get(out, i) / DRAWS;
            free(out);
        }
        for (size_t i = 0; i < COUNT; i++)
            assert_near(mean[i], 1, 0.03);
    }
    free(in);
}

static void a_non_finite_value_shows_and_spares_the_residual(void **state)
{
    static const double strange[] = {NAN, INFINITY, -INFINITY};
    const gw_sparsifier s = {under_test.type, 0.01};
    const size_t n = 4096 + 45;
    void *before = normal_values(n, 1);
    void *residual = normal_values(n, 1);
    void *in = normal_values(n, 2);

    (void)state;
    for (size_t at = 0; at < n; at += at < 4090 ? 409 : 1) {
        set(in, at, strange[at % LENGTH(strange)]);
        for (int top = 0; top < 2; top++) {
            void *out = round_trip(top, &s, n, in, at % 4 != 0 ? residual : NULL);
            assert_true(isnan(get(out, at)));
            assert_memory_equal(residual, before, n * under_test.size);
            free(out);
        }
        set(in, at, 1);
    }
    free(before);
    free(residual);
    free(in);
}

static void sums_of_finite_values_saturate(void **state)
{
    const size_t n = 4096 + 100;
    const double most = -under_test.largest;

    (void)state;
    for (int kind = 0; kind < 3; kind++) {
        const gw_sparsifier s = {under_test.type, 0.01, .unbiased = kind == 2};
        void *in = filled(n, most);
        void *residual = filled(n, most);
        void *out = round_trip(kind == 0, &s, n, in, residual);
        for (size_t i = 0; i < n; i++)
            assert_near(get(out, i) + get(residual, i), most, 0);
        free(in);
        free(residual);
        free(out);
    }
}

static void a_sink_adds_and_divides(void **state)
{
    const gw_sparsifier s = {under_test.type, 0.02};
    void *in = filled(50, 1);
    void *base = filled(50, 6);
    void *out = filled(50, 99);
    void *code = must_allocate(gw_topk_bytes(&s, 50), 1);

    (void)state;
    set(in, 17, 9);
    under_test.kernels->topk_encode(&s, 50, in, NULL, code);
    assert_true(under_test.kernels->topk_decode(&s, 50, code, &(gw_sink){out, base, 3}));
    assert_true(under_test.kernels->topk_decode(&s, 50, code, &(gw_sink){out, out, 1}));
    for (size_t i = 0; i < 50; i++)
        assert_near(get(out, i), i == 17 ? 14 : 2, 0);
    free(in);
    free(base);
    free(out);
    free(code);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(topk_keeps_what_a_stable_sort_puts_first),
        cmocka_unit_test(k_is_the_ceiling_of_the_decimal_share),
        cmocka_unit_test(topk_has_the_documented_format),
        cmocka_unit_test(topk_refuses_bad_indices_and_writes_nothing),
        cmocka_unit_test(randk_keeps_k_loses_nothing_and_visits_all_in_each_round),
        cmocka_unit_test(scaled_randk_is_unbiased_over_steps_seeds_and_streams),
        cmocka_unit_test(a_non_finite_value_shows_and_spares_the_residual),
        cmocka_unit_test(sums_of_finite_values_saturate),
        cmocka_unit_test(a_sink_adds_and_divides),
    };
    int failed = 0;
    for (int number = 0; choose_set(number); number++)
        failed += cmocka_run_group_tests(tests, NULL, NULL);
    return failed != 0;
}
