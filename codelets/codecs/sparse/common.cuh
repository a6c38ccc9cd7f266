/* What top-k and random-k share: how they read their input, and how they fill a sink. */
#ifndef GW_CODELETS_CODECS_SPARSE_COMMON_CUH
#define GW_CODELETS_CODECS_SPARSE_COMMON_CUH

#include "codelets/codecs/sparse/pieces.cuh"

namespace gw
{

/* In a pass over all values, a CTA takes a span of them: a tile for each warp. */
constexpr int SPAN_THREADS = 256;
constexpr int SPAN = SPAN_THREADS * ROWS;

GW_ANYWHERE size_t spans_of(size_t count)
{
    return gw_divide_up(count, SPAN);
}

inline gw_sparsifier sparsifier_of(const gw_codec *codec)
{
    return {codec->type, codec->ratio, codec->seed, 0, 0, false, codec->least_kept};
}

/* A warp's tile of its CTA's span. */
struct span_tile {
    size_t skipped; /* values of the piece */
    size_t first;   /* among the message's */
    int n;

    GW_DEVICE explicit span_tile(const cta_work &my)
        : skipped(size_t{my.cta} * SPAN + warp() * TILE), first(my.first + skipped),
          n(share(my.count, skipped, TILE))
    {
    }

    GW_DEVICE bool has(int row) const
    {
        return WARP * row < n - lane();
    }

    GW_DEVICE size_t index(int row) const
    {
        return first + lane() + WARP * row;
    }

    /* Calls visit(row, a[i], b[i]) for the lane's values. A null `b` gives zeros. */
    template <class real, class Visit>
    GW_DEVICE void each(const real *a, const real *b, Visit visit) const
    {
#pragma unroll 1
        for (int row = 0; has(row); row += POURED) {
            real x[POURED], y[POURED];
            load_columns(x, a + first + WARP * row, n - WARP * row);
            load_columns(y, (b != nullptr ? b : a) + first + WARP * row,
                         b != nullptr ? n - WARP * row : 0);
            UNROLLED
            for (int k = 0; k < POURED; k++)
                if (has(row + k))
                    visit(row + k, x[k], y[k]);
        }
    }
};

template <class real> struct sparse_input {
    const real *in;
    real *residual;

    explicit sparse_input(const encoding &job)
        : in(static_cast<const real *>(job.in)), residual(static_cast<real *>(job.residual))
    {
    }

    /* What is coded of an input and its residual. */
    GW_DEVICE real value(real a, real b) const
    {
        return residual != nullptr ? scalar<real>::saturate(a + b) : a;
    }
};

/* Gives the sink what the kept values are added to. `refused` marks pieces to leave, or is null. */
template <class real>
__global__ void __launch_bounds__(SPAN_THREADS)
    open_sink(GW_TABLE table, const int *refused, gw_sink sink)
{
    const cta_work my = table.mine();
    const span_tile tile(my);
    const real *base = static_cast<const real *>(sink.base);
    real *out = static_cast<real *>(sink.out);

    if (refused != nullptr && refused[my.slot])
        return;
    if (base == nullptr) {
        for (int row = 0; tile.has(row); row++)
            out[tile.index(row)] = 0;
    } else {
        tile.each<real>(base, nullptr, [&](int row, real x, real) { out[tile.index(row)] = x; });
    }
}

/* A piece whose first kept value is NaN decodes to NaN throughout. This is rare, so the few CTAs
 * that would add its values write that instead. */
template <class real> GW_DEVICE void spoil_piece(const cta_work &my, real *out)
{
    const size_t threads = size_t{my.ctas} * blockDim.x;

    for (size_t i = size_t{my.cta} * blockDim.x + threadIdx.x; i < my.count; i += threads)
        out[my.first + i] = NAN;
}

template <class real>
__global__ void __launch_bounds__(SPAN_THREADS)
    close_sink(GW_TABLE table, const int *refused, real *out, real divisor)
{
    const cta_work my = table.mine();
    const span_tile tile(my);

    if (refused == nullptr || !refused[my.slot])
        tile.each<real>(out, nullptr,
                        [&](int row, real x, real) { out[tile.index(row)] = x / divisor; });
}

/* Queues a decoding, in which add_kept() queues the sum of the kept values and `sink.out`. */
template <class real, class Add>
void fill_sink(sequence &s, const decoding &job, const piece_table &spans, const int *refused,
               Add add_kept)
{
    if (job.sink.base != job.sink.out)
        s.then(open_sink<real>, spans.ctas(), SPAN_THREADS, spans, refused, job.sink);
    add_kept();
    if (job.sink.base != nullptr && job.sink.divisor != 1)
        s.then(close_sink<real>, spans.ctas(), SPAN_THREADS, spans, refused,
               static_cast<real *>(job.sink.out), real(job.sink.divisor));
}

} // namespace gw

#endif
