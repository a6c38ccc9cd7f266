#include "codelets/reduce/carry.h"

#include "codelets/reduce/values.h"

/* The usual case, which vectorised loops can tell and serve. */
static bool has_nothing_to_carry(size_t first, size_t count, const float *result,
                                 const float *carry)
{
    return gw_values_within(GW_F32, count, result + first, GW_F16_MAX) &&
           (carry == NULL || gw_values_within(GW_F32, count, carry + first, 0));
}

void gw_f16_locate(size_t count, float *places, const float *result, const float *carry)
{
    for (size_t first = 0; first < count; first += GW_HALF_GROUP, places++) {
        const size_t n = GW_MIN(count - first, (size_t)GW_HALF_GROUP);
        uint32_t most = 0;

        *places = -1;
        if (has_nothing_to_carry(first, n, result, carry))
            continue;
        for (size_t i = first; i < first + n; i++) {
            const uint32_t excess = gw_f16_excess(result, carry, i);
            *places = excess > most ? (float)(i - first) : *places;
            most = GW_MAX(most, excess);
        }
    }
}

void gw_f16_probe(size_t count, float *places, const uint16_t *input)
{
    for (size_t first = 0; first < count; first += GW_HALF_GROUP, places++)
        *places = *places >= 0 ? gw_f16_widen(input[first + (size_t)*places]) : 0;
}

void gw_f16_narrow_carrying(size_t count, uint16_t *out, const float *result, float *carry,
                            const float *probes)
{
    const gw_half_kernels *kernels = gw_half_kernels_of(gw_isa_fastest());

    for (size_t first = 0; first < count; first += GW_HALF_GROUP) {
        const size_t n = GW_MIN(count - first, (size_t)GW_HALF_GROUP);
        const float probe = probes != NULL ? probes[first / GW_HALF_GROUP] : 0;

        if (has_nothing_to_carry(first, n, result, carry))
            kernels->narrow(GW_F16, n, result + first, out + first);
        else
            for (size_t i = first; i < first + n; i++)
                out[i] = gw_f16_narrow_with(result, carry, i, probe);
    }
}
