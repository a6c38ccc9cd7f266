/* The block quantizer's results, on every instruction set: CNTK's values, and the rare blocks. */
#include "codelets/simd/isa.h"
#include "tests/support/testing.h"
#include "tests/support/values.h"
#include "tests/support/vectors.h"

#include <float.h>

enum {
    BLOCK = 100,
    COUNT = 2 * BLOCK + 37
};

typedef struct coder {
    const gw_isa *isa;
    gw_quantizer q;
    size_t count, bytes;
    void *in, *residual, *out;
    uint8_t *code;
} coder;

static coder coder_open(const gw_isa *isa, gw_quantizer q, size_t count)
{
    return (coder){isa,
                   q,
                   count,
                   count * value_size(q.type),
                   values_new(q.type, count),
                   values_new(q.type, count),
                   values_new(q.type, count),
                   must_allocate(gw_quantized_bytes(&q, count), 1)};
}

static void coder_close(coder *c)
{
    free(c->in);
    free(c->residual);
    free(c->out);
    free(c->code);
}

static void round_trip(const coder *c)
{
    const gw_kernels *kernels = gw_isa_kernels(c->isa, c->q.type);
    kernels->quantize(&c->q, c->count, c->in, c->residual, c->code);
    kernels->unquantize(&c->q, c->count, c->code, &(gw_sink){.out = c->out});
}

/* Runs `check` on zeroed arrays, for every set, type and width, and both rules of each. */
static void for_each_coder(void (*check)(const coder *c))
{
    for (int i = 0; gw_isa_supported(i) != NULL; i++) {
        for (int type = GW_F32; type <= GW_F64; type++) {
            for (int k = 0; k < 12; k++) {
                const gw_quantizer q = {(gw_dtype)type, 1 << k / 2, BLOCK, k == 0, k % 2 ? 4 : 0};
                coder c = coder_open(gw_isa_supported(i), q, COUNT);
                check(&c);
                coder_close(&c);
            }
        }
    }
}

static void require(bool holds, const coder *c, size_t i, const char *what)
{
    const gw_dtype type = c->q.type;
    if (!holds)
        fail_msg("%s, f%zu, %d bits: value %zu is not %s: in %g, out %g, residual %g", c->isa->name,
                 8 * value_size(type), c->q.bits, i, what, value_at(type, c->in, i),
                 value_at(type, c->out, i), value_at(type, c->residual, i));
}

/* CNTK */

static void check_file(const vector_file *file, void *isa)
{
    const gw_quantizer q = {file->type, file->bits, file->block, !file->zero_threshold, 4};
    const size_t header = 2 * value_size(q.type);
    coder c = coder_open(isa, q, file->count);
    uint8_t *bounds = must_allocate(file->blocks, header);

    memcpy(c.in, quant_values(file, QUANT_INPUT), c.bytes);
    memcpy(c.residual, quant_values(file, QUANT_RESIDUAL_IN), c.bytes);
    round_trip(&c);
    for (size_t b = 0; b < file->blocks; b++)
        memcpy(bounds + b * header, c.code + b * gw_block_bytes(&q, q.block), header);
    assert_quant_values(file, QUANT_DECODED, c.out);
    assert_quant_values(file, QUANT_RESIDUAL_OUT, c.residual);
    assert_quant_values(file, QUANT_BOUNDS, bounds);
    free(bounds);
    coder_close(&c);
}

static void results_are_cntks(void **state)
{
    (void)state;
    for (int i = 0; gw_isa_supported(i) != NULL; i++) {
        gw_isa isa = *gw_isa_supported(i);
        assert_int_equal(vectors_visit("quant", check_file, &isa), QUANT_FILES);
    }
}

