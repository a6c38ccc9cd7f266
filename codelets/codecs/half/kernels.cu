/* The codecs fp16 and bf16. A warp takes a group, which is a tile. */
#include "codelets/codecs/message.cuh"

namespace gw
{
namespace
{

constexpr int WARPS = 4;
static_assert(GW_HALF_GROUP == TILE);

template <gw_dtype wire, class real> struct group {
    static constexpr bool IS_SCALED = wire == GW_F16 || sizeof(real) == 8;
    size_t first, code_offset;
    int n;

    GW_DEVICE explicit group(const cta_work &my)
    {
        const size_t number = size_t{my.cta} * WARPS + warp();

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
__global__ void __launch_bounds__(WARPS *WARP)
    narrow_groups(GW_TABLE table, const real *in, real *residual, uint8_t *code)
{
    using S = scalar<real>;
    const group<wire, real> g(table.mine());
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
    residual = unless_null(residual, g.first + lane());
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
__global__ void __launch_bounds__(WARPS *WARP)
    widen_groups(GW_TABLE table, const uint8_t *code, gw_sink sink)
{
    const group<wire, real> g(table.mine());
    const uint16_t *halves = reinterpret_cast<const uint16_t *>(code + g.code_offset);

    if (g.n == 0)
        return;
    const real down = g.IS_SCALED ? ldexp(real(1), int(int16_t(*halves++))) : 1;
    pour_each<real>(scalar<real>::sink_from(&sink, g.first), g.n,
                    [&](int i) { return g.widen(halves[i]) * down; });
}

size_t ctas_of(size_t n)
{
    return gw_divide_up(n, WARPS * TILE);
}

template <class real> int encode(const encoding &job)
{
    const auto kernel =
        job.codec->id == GW_CODEC_FP16 ? narrow_groups<GW_F16, real> : narrow_groups<GW_BF16, real>;

    return for_tables(job.codec, job.count, ctas_of, [&](const piece_table &table) {
        return launch(job.on->stream, kernel, table.ctas(), WARPS * WARP, table,
                      static_cast<const real *>(job.in), static_cast<real *>(job.residual),
                      job.code);
    });
}

template <class real> int decode(const decoding &job)
{
    const auto kernel =
        job.codec->id == GW_CODEC_FP16 ? widen_groups<GW_F16, real> : widen_groups<GW_BF16, real>;

    return for_tables(job.codec, job.count, ctas_of, [&](const piece_table &table) {
        return launch(job.on->stream, kernel, table.ctas(), WARPS * WARP, table, job.code,
                      job.sink);
    });
}

} // namespace

const coders half_coders = {{encode<float>, decode<float>}, {encode<double>, decode<double>}};

} // namespace gw
