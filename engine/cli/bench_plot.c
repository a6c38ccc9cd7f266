/* Each codec's speed over MPI_Allreduce against size: as bars of text, or as a gnuplot script. */
#include "cli/bench.h"
#include "cli/output.h"

#include <math.h>
#include <stdio.h>

enum {
    DOUBLING = 4,          /* characters of a bar */
    SLOWER = 4 * DOUBLING, /* left of the axis, down to a sixteenth */
    FASTER = 10 * DOUBLING
};

/* Of the fastest algorithm of codecs.at[codec]; NAN if none counts. */
static double speed_of(const cli_sweep *sweep, size_t size, size_t codec)
{
    const double best = cli_best_time(sweep, size, (gw_codec_id)sweep->codecs.at[codec]);
    return isfinite(best) ? cli_results(sweep, size)[CLI_MPI].seconds / best : NAN;
}

static const char *name_of(const cli_sweep *sweep, size_t codec)
{
    return gw_options_choice("codec", (int)sweep->codecs.at[codec]);
}

static gw_text label_of(const cli_sweep *sweep, size_t size)
{
    return gw_readable_bytes((double)gw_readable_bytes_of(sweep, size));
}

static void print_bar(double speed)
{
    const long length = lround(fmin(fmax(DOUBLING * log2(speed), -SLOWER), FASTER));

    for (long x = -SLOWER; x <= GW_MAX(length, 0); x++)
        putchar(x == 0 ? '|' : x > 0 || x >= length ? '#' : ' ');
}

void cli_plot_bars(const cli_sweep *sweep)
{
    printf("Speed over MPI_Allreduce, which is at the line; %d marks are a factor of 2.\n\n",
           DOUBLING);
    for (size_t codec = 0; codec < sweep->codecs.count; codec++) {
        for (size_t size = 0; size < sweep->counts.count; size++) {
            const double speed = speed_of(sweep, size, codec);

            printf("%7s  %8s", size == 0 ? name_of(sweep, codec) : "", label_of(sweep, size).chars);
            if (!isnan(speed)) {
                printf("  %6.2fx  ", speed);
                print_bar(speed);
            }
            putchar('\n');
        }
        putchar('\n');
    }
}

void cli_plot_script(const cli_sweep *sweep)
{
    printf("$speeds << END\nbytes");
    for (size_t codec = 0; codec < sweep->codecs.count; codec++)
        printf(" %s", name_of(sweep, codec));
    for (size_t size = 0; size < sweep->counts.count; size++) {
        printf("\n%zu", gw_readable_bytes_of(sweep, size));
        for (size_t codec = 0; codec < sweep->codecs.count; codec++)
            printf(" %.3g", speed_of(sweep, size, codec));
    }
    printf("\nEND\nset title \"%s\" noenhanced\nset xtics (", cli_title(sweep).chars);
    for (size_t size = 0; size < sweep->counts.count; size++)
        printf("%s\"%s\" %zu", size > 0 ? ", " : "", label_of(sweep, size).chars,
               gw_readable_bytes_of(sweep, size));
    printf(")\n"
           "set ylabel \"Speed over MPI_Allreduce\" noenhanced\n"
           "set logscale xy 2\n"
           "set xrange [%g:%g]\n"
           "set format y \"%%.3gx\"\n"
           "set grid linecolor \"#dddddd\" linetype 1\n"
           "set linetype 5 linecolor \"#d55e00\"\n" /* in place of a faint yellow */
           "set border 3\n"
           "set tics nomirror\n"
           "set key outside right\n"
           "plot for [codec = 2:%zu] $speeds using 1:codec with linespoints \\\n"
           "    linewidth 2 pointsize 0.7 title columnheader(codec), \\\n"
           "    1 linecolor \"black\" dashtype 2 title \"MPI\"\n",
           (double)gw_readable_bytes_of(sweep, 0) / 1.5,
           (double)gw_readable_bytes_of(sweep, sweep->counts.count - 1) * 1.5,
           sweep->codecs.count + 1);
}
