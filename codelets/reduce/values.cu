/* The launchers that take plain arrays. */
#include "codelets/reduce/values.cuh"

#include "codelets/cuda/walk.cuh"

namespace gw
{
namespace
{

struct operands {
    gw_floats at[3];
};

gw_floats array_of(gw_dtype type, const void *data)
{
    return {type, const_cast<void *>(data)};
}

template <class real, class Step>
int record_pass(const gw_cuda_queue *on, size_t count, const operands &arrays, Step step)
{
    pass<real> p = {{}, on->report, steps::wrap<any<2>>(step), {}, Step::READ, Step::WRITTEN};
    access uses[3];

    for (int i = 0; i < 3; i++) {
        const gw_floats &array = arrays.at[i];
        const bool is_half = array.type == GW_F16 || array.type == GW_BF16;

        p.arrays[i] = array.data;
        p.types[i] = uint8_t(is_half ? array.type : GW_F32);
        uses[i] = values(array.data, count, is_half ? 2 : sizeof(real), Step::WRITTEN >> i & 1);
    }
    return record(on, plain::call_of(p), {nullptr, count}, {uses[0], uses[1], uses[2]});
}

template <class Step>
int take_step(const gw_cuda_queue *on, size_t count, const operands &arrays, Step step)
{
    return arrays.at[0].type == GW_F64 ? record_pass<double>(on, count, arrays, step)
                                       : record_pass<float>(on, count, arrays, step);
}

/* An op on groups takes no other op's items, so none of its accesses is by value. */
access whole(const void *at, size_t count, size_t size, bool writes)
{
    return {at, count * size, writes, false};
}

access of_groups(const float *at, size_t count, bool writes)
{
    return whole(at, gw_divide_up(count, GW_HALF_GROUP), sizeof *at, writes);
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

int copy(const gw_cuda_queue *on, void *to, const void *from, size_t bytes)
{
    const int size = bytes % 4 == 0 ? 4 : bytes % 2 == 0 ? 2 : 1;
    const size_t count = bytes / size;

    if (to == from)
        return cudaSuccess;
    return record(on, plain::call_of(copying{to, from, size}), {nullptr, count},
                  {values(to, count, size, WRITTEN), values(from, count, size, READ)});
}

int convert(const gw_cuda_queue *on, size_t count, gw_floats out, gw_floats in)
{
    return take_step(on, count, {{out, in}}, converting{});
}

int reduce(const gw_cuda_queue *on, gw_op op, size_t count, gw_floats a, gw_floats b,
           double divisor, gw_floats out)
{
    return take_step(on, count, {{out, a, b}}, reducing{{}, op, divisor});
}

int divide(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, double divisor)
{
    return take_step(on, count, {{{type, values}}}, dividing{{}, divisor});
}

int fill(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, double value)
{
    if (type != GW_BYTE)
        return take_step(on, count, {{{type, values}}}, filling{{}, value});
    const int error = flush(on);
    return error != cudaSuccess ? error : cudaMemsetAsync(values, int(value), count, on->stream);
}

int scale(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, double factor)
{
    return take_step(on, count, {{{type, values}}}, scaling{{}, factor});
}

int add(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, const void *addends,
        double factor)
{
    return take_step(on, count, {{{type, values}, array_of(type, addends)}}, adding{{}, factor});
}

int momentum(const gw_cuda_queue *on, gw_dtype type, size_t count, void *out, void *velocity,
             const void *in, double factor)
{
    return take_step(on, count, {{{type, out}, {type, velocity}, array_of(type, in)}},
                     accelerating{{}, factor});
}

int squares(const gw_cuda_queue *on, gw_dtype type, size_t count, const void *in,
            const void *decoded, const void *residual, gw_squares *sums)
{
    constexpr size_t LEAST_SHARE = 8 * TILE; /* values that are worth a CTA */
    const auto kernel = type == GW_F32 ? sum_squares<float> : sum_squares<double>;
    const size_t ctas = GW_MIN(count / LEAST_SHARE, size_t{SQUARES_CTAS});
    gw_squares *of_ctas = ctas > 1 ? static_cast<gw_squares *>(on->workspace) : sums;
    sequence s = {on->stream, flush(on)};

    s.then(kernel, GW_MAX(ctas, 1), TILE, count, in, decoded, residual, of_ctas);
    if (ctas > 1)
        s.then(sum_ctas, 1, TILE, ctas, of_ctas, sums);
    return s.error;
}

int inspect(const gw_cuda_queue *on, gw_dtype type, size_t count, const void *values)
{
    return take_step(on, count, {{array_of(type, values)}}, inspecting{});
}

int spoil(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values)
{
    return take_step(on, count, {{{type, values}}}, spoiling{});
}

int inspect_within(const gw_cuda_queue *on, gw_dtype type, size_t count, const void *values,
                   double limit)
{
    return take_step(on, count, {{array_of(type, values)}}, comparing{{}, limit});
}

int clamp(const gw_cuda_queue *on, gw_dtype type, size_t count, void *state, void *backup,
          double limit)
{
    return take_step(on, count, {{{type, state}, {type, backup}}}, clamping{{}, limit});
}

int unclamp(const gw_cuda_queue *on, gw_dtype type, size_t count, void *state, const void *backup,
            double limit)
{
    return take_step(on, count, {{{type, state}, array_of(type, backup)}}, unclamping{{}, limit});
}

int weighted_sum(const gw_cuda_queue *on, size_t count, gw_floats a, double factor_a, gw_floats b,
                 double factor_b, float *out)
{
    return take_step(on, count, {{{GW_F32, out}, a, b}}, weighing{{}, factor_a, factor_b});
}

int locate(const gw_cuda_queue *on, size_t count, float *places, const float *result,
           const float *carry)
{
    return record(on, plain::call_of(locating{places, result, carry}), {nullptr, count},
                  {of_groups(places, count, WRITTEN), whole(result, count, 4, READ),
                   whole(carry, count, 4, READ)});
}

int probe(const gw_cuda_queue *on, size_t count, float *places, const uint16_t *input)
{
    return record(on, plain::call_of(probing{places, input}), {nullptr, count},
                  {of_groups(places, count, WRITTEN), whole(input, count, 2, READ)});
}

int narrow_carrying(const gw_cuda_queue *on, size_t count, uint16_t *out, const float *result,
                    float *carry, const float *probes)
{
    return record(on, plain::call_of(narrowing{out, result, carry, probes}), {nullptr, count},
                  {whole(out, count, 2, WRITTEN), whole(result, count, 4, READ),
                   whole(carry, count, 4, WRITTEN), of_groups(probes, count, READ)});
}

} // namespace gw
