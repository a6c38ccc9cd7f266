/* Help, the version and bad flags. */
#include "tests/cli/shell.h"

#include <stdio.h>

#define PLAN "plan allreduce --ranks 4 --count 100 "

static const char *const commands[] = {"run", "bench", "plan allreduce", "topo"};

static void help_lists_the_commands(void **state)
{
    (void)state;
    const outcome *o = shell(0, GRADWEAVE "--help");
    for (size_t i = 0; i < LENGTH(commands); i++)
        assert_contains(o->out, commands[i]);
    assert_contains(shell(0, GRADWEAVE "plan --help")->out, "--ranks");
}

static void the_reference_has_every_flag_of_the_help(void **state)
{
    (void)state;
    for (size_t i = 0; i < LENGTH(commands); i++) {
        const outcome help = *shell(0, GRADWEAVE "%s --help", commands[i]);
        const outcome *page = shell(0, "sed -n '1,/^## /p; /^## gradweave %s/,/^## /p' '%s'",
                                    commands[i], SOURCE_DIR "/doc/command.md");

        assert_contains(help.out, "\n  --json");
        for (const char *at = help.out; (at = strstr(at, "\n  --")) != NULL; at++) {
            char flag[64];
            snprintf(flag, sizeof flag, "| `%.*s", (int)strcspn(at + 3, " "), at + 3);
            assert_contains(page->out, flag);
        }
    }
}

static void the_version_is_the_headers(void **state)
{
    (void)state;
    char expected[64];
    snprintf(expected, sizeof expected, "gradweave %d.%d.%d\n", GW_VERSION_MAJOR, GW_VERSION_MINOR,
             GW_VERSION_PATCH);
    assert_string_equal(shell(0, GRADWEAVE "--version")->out, expected);
}

static void bad_flags_name_the_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "a command is needed"},
        {"bnech", "unknown command \"bnech\""},
        {"plan", "\"plan allreduce\""},
        {"topo --jsno", "the nearest is --json"},
        {"topo --json=yes", "--json takes no value"},
        {"topo --engine-options hsots=2", "the nearest is \"hosts\""},
        {"topo -j", "unknown flag -j"},
        {"topo now", "unexpected argument \"now\""},
        {"plan allreduce --count 5", "--ranks is required"},
        {"plan allreduce --ranks 5", "--count is required"},
        {PLAN "--options codec=1bit --options op=mean", "--options is given twice"},
        {PLAN "--ranks", "--ranks needs a value"},
        {PLAN "--ranks 0", "--ranks: \"0\" is not a whole number from 1"},
        {PLAN "--count -1", "--count: \"-1\""},
        {PLAN "--count 1.5", "--count: \"1.5\""},
        {PLAN "--count 1e30", "--count: \"1e30\""},
        {PLAN "--type byte", "--type: \"byte\""},
        {PLAN "--type int64 --options op=mean", "type i64 cannot use op=mean"},
        {"bench --type u8", "--type: codecs do not apply to u8"},
        {PLAN "--options codec=3bit", "codec=3bit"},
        {PLAN "--options 'codec=1bit op=max'", "op=max cannot use codec=1bit"},
        {PLAN "--options ratio=1%", "\"ratio\" has no effect on codec=none"},
        {"bench --options ratio=1%", "\"ratio\" has no effect on any codec of --codecs"},
        {PLAN "--hosts 5", "hosts"},
        {PLAN "--link 10", "link=10"},
        {PLAN "--dot --json", "not both"},
        {"bench --sizes 4KiB,,8KiB", "--sizes: \"\""},
        {"bench --sizes 2", "--sizes: \"2\""},
        {"bench --counts 3e9", "--counts: \"3e9\""},
        {"bench --sizes 4KiB --counts 5", "not both"},
        {"bench --codecs none,3bit", "--codecs: \"3bit\" is not one of none, 1bit"},
        {"bench --algos ring --options algo=tree", "give only one"},
        {"bench --options op=max", "op=max cannot use codec=1bit"},
        {"bench --engine-options thraeds=2", "the nearest is \"threads\""},
        {"bench --gnuplot --json", "not both"},
        {"bench --gnuplot --gpu --only kernels", "which --only leaves out"},
        {"bench --repeats 0", "--repeats: \"0\""},
        {"bench --time soon", "--time: \"soon\""},
    };

    for (size_t i = 0; i < LENGTH(cases); i++) {
        const outcome *o = shell(2, GRADWEAVE "%s", cases[i][0]);
        assert_contains(o->err, cases[i][1]);
        assert_string_equal(o->out, "");
    }
}

static void a_job_speaks_once(void **state)
{
    (void)state;
    static const char *const mistakes[] = {"bnech", "bench --szies 1", "bench --codecs 3bit",
                                           "bench --engine-options thraeds=2"};

    for (size_t i = 0; i < LENGTH(mistakes); i++) {
        const outcome *o = shell(2, MPIRUN "3 " GRADWEAVE "%s", mistakes[i]);
        assert_int_equal(occurrences(o->err, "gradweave: "), 1);
    }
    assert_int_equal(occurrences(shell(0, MPIRUN "3 " GRADWEAVE "bench --help")->out, "Usage"), 1);
    assert_true(number_at(parsed(shell(0, MPIRUN "2 " GRADWEAVE PLAN "--json")), "ranks") == 4);
    assert_true(json_object_size(parsed(shell(0, MPIRUN "2 " GRADWEAVE "topo --json"))) > 0);
}

static void lost_output_is_a_failure(void **state)
{
    (void)state;
    assert_contains(shell(1, GRADWEAVE PLAN "--json >/dev/full")->err, "could not be written");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(help_lists_the_commands),
        cmocka_unit_test(the_reference_has_every_flag_of_the_help),
        cmocka_unit_test(the_version_is_the_headers),
        cmocka_unit_test(bad_flags_name_the_cause),
        cmocka_unit_test(a_job_speaks_once),
        cmocka_unit_test(lost_output_is_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
