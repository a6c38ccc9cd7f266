/* The process is the same during and after an engine's life as it was before. */
#include "tests/support/process.h"

#include <fcntl.h>
#include <fenv.h>
#include <locale.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct surroundings {
    void (*handlers[NSIG])(int);
    bool blocked[NSIG];
    cpu_set_t cpus;
    char thread_name[16];
    char locale[256];
    uint64_t environment;
    MPI_Errhandler on_error[2];
    int traps;
} surroundings;

static void observe(surroundings *s)
{
    const MPI_Comm comms[] = {MPI_COMM_WORLD, MPI_COMM_SELF};
    sigset_t mask;

    memset(s, 0, sizeof *s);
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        s->handlers[number] = action.sa_handler;
        s->blocked[number] = sigismember(&mask, number) == 1;
    }
    sched_getaffinity(0, sizeof s->cpus, &s->cpus);
    pthread_getname_np(pthread_self(), s->thread_name, sizeof s->thread_name);
    snprintf(s->locale, sizeof s->locale, "%s", setlocale(LC_ALL, NULL));
    for (char **entry = environ; *entry != NULL; entry++)
        for (const char *c = *entry; *c != '\0'; c++)
            s->environment = 31 * s->environment + (unsigned char)*c;
    for (size_t i = 0; i < LENGTH(comms); i++) {
        MPI_Comm_get_errhandler(comms[i], &s->on_error[i]);
        MPI_Errhandler_free(&(MPI_Errhandler){s->on_error[i]});
    }
    s->traps = fegetexcept();
}

static void assert_unchanged(const surroundings *before)
{
    surroundings now;

    observe(&now);
    assert_memory_equal(now.handlers, before->handlers, sizeof now.handlers);
    assert_memory_equal(now.blocked, before->blocked, sizeof now.blocked);
    assert_true(CPU_EQUAL(&now.cpus, &before->cpus));
    assert_string_equal(now.thread_name, before->thread_name);
    assert_string_equal(now.locale, before->locale);
    assert_int_equal(now.environment, before->environment);
    assert_memory_equal(now.on_error, before->on_error, sizeof now.on_error);
    assert_int_equal(now.traps, before->traps);
}

/* Exchanges the standard output and error with the two `files`. */
static void swap_output(int files[2])
{
    fflush(NULL);
    for (int i = 0; i < 2; i++) {
        const int previous = dup(STDOUT_FILENO + i);
        dup2(files[i], STDOUT_FILENO + i);
        close(files[i]);
        files[i] = previous;
    }
}

static void assert_prints_nothing(void)
{
    FILE *capture = tmpfile();
    char printed[512] = "";
    float value = 1;

    if (capture == NULL)
        abort();
    int files[] = {dup(fileno(capture)), dup(fileno(capture))};
    swap_output(files);
    gw_engine *engine = world_engine(NULL);
    const gw_status results[] = {
        gw_allreduce(engine, "x", &value, &value, 1, GW_F32, "codec=1bit"),
        gw_allreduce(engine, "x", &value, &value, 1, GW_F32, "codec=3bit"),
        gw_engine_destroy(engine),
    };
    swap_output(files);
    close(files[0]);
    close(files[1]);

    assert_true(pread(fileno(capture), printed, sizeof printed - 1, 0) >= 0);
    fclose(capture);
    assert_string_equal(printed, "");
    assert_memory_equal(results, ((gw_status[]){GW_OK, GW_ERR_OPTION, GW_OK}), sizeof results);
}

static void assert_good_guest(void)
{
    const size_t threads = count_threads();
    const size_t files = count_paths("/proc/self/fd/*");
    surroundings before;

    observe(&before);
    gw_engine *engine = used_engine(NULL);
    assert_true(count_threads() > threads);
    assert_unchanged(&before);
    assert_ok(gw_engine_destroy(engine));
    assert_unchanged(&before);
    assert_int_equal(count_paths("/proc/self/fd/*"), files);
    /* A thread is listed for a moment after it has been joined. */
    for (int i = 0; i < 1000 && count_threads() > threads; i++)
        sleep_seconds(1e-3);
    assert_int_equal(count_threads(), threads);
    assert_prints_nothing();
}

static void an_engine_prints_nothing(void **state)
{
    (void)state;
    assert_prints_nothing();
}

static void nothing_changes_and_nothing_is_printed(void **state)
{
    (void)state;
    assert_good_guest();
}

