/* Steps that go well, on any number of ranks. */
#include "tests/pipeline/job.h"

#include <gradweave/topology.h>

enum {
    LAYERS = 9,
    /* Far past any MPI's eager limit. */
    WIDE = 1 << 17
};

static const double ROUNDING = 1e-6;

/* Two where the ranks allow it. */
static int replicas(void)
{
    return world_size % 2 == 0 ? 2 : 1;
}

static void every_schedule_gives_the_serial_bits(void **state)
{
    /* One micro-batch leaves no stage a steady state, and seven are no multiple of the ranks. */
    static const int counts[] = {1, 7};

    for (size_t i = 0; i < LENGTH(schedules) * LENGTH(counts); i++) {
        const char *schedule = schedules[i / LENGTH(counts)];
        const int m = counts[i % LENGTH(counts)];
        toy *t = toy_create(LAYERS, 20, m == 1 || strcmp(schedule, "zero-bubble") == 0);
        gw_pipeline *pipeline =
            open_pipeline(*state, t, FORMAT("schedule=%s microbatches=%d", schedule, m), NULL);

        for (int step = 0; step < 3; step++)
            assert_true(step_error(pipeline, t) == 0);
        const gw_stage *s = next_own(pipeline, NULL);
        assert_int_equal(t->stages[s->index].most_held, s->slots);
        if (strcmp(schedule, "1f1b") == 0)
            assert_true(s->slots <= world_size - s->index);
        close_pipeline(pipeline, t);
    }
}

static void replicas_sum_their_gradients(void **state)
{
    for (size_t i = 0; i < LENGTH(schedules); i++) {
        toy *t = toy_create(LAYERS, 20, true);
        gw_pipeline *pipeline = open_pipeline(
            *state, t, FORMAT("schedule=%s microbatches=5 replicas=%d", schedules[i], replicas()),
            NULL);

        for (int step = 0; step < 3; step++)
            assert_true(step_error(pipeline, t) < ROUNDING);
        close_pipeline(pipeline, t);
    }
}

static void stages_that_share_ranks_pass_large_messages(void **state)
{
    for (int stages = 2 * world_size; stages <= 2 * world_size + 1; stages++) {
        toy *t = toy_create(stages, WIDE / 4, false);
        gw_pipeline *pipeline = open_pipeline(
            *state, t, FORMAT("schedule=interleaved stages=%d microbatches=5", stages), NULL);

        assert_true(step_error(pipeline, t) == 0);
        close_pipeline(pipeline, t);
    }
}

static void a_codec_shrinks_the_boundaries(void **state)
{
    static const struct {
        const char *name;
        double share, error;
    } codecs[] = {
        {"fp16", 0.5, 0.002}, {"bf16", 0.5, 0.02}, {"16bit", 0.5, 0.003}, {"8bit", 0.25, 0.15}};
    const size_t width = 4000;

    for (size_t i = 0; i < LENGTH(codecs); i++) {
        toy *t = toy_create(2 * world_size, width, false);
        gw_pipeline *pipeline = open_pipeline(
            *state, t, FORMAT("schedule=interleaved microbatches=3 codec=%s", codecs[i].name),
            NULL);
        const uint64_t messages = counter_of(*state, GW_ENGINE_MESSAGES_SENT);
        const uint64_t bytes = counter_of(*state, GW_ENGINE_BYTES_SENT);
        const double error = step_error(pipeline, t);
        const double raw = (double)((counter_of(*state, GW_ENGINE_MESSAGES_SENT) - messages) *
                                    width * sizeof(float));

        assert_true(error > 0 && error < codecs[i].error);
        assert_true((raw > 0) == (world_size > 1));
        assert_true((double)(counter_of(*state, GW_ENGINE_BYTES_SENT) - bytes) <=
                    1.05 * codecs[i].share * raw);
        close_pipeline(pipeline, t);
    }
}

/* Stage 0 stays in its second pass until the first's output has left, and stage 1 in its first
 * until the second's has come. */
static int outlast_a_transfer(toy *t, char kind, const gw_pass *pass)
{
    const int stage = pass->stage->index;
    const gw_engine_stat counter = stage == 0 ? GW_ENGINE_BYTES_SENT : GW_ENGINE_BYTES_RECEIVED;
    const uint64_t wanted = (uint64_t)(stage + 1) * WIDE * sizeof(float);

    if (kind != 'F' || stage + pass->microbatch != 1)
        return 0;
    for (int naps = 0; naps < 20000 && counter_of(t->context, counter) < wanted; naps++)
        sleep_seconds(1e-3);
    return counter_of(t->context, counter) < wanted;
}

static void transfers_advance_while_a_pass_runs(void **state)
{
    if (world_size == 1)
        skip();
    toy *t = toy_create(world_size, WIDE, false);
    gw_pipeline *pipeline = open_pipeline(*state, t, "microbatches=2", NULL);

    t->hook = outlast_a_transfer;
    t->context = *state;
    assert_true(step_error(pipeline, t) == 0);
    close_pipeline(pipeline, t);
}

/* Marks a stage's first tensor itself, and finds the rank's later stage marked in full. */
static int mark_early(toy *t, char kind, const gw_pass *pass)
{
    const gw_stage *stage = pass->stage;
    const gw_stage *later = next_own(t->context, stage);

    if (kind != 'B' || pass->microbatch < stage->microbatches - 1)
        return 0;
    assert_ok(gw_sync_ready(stage->sync, 0));
    if (later != NULL)
        assert_fails(gw_sync_ready(later->sync, 1), GW_ERR_STATE, "marked twice");
    return 0;
}

