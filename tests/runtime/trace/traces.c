/* What a trace holds, and what happens when it cannot be written as usual. */
#include "tests/runtime/trace/reader.h"

#include <gradweave/plan.h>

#include <sys/resource.h>
#include <unistd.h>

enum {
    COUNT = 1 << 17,
    STEPS = 3
};

static float values[COUNT];

static void reduce(gw_engine *engine, const char *name, size_t count, const char *options)
{
    assert_ok(gw_allreduce(engine, name, values, values, count, GW_F32, options));
}

static int ranks_in(trace t)
{
    return t.json != NULL ? world_size : 0;
}

static size_t overlaps(trace t, int rank)
{
    size_t count = 0;

    for (const slice *a = t.slices; a < t.end; a++)
        if (slice_is(a, rank, "kernel", "grad", -1))
            for (const slice *b = t.slices; b < t.end; b++)
                count += slice_is(b, rank, "transfer", "grad", a->step) && b->start < a->end &&
                         a->start < b->end;
    return count;
}

static void transfers_overlap_kernels_and_none_is_missing(void **state)
{
    (void)state;
    gw_engine *engine = traced_engine("");
    for (int step = 0; step < STEPS; step++)
        reduce(engine, "grad", COUNT, "codec=4bit, chunk=32KiB");
    const uint64_t messages = counter_of(engine, GW_ENGINE_MESSAGES_SENT);
    const uint64_t bytes = counter_of(engine, GW_ENGINE_BYTES_SENT);
    const trace t = trace_of(engine);
    uint64_t traced[2] = {0};

    for (int rank = 0; rank < ranks_in(t); rank++) {
        assert_true(overlaps(t, rank) > 0);
        assert_int_equal(json_integer_value(trace_fact(t, rank, "dropped")), 0);
        for (int step = 0; step < STEPS; step++)
            assert_true(trace_count(t, rank, "kernel", "grad", step) > 0 &&
                        trace_count(t, rank, "wait", NULL, step) > 0);
    }
    for (const slice *s = t.slices; s < t.end; s++) {
        if (slice_is(s, 0, "transfer", "grad", -1) && strcmp(s->name, "send") == 0) {
            traced[0]++;
            traced[1] += (uint64_t)s->bytes;
        }
    }
    assert_true(world_rank > 0 || (traced[0] == messages && traced[1] == bytes));
    trace_free(t);
}

static int64_t clock_error(trace t, int rank)
{
    return llround(1e3 * json_number_value(trace_fact(t, rank, "clock_error_us")));
}

/* The ranks' own clocks are 1000 s apart. */
static void no_message_arrives_before_it_is_sent(void **state)
{
    (void)state;
    gw_engine *engine = traced_engine("");
    reduce(engine, "grad", COUNT, "algo=striped, chunk=32KiB");
    const trace t = trace_of(engine);
    size_t pairs = 0;

    for (const slice *send = t.slices; send < t.end; send++) {
        for (const slice *receive = t.slices; receive < t.end; receive++) {
            if (send->node < 0 || send->node != receive->node || strcmp(send->name, "send") != 0 ||
                send == receive)
                continue;
            assert_true(receive->rank == send->peer && receive->peer == send->rank);
            assert_true(send->start <= receive->end + 3 * (clock_error(t, send->rank) +
                                                           clock_error(t, receive->rank)));
            pairs++;
        }
    }
    assert_true(world_rank > 0 || pairs >= 2 * (size_t)(world_size - 1));
    for (int rank = 0; rank < ranks_in(t); rank++)
        assert_true(rank < 2 ? clock_error(t, rank) == 0
                             : clock_error(t, rank) > 0 && clock_error(t, rank) < 1e9);
    trace_free(t);
}

static void use_a_sync(gw_engine *engine)
{
    gw_sync *sync;

    assert_ok(gw_sync_create(engine, "codec=8bit", &sync));
    assert_ok(gw_sync_add(sync, "weights", values, 100, GW_F32, NULL, NULL));
    assert_ok(gw_sync_add(sync, "biases", values + 200, 10, GW_F32, NULL, NULL));
    assert_ok(gw_sync_commit(sync));
    for (int step = 0; step < STEPS; step++) {
        assert_ok(gw_sync_ready(sync, 0));
        assert_ok(gw_sync_ready(sync, 1));
        assert_ok(gw_sync_wait(sync));
    }
    assert_ok(gw_sync_destroy(sync));
}

static void use_a_table(gw_engine *engine)
{
    gw_table *table;

    assert_ok(gw_table_create(engine, "words", 4, NULL, &table));
    assert_ok(gw_table_pull(table, (uint64_t[]){1, 2, 3}, 3, values));
    assert_ok(gw_table_destroy(table));
}

