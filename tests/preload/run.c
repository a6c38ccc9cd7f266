/* `gradweave run`, on the programs beside this file. */
#include "tests/cli/shell.h"

#include <stdio.h>
#include <unistd.h>

#define PROGRAMS BUILD_DIR "/tests/preload/"
#define RUN GRADWEAVE "run "
#define JOB(ranks) "cd '" PROGRAMS "' && timeout 100 " MPIRUN #ranks " "

/* Rank 0's, which lasts until the next call. */
static json_t *report_in(const outcome *o)
{
    static json_t *last;
    const char *start = strstr(o->err, "{\"rank\":0,");

    if (start == NULL)
        fail_msg("there is no report in:\n%s", o->err);
    json_decref(last);
    return last = json_loads(start, JSON_DISABLE_EOF_CHECK, NULL);
}

static void require_built(const char *program)
{
    if (access(program, X_OK) != 0)
        skip();
}

static void it_keeps_mpis_rules(void **state)
{
    (void)state;
    const outcome *o = shell(0, JOB(3) RUN "--min-size 0 --json ./calls");
    json_t *report = report_in(o);
    char line[64];

    snprintf(line, sizeof line, "to be served: %.0f\n", number_at(report, "served.calls"));
    assert_contains(o->out, line);
    assert_true(number_at(report, "served.coded") == 0);
    assert_true(number_at(report, "served.saved_bytes") == 0);
    assert_true(number_at(report, "passed.type") == 4);
    assert_true(number_at(report, "passed.op") == 7);
    assert_true(number_at(report, "passed.communicator") == 1);
    assert_true(number_at(report, "passed.refused") == 2);
    assert_true(number_at(report, "passed.too_many") == 2);
    assert_int_equal(occurrences(o->err, "left to MPI on more communicators"), 1);
    /* Rank 0 is not in the communicator that rank 2 leads. */
    assert_contains(o->err, "{\"rank\":2,");
    assert_contains(o->err, "count");
}

static void a_codec_keeps_no_residual(void **state)
{
    (void)state;
    json_t *report =
        report_in(shell(0, JOB(2) RUN "--min-size=16KiB --options 'codec=drive;' --json ./coded"));

    assert_true(number_at(report, "served.calls") - number_at(report, "served.coded") == 2);
    assert_true(number_at(report, "passed.small") == 1);
    assert_true(number_at(report, "served.saved_bytes") > 0.9 * number_at(report, "served.bytes"));
}

static void fortran_is_served(void **state)
{
    (void)state;
    require_built(PROGRAMS "bindings");
    assert_true(number_at(report_in(shell(0, JOB(2) RUN "--min-size 0 --json ./bindings")),
                          "served.calls") == 3);
}

static void a_module_behind_a_script_is_served_and_reported(void **state)
{
    (void)state;
    const outcome *o =
        shell(0, JOB(2) RUN "--report --options codec=bf16 -- sh -c './loader ./libsum_module.so'");

    assert_int_equal(occurrences(o->out, "the sum is right"), 2);
    assert_int_equal(occurrences(o->err, "served 2 of"), 1);
    assert_contains(o->err, "  256 KiB            2         1   512 KiB   384 KiB   128 KiB");
}

static void a_profiler_still_sees_the_calls(void **state)
{
    (void)state;
    const outcome *o = shell(0, JOB(2) RUN "--json ./sum_profiled");

    assert_true(occurrences(o->out, "the profiler saw a call") >= 2);
    assert_int_equal(occurrences(o->out, "the profiler saw the end"), 2);
    assert_true(number_at(report_in(o), "served.calls") == 2);
}

static void one_ranks_own_starpu_sends_all_to_mpi(void **state)
{
    (void)state;
    const outcome *o = shell(0, JOB(1) RUN "--json ./sum : -n 1 " RUN "./sum_with_starpu");

    assert_int_equal(occurrences(o->out, "the sum is right"), 2);
    assert_int_equal(occurrences(o->err, "gw_starpu_allreduce"), 1);
    assert_true(number_at(report_in(o), "passed.starpu") == 2);
}

static void the_program_may_load_the_library_later(void **state)
{
    (void)state;
    const outcome *o = shell(0, JOB(2) RUN "--json ./late_library");

    assert_int_equal(occurrences(o->out, "the sum is 4\n"), 2);
    assert_true(number_at(report_in(o), "served.calls") == 1);
}

static void ranks_with_different_flags_are_told(void **state)
{
    (void)state;
    const outcome *o = shell(0, "! (" JOB(1) RUN "./sum : -n 1 " RUN "--min-size 1k ./sum)");

    assert_contains(o->err, "--min-size");
    assert_int_equal(occurrences(o->out, "the sum is"), 0);
}

