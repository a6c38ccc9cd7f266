#include "tests/runtime/cuda/gpu.h"

#include "tests/support/values.h"

cudaStream_t stream;

void gpu_start(void)
{
    int gpus = 0;

    assert_cuda(cudaGetDeviceCount(&gpus));
    assert_cuda(cudaSetDevice(gpus - 1));
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    gw_cuda_set_stream(stream);
}

twin twin_make(gw_dtype type, size_t count, bool on_gpu)
{
    twin t = {{type, count, count * value_size(type), values_new(type, count)}};

    if (on_gpu) {
        assert_cuda(cudaMalloc(&t.data, t.host.bytes + 1));
        assert_cuda(cudaHostAlloc(&t.pinned, t.host.bytes + 1, cudaHostAllocDefault));
    } else {
        t.data = calloc(t.host.bytes + 1, 1);
        assert_non_null(t.data);
    }
    return t;
}

void twin_free(twin t)
{
    if (t.pinned != NULL) {
        cudaFree(t.data);
        cudaFreeHost(t.pinned);
    } else {
        free(t.data);
    }
    free(t.host.data);
}

void twin_draw(twin t, rng *r)
{
    const size_t one = t.host.type == GW_F16 ? 0x3c00 : 0x3f80;
    uint16_t *halves = t.host.data;

    if (t.host.type == GW_F32 || t.host.type == GW_F64)
        tensor_draw(t.host, r);
    else
        for (size_t i = 0; i < t.host.count; i++)
            halves[i] = (uint16_t)(one - rng_below(r, 0x200) + 0x8000 * rng_below(r, 2));
}

void twin_push_on(twin t, cudaStream_t on)
{
    memcpy(t.pinned != NULL ? t.pinned : t.data, t.host.data, t.host.bytes);
    if (t.pinned != NULL)
        assert_cuda(cudaMemcpyAsync(t.data, t.pinned, t.host.bytes, cudaMemcpyDefault, on));
}

void twin_push(twin t)
{
    twin_push_on(t, stream);
}

void twin_pull(twin t)
{
    if (t.pinned != NULL) {
        assert_cuda(cudaMemcpyAsync(t.pinned, t.data, t.host.bytes, cudaMemcpyDefault, stream));
        assert_cuda(cudaStreamSynchronize(stream));
    }
    memcpy(t.host.data, t.pinned != NULL ? t.pinned : t.data, t.host.bytes);
}

gw_status twin_reduce(gw_engine *engine, const char *name, twin in, twin out, const char *options)
{
    return gw_allreduce(engine, name, in.data, out.data, in.host.count, in.host.type, options);
}
