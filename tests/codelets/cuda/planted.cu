/* Kernels with planted faults, which the emulation must show, beside the same kernels mended. */
#include <cuda_runtime.h>

#include <algorithm>

extern "C" {
#include "tests/support/testing.h"
}

namespace
{

constexpr unsigned ALL = ~0U;
constexpr int THREADS = 64;

int results[THREADS];

__global__ void count_odd(unsigned n, bool divergent)
{
    if (divergent && threadIdx.x >= n)
        return;
    results[threadIdx.x] = __popc(__ballot_sync(ALL, threadIdx.x < n && threadIdx.x % 2 == 1));
}

__global__ void vote_in_two_branches()
{
    if (threadIdx.x % 2 == 0)
        results[0] = __any_sync(ALL, 0);
    else
        results[1] = __any_sync(ALL, 1);
}

__global__ void wait_in_one_warp()
{
    if (threadIdx.x < 32)
        __syncthreads();
}

enum barrier {
    NONE,
    OF_WARP,
    OF_BLOCK
};

/* Each thread takes the value of its partner, for which it must wait. */
__global__ void swap_values(int offset, unsigned partner, barrier wait)
{
    __shared__ int values[THREADS];

    values[threadIdx.x] = offset + int(threadIdx.x);
    if (wait == OF_WARP)
        __syncwarp();
    if (wait == OF_BLOCK)
        __syncthreads();
    results[threadIdx.x] = values[threadIdx.x ^ partner];
}

enum turn {
    BY_TICKET,
    BY_NUMBER,
    UNAWAITED
};

/* Each block notes how many ended before it, and should wait for all with an earlier turn. */
__global__ void take_turns(unsigned *drawn, unsigned *done, turn how)
{
    const unsigned ticket = atomicInc(drawn, THREADS);
    const unsigned mine = how == BY_NUMBER ? blockIdx.x : ticket;

    while (how != UNAWAITED && *done < mine)
        __nanosleep(1);
    results[mine] = int((*done)++);
}

bool says(const char *words, const std::function<void()> &thread)
{
    const std::string fault = shim::run(1, THREADS, thread);
    return fault.find(words) != std::string::npos && fault.find("planted.cu") != std::string::npos;
}

bool swaps(unsigned partner, barrier wait)
{
    static int offset;
    bool right = true;

    offset += THREADS;
    assert_true(shim::run(1, THREADS, [=] { swap_values(offset, partner, wait); }).empty());
    for (unsigned i = 0; i < THREADS; i++)
        right &= results[i] == offset + int(i ^ partner);
    return right;
}

void cuda_shim_catches_a_divergent_ballot(void **)
{
    assert_true(says("divergent warp", [] { count_odd(40, true); }));
    assert_true(says("divergent warp", vote_in_two_branches));

    assert_true(shim::run(1, THREADS, [] { count_odd(40, false); }).empty());
    assert_int_equal(results[0], 16);
    assert_int_equal(results[THREADS - 1], 4);
}

void cuda_shim_catches_a_divergent_barrier(void **)
{
    assert_true(says("divergent barrier", wait_in_one_warp));
}

void cuda_shim_catches_a_missing_barrier(void **)
{
    for (int trial = 0; trial < 8; trial++) {
        assert_true(swaps(1, OF_WARP));
        assert_false(swaps(1, NONE));
        assert_true(swaps(32, OF_BLOCK));
        assert_false(swaps(32, OF_WARP));
    }
}

/* Of several runs, how many end with a fault or out of turn. */
int failed_turns(turn how)
{
    int failed = 0;

    for (int trial = 0; trial < 8; trial++) {
        unsigned drawn = 0, done = 0;
        const std::string fault = shim::run(THREADS, 1, [&] { take_turns(&drawn, &done, how); });

        assert_int_equal(fault.find("deadlock") != std::string::npos, done < THREADS);
        failed += !fault.empty() || !std::is_sorted(results, results + THREADS);
    }
    return failed;
}

void cuda_shim_catches_blocks_out_of_turn(void **)
{
    assert_int_not_equal(failed_turns(BY_NUMBER), 0);
    assert_int_equal(failed_turns(UNAWAITED), 8);
    assert_int_equal(failed_turns(BY_TICKET), 0);
}

} // namespace

int main()
{
    const CMUnitTest tests[] = {
        cmocka_unit_test(cuda_shim_catches_a_divergent_ballot),
        cmocka_unit_test(cuda_shim_catches_a_divergent_barrier),
        cmocka_unit_test(cuda_shim_catches_a_missing_barrier),
        cmocka_unit_test(cuda_shim_catches_blocks_out_of_turn),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
