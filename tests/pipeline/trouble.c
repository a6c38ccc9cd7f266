/* Bad input, failing callbacks, and slow or missing peers, on four ranks. */
#include "tests/pipeline/job.h"

enum {
    LAYERS = 8
};

/* Rank 2 makes the odd call, and the others a good one. All must fail, and say the same. */
static void assert_refused(gw_engine *engine, const gw_model *odd, const char *options,
                           const char *sync_options, gw_status status, const char *words)
{
    toy *good = toy_create(LAYERS, 20, true);
    gw_pipeline *pipeline = (gw_pipeline *)good;
    const bool is_odd = world_rank == 2;

    assert_fails(gw_pipeline_create(engine, is_odd ? odd : &good->model, is_odd ? options : NULL,
                                    is_odd ? sync_options : NULL, &pipeline),
                 status, words);
    assert_null(pipeline);
    toy_destroy(good);
}

static void assert_engine_works(gw_engine *engine)
{
    toy *t = toy_create(LAYERS, 20, true);
    gw_pipeline *pipeline = open_pipeline(engine, t, "microbatches=3", NULL);

    assert_true(step_error(pipeline, t) == 0);
    close_pipeline(pipeline, t);
    assert_int_equal(counter_of(engine, GW_ENGINE_PLAN_BYTES), 0);
}

static void bad_options_fail_on_every_rank(void **state)
{
    static const struct {
        const char *options, *sync_options;
        gw_status status;
        const char *words;
    } cases[] = {
        {"stages=0", NULL, GW_ERR_OPTION, "stages=0 is not valid"},
        {"microbatches=0", NULL, GW_ERR_OPTION, "microbatches=0 is not valid"},
        {"replicas=3", NULL, GW_ERR_OPTION, "3 replicas cannot share 4 ranks"},
        {"stages=2", NULL, GW_ERR_OPTION, "without a stage"},
        {"stages=8", NULL, GW_ERR_OPTION, "only schedule=interleaved"},
        {"codec=1bit", NULL, GW_ERR_OPTION, "boundaries have no residuals"},
        {"op=mean", NULL, GW_ERR_OPTION, "not to a pipeline"},
        {NULL, "stages=4", GW_ERR_OPTION, "in the sync options"},
        {NULL, "nonfinite=skip staleness=1", GW_ERR_OPTION, "needs staleness=0"},
        {NULL, "lag=bounded staleness=1", GW_ERR_OPTION, "needs lag=fixed"},
        {NULL, "exchange=weights period=4", GW_ERR_OPTION, "cannot take exchange=weights"},
        {NULL, "period=4", GW_ERR_OPTION, "has no effect on gradients"},
        {"schedule=interleaved stages=9", NULL, GW_ERR_ARGUMENT, "more than the model's 8 layers"},
        {"microbatches=2", NULL, GW_ERR_MISMATCH, "disagree on microbatches"},
        {"schedule=gpipe", NULL, GW_ERR_MISMATCH, "disagree on schedule"},
        {"codec=8bit", NULL, GW_ERR_MISMATCH, "disagree on codec"},
        {NULL, "nonfinite=skip", GW_ERR_MISMATCH, "disagree on nonfinite"},
    };
    toy *t = toy_create(LAYERS, 20, true);

    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_refused(*state, &t->model, cases[i].options, cases[i].sync_options, cases[i].status,
                       cases[i].words);
    toy_destroy(t);
    assert_engine_works(*state);
}