static void a_stage_is_exchanged_as_soon_as_its_last_pass_ends(void **state)
{
    toy *t = toy_create(12, 20, false);
    gw_pipeline *pipeline = open_pipeline(
        *state, t, FORMAT("schedule=interleaved microbatches=3 replicas=%d", replicas()),
        "bucket=1B");

    t->hook = mark_early;
    t->context = pipeline;
    for (int step = 0; step < 3; step++)
        assert_true(step_error(pipeline, t) < ROUNDING);
    close_pipeline(pipeline, t);
}

static int overflow_in_the_last_stage(toy *t, char kind, const gw_pass *pass)
{
    const gw_stage *stage = pass->stage;

    if (kind == 'W' && stage->index == stage->stages - 1 && stage->replica == 0 && t->batch < 0)
        t->gradients[stage->first_layer][3] = INFINITY;
    return 0;
}

static void assert_stepped_alike(gw_pipeline *const pipelines[2], toy *const toys[2])
{
    const double error = step_error(pipelines[0], toys[0]);

    assert_true(replicas() > 1 ? error > ROUNDING && error < 0.5 : error == 0);
    assert_true(step_error(pipelines[1], toys[1]) == error);
    for (const gw_stage *s = NULL; (s = next_own(pipelines[0], s)) != NULL;)
        assert_true(toy_error(toys[0], toys[1], s) == 0);
}

static void infinity_in_the_last_stage_makes_every_stage_skip(void **state)
{
    for (size_t i = 0; i < LENGTH(schedules); i++) {
        toy *toys[] = {toy_create(LAYERS, 3000, true), toy_create(LAYERS, 3000, true)};
        gw_pipeline *pipelines[2];
        int nonfinite = 0;

        for (int twin = 0; twin < 2; twin++)
            pipelines[twin] = open_pipeline(
                *state, toys[twin],
                FORMAT("schedule=%s microbatches=2 replicas=%d", schedules[i], replicas()),
                "codec=4bit nonfinite=skip");
        assert_stepped_alike(pipelines, toys);

        toys[0]->hook = overflow_in_the_last_stage;
        toys[0]->batch = -1;
        assert_ok(gw_pipeline_step(pipelines[0], &nonfinite));
        assert_int_equal(nonfinite, 1);
        for (const gw_stage *s = NULL; (s = next_own(pipelines[0], s)) != NULL;)
            for (int layer = s->first_layer; layer < s->end_layer; layer++)
                for (size_t j = 0; j < toys[0]->layers[layer].count; j++)
                    assert_true(toys[0]->gradients[layer][j] == 0);

        /* The twin never took that step, so the residuals must bear no trace of it. */
        toys[0]->batch = toys[1]->batch;
        assert_stepped_alike(pipelines, toys);
        close_pipeline(pipelines[0], toys[0]);
        close_pipeline(pipelines[1], toys[1]);
    }
}

static void without_skipping_every_rank_still_hears_of_an_infinity(void **state)
{
    toy *t = toy_create(LAYERS, 20, true);
    gw_pipeline *pipeline = open_pipeline(*state, t, "schedule=interleaved", NULL);
    int nonfinite = 0;

    t->hook = overflow_in_the_last_stage;
    t->batch = -1;
    assert_ok(gw_pipeline_step(pipeline, &nonfinite));
    assert_int_equal(nonfinite, 1);
    toy *serial = toy_serial(t, 1, 1);
    assert_true(toy_error(t, serial, next_own(pipeline, NULL)) == 0);
    toy_destroy(serial);
    close_pipeline(pipeline, t);
}

static void stale_gradients_come_a_step_late(void **state)
{
    toy *t = toy_create(LAYERS, 20, false);
    gw_pipeline *pipeline =
        open_pipeline(*state, t, FORMAT("microbatches=2 replicas=%d", replicas()), "staleness=1");
    const gw_stage *own = next_own(pipeline, NULL);

    assert_ok(gw_pipeline_step(pipeline, NULL));
    for (int step = 1; step <= 3; step++) {
        toy *earlier = toy_serial(t, 2, replicas());
        t->batch++;
        assert_ok(step < 3 ? gw_pipeline_step(pipeline, NULL) : gw_sync_drain(own->sync));
        assert_true(toy_error(t, earlier, own) < ROUNDING);
        toy_destroy(earlier);
    }
    close_pipeline(pipeline, t);
}

static void stages_are_placed_by_their_boundaries(void **state)
{
    (void)state;
    if (world_size != 4)
        skip();
    gw_engine *engine = world_engine("hosts=2");
    const gw_topology *topology = gw_engine_topology(engine);
    /* Of its three boundaries, the toy's middle one is the widest. */
    toy *t = toy_create(4, 20, false);
    gw_pipeline *pipeline = open_pipeline(engine, t, "microbatches=3", NULL);

    assert_int_equal(gw_topology_host(topology, gw_pipeline_stage(pipeline, 1)->rank),
                     gw_topology_host(topology, gw_pipeline_stage(pipeline, 2)->rank));
    assert_true(step_error(pipeline, t) == 0);
    close_pipeline(pipeline, t);
    assert_ok(gw_engine_destroy(engine));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(every_schedule_gives_the_serial_bits),
        engine_test(replicas_sum_their_gradients),
        engine_test(stages_that_share_ranks_pass_large_messages),
        engine_test(a_codec_shrinks_the_boundaries),
        engine_test(transfers_advance_while_a_pass_runs),
        engine_test(a_stage_is_exchanged_as_soon_as_its_last_pass_ends),
        engine_test(infinity_in_the_last_stage_makes_every_stage_skip),
        engine_test(without_skipping_every_rank_still_hears_of_an_infinity),
        engine_test(stale_gradients_come_a_step_late),
        cmocka_unit_test(stages_are_placed_by_their_boundaries),
    };
    return harness_main(argc, argv, tests);
}
