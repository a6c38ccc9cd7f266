/* Declared graphs on device pointers. */
#include "tests/runtime/cuda/gpu.h"
#include "tests/runtime/shift.h"

#include <gradweave/collectives.h>

enum {
    COUNT = 600
};

/* Copies the first 100 * (step + 1) values that its second operand has into its first. */
static size_t bytes_to_copy(gw_call *call)
{
    const size_t count = 100 * (gw_call_step(call) + 1);

    if (gw_call_argument(call) == 0)
        gw_call_resize(call, 0, count);
    return sizeof(float) * (gw_call_argument(call) == 0 ? count : gw_call_count(call, 1));
}

static int copy_on_host(gw_call *call, void *failure)
{
    memcpy(gw_call_data(call, 0), gw_call_data(call, 1), bytes_to_copy(call));
    return *(int *)failure;
}

static int copy_on_gpu(gw_call *call, cudaStream_t on, void *failure)
{
    hold(on, 1e-3);
    cudaMemcpyAsync(gw_call_data(call, 0), gw_call_data(call, 1), bytes_to_copy(call),
                    cudaMemcpyDefault, on);
    const cudaError_t error = cudaGetLastError();
    return error != cudaSuccess ? (int)error : *(int *)failure;
}

typedef struct race {
    gw_plan *plan;
    twin from, to;
    int failure;
} race;

/* Each rank packs a message, sends it to the next, and unpacks the one that it gets. */
static void race_open(race *r, gw_engine *engine, bool on_gpu, gw_kernel_fn on_host,
                      gw_cuda_kernel_fn on_device)
{
    gw_graph *graph = world_graph();
    const gw_buffer from = gw_graph_buffer(graph, "from", GW_CALLER, COUNT, GW_F32, 0);
    const gw_buffer to = gw_graph_buffer_like(graph, "to", GW_CALLER, from);
    const gw_kernel copy = on_device != NULL
                               ? gw_graph_cuda_kernel(graph, "cut", on_host, on_device, &r->failure)
                               : gw_graph_kernel(graph, "cut", on_host, &r->failure);

    for (int rank = 0; rank < world_size; rank++) {
        const gw_ref packed = gw_graph_message(graph, rank, COUNT, GW_F32);
        const gw_operand pack[] = {gw_write(packed), gw_read(gw_tile(from, rank, 0))};
        gw_graph_compute(graph, copy, 0, pack, 2);
        const gw_operand unpack[] = {gw_update(gw_tile(to, next_rank(rank), 0)),
                                     gw_read(gw_graph_send(graph, next_rank(rank), packed))};
        gw_graph_compute(graph, copy, 1, unpack, 2);
    }
    *r = (race){plan_of(engine, graph, NULL), twin_make(GW_F32, COUNT, on_gpu),
                twin_make(GW_F32, COUNT, on_gpu)};
    assert_ok(gw_plan_bind(r->plan, from, r->from.data));
    assert_ok(gw_plan_bind(r->plan, to, r->to.data));
}

static void race_close(race *r)
{
    gw_plan_destroy(r->plan);
    twin_free(r->from);
    twin_free(r->to);
}

static void callers_kernels_run_where_the_buffers_are(void **state)
{
    for (int host_ranks = 0; host_ranks < 2; host_ranks++) {
        race r;
        race_open(&r, *state, world_rank >= host_ranks, copy_on_host, copy_on_gpu);
        twin_push(r.to);
        for (int step = 0; step < 3; step++) {
            fill_pattern(r.from.host, world_rank, step);
            hold(stream, A_WHILE / 3);
            twin_push(r.from);
            assert_ok(gw_plan_run(r.plan));
            twin_pull(r.to);
            const tensor sent = {GW_F32, 100 * ((size_t)step + 1), 0, r.to.host.data};
            assert_pattern(sent, previous_rank(world_rank) + 1, step);
            assert_true(tensor_get(r.to.host, sent.count) == 0);
        }
        r.failure = is_last_rank() ? 42 : 0;
        assert_fails(gw_plan_run(r.plan), GW_ERR_KERNEL, "(cut) returned 42");
        race_close(&r);
    }
}

static void assert_cannot_start(bool on_gpu, gw_kernel_fn on_host, gw_cuda_kernel_fn on_device,
                                const char *words)
{
    gw_engine *engine = world_engine(NULL);
    race r;

    race_open(&r, engine, is_last_rank() ? on_gpu : !on_gpu, on_host, on_device);
    meet(MPI_COMM_WORLD);
    assert_fails(gw_plan_run(r.plan), GW_ERR_UNSUPPORTED, words);
    race_close(&r);
    gw_engine_destroy(engine);
}

static void a_kernel_that_cannot_run_there_fails_all_ranks(void **state)
{
    (void)state;
    assert_cannot_start(true, copy_on_host, NULL, "\"cut\" has no CUDA");
    assert_cannot_start(false, NULL, copy_on_gpu, "\"cut\" runs only on a GPU");
}