/* Five values, small enough to follow. */
static void a_block_is_its_bounds_then_its_levels(void **state)
{
    static const float in[] = {3, -1, 5, 1, -3};
    static const float decoded[] = {3, -2, 3, 3, -2};
    static const float bounds[] = {-4.5F, 5.5F};
    static const uint8_t levels[] = {0x0d, 0, 0, 0};
    coder c = coder_open(&gw_isa_portable, (gw_quantizer){GW_F32, 1, 1024}, LENGTH(in));

    (void)state;
    memcpy(c.in, in, sizeof in);
    round_trip(&c);
    assert_int_equal(gw_quantized_bytes(&c.q, c.count), sizeof bounds + sizeof levels);
    assert_memory_equal(c.code, bounds, sizeof bounds);
    assert_memory_equal(c.code + sizeof bounds, levels, sizeof levels);
    assert_memory_equal(c.out, decoded, sizeof decoded);
    coder_close(&c);
}

/* Rare blocks */

static void check_zeros(const coder *c)
{
    memset(c->out, 0xff, c->bytes);
    round_trip(c);
    for (size_t i = 0; i < c->count; i++)
        require(value_at(c->q.type, c->out, i) == 0 && value_at(c->q.type, c->residual, i) == 0, c,
                i, "zero");
}

static void zeros_stay_zeros(void **state)
{
    (void)state;
    for_each_coder(check_zeros);
}

static double largest(gw_dtype type)
{
    return type == GW_F32 ? FLT_MAX : DBL_MAX;
}

static double smallest(gw_dtype type)
{
    return type == GW_F32 ? FLT_TRUE_MIN : DBL_TRUE_MIN;
}

static double epsilon(gw_dtype type)
{
    return type == GW_F32 ? FLT_EPSILON : DBL_EPSILON;
}

/* Codes whole numbers below 2^8, times 2^exponent. Even as subnormals they are exact. */
static void code_scaled(const coder *c, int exponent)
{
    rng r = rng_seeded(1);

    memset(c->residual, 0, c->bytes);
    for (size_t i = 0; i < c->count; i++)
        value_set(c->q.type, c->in, i, ldexp((double)rng_below(&r, 511) - 255, exponent));
    round_trip(c);
}

static void check_scales(const coder *c)
{
    const gw_dtype type = c->q.type;
    double plain[COUNT];

    code_scaled(c, 0);
    for (size_t i = 0; i < COUNT; i++)
        plain[i] = value_at(type, c->out, i);

    for (int e = ilogb(smallest(type)); e <= ilogb(largest(type)) - 7; e++) {
        const double rounding = ldexp(1024 * epsilon(type), e) + 2 * smallest(type);
        code_scaled(c, e);
        for (size_t i = 0; i < COUNT; i++) {
            const double out = value_at(type, c->out, i);
            const double in = value_at(type, c->in, i);
            const double lost = in - out;
            const double expected = fmax(fmin(ldexp(plain[i], e), largest(type)), -largest(type));
            require(fabs(lost) <= fabs(in - expected) + rounding, c, i,
                    "as accurate as at scale 1");
            require(fabs(lost - value_at(type, c->residual, i)) <= rounding, c, i, "conserved");
        }
    }
}

static void accuracy_is_the_same_at_every_scale(void **state)
{
    (void)state;
    for_each_coder(check_scales);
}

/* In each block one value, at any place and of either sign, dwarfs the others, some of them zero.
 */
static void draw_spiked(const coder *c, int exponent, rng *r)
{
    for (size_t i = 0; i < COUNT; i++)
        value_set(c->q.type, c->in, i, i % 3 ? ldexp(rng_uniform(r) - 0.5, exponent - 4) : 0);
    for (size_t first = 0; first < COUNT; first += BLOCK) {
        const size_t place = first + rng_below(r, GW_MIN(BLOCK, COUNT - first));
        const double size = ldexp(1 + 0.999 * rng_uniform(r), exponent);
        value_set(c->q.type, c->in, place, rng_below(r, 2) ? size : -size);
    }
}

static void check_spikes(const coder *c)
{
    const gw_dtype type = c->q.type;
    const double steps = ldexp(1, c->q.bits - 1) - 1;
    rng r = rng_seeded(3);

    if (c->q.bits < 4 || c->q.range > 0)
        return;
    for (int e = ilogb(smallest(type)); e <= ilogb(largest(type)); e++) {
        memset(c->residual, 0, c->bytes);
        draw_spiked(c, e, &r);
        round_trip(c);
        for (size_t first = 0; first < COUNT; first += BLOCK) {
            const size_t end = GW_MIN(first + BLOCK, COUNT);
            const double limit =
                0.52 * (values_largest(type, c->in, first, end - first) / steps) + smallest(type);
            for (size_t i = first; i < end; i++) {
                const double in = value_at(type, c->in, i);
                const double out = value_at(type, c->out, i);
                require(fabs(out - in) <= limit, c, i, "within half a step");
                require(in != 0 || out == 0, c, i, "zero");
            }
        }
    }
}

