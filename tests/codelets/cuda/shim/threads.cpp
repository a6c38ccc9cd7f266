#include "tests/codelets/cuda/shim/threads.h"

#include "tests/runtime/cuda/standin/standin.h"

#include <cstdio>
#include <cstdlib>
#include <list>
#include <mutex>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <ucontext.h>

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim
{
namespace
{

constexpr unsigned WARP = 32;
constexpr unsigned MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = size_t{128} << 10;

enum class status {
    ready,
    at_warp,
    at_barrier,
    done
};

struct fiber {
    void *registers[5];
    void *stack;
    size_t stack_bytes;
    bool started; /* it then serves one thread after another, for as long as none faults */

    uint3 index;
    status state;
    place at;
    unsigned mask;
    uint64_t value;
};

fiber scheduler, fibers[MOST_THREADS];
fiber *current;
uint64_t given[MOST_THREADS];
int votes;
const std::function<void()> *body;
std::string failure;

/* Fibers */

void announce([[maybe_unused]] const fiber &to)
{
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(nullptr, to.stack, to.stack_bytes);
#endif
}

void arrive([[maybe_unused]] const fiber &at)
{
#ifdef __SANITIZE_ADDRESS__
    if (&at == &scheduler)
        __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
    else
        __sanitizer_finish_switch_fiber(nullptr, const_cast<const void **>(&scheduler.stack),
                                        &scheduler.stack_bytes);
#endif
}

void serve();

__attribute__((noinline, no_sanitize_address)) void jump(fiber &to)
{
    static ucontext_t start;

    if (to.started)
        __builtin_longjmp(to.registers, 1);
    to.started = true;
    getcontext(&start);
    start.uc_stack = {to.stack, 0, to.stack_bytes};
    makecontext(&start, serve, 0);
    setcontext(&start);
}

/* swapcontext() would make a system call each time. */
__attribute__((noinline, no_sanitize_address)) void pass(fiber &from, fiber &to)
{
    if (__builtin_setjmp(from.registers) == 0) {
        announce(to);
        jump(to);
    }
    arrive(from);
}

void suspend(status state, place at)
{
    current->state = state;
    current->at = at;
    pass(*current, scheduler);
}

void serve()
{
    for (arrive(*current);; suspend(status::done, {}))
        (*body)();
}

void resume(fiber &f)
{
    if (f.stack == nullptr) {
        f.stack_bytes = STACK_BYTES;
        f.stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (f.stack == MAP_FAILED)
            abort();
    }
    current = &f;
    threadIdx = f.index;
    pass(scheduler, f);
}

/* The schedule */

void note(const char *what, const fiber &f, place at)
{
    failure = std::string(at.file) + ":" + std::to_string(at.line) + ": " + what + " (block " +
              std::to_string(blockIdx.x) + ", thread " + std::to_string(&f - fibers) + ")";
}

bool wait_together(const fiber &a, const fiber &b)
{
    return a.state == b.state && a.at.line == b.at.line && a.mask == b.mask;
}

/* Lets those go on whom `f` waits for, if they have all come. */
bool release(const fiber &f, unsigned first, unsigned lanes)
{
    const unsigned mask = f.mask;

    for (unsigned i = 0; i < WARP; i++)
        if ((mask >> i & 1) != 0 && (i >= lanes || !wait_together(f, fibers[first + i])))
            return false;
    for (unsigned i = 0; i < WARP; i++) {
        if ((mask >> i & 1) != 0) {
            given[first + i] = fibers[first + i].value;
            fibers[first + i].state = status::ready;
        }
    }
    return true;
}

unsigned in_turn(unsigned i, unsigned count, bool downward)
{
    return downward ? count - 1 - i : i;
}

void run_warp(unsigned first, unsigned lanes, bool downward)
{
    for (bool moved = true; moved;) {
        for (unsigned i = 0; i < lanes && failure.empty(); i++)
            if (fiber &f = fibers[first + in_turn(i, lanes, downward)]; f.state == status::ready)
                resume(f);
        moved = false;
        for (unsigned i = first; i < first + lanes && failure.empty(); i++)
            moved |= fibers[i].state == status::at_warp && release(fibers[i], first, lanes);
    }
    for (unsigned i = first; i < first + lanes && failure.empty(); i++)
        if (fibers[i].state == status::at_warp)
            note("a divergent warp: a lane of the mask never comes", fibers[i], fibers[i].at);
}

/* False when the block has ended. */
bool pass_barrier(unsigned threads)
{
    const fiber *waiting = fibers;

    while (waiting < fibers + threads && waiting->state == status::done)
        waiting++;
    if (waiting == fibers + threads)
        return false;
    votes = 0;
    for (unsigned i = 0; i < threads; i++) {
        if (!wait_together(*waiting, fibers[i])) {
            note("a divergent barrier: a thread never comes", fibers[i], waiting->at);
            return false;
        }
        votes += static_cast<int>(fibers[i].value);
    }
    return true;
}

void run_block(unsigned threads, bool downward)
{
    const unsigned warps = (threads + WARP - 1) / WARP;

    do {
        for (unsigned i = 0; i < threads; i++)
            fibers[i].state = status::ready;
        for (unsigned i = 0; i < warps && failure.empty(); i++) {
            const unsigned first = WARP * in_turn(i, warps, downward);
            run_warp(first, std::min(WARP, threads - first), downward);
        }
    } while (failure.empty() && pass_barrier(threads));
}

unsigned volume(dim3 size)
{
    return size.x * size.y * size.z;
}

uint3 index_in(dim3 size, unsigned i)
{
    return {i % size.x, i / size.x % size.y, i / size.x / size.y};
}

} // namespace

int lane()
{
    return static_cast<int>((current - fibers) % WARP);
}

const uint64_t *meet_warp(unsigned mask, uint64_t value, place at)
{
    if ((mask >> lane() & 1) == 0)
        fault("a lane is not in its own mask", at);
    current->mask = mask;
    current->value = value;
    suspend(status::at_warp, at);
    return given + (current - fibers) - lane();
}

int meet_block(bool vote, place at)
{
    current->mask = 0;
    current->value = vote ? 1 : 0;
    suspend(status::at_barrier, at);
    return votes;
}

void fault(const char *what, place at)
{
    note(what, *current, at);
    suspend(status::done, at);
    abort();
}

std::string run(dim3 grid, dim3 block, const std::function<void()> &thread)
{
    static std::mutex one_grid;
    static uint32_t coin;
    const std::lock_guard<std::mutex> lock(one_grid);

    /* Not by turns, or a kernel that is always launched second would see one order only. */
    coin = coin * 1664525 + 1013904223;
    const bool downward = coin >> 31 != 0;

    gridDim = grid;
    blockDim = block;
    body = &thread;
    scheduler.started = true;
    failure.clear();
    for (unsigned i = 0; i < volume(block); i++)
        fibers[i].index = index_in(block, i);
    for (unsigned i = 0; i < volume(grid) && failure.empty(); i++) {
        blockIdx = index_in(grid, in_turn(i, volume(grid), downward));
        run_block(volume(block), downward == (i % 2 == 0));
    }
    for (unsigned i = 0; i < volume(block) && !failure.empty(); i++) {
        fibers[i].started = false;
        ASAN_UNPOISON_MEMORY_REGION(fibers[i].stack, fibers[i].stack_bytes);
    }
    return failure;
}

cudaError_t queue(cudaStream_t stream, std::function<void()> work)
{
    /* A GPU that has faulted never runs its jobs, so the stream cannot own them. */
    using jobs = std::list<std::function<void()>>;
    static jobs queued;
    static std::mutex lock;
    const auto perform = [](void *argument) {
        const jobs::iterator job = *static_cast<jobs::iterator *>(argument);
        (*job)();
        const std::lock_guard<std::mutex> held(lock);
        queued.erase(job);
    };

    std::unique_lock<std::mutex> held(lock);
    const auto job = queued.insert(queued.end(), std::move(work));
    held.unlock();
    return static_cast<cudaError_t>(standin_launch(stream, perform, &job, sizeof job));
}

cudaError_t queue_grid(cudaStream_t stream, dim3 grid, dim3 block, std::function<void()> thread)
{
    if (volume(grid) == 0 || volume(block) == 0 || volume(block) > MOST_THREADS)
        return cudaErrorInvalidConfiguration;
    return queue(stream, [=, thread = std::move(thread)] {
        if (const std::string what = run(grid, block, thread); !what.empty()) {
            fprintf(stderr, "%s\n", what.c_str());
            abort();
        }
    });
}

} // namespace shim
