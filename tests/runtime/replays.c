/* What a small blocking allreduce costs once it has its plan. */
#include "tests/support/process.h"
#include "tests/support/wrap.h"

#include <starpu.h>
#include <stdatomic.h>

enum {
    REPLAYS = 300
};

static atomic_int allocations, tasks;

WRAP(malloc);
WRAP(calloc);
WRAP(realloc);
WRAP(starpu_task_create);

void *wrapped_malloc(size_t bytes)
{
    allocations++;
    return real_malloc(bytes);
}

void *wrapped_calloc(size_t count, size_t size)
{
    allocations++;
    return real_calloc(count, size);
}

void *wrapped_realloc(void *memory, size_t bytes)
{
    allocations++;
    return real_realloc(memory, bytes);
}

struct starpu_task *wrapped_starpu_task_create(void)
{
    tasks++;
    return real_starpu_task_create();
}

/* How often the library's threads have gone to sleep. */
static long count_sleeps(void)
{
    static const char key[] = "voluntary_ctxt_switches:";
    glob_t found = {0};
    long sleeps = 0;

    glob("/proc/self/task/*/status", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char text[4096] = "";
        FILE *file = fopen(found.gl_pathv[i], "re");
        if (file == NULL)
            continue;
        if (fread(text, 1, sizeof text - 1, file) > 0 && strstr(text, "\tgw-") != NULL)
            sleeps += strtol(strstr(text, key) + strlen(key), NULL, 10);
        fclose(file);
    }
    globfree(&found);
    return sleeps;
}

static void replay(gw_engine *engine, size_t count, const char *options, int times)
{
    static float values[1 << 20];

    for (int i = 0; i < times; i++) {
        values[0] = 1;
        assert_ok(gw_allreduce(engine, "x", values, values, count, GW_F32, options));
        assert_true(options[0] != '\0' || values[0] == (float)world_size);
    }
}

static void it_allocates_nothing_and_wakes_no_thread(void **state)
{
    static const size_t counts[] = {1, 1024, 16384};
    static const char *const options[] = {"", "codec=drive", "codec=1bit"};

    for (size_t i = 0; i < LENGTH(counts) * LENGTH(options); i++) {
        replay(*state, counts[i / LENGTH(options)], options[i % LENGTH(options)], 20);
        const long sleeps = count_sleeps();
        const double start = MPI_Wtime();
        allocations = tasks = 0;
        replay(*state, counts[i / LENGTH(options)], options[i % LENGTH(options)], REPLAYS);

        /* A list still grows when more messages come early than ever before. */
        assert_in_range(allocations, 0, 4);
        assert_int_equal(tasks, 0);
        /* An idle worker looks up twice a second. */
        assert_in_range(count_sleeps() - sleeps, 0, 4 + 4 * (long)(MPI_Wtime() - start));
        assert_ok(gw_forget(*state, "x"));
    }
}

static void a_large_one_is_made_of_tasks(void **state)
{
    allocations = tasks = 0;
    replay(*state, 1 << 20, "", 1);
    assert_true(tasks > 0 && allocations > 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(it_allocates_nothing_and_wakes_no_thread),
        engine_test(a_large_one_is_made_of_tasks),
    };
    return harness_main(argc, argv, tests);
}
