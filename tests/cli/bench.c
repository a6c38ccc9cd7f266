/* gradweave bench, on tensors so small that only its bookkeeping is tested. */
#include "codelets/simd/isa.h"
#include "tests/cli/shell.h"

#include <stdlib.h>

#define BENCH MPIRUN "2 " GRADWEAVE "bench "

static void rows_hold_what_was_exchanged(void **state)
{
    (void)state;
    json_t *report = parsed(shell(0, BENCH "--json --sizes 32KiB,8KiB --codecs 8bit,none "
                                           "--algos striped --repeats 5"));
    json_t *size = member(report, "sizes.1");
    json_t *exact = member(size, "results.0");
    json_t *coded = member(size, "results.1");

    assert_int_equal(number_at(report, "ranks"), 2);
    assert_string_equal(text_at(report, "instruction_set"), gw_isa_fastest()->name);
    assert_int_equal(number_at(report, "sizes.0.count"), 2048);
    assert_int_equal(number_at(size, "bytes"), 32768);
    assert_int_equal(number_at(size, "mpi.repeats"), 5);

    assert_string_equal(text_at(exact, "codec"), "none");
    assert_string_equal(text_at(exact, "algo"), "striped");
    assert_int_equal(number_at(exact, "sent_bytes"), 32768);
    assert_true(number_at(exact, "error") < 1e-7);

    assert_int_equal(number_at(coded, "repeats"), 5);
    assert_int_equal(number_at(coded, "sent_bytes"), 8 * (1024 + 8));
    assert_true(number_at(coded, "memory_bytes") >= 32768);
    assert_true(number_at(coded, "chunk_bytes") > 0);
    assert_true(json_is_null(member(coded, "failure")));
    /* 255 levels over 8 standard deviations lose 0.009 of one, in each of two codings and calls. */
    assert_true(number_at(coded, "error") > 0.009 && number_at(coded, "error") < 0.03);

    const double speedup = number_at(size, "mpi.seconds") / number_at(coded, "seconds");
    assert_true(fabs(number_at(coded, "speedup") / speedup - 1) < 1e-6);
}

static void check_verdict(json_t *report, json_t *verdict, const char *rivals_time)
{
    json_t *losses = member(verdict, "loses_at");
    size_t lost = 0;
    double wins_from = 0;
    json_t *sizes = member(report, "sizes");

    for (size_t i = 0; i < json_array_size(sizes); i++) {
        json_t *size = json_array_get(sizes, i);
        const double bytes = number_at(size, "bytes");
        if (number_at(size, "results.1.seconds") >= number_at(size, rivals_time)) {
            assert_true(json_number_value(json_array_get(losses, lost++)) == bytes);
            wins_from = 0;
        } else if (wins_from == 0) {
            wins_from = bytes;
        }
    }
    assert_int_equal(json_array_size(losses), lost);
    assert_true(json_number_value(member(verdict, "wins_from")) == wins_from);
}

static void verdicts_follow_from_the_times(void **state)
{
    (void)state;
    json_t *report =
        parsed(shell(0, BENCH "--json --sizes 4,64KiB,4MiB --codecs none,1bit --repeats 3"));

    assert_int_equal(json_array_size(member(report, "verdicts")), 2);
    assert_string_equal(text_at(report, "verdicts.0.rival"), "MPI_Allreduce");
    check_verdict(report, member(report, "verdicts.0"), "mpi.seconds");
    check_verdict(report, member(report, "verdicts.1"), "results.0.seconds");
}

static void the_table_is_printed_once_with_its_verdicts(void **state)
{
    (void)state;
    const outcome *o = shell(0, BENCH "--sizes 4KiB --codecs none,4bit --repeats 1");

    assert_int_equal(occurrences(o->out, "2 ranks on 1 host"), 1);
    assert_contains(o->out, gw_isa_fastest()->name);
    assert_int_equal(occurrences(o->out, "\n   4 KiB  "), 3);
    assert_int_equal(occurrences(o->out, "\n4bit "), 2);
    assert_contains(o->out, "codec=none at every size tried.");
}

static void a_shape_is_checked_against_each_size(void **state)
{
    (void)state;
    shell(0, BENCH "--counts 4096 --codecs drive --options shape=64x64 --repeats 1");
    assert_contains(shell(2, BENCH "--counts 4096,100 --options shape=64x64")->err, "count is 100");
}

static void bars_are_as_long_as_their_speeds_say(void **state)
{
    (void)state;
    const outcome *o = shell(0, BENCH "--sizes 4,1MiB --codecs none,1bit --repeats 1");
    int bars = 0;

    assert_contains(o->out, "\n   1bit       4 B  ");
    for (const char *axis = o->out; (axis = strchr(axis + 1, '|')) != NULL; bars++) {
        const char *line = memrchr(o->out, '\n', (size_t)(axis - o->out));
        const double speed = strtod(line + 1 + strlen("   1bit       4 B"), NULL);
        int marks = (int)strspn(axis + 1, "#");
        for (const char *left = axis - 1; *left == '#'; left--)
            marks--;
        /* The speed is printed to two places, and a bar ends at a sixteenth. */
        assert_true(marks >= lround(4 * log2(fmax(speed - 0.0051, 1. / 16))));
        assert_true(marks <= lround(4 * log2(fmax(speed + 0.0051, 1. / 16))));
    }
    assert_int_equal(bars, 4);
}