static void bad_models_fail_on_every_rank(void **state)
{
    static const struct {
        gw_layer layer;
        gw_status status;
        const char *words;
    } cases[] = {
        {{.count = 6, .type = GW_F32},
         GW_ERR_MISMATCH,
         "output of layer 3: rank 0 has 24 values of f32, rank 2 has 6 values of f32"},
        {{.count = 24, .type = GW_F64}, GW_ERR_MISMATCH, "24 values of f64"},
        {{.count = 24, .type = GW_F32, .cost = 2}, GW_ERR_MISMATCH, "the cost of layer 3"},
        {{.count = 0, .type = GW_F32}, GW_ERR_ARGUMENT, "layer 3 ends stage 1"},
        {{.count = (size_t)1 << 29, .type = GW_F32}, GW_ERR_ARGUMENT, "layer 3 ends stage 1"},
        {{.count = SIZE_MAX, .type = GW_F32}, GW_ERR_ARGUMENT, "layer 3: "},
        {{.count = 24, .type = (gw_dtype)99}, GW_ERR_ARGUMENT, "layer 3: "},
        {{.count = 24, .type = GW_F32, .cost = -1}, GW_ERR_ARGUMENT, "the cost of layer 3"},
        {{.count = 24, .type = GW_F32, .cost = NAN}, GW_ERR_ARGUMENT, "the cost of layer 3"},
    };
    toy *t = toy_create(LAYERS, 20, false);

    assert_refused(*state, NULL, NULL, NULL, GW_ERR_ARGUMENT, "model is NULL");
    assert_refused(*state, &t->model, "schedule=zero-bubble", NULL, GW_ERR_ARGUMENT, "weight");
    assert_refused(*state, &t->model, NULL, NULL, GW_ERR_MISMATCH, "the weight callback");
    t->model.weight = t->model.forward;

    gw_model odd = t->model;
    odd.layer_count = 7;
    assert_refused(*state, &odd, NULL, NULL, GW_ERR_MISMATCH, "the number of layers");
    odd.layer_count = 3;
    assert_refused(*state, &odd, NULL, NULL, GW_ERR_ARGUMENT,
                   "4 stages are more than the model's 3 layers");
    odd.layer_count = 0;
    assert_refused(*state, &odd, NULL, NULL, GW_ERR_ARGUMENT, "layers, not 0");
    odd.layer_count = LAYERS;
    odd.layers = NULL;
    assert_refused(*state, &odd, NULL, NULL, GW_ERR_ARGUMENT, "layers are NULL");
    odd.backward = NULL;
    assert_refused(*state, &odd, NULL, NULL, GW_ERR_ARGUMENT, "backward callback is NULL");

    assert_fails(gw_pipeline_create(*state, &t->model, NULL, NULL, NULL), GW_ERR_ARGUMENT, "NULL");
    for (size_t i = 0; i < LENGTH(cases); i++) {
        t->layers[3] = cases[i].layer;
        assert_refused(*state, &t->model, NULL, NULL, cases[i].status, cases[i].words);
    }
    toy_destroy(t);
    assert_engine_works(*state);
}

static void structs_of_another_size_are_refused(void **state)
{
    toy *t = toy_create(LAYERS, 20, true);

    assert_refused(*state, &(gw_model){.layers = t->layers}, NULL, NULL, GW_ERR_ARGUMENT,
                   "are 0 and 0; set them with GW_MODEL_SIZES");
    t->model.layer_size = offsetof(gw_layer, cost);
    assert_refused(*state, &t->model, NULL, NULL, GW_ERR_ARGUMENT, "build against this release");
    t->model.layer_size = sizeof(gw_layer);
    t->model.size = offsetof(gw_model, gpu_address);
    assert_refused(*state, &t->model, NULL, NULL, GW_ERR_ARGUMENT, "build against this release");
    toy_destroy(t);
}

static void replicas_that_disagree_on_a_tensor_fail_every_stage(void **state)
{
    toy *t = toy_create(LAYERS, 20, false);
    gw_pipeline *pipeline;

    assert_ok(gw_pipeline_create(*state, &t->model, "replicas=2", NULL, &pipeline));
    const gw_stage *own = next_own(pipeline, NULL);
    t->layers[LAYERS - 1].count -= (size_t)own->replica;
    add_gradients(t, own);
    assert_fails(gw_pipeline_commit(pipeline), GW_ERR_MISMATCH, "at stage 1");
    assert_non_null(strstr(gw_last_error(), "rank 3 has"));
    assert_fails(gw_pipeline_step(pipeline, NULL), GW_ERR_STATE, "not been committed");
    close_pipeline(pipeline, t);
}

static int step_within_a_step(toy *t, char kind, const gw_pass *pass)
{
    (void)kind;
    (void)pass;
    return gw_pipeline_step(t->context, NULL) != GW_ERR_STATE;
}

static void calls_out_of_order_change_nothing(void **state)
{
    toy *t = toy_create(LAYERS, 20, false);
    gw_pipeline *pipeline = open_pipeline(*state, t, NULL, NULL);

    assert_fails(gw_pipeline_commit(pipeline), GW_ERR_STATE, "committed already");
    assert_fails(gw_pipeline_commit(NULL), GW_ERR_ARGUMENT, "NULL");
    assert_fails(gw_pipeline_step(NULL, NULL), GW_ERR_ARGUMENT, "NULL");
    assert_ok(gw_pipeline_destroy(NULL));
    assert_null(gw_pipeline_stage(NULL, 0));
    assert_null(gw_pipeline_stage(pipeline, -1));
    assert_null(gw_pipeline_stage(pipeline, world_size));
    assert_fails(gw_sync_destroy(next_own(pipeline, NULL)->sync), GW_ERR_STATE, "a stage's");
    t->hook = step_within_a_step;
    t->context = pipeline;
    assert_true(step_error(pipeline, t) == 0);
    close_pipeline(pipeline, t);
}

