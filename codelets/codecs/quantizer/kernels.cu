/* The block quantizer's ops. A warp takes a block. */
#include "codelets/codecs/quantizer/encode.cuh"
#include "codelets/codecs/quantizer/idle_rows.cuh"
#include "codelets/cuda/walk.cuh"

namespace gw
{
namespace
{

/* The same quantizer, with what the compiler can then fold. */
template <block_rule rule, class real> GW_DEVICE gw_quantizer known(gw_quantizer q)
{
    q.type = scalar<real>::type;
    q.bits = is_one_bit(rule) ? 1 : GW_MAX(q.bits, 2);
    q.mean_threshold = rule == RULE_MEAN;
    return q;
}

template <block_rule rule, class real> struct quantizing {
    gw_quantizer options;
    const real *in;
    real *residual;
    uint8_t *code;

    GW_DEVICE void operator()(const item &my) const
    {
        const gw_quantizer q = known<rule, real>(options);
        const size_t block = my.number * WARPS + warp();
        const size_t first = my.first + block * q.block;
        const int n = share(my.count, block * q.block, int(q.block));
        uint8_t *its = global<uint8_t>(code) + my.code_offset + block * gw_block_bytes(&q, q.block);

        if (n > 0)
            block_encoder<rule, real>{{}, q, its}.encode(
                global<real>(in) + first, global<real>(unless_null(residual, first)), n);
    }
};

/* A whole tile of one bit a value, in accesses of 128 bits. */
template <class real>
GW_DEVICE void unpack_bits(const gw_sink &sink, uint32_t word, real zero, real one)
{
    constexpr int RUN = 16 / sizeof(real), HELD = 4 * RUN;

    UNROLLED
    for (int first = 0; first < TILE; first += WARP * HELD) {
        real x[HELD];
        UNROLLED
        for (int k = 0; k < HELD; k += RUN) {
            const int i = first + WARP * k + RUN * lane();
            const uint32_t bits = __shfl_sync(ALL, word, i / 32) >> i % 32;
            UNROLLED
            for (int j = 0; j < RUN; j++)
                x[k + j] = bits >> j & 1 ? one : zero;
        }
        pour<RUN>(sink, first, TILE, x);
    }
}

template <block_rule rule, class real> struct unquantizing {
    using S = scalar<real>;

    gw_quantizer options;
    const uint8_t *code;
    gw_sink of_message;

    /* The `n` values from `first` of the piece, which are from `skipped` of their block. */
    GW_DEVICE void decode_tile(const item &my, const gw_quantizer &q, const real *header,
                               size_t first, int skipped, int n) const
    {
        constexpr bool one_bit = rule == RULE_ZERO || rule == RULE_MEAN;
        const uint32_t *words = global<uint32_t>(header + 2) + size_t(skipped) / 32 * q.bits;
        const uint32_t word = one_bit && 32 * lane() < n ? words[lane()] : 0;
        const typename S::bounds bounds = {header[0], header[1]};

        const gw_sink sink = S::sink_from(&of_message, my.first + first);
        const position start = position::of(my.rows, first);
        const uint32_t *marks = my.rows.columns > 0 ? marks_of(q, my, code) : nullptr;
        if (marks != nullptr && !has_marks(marks, start, n))
            marks = nullptr;

        const auto decoder = S::decoder_of(&q, bounds);
        const auto pour_unless_idle = [&](auto value) {
            pour_each<real>(sink, n, [&](unsigned i) {
                const real x = value(i);
                return marks != nullptr && is_marked(marks, start.after(i).row) ? 0 : x;
            });
        };

        if constexpr (one_bit) {
            const real zero = S::decode(&decoder, 0), one = S::decode(&decoder, 1);
            if (n == TILE && marks == nullptr && is_aligned(sink.out, 16) &&
                is_aligned(sink.base, 16))
                unpack_bits(sink, word, zero, one);
            else
                pour_unless_idle([&](int i) {
                    return __shfl_sync(ALL, word, i / 32) >> i % 32 & 1 ? one : zero;
                });
        } else if (q.bits == 8 * sizeof(real)) {
            pour_unless_idle([&](int i) {
                return isnan(bounds.lo) ? real(NAN) : reinterpret_cast<const real *>(words)[i];
            });
        } else {
            pour_unless_idle([&](unsigned i) {
                const unsigned at = i * q.bits;
                return S::decode(&decoder, words[at / 32] >> at % 32 & ALL >> (32 - q.bits));
            });
        }
    }

    GW_DEVICE void operator()(const item &my) const
    {
        const gw_quantizer q = known<rule, real>(options);
        const size_t block = my.number * WARPS + warp();
        const int n = share(my.count, block * q.block, int(q.block));
        const real *header =
            global<real>(code + my.code_offset + block * gw_block_bytes(&q, q.block));

#pragma unroll 1
        for (int skipped = 0; skipped < n; skipped += TILE)
            decode_tile(my, q, header, block * q.block + skipped, skipped,
                        GW_MIN(n - skipped, TILE));
    }
};

template <block_rule rule, class real> struct ops {
    using encoder = quantizing<rule, real>;
    using decoder = unquantizing<rule, real>;
    using all = family<WARPS, 24 / sizeof(real), encoder, decoder, marking<real>, clearing<real>>;

    static int record(const encoding &job)
    {
        const gw_quantizer q = job.codec->quantizer;
        const real *in = static_cast<const real *>(job.in);
        real *residual = static_cast<real *>(job.residual);
        const size_t bytes = job.count * sizeof(real);
        const cover marks = {job.codec, job.count, 0, mark_items};

        if (const int error =
                gw::record(job.on, all::call_of(marking<real>{q, in, residual, job.code}), marks,
                           {{in, bytes, READ}, {residual, bytes, READ}, job.its_code(WRITTEN)}))
            return error;
        const int error =
            job.by<real>(all::call_of(encoder{q, in, residual, job.code}), WARPS * q.block);
        if (error != cudaSuccess || residual == nullptr)
            return error;
        return gw::record(job.on, all::call_of(clearing<real>{q, job.code, residual}), marks,
                          {job.its_code(READ), {residual, bytes, WRITTEN}});
    }

    static int record(const decoding &job)
    {
        const gw_quantizer q = job.codec->quantizer;
        return job.by<real>(all::call_of(decoder{q, job.code, job.sink}), WARPS * q.block);
    }
};

template <class real, class Job> int code(const Job &job)
{
    switch (rule_of(&job.codec->quantizer)) {
    case RULE_ZERO:
        return ops<RULE_ZERO, real>::record(job);
    case RULE_MEAN:
        return ops<RULE_MEAN, real>::record(job);
    case RULE_RMS:
        return ops<RULE_RMS, real>::record(job);
    default:
        return ops<RULE_PEAK, real>::record(job);
    }
}

} // namespace

const coders quantizer_coders = {{code<float>, code<float>}, {code<double>, code<double>}};

} // namespace gw
