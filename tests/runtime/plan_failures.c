/* Declared graphs that go wrong. As in refusals.c, no error may take a timeout to come. */
#include "tests/runtime/shift.h"

enum {
    FAILING_STEP = 2
};

static int produce(gw_call *call, void *context)
{
    (void)context;
    const tensor t = {GW_F32, gw_call_count(call, 0), 0, gw_call_data(call, 0)};
    const bool fails = gw_call_step(call) == FAILING_STEP;

    tensor_fill(t, fails ? -1 : (double)gw_call_step(call));
    return fails ? 42 : 0;
}

static int consume(gw_call *call, void *context)
{
    (void)context;
    assert_all_equal((tensor){GW_F32, gw_call_count(call, 0), 0, gw_call_data(call, 0)},
                     (double)gw_call_step(call));
    return 0;
}

/* Rank 0 produces a tile, which passes along the first `ranks`, each of which looks at it. */
static gw_graph *declare_chain(int ranks, bool as_message)
{
    gw_graph *g = world_graph();
    const gw_kernel producer = gw_graph_kernel(g, "produce", produce, NULL);
    const gw_kernel consumer = gw_graph_kernel(g, "consume", consume, NULL);
    gw_ref tile = (as_message ? gw_graph_message : gw_graph_temporary)(g, 0, LARGE / 8, GW_F32);

    gw_graph_compute(g, producer, 0, (gw_operand[]){gw_write(tile)}, 1);
    for (int rank = 0; rank < ranks; rank++) {
        tile = gw_graph_send(g, rank, tile);
        gw_graph_compute(g, consumer, 0, (gw_operand[]){gw_read(tile)}, 1);
    }
    return g;
}

static void assert_kernel_failed(gw_status status)
{
    assert_fails(status, GW_ERR_KERNEL, "step 2 of plan");
    assert_fails(status, GW_ERR_KERNEL, "(produce) returned 42 on rank 0");
}

static void a_failed_kernel_fails_its_step_on_every_rank(void **state)
{
    for (int variant = 0; variant < 3; variant++) {
        /* In the last, no other rank depends on the kernel. */
        gw_plan *plan =
            plan_of(*state, declare_chain(variant < 2 ? world_size : 1, variant == 1), "depth=5");

        for (int step = 0; step < 5; step++)
            assert_ok(gw_plan_start(plan, NULL));
        assert_ok(gw_plan_wait(plan, FAILING_STEP - 1));
        assert_kernel_failed(gw_plan_wait(plan, FAILING_STEP));
        assert_kernel_failed(gw_plan_wait(plan, 4));
        assert_ok(gw_plan_wait(plan, 0));
        assert_fails(gw_plan_start(plan, NULL), GW_ERR_STATE, "produce");
        assert_ok(gw_plan_destroy(plan));
        assert_engine_sums(*state, MPI_COMM_WORLD, variant);
    }
}

static void destroying_reports_a_failure_that_nobody_waited_for(void **state)
{
    gw_plan *plan = plan_of(*state, declare_chain(world_size, false), "depth=4");

    for (int step = 0; step < 4; step++)
        assert_ok(gw_plan_start(plan, NULL));
    assert_kernel_failed(gw_plan_destroy(plan));
}

/* Ranks that poll learn of a failure at different times, so one may have started more steps. */
static void a_rank_that_ran_ahead_of_a_failure_does_not_wait_for_the_others(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    gw_plan *plan = plan_of(engine, declare_chain(world_size, false), "depth=4");
    const int last_step = FAILING_STEP + is_last_rank();

    for (int step = 0; step <= last_step; step++)
        assert_ok(gw_plan_start(plan, NULL));
    assert_kernel_failed(gw_plan_wait(plan, last_step));
    assert_fails(gw_plan_destroy(plan), GW_ERR_MISMATCH, "the number of steps started");
    assert_ok(gw_engine_destroy(engine));
}

static void a_port_never_lends_what_a_failed_kernel_left(void **state)
{
    gw_graph *g = world_graph();
    const gw_kernel producer = gw_graph_kernel(g, "produce", produce, NULL);
    const gw_buffer buffer = gw_graph_buffer(g, "value", GW_CALLER, 1, GW_F32, 0);
    float value = 0;

    gw_graph_compute(g, producer, 0, (gw_operand[]){gw_write(gw_tile(buffer, 0, 0))}, 1);
    for (int rank = 1; rank < world_size; rank++)
        gw_graph_transfer(g, gw_tile(buffer, rank, 0), gw_tile(buffer, rank - 1, 0));
    const gw_port port = declare_ports(g, "result", buffer, GW_READ);
    gw_plan *plan = plan_of(*state, g, NULL);

    assert_ok(gw_plan_bind(plan, buffer, &value));
    for (int step = 0; step < FAILING_STEP; step++) {
        assert_ok(gw_plan_start(plan, NULL));
        assert_ok(gw_plan_acquire(plan, step, port));
        assert_int_equal(value, step);
        assert_ok(gw_plan_release(plan, step, port));
    }
    assert_ok(gw_plan_start(plan, NULL));
    assert_kernel_failed(gw_plan_acquire(plan, FAILING_STEP, port));
    assert_ok(gw_plan_destroy(plan));
}