static void a_rank_without_the_command_meets_the_timeout(void **state)
{
    (void)state;
    const outcome *o = shell(0, "! (" JOB(1) RUN "--options timeout=50ms ./sum : -n 1 ./sum)");

    assert_contains(o->err, "all must be under `gradweave run`");
    assert_int_equal(occurrences(o->out, "the sum is"), 0);
}

static void a_stand_in_for_mpi_runs_unserved(void **state)
{
    (void)state;
    const outcome *o = shell(5, RUN "'" PROGRAMS "serial'");

    assert_contains(o->err, "nothing is served: the MPI of serial is ");
    assert_contains(o->err, "libpreload_stand_in.so");
}

static void a_program_on_another_mpi_runs_unserved(void **state)
{
    (void)state;
    require_built(PROGRAMS "sum_on_other_mpi");
    const outcome *o = shell(0, "timeout 100 " RUN "'" PROGRAMS "sum_on_other_mpi'");

    assert_contains(o->out, "the sum is right");
    assert_contains(o->err, "nothing is served: the MPI of sum_on_other_mpi is ");
}

static void a_static_program_runs_unserved(void **state)
{
    (void)state;
    assert_contains(shell(3, "PATH='" PROGRAMS "' " RUN "static")->err, "is linked statically");
    assert_contains(shell(3, RUN "'" PROGRAMS "static_mpi'")->err, "has its MPI linked in");
}

static void the_program_gets_its_words_and_gives_its_status(void **state)
{
    (void)state;
    const outcome *o =
        shell(7, RUN "--report sh -c 'echo \"$@\"; exit 7' sh --help 'a b' --report");

    assert_string_equal(o->out, "--help a b --report\n");
    assert_string_equal(o->err, "");
}

static void an_install_may_have_a_blank_in_its_path(void **state)
{
    (void)state;
    const outcome *o = shell(
        0, "d=$(mktemp -d -t 'a b.XXXXXX') && trap 'rm -rf \"$d\"' EXIT && mkdir \"$d/bin\" && "
           "cp " GRADWEAVE "\"$d/bin\" && mkdir -p \"$d/bin/" SHIM_FOLDER "\" && cp '" BUILD_DIR
           "/bin/" SHIM_FOLDER "'/* \"$d/bin/" SHIM_FOLDER "\" && \"$d/bin/gradweave\" run "
           "grep -c gradweave-shim /proc/self/maps");

    assert_string_equal(o->err, "");
}

static void bad_flags_start_no_program(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"--options codec=driev", "--options: "},
        {"--options op=mean", "for the program to choose"},
        {"--options 'codec=1bit feedback=on'", "\"feedback=on\" needs to know"},
        {"--options momentum=0.9", "\"momentum\" needs to know"},
        {"--options 'codec=drive shape=4x4'", "\"shape\" needs to know"},
        {"--options 'codec=drive warmup=9'", "\"warmup\" needs to know"},
        {"--engine-options codec=drive", "--engine-options: "},
        {"--min-size -1", "is not a size in bytes"},
        {"/opt/bin/mpirun.openmpi -n 2", "the launcher comes first"},
        {"--reprot", "the nearest is --report"},
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        const outcome *o = shell(2, RUN "%s echo started", cases[i][0]);
        assert_contains(o->err, cases[i][1]);
        assert_string_equal(o->out, "");
    }
    assert_contains(shell(2, RUN "--report")->err, "a program is needed");
    assert_contains(shell(1, RUN "./absent")->err, "./absent cannot be run: No such file");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_keeps_mpis_rules),
        cmocka_unit_test(a_codec_keeps_no_residual),
        cmocka_unit_test(fortran_is_served),
        cmocka_unit_test(a_module_behind_a_script_is_served_and_reported),
        cmocka_unit_test(a_profiler_still_sees_the_calls),
        cmocka_unit_test(one_ranks_own_starpu_sends_all_to_mpi),
        cmocka_unit_test(the_program_may_load_the_library_later),
        cmocka_unit_test(ranks_with_different_flags_are_told),
        cmocka_unit_test(a_rank_without_the_command_meets_the_timeout),
        cmocka_unit_test(a_stand_in_for_mpi_runs_unserved),
        cmocka_unit_test(a_program_on_another_mpi_runs_unserved),
        cmocka_unit_test(a_static_program_runs_unserved),
        cmocka_unit_test(the_program_gets_its_words_and_gives_its_status),
        cmocka_unit_test(an_install_may_have_a_blank_in_its_path),
        cmocka_unit_test(bad_flags_start_no_program),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
