/* What a sync holds, and what a step allocates. */
#include "tests/sync/fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    LARGE = 1 << 22,
    SMALL = 1 << 15
};

static atomic_size_t large_allocations;

static void note(size_t bytes)
{
    large_allocations += bytes >= SMALL * sizeof(float);
}

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-*): the names are the allocators' own. */
#pragma GCC visibility push(default)
#ifdef SANITIZER_OWNS_MALLOC
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t),
                                              void (*)(const volatile void *));

static void on_malloc(const volatile void *memory, size_t bytes)
{
    (void)memory;
    note(bytes);
}

static void on_free(const volatile void *memory)
{
    (void)memory;
}

__attribute__((constructor)) static void watch_allocations(void)
{
    __sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
}
#else
void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);

void *malloc(size_t bytes)
{
    note(bytes);
    return __libc_malloc(bytes);
}

void *calloc(size_t count, size_t size)
{
    note(count * size);
    return __libc_calloc(count, size);
}

void *realloc(void *memory, size_t bytes)
{
    note(bytes);
    return __libc_realloc(memory, bytes);
}

int posix_memalign(void **memory, size_t alignment, size_t bytes)
{
    note(bytes);
    *memory = __libc_memalign(alignment, bytes);
    return *memory != NULL ? 0 : ENOMEM;
}
#endif

/* That is how shared memory is taken, unless a mode says to give it back. */
int fallocate(int file, int mode, off_t offset, off_t bytes)
{
    note(mode == 0 ? (size_t)bytes : 0);
    return (int)syscall(SYS_fallocate, file, mode, offset, bytes);
}
#pragma GCC visibility pop
/* NOLINTEND(*-reserved-identifier,cert-dcl*,readability-*) */

static void memory_is_known_before_the_commit_and_steps_add_none(void **state)
{
    const char *const kinds[] = {NULL,
                                 "codec=1bit, nonfinite=skip",
                                 "codec=4bit, staleness=2, lag=bounded",
                                 "codec=drive, warmup=6, audit=on",
                                 "codec=topk, momentum=0.9, nonfinite=skip",
                                 "codec=randk"};

    for (size_t k = 0; k < LENGTH(kinds); k++) {
        const uint64_t held = counter_of(*state, GW_ENGINE_PLAN_BYTES);
        model m = model_create(*state, kinds[k]);
        size_t bytes = 0;

        for (int i = 0; i < 4; i++)
            model_add(&m, GW_F32, i == 2 ? 4 * SMALL : SMALL, NULL);
        assert_ok(gw_sync_memory(m.sync, &bytes));
        size_t allocations = large_allocations;
        assert_ok(gw_sync_commit(m.sync));
        assert_true(large_allocations > allocations);
        assert_int_equal(counter_of(*state, GW_ENGINE_PLAN_BYTES) - held, bytes);

        /* MPI fills its own pools in the first steps. */
        for (int step = 0; step < 10; step++) {
            if (step == 4)
                allocations = large_allocations;
            model_fill(&m, step == 6 ? NAN : 1);
            assert_ok(gw_sync_set_weight(m.sync, step % 4 + world_rank));
            model_step(&m);
        }
        assert_ok(gw_sync_drain(m.sync));
        assert_int_equal(large_allocations, allocations);
        assert_ok(model_close(&m));
        assert_int_equal(counter_of(*state, GW_ENGINE_PLAN_BYTES), held);
    }
}

static void a_large_tensor_is_copied_only_if_it_is_stale(void **state)
{
    const size_t size = LARGE * sizeof(float);

    for (int staleness = 0; staleness <= 1; staleness++) {
        model m = model_create(*state, staleness > 0 ? "staleness=1" : "bucket=1GiB");
        size_t bytes = 0;

        model_add(&m, GW_F32, 10, NULL);
        model_add(&m, GW_F32, LARGE, NULL);
        model_add(&m, GW_F32, 10, NULL);
        assert_ok(gw_sync_memory(m.sync, &bytes));
        assert_true(staleness > 0 ? bytes >= 2 * size : bytes < size / 2);
        assert_ok(model_close(&m));
    }
}

enum {
    PIECES = 5,
    PIECE = 3001
};

/* Leaves the results of two steps end to end in `values`, and returns the memory that it took. */
static uint64_t exchange_pieces(gw_engine *engine, size_t gap, float values[PIECES * (PIECE + 1)])
{
    const uint64_t held = counter_of(engine, GW_ENGINE_PLAN_BYTES);
    gw_sync *sync = NULL;

    assert_ok(gw_sync_create(engine, "codec=4bit", &sync));
    assert_ok(gw_sync_add(sync, "empty", NULL, 0, GW_F32, NULL, NULL));
    for (int i = 0; i < PIECES; i++)
        assert_ok(gw_sync_add(sync, tensor_name(i), values + i * (PIECE + gap), PIECE, GW_F32, NULL,
                              NULL));
    assert_ok(gw_sync_commit(sync));
    const uint64_t taken = counter_of(engine, GW_ENGINE_PLAN_BYTES) - held;

    for (int step = 0; step < 2; step++) {
        for (int i = 0; i < PIECES * PIECE; i++)
            values[i + i / PIECE * gap] = sinf((float)(i + step + 7 * world_rank));
        for (int i = PIECES; i >= 0; i--)
            assert_ok(gw_sync_ready(sync, i));
        assert_ok(gw_sync_wait(sync));
    }
    assert_ok(gw_sync_destroy(sync));
    for (int i = 0; i < PIECES * PIECE; i++)
        values[i] = values[i + i / PIECE * gap];
    return taken;
}

static void tensors_that_lie_end_to_end_on_all_ranks_are_not_copied(void **state)
{
    static float apart[PIECES * (PIECE + 1)], other[PIECES * (PIECE + 1)];
    const size_t size = sizeof(float) * PIECES * PIECE;
    const uint64_t copying = exchange_pieces(*state, 1, apart);

    assert_true(exchange_pieces(*state, 0, other) + size / 2 < copying);
    assert_memory_equal(other, apart, size);
    assert_int_equal(exchange_pieces(*state, is_last_rank() ? 1 : 0, other), copying);
    assert_memory_equal(other, apart, size);
}

int test_memory(void)
{
    const struct CMUnitTest memory[] = {
        cmocka_unit_test(memory_is_known_before_the_commit_and_steps_add_none),
        cmocka_unit_test(tensors_that_lie_end_to_end_on_all_ranks_are_not_copied),
        cmocka_unit_test(a_large_tensor_is_copied_only_if_it_is_stale),
    };
    return cmocka_run_group_tests(memory, open_engine, close_engine);
}
