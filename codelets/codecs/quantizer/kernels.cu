/* The block quantizer's kernels. A warp codes a block, and decodes a tile of one. */
#include "codelets/codecs/message.cuh"
#include "codelets/codecs/quantizer/encode.cuh"
#include "codelets/codecs/quantizer/idle_rows.cuh"

namespace gw
{
namespace
{

constexpr int WARPS = 4;

template <block_rule rule, class real>
__global__ void __launch_bounds__(WARPS *WARP, 24 / sizeof(real))
    quantize(GW_TABLE table, gw_quantizer q, const real *in, real *residual, uint8_t *code)
{
    const cta_work my = table.mine();
    const size_t block = size_t{my.cta} * WARPS + warp();
    const size_t first = my.first + block * q.block;
    const int n = share(my.count, block * q.block, int(q.block));

    /* What the compiler can then fold. */
    q.type = scalar<real>::type;
    q.bits = is_one_bit(rule) ? 1 : GW_MAX(q.bits, 2);
    q.mean_threshold = rule == RULE_MEAN;

    code += my.code_offset + block * gw_block_bytes(&q, q.block);
    if (n > 0)
        block_encoder<rule, real>{{}, q, code}.encode(in + first, unless_null(residual, first), n);
}

/* A whole tile of one bit a value, in accesses of 128 bits. */
template <class real>
GW_DEVICE void unpack_bits(const gw_sink &sink, uint32_t word, real zero, real one)
{
    constexpr int RUN = 16 / sizeof(real);

    UNROLLED
    for (int first = 0; first < TILE; first += WARP * POURED) {
        real x[POURED];
        UNROLLED
        for (int k = 0; k < POURED; k += RUN) {
            const int i = first + WARP * k + RUN * lane();
            const uint32_t bits = __shfl_sync(ALL, word, i / 32) >> i % 32;
            UNROLLED
            for (int j = 0; j < RUN; j++)
                x[k + j] = bits >> j & 1 ? one : zero;
        }
        pour<RUN>(sink, first, TILE, x);
    }
}

template <bool one_bit, class real>
__global__ void __launch_bounds__(WARPS *WARP, 32 / sizeof(real))
    unquantize(GW_TABLE table, gw_quantizer q, const uint8_t *code, gw_sink sink)
{
    using S = scalar<real>;
    const cta_work my = table.mine();
    const unsigned tiles = unsigned(gw_divide_up(q.block, TILE));
    const size_t unit = size_t{my.cta} * WARPS + warp();
    const size_t block = tiles == 1 ? unit : unit / tiles;
    const int skipped = int(unit - block * tiles) * TILE;
    const int n = share(share(my.count, block * q.block, int(q.block)), skipped, TILE);

    if (n == 0)
        return;
    q.type = S::type;
    q.bits = one_bit ? 1 : q.bits;

    const uint32_t *marks = my.rows.columns > 0 ? marks_of(q, my, code) : nullptr;
    const position start = position::of(my.rows, block * q.block + skipped);
    const auto pour_unless_idle = [&](auto value) {
        pour_each<real>(sink, n, [&](unsigned i) {
            const real x = value(i);
            return marks != nullptr && is_marked(marks, start.after(i).row) ? 0 : x;
        });
    };
    code += my.code_offset + block * gw_block_bytes(&q, q.block);
    sink = S::sink_from(&sink, my.first + block * q.block + skipped);

    const real *header = reinterpret_cast<const real *>(code);
    const uint32_t *words = reinterpret_cast<const uint32_t *>(header + 2) + skipped / 32 * q.bits;
    const uint32_t word = one_bit && 32 * lane() < n ? words[lane()] : 0;
    const auto decoder = S::decoder_of(&q, {header[0], header[1]});

    if constexpr (one_bit) {
        const real zero = S::decode(&decoder, 0), one = S::decode(&decoder, 1);
        if (n == TILE && marks == nullptr && is_aligned(sink.out, 16) && is_aligned(sink.base, 16))
            unpack_bits(sink, word, zero, one);
        else
            pour_unless_idle(
                [&](int i) { return __shfl_sync(ALL, word, i / 32) >> i % 32 & 1 ? one : zero; });
    } else if (q.bits == 8 * sizeof(real)) {
        const bool spoiled = isnan(header[0]);
        pour_unless_idle(
            [&](int i) { return spoiled ? real(NAN) : reinterpret_cast<const real *>(words)[i]; });
    } else {
        pour_unless_idle([&](unsigned i) {
            const unsigned at = i * q.bits;
            return S::decode(&decoder, words[at / 32] >> at % 32 & ALL >> (32 - q.bits));
        });
    }
}

template <class real> int encode(const encoding &job)
{
    const gw_quantizer q = job.codec->quantizer;
    const real *in = static_cast<const real *>(job.in);
    real *residual = static_cast<real *>(job.residual);
    const block_rule rule = rule_of(&q);
    const auto kernel = rule == RULE_ZERO   ? quantize<RULE_ZERO, real>
                        : rule == RULE_MEAN ? quantize<RULE_MEAN, real>
                        : rule == RULE_RMS  ? quantize<RULE_RMS, real>
                                            : quantize<RULE_PEAK, real>;

    return for_tables(
        job.codec, job.count, [&](size_t n) { return gw_divide_up(n, q.block * WARPS); },
        [&](const piece_table &table) {
            const piece_table words = by_marks(table, q.type);
            sequence s = {job.on->stream};

            s.then(mark_idle_rows<real>, words.ctas(), WARP, words, q, in, residual, job.code);
            s.then(kernel, table.ctas(), WARPS * WARP, table, q, in, residual, job.code);
            if (residual != nullptr)
                s.then(clear_idle_rows<real>, words.ctas(), WARP, words, q, job.code, residual);
            return s.error;
        });
}

template <class real> int decode(const decoding &job)
{
    const gw_quantizer q = job.codec->quantizer;
    const auto kernel = q.bits == 1 ? unquantize<true, real> : unquantize<false, real>;
    const auto ctas_of = [&](size_t n) {
        const size_t whole = n / q.block * gw_divide_up(q.block, TILE);
        return gw_divide_up(whole + gw_divide_up(n % q.block, TILE), WARPS);
    };

    return for_tables(job.codec, job.count, ctas_of, [&](const piece_table &table) {
        return launch(job.on->stream, kernel, table.ctas(), WARPS * WARP, table, q, job.code,
                      job.sink);
    });
}

} // namespace

const coders quantizer_coders = {{encode<float>, decode<float>}, {encode<double>, decode<double>}};

} // namespace gw
