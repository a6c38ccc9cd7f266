/* The units of rows and columns on a GPU. The sums take the CPU's order. */
#ifndef GW_CODELETS_CODECS_DRIVE_UNITS_CUH
#define GW_CODELETS_CODECS_DRIVE_UNITS_CUH

#include "codelets/codecs/message.cuh"

namespace gw
{

constexpr int MEASURING_WARPS = 4;

GW_ANYWHERE gw_drive with_rows(gw_drive d, const piece &p)
{
    d.rows = p.rows;
    return d;
}

/* A warp for each row. */
template <class real>
__global__ void __launch_bounds__(MEASURING_WARPS *WARP)
    measure_rows(GW_TABLE table, gw_drive of_message, const real *in, uint8_t *code)
{
    const cta_work my = table.mine();
    const gw_drive d = with_rows(of_message, my);
    const gw_drive_parts parts = gw_drive_parts_of(&d, my.count);
    const size_t row = size_t{my.cta} * MEASURING_WARPS + warp();
    const size_t padding = parts.column_units + parts.panels * d.rows.columns + lane();
    real sum = 0;

    if (row >= gw_rows_touched(d.rows, my.count))
        return;
    const gw_row_run run = gw_run_of_row(d.rows, row, my.count);
    for (size_t i = lane(); i < run.count; i += WARP)
        sum += fabs(in[my.first + run.at + i]);
    sum = fold<WARP>(sum);

    code += my.code_offset;
    if (lane() == 0)
        code[parts.row_units + row] = scalar<real>::drive_row_byte(sum, run.count);
    if (row == 0 && padding < parts.end)
        code[padding] = 0;
}

/* A thread for each column of each panel. */
template <class real>
__global__ void __launch_bounds__(MEASURING_WARPS *WARP)
    measure_columns(GW_TABLE table, gw_drive of_message, const real *in, uint8_t *code)
{
    using S = scalar<real>;
    const cta_work my = table.mine();
    const gw_drive d = with_rows(of_message, my);
    const gw_drive_parts parts = gw_drive_parts_of(&d, my.count);
    const size_t number = size_t{my.cta} * blockDim.x + threadIdx.x;
    const size_t panel = number / d.rows.columns, column = number % d.rows.columns;
    const size_t top = panel * GW_DRIVE_PANEL;
    const size_t bottom = gw_drive_panel_end(parts, panel);
    real sum = 0;

    if (panel >= parts.panels)
        return;
    code += my.code_offset;
    for (size_t row = top; row < bottom; row++) {
        /* Before the first value, this wraps round to beyond the last. */
        const size_t i = row * d.rows.columns + column - d.rows.first_column;
        if (i < my.count)
            sum += fabs(in[my.first + i]) * S::drive_row_weight(code[parts.row_units + row]);
    }
    code[parts.column_units + number] = S::drive_column_byte(sum, bottom - top);
}

template <class real>
void measure_units(sequence &s, const piece_table &table, gw_drive d, const real *in, uint8_t *code)
{
    constexpr int THREADS = MEASURING_WARPS * WARP;
    const piece_table rows = table.by_piece([](const piece &p) {
        return gw_divide_up(gw_rows_touched(p.rows, p.count), MEASURING_WARPS);
    });
    const piece_table columns = table.by_piece([&](const piece &p) {
        const gw_drive its = with_rows(d, p);
        return gw_divide_up(gw_drive_parts_of(&its, p.count).panels * p.rows.columns, THREADS);
    });

    s.then(measure_rows<real>, rows.ctas(), THREADS, rows, d, in, code);
    s.then(measure_columns<real>, columns.ctas(), THREADS, columns, d, in, code);
}

/* Gives the units of a tile's values. */
template <class real> struct tile_units {
    gw_drive d;
    gw_drive_parts parts;
    position start;
    const uint8_t *code;

    /* The tile starts at value `first` of the piece. */
    static GW_DEVICE tile_units of(gw_drive d, const piece &p, size_t first, const uint8_t *message)
    {
        d.rows = p.rows;
        return {d, gw_drive_parts_of(&d, p.count), position::of(p.rows, first),
                message + p.code_offset};
    }

    GW_DEVICE bool exist() const
    {
        return d.rows.columns > 0;
    }

    GW_DEVICE real at(int i) const
    {
        using S = scalar<real>;
        const position its = start.after(i);
        const real row = S::drive_unit(code[parts.row_units + its.row]);

        if (parts.panels == 0)
            return row;
        return S::drive_unit_at(row, code[gw_drive_columns_at(&d, parts, its.row) + its.column]);
    }
};

} // namespace gw

#endif
