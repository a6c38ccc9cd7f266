#include "codelets/table_wire.h"

#include "codelets/half.h"

#include <math.h>
#include <string.h>

/*
 * At 8 bits a row is its largest magnitude and then a signed level for each value. The block
 * quantizer would clip large values, and a row has no residual that would bring them back.
 */
static const float LEVELS = 127;

static bool is_half(gw_codec_id codec)
{
    return codec == GW_CODEC_FP16 || codec == GW_CODEC_BF16;
}

static gw_floats halves(gw_codec_id codec, const void *code)
{
    return (gw_floats){codec == GW_CODEC_FP16 ? GW_F16 : GW_BF16, (void *)code};
}

size_t gw_wire_bytes(gw_codec_id codec, size_t dim)
{
    if (is_half(codec))
        return dim * sizeof(uint16_t);
    if (codec == GW_CODEC_8BIT)
        return sizeof(float) + dim;
    return codec == GW_CODEC_NONE ? dim * sizeof(float) : 0;
}

static void quantize(size_t dim, const float *restrict row, int8_t *restrict code)
{
    int32_t top = 0;
    float largest;

    /* On the bits, where a NaN is the largest of all. */
    for (size_t i = 0; i < dim; i++) {
        int32_t bits;
        memcpy(&bits, &row[i], sizeof bits);
        top = GW_MAX(top, bits & INT32_MAX);
    }
    memcpy(&largest, &top, sizeof largest);
    memcpy(code, &largest, sizeof largest);
    code += sizeof largest;
    if (largest == 0 || !isfinite(largest))
        memset(code, 0, dim);
    else
        for (size_t i = 0; i < dim; i++)
            code[i] = (int8_t)(row[i] / largest * LEVELS + copysignf(0.5F, row[i]));
}

static void unquantize(size_t dim, const int8_t *restrict code, float *restrict row)
{
    float largest;

    memcpy(&largest, code, sizeof largest);
    for (size_t i = 0; i < dim; i++)
        row[i] = (float)code[sizeof largest + i] / LEVELS * largest;
}

void gw_wire_encode(gw_codec_id codec, size_t count, size_t dim, const float *rows, void *code)
{
    if (codec == GW_CODEC_NONE)
        memcpy(code, rows, count * dim * sizeof *rows);
    else if (is_half(codec))
        gw_half_convert(count * dim, halves(codec, code), (gw_floats){GW_F32, (void *)rows});
    else
        for (size_t k = 0; k < count; k++)
            quantize(dim, rows + k * dim, (int8_t *)code + k * gw_wire_bytes(codec, dim));
}

void gw_wire_decode(gw_codec_id codec, size_t count, size_t dim, const void *code, float *rows)
{
    if (codec == GW_CODEC_NONE)
        memcpy(rows, code, count * dim * sizeof *rows);
    else if (is_half(codec))
        gw_half_convert(count * dim, (gw_floats){GW_F32, rows}, halves(codec, code));
    else
        for (size_t k = 0; k < count; k++)
            unquantize(dim, (const int8_t *)code + k * gw_wire_bytes(codec, dim), rows + k * dim);
}
