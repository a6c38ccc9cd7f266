/* The choice of half-precision kernels, and arithmetic on tensors of mixed types. */
#include "codelets/reduce/half.h"

#include "base/dtype.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <pthread.h>

static bool has_f16c;

static void find_f16c(void)
{
    unsigned r[4];
    has_f16c = __get_cpuid(1, &r[0], &r[1], &r[2], &r[3]) && (r[2] & bit_F16C);
}
#endif

const gw_half_kernels *gw_half_kernels_of(const gw_isa *isa)
{
#ifdef __x86_64__
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_f16c);
    if (isa != &gw_isa_portable && has_f16c)
        return &gw_half_f16c;
#endif
    (void)isa;
    return &gw_half_portable;
}

void gw_half_convert(size_t count, gw_floats out, gw_floats in)
{
    const gw_half_kernels *kernels = gw_half_kernels_of(gw_isa_fastest());

    if (count == 0)
        return;
    if (in.type != GW_F32)
        kernels->widen(in.type, count, in.data, out.data);
    else if (out.type != GW_F32)
        kernels->narrow(out.type, count, in.data, out.data);
    else
        memmove(out.data, in.data, count * sizeof(float));
}

static gw_floats from(gw_floats values, size_t first)
{
    return (gw_floats){values.type, (char *)values.data + first * gw_dtype_size(values.type)};
}

static const float *as_f32(size_t count, gw_floats values, float *room)
{
    if (values.type == GW_F32)
        return values.data;
    gw_half_convert(count, (gw_floats){GW_F32, room}, values);
    return room;
}

void gw_half_reduce(gw_op op, size_t count, gw_floats a, gw_floats b, double divisor, gw_floats out)
{
    const gw_kernels *kernels = gw_isa_fastest()->f32;
    float rooms[2][GW_HALF_GROUP];

    for (size_t first = 0; first < count; first += GW_HALF_GROUP) {
        const size_t n = GW_MIN(count - first, (size_t)GW_HALF_GROUP);
        float *result = out.type == GW_F32 ? from(out, first).data : rooms[0];
        kernels->reduce(op, n, as_f32(n, from(a, first), rooms[0]),
                        as_f32(n, from(b, first), rooms[1]), divisor, result);
        if (out.type != GW_F32)
            gw_half_convert(n, from(out, first), (gw_floats){GW_F32, result});
    }
}

void gw_half_weighted_sum(size_t count, gw_floats a, double factor_a, gw_floats b, double factor_b,
                          float *out)
{
    float rooms[2][GW_HALF_GROUP];
    const gw_floats terms[] = {{GW_F32, rooms[0]}, {GW_F32, rooms[1]}};

    if (factor_a == 1 && factor_b == 1) {
        gw_half_reduce(GW_OP_SUM, count, a, b, 1, (gw_floats){GW_F32, out});
        return;
    }
    for (size_t first = 0; first < count; first += GW_HALF_GROUP) {
        const size_t n = GW_MIN(count - first, (size_t)GW_HALF_GROUP);
        gw_half_convert(n, terms[0], from(a, first));
        gw_half_convert(n, terms[1], from(b, first));
        for (size_t i = 0; i < n; i++) {
            rooms[0][i] = (float)(rooms[0][i] * factor_a);
            rooms[1][i] = (float)(rooms[1][i] * factor_b);
        }
        gw_half_reduce(GW_OP_SUM, n, terms[0], terms[1], 1, (gw_floats){GW_F32, out + first});
    }
}
