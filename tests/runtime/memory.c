/* What plans take from the heap, and give back. A sanitizer has a heap of its own. */
#include "tests/support/process.h"

#include <gradweave/sync.h>

#include <malloc.h>
#include <sys/stat.h>
#include <unistd.h>

static float values[1 << 17];

/* What this rank's region of shared memory holds. It is the one open file of that name. */
static double shared_bytes(void)
{
    glob_t files = {0};
    double bytes = 0;

    glob("/proc/self/fd/*", 0, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char target[64] = "";
        struct stat file;
        if (readlink(files.gl_pathv[i], target, sizeof target - 1) > 0 &&
            strstr(target, "memfd:gradweave") != NULL && stat(files.gl_pathv[i], &file) == 0)
            bytes += 512 * (double)file.st_blocks;
    }
    globfree(&files);
    return bytes;
}

static double heap_bytes(void)
{
    const struct mallinfo2 heap = mallinfo2();
    return (double)(heap.uordblks + heap.hblkhd) + shared_bytes();
}

/* Small buckets, so that bookkeeping outweighs residuals and scratch. */
static void a_sync_takes_the_memory_that_it_announces(void **state)
{
    gw_sync *sync = NULL;
    size_t announced = 0;

    assert_ok(gw_sync_create(*state, "codec=drive, bucket=1B, staleness=1", &sync));
    for (int i = 0; i < 32; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        assert_ok(gw_sync_add(sync, name, values + (size_t)i * 4096, 4096, GW_F32, NULL, NULL));
    }
    assert_ok(gw_sync_memory(sync, &announced));
    const double before = heap_bytes();
    assert_ok(gw_sync_commit(sync));
    const double taken = heap_bytes() - before;

    print_message("%zu bytes announced, %.0f taken\n", announced, taken);
    assert_true(SANITIZED || fabs(taken / (double)announced - 1) < 0.05);
    assert_ok(gw_sync_destroy(sync));
}

static void make_and_drop_plans(gw_engine *engine, int cycles)
{
    for (int i = 0; i < cycles; i++) {
        assert_ok(gw_allreduce(engine, "x", values, values, 40000 + (size_t)i % 50 * 1000, GW_F32,
                               "codec=1bit, chunk=4KiB"));
        assert_ok(gw_forget(engine, "x"));
    }
}

/* A few bytes lost with each plan are enough to keep the heap from reusing the space around them.
 */
static void plans_that_come_and_go_leave_nothing(void **state)
{
    make_and_drop_plans(*state, 100);
    const double resident = status_bytes("RssAnon:");
    const double allocated = heap_bytes();

    make_and_drop_plans(*state, SANITIZED ? 20 : 400);
    print_message("%.0f more bytes resident, %.0f allocated\n", status_bytes("RssAnon:") - resident,
                  heap_bytes() - allocated);
    assert_true(SANITIZED || status_bytes("RssAnon:") - resident < 4 << 20);
    assert_true(SANITIZED || heap_bytes() - allocated < 512 << 10);
}

static void ranks_of_a_host_share_memory_unless_told_not_to(void **state)
{
    (void)state;
    for (int shares = 0; shares <= 1; shares++) {
        gw_engine *engine = used_engine(shares ? NULL : "transport=mpi");
        assert_int_equal(shared_bytes() > 0, shares);
        assert_ok(gw_engine_destroy(engine));
        assert_true(shared_bytes() == 0);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(a_sync_takes_the_memory_that_it_announces),
        engine_test(plans_that_come_and_go_leave_nothing),
        cmocka_unit_test(ranks_of_a_host_share_memory_unless_told_not_to),
    };
    return harness_main(argc, argv, tests);
}
