/* Every instruction set gives the portable bits, and the reductions give the right values. */
#include "tests/codelets/kernel_cases.h"
#include "tests/support/testing.h"
#include "tests/support/values.h"

#include <float.h>

static void every_set_gives_the_portable_bits(void **state)
{
    static const char *const parts[KERNEL_PARTS] = {"code",         "residual",  "decoding",
                                                    "accumulation", "reduction", "division",
                                                    "pair",         "pouring",   "integers"};
    static const char *const codecs[] = {"quantizer", "drive", "topk", "randk", "integers"};
    (void)state;
    for (int number = 0; number < KERNEL_CASES; number++) {
        const kernel_outcome expected = kernel_case_run(&gw_isa_portable, number);
        const gw_quantizer *q = &expected.quantizer;

        assert_false(expected.strayed);
        for (int i = 1; gw_isa_supported(i) != NULL; i++) {
            const gw_isa *isa = gw_isa_supported(i);
            const kernel_outcome got = kernel_case_run(isa, number);
            if (got.strayed)
                fail_msg("%s, seed %d: wrote outside its output", isa->name, number);
            for (int part = 0; part < KERNEL_PARTS; part++)
                if (got.digests[part] != expected.digests[part])
                    fail_msg("%s, seed %d: the %s differs (%s, f%zu, %d bits, %zu values by %zu)",
                             isa->name, number, parts[part], codecs[got.codec],
                             8 * value_size(q->type), q->bits, got.count, q->block);
        }
    }
}

static void assert_same_value(double got, double expected)
{
    if (got != expected && !(isnan(got) && isnan(expected)))
        fail_msg("%g is not %g", got, expected);
}

static void check_reductions(const gw_isa *isa, gw_dtype type)
{
    static const struct {
        double a, b, by_op[3];
    } rows[] = {
        {3, 6, {9, 6, 3}},
        {-3, -12, {-15, -3, -12}},
        {NAN, 3, {NAN, NAN, NAN}},
        {3, NAN, {NAN, NAN, NAN}},
        {INFINITY, -INFINITY, {NAN, INFINITY, -INFINITY}},
    };
    const size_t count = 47; /* Every row falls in a vector, and in the ragged end. */
    void *a = values_new(type, count);
    void *b = values_new(type, count);
    void *out = values_new(type, count);

    for (size_t i = 0; i < count; i++) {
        value_set(type, a, i, rows[i % LENGTH(rows)].a);
        value_set(type, b, i, rows[i % LENGTH(rows)].b);
    }
    for (int op = GW_OP_SUM; op <= GW_OP_MIN; op++) {
        gw_isa_kernels(isa, type)->reduce((gw_op)op, count, a, b, 3, out);
        gw_isa_kernels(isa, type)->divide(count, 4, out);
        for (size_t i = 0; i < count; i++)
            assert_same_value(value_at(type, out, i), rows[i % LENGTH(rows)].by_op[op] / 12);
    }
    free(a);
    free(b);
    free(out);
}

static void reductions_propagate_nan_from_either_side(void **state)
{
    (void)state;
    for (int i = 0; gw_isa_supported(i) != NULL; i++) {
        check_reductions(gw_isa_supported(i), GW_F32);
        check_reductions(gw_isa_supported(i), GW_F64);
    }
}

static void one_value_that_is_not_finite_is_found_anywhere(void **state)
{
    static const double strange[] = {NAN, INFINITY, -INFINITY};
    const size_t count = 111;

    (void)state;
    for (int i = 0; gw_isa_supported(i / 2) != NULL; i++) {
        const gw_dtype type = i % 2 ? GW_F64 : GW_F32;
        const gw_kernels *kernels = gw_isa_kernels(gw_isa_supported(i / 2), type);
        void *values = values_new(type, count);

        for (size_t at = 0; at < count; at++) {
            value_set(type, values, at, strange[at % LENGTH(strange)]);
            assert_true(kernels->all_finite(at, values));
            assert_false(kernels->all_finite(at + 1, values) || kernels->all_finite(count, values));
            value_set(type, values, at, type == GW_F32 ? -FLT_MAX : DBL_MAX);
        }
        free(values);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_set_gives_the_portable_bits),
        cmocka_unit_test(reductions_propagate_nan_from_either_side),
        cmocka_unit_test(one_value_that_is_not_finite_is_found_anywhere),
    };
    for (int i = 0; gw_isa_supported(i) != NULL; i++)
        print_message("instruction set: %s\n", gw_isa_supported(i)->name);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
