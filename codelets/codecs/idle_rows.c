#include "codelets/codecs/idle_rows.h"

#include "base/dtype.h"
#include "codelets/codecs/levels.h"
#include "codelets/reduce/values.h"

static bool is_zero(const gw_codec *codec, const char *values, gw_row_run run)
{
    return values == NULL ||
           gw_values_zero(codec->type, run.count, values + run.at * gw_dtype_size(codec->type));
}

void gw_mark_idle_rows(const gw_codec *codec, size_t count, const void *in, const void *residual,
                       uint8_t *marks)
{
    if (codec->rows.columns == 0)
        return;
    memset(marks, 0, gw_marks_bytes(codec->type, codec->rows, count));
    GW_EACH_RUN (run, codec->rows, 0, count)
        gw_put_level(marks, 1, run.row, is_zero(codec, in, run) && is_zero(codec, residual, run));
}

bool gw_has_idle_rows(const gw_codec *codec, const uint8_t *marks, size_t first, size_t count)
{
    if (codec->rows.columns == 0)
        return false;
    GW_EACH_RUN (run, codec->rows, first, count)
        if (gw_get_level(marks, 1, run.row))
            return true;
    return false;
}

void gw_clear_idle_rows(const gw_codec *codec, const uint8_t *marks, size_t first, size_t count,
                        void *values)
{
    const size_t size = gw_dtype_size(codec->type);

    if (codec->rows.columns == 0)
        return;
    GW_EACH_RUN (run, codec->rows, first, count)
        if (gw_get_level(marks, 1, run.row))
            memset((char *)values + run.at * size, 0, run.count * size);
}
