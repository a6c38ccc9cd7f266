/* The arithmetic of one row, which the CPU's kernels and the GPU's share, and so its bits. */
#ifndef GW_CODELETS_TABLE_ROW_H
#define GW_CODELETS_TABLE_ROW_H

#include "codelets/table/key.h"

#ifdef __CUDACC__
#define R123_CUDA_DEVICE __host__ __device__
#endif
#include <Random123/philox.h>
#include <math.h>
#include <string.h>

/* Uniform within ±1/sqrt(dim). Sets the four values from `first`, a multiple of four, on. */
GW_ANYWHERE void gw_row_draw_four(uint64_t key, uint64_t seed, size_t dim, size_t first, float *row)
{
    const philox4x32_key_t stream = {{(uint32_t)seed, (uint32_t)(seed >> 32)}};
    const philox4x32_ctr_t place = {{(uint32_t)key, (uint32_t)(key >> 32), (uint32_t)first, 0}};
    const philox4x32_ctr_t bits = philox4x32(place, stream);
    const float unit = 0x1p-24F / sqrtf((float)dim);

    /* Odd multiples of the unit, which lie evenly about zero. */
    for (size_t i = 0; i < 4 && first + i < dim; i++)
        row[first + i] = (float)((int32_t)(bits.v[i] >> 7 | 1) - (1 << 24)) * unit;
}

GW_ANYWHERE void gw_row_draw(uint64_t key, uint64_t seed, size_t dim, float *row)
{
    for (size_t first = 0; first < dim; first += 4)
        gw_row_draw_four(key, seed, dim, first, row);
}

GW_ANYWHERE void gw_row_add_squares(size_t dim, const float *grads, float *state)
{
    double squares = 0;

    for (size_t i = 0; i < dim; i++)
        squares += (double)grads[i] * grads[i];
    *state = (float)(*state + squares / (double)dim);
}

/* Paddle's: one accumulator for a whole row, and the rate from its value before the step. */
GW_ANYWHERE void gw_row_adagrad(double lr, double g0, float bound, size_t dim,
                                const float *__restrict grads, float *__restrict row, float *state)
{
    const float rate = (float)(lr * sqrt(g0 / (g0 + *state)));

    for (size_t i = 0; i < dim; i++) {
        const float moved = row[i] - rate * grads[i];
        const float capped = moved > bound ? bound : moved;
        row[i] = capped < -bound ? -bound : capped;
    }
    gw_row_add_squares(dim, grads, state);
}

/*
 * At 8 bits a row is its largest magnitude and then a signed level for each value. The block
 * quantizer would clip large values, and a row has no residual that would bring them back.
 */
GW_ANYWHERE void gw_row_quantize(size_t dim, const float *__restrict row, int8_t *__restrict code)
{
    const int32_t infinity = 0x7f800000;
    int32_t top = 0;
    float largest;

    /* On the bits, where a NaN is the largest of all. */
    for (size_t i = 0; i < dim; i++) {
        int32_t bits;
        memcpy(&bits, &row[i], sizeof bits);
        top = (bits & INT32_MAX) > top ? bits & INT32_MAX : top;
    }
    memcpy(&largest, &top, sizeof largest);
    memcpy(code, &largest, sizeof largest);
    code += sizeof largest;
    if (top == 0 || top >= infinity)
        memset(code, 0, dim);
    else
        for (size_t i = 0; i < dim; i++)
            code[i] = (int8_t)(row[i] / largest * INT8_MAX + copysignf(0.5F, row[i]));
}

GW_ANYWHERE float gw_row_unquantize(const int8_t *code, size_t i)
{
    float largest;

    memcpy(&largest, code, sizeof largest);
    return (float)code[sizeof largest + i] / INT8_MAX * largest;
}

#endif
