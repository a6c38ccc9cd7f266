/* The units of rows and columns; a part of blocks.inc. */

#define STRIP ((size_t)4096) /* columns that are measured at a time */

/* The includer defines these two, for `n` values of one row. */

/* sums += |x| * weight */
static void T(add_magnitudes)(size_t n, const real *x, real weight, real *sums);

/* Gives the units, or if it `divides`, `x` in them. `columns` is NULL if those have none. */
static void T(spread_run)(size_t n, real row, const uint8_t *columns, bool divides, const real *x,
                          real *out);

INLINE real T(spread_value)(real row, const uint8_t *columns, bool divides, const real *x, size_t i)
{
    const real unit = columns != NULL ? T(drive_unit_at)(row, columns[i]) : row;
    return divides ? T(drive_in_units)(x[i], unit) : unit;
}

static uint8_t T(measure_row)(const gw_drive *d, size_t count, const real *in, size_t row)
{
    const gw_row_run run = gw_run_of_row(d->rows, row, count);
    return T(drive_row_byte)(T(sum_columns)(run.count, in + run.at, TERM_DISTANCE), run.count);
}

/*
 * Measures `width` columns from `left`, over the rows from `top` up to `bottom`, which it adds in
 * order. The first strip measures the rows too, so that one reading of memory serves both. It keeps
 * a row ahead, since a row's weight takes long to work out.
 */
static void T(measure_strip)(const gw_drive *d, size_t count, const real *in, uint8_t *row_bytes,
                             size_t top, size_t bottom, size_t left, size_t width, uint8_t *bytes)
{
    real sums[STRIP] __attribute__((aligned(64)));

    memset(sums, 0, width * sizeof(real));
    if (left == 0)
        row_bytes[top] = T(measure_row)(d, count, in, top);
    for (size_t row = top; row < bottom; row++) {
        const gw_row_run run = gw_run_of_row(d->rows, row, count);
        const real weight = T(drive_row_weight)(row_bytes[row]);
        const size_t start = GW_MAX(run.column, left);
        const size_t end = GW_MIN(run.column + run.count, left + width);

        if (left == 0 && row + 1 < bottom)
            row_bytes[row + 1] = T(measure_row)(d, count, in, row + 1);
        if (weight > 0 && start < end)
            T(add_magnitudes)(end - start, in + run.at + start - run.column, weight,
                              sums + start - left);
    }
    for (size_t i = 0; i < width; i++)
        bytes[left + i] = T(drive_column_byte)(sums[i], bottom - top);
}

/*
 * Measures the panel that starts at value `first`, or the row if there are no panels, and returns
 * where it ends. The encoder goes on with those values while they are in the cache.
 */
static size_t T(measure_from)(const gw_drive *d, gw_drive_parts parts, size_t count, const real *in,
                              size_t first, uint8_t *code)
{
    const size_t columns = d->rows.columns;
    const size_t top = gw_first_run(d->rows, first, 1).row;
    const size_t bottom =
        parts.panels > 0 ? gw_drive_panel_end(parts, top / GW_DRIVE_PANEL) : top + 1;
    uint8_t *row_bytes = code + parts.row_units;

    if (parts.panels == 0)
        row_bytes[top] = T(measure_row)(d, count, in, top);
    for (size_t left = 0; parts.panels > 0 && left < columns; left += STRIP)
        T(measure_strip)(d, count, in, row_bytes, top, bottom, left, GW_MIN(columns - left, STRIP),
                         code + gw_drive_columns_at(d, parts, top));
    return bottom * columns - d->rows.first_column;
}

/* spread_run() of `n` values from `first`, with which `x` starts. */
INLINE void T(spread_units)(const gw_drive *d, gw_drive_parts parts, const uint8_t *code,
                            size_t first, size_t n, bool divides, const real *x, real *out)
{
    GW_EACH_RUN (run, d->rows, first, n) {
        const uint8_t *columns =
            parts.panels > 0 ? code + gw_drive_columns_at(d, parts, run.row) + run.column : NULL;
        T(spread_run)(run.count, T(drive_unit)(code[parts.row_units + run.row]), columns, divides,
                      divides ? x + run.at : NULL, out + run.at);
    }
}
