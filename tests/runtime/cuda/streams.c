/* Order with the application's streams, of every kind. */
#include "tests/runtime/cuda/gpu.h"

#include <gradweave/collectives.h>

#include <pthread.h>

enum {
    COUNT = 2501
};

static void an_exchange_waits_for_a_slow_kernel(void **state)
{
    const twin t = twin_make(GW_F32, COUNT, true);
    const cudaStream_t streams[] = {
        NULL, stream, cudaStreamPerThread, cudaStreamLegacy, stream, cudaStreamPerThread};

    for (size_t i = 0; i < LENGTH(streams); i++) {
        gw_request *request = NULL;
        gw_cuda_set_stream(streams[i]);
        tensor_fill(t.host, 7);
        hold(streams[i], A_WHILE);
        twin_push_on(t, streams[i]);
        if (i < LENGTH(streams) / 2) {
            assert_ok(twin_reduce(*state, "seven", t, t, NULL));
        } else {
            assert_ok(
                gw_iallreduce(*state, "seven", t.data, t.data, COUNT, GW_F32, NULL, &request));
            /* It is the stream at the call that counts. */
            gw_cuda_set_stream(streams[i - 1]);
            assert_ok(gw_request_wait(&request));
        }
        twin_pull(t);
        assert_all_equal(t.host, 7 * world_size);
    }
    gw_cuda_set_stream(stream);
    twin_free(t);
}

static void managed_memory_is_the_gpus(void **state)
{
    twin t = twin_make(GW_F32, COUNT, true);
    const twin on_host = twin_make(GW_F32, COUNT, false);

    assert_cuda(cudaFree(t.data));
    assert_cuda(cudaMallocManaged(&t.data, t.host.bytes, cudaMemAttachGlobal));
    tensor_fill(t.host, 7);
    hold(stream, A_WHILE);
    twin_push(t);
    assert_ok(twin_reduce(*state, "managed", t, t, NULL));
    twin_pull(t);
    assert_all_equal(t.host, 7 * world_size);
    assert_fails(twin_reduce(*state, "split", t, on_host, NULL), GW_ERR_ARGUMENT, "is on GPU");
    twin_free(t);
    twin_free(on_host);
}

typedef struct marker {
    gw_sync *sync;
    twin tensor;
    int index, gpu;
    gw_status status;
} marker;

static void *mark_on_own_stream(void *context)
{
    marker *m = context;

    assert_cuda(cudaSetDevice(m->gpu));
    gw_cuda_set_stream(cudaStreamPerThread);
    hold(cudaStreamPerThread, A_WHILE * (2 - m->index));
    twin_push_on(m->tensor, cudaStreamPerThread);
    m->status = gw_sync_ready(m->sync, m->index);
    return NULL;
}

static void each_thread_has_its_own_stream(void **state)
{
    marker markers[2];
    gw_sync *sync = NULL;

    assert_ok(gw_sync_create(*state, NULL, &sync));
    for (marker *m = markers; m < markers + LENGTH(markers); m++) {
        *m = (marker){sync, twin_make(GW_F32, COUNT, true)};
        assert_cuda(cudaGetDevice(&m->gpu));
        tensor_fill(m->tensor.host, 7);
        assert_ok(gw_sync_add(sync, m == markers ? "slower" : "faster", m->tensor.data, COUNT,
                              GW_F32, NULL, &m->index));
    }
    assert_ok(gw_sync_commit(sync));
    for (marker *m = markers; m < markers + LENGTH(markers); m++) {
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, mark_on_own_stream, m), 0);
        pthread_join(thread, NULL);
        assert_ok(m->status);
    }
    assert_ok(gw_sync_wait(sync));
    assert_ok(gw_sync_destroy(sync));
    for (marker *m = markers; m < markers + LENGTH(markers); m++) {
        twin_pull(m->tensor);
        assert_all_equal(m->tensor.host, 7 * world_size);
        twin_free(m->tensor);
    }
}

/* The backward pass has a slow stream of its own, and the wait has `stream`. */
static void step_across_streams(gw_sync *sync, twin t, double gradient)
{
    tensor_fill(t.host, gradient);
    gw_cuda_set_stream(cudaStreamPerThread);
    hold(cudaStreamPerThread, A_WHILE);
    twin_push_on(t, cudaStreamPerThread);
    assert_ok(gw_sync_ready(sync, 0));
    gw_cuda_set_stream(stream);
    assert_ok(gw_sync_wait(sync));
    assert_cuda(cudaStreamSynchronize(stream));
    assert_cuda(cudaStreamSynchronize(cudaStreamPerThread));
    twin_pull(t);
}

static void a_delivery_follows_the_marks_of_other_streams(void **state)
{
    const twin t = twin_make(GW_F32, COUNT, true);

    for (int stale = 0; stale < 2; stale++) {
        gw_sync *sync = NULL;
        assert_ok(gw_sync_create(*state, stale ? "staleness=1" : NULL, &sync));
        assert_ok(gw_sync_add(sync, "t", t.data, COUNT, GW_F32, "op=sum", NULL));
        assert_ok(gw_sync_commit(sync));
        assert_ok(gw_sync_set_weight(sync, stale));
        step_across_streams(sync, t, 7);
        assert_all_equal(t.host, 0);
        assert_ok(gw_sync_drain(sync));
        twin_pull(t);
        assert_all_equal(t.host, stale * 7 * world_size);
        assert_ok(gw_sync_destroy(sync));
    }
    twin_free(t);
}

static void a_graph_can_be_captured_beside_exchanges(void **state)
{
    const twin t = twin_make(GW_F32, COUNT, true);
    const uint64_t key = 1;
    cudaStream_t captured = NULL;
    cudaGraph_t graph = NULL;
    gw_table *table = NULL;

    tensor_fill(t.host, 1);
    twin_push(t);
    assert_ok(gw_table_create(*state, "items", 1, "device=cuda, init=zero, lr=1", &table));
    assert_cuda(cudaStreamCreateWithFlags(&captured, cudaStreamNonBlocking));
    assert_cuda(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));

    gw_cuda_set_stream(is_last_rank() ? captured : stream);
    assert_fails(twin_reduce(*state, "t", t, t, NULL), GW_ERR_DEVICE, "stream is capturing");
    assert_fails(gw_table_push(table, &key, 1, t.data), GW_ERR_DEVICE, "stream is capturing");
    gw_cuda_set_stream(stream);
    assert_ok(gw_table_push(table, &key, 1, t.data));
    assert_ok(gw_table_pull(table, &key, 1, t.data));
    assert_ok(twin_reduce(*state, "t", t, t, NULL));
    assert_ok(gw_forget(*state, "t"));

    assert_cuda(cudaStreamEndCapture(captured, &graph));
    assert_cuda(cudaGraphDestroy(graph));
    assert_cuda(cudaStreamDestroy(captured));
    twin_pull(t);
    assert_true(tensor_get(t.host, 0) == -world_size * world_size);
    assert_true(tensor_get(t.host, 1) == world_size);
    assert_ok(gw_table_destroy(table));
    twin_free(t);
}

int test_streams(void)
{
    const struct CMUnitTest streams[] = {
        engine_test(an_exchange_waits_for_a_slow_kernel),
        engine_test(managed_memory_is_the_gpus),
        engine_test(each_thread_has_its_own_stream),
        engine_test(a_delivery_follows_the_marks_of_other_streams),
        engine_test(a_graph_can_be_captured_beside_exchanges),
    };
    return cmocka_run_group_tests(streams, NULL, NULL);
}
