/* gradweave plan pipeline. */
#include "tests/cli/shell.h"

#define PLAN GRADWEAVE "plan pipeline "

static void assert_member(json_t *plan, const char *path, const char *expected)
{
    char *text = json_dumps(member(plan, path), JSON_COMPACT);
    assert_string_equal(text, expected);
    free(text);
}

static void json_lists_the_passes_of_each_stage(void **state)
{
    (void)state;
    json_t *plan = parsed(shell(0, PLAN "--schedule 1f1b --stages 2 --microbatches 3 --json"));
    assert_member(plan, "stages",
                  "[[\"F0\",\"F1\",\"B0\",\"F2\",\"B1\",\"B2\"],"
                  "[\"F0\",\"B0\",\"F1\",\"B1\",\"F2\",\"B2\"]]");
    assert_member(plan, "activations_held", "[2,1]");
    assert_float_equal(number_at(plan, "idle_share"), 0.25, 1e-6);

    plan = parsed(shell(0, PLAN "--schedule zero-bubble --stages 2 --microbatches 2 --json"));
    assert_member(plan, "stages.1", "[\"F0\",\"B0\",\"F1\",\"B1\",\"W0\",\"W1\"]");

    plan = parsed(shell(0, PLAN "--schedule interleaved --stages 8 --microbatches 16 --json"));
    assert_int_equal(json_array_size(member(plan, "stages")), 8);
    assert_int_equal(number_at(plan, "ranks"), 4);
    assert_float_equal(number_at(plan, "idle_share"), 3.0 / 35, 1e-6);
}

static void the_chart_shows_when_each_stage_works(void **state)
{
    (void)state;
    const outcome *o = shell(0, PLAN "--schedule gpipe --stages 2 --microbatches 2");
    assert_contains(o->out, "stage 0  F0 F1 .  .  .  B0--- B1---\n"
                            "stage 1  .  F0 F1 B0--- B1--- .  .\n");

    o = shell(0, PLAN "--stages 4 --microbatches 16");
    assert_int_equal(occurrences(o->out, " F15"), 4);
    assert_int_equal(occurrences(o->out, " B15"), 4);
    assert_contains(o->out, "idle share       15.8%");
    assert_contains(o->out, "activations held 4, 3, 2, 1");
    assert_contains(shell(0, PLAN "--stages 2 --microbatches 1 --dot")->out, "digraph");
}

static void help_on_plan_covers_both_kinds(void **state)
{
    (void)state;
    const outcome *o = shell(0, GRADWEAVE "plan --help");
    assert_contains(o->out, "--count");
    assert_contains(o->out, "--microbatches");
}

static void bad_flags_name_the_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"--stages 0 --microbatches 4", "--stages: \"0\""},
        {"--stages 4 --microbatches 0", "--microbatches: \"0\""},
        {"--stages 4", "--microbatches is required"},
        {"--stages 4 --microbatches 4 --schedule 2f2b", "zero-bubble"},
        {"--stages 4 --microbatches 4 --ranks 2", "only schedule=interleaved"},
        {"--stages 4 --microbatches 4 --ranks 5", "--ranks: \"5\""},
        {"--stages 64 --microbatches 65536", "pass the limit"},
        {"--stages 4 --microbatches 4 --json --dot", "not both"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_contains(shell(2, PLAN "%s", cases[i][0])->err, cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_lists_the_passes_of_each_stage),
        cmocka_unit_test(the_chart_shows_when_each_stage_works),
        cmocka_unit_test(help_on_plan_covers_both_kinds),
        cmocka_unit_test(bad_flags_name_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
