/*
 * The magnitude of each piece's k-th largest value, by radix selection.
 *
 * A round counts, by their next digit, the magnitudes that start with the digits found so far, and
 * then picks the digit that holds the k-th. Nothing returns to the host in between.
 */
#ifndef GW_CODELETS_CODECS_SPARSE_TOPK_SELECT_CUH
#define GW_CODELETS_CODECS_SPARSE_TOPK_SELECT_CUH

#include "codelets/codecs/sparse/common.cuh"

#include <cub/block/block_scan.cuh>

namespace gw
{

using tally = unsigned long long; /* as atomicAdd() takes it */

template <class Value>
using cta_scan = cub::BlockScan<Value, SPAN_THREADS, cub::BLOCK_SCAN_WARP_SCANS>;

/* The sum of the values of the threads before this one, and of all. Needs a barrier before reuse.
 */
template <class Value> GW_DEVICE Value sum_before(Value mine, Value &total)
{
    __shared__ typename cta_scan<Value>::TempStorage storage;
    Value before;

    cta_scan<Value>(storage).ExclusiveSum(mine, before, total);
    return before;
}

constexpr int DIGIT_BITS = 11;
constexpr int BINS = 1 << DIGIT_BITS;

/* Of one piece. It starts as zeros. */
struct selection {
    tally bins[BINS];
    uint64_t threshold; /* the digits found so far, in their places */
    tally above;        /* how many magnitudes start with larger ones */
    int spoiled;        /* an input is not finite */
};

/* The bits of a magnitude from `low` up to `high`. */
struct digit {
    int low, high;
};

template <class real>
__global__ void __launch_bounds__(SPAN_THREADS)
    count_digits(GW_TABLE table, sparse_input<real> from, digit d, selection *selections)
{
    using bits = typename scalar<real>::bits_type;
    __shared__ unsigned bins[BINS];
    const cta_work my = table.mine();
    selection &state = selections[my.slot];
    const bits found = bits(state.threshold);
    bool finite = true;

    for (int i = int(threadIdx.x); i < BINS; i += SPAN_THREADS)
        bins[i] = 0;
    __syncthreads();
    span_tile(my).each<real>(from.in, from.residual, [&](int, real a, real b) {
        const bits rest = magnitude_bits(from.value(a, b)) ^ found;
        if (rest >> d.high == 0)
            atomicAdd(&bins[rest >> d.low], 1U);
        finite &= isfinite(a);
    });
    if (!finite)
        state.spoiled = 1;
    __syncthreads();
    for (int i = int(threadIdx.x); i < BINS; i += SPAN_THREADS)
        if (bins[i] > 0)
            atomicAdd(&state.bins[i], tally{bins[i]});
}

/* A CTA for each piece. Its threads take the bins from the highest down, and leave them empty. */
static __global__ void __launch_bounds__(SPAN_THREADS)
    pick_digit(GW_TABLE table, gw_sparsifier s, digit d, selection *selections)
{
    constexpr int EACH = BINS / SPAN_THREADS;
    selection &state = selections[blockIdx.x];
    const tally kept = gw_sparse_kept(&s, table.pieces[blockIdx.x].count);
    const int highest = BINS - 1 - EACH * int(threadIdx.x);
    tally above = state.above;
    tally bins[EACH], sum = 0, total;

    UNROLLED
    for (int k = 0; k < EACH; k++) {
        sum += bins[k] = state.bins[highest - k];
        state.bins[highest - k] = 0;
    }
    __syncthreads(); /* All have read `above`. */
    above += sum_before(sum, total);
    UNROLLED
    for (int k = 0; k < EACH; above += bins[k++]) {
        if (above < kept && above + bins[k] >= kept) {
            state.threshold |= uint64_t(highest - k) << d.low;
            state.above = above;
        }
    }
}

template <class real>
void select(sequence &s, const piece_table &spans, const gw_sparsifier &sparsifier,
            const sparse_input<real> &from, selection *selections)
{
    s.clear(selections, spans.count * sizeof *selections);
    for (int high = 8 * sizeof(real) - 1; high > 0; high -= DIGIT_BITS) {
        const digit d = {GW_MAX(high - DIGIT_BITS, 0), high};
        s.then(count_digits<real>, spans.ctas(), SPAN_THREADS, spans, from, d, selections);
        s.then(pick_digit, spans.count, SPAN_THREADS, spans, sparsifier, d, selections);
    }
}

} // namespace gw

#endif
