/*
 * Runs a grid of CUDA threads on the CPU, one block at a time, with a fiber for each thread.
 *
 * The schedule is as unkind as CUDA allows. A thread runs until it must wait, and a warp runs on to
 * the next barrier before another starts. Blocks and threads go in turn upward and downward. So a
 * kernel that lacks a barrier computes wrong values.
 *
 * A few blocks are resident, and they go on in a random order. All have the same shared memory, so
 * a block can step aside for the others only before its first barrier, and must not have used it.
 */
#ifndef GW_TESTS_CODELETS_CUDA_SHIM_THREADS_H
#define GW_TESTS_CODELETS_CUDA_SHIM_THREADS_H

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <string>

extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim
{

/* Where a thread waits. Those that wait for each other must do so at one place. */
struct place {
    const char *file;
    int line;
};

/* Waits for the lanes in `mask`, and returns what each of them gave. */
const uint64_t *meet_warp(unsigned mask, uint64_t value, place at);

/* Waits for the block, and returns how many of its threads voted. */
int meet_block(bool vote, place at);

/* Lets other blocks run, or returns false. */
bool step_aside(place at);

int lane();

/* Ends the grid. */
[[noreturn]] void fault(const char *what, place at);

/* Returns the fault that ended the grid, or nothing. */
std::string run(dim3 grid, dim3 block, const std::function<void()> &thread);

/* Both queue work on a stream of the runtime's stand-in. A fault aborts the program. */
cudaError_t queue(cudaStream_t stream, std::function<void()> work);
cudaError_t queue_grid(cudaStream_t stream, dim3 grid, dim3 block, std::function<void()> thread);

} // namespace shim

#endif
