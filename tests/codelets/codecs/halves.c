/* f16 and bf16: their conversions, and tensors and codes of them in the interpreter. */
#include "codelets/reduce/half.h"
#include "tests/codelets/codecs/registered.h"
#include "tests/support/simulation.h"

#include <gradweave/check.h>

enum {
    PATTERNS = 1 << 16
};

/* By the definition of a binary format, with none of the library's code. */
static double value_of(gw_dtype type, unsigned half)
{
    const int digits = type == GW_F16 ? 10 : 7;
    const int bias = type == GW_F16 ? 15 : 127;
    const int exponent = (int)(half & 0x7fff) >> digits;
    const unsigned fraction = half & ((1U << digits) - 1);
    const double size = exponent > 0 ? ldexp(fraction + (1U << digits), exponent - bias - digits)
                                     : ldexp(fraction, 1 - bias - digits);
    return half >> 15 ? -size : size;
}

static void check_conversions(const gw_half_kernels *kernels, gw_dtype type)
{
    static uint16_t halves[PATTERNS];
    static float floats[PATTERNS];
    const unsigned infinity = type == GW_F16 ? 0x7c00 : 0x7f80;

    for (unsigned half = 0; half < PATTERNS; half++)
        halves[half] = (uint16_t)half;
    kernels->widen(type, PATTERNS, halves, floats);
    for (unsigned half = 0; half < PATTERNS; half++) {
        if ((half & 0x7fff) >= infinity) {
            assert_true((half & 0x7fff) == infinity ? isinf(floats[half]) : isnan(floats[half]));
            continue;
        }
        assert_true(floats[half] == value_of(type, half));

        /* Rounding turns at the middle between neighbours, where it goes to the even one. */
        const float middle = (float)((value_of(type, half) + value_of(type, half + 1)) / 2);
        const float probes[9] = {floats[half], nextafterf(middle, 0), middle,
                                 nextafterf(middle, 2 * middle), [8] = middle};
        uint16_t got[9];
        kernels->narrow(type, 9, probes, got);
        assert_true(got[0] == half && got[1] == half && got[3] == half + 1);
        assert_true(got[2] == half + half % 2 && got[8] == got[2]);
    }
    kernels->narrow(type, PATTERNS, floats, halves);
    for (unsigned half = infinity; half < 0x8000; half++)
        assert_int_equal(halves[half],
                         half == infinity ? half : half | (type == GW_F16 ? 512 : 64));
}

static void every_half_converts_and_rounds_as_defined(void **state)
{
    (void)state;
    for (int set = 0; gw_isa_supported(set) != NULL; set++) {
        check_conversions(gw_half_kernels_of(gw_isa_supported(set)), GW_F16);
        check_conversions(gw_half_kernels_of(gw_isa_supported(set)), GW_BF16);
    }
}

/* Every rank gives `even` and `odd` in turn. */
static void assert_mean_is_exact(simulation_setup setup, double even, double odd)
{
    simulation s = simulation_open(setup);

    for (int rank = 0; rank < setup.ranks; rank++)
        for (size_t i = 0; i < setup.count; i++)
            value_set(setup.type, s.in[rank], i, i % 2 ? odd : even);
    simulation_step(&s);
    for (size_t i = 0; i < setup.count; i++)
        if (value_at(setup.type, s.out[0], i) != (i % 2 ? odd : even))
            fail_msg("type %d, \"%s\": value %zu is %g", setup.type, setup.options, i,
                     value_at(setup.type, s.out[0], i));
    simulation_close(&s);
}

static void a_mean_neither_overflows_nor_vanishes(void **state)
{
    static const struct {
        gw_dtype type;
        const char *codec;
    } forms[] = {{GW_F16, "none"}, {GW_F32, "fp16"}, {GW_F16, "fp16"}, {GW_F64, "fp16"}};
    const char *algo;

    (void)state;
    for (int a = 0; (algo = fixed_algorithm(a)) != NULL; a++) {
        for (size_t i = 0; i < LENGTH(forms); i++) {
            const gw_text text = text_of("op=mean hosts=2 algo=%s codec=%s", algo, forms[i].codec);
            const simulation_setup setup = {4, 4100, forms[i].type, text.chars};
            assert_mean_is_exact(setup, 40000, 40000);
            assert_mean_is_exact(setup, 0x1p-24, 0x1p-24);
            assert_mean_is_exact(setup, 40000, 0x1p-24);
        }
    }
}

