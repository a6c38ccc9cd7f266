/*
 * What nvcc gives a .cu file, for a C++ compiler. Such a file must launch with cudaLaunchKernel()
 * rather than <<< >>>, and have no dynamic shared memory.
 */
#ifndef GW_TESTS_CODELETS_CUDA_SHIM_CUDA_RUNTIME_H
#define GW_TESTS_CODELETS_CUDA_SHIM_CUDA_RUNTIME_H

#include "tests/codelets/cuda/shim/threads.h"

#include <math.h>
#include <string.h>
#include <tuple>

#undef __shared__
#undef __launch_bounds__
#undef __grid_constant__
#define __shared__ static /* one block runs at a time */
#define __launch_bounds__(...)
#define __grid_constant__

namespace shim
{

template <class... Parameters, size_t... i>
auto bound(void (*kernel)(Parameters...), void **arguments, std::index_sequence<i...>)
{
    static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's parameters are too large");
    return [kernel, copies = std::make_tuple(*static_cast<Parameters *>(arguments[i])...)] {
        std::apply(kernel, copies);
    };
}

template <class Value> Value shuffle(unsigned mask, Value value, int from, place at)
{
    uint64_t bits = 0;

    static_assert(sizeof value <= sizeof bits);
    if ((mask >> from & 1) == 0)
        fault("a shuffle reads a lane that is not in its mask", at);
    memcpy(&bits, &value, sizeof value);
    memcpy(&value, meet_warp(mask, bits, at) + from, sizeof value);
    return value;
}

template <class Combine> unsigned reduce(unsigned mask, unsigned value, place at, Combine combine)
{
    const uint64_t *given = meet_warp(mask, value, at);
    unsigned result = 0;

    for (int i = 0; i < 32; i++)
        if (mask >> i & 1)
            result = combine(result, static_cast<unsigned>(given[i]));
    return result;
}

template <class Value> Value exchange(Value *at, Value value)
{
    std::swap(*at, value);
    return value;
}

template <class Value> using same = std::common_type_t<Value>;

} // namespace shim

template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes = 0, cudaStream_t stream = nullptr)
{
    if (shared_bytes > 0)
        return cudaErrorNotSupported;
    return shim::queue_grid(
        stream, grid, block,
        shim::bound(kernel, arguments, std::index_sequence_for<Parameters...>()));
}

/* Barriers and votes */

#define SHIM_HERE shim::place at = {__builtin_FILE(), __builtin_LINE()}

inline void __syncthreads(SHIM_HERE)
{
    shim::meet_block(false, at);
}

inline int __syncthreads_or(int vote, SHIM_HERE)
{
    return shim::meet_block(vote != 0, at) > 0;
}

inline void __syncwarp(unsigned mask = ~0U, SHIM_HERE)
{
    shim::meet_warp(mask, 0, at);
}

inline unsigned __ballot_sync(unsigned mask, int vote, SHIM_HERE)
{
    return shim::reduce(mask, vote != 0 ? 1U << shim::lane() : 0, at, std::bit_or<unsigned>());
}

inline int __any_sync(unsigned mask, int vote, SHIM_HERE)
{
    return __ballot_sync(mask, vote, at) != 0;
}

inline int __all_sync(unsigned mask, int vote, SHIM_HERE)
{
    return __ballot_sync(mask, vote, at) == mask;
}

inline unsigned __reduce_add_sync(unsigned mask, unsigned value, SHIM_HERE)
{
    return shim::reduce(mask, value, at, std::plus<unsigned>());
}

/* Shuffles, of the whole warp's width */

template <class Value> Value __shfl_sync(unsigned mask, Value value, int from, SHIM_HERE)
{
    return shim::shuffle(mask, value, from & 31, at);
}

template <class Value> Value __shfl_xor_sync(unsigned mask, Value value, int flip, SHIM_HERE)
{
    return shim::shuffle(mask, value, (shim::lane() ^ flip) & 31, at);
}

template <class Value> Value __shfl_down_sync(unsigned mask, Value value, int by, SHIM_HERE)
{
    return shim::shuffle(mask, value, shim::lane() + (shim::lane() + by < 32 ? by : 0), at);
}

template <class Value> Value __shfl_up_sync(unsigned mask, Value value, int by, SHIM_HERE)
{
    return shim::shuffle(mask, value, shim::lane() - (shim::lane() >= by ? by : 0), at);
}

/* Atomics. A fiber is never interrupted in one. */

template <class Value> Value atomicAdd(Value *at, shim::same<Value> value)
{
    return shim::exchange<Value>(at, *at + value);
}

template <class Value> Value atomicSub(Value *at, shim::same<Value> value)
{
    return shim::exchange<Value>(at, *at - value);
}

template <class Value> Value atomicOr(Value *at, shim::same<Value> value)
{
    return shim::exchange<Value>(at, *at | value);
}

template <class Value> Value atomicMin(Value *at, shim::same<Value> value)
{
    return shim::exchange(at, std::min(*at, value));
}

template <class Value> Value atomicMax(Value *at, shim::same<Value> value)
{
    return shim::exchange(at, std::max(*at, value));
}

template <class Value> Value atomicExch(Value *at, shim::same<Value> value)
{
    return shim::exchange(at, value);
}

template <class Value> Value atomicCAS(Value *at, shim::same<Value> old, shim::same<Value> value)
{
    return shim::exchange(at, *at == old ? value : *at);
}

/* This draws tickets, so other blocks may overtake. */
inline unsigned atomicInc(unsigned *count, unsigned last, SHIM_HERE)
{
    const unsigned old = shim::exchange(count, *count >= last ? 0 : *count + 1);
    shim::step_aside(at);
    return old;
}

inline void __nanosleep(unsigned, SHIM_HERE)
{
    if (!shim::step_aside(at))
        shim::fault("a block waits for another after a barrier", at);
}

inline void __threadfence()
{
}

inline void __threadfence_system()
{
}

/* Integers */

inline int __popc(unsigned bits)
{
    return __builtin_popcount(bits);
}

inline int __ffs(unsigned bits)
{
    return __builtin_ffs(static_cast<int>(bits));
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by)
{
    return static_cast<unsigned>((uint64_t{high} << 32 | low) << by % 32 >> 32);
}

#endif