/* The last rank offers `odd`, which this takes, and the others a valid graph. */
static void assert_not_planned(gw_engine *engine, gw_graph *odd, const char *options,
                               gw_status status, const char *words)
{
    gw_graph *usual = shift_declare(&(shift){0}, 8, false);
    gw_plan *plan = (gw_plan *)usual;

    assert_fails(gw_plan_create(engine, is_last_rank() ? odd : usual,
                                is_last_rank() ? options : NULL, &plan),
                 status, words);
    assert_null(plan);
    gw_graph_destroy(usual);
    gw_graph_destroy(odd);
}

static void ranks_must_offer_the_same_valid_graph(void **state)
{
    shift s = {0};
    gw_graph *g = NULL;

    assert_not_planned(*state, shift_declare(&s, 6, false), NULL, GW_ERR_MISMATCH, "graph");
    assert_not_planned(*state, shift_declare(&s, 8, true), NULL, GW_ERR_MISMATCH, "nodes");
    assert_not_planned(*state, shift_declare(&s, 8, false), "depth=2", GW_ERR_MISMATCH, "depth");
    assert_not_planned(*state, shift_declare(&s, 8, false), "depth=0", GW_ERR_OPTION, "depth");
    assert_not_planned(*state, NULL, NULL, GW_ERR_ARGUMENT, "NULL");

    assert_ok(gw_graph_create(world_size + 1, &g));
    assert_not_planned(*state, g, NULL, GW_ERR_GRAPH, "ranks");
    g = shift_declare(&s, 8, false);
    gw_graph_transfer(g, gw_tile(s.to, 0, 0), gw_graph_temporary(g, 0, 8, GW_F32));
    assert_not_planned(*state, g, NULL, GW_ERR_GRAPH, "not yet written");

    assert_int_equal(counter_of(*state, GW_ENGINE_BYTES_SENT), 0);
    assert_int_equal(counter_of(*state, GW_ENGINE_PLAN_BYTES), 0);
    assert_engine_sums(*state, MPI_COMM_WORLD, 0);
}

static void a_bad_binding_can_be_mended(void **state)
{
    shift s = shift_open(*state, 8, false, NULL);

    assert_fails(gw_plan_bind(s.plan, (gw_buffer){0}, s.sent.data), GW_ERR_ARGUMENT, "declared");
    assert_fails(gw_plan_bind(s.plan, (gw_buffer){99}, s.sent.data), GW_ERR_ARGUMENT, "declared");
    if (is_last_rank()) {
        assert_ok(gw_plan_bind(s.plan, s.to, NULL));
        assert_fails(gw_plan_run(s.plan), GW_ERR_ARGUMENT, "\"to\" is NULL");
        assert_ok(gw_plan_bind(s.plan, s.to, (char *)s.received.data + 1));
        assert_fails(gw_plan_run(s.plan), GW_ERR_ARGUMENT, "aligned");
        assert_ok(gw_plan_bind(s.plan, s.to, (float *)s.sent.data + 1));
        assert_fails(gw_plan_run(s.plan), GW_ERR_ARGUMENT, "overlap");
        assert_ok(gw_plan_bind(s.plan, s.to, s.received.data));
    }
    assert_ok(gw_plan_start(s.plan, NULL));
    assert_fails(gw_plan_bind(s.plan, s.to, s.sent.data), GW_ERR_STATE, "in flight");
    assert_ok(gw_plan_wait(s.plan, 0));
    assert_shifted(&s, 0);
    assert_ok(shift_close(&s));
}

