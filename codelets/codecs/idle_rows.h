/*
 * Keeps rows without a gradient at zero, for the codecs whose levels lack an exact zero.
 *
 * A row is idle if its input and its residual are all zero. The code of a tensor that has rows ends
 * with a mark for each, low bit first and padded to a multiple of the type's size. A marked row
 * decodes to zeros, and keeps a residual of zeros.
 */
#ifndef GW_CODELETS_CODECS_IDLE_ROWS_H
#define GW_CODELETS_CODECS_IDLE_ROWS_H

#include "codelets/codecs/codec.h"

GW_ANYWHERE size_t gw_marks_bytes(gw_dtype type, gw_row_layout rows, size_t count)
{
    const size_t size = type == GW_F32 ? 4 : 8;
    return gw_divide_up(gw_rows_touched(rows, count), 8 * size) * size;
}

/* `residual` may be NULL. */
void gw_mark_idle_rows(const gw_codec *codec, size_t count, const void *in, const void *residual,
                       uint8_t *marks);

/* Whether any of `count` values from `first` is in an idle row. */
bool gw_has_idle_rows(const gw_codec *codec, const uint8_t *marks, size_t first, size_t count);

/* Zeroes those that are. `values` points to value `first`. */
void gw_clear_idle_rows(const gw_codec *codec, const uint8_t *marks, size_t first, size_t count,
                        void *values);

#endif