typedef struct mishap {
    const char *options;
    char kind;
    int stage, microbatch;
    const char *words;
} mishap;

static int fail_in_the_last_replica(toy *t, char kind, const gw_pass *pass)
{
    const mishap *m = t->context;
    const bool here = pass->stage->replica == pass->stage->replicas - 1 &&
                      pass->stage->index == m->stage && pass->microbatch == m->microbatch;
    return here && kind == m->kind && pass->step == 1 ? -7 : 0;
}

static void a_failing_callback_ends_the_step_on_every_rank(void **state)
{
    static mishap mishaps[] = {
        {"schedule=1f1b", 'F', 0, 0, "forward pass of micro-batch 0 at stage 0 returned -7"},
        {"schedule=gpipe", 'B', 0, 4, "backward pass of micro-batch 4 at stage 0 returned -7"},
        {"schedule=interleaved codec=8bit", 'B', 5, 2, "at stage 5"},
        {"schedule=zero-bubble", 'W', 3, 4, "weight pass of micro-batch 4 at stage 3"},
        {"schedule=1f1b replicas=2", 'F', 1, 1, "step 1 of a pipeline failed"},
        {"schedule=interleaved replicas=2", 'W', 0, 4, "weight pass of micro-batch 4 at stage 0"},
    };

    for (size_t i = 0; i < LENGTH(mishaps); i++) {
        toy *t = toy_create(LAYERS, 5000, true);
        gw_pipeline *pipeline =
            open_pipeline(*state, t, FORMAT("microbatches=5 %s", mishaps[i].options), "codec=8bit");

        t->hook = fail_in_the_last_replica;
        t->context = &mishaps[i];
        assert_ok(gw_pipeline_step(pipeline, NULL));
        assert_fails(gw_pipeline_step(pipeline, NULL), GW_ERR_KERNEL, mishaps[i].words);
        assert_fails(gw_pipeline_step(pipeline, NULL), GW_ERR_STATE, "can only be destroyed");
        close_pipeline(pipeline, t);
    }
    assert_engine_works(*state);
}

static bool codec_fails;

static size_t as_many_bytes(const gw_block *block)
{
    return block->count * sizeof(float);
}

static int encode_or_fail(const gw_block *block, const float *values, void *code)
{
    memcpy(code, values, as_many_bytes(block));
    return codec_fails ? -3 : 0;
}

static int decode_copy(const gw_block *block, const void *code, float *values)
{
    memcpy(values, code, as_many_bytes(block));
    return 0;
}

static void a_failing_codec_ends_the_step_at_every_stage(void **state)
{
    static const char *const syncs[] = {"nonfinite=propagate", "nonfinite=skip", "staleness=2"};
    const gw_codec_definition codec = {.size = sizeof codec,
                                       .name = "fragile",
                                       .bytes = as_many_bytes,
                                       .encode = encode_or_fail,
                                       .decode = decode_copy};

    assert_ok(gw_codec_register(&codec));
    for (size_t i = 0; i < LENGTH(syncs); i++) {
        toy *t = toy_create(LAYERS, 5000, true);
        gw_pipeline *pipeline = open_pipeline(*state, t, "microbatches=2 replicas=2",
                                              FORMAT("codec=fragile %s", syncs[i]));

        codec_fails = world_rank == 3;
        for (int step = 0; i == 2 && step < 2; step++)
            assert_ok(gw_pipeline_step(pipeline, NULL));
        assert_fails(gw_pipeline_step(pipeline, NULL), GW_ERR_KERNEL,
                     "a codec of stage 1's sync returned -3 on rank 3");
        close_pipeline(pipeline, t);
    }
    assert_engine_works(*state);
}

/* Timeouts */

static int dawdle_in_one_replica(toy *t, char kind, const gw_pass *pass)
{
    (void)t;
    if (kind == 'F' && pass->stage->index == 0 && pass->stage->replica == 0)
        sleep_seconds(0.1);
    return 0;
}

