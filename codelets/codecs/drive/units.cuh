/* The units of rows and columns on a GPU. The sums take the CPU's order. */
#ifndef GW_CODELETS_CODECS_DRIVE_UNITS_CUH
#define GW_CODELETS_CODECS_DRIVE_UNITS_CUH

#include "codelets/codecs/message.cuh"

namespace gw
{

/* What of a gw_drive the ops carry. */
struct drive_options {
    int block, bits;
    uint64_t seed;

    explicit drive_options(const gw_codec *codec)
        : block(int(codec->block)), bits(codec->bits), seed(codec->seed)
    {
    }

    __host__ __device__ gw_drive of(gw_dtype type, const piece &p) const
    {
        return {type, size_t(block), bits, 0, 0, p.rows};
    }
};

constexpr int MEASURED = 16; /* values whose loads a thread has in flight */

/* A warp for each row. */
template <class real> struct measuring_rows {
    drive_options options;
    const void *in;
    uint8_t *message;

    GW_ANYWHERE size_t rows_an_item(const piece &p)
    {
        return GW_MAX(TILE / GW_MAX(p.rows.columns, 1), size_t{WARPS});
    }

    static size_t items(const gw_codec *, const piece &p)
    {
        return gw_divide_up(gw_rows_touched(p.rows, p.count), rows_an_item(p));
    }

    static GW_DEVICE real sum_of(const real *values, size_t count)
    {
        real sum = 0;

#pragma unroll 1
        for (size_t done = 0; done < count; done += WARP * MEASURED) {
            real x[MEASURED];
            load_columns(x, values + done, share(count, done, WARP * MEASURED));
            UNROLLED
            for (const real value : x)
                sum += fabs(value);
        }
        return fold<WARP>(sum);
    }

    GW_DEVICE void operator()(const item &my) const
    {
        const gw_drive d = options.of(scalar<real>::type, my);
        const gw_drive_parts parts = gw_drive_parts_of(&d, my.count);
        const size_t top = my.number * rows_an_item(my);
        const size_t bottom = GW_MIN(top + rows_an_item(my), parts.column_units - parts.row_units);
        const size_t padding = parts.column_units + parts.panels * d.rows.columns + threadIdx.x;
        uint8_t *code = message + my.code_offset;

        if (top == 0 && padding < parts.end)
            code[padding] = 0;
#pragma unroll 1
        for (size_t row = top + warp(); row < bottom; row += warps()) {
            const gw_row_run run = gw_run_of_row(d.rows, row, my.count);
            const real sum = sum_of(global<real>(in) + my.first + run.at, run.count);
            if (lane() == 0)
                code[parts.row_units + row] = scalar<real>::drive_row_byte(sum, run.count);
        }
    }
};

/* A thread for each column of each panel. */
template <class real> struct measuring_columns {
    using S = scalar<real>;
    static constexpr int AN_ITEM = WARPS * WARP;

    drive_options options;
    const void *in;
    uint8_t *message;

    static size_t items(const gw_codec *codec, const piece &p)
    {
        const gw_drive d = drive_options(codec).of(codec->type, p);
        return gw_divide_up(gw_drive_parts_of(&d, p.count).panels * p.rows.columns, AN_ITEM);
    }

    /* Of the column's values from index `i` down, in so many rows. */
    GW_DEVICE real sum_of(const piece &p, size_t i, const uint8_t *row_units, int rows) const
    {
        const real *values = global<real>(in) + p.first;
        real sum = 0;

#pragma unroll 1
        for (int done = 0; done < rows; done += MEASURED) {
            real x[MEASURED];
            uint8_t units[MEASURED];
            UNROLLED
            for (int k = 0; k < MEASURED; k++, i += p.rows.columns) {
                const bool exists = done + k < rows && i < p.count;
                x[k] = exists ? values[i] : 0;
                units[k] = exists ? row_units[done + k] : 0;
            }
            UNROLLED
            for (int k = 0; k < MEASURED; k++)
                sum += fabs(x[k]) * S::drive_row_weight(units[k]);
        }
        return sum;
    }

    GW_DEVICE void operator()(const item &my) const
    {
        const gw_drive d = options.of(S::type, my);
        const gw_drive_parts parts = gw_drive_parts_of(&d, my.count);
        const size_t end = GW_MIN((my.number + 1) * AN_ITEM, parts.panels * d.rows.columns);
        uint8_t *code = global<uint8_t>(message) + my.code_offset;

#pragma unroll 1
        for (size_t number = my.number * AN_ITEM + threadIdx.x; number < end;
             number += blockDim.x) {
            const size_t panel = number / d.rows.columns, column = number - panel * d.rows.columns;
            const size_t top = panel * GW_DRIVE_PANEL;
            const int rows = int(gw_drive_panel_end(parts, panel) - top);
            /* Before the first value, the index wraps round to beyond the last. */
            const real sum = sum_of(my, top * d.rows.columns + column - d.rows.first_column,
                                    code + parts.row_units + top, rows);
            code[parts.column_units + number] = S::drive_column_byte(sum, rows);
        }
    }
};

/* The units of a tile's values. A lane walks down its column of the tile without a division. */
template <class real> struct tile_units {
    /* Longer rows count as this long. No GPU holds enough of them for their columns to have units.
     */
    static constexpr size_t WIDEST = size_t{1} << 30;

    struct place {
        unsigned row, column; /* rows count from the top of the first value's 128 */
    };

    const uint8_t *of_rows, *of_columns; /* null if there are none */
    unsigned width, last_row, last_panel;
    place start, step;

    /* The tile starts at value `first` of the piece. */
    static GW_DEVICE tile_units of(gw_drive d, const piece &p, size_t first, const uint8_t *message)
    {
        if (p.rows.columns == 0)
            return {};
        const gw_drive_parts parts = gw_drive_parts_of(&d, p.count);
        const position at = position::of(p.rows, GW_MIN(first, p.count - 1));
        const size_t panel = at.row / GW_DRIVE_PANEL;
        const size_t top = parts.row_units + panel * GW_DRIVE_PANEL;
        const uint8_t *code = message + p.code_offset;
        const auto capped = [](size_t n) { return unsigned(GW_MIN(n, WIDEST)); };
        const unsigned width = capped(at.columns);

        return {code + top,
                parts.panels > 0 ? code + gw_drive_columns_at(&d, parts, at.row) : nullptr,
                width,
                capped(parts.column_units - 1 - top),
                panel < parts.panels ? capped(parts.panels - 1 - panel) : 0,
                {unsigned(at.row % GW_DRIVE_PANEL), width - capped(at.columns - at.column)},
                {WARP / width, WARP % width}};
    }

    GW_DEVICE bool exist() const
    {
        return of_rows != nullptr;
    }

    /* Of the lane's first value. */
    GW_DEVICE place first() const
    {
        const unsigned column = start.column + lane();
        return {start.row + column / width, column % width};
    }

    /* The unit at a place, or some other beyond the last value. Moves on to the lane's next. */
    GW_DEVICE real next(place &at) const
    {
        using S = scalar<real>;
        const unsigned column = GW_MIN(at.row / GW_DRIVE_PANEL, last_panel) * width + at.column;
        const uint8_t of_row = global<uint8_t>(of_rows)[GW_MIN(at.row, last_row)];
        const uint8_t of_column = of_columns != nullptr ? global<uint8_t>(of_columns)[column] : 0;
        const bool wraps = at.column + step.column >= width;

        at = {at.row + step.row + wraps, at.column + step.column - (wraps ? width : 0)};
        return of_columns != nullptr ? S::drive_unit_at(S::drive_unit(of_row), of_column)
                                     : S::drive_unit(of_row);
    }
};

} // namespace gw

#endif
