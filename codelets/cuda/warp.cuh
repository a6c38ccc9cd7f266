/*
 * What a warp does with a tile: 1,024 values, as 32 rows of 32.
 *
 * A lane holds a column in its registers. A row is then one coalesced access at any alignment, and
 * a lane's running sum is one of those that the CPU's kernels keep.
 */
#ifndef GW_CODELETS_CUDA_WARP_CUH
#define GW_CODELETS_CUDA_WARP_CUH

#include "codelets/cuda/launch.cuh"

#include "codelets/simd/arithmetic.h"

namespace gw
{
template <class real> struct scalar;
}

#define KERNELS "codelets/cuda/scalar.inc"
#include "codelets/simd/for_each_type.inc"
#undef real
#undef T

namespace gw
{

constexpr int WARP = 32;
constexpr int ROWS = 32;
constexpr int TILE = WARP * ROWS;
constexpr unsigned ALL = ~0U;

GW_DEVICE int lane()
{
    return int(threadIdx.x % WARP);
}

GW_DEVICE int warp()
{
    return int(threadIdx.x / WARP);
}

GW_DEVICE int warps()
{
    return int(blockDim.x / WARP);
}

/* How many of `count` values are among the `most` from `first` on. */
GW_DEVICE int share(size_t count, size_t first, int most)
{
    return first < count ? int(GW_MIN(count - first, size_t(most))) : 0;
}

/* A pointer that an op holds. The compiler must be told that it is not into shared memory. */
template <class Value> GW_DEVICE Value *global(const void *pointer)
{
#ifdef __CUDA_ARCH__
    __builtin_assume(__isGlobal(pointer));
#endif
    return static_cast<Value *>(const_cast<void *>(pointer));
}

/* Once for the warp, since each store to a report crosses the bus. */
GW_DEVICE void report_if(bool found, int *report)
{
    if (__any_sync(ALL, found) && lane() == 0)
        *report = 1;
}

template <class To, class From> GW_DEVICE To bit_cast(From from)
{
    To to;
    static_assert(sizeof to == sizeof from);
    memcpy(&to, &from, sizeof to);
    return to;
}

/* Orders as magnitudes do, with infinity and NaN above all others. */
template <class real> GW_DEVICE auto magnitude_bits(real x)
{
    return bit_cast<typename scalar<real>::bits_type>(x) << 1 >> 1;
}

/* Values that one instruction loads or stores. */
template <class Value, int length> struct alignas(GW_MIN(length * sizeof(Value), 16)) pack {
    Value at[length];
};

GW_ANYWHERE bool is_aligned(const void *pointer, size_t bytes)
{
    return uintptr_t(pointer) % bytes == 0;
}

/* Zeros stand for the values from `n` on. */
template <class Value, int rows>
GW_DEVICE void load_columns(Value (&x)[rows], const Value *from, int n)
{
    from += lane();
    n -= lane();
    UNROLLED
    for (int r = 0; r < rows; r++)
        x[r] = WARP * r < n ? from[WARP * r] : 0;
}

/* The sum of the first `lanes` lanes, folded in halves, in each of them. */
template <int lanes, class real> GW_DEVICE real fold(real sum)
{
    UNROLLED
    for (int half = lanes / 2; half > 0; half /= 2)
        sum += __shfl_xor_sync(ALL, sum, half);
    return sum;
}

/* Bit j of lane i becomes bit i of lane j. It does the work of 32 ballots in five shuffles. */
GW_DEVICE uint32_t transpose_bits(uint32_t word)
{
    uint32_t low = 0xffff;
    int me = lane();

    /* Or its masks are worked out when the kernel starts, and hold registers from then on. */
    asm volatile("" : "+r"(me));
    UNROLLED
    for (int by = WARP / 2; by > 0; by /= 2, low ^= low << by) {
        const uint32_t other = __shfl_xor_sync(ALL, word, by);
        const uint32_t kept = me & by ? ~low : low;
        const uint32_t turned = __funnelshift_l(other, other, me & by ? WARP - by : by);
        word = (word & kept) | (turned & ~kept);
    }
    return word;
}

/* Sinks. The values that a lane pours at once are enough to hide the latency of its base. */

constexpr int POURED = 8;

/*
 * Delivers x[k] as value first + (k / run * WARP + lane) * run + k % run, if that is below `n`.
 * Runs of several values need a sink that is aligned for them, and ignore `n`.
 */
template <int run, class real, int length>
GW_DEVICE void pour(const gw_sink &sink, int first, int n, real (&x)[length])
{
    using runs = pack<real, run>;
    const real divisor = real(sink.divisor);

    first += lane() * run;
    n -= first;
    if (sink.base != nullptr) {
        const runs *from = reinterpret_cast<const runs *>(global<real>(sink.base) + first);
        runs base[length / run];

        UNROLLED
        for (int k = 0; k < length / run; k++)
            base[k] = run > 1 || WARP * k < n ? from[WARP * k] : runs{};
        UNROLLED
        for (int k = 0; k < length; k++)
            x[k] = base[k / run].at[k % run] + x[k];
        if (divisor != 1) {
            UNROLLED
            for (int k = 0; k < length; k++)
                x[k] /= divisor;
        }
    }

    runs *to = reinterpret_cast<runs *>(global<real>(sink.out) + first);
    UNROLLED
    for (int k = 0; k < length / run; k++) {
        runs values;
        UNROLLED
        for (int i = 0; i < run; i++)
            values.at[i] = x[k * run + i];
        if (run > 1 || WARP * k < n)
            to[WARP * k] = values;
    }
}

/* Delivers value(i) for each i below `n`, which is at most a tile. */
template <class real, class Value> GW_DEVICE void pour_each(const gw_sink &sink, int n, Value value)
{
#pragma unroll 1
    for (int first = 0; first < n; first += WARP * POURED) {
        real x[POURED];
        UNROLLED
        for (int k = 0; k < POURED; k++)
            x[k] = value(GW_MIN(first + WARP * k + lane(), n - 1));
        pour<1>(sink, first, n, x);
    }
}

} // namespace gw

#endif
