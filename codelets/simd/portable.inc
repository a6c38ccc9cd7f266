/*
 * The reference kernels for one type. They also serve the vector kernels for the rare blocks:
 *  - a block with NaN or infinity has NaN bounds, decodes to NaN, and keeps its old residual;
 *  - a huge block is coded scaled by DOWN, and says so by swapping its bounds;
 *  - a tiny block is measured scaled by UP, and decoded so if its step could be subnormal.
 */
#include "codelets/simd/arithmetic.inc"

#include "codelets/codecs/levels.h"
#include "codelets/codecs/quantizer/scalar.inc"
#include "codelets/reduce/finite.inc"

typedef struct {
    const real *in;
    real *residual;
    size_t n;
    real scale;
} T(block);

/* (in + residual) * scale, in the order that cannot overflow. */
static real T(value_at)(const T(block) * block, size_t i)
{
    if (block->residual == NULL)
        return block->in[i] * block->scale;
    if (block->scale < 1)
        return block->in[i] * block->scale + block->residual[i] * block->scale;
    return (block->in[i] + block->residual[i]) * block->scale;
}

INLINE real T(sum)(const T(block) * block, sum_term term, real mean)
{
    const size_t whole = block->n - block->n % GROUP;
    real lanes[SUM_LANES] = {0};

    for (size_t i = 0; i < whole; i++)
        lanes[i % SUM_LANES] += T(term_of)(term, T(value_at)(block, i), mean);
    real sum = T(fold)(lanes);
    for (size_t i = whole; i < block->n; i++)
        sum += T(term_of)(term, T(value_at)(block, i), mean);
    return sum;
}

static T(sums) T(measure)(const T(block) * block, block_rule rule)
{
    T(sums) sums = {0};

    if (rule == RULE_RMS) {
        sums.first = T(sum)(block, TERM_SQUARE, 0);
    } else if (rule == RULE_PEAK) {
        for (size_t i = 0; i < block->n; i++)
            sums.first = T(combine)(GW_OP_MAX, sums.first, fabs(T(value_at)(block, i)));
    } else if (rule == RULE_MEAN) {
        sums.first = T(sum)(block, TERM_VALUE, 0);
        sums.second = T(sum)(block, TERM_DISTANCE, sums.first / (real)block->n);
    } else {
        sums.first = T(sum)(block, TERM_NEGATIVE, 0);
        sums.second = T(sum)(block, TERM_NOT_NEGATIVE, 0);
        for (size_t i = 0; i < block->n; i++)
            sums.below += T(value_at)(block, i) < 0;
    }
    return sums;
}

static void T(put_levels)(const gw_quantizer *q, const T(block) * block, T(bounds) header,
                          uint8_t *levels)
{
    const bool huge = block->scale < 1;
    const T(decoder) decoder = T(decoder_of)(q, header);
    const T(grid) grid = T(encoder_of)(q, header, block->scale);

    for (size_t i = 0; i < block->n; i++) {
        const real v = T(value_at)(block, i);
        const uint32_t level = T(level_of)(&grid, q->bits, v);
        const real decoded = T(decode)(&decoder, level);

        gw_put_level(levels, q->bits, i, level);
        if (block->residual != NULL && huge)
            block->residual[i] = T(saturate)((v - decoded * DOWN) * UP);
        else if (block->residual != NULL)
            block->residual[i] = (block->in[i] + block->residual[i]) - decoded;
    }
}

/* At the type's own width, values pass unchanged. */
static void T(put_values)(const T(block) * block, uint8_t *levels)
{
    for (size_t i = 0; i < block->n; i++) {
        real v = block->in[i];
        if (block->residual != NULL) {
            v += block->residual[i];
            block->residual[i] = 0;
        }
        T(put_wire_value)(levels, i, v);
    }
}

static void T(quantize_block)(const gw_quantizer *q, T(block) block, uint8_t *code)
{
    const block_rule rule = rule_of(q);
    T(sums) sums = T(measure)(&block, rule);

    memset(code, 0, gw_block_bytes(q, block.n));
    if (!T(is_ordinary)(rule, sums)) {
        if (!T(all_finite)(block.n, block.in)) {
            memcpy(code, &(T(bounds)){NAN, NAN}, HEADER_BYTES);
            return;
        }
        block.scale = T(rare_scale)(rule, sums);
        sums = T(measure)(&block, rule);
    }

    const T(bounds) header = T(header_of)(q, rule, sums, block.n, block.scale);
    memcpy(code, &header, HEADER_BYTES);

    if (q->bits == 8 * sizeof(real))
        T(put_values)(&block, code + HEADER_BYTES);
    else
        T(put_levels)(q, &block, header, code + HEADER_BYTES);
}

static void T(unquantize_block)(const gw_quantizer *q, size_t n, const uint8_t *code, gw_sink sink)
{
    const uint8_t *levels = code + HEADER_BYTES;
    T(bounds) header;

    memcpy(&header, code, HEADER_BYTES);
    const T(decoder) decoder = T(decoder_of)(q, header);

    for (size_t i = 0; i < n; i++) {
        real x;
        if (isnan(header.lo))
            x = NAN;
        else if (q->bits == 8 * sizeof(real))
            x = T(wire_value)(levels, i);
        else
            x = T(decode)(&decoder, gw_get_level(levels, q->bits, i));
        T(deliver)(&sink, i, x);
    }
}

static void T(quantize)(const gw_quantizer *q, size_t count, const void *in, void *residual,
                        void *code)
{
    uint8_t *at = code;
    for (size_t first = 0; first < count; first += q->block, at += gw_block_bytes(q, q->block)) {
        const T(block) block = {
            .in = (const real *)in + first,
            .residual = residual != NULL ? (real *)residual + first : NULL,
            .n = GW_MIN(q->block, count - first),
            .scale = 1,
        };
        T(quantize_block)(q, block, at);
    }
}

static void T(unquantize)(const gw_quantizer *q, size_t count, const void *code,
                          const gw_sink *sink)
{
    const uint8_t *at = code;
    for (size_t first = 0; first < count; first += q->block, at += gw_block_bytes(q, q->block))
        T(unquantize_block)(q, GW_MIN(q->block, count - first), at, T(sink_from)(sink, first));
}

static void T(reduce)(gw_op op, size_t count, const void *a, const void *b, double divisor,
                      void *out)
{
    for (size_t i = 0; i < count; i++)
        ((real *)out)[i] =
            T(combine)(op, ((const real *)a)[i], ((const real *)b)[i]) / (real)divisor;
}

static void T(pour)(size_t count, const void *values, const gw_sink *sink)
{
    for (size_t i = 0; i < count; i++)
        T(deliver)(sink, i, ((const real *)values)[i]);
}

static void T(divide)(size_t count, double divisor, void *values)
{
    for (size_t i = 0; i < count; i++)
        ((real *)values)[i] /= (real)divisor;
}

#include "codelets/codecs/drive/portable.inc"
#include "codelets/codecs/sparse/kernels.inc"

static void T(mark_groups)(size_t n, const real *in, real *residual, bool store, real_mask least,
                           uint8_t *marks)
{
    T(mark_values)(0, n, in, residual, store, least, marks);
}

#include "codelets/simd/kernels.inc"
