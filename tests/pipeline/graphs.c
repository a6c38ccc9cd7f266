/* The schedules, and their graphs in the checker and the interpreter. */
#include "graphs/pipeline/pipeline.h"
#include "graphs/verify/interpreter.h"
#include "tests/pipeline/toy.h"

#include <gradweave/check.h>

enum {
    STAGES = 16,
    MICROBATCHES = 64
};

typedef struct fixture {
    toy *toy;
    gw_layout layout;
    gw_stage stages[STAGES];
    gw_graph *graph;
} fixture;

static gw_topology *topologies[1 + STAGES]; /* by their number of ranks */

static int make_topologies(void **state)
{
    (void)state;
    for (int ranks = 1; ranks <= STAGES; ranks++)
        assert_ok(gw_topology_create(ranks, "topology=pu:16", &topologies[ranks]));
    return 0;
}

static int free_topologies(void **state)
{
    (void)state;
    for (int ranks = 1; ranks <= STAGES; ranks++)
        gw_topology_destroy(topologies[ranks]);
    return 0;
}

static int run_pass(gw_call *call, void *context)
{
    fixture *f = context;
    const gw_model *model = &f->toy->model;
    gw_pass pass;
    const gw_scheduled_pass at = gw_pipeline_pass(&f->layout, call, &pass);

    assert_int_equal(gw_call_rank(call), gw_layout_rank(&f->layout, 0, at.stage));
    pass.stage = &f->stages[at.stage];
    pass.slot = pass.microbatch % pass.stage->slots;
    return (gw_pass_fn[]){model->forward, model->backward, model->weight}[at.kind](&pass, f->toy);
}

static void build(fixture *f, toy *t, const char *schedule, int stages, int microbatches, int ranks,
                  const char *more)
{
    gw_options options = gw_options_default();
    gw_text text = {0};

    gw_text_add(&text, "schedule=%s stages=%d microbatches=%d %s", schedule, stages, microbatches,
                more);
    assert_ok(gw_options_parse(&options, text.chars, GW_SCOPE_PIPELINE));
    f->toy = t;
    assert_ok(
        gw_layout_make(t->layers, t->model.layer_count, &options, topologies[ranks], &f->layout));
    for (int i = 0; i < stages; i++)
        f->stages[i] = (gw_stage){.index = i,
                                  .stages = stages,
                                  .microbatches = microbatches,
                                  .first_layer = f->layout.first_layers[i],
                                  .end_layer = f->layout.first_layers[i + 1],
                                  .slots = gw_schedule_held(&f->layout.schedule, i)};
    assert_ok(gw_graph_create(ranks, &f->graph));
    assert_ok(gw_build_pipeline(
        f->graph, &f->layout, &options,
        &(gw_pass_kernel){t->model.weight != NULL ? GW_PASS_WEIGHT : GW_PASS_BACKWARD, run_pass,
                          NULL, f}));
    assert_ok(gw_graph_check(f->graph));
}

static void finish(fixture *f)
{
    gw_graph_destroy(f->graph);
    gw_layout_free(&f->layout);
}

static bool is(const char *schedule, const char *name)
{
    return strcmp(schedule, name) == 0;
}

static void every_graph_passes_the_checker(void **state)
{
    (void)state;
    fixture f;

    for (size_t i = 0; i < LENGTH(schedules); i++) {
        toy *t = toy_create(STAGES, 3, is(schedules[i], "zero-bubble"));
        for (int stages = 1; stages <= STAGES; stages++) {
            for (int m = 1; m <= MICROBATCHES; m++) {
                const int ranks = is(schedules[i], "interleaved") ? 1 + m % stages : stages;
                build(&f, t, schedules[i], stages, m, ranks, "");
                finish(&f);
            }
        }
        toy_destroy(t);
    }
}

static void check_theory(gw_schedule_id id, int stages, int m, int ranks)
{
    gw_schedule s;

    assert_ok(gw_schedule_make(id, stages, m, ranks, &s));
    assert_int_equal(s.count, stages * m * (id == GW_SCHEDULE_ZERO_BUBBLE ? 3 : 2));
    if (id == GW_SCHEDULE_GPIPE || id == GW_SCHEDULE_1F1B)
        assert_true(fabs(gw_schedule_idle_share(&s) - (stages - 1.0) / (m + stages - 1)) < 1e-12);
    if (id == GW_SCHEDULE_ZERO_BUBBLE && m >= stages)
        assert_int_equal(s.ticks, 3 * m + (stages - 1));
    if (id == GW_SCHEDULE_INTERLEAVED && m >= ranks && stages % ranks == 0)
        assert_int_equal(s.ticks, 3 * (stages / ranks * m + ranks - 1));

    for (int stage = 0; stage < stages && id != GW_SCHEDULE_INTERLEAVED; stage++) {
        const int limits[] = {[GW_SCHEDULE_GPIPE] = m,
                              [GW_SCHEDULE_1F1B] = stages - stage,
                              [GW_SCHEDULE_ZERO_BUBBLE] = stages};
        assert_int_equal(gw_schedule_held(&s, stage), GW_MIN(limits[id], m));
    }
    gw_schedule_free(&s);
}

static void idle_time_and_activations_are_those_of_theory(void **state)
{
    (void)state;
    for (int stages = 1; stages <= STAGES; stages++) {
        for (int m = 1; m <= MICROBATCHES; m++) {
            check_theory(GW_SCHEDULE_GPIPE, stages, m, stages);
            check_theory(GW_SCHEDULE_1F1B, stages, m, stages);
            check_theory(GW_SCHEDULE_ZERO_BUBBLE, stages, m, stages);
            for (int ranks = 1; ranks <= stages; ranks++)
                check_theory(GW_SCHEDULE_INTERLEAVED, stages, m, ranks);
        }
    }
}

