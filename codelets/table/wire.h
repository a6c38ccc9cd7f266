/* How pushed gradients travel. Each row is coded on its own, so its neighbours never matter. */
#ifndef GW_CODELETS_TABLE_WIRE_H
#define GW_CODELETS_TABLE_WIRE_H

#include "base/options.h"
#include "codelets/reduce/half.h"

/* The bytes of one coded row; 0 for a codec that tables do not take. */
size_t gw_wire_bytes(gw_codec_id codec, size_t dim);

/* A row that is not finite, or is too large for the codec, decodes to one that is not finite. */
void gw_wire_encode(gw_codec_id codec, size_t count, size_t dim, const float *rows, void *code);
void gw_wire_decode(gw_codec_id codec, size_t count, size_t dim, const void *code, float *rows);

/* A code of fp16 or bf16. */
static inline gw_floats gw_wire_halves(gw_codec_id codec, const void *code)
{
    return (gw_floats){codec == GW_CODEC_FP16 ? GW_F16 : GW_BF16, (void *)code};
}

#endif
