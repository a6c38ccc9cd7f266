/* The units of rows and columns; a part of blocks.inc. Compilers vectorize these loops. */

#define STRIP ((size_t)1024) /* columns that are measured at a time */

static void T(measure_rows)(const gw_drive *d, size_t count, const real *in, uint8_t *bytes)
{
    GW_EACH_RUN (run, d->rows, 0, count)
        bytes[run.row] =
            T(drive_row_byte)(T(sum_columns)(run.count, in + run.at, TERM_DISTANCE), run.count);
}

/* Of `width` columns from `left`, over the rows from `top` up to `bottom`, which it adds in order. */
static void T(measure_strip)(const gw_drive *d, size_t count, const real *in,
                             const uint8_t *row_bytes, size_t top, size_t bottom, size_t left,
                             size_t width, uint8_t *bytes)
{
    real sums[STRIP];

    memset(sums, 0, width * sizeof(real));
    for (size_t row = top; row < bottom; row++) {
        const gw_row_run run = gw_run_of_row(d->rows, row, count);
        const real weight = T(drive_row_weight)(row_bytes[row]);
        const size_t end = GW_MIN(run.column + run.count, left + width);

        for (size_t i = GW_MAX(run.column, left); weight > 0 && i < end; i++)
            sums[i - left] += fabs(in[run.at + i - run.column]) * weight;
    }
    for (size_t i = 0; i < width; i++)
        bytes[left + i] = T(drive_column_byte)(sums[i], bottom - top);
}

static void T(measure_units)(const gw_drive *d, size_t count, const real *in, uint8_t *code)
{
    const gw_drive_parts parts = gw_drive_parts_of(d, count);
    const size_t columns = d->rows.columns;

    memset(code + parts.row_units, 0, parts.end - parts.row_units);
    T(measure_rows)(d, count, in, code + parts.row_units);
    for (size_t panel = 0; panel < parts.panels; panel++) {
        const size_t top = panel * GW_DRIVE_PANEL;
        const size_t bottom = gw_drive_panel_end(parts, panel);

        for (size_t left = 0; left < columns; left += STRIP)
            T(measure_strip)(d, count, in, code + parts.row_units, top, bottom, left,
                             GW_MIN(columns - left, STRIP), code + gw_drive_columns_at(d, parts, top));
    }
}

/* Gives the units of `n` values from `first`. */
static void T(spread_units)(const gw_drive *d, gw_drive_parts parts, const uint8_t *restrict code,
                            size_t first, size_t n, real *restrict units)
{
    GW_EACH_RUN (run, d->rows, first, n) {
        const real row = T(drive_unit)(code[parts.row_units + run.row]);

        if (parts.panels == 0) {
            for (size_t i = 0; i < run.count; i++)
                units[run.at + i] = row;
            continue;
        }
        const uint8_t *columns = code + gw_drive_columns_at(d, parts, run.row) + run.column;
        for (size_t i = 0; i < run.count; i++)
            units[run.at + i] = row * T(drive_unit)(columns[i]);
    }
}
