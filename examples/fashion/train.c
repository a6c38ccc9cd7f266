/* The training loop, on gw_sync. */
#include "trainer.h"

bool trainer_connect(trainer *t, problem *why)
{
    bool ok = true;

    if (!succeeded(gw_engine_create(MPI_COMM_WORLD, NULL, &t->engine), why) ||
        !succeeded(gw_sync_create(t->engine, t->settings.options, &t->sync), why))
        return false;
    for (int i = 0; ok && i < TENSORS; i++) {
        float *values = t->net->gradient + tensor_starts[i];
        const size_t count = tensor_starts[i + 1] - tensor_starts[i];
        ok = succeeded(gw_sync_add(t->sync, tensor_names[i], values, count, GW_F32, NULL, NULL),
                       why);
    }
    return all_succeeded(ok, why) && succeeded(gw_sync_commit(t->sync), why);
}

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

/* With staleness, a wait may deliver no step or several. If none is finite, the model stays. */
static gw_status apply_delivered(const trainer *t, int step)
{
    const settings *s = &t->settings;
    gw_step_info info = {.nonfinite = 1};
    uint64_t first, count;

    gw_status status = gw_sync_delivered(t->sync, &first, &count);
    for (uint64_t i = 0; status == GW_OK && info.nonfinite && i < count; i++)
        status = gw_sync_step_info(t->sync, first + i, &info);
    if (!info.nonfinite)
        model_update(t->net, s->rate * (1 - (float)step / (float)s->steps), s->momentum);
    return status;
}

static gw_status take_step(trainer *t)
{
    gw_status status = GW_OK;
    size_t picks[BATCH];

    pick_images(t, picks);
    t->loss += model_forward(t->net, &t->training_set, picks);
    t->losses++;

    /* Each layer's gradient travels while those of the earlier layers are computed. */
    for (int layer = LAYERS - 1; status == GW_OK && layer >= 0; layer--) {
        model_backward(t->net, layer);
        for (int tensor = 2 * layer; status == GW_OK && tensor < 2 * (layer + 1); tensor++)
            status = gw_sync_ready(t->sync, tensor);
    }
    if (status == GW_OK)
        status = gw_sync_wait(t->sync);
    return status == GW_OK ? apply_delivered(t, t->done.step++) : status;
}

/* Applies the steps that staleness has left in flight. */
static gw_status catch_up(trainer *t)
{
    const gw_status status = gw_sync_drain(t->sync);
    return status == GW_OK ? apply_delivered(t, t->done.step - 1) : status;
}

static bool on_the_clock(trainer *t, gw_status (*work)(trainer *), problem *why)
{
    const double began = MPI_Wtime();
    const gw_status status = work(t);

    t->done.seconds += MPI_Wtime() - began;
    return succeeded(status, why);
}

/* One model is saved for all ranks, but with lag=bounded they may have applied different steps. */
static gw_status get_level(trainer *t)
{
    uint64_t lag = 0;
    gw_status status = gw_sync_counter(t->sync, GW_SYNC_LAG, &lag);
    double extremes[2] = {(double)lag, -(double)lag};

    if (status == GW_OK)
        status = gw_allreduce(t->engine, "lag", extremes, extremes, 2, GW_F64, "op=max");
    return status == GW_OK && extremes[0] != -extremes[1] ? catch_up(t) : status;
}

bool trainer_fit(trainer *t, problem *why)
{
    const settings *s = &t->settings;
    const progress start = t->done;
    bool ok = report_start(t, why);

    while (ok && t->done.step < s->stop) {
        ok = on_the_clock(t, take_step, why);
        const int step = t->done.step;
        if (ok && step % s->report_every == 0 && step < s->steps)
            ok = report_progress(t, why);
        if (ok && s->checkpoint != NULL && (step % s->save_every == 0 || step == s->stop))
            ok = on_the_clock(t, get_level, why) && checkpoint_save(t, why);
    }
    return ok && on_the_clock(t, catch_up, why) && report_end(t, start, why);
}
