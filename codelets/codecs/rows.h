/* Where the rows of a tensor lie among values that may start and end inside one. */
#ifndef GW_CODELETS_CODECS_ROWS_H
#define GW_CODELETS_CODECS_ROWS_H

#include "base/array.h"

typedef struct gw_row_layout {
    size_t columns;      /* 0 for a tensor without rows */
    size_t first_column; /* of the first value */
} gw_row_layout;

/* The values of one row, among those that are walked. */
typedef struct gw_row_run {
    size_t row, column; /* of its first value */
    size_t at, count;   /* `at` is from the start of the walk */
} gw_row_run;

/* How many rows the first `count` values touch. */
GW_ANYWHERE size_t gw_rows_touched(gw_row_layout rows, size_t count)
{
    return rows.columns > 0 && count > 0 ? gw_divide_up(rows.first_column + count, rows.columns)
                                         : 0;
}

/* The first run of a walk over `count` values from `first`. The walk ends at an empty run. */
GW_ANYWHERE gw_row_run gw_first_run(gw_row_layout rows, size_t first, size_t count)
{
    const size_t place = rows.first_column + first;
    const size_t column = place % rows.columns;
    const gw_row_run run = {place / rows.columns, column, 0, GW_MIN(rows.columns - column, count)};
    return run;
}

GW_ANYWHERE gw_row_run gw_next_run(gw_row_layout rows, gw_row_run last, size_t count)
{
    const size_t at = last.at + last.count;
    const gw_row_run run = {last.row + 1, 0, at, GW_MIN(rows.columns, count - at)};
    return run;
}

/* The run of one row, in a walk over the first `count` values. */
GW_ANYWHERE gw_row_run gw_run_of_row(gw_row_layout rows, size_t row, size_t count)
{
    const size_t at = row > 0 ? row * rows.columns - rows.first_column : 0;
    const size_t column = row > 0 ? 0 : rows.first_column;
    const gw_row_run run = {row, column, at, GW_MIN(rows.columns - column, count - at)};
    return run;
}

#define GW_EACH_RUN(run, rows, first, n)                                 \
    for (gw_row_run run = gw_first_run(rows, first, n); (run).count > 0; \
         (run) = gw_next_run(rows, run, n))

#endif
