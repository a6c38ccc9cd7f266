/* A stream that stalls on one rank: every call that needs it times out, and no other waits. */
#include "tests/runtime/cuda/gpu.h"
#include "tests/runtime/cuda/standin/standin.h"
#include "tests/runtime/shift.h"

#include <gradweave/collectives.h>

#include <starpu_config.h>
#include <stdio.h>
#include <unistd.h>

enum {
    COUNT = 1 << 10
};

static const uint64_t keys[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};

/* Until standin_mend(), so a wait without a limit is a test that never ends. */
static void stall_last_rank(void)
{
    if (is_last_rank())
        standin_stall(stream);
    meet(MPI_COMM_WORLD);
}

/* A timeout is each rank's own, so the others can wait for the last one's word. */
static const char *impatient(const char *options)
{
    static char text[200];

    snprintf(text, sizeof text, "%s, timeout=%s", options, is_last_rank() ? "500ms" : "60s");
    return text;
}

static void close_stalled(gw_engine *engine, twin t)
{
    gw_engine_destroy(engine);
    standin_mend();
    twin_free(t);
}

static void a_stalled_stream_times_a_collective_out(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    const twin t = twin_make(GW_F32, COUNT, true);

    twin_push(t);
    assert_ok(twin_reduce(engine, "t", t, t, NULL));
    stall_last_rank();
    assert_fails(twin_reduce(engine, "t", t, t, impatient("op=sum")), GW_ERR_TIMEOUT,
                 "queued on the GPU");
    close_stalled(engine, t);
}

/* After one step, whose result the last rank's stream has yet to copy out. */
static gw_sync *sync_with_a_stalled_delivery(gw_engine *engine, twin t)
{
    gw_sync *sync = NULL;

    assert_ok(gw_sync_create(engine, impatient("codec=1bit, staleness=1"), &sync));
    assert_ok(gw_sync_add(sync, "t", t.data, COUNT, GW_F32, NULL, NULL));
    meet(MPI_COMM_WORLD);
    assert_ok(gw_sync_commit(sync));
    tensor_fill(t.host, 1);
    twin_push(t);
    assert_ok(gw_sync_ready(sync, 0));
    assert_ok(gw_sync_wait(sync));
    stall_last_rank();
    assert_ok(gw_sync_drain(sync));
    return sync;
}

static void peers_hear_of_a_wait_between_steps(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    const twin t = twin_make(GW_F32, COUNT, true);
    gw_sync *sync = sync_with_a_stalled_delivery(engine, t);
    const gw_status status = gw_sync_set_loss_scale(sync, 2);

    assert_fails(is_last_rank() ? status : gw_barrier(engine, NULL), GW_ERR_TIMEOUT,
                 "queued on the GPU");
    meet(MPI_COMM_WORLD);
    gw_sync_destroy(sync);
    close_stalled(engine, t);
}

static void a_stalled_delivery_times_the_syncs_end_out(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    const twin t = twin_make(GW_F32, COUNT, true);
    const gw_status status = gw_sync_destroy(sync_with_a_stalled_delivery(engine, t));

    if (is_last_rank())
        assert_fails(status, GW_ERR_TIMEOUT, "queued on the GPU");
    gw_engine_destroy(engine);

    /* The results were kept for the copy that is still to come. */
    standin_mend();
    twin_pull(t);
    assert_all_equal(t.host, world_size);
    twin_free(t);
}

static gw_table *make_table(gw_engine *engine)
{
    gw_table *table = NULL;

    meet(MPI_COMM_WORLD);
    assert_ok(gw_table_create(
        engine, "items", 1, impatient("device=cuda, init=zero, memory=64KiB, chunk=1KiB"), &table));
    return table;
}

static void a_stalled_stream_holds_up_only_later_table_calls(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    const twin t = twin_make(GW_F32, 2 * LENGTH(keys), true);
    float *rows = t.data;
    gw_table *table = make_table(engine);
    gw_request *pull = NULL;
    gw_request *push = NULL;

    assert_ok(gw_table_ipull(table, keys, LENGTH(keys), rows, &pull));
    standin_stall(stream);
    assert_ok(gw_table_ipush(table, keys, LENGTH(keys), rows + LENGTH(keys), &push));
    assert_ok(gw_request_wait(&pull));
    meet(MPI_COMM_WORLD);
    assert_fails(gw_request_wait(&push), GW_ERR_TIMEOUT, "queued on the GPU");
    gw_table_destroy(table);
    close_stalled(engine, t);
}

static int stall_on_last_rank(const gw_table_update *update, void *context)
{
    (void)context;
    if (is_last_rank())
        standin_stall(update->stream);
    return 0;
}

static void a_stalled_optimizer_times_a_push_out(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    const twin t = twin_make(GW_F32, LENGTH(keys), false);
    gw_table *table = make_table(engine);

    assert_ok(gw_table_set_optimizer(table, 0, stall_on_last_rank, NULL));
    assert_fails(gw_table_push(table, keys, LENGTH(keys), t.data), GW_ERR_TIMEOUT,
                 "queued on the GPU");
    gw_table_destroy(table);
    close_stalled(engine, t);
}

/* As a launch does that finds the GPU's queue full. */
static int block(gw_call *call, cudaStream_t on, void *context)
{
    (void)call;
    (void)on;
    (void)context;
    usleep(800000);
    return 0;
}

static void a_launch_that_blocks_times_out(void **state)
{
    (void)state;
    /* Without a worker for the GPU, the waiting thread may make the launch itself. */
    if (!STARPU_HAS_CUDA)
        skip();
    gw_engine *engine = world_engine(NULL);
    const twin t = twin_make(GW_F32, COUNT, true);
    gw_graph *graph = world_graph();
    const gw_buffer values = gw_graph_buffer(graph, "values", GW_CALLER, COUNT, GW_F32, 0);
    const gw_kernel kernel = gw_graph_cuda_kernel(graph, "block", NULL, block, NULL);

    for (int rank = 0; rank < world_size; rank++) {
        const gw_operand own = gw_update(gw_tile(values, rank, 0));
        gw_graph_compute(graph, kernel, 0, &own, 1);
    }
    meet(MPI_COMM_WORLD);
    gw_plan *plan = plan_of(engine, graph, "timeout=200ms");
    assert_ok(gw_plan_bind(plan, values, t.data));
    assert_fails(gw_plan_run(plan), GW_ERR_TIMEOUT, "timed out");
    gw_plan_destroy(plan);
    gw_engine_destroy(engine);
    twin_free(t);
}

int test_stalls(void)
{
    const struct CMUnitTest stalls[] = {
        cmocka_unit_test(a_stalled_stream_times_a_collective_out),
        cmocka_unit_test(peers_hear_of_a_wait_between_steps),
        cmocka_unit_test(a_stalled_delivery_times_the_syncs_end_out),
        cmocka_unit_test(a_stalled_stream_holds_up_only_later_table_calls),
        cmocka_unit_test(a_stalled_optimizer_times_a_push_out),
        cmocka_unit_test(a_launch_that_blocks_times_out),
    };
    return cmocka_run_group_tests(stalls, NULL, NULL);
}