/* Runs two steps, and returns the worst stage's error. */
static double interpret(const char *schedule, int stages, int m, int ranks, const char *more,
                        uint64_t seed)
{
    toy *t = toy_create(stages + (int)(seed % 4), 40, seed % 3 == 0 || is(schedule, "zero-bubble"));
    gw_interpreter *interpreter;
    fixture f;
    double worst = 0;

    build(&f, t, schedule, stages, m, ranks, more);
    assert_ok(gw_interpreter_create(f.graph, seed, &interpreter));
    for (t->batch = 0; t->batch < 2; t->batch++) {
        toy *serial = toy_serial(t, m, 1);
        assert_ok(gw_interpreter_step(interpreter, NULL, NULL));
        for (int i = 0; i < stages; i++) {
            const double error = toy_error(t, serial, &f.stages[i]);
            worst = error <= worst ? worst : error;
            assert_int_equal(t->stages[i].most_held, f.stages[i].slots);
        }
        toy_destroy(serial);
    }
    gw_interpreter_destroy(interpreter);
    finish(&f);
    toy_destroy(t);
    return worst;
}

static void any_legal_order_gives_the_serial_bits(void **state)
{
    (void)state;
    rng r = rng_seeded(8);

    for (uint64_t seed = 0; seed < 200; seed++) {
        const char *schedule = schedules[rng_below(&r, LENGTH(schedules))];
        const int stages = 1 + (int)rng_below(&r, 12);
        const int ranks = is(schedule, "interleaved") ? 1 + (int)rng_below(&r, stages) : stages;
        assert_true(interpret(schedule, stages, 1 + (int)rng_below(&r, 20), ranks, "", seed) == 0);
    }
}

static void a_codec_gives_the_same_result_wherever_the_stages_run(void **state)
{
    (void)state;
    const double error = interpret("1f1b", 4, 9, 4, "codec=8bit", 0);

    assert_true(error > 0 && error < 0.05);
    assert_true(interpret("gpipe", 4, 9, 4, "codec=8bit", 4) == error);
    assert_true(interpret("zero-bubble", 4, 9, 4, "codec=8bit", 8) == error);
    for (int ranks = 1; ranks <= 4; ranks++)
        assert_true(interpret("interleaved", 4, 9, ranks, "codec=8bit", 12) == error);
}

/* Nothing would bring back what a boundary clipped. */
static void a_boundary_keeps_an_outlier(void **state)
{
    enum {
        WIDTH = 1024
    };
    const float in[WIDTH] = {-100, 1};
    float code[WIDTH];
    float out[WIDTH];
    toy *t = toy_create(2, WIDTH, false);
    fixture f;

    (void)state;
    build(&f, t, "1f1b", 2, 1, 2, "codec=8bit");
    const gw_codec *codec = &f.graph->codings.at[0];
    assert_int_equal(gw_codec_encode(codec, (gw_key){0}, WIDTH, in, NULL, code), 0);
    assert_int_equal(gw_codec_decode(codec, WIDTH, code, &(gw_sink){out}), 0);
    assert_float_equal(out[0], -100, 0.4F);
    finish(&f);
    toy_destroy(t);
}

static void a_boundary_of_integers_is_not_coded(void **state)
{
    toy *t = toy_create(3, 1024, false);
    fixture f;

    (void)state;
    t->layers[0].type = GW_I64;
    build(&f, t, "1f1b", 3, 1, 3, "codec=8bit");
    assert_int_equal(f.graph->codings.count, 1);
    assert_int_equal(f.graph->codings.at[0].type, GW_F32);
    finish(&f);
    toy_destroy(t);
}

static size_t scratch_of(toy *t, const char *schedule, int m, int rank, const char *more)
{
    fixture f;
    gw_program program;

    build(&f, t, schedule, 4, m, is(schedule, "interleaved") ? 2 : 4, more);
    assert_ok(gw_program_make(f.graph, rank, 1, &program));
    const size_t bytes = program.scratch_bytes;
    gw_program_free(&program);
    finish(&f);
    return bytes;
}

static void boundary_memory_is_what_the_schedule_holds(void **state)
{
    (void)state;
    const size_t bytes = 4 << 20;
    toy *t = toy_create(4, 1, true);

    for (int layer = 0; layer < 4; layer++)
        t->layers[layer].count = bytes / sizeof(float);
    /* Three inputs held and one ahead, two gradients coming in, and two going out either way. */
    assert_int_equal(scratch_of(t, "1f1b", 16, 1, ""), (3 + 1 + 2 + 2 * 2) * bytes);
    for (size_t i = 0; i < LENGTH(schedules); i++) {
        const bool grows = is(schedules[i], "gpipe");
        for (const char *const *codec = (const char *[]){"", "codec=8bit", NULL}; *codec; codec++)
            assert_int_equal(scratch_of(t, schedules[i], 64, 1, *codec) -
                                 scratch_of(t, schedules[i], 32, 1, *codec),
                             grows ? 32 * bytes : 0);
    }
    toy_destroy(t);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_graph_passes_the_checker),
        cmocka_unit_test(idle_time_and_activations_are_those_of_theory),
        cmocka_unit_test(any_legal_order_gives_the_serial_bits),
        cmocka_unit_test(a_codec_gives_the_same_result_wherever_the_stages_run),
        cmocka_unit_test(a_boundary_keeps_an_outlier),
        cmocka_unit_test(a_boundary_of_integers_is_not_coded),
        cmocka_unit_test(boundary_memory_is_what_the_schedule_holds),
    };
    return cmocka_run_group_tests(tests, make_topologies, free_topologies);
}
