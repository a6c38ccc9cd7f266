/* How often a row is timed, and what is made of its times. */
#include "cli/bench.h"

#include <math.h>
#include <stdlib.h>

enum {
    LEAST_REPEATS = 3,
    MOST_REPEATS = 1000,
    MOST_GPU_REPEATS = 50 /* checking a result takes far longer than a GPU needs to make it */
};

size_t cli_most_repeats(const cli_sweep *sweep)
{
    if (sweep->repeats > 0)
        return sweep->repeats;
    return sweep->gpu != NULL ? MOST_GPU_REPEATS : MOST_REPEATS;
}

double cli_progress(const cli_sweep *sweep, size_t repeats, double spent)
{
    const double of_most = (double)repeats / (double)cli_most_repeats(sweep);

    if (sweep->repeats > 0)
        return of_most;
    return fmin((double)repeats / LEAST_REPEATS, fmax(of_most, spent / sweep->seconds));
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double cli_median(double *times, size_t count)
{
    qsort(times, count, sizeof *times, by_value);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}