static void ports_are_ordered_with_the_callers_stream(void **state)
{
    enum {
        STEPS = 3
    };
    const twin sent = twin_make(GW_F32, COUNT, true);
    const twin received = twin_make(GW_F32, COUNT, true);
    twin kept[STEPS];
    shift s;

    s.plan = plan_of(*state, shift_declare(&s, COUNT, true), "depth=3");
    assert_ok(gw_plan_bind(s.plan, s.from, sent.data));
    assert_ok(gw_plan_bind(s.plan, s.to, received.data));
    for (int step = 0; step < STEPS; step++) {
        kept[step] = twin_make(GW_F32, COUNT, true);
        fill_pattern(kept[step].host, world_rank, step);
        twin_push(kept[step]);
        assert_ok(gw_plan_start(s.plan, NULL));
    }
    /* The caller releases each port while its own copy is still queued. */
    for (int step = 0; step < STEPS; step++) {
        assert_ok(gw_plan_acquire(s.plan, step, s.fill));
        hold(stream, A_WHILE / 3);
        assert_cuda(cudaMemcpyAsync(sent.data, kept[step].data, sent.host.bytes, cudaMemcpyDefault,
                                    stream));
        assert_ok(gw_plan_release(s.plan, step, s.fill));
        assert_ok(gw_plan_acquire(s.plan, step, s.take));
        hold(stream, A_WHILE / 3);
        assert_cuda(cudaMemcpyAsync(kept[step].data, received.data, sent.host.bytes,
                                    cudaMemcpyDefault, stream));
        assert_ok(gw_plan_release(s.plan, step, s.take));
    }
    assert_ok(gw_plan_destroy(s.plan));
    for (int step = 0; step < STEPS; step++) {
        twin_pull(kept[step]);
        assert_pattern(kept[step].host, previous_rank(world_rank) + 1, step);
        twin_free(kept[step]);
    }
    twin_free(sent);
    twin_free(received);
}

static void assert_tile(twin t, int tile, int rank, int first_tile)
{
    twin_pull(t);
    assert_true(tensor_get(t.host, (size_t)tile) == 10 * rank + first_tile);
}

/* Tiles of one value, at first 10 * rank + tile. Only ranks 0 and 1 take part. */
static void transfers_and_ports_wait_for_queued_kernels(void **state)
{
    const twin t = twin_make(GW_F32, 5, true);
    gw_graph *graph = world_graph();
    const gw_buffer b = gw_graph_buffer(graph, "b", GW_CALLER, 5, GW_F32, 1);

    /* A receive overwrites what a kernel has yet to read. */
    gw_graph_transfer(graph, gw_tile(b, 1, 1), gw_tile(b, 1, 0));
    gw_graph_transfer(graph, gw_tile(b, 1, 0), gw_tile(b, 0, 0));
    /* A tile is sent, changed and sent again. */
    gw_graph_transfer(graph, gw_tile(b, 0, 0), gw_tile(b, 0, 2));
    gw_graph_transfer(graph, gw_tile(b, 1, 2), gw_tile(b, 0, 0));
    /* A port lends what a kernel has yet to write. */
    gw_graph_transfer(graph, gw_tile(b, 0, 3), gw_tile(b, 1, 2));
    gw_graph_transfer(graph, gw_tile(b, 0, 4), gw_tile(b, 0, 3));
    const gw_port port = gw_graph_port(graph, "end", &(gw_operand){gw_tile(b, 0, 4), GW_READ}, 1);

    gw_plan *plan = plan_of(*state, graph, NULL);
    for (size_t tile = 0; tile < t.host.count; tile++)
        tensor_set(t.host, tile, 10 * world_rank + (int)tile);
    twin_push(t);
    assert_ok(gw_plan_bind(plan, b, t.data));
    assert_ok(gw_plan_start(plan, NULL));
    if (world_rank == 0) {
        assert_ok(gw_plan_acquire(plan, 0, port));
        assert_tile(t, 4, 0, 2);
        assert_ok(gw_plan_release(plan, 0, port));
    }
    assert_ok(gw_plan_wait(plan, 0));
    if (world_rank == 1) {
        assert_tile(t, 0, 0, 0);
        assert_tile(t, 1, 1, 0);
    }
    assert_ok(gw_plan_destroy(plan));
    twin_free(t);
}

static void a_plan_in_two_memories_fails_all_ranks(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    const twin sent = twin_make(GW_F32, COUNT, true);
    const twin received = twin_make(GW_F32, COUNT, !is_last_rank());
    shift s;

    s.plan = plan_of(engine, shift_declare(&s, COUNT, false), NULL);
    assert_ok(gw_plan_bind(s.plan, s.from, sent.data));
    assert_ok(gw_plan_bind(s.plan, s.to, received.data));
    meet(MPI_COMM_WORLD);
    gw_status status = gw_plan_run(s.plan);
    /* A rank that needs nothing from the last one hears of it at its next call. */
    if (status == GW_OK)
        status = gw_barrier(engine, NULL);
    assert_fails(status, GW_ERR_ARGUMENT, "must be on one device");
    gw_plan_destroy(s.plan);
    gw_engine_destroy(engine);
    twin_free(sent);
    twin_free(received);
}

int test_plans(void)
{
    const struct CMUnitTest plans[] = {
        engine_test(callers_kernels_run_where_the_buffers_are),
        cmocka_unit_test(a_kernel_that_cannot_run_there_fails_all_ranks),
        engine_test(ports_are_ordered_with_the_callers_stream),
        engine_test(transfers_and_ports_wait_for_queued_kernels),
        cmocka_unit_test(a_plan_in_two_memories_fails_all_ranks),
    };
    return cmocka_run_group_tests(plans, NULL, NULL);
}