/* The other replica waits for its partners, and for the step's end, twice as long as `timeout`. */
static void many_slow_passes_are_no_dead_peer(void **state)
{
    toy *t = toy_create(LAYERS, 20, false);
    gw_pipeline *pipeline = open_pipeline(
        *state, t, FORMAT("microbatches=20 replicas=2 timeout=%s", world_rank > 0 ? "1s" : "1h"),
        NULL);

    t->hook = dawdle_in_one_replica;
    assert_true(step_error(pipeline, t) < 1e-6);
    close_pipeline(pipeline, t);
}

/* Stays until the engine has failed, which a sync says before it looks at its arguments. */
static int hang(toy *t, char kind, const gw_pass *pass)
{
    (void)t;
    while (kind == 'B' && pass->stage->index == 1 && pass->stage->replica == 1 &&
           gw_sync_ready(pass->stage->sync, -1) == GW_ERR_ARGUMENT)
        sleep_seconds(0.01);
    return 0;
}

static void time_out(toy_hook hook, int absent, const char *words)
{
    gw_engine *engine = world_engine(NULL);
    toy *t = toy_create(LAYERS, 20, false);
    gw_pipeline *pipeline = open_pipeline(engine, t, "microbatches=3 replicas=2 timeout=1s", NULL);

    t->hook = hook;
    if (world_rank != absent)
        assert_fails(gw_pipeline_step(pipeline, NULL), GW_ERR_TIMEOUT, words);
    meet(MPI_COMM_WORLD);
    assert_int_equal(gw_pipeline_destroy(pipeline), world_rank == absent ? GW_ERR_TIMEOUT : GW_OK);
    assert_ok(gw_engine_destroy(engine));
    toy_destroy(t);
}

static void a_pass_that_hangs_is_named(void **state)
{
    (void)state;
    time_out(hang, -1, "waiting for the backward pass of micro-batch 0 at stage 1 on rank 3");
}

static void a_rank_that_never_comes_is_named(void **state)
{
    (void)state;
    time_out(NULL, 1, "in step 0 of a pipeline, waiting for rank 1");
}

static void a_rank_that_leaves_early_is_noticed_before_the_timeout(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    toy *t = toy_create(LAYERS, 20, false);
    gw_pipeline *pipeline = open_pipeline(engine, t, "microbatches=3 replicas=2 timeout=1h", NULL);

    assert_ok(gw_pipeline_step(pipeline, NULL));
    if (world_rank != 1)
        assert_int_equal(gw_pipeline_step(pipeline, NULL), GW_ERR_MISMATCH);
    assert_int_equal(gw_pipeline_destroy(pipeline), world_rank == 1 ? GW_ERR_MISMATCH : GW_OK);
    assert_ok(gw_engine_destroy(engine));
    toy_destroy(t);
}

static void so_is_one_that_calls_its_stages_sync_alone(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    toy *t = toy_create(LAYERS, 20, false);
    gw_pipeline *pipeline = open_pipeline(engine, t, "microbatches=3 replicas=2 timeout=1h", NULL);

    assert_ok(gw_pipeline_step(pipeline, NULL));
    assert_fails(world_rank == 3 ? gw_sync_drain(next_own(pipeline, NULL)->sync)
                                 : gw_pipeline_step(pipeline, NULL),
                 GW_ERR_MISMATCH, "rank 3 has left out step 1");
    gw_pipeline_destroy(pipeline);
    assert_ok(gw_engine_destroy(engine));
    toy_destroy(t);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(bad_options_fail_on_every_rank),
        engine_test(bad_models_fail_on_every_rank),
        engine_test(structs_of_another_size_are_refused),
        engine_test(replicas_that_disagree_on_a_tensor_fail_every_stage),
        engine_test(calls_out_of_order_change_nothing),
        engine_test(a_failing_callback_ends_the_step_on_every_rank),
        engine_test(a_failing_codec_ends_the_step_at_every_stage),
        engine_test(many_slow_passes_are_no_dead_peer),
        cmocka_unit_test(a_pass_that_hangs_is_named),
        cmocka_unit_test(a_rank_that_never_comes_is_named),
        cmocka_unit_test(a_rank_that_leaves_early_is_noticed_before_the_timeout),
        cmocka_unit_test(so_is_one_that_calls_its_stages_sync_alone),
    };
    return harness_main(argc, argv, tests);
}