static void gnuplot_draws_a_point_for_each_row_that_counts(void **state)
{
    (void)state;
    require_program("gnuplot");
    const outcome *o = shell(0, BENCH "--gnuplot --sizes 4KiB,8KiB --codecs none,1bit --repeats 1 "
                                      "--algos hierarchical | gnuplot -e 'set table' -");

    assert_contains(o->out, "Curve title: \"1bit\"");
    /* A point that is drawn ends with "i". With that algorithm, one host codes nothing. */
    const char *coded = strstr(o->out, "# Curve 1");
    const char *mpi = strstr(o->out, "# Curve 2");
    assert_true(coded != NULL && mpi != NULL);
    assert_int_equal(occurrences(o->out, " i\n") - occurrences(coded, " i\n"), 2);
    assert_int_equal(occurrences(coded, " i\n") - occurrences(mpi, " i\n"), 0);
}

static void an_algorithm_that_codes_nothing_gets_no_verdict(void **state)
{
    (void)state;
    const outcome *o =
        shell(0, BENCH "--sizes 4KiB --codecs 1bit --algos hierarchical --repeats 1");

    assert_contains(o->out, "(no hop is coded)");
    assert_int_equal(occurrences(o->out, "\n1bit "), 0);
}

static void a_spent_budget_still_gives_three_calls(void **state)
{
    (void)state;
    json_t *report = parsed(shell(0, GRADWEAVE "bench --json --counts 100000 --time 1us"));

    assert_int_equal(number_at(report, "ranks"), 1);
    assert_int_equal(number_at(report, "sizes.0.mpi.repeats"), 3);
    assert_int_equal(number_at(report, "sizes.0.results.0.repeats"), 3);
}

static void the_check_follows_the_options(void **state)
{
    (void)state;
    static const char *const flags[] = {"--options op=max --codecs none",
                                        "--options 'op=mean, codec=2bit' --type f64",
                                        "--options op=mean --codecs none --type f64"};

    for (size_t i = 0; i < LENGTH(flags); i++) {
        json_t *report = parsed(shell(0, BENCH "--json --counts 70001 --repeats 2 %s", flags[i]));
        assert_int_equal(json_array_size(member(report, "sizes.0.results")), 1);
        assert_string_equal(text_at(report, "sizes.0.results.0.codec"), i == 1 ? "2bit" : "none");
    }
}

static void every_codec_passes_on_five_ranks(void **state)
{
    (void)state;
    json_t *report =
        parsed(shell(0, MPIRUN "5 " GRADWEAVE "bench --json --counts 8192 --repeats 1 "
                               "--codecs drive,top-k,randk,float16,bf16 --type float32 "
                               "--algos striped,ring --options ratio=0.25,seed=1"));

    assert_int_equal(json_array_size(member(report, "sizes.0.results")), 10);
    assert_string_equal(text_at(report, "sizes.0.results.0.codec"), "drive");
    assert_string_equal(text_at(report, "sizes.0.results.2.codec"), "topk");
    /* At the default ratio it would send a small part of the tensor. */
    assert_true(number_at(report, "sizes.0.results.2.sent_bytes") > 8192 * sizeof(float));
}

static void wrong_results_fail(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"one-value", "none", "more than rounding"}, {"stale", "none", "more than rounding"},
        {"one-bit", "1bit", "different bits"},       {"lost-rank", "1bit", "do not add up"},
        {"stale", "1bit", "do not add up"},          {"nan", "8bit", "do not add up"},
        {"lost-rank", "drive", "do not add up"},
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        const outcome *o = shell(1,
                                 "FAULT=%s " MPIRUN "2 " FAULTY_GRADWEAVE
                                 "bench --json --counts 20000 --repeats 3 --codecs %s",
                                 cases[i][0], cases[i][1]);
        assert_contains(o->err, "1 of 2 results are wrong");
        assert_contains(text_at(parsed(o), "sizes.0.results.0.failure"), cases[i][2]);
    }
}

/* This table needs no test hosts. */
static void the_script_prints_markdown(void **state)
{
    (void)state;
    require_program("jq");
    const outcome *o = shell(0, "BENCH_COUNT=1000 BENCH_TIME=1us '%s' '%s' growth",
                             SOURCE_DIR "/tests/bench/run", BUILD_DIR);

    assert_contains(o->out, "|---|--:|");
    assert_contains(o->out, "| 2 ranks, shared memory | 10000 | ");
    assert_contains(o->out, " | 10.00x | ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_hold_what_was_exchanged),
        cmocka_unit_test(verdicts_follow_from_the_times),
        cmocka_unit_test(the_table_is_printed_once_with_its_verdicts),
        cmocka_unit_test(a_shape_is_checked_against_each_size),
        cmocka_unit_test(bars_are_as_long_as_their_speeds_say),
        cmocka_unit_test(gnuplot_draws_a_point_for_each_row_that_counts),
        cmocka_unit_test(an_algorithm_that_codes_nothing_gets_no_verdict),
        cmocka_unit_test(a_spent_budget_still_gives_three_calls),
        cmocka_unit_test(the_check_follows_the_options),
        cmocka_unit_test(every_codec_passes_on_five_ranks),
        cmocka_unit_test(wrong_results_fail),
        cmocka_unit_test(the_script_prints_markdown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