static void local_mistakes_are_local_errors(void **state)
{
    shift s = shift_open(*state, 8, false, NULL);
    int done = 0;

    assert_fails(gw_plan_wait(s.plan, 0), GW_ERR_STATE, "not been started");
    assert_fails(gw_plan_test(s.plan, UINT64_MAX, &done), GW_ERR_STATE, "not been started");
    assert_fails(gw_plan_test(s.plan, 0, NULL), GW_ERR_ARGUMENT, "done is NULL");
    assert_fails(gw_plan_bind(NULL, s.to, NULL), GW_ERR_ARGUMENT, "plan is NULL");
    assert_fails(gw_plan_start(NULL, NULL), GW_ERR_ARGUMENT, "plan is NULL");
    assert_fails(gw_plan_run(NULL), GW_ERR_ARGUMENT, "plan is NULL");
    assert_fails(gw_plan_wait(NULL, 0), GW_ERR_ARGUMENT, "plan is NULL");
    assert_fails(gw_plan_acquire(NULL, 0, s.fill), GW_ERR_ARGUMENT, "plan is NULL");
    assert_fails(gw_plan_release(NULL, 0, s.fill), GW_ERR_ARGUMENT, "plan is NULL");
    assert_ok(shift_close(&s));
}

static void a_step_that_one_rank_never_started_is_reported(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    static shift s; /* MPI may keep the buffers of an abandoned step. */

    s = shift_open(engine, LARGE, false, NULL);
    if (!is_last_rank())
        assert_ok(gw_plan_start(s.plan, NULL));
    assert_fails(gw_plan_destroy(s.plan), GW_ERR_MISMATCH, "the number of steps started");
    assert_ok(gw_engine_destroy(engine));
}

static void a_refused_start_reaches_the_peers_when_the_plan_is_destroyed(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    static shift s;

    s = shift_open(engine, LARGE, false, NULL);
    meet(MPI_COMM_WORLD);
    if (is_last_rank()) {
        assert_ok(gw_plan_bind(s.plan, s.to, NULL));
        assert_fails(gw_plan_start(s.plan, NULL), GW_ERR_ARGUMENT, "\"to\" is NULL");
        assert_fails(gw_plan_destroy(s.plan), GW_ERR_MISMATCH, "has left out step 0 of plan 0");
    } else {
        /* A rank that is not next to the last one may finish some steps first. */
        while (gw_plan_run(s.plan) == GW_OK)
            ;
        assert_fails(gw_plan_start(s.plan, NULL), GW_ERR_STATE, "has left out step 0 of plan 0");
        assert_ok(gw_plan_destroy(s.plan));
    }
    assert_ok(gw_engine_destroy(engine));
}

/* Rank 0 waits behind its own port, and so hears the others' proposals before it makes its own. */
static void peers_that_destroy_a_plan_early_leave_its_started_steps_alone(void **state)
{
    shift s = shift_open(*state, 8, true, NULL);
    int done = 0;

    assert_ok(gw_plan_start(s.plan, NULL));
    for (int poll = 0; world_rank == 0 && poll < 200; poll++, sleep_seconds(1e-3))
        assert_ok(gw_plan_test(s.plan, 0, &done));
    assert_false(done);
    assert_ok(shift_close(&s));
    assert_engine_sums(*state, MPI_COMM_WORLD, 0);
}

static void a_plan_may_be_destroyed_after_its_engine(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    shift s = shift_open(engine, 8, true, NULL);

    /* Rank 0 waits in a step that the last rank's port holds up, where only an abort reaches it. */
    assert_ok(gw_plan_start(s.plan, NULL));
    meet(MPI_COMM_WORLD);
    if (world_rank == 0) {
        assert_fails(gw_plan_acquire(s.plan, 0, s.take), GW_ERR_STATE, "before its syncs");
        assert_ok(gw_engine_destroy(engine));
    } else {
        assert_fails(gw_engine_destroy(engine), GW_ERR_STATE, "before its syncs");
    }
    assert_fails(gw_plan_start(s.plan, NULL), GW_ERR_STATE, "before its syncs");
    assert_int_equal(shift_close(&s), world_rank == 0 ? GW_OK : GW_ERR_STATE);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(a_failed_kernel_fails_its_step_on_every_rank),
        engine_test(destroying_reports_a_failure_that_nobody_waited_for),
        cmocka_unit_test(a_rank_that_ran_ahead_of_a_failure_does_not_wait_for_the_others),
        engine_test(a_port_never_lends_what_a_failed_kernel_left),
        engine_test(ranks_must_offer_the_same_valid_graph),
        engine_test(a_bad_binding_can_be_mended),
        engine_test(local_mistakes_are_local_errors),
        cmocka_unit_test(a_step_that_one_rank_never_started_is_reported),
        cmocka_unit_test(a_refused_start_reaches_the_peers_when_the_plan_is_destroyed),
        engine_test(peers_that_destroy_a_plan_early_leave_its_started_steps_alone),
        cmocka_unit_test(a_plan_may_be_destroyed_after_its_engine),
    };
    return harness_main(argc, argv, tests);
}