static void use_a_plan(gw_engine *engine)
{
    gw_graph *graph;
    gw_plan *plan;

    assert_ok(gw_graph_create(world_size, &graph));
    const gw_buffer x = gw_graph_buffer(graph, "x", GW_CALLER, 8, GW_F32, 0);
    for (int rank = 0; rank < world_size; rank++)
        gw_graph_divide(graph, gw_tile(x, rank, 0), 2);
    assert_ok(gw_plan_create(engine, graph, NULL, &plan));
    gw_graph_destroy(graph);
    assert_ok(gw_plan_bind(plan, x, values));
    assert_ok(gw_plan_run(plan));
    assert_ok(gw_plan_destroy(plan));
}

static void syncs_tables_and_plans_show_by_tensor_and_step(void **state)
{
    (void)state;
    gw_engine *engine = traced_engine("");
    use_a_sync(engine);
    use_a_table(engine);
    use_a_plan(engine);
    const trace t = trace_of(engine);

    for (int rank = 0; rank < ranks_in(t); rank++) {
        assert_true(trace_count(t, rank, "transfer", "weights, biases", STEPS - 1) > 0);
        assert_int_equal(trace_count(t, rank, "copy", "biases", STEPS - 1), 2);
        assert_int_equal(trace_count(t, rank, "wait", NULL, STEPS - 1), 1);
        assert_true(trace_count(t, rank, "kernel", "words", 0) > 0);
        assert_int_equal(trace_count(t, rank, "kernel", "x", 0), 1);
    }
    trace_free(t);
}

static int do_nothing(const gw_pass *pass, void *context)
{
    (void)pass, (void)context;
    return 0;
}

/* Its replicas talk on an engine of their own, which GRADWEAVE_OPTIONS reaches too. */
static void a_pipeline_is_in_the_one_file(void **state)
{
    (void)state;
    const gw_layer layers[] = {{.count = 8}, {.count = 8}};
    const gw_model model = {GW_MODEL_SIZES, .layers = layers, .layer_count = 2,
                            .forward = do_nothing, .backward = do_nothing};
    char options[128];
    gw_pipeline *pipeline;

    snprintf(options, sizeof options, "trace=%s", trace_path(".json"));
    setenv("GRADWEAVE_OPTIONS", options, 1);
    gw_engine *engine = world_engine(NULL);
    assert_ok(gw_pipeline_create(engine, &model, "replicas=2, microbatches=3", NULL, &pipeline));
    unsetenv("GRADWEAVE_OPTIONS");
    for (int i = 0; gw_pipeline_stage(pipeline, i) != NULL; i++)
        if (gw_pipeline_stage(pipeline, i)->sync != NULL)
            assert_ok(gw_sync_add(gw_pipeline_stage(pipeline, i)->sync, "layer", values, 99, GW_F32,
                                  NULL, NULL));
    assert_ok(gw_pipeline_commit(pipeline));
    assert_ok(gw_pipeline_step(pipeline, NULL));
    assert_ok(gw_pipeline_destroy(pipeline));
    const trace t = trace_of(engine);
    int passes = 0;
    int talkers = 0;

    for (const slice *s = t.slices; s < t.end; s++) {
        passes += strcmp(s->name, "forward") == 0;
        if (!slice_is(s, s->rank, "transfer", "layer", 0))
            continue;
        talkers |= 1 << s->rank;
        assert_true(s->peer != s->rank && (s->peer ^ s->rank) != 3);
    }
    assert_int_equal(passes, 3 * ranks_in(t));
    assert_int_equal(talkers, (1 << ranks_in(t)) - 1);
    assert_int_not_equal(access(trace_path(".2.json"), F_OK), 0);
    trace_free(t);
}

static void names_stay_text(void **state)
{
    (void)state;
    static const char *const names[][2] = {
        {"a\"},{\\ \n\t\x01%s</script>", "a\"},{\\ \n\t\x01%s</script>"},
        {"poids é 重み 😀", "poids é 重み 😀"},
        {"é\xff\xc0\x80\xed\xa0\x80\xe2\x82", "é\\xFF\\xC0\\x80\\xED\\xA0\\x80\\xE2\\x82"}};
    char endless[3000] = "";
    gw_engine *engine = traced_engine("");

    for (size_t i = 0; i < LENGTH(names); i++)
        reduce(engine, names[i][0], 64, NULL);
    reduce(engine, memset(endless, 1, sizeof endless - 1), 64, NULL);
    const trace t = trace_of(engine);
    endless[512] = '\0';
    for (int rank = 0; rank < ranks_in(t); rank++) {
        for (size_t i = 0; i < LENGTH(names); i++)
            assert_true(trace_count(t, rank, "transfer", names[i][1], 0) > 0);
        assert_true(trace_count(t, rank, "transfer", endless, 0) > 0);
    }
    trace_free(t);
}

