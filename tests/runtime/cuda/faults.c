/* A GPU that is full or fails on one rank: all ranks get an error, and none hangs. */
#include "tests/runtime/cuda/gpu.h"
#include "tests/runtime/cuda/standin/standin.h"

#include <gradweave/collectives.h>

#include <starpu_config.h>

enum {
    COUNT = 1 << 14
};

static const char *const CODED = "codec=1bit, chunk=16KiB";

static void set_on_last_rank(standin_settings settings)
{
    if (is_last_rank())
        standin_set(settings);
}

static gw_sync *sync_of(gw_engine *engine, twin t)
{
    gw_sync *sync = NULL;

    assert_ok(gw_sync_create(engine, "codec=4bit, staleness=1", &sync));
    assert_ok(gw_sync_add(sync, "t", t.data, COUNT, GW_F32, NULL, NULL));
    return sync;
}

static void a_full_gpu_fails_the_call_and_nothing_else(void **state)
{
    (void)state;
    const twin t = twin_make(GW_F32, COUNT, true);
    const twin on_host = twin_make(GW_F32, COUNT, false);
    const size_t allocations = standin_count().allocations;
    gw_engine *engine = world_engine(NULL);
    gw_sync *sync = sync_of(engine, t);

    assert_ok(twin_reduce(engine, "moving", on_host, on_host, CODED));
    for (int pinned = 1; pinned >= 0; pinned--) {
        standin_settings full = standin_defaults();
        *(pinned ? &full.free_pinned_bytes : &full.free_bytes) = 10;
        set_on_last_rank(full);
        assert_fails(twin_reduce(engine, "new", t, t, CODED), GW_ERR_MEMORY, "bytes on GPU 1");
        assert_fails(gw_sync_commit(sync), GW_ERR_MEMORY, "GPU 1");
        assert_cuda(cudaGetLastError());
    }
    assert_fails(twin_reduce(engine, "moving", t, t, CODED), GW_ERR_MEMORY, "GPU 1");
    standin_mend();

    tensor_fill(t.host, 1);
    twin_push(t);
    assert_ok(twin_reduce(engine, "moving", t, t, CODED));
    twin_pull(t);
    assert_all_equal(t.host, world_size);
    assert_ok(gw_sync_commit(sync));
    assert_ok(gw_sync_destroy(sync));
    assert_ok(gw_engine_destroy(engine));
    assert_int_equal(standin_count().allocations, allocations);
    twin_free(t);
    twin_free(on_host);
}

/* A rank whose part was done before the failure has a right result, and hears at its next call. */
static void assert_all_hear(gw_engine *engine, gw_status status, twin t, const char *words)
{
    if (status == GW_OK) {
        assert_false(is_last_rank());
        twin_pull(t);
        assert_all_equal(t.host, world_size);
        status = gw_barrier(engine, NULL);
    }
    assert_fails(status, GW_ERR_DEVICE, words);
}

static void every_launch_and_copy_may_fail(void **state)
{
    (void)state;
    /* Keeps StarPU up between the engines that fail. */
    gw_engine *bystander = world_engine(NULL);
    const twin t = twin_make(GW_F32, COUNT / 8, true);
    int call = 1;

    for (int has_more = 1; has_more; call++) {
        gw_engine *engine = world_engine("timeout=20s");
        standin_settings failing = standin_defaults();
        failing.failing_call = call;
        tensor_fill(t.host, 1);
        twin_push(t);
        set_on_last_rank(failing);
        const standin_counts before = standin_count();
        const gw_status status = twin_reduce(engine, "t", t, t, CODED);
        const standin_counts after = standin_count();
        standin_mend();

        /* A copy that fails while IPC is tried out only closes that way. */
        int found[] = {status != GW_OK,
                       (int)(after.launches + after.copies - before.launches - before.copies)};
        MPI_Bcast(found, 2, MPI_INT, world_size - 1, MPI_COMM_WORLD);
        has_more = found[0] || found[1] >= call;
        if (found[0]) {
            assert_all_hear(engine, status, t, "failed on GPU 1");
        } else {
            twin_pull(t);
            assert_all_equal(t.host, world_size);
        }
        gw_engine_destroy(engine);
        assert_cuda(cudaStreamSynchronize(stream));
    }
    assert_true(call > 5);
    assert_engine_sums(bystander, MPI_COMM_WORLD, 0);
    assert_ok(gw_engine_destroy(bystander));
    twin_free(t);
}

