/* Reductions, conversions and the passes of values.h. */
#include "codelets/reduce/values.cuh"

#include "codelets/reduce/pass.cuh"

namespace gw
{
namespace
{

struct converting : step<SECOND, FIRST> {
    GW_DEVICE bool operator()(float &out, float in, float) const
    {
        out = in;
        return true;
    }
};

struct reducing : step<SECOND | THIRD, FIRST> {
    gw_op op;
    double divisor;

    template <class real> GW_DEVICE bool operator()(real &out, real a, real b) const
    {
        out = scalar<real>::combine(op, a, b);
        if (divisor != 1)
            out /= real(divisor);
        return true;
    }
};

struct dividing : step<FIRST, FIRST> {
    double divisor;

    template <class real> GW_DEVICE bool operator()(real &value, real, real) const
    {
        value /= real(divisor);
        return true;
    }
};

struct filling : step<0, FIRST> {
    double with;

    template <class real> GW_DEVICE bool operator()(real &value, real, real) const
    {
        value = real(with);
        return true;
    }
};

struct scaling : step<FIRST, FIRST> {
    double factor;

    template <class real> GW_DEVICE bool operator()(real &value, real, real) const
    {
        value = real(value * factor);
        return true;
    }
};

struct adding : step<FIRST | SECOND, FIRST> {
    double factor;

    template <class real> GW_DEVICE bool operator()(real &value, real addend, real) const
    {
        value = addend != 0 ? value + addend * real(factor) : value;
        return addend != 0;
    }
};

struct accelerating : step<SECOND | THIRD, FIRST | SECOND> {
    double factor;

    template <class real> GW_DEVICE bool operator()(real &out, real &velocity, real in) const
    {
        out = real(factor) * velocity + in;
        velocity = isfinite(out) ? out : velocity;
        return true;
    }
};

struct inspecting : step<FIRST, 0> {
    int *report;

    template <class real> GW_DEVICE bool operator()(real value, real, real) const
    {
        return !isfinite(value);
    }
};

struct spoiling : step<FIRST, FIRST> {
    template <class real> GW_DEVICE bool operator()(real &value, real, real) const
    {
        const bool is_infinite = isinf(value);
        value = is_infinite ? real(NAN) : value;
        return is_infinite;
    }
};

struct comparing : step<FIRST, 0> {
    int *report;
    double limit;

    template <class real> GW_DEVICE bool operator()(real value, real, real) const
    {
        return !(fabs(value) <= real(limit));
    }
};

template <class real> GW_DEVICE real clamped(real value, real limit)
{
    return fabs(value) > limit ? copysign(limit, value) : value;
}

struct clamping : step<FIRST, FIRST | SECOND> {
    double limit;

    template <class real> GW_DEVICE bool operator()(real &state, real &backup, real) const
    {
        backup = state;
        state = clamped(state, real(limit));
        return true;
    }
};

struct unclamping : step<FIRST | SECOND, FIRST> {
    double limit;

    template <class real> GW_DEVICE bool operator()(real &state, real backup, real) const
    {
        const bool is_beyond = fabs(backup) > real(limit);
        if (is_beyond)
            state = scalar<real>::saturate(state + (backup - clamped(backup, real(limit))));
        return is_beyond;
    }
};

struct weighing : step<SECOND | THIRD, FIRST> {
    double factor_a, factor_b;