/* Rank 1 keeps all, in several pages; it does the same work as rank 0. */
static void the_oldest_events_are_dropped_and_counted(void **state)
{
    (void)state;
    gw_engine *engine = traced_engine(world_rank == 1 ? "" : "trace_memory=64KiB");
    for (int step = 0; step < 12; step++)
        reduce(engine, "grad", COUNT / 2, "algo=ring, chunk=4KiB");
    const trace t = trace_of(engine);
    json_int_t events[2] = {0};

    for (const slice *s = t.slices; s < t.end; s++)
        if (s->rank < 2)
            events[s->rank]++;
    if (world_rank == 0) {
        assert_in_range(events[0], 400, 65536 / 48);
        assert_int_equal(events[0] + json_integer_value(trace_fact(t, 0, "dropped")), events[1]);
        assert_int_equal(trace_count(t, 0, "transfer", "grad", 0), 0);
        assert_int_equal(trace_count(t, 0, "transfer", "grad", 11),
                         trace_count(t, 1, "transfer", "grad", 0));
    }
    trace_free(t);
}

static void engines_do_not_share_a_file(void **state)
{
    (void)state;
    gw_engine *first = traced_engine("");
    gw_engine *second = traced_engine("");

    reduce(second, "second", 64, NULL);
    assert_ok(gw_engine_destroy(second));
    trace_free(trace_of(first));
    if (world_rank == 0) {
        const trace t = trace_read(trace_path(".2.json"));
        assert_true(trace_count(t, 1, "transfer", "second", 0) > 0);
        trace_free(t);
    }
}

static void all_ranks_hear_that_it_cannot_be_written(void **state)
{
    (void)state;
    gw_engine *engine;
    struct rlimit limit;

    assert_fails(gw_engine_create(MPI_COMM_WORLD, "trace=no/such/folder.json", &engine), GW_ERR_IO,
                 "no/such/folder.json");
    assert_fails(gw_engine_create(MPI_COMM_WORLD, "trace=/dev/null", &engine), GW_ERR_IO,
                 "regular file");
    assert_fails(gw_engine_create(MPI_COMM_WORLD, world_rank == 1 ? "trace=on" : NULL, &engine),
                 GW_ERR_MISMATCH, "trace");

    engine = traced_engine("");
    reduce(engine, "grad", 64, NULL);
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, limit.rlim_max});
    const gw_status status = gw_engine_destroy(engine);
    setrlimit(RLIMIT_FSIZE, &limit);
    assert_fails(status, GW_ERR_IO, "ulimit -f");
    if (world_rank == 0)
        unlink(trace_path(".json"));
}

/* Before the engine is destroyed, since the usual answer to a timeout is MPI_Abort(). */
static void a_timeout_saves_each_rank_at_once(void **state)
{
    (void)state;
    const int absent = world_size - 1;
    gw_engine *engine = traced_engine("");
    char ending[32] = ".json";
    bool awaited = false;

    reduce(engine, "grad", 64, NULL);
    meet(MPI_COMM_WORLD);
    if (world_rank != absent) {
        assert_fails(gw_allreduce(engine, "grad", values, values, 64, GW_F32, "timeout=200ms"),
                     GW_ERR_TIMEOUT, "timed out");
    }
    meet(MPI_COMM_WORLD);
    if (world_rank == absent)
        assert_int_not_equal(gw_engine_destroy(engine), GW_OK);
    if (world_rank > 0)
        snprintf(ending, sizeof ending, ".rank%d.json", world_rank);
    const trace t = trace_read(trace_path(ending));

    assert_true(trace_count(t, world_rank, "transfer", "grad", 0) > 0);
    assert_non_null(trace_fact(t, world_rank, "failure"));
    for (const slice *s = t.slices; s < t.end; s++)
        awaited |= s->unfinished && s->peer == absent;
    assert_true(awaited || world_rank == absent);
    trace_free(t);
    if (world_rank != absent)
        assert_ok(gw_engine_destroy(engine));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(transfers_overlap_kernels_and_none_is_missing),
        cmocka_unit_test(no_message_arrives_before_it_is_sent),
        cmocka_unit_test(syncs_tables_and_plans_show_by_tensor_and_step),
        cmocka_unit_test(a_pipeline_is_in_the_one_file),
        cmocka_unit_test(names_stay_text),
        cmocka_unit_test(the_oldest_events_are_dropped_and_counted),
        cmocka_unit_test(engines_do_not_share_a_file),
        cmocka_unit_test(all_ranks_hear_that_it_cannot_be_written),
        cmocka_unit_test(a_timeout_saves_each_rank_at_once),
    };
    return harness_main(argc, argv, tests);
}
