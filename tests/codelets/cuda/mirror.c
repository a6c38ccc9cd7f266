#include "tests/codelets/cuda/mirror.h"

#include <float.h>

enum {
    MARGIN = 128,
    JUNK = 0x5a
};

gw_cuda_queue queue;
char case_name[256];

bool queue_open(void)
{
    int gpus = 0;

    if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0)
        return false;
    assert_cuda(cudaStreamCreateWithFlags(&queue.stream, cudaStreamNonBlocking));
    assert_cuda(cudaHostAlloc((void **)&queue.report, sizeof *queue.report, 0));
    *queue.report = 0;
    return true;
}

void queue_close(void)
{
    assert_cuda(cudaFreeHost(queue.report));
    assert_cuda(cudaStreamDestroy(queue.stream));
}

int take_report(void)
{
    assert_cuda(cudaStreamSynchronize(queue.stream));
    const int report = *queue.report;
    *queue.report = 0;
    return report;
}

static size_t extent(mirror m)
{
    return m.bytes + 2 * m.margin;
}

static void copy(void *to, const void *from, size_t bytes)
{
    assert_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue.stream));
    assert_cuda(cudaStreamSynchronize(queue.stream));
}

mirror mirror_new(size_t bytes, size_t skew)
{
    mirror m = {.bytes = bytes, .margin = MARGIN + skew};

    assert_cuda(cudaMalloc((void **)&m.gpu, extent(m)));
    m.host = memset(must_allocate(extent(m), 1), JUNK, extent(m));
    m.host += m.margin;
    m.gpu += m.margin;
    return m;
}

void mirror_free(mirror m)
{
    assert_cuda(cudaFree(m.gpu - m.margin));
    free(m.host - m.margin);
}

void mirror_push(mirror m)
{
    copy(m.gpu - m.margin, m.host - m.margin, extent(m));
}

void mirror_pull(mirror m)
{
    copy(m.host - m.margin, m.gpu - m.margin, extent(m));
}

/* Of items of `size` bytes, which are values of `type` if that is more than 1. */
static void compare(mirror m, gw_dtype type, size_t size, const char *what)
{
    const char *want = m.host - m.margin;
    char *got = must_allocate(extent(m), 1);

    copy(got, m.gpu - m.margin, extent(m));
    for (size_t i = 0; i < extent(m) / size; i++) {
        if (memcmp(got + i * size, want + i * size, size) == 0)
            continue;
        const double a = size > 1 ? value_at(type, got, i) : (uint8_t)got[i];
        const double b = size > 1 ? value_at(type, want, i) : (uint8_t)want[i];
        if (!isnan(a) || !isnan(b))
            fail_msg("%s: item %td of the %s is %a, not %a", case_name,
                     (ptrdiff_t)(i - m.margin / size), what, a, b);
    }
    free(got);
}

void assert_same_values(mirror m, gw_dtype type, const char *what)
{
    compare(m, type, value_size(type), what);
}

void assert_same_bytes(mirror m, const char *what)
{
    compare(m, GW_F32, 1, what);
}

static double draw_value(rng *r, flavour f, gw_dtype type)
{
    const double largest = type == GW_F64   ? DBL_MAX
                           : type == GW_F32 ? FLT_MAX
                           : type == GW_F16 ? 65504
                                            : 0x1.fep127;
    const double least = type == GW_F64 ? DBL_MIN : type == GW_F16 ? 0x1p-14 : FLT_MIN;
    const double x = 2 * rng_uniform(r) - 1;

    switch (f) {
    case SPARSE:
        return rng_below(r, 50) == 0 ? x : x * 0;
    case ZEROS:
        return x * 0;
    case TIED:
        return round(2.2 * x);
    case HUGE_VALUES:
        return x * largest;
    case ALL_LARGEST:
        return largest;
    case TINY:
        return x * least * 0x1p20;
    case SUBNORMAL:
        return x * least / 64;
    case ANY_SCALE:
        return ldexp(x * largest, -(int)rng_below(r, 2 * (size_t)ilogb(largest) + 24));
    default:
        return rng_normal(r);
    }
}

void draw_values(rng *r, flavour f, gw_dtype type, size_t count, void *values)
{
    static const double others[] = {NAN, INFINITY, -INFINITY};

    for (size_t i = 0; i < count; i++)
        value_set(type, values, i, draw_value(r, f, type));
    for (size_t n = f == NOT_FINITE && count > 0 ? 1 + rng_below(r, 2) : 0; n > 0; n--)
        value_set(type, values, rng_below(r, count), others[rng_below(r, LENGTH(others))]);
}

mirror mirror_draw(rng *r, flavour f, gw_dtype type, size_t count, bool skewed)
{
    const size_t size = value_size(type);
    const mirror m = mirror_new(count * size, skewed ? rng_below(r, 4) * size : 0);

    draw_values(r, f, type, count, m.host);
    mirror_push(m);
    return m;
}
