#include "train.h"

#define FIRST_RATE 0.05F
#define PROGRESS_LINES 14

typedef struct totals {
    double compute;  /* Seconds. */
    double exchange; /* Seconds, with the wait for slower ranks. */
    double loss;     /* Since the last line of progress, */
    int losses;      /* over so many steps. */
} totals;

/* Every rank deals the batches of all, so that no two take the same image. */
static void pick_images(const trainer *t, size_t picks[BATCH])
{
    for (int i = 0; i < BATCH; i++) {
        for (int rank = 0; rank < t->ranks; rank++) {
            const size_t image = shuffle_draw(t->deck);
            if (rank == t->rank)
                picks[i] = image;
        }
    }
}

static gw_status take_step(const trainer *t, int step, totals *sum)
{
    const double began = MPI_Wtime();
    size_t picks[BATCH];

    pick_images(t, picks);
    sum->loss += model_gradient(t->net, &t->training_set, picks);
    sum->losses++;

    const double computed = MPI_Wtime();
    const gw_status status = gw_allreduce(t->engine, "gradient", t->net->gradient, t->net->gradient,
                                          PARAMETERS, GW_F32, t->settings.options);
    if (status != GW_OK)
        return status;
    const double exchanged = MPI_Wtime();

    model_update(t->net, FIRST_RATE * (1 - (float)step / (float)t->settings.steps));
    sum->compute += computed - began + MPI_Wtime() - exchanged;
    sum->exchange += exchanged - computed;
    return GW_OK;
}

static void show_progress(const trainer *t, int done, totals *sum)
{
    printf("step %5d of %d  loss %.4f  %.1f s\n", done, t->settings.steps, sum->loss / sum->losses,
           sum->compute + sum->exchange);
    fflush(stdout);
    sum->loss = 0;
    sum->losses = 0;
}

static gw_status show_costs(const trainer *t, const totals *sum)
{
    const double steps = t->settings.steps;
    uint64_t sent;
    const gw_status status = gw_engine_counter(t->engine, GW_COUNTER_BYTES_SENT, &sent);

    if (status != GW_OK)
        return status;
    printf("time per step %.2f ms: compute %.2f ms, exchange %.2f ms\n",
           1e3 * (sum->compute + sum->exchange) / steps, 1e3 * sum->compute / steps,
           1e3 * sum->exchange / steps);
    printf("bytes sent by rank 0: %.0f per step, %.1f MB in all (the gradient has %zu bytes)\n",
           (double)sent / steps, (double)sent / 1e6, sizeof(parameters));
    return GW_OK;
}

gw_status trainer_fit(const trainer *t)
{
    const int steps = t->settings.steps;
    const int interval = steps > PROGRESS_LINES ? steps / PROGRESS_LINES : 1;
    totals sum = {0};

    for (int step = 0; step < steps; step++) {
        const gw_status status = take_step(t, step, &sum);
        if (status != GW_OK)
            return status;
        if (t->rank == 0 && ((step + 1) % interval == 0 || step + 1 == steps))
            show_progress(t, step + 1, &sum);
    }
    return t->rank == 0 ? show_costs(t, &sum) : GW_OK;
}

/* All ranks hold the same weights, so each scores a share of the images. */
void trainer_score(const trainer *t)
{
    const size_t count = t->test_set.images.count;
    const uint64_t mine = model_count_right(t->net, &t->test_set, count * t->rank / t->ranks,
                                            count * (t->rank + 1) / t->ranks);
    uint64_t right;

    MPI_Reduce(&mine, &right, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
    if (t->rank == 0)
        printf("test accuracy %.2f%%\n", 100 * (double)right / (double)count);
}
