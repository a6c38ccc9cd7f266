/*
 * What the trainer prints and logs.
 *
 * A row of the log has the steps done, rank 0's seconds in them (without loading, scoring and
 * saving), its mean loss since the row before, and the test accuracy in percent. Stale steps may
 * arrive while the ranks score, so keep the rows far apart when times matter. A resumed run appends
 * to the log, and after a kill repeats the rows since the last checkpoint.
 */
#include "trainer.h"

#include <cblas.h>
#include <errno.h>
#include <string.h>
#include <zlib.h>

static bool log_failed(const trainer *t, problem *why)
{
    return FAIL(why, "%s cannot be written: %s", t->settings.log, strerror(errno));
}

static bool open_log(trainer *t, problem *why)
{
    t->log = fopen(t->settings.log, t->done.step > 0 ? "a" : "w");
    if (t->log == NULL)
        return log_failed(t, why);
    if (ftell(t->log) <= 0)
        fputs("step,seconds,loss,accuracy\n", t->log);
    return fflush(t->log) == 0 || log_failed(t, why);
}

bool report_start(trainer *t, problem *why)
{
    const settings *s = &t->settings;

    if (t->rank == 0) {
        printf("%zu images, %d parameters, \"%s\", rate %g, momentum %g\n",
               t->training_set.images.count, PARAMETERS, s->options, s->rate, s->momentum);
        printf("ranks: %d; BLAS threads on rank 0: %d, with kernels for %s\n", t->ranks,
               openblas_get_num_threads(), openblas_get_corename());
        if (t->done.step > 0)
            printf("resuming after step %d\n", t->done.step);
    }
    return all_succeeded(t->rank != 0 || s->log == NULL || open_log(t, why), why);
}

/* Each rank scores a share of the test images. */
static bool score(const trainer *t, double *percent, problem *why)
{
    const size_t count = t->test_set.images.count;
    const size_t right = model_count_right(t->net, &t->test_set, count * t->rank / t->ranks,
                                           count * (t->rank + 1) / t->ranks);

    *percent = 100 * (double)right / (double)count;
    return succeeded(gw_allreduce(t->engine, "accuracy", percent, percent, 1, GW_F64, NULL), why);
}

static bool show_progress(trainer *t, double accuracy, problem *why)
{
    const double loss = t->loss / t->losses;

    t->loss = 0;
    t->losses = 0;
    if (t->rank == 0) {
        printf("step %5d of %d  loss %.4f  %.1f s\n", t->done.step, t->settings.steps, loss,
               t->done.seconds);
        fflush(stdout);
    }
    if (t->log == NULL)
        return true;
    fprintf(t->log, "%d,%.3f,%.4f,%.2f\n", t->done.step, t->done.seconds, loss, accuracy);
    return fflush(t->log) == 0 || log_failed(t, why);
}

bool report_progress(trainer *t, problem *why)
{
    double accuracy = 0;

    /* Without a log the ranks need not meet, and a fast one keeps its lead. */
    if (t->settings.log == NULL)
        return show_progress(t, accuracy, why);
    return score(t, &accuracy, why) && all_succeeded(show_progress(t, accuracy, why), why);
}

/* Reading a counter of a committed sync cannot fail. */
static double counter(const trainer *t, gw_sync_stat which)
{
    uint64_t value = 0;

    gw_sync_counter(t->sync, which, &value);
    return (double)value;
}

static void show_costs(const trainer *t, progress start)
{
    const double steps = t->done.step - start.step;
    const double sent = counter(t, GW_SYNC_BYTES_SENT);
    const double nonfinite = counter(t, GW_SYNC_NONFINITE_STEPS);

    printf("time per step %.2f ms, of which %.2f ms waiting for gradients\n",
           1e3 * (t->done.seconds - start.seconds) / steps,
           1e-6 * counter(t, GW_SYNC_WAIT_NANOSECONDS) / steps);
    printf("bytes sent by rank 0: %.0f per step, %.1f MB in all (the gradient has %zu bytes)\n",
           sent / steps, sent / 1e6, sizeof(parameters));
    if (nonfinite > 0)
        printf("%.0f steps were not finite; try a lower --rate\n", nonfinite);
}

bool report_end(trainer *t, progress start, problem *why)
{
    double accuracy;

    if (t->done.step < t->settings.steps) {
        if (t->rank == 0)
            printf("stopped after step %d; run again without --stop to resume\n", t->done.step);
        return true;
    }
    if (!score(t, &accuracy, why) ||
        !all_succeeded(t->losses == 0 || show_progress(t, accuracy, why), why))
        return false;
    if (t->rank != 0)
        return true;
    if (t->done.step > start.step)
        show_costs(t, start);
    printf("checksum of the weights %08lx\n",
           crc32_z(0, (const Bytef *)t->net->weights, sizeof(parameters)));
    printf("test accuracy %.2f%%\n", accuracy);
    return true;
}