    GW_DEVICE bool operator()(float &out, float a, float b) const
    {
        out = factor_a == 1 && factor_b == 1 ? a + b : float(a * factor_a) + float(b * factor_b);
        return true;
    }
};

gw_floats array_of(gw_dtype type, const void *data)
{
    return {type, const_cast<void *>(data)};
}

template <class Step>
int pass_reals(const gw_cuda_queue *on, size_t count, const operands &arrays, Step step)
{
    return arrays.at[0].type == GW_F64 ? launch_pass<plain_arrays<double>>(on, count, arrays, step)
                                       : launch_pass<plain_arrays<float>>(on, count, arrays, step);
}

template <class Step>
int pass_any(const gw_cuda_queue *on, size_t count, const operands &arrays, Step step)
{
    for (const gw_floats &array : arrays.at)
        if (array.type == GW_F16 || array.type == GW_BF16)
            return launch_pass<mixed_arrays>(on, count, arrays, step);
    return pass_reals(on, count, arrays, step);
}

/* Stores the sum over a CTA of TILE threads. */
GW_DEVICE void put_sum(gw_squares mine, gw_squares *sum)
{
    __shared__ gw_squares of_warps[WARP];
    const auto folded = [](gw_squares s) -> gw_squares {
        return {fold<WARP>(s.in), fold<WARP>(s.coded), fold<WARP>(s.lost)};
    };

    mine = folded(mine);
    if (lane() == 0)
        of_warps[warp()] = mine;
    __syncthreads();
    if (warp() == 0)
        mine = folded(of_warps[lane()]);
    if (threadIdx.x == 0)
        *sum = mine;
}

template <class real>
__global__ void __launch_bounds__(TILE)
    sum_squares(size_t count, const void *in, const void *decoded, const void *residual,
                gw_squares *of_ctas)
{
    const auto at = [](const void *values, size_t i) -> double {
        return static_cast<const real *>(values)[i];
    };
    gw_squares sums = {};

    for (size_t i = blockIdx.x * TILE + threadIdx.x; i < count; i += gridDim.x * TILE) {
        const double lost = residual != nullptr ? at(residual, i) : at(in, i) - at(decoded, i);
        const double coded = at(decoded, i) + lost;
        sums.in += at(in, i) * at(in, i);
        sums.coded += coded * coded;
        sums.lost += lost * lost;
    }
    put_sum(sums, &of_ctas[blockIdx.x]);
}

/* A launch rather than atomic additions, whose order would change from run to run. */
__global__ void __launch_bounds__(TILE)
    sum_ctas(size_t ctas, const gw_squares *of_ctas, gw_squares *sums)
{
    static_assert(SQUARES_CTAS <= TILE);
    put_sum(threadIdx.x < ctas ? of_ctas[threadIdx.x] : gw_squares{}, sums);
}

} // namespace

int convert(const gw_cuda_queue *on, size_t count, gw_floats out, gw_floats in)
{
    return launch_pass<mixed_arrays>(on, count, {{out, in}}, converting{});
}

int reduce(const gw_cuda_queue *on, gw_op op, size_t count, gw_floats a, gw_floats b,
           double divisor, gw_floats out)
{
    return pass_any(on, count, {{out, a, b}}, reducing{{}, op, divisor});
}

int divide(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, double divisor)
{
    return pass_any(on, count, {{{type, values}}}, dividing{{}, divisor});
}

int fill(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, double value)
{
    if (type == GW_BYTE)
        return cudaMemsetAsync(values, int(value), count, on->stream);
    return pass_any(on, count, {{{type, values}}}, filling{{}, value});
}

int scale(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, double factor)
{
    return pass_any(on, count, {{{type, values}}}, scaling{{}, factor});
}

int add(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, const void *addends,
        double factor)
{
    return pass_any(on, count, {{{type, values}, array_of(type, addends)}}, adding{{}, factor});
}

int momentum(const gw_cuda_queue *on, gw_dtype type, size_t count, void *out, void *velocity,
             const void *in, double factor)
{
    return pass_reals(on, count, {{{type, out}, {type, velocity}, array_of(type, in)}},
                      accelerating{{}, factor});
}

int squares(const gw_cuda_queue *on, gw_dtype type, size_t count, const void *in,
            const void *decoded, const void *residual, gw_squares *sums)
{
    constexpr size_t LEAST_SHARE = 8 * TILE; /* values that are worth a CTA */
    const auto kernel = type == GW_F32 ? sum_squares<float> : sum_squares<double>;
    const size_t ctas = GW_MIN(count / LEAST_SHARE, size_t{SQUARES_CTAS});

    if (ctas <= 1)
        return launch(on->stream, kernel, 1, TILE, count, in, decoded, residual, sums);

    gw_squares *of_ctas = static_cast<gw_squares *>(on->workspace);
    sequence s = {on->stream};

    s.then(kernel, ctas, TILE, count, in, decoded, residual, of_ctas);
    s.then(sum_ctas, 1, TILE, ctas, of_ctas, sums);
    return s.error;
}

int inspect(const gw_cuda_queue *on, gw_dtype type, size_t count, const void *values)
{
    return pass_any(on, count, {{array_of(type, values)}}, inspecting{{}, on->report});
}

int spoil(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values)
{
    return pass_any(on, count, {{{type, values}}}, spoiling{});
}

int inspect_within(const gw_cuda_queue *on, gw_dtype type, size_t count, const void *values,
                   double limit)
{
    return pass_any(on, count, {{array_of(type, values)}}, comparing{{}, on->report, limit});
}

int clamp(const gw_cuda_queue *on, gw_dtype type, size_t count, void *state, void *backup,
          double limit)
{
    return pass_reals(on, count, {{{type, state}, {type, backup}}}, clamping{{}, limit});
}

int unclamp(const gw_cuda_queue *on, gw_dtype type, size_t count, void *state, const void *backup,
            double limit)
{
    return pass_reals(on, count, {{{type, state}, array_of(type, backup)}}, unclamping{{}, limit});
}

int weighted_sum(const gw_cuda_queue *on, size_t count, gw_floats a, double factor_a, gw_floats b,
                 double factor_b, float *out)
{
    return launch_pass<mixed_arrays>(on, count, {{{GW_F32, out}, a, b}},
                                     weighing{{}, factor_a, factor_b});
}

} // namespace gw
