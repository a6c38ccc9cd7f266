/*
 * One pass over up to three arrays, value by value. They may coincide.
 *
 * A thread takes four values of each: side by side in one access where the arrays are aligned for
 * that, and else a CTA's width apart, which is coalesced too.
 */
#ifndef GW_CODELETS_REDUCE_PASS_CUH
#define GW_CODELETS_REDUCE_PASS_CUH

#include "codelets/cuda/warp.cuh"

namespace gw
{

constexpr int PASS_THREADS = 256;
constexpr int QUAD = 4;

/* Where a thread's values are. */
struct quad {
    size_t first; /* of its CTA */
    int n;        /* its CTA's values */
    bool packed;

    template <class Value> GW_DEVICE pack<Value, QUAD> load(const void *array) const
    {
        const Value *values = static_cast<const Value *>(array) + first;
        pack<Value, QUAD> x;

        if (packed)
            return reinterpret_cast<const pack<Value, QUAD> *>(values)[threadIdx.x];
        UNROLLED
        for (int k = 0, i = int(threadIdx.x); k < QUAD; k++, i += PASS_THREADS)
            x.at[k] = i < n ? values[i] : 0;
        return x;
    }

    template <class Value> GW_DEVICE void store(void *array, const pack<Value, QUAD> &x) const
    {
        Value *values = static_cast<Value *>(array) + first;

        if (packed) {
            reinterpret_cast<pack<Value, QUAD> *>(values)[threadIdx.x] = x;
            return;
        }
        UNROLLED
        for (int k = 0, i = int(threadIdx.x); k < QUAD; k++, i += PASS_THREADS)
            if (i < n)
                values[i] = x.at[k];
    }
};

/* Arrays that are all of the type that is computed in. */
template <class Real> struct plain_arrays {
    using real = Real;

    static GW_DEVICE pack<real, QUAD> load(const quad &q, gw_floats array)
    {
        return q.load<real>(array.data);
    }

    static GW_DEVICE void store(const quad &q, gw_floats array, const pack<real, QUAD> &x)
    {
        q.store(array.data, x);
    }
};

/* Arrays of f32, f16 and bf16. */
struct mixed_arrays {
    using real = float;

    static GW_DEVICE pack<float, QUAD> load(const quad &q, gw_floats array)
    {
        if (array.type == GW_F32)
            return q.load<float>(array.data);

        const auto halves = q.load<uint16_t>(array.data);
        const auto widened = [&](auto widen) {
            const uint16_t *h = halves.at;
            return pack<float, QUAD>{{widen(h[0]), widen(h[1]), widen(h[2]), widen(h[3])}};
        };
        return array.type == GW_F16 ? widened(gw_f16_widen) : widened(gw_bf16_widen);
    }

    static GW_DEVICE void store(const quad &q, gw_floats array, const pack<float, QUAD> &x)
    {
        const auto narrowed = [&](auto narrow) {
            const float *v = x.at;
            return pack<uint16_t, QUAD>{{narrow(v[0]), narrow(v[1]), narrow(v[2]), narrow(v[3])}};
        };

        if (array.type == GW_F32)
            q.store(array.data, x);
        else
            q.store(array.data,
                    array.type == GW_F16 ? narrowed(gw_f16_narrow) : narrowed(gw_bf16_narrow));
    }
};

enum operand : unsigned {
    FIRST = 1,
    SECOND = 2,
    THIRD = 4
};

/* A step is called with a value of each array. It returns whether its results need storing, or,
 * if it writes no array, whether it has a finding for its `report`. */
template <unsigned read, unsigned written> struct step {
    static constexpr unsigned READ = read, WRITTEN = written;
};

struct operands {
    gw_floats at[3];
};

template <class Arrays, class Step>
__global__ void __launch_bounds__(PASS_THREADS)
    pass(size_t count, operands arrays, bool aligned, Step step)
{
    const size_t first = size_t{blockIdx.x} * PASS_THREADS * QUAD;
    const int n = share(count, first, PASS_THREADS * QUAD);
    const quad q = {first, n, aligned && n == PASS_THREADS * QUAD};
    pack<typename Arrays::real, QUAD> x[3] = {};
    bool changed = false;

    UNROLLED
    for (int i = 0; i < 3; i++)
        if (Step::READ >> i & 1)
            x[i] = Arrays::load(q, arrays.at[i]);
    UNROLLED
    for (int k = 0; k < QUAD; k++)
        changed |= step(x[0].at[k], x[1].at[k], x[2].at[k]);
    UNROLLED
    for (int i = 0; i < 3; i++)
        if (Step::WRITTEN >> i & 1 && changed)
            Arrays::store(q, arrays.at[i], x[i]);

    /* Once for the CTA, since each store to a report crosses the bus. */
    if constexpr (Step::WRITTEN == 0)
        if (__syncthreads_or(changed) && threadIdx.x == 0)
            *step.report = 1;
}

template <class Arrays, class Step>
int launch_pass(const gw_cuda_queue *on, size_t count, const operands &arrays, Step step)
{
    bool aligned = true;

    for (const gw_floats &array : arrays.at)
        aligned &= is_aligned(array.data, array.type == GW_F32 || array.type == GW_F64 ? 16 : 8);
    return launch(on->stream, pass<Arrays, Step>, gw_divide_up(count, PASS_THREADS * QUAD),
                  PASS_THREADS, count, arrays, aligned, step);
}

} // namespace gw

#endif