static void without_a_range_nothing_is_clipped_and_zeros_are_exact(void **state)
{
    (void)state;
    for_each_coder(check_spikes);
}

/* A residual saturates at the type's limit; short of that, nothing may be lost. */
static void check_conserved_step(const coder *c)
{
    const gw_dtype type = c->q.type;
    const double scale =
        fmax(values_largest(type, c->in, 0, COUNT), values_largest(type, c->residual, 0, COUNT));
    const double rounding = 16 * epsilon(type) * scale + 4 * smallest(type);
    double quarters[COUNT];

    for (size_t i = 0; i < COUNT; i++)
        quarters[i] = value_at(type, c->in, i) / 4 + value_at(type, c->residual, i) / 4;
    round_trip(c);
    for (size_t i = 0; i < COUNT; i++) {
        const double out = value_at(type, c->out, i);
        const double kept = value_at(type, c->residual, i);
        require(isfinite(out) && isfinite(kept), c, i, "finite");
        require(fabs(kept) == largest(type) || fabs(quarters[i] - out / 4 - kept / 4) <= rounding,
                c, i, "conserved");
    }
}

static void check_mixtures(const coder *c)
{
    const gw_dtype type = c->q.type;
    const double top = largest(type);
    const double extremes[] = {top, -top, top / 3, sqrt(top), 1, 0, -smallest(type), 1 / top};
    rng r = rng_seeded(2);

    for (size_t usual = 0; usual < LENGTH(extremes); usual++) {
        for (size_t rare = 0; rare < LENGTH(extremes); rare++) {
            memset(c->residual, 0, c->bytes);
            for (int step = 0; step < 4; step++) {
                for (size_t i = 0; i < COUNT; i++)
                    value_set(type, c->in, i, extremes[rng_below(&r, 20) == 0 ? rare : usual]);
                check_conserved_step(c);
            }
        }
    }
}

static void mixed_extremes_stay_finite_and_conserved(void **state)
{
    (void)state;
    for_each_coder(check_mixtures);
}

static void check_nonfinite(const coder *c)
{
    static const double strange[] = {NAN, INFINITY, -INFINITY};
    static const size_t places[] = {0, BLOCK - 1, BLOCK + 40, COUNT - 1};
    const gw_dtype type = c->q.type;
    double before[COUNT];

    for (size_t k = 0; k < LENGTH(strange) * LENGTH(places); k++) {
        const size_t place = places[k % LENGTH(places)];
        code_scaled(c, 0);
        for (size_t i = 0; i < COUNT; i++)
            before[i] = value_at(type, c->residual, i);
        value_set(type, c->in, place, strange[k / LENGTH(places)]);
        round_trip(c);
        for (size_t i = 0; i < COUNT; i++) {
            const double out = value_at(type, c->out, i);
            if (i / BLOCK == place / BLOCK)
                require(isnan(out) && value_at(type, c->residual, i) == before[i], c, i,
                        "NaN with its old residual");
            else
                require(isfinite(out), c, i, "finite");
        }
    }
}

static void nonfinite_values_spoil_their_block_and_no_residual(void **state)
{
    (void)state;
    for_each_coder(check_nonfinite);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_are_cntks),
        cmocka_unit_test(a_block_is_its_bounds_then_its_levels),
        cmocka_unit_test(zeros_stay_zeros),
        cmocka_unit_test(accuracy_is_the_same_at_every_scale),
        cmocka_unit_test(without_a_range_nothing_is_clipped_and_zeros_are_exact),
        cmocka_unit_test(mixed_extremes_stay_finite_and_conserved),
        cmocka_unit_test(nonfinite_values_spoil_their_block_and_no_residual),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