static void check_sums(gw_dtype type, const char *algo, const char *op, rng *r)
{
    enum {
        RANKS = 7,
        COUNT = 1500
    };
    const gw_text text = text_of("op=%s algo=%s hosts=3 chunk=400B", op, algo);
    simulation s =
        simulation_open((simulation_setup){RANKS, COUNT, type, text.chars, 1, type == GW_F16});
    uint16_t expected[COUNT];

    assert_ok(gw_graph_check_allreduce(s.graph, s.buffers.in, s.buffers.out));
    for (size_t i = 0; i < COUNT; i++) {
        double sum = 0;
        double most = -INFINITY;
        /* f32 adds these exactly, and neither 16-bit type does. */
        for (int rank = 0; rank < RANKS; rank++) {
            value_set(type, s.in[rank], i, (double)rng_below(r, 8001) - 4000);
            sum += value_at(type, s.in[rank], i);
            most = fmax(most, value_at(type, s.in[rank], i));
        }
        value_set(type, expected, i, op[1] == 'a' ? most : op[1] == 'e' ? sum / RANKS : sum);
    }
    simulation_step(&s);
    assert_memory_equal(s.out[0], expected, sizeof expected);
    simulation_close(&s);
}

static void a_result_is_rounded_only_once(void **state)
{
    static const char *const ops[] = {"sum", "mean", "max"};
    rng r = rng_seeded(1);
    const char *algo;

    (void)state;
    for (int a = 0; (algo = fixed_algorithm(a)) != NULL; a++)
        for (size_t i = 0; i < 2 * LENGTH(ops); i++)
            check_sums(i % 2 ? GW_F16 : GW_BF16, algo, ops[i / 2], &r);
}

static size_t bytes_moved(const char *options)
{
    gw_graph *graph = simulation_graph((simulation_setup){4, 1000, GW_BF16, options}, NULL);
    const size_t bytes = graph_bytes_moved(graph);

    gw_graph_destroy(graph);
    return bytes;
}

static void only_partial_sums_travel_as_f32(void **state)
{
    (void)state;
    assert_int_equal(bytes_moved("algo=striped"), 6 * 2000);
    assert_int_equal(bytes_moved("algo=ring op=max"), 6 * 2000);
    assert_int_equal(bytes_moved("algo=ring"), 4 * 2000 + 2 * 4000);
}

static void a_declared_graph_mixes_the_types(void **state)
{
    uint16_t x[2][2] = {{0x78e2, 0x0001}, {0x78e2, 0x0003}}; /* 40000, and a few 2^-24 */
    uint16_t y[2];
    gw_interpreter *interpreter;
    gw_graph *g;

    (void)state;
    assert_ok(gw_graph_create(2, &g));
    const gw_buffer halves = gw_graph_buffer(g, "x", GW_CALLER, 2, GW_F16, 0);
    const gw_buffer brains = gw_graph_buffer(g, "y", GW_CALLER, 2, GW_BF16, 0);
    const gw_ref own = gw_tile(halves, 0, 0);
    const gw_ref sum = gw_graph_temporary(g, 0, 2, GW_F32);
    gw_graph_reduce(g, GW_OP_SUM, sum, own, gw_graph_send(g, 0, gw_tile(halves, 1, 0)));
    gw_graph_divide(g, sum, 2);
    gw_graph_convert(g, own, sum);
    gw_graph_divide(g, own, 2);
    gw_graph_convert(g, gw_tile(brains, 0, 0), own);
    assert_ok(gw_graph_check(g));

    assert_ok(gw_interpreter_create(g, 0, &interpreter));
    assert_ok(gw_interpreter_bind(interpreter, 0, halves, x[0]));
    assert_ok(gw_interpreter_bind(interpreter, 1, halves, x[1]));
    assert_ok(gw_interpreter_bind(interpreter, 0, brains, y));
    assert_ok(gw_interpreter_step(interpreter, NULL, NULL));
    assert_true(value_of(GW_F16, x[0][0]) == 20000 && value_of(GW_F16, x[0][1]) == 0x1p-24);
    assert_true(value_of(GW_BF16, y[0]) == 19968 && value_of(GW_BF16, y[1]) == 0x1p-24);
    gw_interpreter_destroy(interpreter);

    gw_graph_convert(g, gw_graph_temporary(g, 0, 2, GW_F64), own);
    assert_fails(gw_graph_status(g), GW_ERR_GRAPH, "2 of f64 are needed");
    gw_graph_destroy(g);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_half_converts_and_rounds_as_defined),
        cmocka_unit_test(a_mean_neither_overflows_nor_vanishes),
        cmocka_unit_test(a_result_is_rounded_only_once),
        cmocka_unit_test(only_partial_sums_travel_as_f32),
        cmocka_unit_test(a_declared_graph_mixes_the_types),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
