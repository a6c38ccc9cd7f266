#include "codelets/table/wire.h"

#include "codelets/table/row.h"

size_t gw_wire_bytes(gw_codec_id codec, size_t dim)
{
    if (codec == GW_CODEC_FP16 || codec == GW_CODEC_BF16)
        return dim * sizeof(uint16_t);
    if (codec == GW_CODEC_8BIT)
        return sizeof(float) + dim;
    return codec == GW_CODEC_NONE ? dim * sizeof(float) : 0;
}

static void unquantize(size_t dim, const int8_t *restrict code, float *restrict row)
{
    for (size_t i = 0; i < dim; i++)
        row[i] = gw_row_unquantize(code, i);
}

void gw_wire_encode(gw_codec_id codec, size_t count, size_t dim, const float *rows, void *code)
{
    if (codec == GW_CODEC_NONE)
        memcpy(code, rows, count * dim * sizeof *rows);
    else if (codec != GW_CODEC_8BIT)
        gw_half_convert(count * dim, gw_wire_halves(codec, code),
                        (gw_floats){GW_F32, (void *)rows});
    else
        for (size_t k = 0; k < count; k++)
            gw_row_quantize(dim, rows + k * dim, (int8_t *)code + k * gw_wire_bytes(codec, dim));
}

void gw_wire_decode(gw_codec_id codec, size_t count, size_t dim, const void *code, float *rows)
{
    if (codec == GW_CODEC_NONE)
        memcpy(rows, code, count * dim * sizeof *rows);
    else if (codec != GW_CODEC_8BIT)
        gw_half_convert(count * dim, (gw_floats){GW_F32, rows}, gw_wire_halves(codec, code));
    else
        for (size_t k = 0; k < count; k++)
            unquantize(dim, (const int8_t *)code + k * gw_wire_bytes(codec, dim), rows + k * dim);
}
