/* The marks of idle_rows.h on a GPU. A warp takes the 32 rows of one word. */
#ifndef GW_CODELETS_CODECS_QUANTIZER_IDLE_ROWS_CUH
#define GW_CODELETS_CODECS_QUANTIZER_IDLE_ROWS_CUH

#include "codelets/codecs/message.cuh"

#include "codelets/codecs/idle_rows.h"

namespace gw
{

GW_DEVICE uint32_t *marks_of(const gw_quantizer &q, const piece &p, const uint8_t *code)
{
    return global<uint32_t>(code + p.code_offset + gw_quantized_bytes(&q, p.count));
}

GW_DEVICE bool is_marked(const uint32_t *marks, size_t row)
{
    return marks[row / 32] >> row % 32 & 1;
}

/* Whether any row is marked in the words that hold those of a tile's `n` values. */
GW_DEVICE bool has_marks(const uint32_t *marks, const position &start, int n)
{
    const size_t last = start.after(n - 1).row / 32;
    const size_t mine = start.row / 32 + lane();

    return __any_sync(ALL, (marks[GW_MIN(mine, last)] | marks[last]) != 0);
}

GW_ANYWHERE size_t words_of_marks(gw_dtype type, const piece &p)
{
    return gw_marks_bytes(type, p.rows, p.count) / 4;
}

inline size_t mark_items(const gw_codec *codec, const piece &p)
{
    return gw_divide_up(words_of_marks(codec->type, p), WARPS);
}

/* Calls visit(bit, run) for the rows of the word's bits. */
template <class Visit>
GW_DEVICE void each_marked_row(const piece &p, size_t word, uint32_t bits, Visit visit)
{
    for (; bits != 0; bits &= bits - 1) {
        const int bit = __ffs(bits) - 1;
        visit(bit, gw_run_of_row(p.rows, 32 * word + bit, p.count));
    }
}

template <class real> struct marking {
    gw_quantizer q;
    const real *in, *residual;
    uint8_t *code;

    GW_DEVICE bool is_zero(size_t i) const
    {
        return in[i] == 0 && (residual == nullptr || residual[i] == 0);
    }

    GW_DEVICE void operator()(const item &my) const
    {
        const size_t word = my.number * WARPS + warp();
        const size_t row = 32 * word + lane();

        if (word >= words_of_marks(q.type, my))
            return;
        /* The first value rules out most rows, and a lane reads each row's. */
        uint32_t idle =
            __ballot_sync(ALL, row < gw_rows_touched(my.rows, my.count) &&
                                   is_zero(my.first + gw_run_of_row(my.rows, row, my.count).at));
        each_marked_row(my, word, idle, [&](int bit, gw_row_run run) {
            for (size_t i = lane(); i - lane() < run.count && idle >> bit & 1; i += WARP)
                if (!__all_sync(ALL, i >= run.count || is_zero(my.first + run.at + i)))
                    idle &= ~(1U << bit);
        });
        if (lane() == 0)
            marks_of(q, my, code)[word] = idle;
    }
};

template <class real> struct clearing {
    gw_quantizer q;
    const uint8_t *code;
    real *residual;

    GW_DEVICE void operator()(const item &my) const
    {
        const size_t word = my.number * WARPS + warp();

        if (word >= words_of_marks(q.type, my))
            return;
        each_marked_row(my, word, marks_of(q, my, code)[word], [&](int, gw_row_run run) {
            for (size_t i = lane(); i < run.count; i += WARP)
                residual[my.first + run.at + i] = 0;
        });
    }
};

} // namespace gw

#endif
