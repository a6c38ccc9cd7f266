/*
 * The block quantizer's encoder: a warp codes a block.
 *
 * A block of the default size is read once and held in registers. Any other, and a rare one, is
 * read once for each sum and once more for its levels, which the caches serve.
 */
#ifndef GW_CODELETS_CODECS_QUANTIZER_ENCODE_CUH
#define GW_CODELETS_CODECS_QUANTIZER_ENCODE_CUH

#include "codelets/cuda/warp.cuh"

namespace gw
{

template <class real> struct held_block {
    static constexpr int n = TILE;
    real x[ROWS];

    template <class Visit> GW_DEVICE void each_row(Visit visit) const
    {
        UNROLLED
        for (int r = 0; r < ROWS; r++)
            visit(x[r]);
    }

    template <class Visit> GW_DEVICE void each_of_rest(Visit) const
    {
    }

    GW_DEVICE bool is_zero() const
    {
        bool zero = true;
        each_row([&](real v) { zero &= v == 0; });
        return __all_sync(ALL, zero);
    }
};

template <class real> struct stored_block {
    static constexpr int BATCH = 4; /* rows whose loads are in flight together */
    const real *in;
    real *residual;
    int n;
    real scale;

    /* (a + b) * scale, in the order that cannot overflow. */
    GW_DEVICE real value(real a, real b) const
    {
        return scale < 1 ? a * scale + b * scale : (a + b) * scale;
    }

    /* Adding -0 changes no value, not even a zero. */
    GW_DEVICE real residual_at(int i) const
    {
        return residual != nullptr ? residual[i] : -real(0);
    }

    /* Calls visit(row, input, residual) for the first rows. Zeros follow the block. */
    template <class Visit> GW_DEVICE void walk(int rows, Visit visit) const
    {
#pragma unroll 1
        for (int row = 0; row < rows; row += BATCH) {
            real a[BATCH], b[BATCH];
            UNROLLED
            for (int k = 0; k < BATCH; k++) {
                const int i = WARP * (row + k) + lane();
                a[k] = i < n ? in[i] : 0;
                b[k] = i < n ? residual_at(i) : 0;
            }
            UNROLLED
            for (int k = 0; k < BATCH; k++)
                if (row + k < rows)
                    visit(row + k, a[k], b[k]);
        }
    }

    template <class Visit> GW_DEVICE void each_row(Visit visit) const
    {
        walk(n / WARP, [&](int, real a, real b) { visit(value(a, b)); });
    }

    /* Every lane visits each value after the last whole row. */
    template <class Visit> GW_DEVICE void each_of_rest(Visit visit) const
    {
        const int i = n - n % WARP + lane();
        const real mine = i < n ? value(in[i], residual_at(i)) : 0;
#pragma unroll 1
        for (int from = 0; from < n % WARP; from++)
            visit(__shfl_sync(ALL, mine, from));
    }

    GW_DEVICE bool is_finite() const
    {
        bool finite = true;
#pragma unroll 1
        for (int i = lane(); i < n; i += WARP)
            finite &= isfinite(in[i]);
        return __all_sync(ALL, finite);
    }
};

/* A sum of the shape that arithmetic.inc prescribes. */
template <class real> struct shaped_sum {
    real sum = 0;

    GW_DEVICE void add_row(real term)
    {
        sum += term;
        if constexpr (SUM_LANES < WARP)
            sum += __shfl_xor_sync(ALL, term, SUM_LANES);
    }

    GW_DEVICE void end_rows()
    {
        sum = fold<SUM_LANES>(sum);
        if constexpr (SUM_LANES < WARP)
            sum = __shfl_sync(ALL, sum, 0);
    }
};

template <block_rule rule, class real> struct block_encoder : scalar<real> {
    using S = scalar<real>;
    using sums = typename S::sums;
    using bounds = typename S::bounds;
    static constexpr bool one_bit = rule == RULE_ZERO || rule == RULE_MEAN;

    gw_quantizer q;
    uint8_t *code;

    template <class Block>
    static GW_DEVICE real sum_of(const Block &block, sum_term term, real mean)
    {
        shaped_sum<real> total;
        block.each_row([&](real v) { total.add_row(S::term_of(term, v, mean)); });
        total.end_rows();
        block.each_of_rest([&](real v) { total.sum += S::term_of(term, v, mean); });
        return total.sum;
    }

    template <class Block> static GW_DEVICE sums sums_by_sign(const Block &block)
    {
        shaped_sum<real> low, high;
        unsigned below = 0;

        block.each_row([&](real v) {
            low.add_row(S::term_of(TERM_NEGATIVE, v, 0));
            high.add_row(S::term_of(TERM_NOT_NEGATIVE, v, 0));
            below += v < 0;
        });
        low.end_rows();
        high.end_rows();
        below = fold<WARP>(below);
        block.each_of_rest([&](real v) {
            low.sum += S::term_of(TERM_NEGATIVE, v, 0);
            high.sum += S::term_of(TERM_NOT_NEGATIVE, v, 0);
            below += v < 0;
        });
        return {low.sum, high.sum, below};
    }

    template <class Block> static GW_DEVICE real peak_of(const Block &block)
    {
        real peak = 0;
        const auto include = [&](real v) { peak = S::combine(GW_OP_MAX, peak, fabs(v)); };

        block.each_row(include);
        block.each_of_rest(include);
        UNROLLED
        for (int by = WARP / 2; by > 0; by /= 2)
            include(__shfl_xor_sync(ALL, peak, by));
        return peak;
    }

    template <class Block> static GW_DEVICE sums measure(const Block &block)
    {
        if constexpr (rule == RULE_RMS) {
            return {sum_of(block, TERM_SQUARE, 0), 0, 0};
        } else if constexpr (rule == RULE_PEAK) {
            return {peak_of(block), 0, 0};
        } else if constexpr (rule == RULE_MEAN) {
            const real sum = sum_of(block, TERM_VALUE, 0);
            return {sum, sum_of(block, TERM_DISTANCE, sum / real(block.n)), 0};
        } else {
            return sums_by_sign(block);
        }
    }

    GW_DEVICE uint32_t *words() const
    {
        return reinterpret_cast<uint32_t *>(code + HEADER_BYTES);
    }

    GW_DEVICE void put_header(bounds header) const
    {
        if (lane() < 2)
            reinterpret_cast<real *>(code)[lane()] = lane() == 0 ? header.lo : header.hi;
    }

    /* Packs a row of levels into its words, and stores those before word `end`. */
    GW_DEVICE void put_row(int row, uint32_t level, int end) const
    {
        const int at = lane() * q.bits;
        const int index = row * q.bits + at / 32;
        uint32_t word = level << at % 32;

        if constexpr (!one_bit) {
#pragma unroll 1
            for (int by = 1; by * q.bits < 32; by *= 2)
                word |= __shfl_xor_sync(ALL, word, by);
        } else {
            word = __ballot_sync(ALL, level);
        }
        if (at % 32 == 0 && index < end)
            words()[index] = word;
    }

    /* False, with nothing written, if the block is a rare one. */
    GW_DEVICE bool encode_tile(const real *in, real *residual) const
    {
        held_block<real> block;

        load_columns(block.x, in, TILE);
        if (residual != nullptr) {
            residual += lane();
            UNROLLED
            for (int r = 0; r < ROWS; r++)
                block.x[r] += residual[WARP * r];
        }
        const sums measured = measure(block);
        const bounds header = S::bounds_of(&q, rule, measured, TILE);
        /* Zeros look like a tiny block, but no scale would change their code. */
        const bool ordinary = S::is_ordinary(rule, measured) || (!one_bit && block.is_zero());
        if (!ordinary || S::is_tiny(q.bits, header))
            return false;

        const auto grid = S::grid_of(&q, q.bits, header);
        const real zero = S::value_of(&grid, 0), one = S::value_of(&grid, 1);
        uint32_t column = 0;

        put_header(header);
        UNROLLED
        for (int r = 0; r < ROWS; r++) {
            const uint32_t level = S::level_of(&grid, q.bits, block.x[r]);
            if constexpr (!one_bit)
                put_row(r, level, INT32_MAX);
            else
                column |= level << r;
            if (residual != nullptr)
                residual[WARP * r] = block.x[r] - (!one_bit ? S::value_of(&grid, level)
                                                   : level  ? one
                                                            : zero);
        }
        if constexpr (one_bit)
            words()[lane()] = transpose_bits(column);
        return true;
    }

    GW_DEVICE void put_levels(const stored_block<real> &block, bounds header, int end) const
    {
        const auto decoder = S::decoder_of(&q, header);
        const auto grid = S::encoder_of(&q, header, block.scale);

        block.walk((end + q.bits - 1) / q.bits, [&](int row, real a, real b) {
            const int i = WARP * row + lane();
            const real v = block.value(a, b);
            const uint32_t level = i < block.n ? S::level_of(&grid, q.bits, v) : 0;
            const real decoded = S::decode(&decoder, level);

            put_row(row, level, end);
            if (block.residual != nullptr && i < block.n)
                block.residual[i] = block.scale < 1 ? S::saturate((v - decoded * S::down) * S::up)
                                                    : (a + b) - decoded;
        });
    }

    /* At the type's own width, values pass unchanged. */
    GW_DEVICE void put_values(const stored_block<real> &block) const
    {
        block.walk((block.n + WARP - 1) / WARP, [&](int row, real a, real b) {
            const int i = WARP * row + lane();
            if (i < block.n)
                reinterpret_cast<real *>(words())[i] = a + b;
            if (i < block.n && block.residual != nullptr)
                block.residual[i] = 0;
        });
    }

    GW_DEVICE void encode(const real *in, real *residual, int n) const
    {
        const bool unchanged = q.bits == 8 * sizeof(real);
        if (n == TILE && !unchanged && encode_tile(in, residual))
            return;

        const int end = int((gw_block_bytes(&q, n) - HEADER_BYTES) / sizeof(uint32_t));
        stored_block<real> block = {in, residual, n, 1};
        sums measured;

#pragma unroll 1
        for (;; block.scale = S::rare_scale(rule, measured)) {
            measured = measure(block);
            if (block.scale != 1 || S::is_ordinary(rule, measured))
                break;
            if (!block.is_finite()) {
                put_header({NAN, NAN});
#pragma unroll 1
                for (int i = lane(); i < end; i += WARP)
                    words()[i] = 0;
                return;
            }
        }
        const bounds header = S::header_of(&q, rule, measured, n, block.scale);
        put_header(header);
        if (unchanged)
            put_values(block);
        else
            put_levels(block, header, end);
    }
};

} // namespace gw

#endif
