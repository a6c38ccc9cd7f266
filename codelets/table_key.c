#include "codelets/table_key.h"

#include <Random123/philox.h>
#include <math.h>

void gw_key_random_row(uint64_t key, uint64_t seed, size_t dim, float *row)
{
    const philox4x32_key_t stream = {{(uint32_t)seed, (uint32_t)(seed >> 32)}};
    const float unit = 0x1p-24F / sqrtf((float)dim);

    for (size_t first = 0; first < dim; first += 4) {
        const philox4x32_ctr_t place = {{(uint32_t)key, (uint32_t)(key >> 32), (uint32_t)first}};
        const philox4x32_ctr_t bits = philox4x32(place, stream);
        /* Odd multiples of the unit, which lie evenly about zero. */
        for (size_t i = 0; i < 4 && first + i < dim; i++)
            row[first + i] = (float)((int32_t)(bits.v[i] >> 7 | 1) - (1 << 24)) * unit;
    }
}
