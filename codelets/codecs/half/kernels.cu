/* The codecs fp16 and bf16. A warp takes a group, which is a tile. */
#include "codelets/cuda/walk.cuh"

namespace gw
{
namespace
{

static_assert(GW_HALF_GROUP == TILE);

template <gw_dtype wire, class real> struct group {
    static constexpr bool IS_SCALED = wire == GW_F16 || sizeof(real) == 8;
    size_t first, code_offset;
    int n;

    GW_DEVICE explicit group(const item &my)
    {
        const size_t number = my.number * WARPS + warp();

        first = my.first + number * TILE;
        code_offset = my.code_offset + number * (TILE + IS_SCALED) * sizeof(uint16_t);
        n = share(my.count, number * TILE, TILE);
    }

    static GW_DEVICE uint16_t narrow(float x)
    {
        return wire == GW_F16 ? gw_f16_narrow(x) : gw_bf16_narrow(x);
    }

    static GW_DEVICE real widen(uint16_t half)
    {
        return wire == GW_F16 ? gw_f16_widen(half) : gw_bf16_widen(half);
    }
};

template <class real> GW_DEVICE real largest_finite(const real (&x)[ROWS])
{
    real largest = 0;

    UNROLLED
    for (int r = 0; r < ROWS; r++)
        largest = isfinite(x[r]) ? fmax(largest, fabs(x[r])) : largest;
    UNROLLED
    for (int by = WARP / 2; by > 0; by /= 2)
        largest = fmax(largest, __shfl_xor_sync(ALL, largest, by));
    return largest;
}

template <gw_dtype wire, class real>
GW_DEVICE void narrow_group(const item &my, const real *in, real *residual, uint8_t *code)
{
    using S = scalar<real>;
    const group<wire, real> g(my);
    uint16_t *halves = reinterpret_cast<uint16_t *>(code + g.code_offset);
    real x[ROWS];

    if (g.n == 0)
        return;
    load_columns(x, in + g.first, g.n);
    if (residual != nullptr) {
        real lost[ROWS];
        load_columns(lost, residual + g.first, g.n);
        UNROLLED
        for (int r = 0; r < ROWS; r++)
            x[r] = isfinite(x[r] + lost[r]) ? x[r] + lost[r] : x[r];
    }
    const real largest = largest_finite(x);
    const int exponent = g.IS_SCALED ? S::half_exponent(largest) : 0;
    const real down = ldexp(real(1), exponent);
    const real up = 1 / down;
    const bool is_huge = largest > S::most / 2;

    if (g.IS_SCALED && lane() == 0)
        halves[0] = uint16_t(exponent);
    halves += g.IS_SCALED + lane();
    residual = global<real>(unless_null(residual, g.first + lane()));
    UNROLLED
    for (int r = 0; r < ROWS; r++) {
        const float scaled = float(x[r] * up);
        const uint16_t half = g.narrow(is_huge ? S::half_limited(wire, scaled) : scaled);
        const bool exists = WARP * r < g.n - lane();

        if (exists)
            halves[WARP * r] = half;
        if (residual != nullptr && exists && isfinite(x[r]))
            residual[WARP * r] = x[r] - g.widen(half) * down;
    }
}

template <gw_dtype wire, class real>
GW_DEVICE void widen_group(const item &my, const uint8_t *code, gw_sink sink)
{
    const group<wire, real> g(my);
    const uint16_t *halves = reinterpret_cast<const uint16_t *>(code + g.code_offset);

    if (g.n == 0)
        return;
    const real down = g.IS_SCALED ? ldexp(real(1), int(int16_t(*halves++))) : 1;
    pour_each<real>(scalar<real>::sink_from(&sink, g.first), g.n,
                    [&](int i) { return g.widen(halves[i]) * down; });
}

template <gw_dtype wire, class real> struct ops {
    struct encoder {
        const void *in;
        void *residual;
        uint8_t *code;

        GW_DEVICE void operator()(const item &my) const
        {
            narrow_group<wire>(my, global<real>(in), global<real>(residual), global<uint8_t>(code));
        }
    };

    struct decoder {
        const uint8_t *code;
        gw_sink sink;

        GW_DEVICE void operator()(const item &my) const
        {
            widen_group<wire, real>(my, global<uint8_t>(code), sink);
        }
    };

    using all = family<WARPS, 16 / sizeof(real), encoder, decoder>;

    static int record(const encoding &job)
    {
        return job.by<real>(all::call_of(encoder{job.in, job.residual, job.code}), WARPS * TILE);
    }

    static int record(const decoding &job)
    {
        return job.by<real>(all::call_of(decoder{job.code, job.sink}), WARPS * TILE);
    }
};

template <class real, class Job> int code(const Job &job)
{
    return job.codec->id == GW_CODEC_FP16 ? ops<GW_F16, real>::record(job)
                                          : ops<GW_BF16, real>::record(job);
}

} // namespace

const coders half_coders = {{code<float>, code<float>}, {code<double>, code<double>}};

} // namespace gw