static void a_copy_that_cannot_be_followed_keeps_its_memory(void **state)
{
    (void)state;
    gw_engine *engine = world_engine("timeout=20s");
    const twin t = twin_make(GW_F32, COUNT, true);
    gw_sync *sync = sync_of(engine, t);
    cudaStream_t foreign = NULL;

    assert_ok(gw_sync_commit(sync));
    meet(MPI_COMM_WORLD);
    assert_cuda(cudaSetDevice(0));
    assert_cuda(cudaStreamCreateWithFlags(&foreign, cudaStreamNonBlocking));
    assert_cuda(cudaSetDevice(1));
    gw_cuda_set_stream(foreign);
    gw_sync_ready(sync, 0);
    gw_cuda_set_stream(stream);
    assert_int_not_equal(gw_sync_wait(sync), GW_OK);
    assert_non_null(strstr(gw_last_error(), "invalid resource handle"));
    gw_sync_destroy(sync);
    gw_engine_destroy(engine);

    /* The stand-in aborts here if the copy has lost its target. */
    assert_cuda(cudaStreamSynchronize(foreign));
    assert_cuda(cudaStreamDestroy(foreign));
    twin_free(t);
}

static void skip_if_starpu_would_abort(void)
{
#ifdef STARPU_HAVE_CUDA_MEMCPY_PEER
    skip();
#endif
}

static void a_faulted_gpu_fails_a_collective(void **state)
{
    (void)state;
    skip_if_starpu_would_abort();
    gw_engine *engine = world_engine("timeout=20s");
    const twin t = twin_make(GW_F32, COUNT, true);

    twin_push(t);
    assert_ok(twin_reduce(engine, "t", t, t, CODED));
    if (is_last_rank())
        standin_queue_fault(stream);
    assert_fails(twin_reduce(engine, "t", t, t, CODED), GW_ERR_DEVICE, "illegal memory access");
    gw_engine_destroy(engine);

    /* With the GPU still dead, the host's memory serves. */
    engine = world_engine("timeout=20s");
    assert_fails(twin_reduce(engine, "t", t, t, CODED), GW_ERR_DEVICE, "illegal memory access");
    assert_engine_sums(engine, MPI_COMM_WORLD, 0);
    assert_ok(gw_engine_destroy(engine));
    standin_mend();
    twin_free(t);
}

static void a_faulted_gpu_fails_a_sync(void **state)
{
    (void)state;
    skip_if_starpu_would_abort();
    gw_engine *engine = world_engine("timeout=20s");
    const twin t = twin_make(GW_F32, COUNT, true);
    gw_sync *sync = sync_of(engine, t);
    gw_status status = gw_sync_commit(sync);

    twin_push(t);
    for (int step = 0; status == GW_OK && step < 6; step++) {
        if (step == 2 && is_last_rank())
            standin_queue_fault(stream);
        status = gw_sync_ready(sync, 0);
        if (status == GW_OK)
            status = gw_sync_wait(sync);
    }
    assert_int_not_equal(status, GW_OK);
    assert_non_null(strstr(gw_last_error(), "illegal memory access"));
    gw_sync_destroy(sync);
    gw_engine_destroy(engine);
    standin_mend();
    twin_free(t);
}

int test_faults(void)
{
    const struct CMUnitTest faults[] = {
        cmocka_unit_test(a_full_gpu_fails_the_call_and_nothing_else),
        cmocka_unit_test(every_launch_and_copy_may_fail),
        cmocka_unit_test(a_copy_that_cannot_be_followed_keeps_its_memory),
        cmocka_unit_test(a_faulted_gpu_fails_a_collective),
        cmocka_unit_test(a_faulted_gpu_fails_a_sync),
    };
    return cmocka_run_group_tests(faults, NULL, NULL);
}