static void the_c_librarys_random_sequences_are_left_alone(void **state)
{
    (void)state;
    srandom(7);
    srand48(7);
    const long expected[] = {random(), lrand48()};

    srandom(7);
    srand48(7);
    assert_ok(gw_engine_destroy(used_engine(NULL)));
    assert_int_equal(random(), expected[0]);
    assert_int_equal(lrand48(), expected[1]);
}

static void an_engine_starts_and_ends_with_traps_on(void **state)
{
    (void)state;
    feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
    assert_good_guest();
    fesetenv(FE_DFL_ENV);
}

static void signals_do_not_land_on_the_librarys_threads(void **state)
{
    (void)state;
    gw_engine *engine = used_engine(NULL);
    glob_t found = {0};
    int ours = 0;

    assert_int_equal(glob("/proc/self/task/*/status", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char text[4096] = "";
        const int file = open(found.gl_pathv[i], O_RDONLY);
        const bool is_ours = read(file, text, sizeof text - 1) > 0 && strstr(text, "\tgw-") != NULL;
        const char *mask = strstr(text, "SigBlk:");
        close(file);
        if (!is_ours || mask == NULL)
            continue;
        const uint64_t blocked = strtoull(mask + strlen("SigBlk:"), NULL, 16);
        assert_true(blocked >> (SIGINT - 1) & blocked >> (SIGALRM - 1) & 1);
        ours++;
    }
    assert_true(ours > 0);
    globfree(&found);
    assert_ok(gw_engine_destroy(engine));
}

static void set_folders(const char *path)
{
    static const char *const names[] = {"HOME", "TMPDIR", "XDG_CACHE_HOME", "STARPU_HOME"};
    for (size_t i = 0; i < LENGTH(names); i++)
        setenv(names[i], path, 1);
}

static void a_cold_or_read_only_home_serves_and_stays_empty(void **state)
{
    (void)state;
    char folder[] = "/tmp/gradweave-test-XXXXXX";

    assert_non_null(mkdtemp(folder));
    set_folders(folder);
    assert_good_guest();
    assert_int_equal(rmdir(folder), 0);

    /* Not even root can write there. */
    set_folders("/proc/self");
    assert_good_guest();
    set_folders("/tmp");
}

static void starpus_variables_are_not_meant_for_the_library(void **state)
{
    (void)state;
    static const char *const settings[][2] = {
        {"STARPU_NCPU", "0"},
        {"STARPU_NCUDA", "many"},
        {"STARPU_SCHED", "help"},
        {"STARPU_SILENT", "0"},
        {"STARPU_CATCH_SIGNALS", "1"},
        {"STARPU_DISABLE_KERNELS", "1"},
        {"STARPU_LIMIT_MAX_SUBMITTED_TASKS", "1"},
        {"STARPU_LIMIT_MIN_SUBMITTED_TASKS", "0"},
        {"STARPU_WORKERS_CPUID", "0"},
        {"STARPU_MAIN_THREAD_CPUID", "0"},
        {"STARPU_DISPLAY_BINDINGS", "1"},
        {"STARPU_TASK_PROGRESS", "1"},
        {"STARPU_PROFILING", "1"},
        {"STARPU_WORKER_STATS", "1"},
        {"STARPU_BUS_STATS", "1"},
        {"STARPU_WATCHDOG_TIMEOUT", "1"},
        {"STARPU_WATCHDOG_CRASH", "1"},
        {"STARPU_PERF_MODEL_DIR", "/proc/self"},
    };

    for (size_t i = 0; i < LENGTH(settings); i++)
        setenv(settings[i][0], settings[i][1], 1);
    assert_good_guest();
    for (size_t i = 0; i < LENGTH(settings); i++)
        unsetenv(settings[i][0]);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_changes_and_nothing_is_printed),
        cmocka_unit_test(an_engine_prints_nothing),
        cmocka_unit_test(the_c_librarys_random_sequences_are_left_alone),
        cmocka_unit_test(an_engine_starts_and_ends_with_traps_on),
        cmocka_unit_test(signals_do_not_land_on_the_librarys_threads),
        cmocka_unit_test(a_cold_or_read_only_home_serves_and_stays_empty),
        cmocka_unit_test(starpus_variables_are_not_meant_for_the_library),
    };
    setlocale(LC_ALL, "C.UTF-8");
    return harness_main(argc, argv, tests);
}
