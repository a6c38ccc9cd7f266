/* The marks of idle_rows.h on a GPU. A warp takes the 32 rows of one word. */
#ifndef GW_CODELETS_CODECS_QUANTIZER_IDLE_ROWS_CUH
#define GW_CODELETS_CODECS_QUANTIZER_IDLE_ROWS_CUH

#include "codelets/codecs/message.cuh"

#include "codelets/codecs/idle_rows.h"

namespace gw
{

GW_DEVICE uint32_t *marks_of(const gw_quantizer &q, const piece &p, const uint8_t *code)
{
    return (uint32_t *)(code + p.code_offset + gw_quantized_bytes(&q, p.count));
}

GW_DEVICE bool is_marked(const uint32_t *marks, size_t row)
{
    return marks[row / 32] >> row % 32 & 1;
}

/* For the kernels below, which have one warp a CTA. */
inline piece_table by_marks(const piece_table &table, gw_dtype type)
{
    return table.by_piece(
        [&](const piece &p) { return gw_marks_bytes(type, p.rows, p.count) / 4; });
}

template <class Visit> GW_DEVICE void visit_rows(const cta_work &my, Visit visit)
{
    const size_t first = size_t{my.cta} * 32;
    const int rows = share(gw_rows_touched(my.rows, my.count), first, 32);

    for (int i = 0; i < rows; i++)
        visit(i, gw_run_of_row(my.rows, first + i, my.count));
}

template <class real>
__global__ void __launch_bounds__(WARP)
    mark_idle_rows(GW_TABLE table, gw_quantizer q, const real *in, const real *residual,
                   uint8_t *code)
{
    const cta_work my = table.mine();
    uint32_t word = 0;

    visit_rows(my, [&](int bit, gw_row_run run) {
        bool idle = true;
        for (size_t done = 0; idle && done < run.count; done += WARP) {
            const size_t i = my.first + run.at + done + lane();
            idle = __all_sync(ALL, done + lane() >= run.count ||
                                       (in[i] == 0 && (residual == nullptr || residual[i] == 0)));
        }
        word |= uint32_t(idle) << bit;
    });
    if (lane() == 0)
        marks_of(q, my, code)[my.cta] = word;
}

template <class real>
__global__ void __launch_bounds__(WARP)
    clear_idle_rows(GW_TABLE table, gw_quantizer q, const uint8_t *code, real *values)
{
    const cta_work my = table.mine();
    const uint32_t word = marks_of(q, my, code)[my.cta];

    visit_rows(my, [&](int bit, gw_row_run run) {
        for (size_t i = lane(); (word >> bit & 1) != 0 && i < run.count; i += WARP)
            values[my.first + run.at + i] = 0;
    });
}

} // namespace gw

#endif
