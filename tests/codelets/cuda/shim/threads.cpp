#include "tests/codelets/cuda/shim/threads.h"

#include "tests/runtime/cuda/standin/standin.h"

#include <algorithm>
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
constexpr unsigned RESIDENT = 4;
constexpr unsigned PATIENCE = 1000; /* turns in which no block ends */
constexpr size_t STACK_BYTES = size_t{128} << 10;

enum class status {
    ready,
    at_warp,
    at_barrier,
    aside,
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

struct resident {
    fiber fibers[MOST_THREADS];
    uint64_t given[MOST_THREADS];
    uint3 index;
    bool is_live, downward, has_met;
};

resident residents[RESIDENT], *running;
fiber scheduler, *fibers, *current;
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
            running->given[first + i] = fibers[first + i].value;
            fibers[first + i].state = status::ready;
        }
    }
    return true;
}

unsigned in_turn(unsigned i, unsigned count, bool downward)
{
    return downward ? count - 1 - i : i;
}

/* False if a lane has stepped aside. */
bool run_warp(unsigned first, unsigned lanes, bool downward)
{
    for (bool moved = true; moved;) {
        for (unsigned i = 0; i < lanes && failure.empty(); i++) {
            fiber &f = fibers[first + in_turn(i, lanes, downward)];
            if (f.state == status::ready)
                resume(f);
            if (f.state == status::aside) {
                f.state = status::ready;
                return false;
            }
        }
        moved = false;
        for (unsigned i = first; i < first + lanes && failure.empty(); i++)
            moved |= fibers[i].state == status::at_warp && release(fibers[i], first, lanes);
    }
    for (unsigned i = first; i < first + lanes && failure.empty(); i++)
        if (fibers[i].state == status::at_warp)
            note("a divergent warp: a lane of the mask never comes", fibers[i], fibers[i].at);
    return true;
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
    for (unsigned i = 0; i < threads; i++)
        fibers[i].state = status::ready;
    running->has_met = true;
    return true;
}

/* Until it ends, which this tells, or steps aside. */
bool run_block(resident &block, unsigned threads)
{
    const unsigned warps = (threads + WARP - 1) / WARP;

    running = &block;
    fibers = block.fibers;
    blockIdx = block.index;
    do {
        for (unsigned i = 0; i < warps && failure.empty(); i++) {
            const unsigned first = WARP * in_turn(i, warps, block.downward);
            if (!run_warp(first, std::min(WARP, threads - first), block.downward))
                return false;
        }
    } while (failure.empty() && pass_barrier(threads));
    block.is_live = false;
    return true;
}

unsigned volume(dim3 size)
{
    return size.x * size.y * size.z;
}

uint3 index_in(dim3 size, unsigned i)
{
    return {i % size.x, i / size.x % size.y, i / size.x / size.y};
}

uint32_t toss()
{
    static uint32_t coin;

    coin = coin * 1664525 + 1013904223;
    return coin >> 16;
}

void admit(resident &block, uint3 index, bool downward)
{
    block.index = index;
    block.is_live = true;
    block.downward = downward;
    block.has_met = false;
    for (unsigned i = 0; i < volume(blockDim); i++) {
        block.fibers[i].index = index_in(blockDim, i);
        block.fibers[i].state = status::ready;
    }
}

void run_grid()
{
    /* Not by turns, or a kernel that is always launched second would see one order only. */
    const bool downward = toss() >> 15 != 0;
    const unsigned blocks = volume(gridDim);

    for (unsigned started = 0, ended = 0, turns = 0; ended < blocks && failure.empty();) {
        resident *next = std::find_if(residents, residents + RESIDENT,
                                      [](const resident &block) { return !block.is_live; });
        if (started < blocks && next < residents + RESIDENT) {
            admit(*next, index_in(gridDim, in_turn(started, blocks, downward)),
                  downward == (started % 2 == 0));
            started++;
        } else if (next = &residents[toss() % RESIDENT]; !next->is_live) {
            continue;
        }
        if (run_block(*next, volume(blockDim))) {
            ended++;
            turns = 0;
        } else if (++turns == PATIENCE) {
            note("a deadlock: the resident blocks wait for another", *current, current->at);
        }
    }
}

} // namespace

bool step_aside(place at)
{
    if (running->has_met)
        return false;
    suspend(status::aside, at);
    return true;
}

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
    return running->given + (current - fibers) - lane();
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
    const std::lock_guard<std::mutex> lock(one_grid);

    gridDim = grid;
    blockDim = block;
    body = &thread;
    scheduler.started = true;
    failure.clear();
    run_grid();
    for (resident *r = residents; r < residents + RESIDENT && !failure.empty(); r++) {
        r->is_live = false;
        for (fiber &f : r->fibers) {
            f.started = false;
            ASAN_UNPOISON_MEMORY_REGION(f.stack, f.stack_bytes);
        }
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
