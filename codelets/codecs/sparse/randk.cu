/* Random-k's kernels. A thread moves the four kept values whose positions come of one draw. */
#include "codelets/codecs/sparse/common.cuh"

#include "codelets/codecs/draws.h"

namespace gw
{
namespace
{

constexpr int THREADS = 128;
constexpr int DRAWN = 4;

/* Calls visit(j, position) for the thread's kept values. */
template <class Visit>
GW_DEVICE void each_kept(const cta_work &my, gw_sparsifier s, gw_key of_message, Visit visit)
{
    const size_t quad = size_t{my.cta} * THREADS + threadIdx.x;
    const gw_key key = key_of(my, of_message);

    if (DRAWN * quad >= gw_sparse_kept(&s, my.count))
        return;
    s.step = key.step;
    s.stream = key.stream;
    const gw_randk_round round = gw_randk_round_of(&s, my.count);
    const philox4x64_ctr_t starts = gw_randk_starts(&round, quad);

    UNROLLED
    for (int k = 0; k < DRAWN; k++)
        if (const size_t j = DRAWN * quad + k; j < round.kept)
            visit(j, my.first + gw_randk_position(&round, j, starts.v[k]));
}

template <class real>
__global__ void __launch_bounds__(SPAN_THREADS)
    find_spoiled(GW_TABLE table, const real *in, int *spoiled)
{
    const cta_work my = table.mine();
    bool finite = true;

    span_tile(my).each<real>(in, nullptr, [&](int, real x, real) { finite &= isfinite(x); });
    if (!finite)
        spoiled[my.slot] = 1;
}

template <class real>
__global__ void __launch_bounds__(SPAN_THREADS)
    accumulate(GW_TABLE table, const int *spoiled, sparse_input<real> from)
{
    const cta_work my = table.mine();
    const span_tile tile(my);

    if (!spoiled[my.slot])
        tile.each<real>(from.in, from.residual, [&](int row, real a, real b) {
            from.residual[tile.index(row)] = from.value(a, b);
        });
}

template <class real>
__global__ void __launch_bounds__(THREADS)
    gather(GW_TABLE table, gw_sparsifier s, gw_key key, const int *spoiled, sparse_input<real> from,
           uint8_t *code)
{
    const cta_work my = table.mine();
    const auto rule = scalar<real>::randk_rule_of(&s, my.count);
    real *values = reinterpret_cast<real *>(code + my.code_offset);

    if (blockIdx.x == 0)
        put_key(code, key);
    each_kept(my, s, key, [&](size_t j, size_t i) {
        values[j] = spoiled[my.slot]
                        ? real(NAN)
                        : scalar<real>::randk_take(rule, from.in[i], unless_null(from.residual, i));
    });
}

template <class real>
__global__ void __launch_bounds__(THREADS)
    scatter(GW_TABLE table, gw_sparsifier s, const uint8_t *code, real *out)
{
    const cta_work my = table.mine();
    const real *values = reinterpret_cast<const real *>(code + my.code_offset);

    if (isnan(values[0]))
        spoil_piece(my, out);
    else
        each_kept(my, s, get_key(code), [&](size_t j, size_t i) { out[i] += values[j]; });
}

piece_table by_draws(const piece_table &table, const gw_sparsifier &s)
{
    return table.shared_out(
        [&](size_t n) { return gw_divide_up(gw_sparse_kept(&s, n), DRAWN * THREADS); });
}

size_t workspace(const gw_codec *, size_t)
{
    return piece_table::CAPACITY * sizeof(int);
}

template <class real> int encode(const encoding &job)
{
    gw_sparsifier sparsifier = sparsifier_of(job.codec);
    const sparse_input<real> from(job);
    int *spoiled = static_cast<int *>(job.on->workspace);

    sparsifier.unbiased = gw_randk_scales(job.codec, job.residual);
    return for_tables(job.codec, job.count, spans_of, [&](const piece_table &spans) {
        const piece_table draws = by_draws(spans, sparsifier);
        sequence s = {job.on->stream, flush(job.on)};

        s.clear(spoiled, spans.count * sizeof *spoiled);
        s.then(find_spoiled<real>, spans.ctas(), SPAN_THREADS, spans, from.in, spoiled);
        if (from.residual != nullptr)
            s.then(accumulate<real>, spans.ctas(), SPAN_THREADS, spans, spoiled, from);
        s.then(gather<real>, draws.ctas(), THREADS, draws, sparsifier, job.key, spoiled, from,
               job.code);
        return s.error;
    });
}

template <class real> int decode(const decoding &job)
{
    const gw_sparsifier sparsifier = sparsifier_of(job.codec);

    return for_tables(job.codec, job.count, spans_of, [&](const piece_table &spans) {
        const piece_table draws = by_draws(spans, sparsifier);
        sequence s = {job.on->stream, flush(job.on)};

        fill_sink<real>(s, job, spans, nullptr, [&] {
            s.then(scatter<real>, draws.ctas(), THREADS, draws, sparsifier, job.code,
                   static_cast<real *>(job.sink.out));
        });
        return s.error;
    });
}

} // namespace

const coders randk_coders = {
    {encode<float>, decode<float>}, {encode<double>, decode<double>}, workspace};

} // namespace gw
