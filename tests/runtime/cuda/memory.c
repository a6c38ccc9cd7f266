/* Memory comes and goes without a wait for the whole GPU, and none is lost. */
#include "codelets/cuda/launchers.h"
#include "cuda/allocator.h"
#include "tests/runtime/cuda/gpu.h"
#include "tests/runtime/cuda/standin/standin.h"
#include "tests/support/values.h"

#include <gradweave/collectives.h>

enum {
    COUNT = 1 << 12,
    SHAPES = 40 /* more than an engine keeps plans for */
};

static const char *const CODED = "codec=topk, chunk=4KiB";

static void churn_collectives(gw_engine *engine, twin t)
{
    const twin on_host = twin_make(GW_F32, COUNT, false);

    assert_ok(twin_reduce(engine, "moving", t, t, CODED));
    assert_ok(twin_reduce(engine, "moving", on_host, on_host, CODED));
    assert_ok(twin_reduce(engine, "moving", t, t, CODED));
    assert_ok(gw_forget(engine, "moving"));
    for (size_t count = 1; count <= SHAPES; count++)
        assert_ok(gw_broadcast(engine, t.data, count, GW_F32, 0, NULL));
    twin_free(on_host);
}

/* No count comes twice. */
static void churn_alltoalls(gw_engine *engine, twin t, size_t pass)
{
    size_t *counts = must_allocate((size_t)world_size, sizeof *counts);

    for (size_t call = 0; call < 8; call++) {
        for (int peer = 0; peer < world_size; peer++)
            counts[peer] = COUNT / (size_t)world_size - 20 * call - pass;
        assert_ok(gw_alltoall(engine, t.data, t.data, 0, counts, counts, GW_F32, NULL));
    }
    free(counts);
}

/* The last delivery is still in the caller's stream when the sync ends. */
static void churn_a_sync(gw_engine *engine, twin t)
{
    gw_sync *sync = NULL;

    assert_ok(gw_sync_create(engine, "staleness=1", &sync));
    assert_ok(gw_sync_add(sync, "t", t.data, COUNT, GW_F32, NULL, NULL));
    assert_ok(gw_sync_commit(sync));
    tensor_fill(t.host, 1);
    twin_push(t);
    assert_ok(gw_sync_ready(sync, 0));
    assert_ok(gw_sync_wait(sync));
    hold(stream, A_WHILE);
    assert_ok(gw_sync_drain(sync));
    assert_ok(gw_sync_destroy(sync));
    twin_pull(t);
    assert_all_equal(t.host, world_size);
}

static void churn_a_table(gw_engine *engine, twin t)
{
    uint64_t keys[256];
    gw_table *table = NULL;

    for (size_t i = 0; i < LENGTH(keys); i++)
        keys[i] = i;
    assert_ok(gw_table_create(engine, "items", 4, "device=cuda, memory=64KiB, chunk=4KiB", &table));
    assert_ok(gw_table_push(table, keys, LENGTH(keys), t.data));
    assert_ok(gw_table_erase(table, keys, LENGTH(keys)));
    assert_ok(gw_table_destroy(table));
}

static size_t modules(void)
{
    size_t count = 0;

    for (const gw_cuda_module *module = gw_cuda_modules; module != NULL; module = module->next)
        count++;
    return count;
}

static void churn(bool has_pools)
{
    const twin t = twin_make(GW_F32, COUNT, true);
    const standin_counts at_first = standin_count();
    standin_settings settings = standin_defaults();
    standin_counts after[2];
    cudaStream_t bystander = NULL;

    settings.has_no_pools = !has_pools;
    standin_set(settings);
    gw_engine *engine = world_engine(NULL);
    twin_push(t);
    assert_ok(twin_reduce(engine, "first", t, t, NULL));
    assert_true(modules() > 1);
    assert_int_equal(standin_count().loads - at_first.loads, modules() * STANDIN_KERNELS_A_MODULE);

    /* From here on, a wait for the whole GPU would never end. */
    assert_cuda(cudaStreamCreateWithFlags(&bystander, cudaStreamNonBlocking));
    standin_stall(bystander);
    for (size_t i = 0; i < LENGTH(after); i++) {
        churn_collectives(engine, t);
        churn_alltoalls(engine, t, i);
        churn_a_sync(engine, t);
        churn_a_table(engine, t);
        after[i] = standin_count();
    }
    /* What is kept is used again. */
    assert_in_range(after[1].allocations, 1, after[0].allocations + 4);

    standin_mend();
    assert_cuda(cudaStreamDestroy(bystander));
    assert_ok(gw_engine_destroy(engine));
    assert_int_equal(standin_count().allocations, at_first.allocations);
    assert_int_equal(standin_count().pools, 0);
    twin_free(t);
}

static void nothing_waits_for_the_whole_gpu(void **state)
{
    (void)state;
    churn(true);
}

static void nor_on_a_gpu_without_pools(void **state)
{
    (void)state;
    churn(false);
}

static void a_forgotten_plan_gives_its_memory_back(void **state)
{
    /* What a peer has mapped stays until the engine ends. */
    if (links_are_direct && strcmp(direct_transport, "nccl") != 0 && !mpi_is_aware)
        skip();
    const twin t = twin_make(GW_F32, COUNT, true);
    const size_t engines = GW_CUDA_PAGES_BYTES + GW_SEAL_BYTES;
    const size_t before = standin_count().device_bytes + engines;

    twin_push(t);
    assert_ok(twin_reduce(*state, "t", t, t, CODED));
    const size_t held = standin_count().device_bytes;
    assert_true(held > before);
    assert_ok(gw_forget(*state, "t"));
    if (!links_are_direct)
        assert_int_equal(standin_count().device_bytes, before);

    /* What was kept goes too when the GPU has no other, but pinned memory would not help. */
    standin_settings full = standin_defaults();
    const size_t frees = standin_count().frees;
    full.free_bytes = 0;
    standin_set(full);
    assert_fails(twin_reduce(*state, "t", t, t, CODED), GW_ERR_MEMORY, "GPU 1");
    assert_int_equal(standin_count().frees - frees, 2 * links_are_direct); /* scratch and state */
    assert_int_equal(standin_count().device_bytes, before);
    standin_mend();
    twin_free(t);
}

static void a_peers_timeout_loses_no_memory(void **state)
{
    (void)state;
    const twin t = twin_make(GW_F32, COUNT, true);
    const size_t before = standin_count().device_bytes;
    gw_engine *engine = world_engine(NULL);
    gw_sync *sync = NULL;

    assert_ok(gw_sync_create(engine, CODED, &sync));
    assert_ok(gw_sync_add(sync, "t", t.data, COUNT, GW_F32, NULL, NULL));
    assert_ok(gw_sync_commit(sync));
    if (!is_last_rank())
        assert_fails(gw_barrier(engine, "timeout=100ms"), GW_ERR_TIMEOUT, "timed out");
    meet(MPI_COMM_WORLD);
    gw_sync_destroy(sync);
    gw_engine_destroy(engine);
    /* A peer or MPI may hold on to a failed engine's buffers. */
    if (!links_are_direct)
        assert_int_equal(standin_count().device_bytes, before);
    twin_free(t);
}

int test_memory(void)
{
    const struct CMUnitTest memory[] = {
        cmocka_unit_test(nothing_waits_for_the_whole_gpu),
        cmocka_unit_test(nor_on_a_gpu_without_pools),
        engine_test(a_forgotten_plan_gives_its_memory_back),
        cmocka_unit_test(a_peers_timeout_loses_no_memory),
    };
    return cmocka_run_group_tests(memory, NULL, NULL);
}
