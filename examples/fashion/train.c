/* The training loop, on gw_sync. */
#include "trainer.h"

#include <string.h>

/* Whether the options give `key` that value, where "" stands for none. A bad string gives none. */
static bool option_is(const trainer *t, const char *key, const char *value)
{
    char given[32] = "";

    gw_option_get(t->settings.options, key, given, sizeof given);
    return strcmp(given, value) == 0;
}

/* The library cannot assume these, since both need the training loop's help. */
static bool imply_options(trainer *t, problem *why)
{
    const bool stale = !option_is(t, "staleness", "") && !option_is(t, "staleness", "0");
    bool ok = true;

    if (!option_is(t, "period", "") && option_is(t, "exchange", ""))
        ok = settings_add_options("exchange=weights", &t->settings, why);
    t->local_steps = option_is(t, "exchange", "weights");
    if (ok && stale && !t->local_steps && option_is(t, "lookahead", ""))
        ok = settings_add_options("lookahead=on", &t->settings, why);
    t->looks_ahead = option_is(t, "lookahead", "on");
    return ok;
}

static gw_status add_tensor(const trainer *t, int tensor)
{
    float *values = t->local_steps ? t->net->weights : t->net->gradient;
    const int count = tensor_starts[tensor + 1] - tensor_starts[tensor];
    const int rows = tensor % 2 == 0 ? widths[tensor / 2 + 1] : 1;
    char shape[40];

    snprintf(shape, sizeof shape, "shape=%dx%d", rows, count / rows);
    return gw_sync_add(t->sync, tensor_names[tensor], values + tensor_starts[tensor], count, GW_F32,
                       shape, NULL);
}

bool trainer_connect(trainer *t, problem *why)
{
    bool ok = all_succeeded(imply_options(t, why), why);

    if (!ok || !succeeded(gw_engine_create(MPI_COMM_WORLD, NULL, &t->engine), why) ||
        !succeeded(gw_sync_create(t->engine, t->settings.options, &t->sync), why))
        return false;
    for (int tensor = 0; ok && tensor < TENSORS; tensor++)
        ok = succeeded(add_tensor(t, tensor), why);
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

/* Results that come after the last step get that one's rate. */
static float rate_at(const settings *s, int step)
{
    return s->rate * (1 - (float)(step < s->steps ? step : s->steps - 1) / (float)s->steps);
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
        model_update(t->net, rate_at(s, step), s->momentum);
    return status;
}

/* Moves the model to where this rank expects the steps in flight to take it. */
static gw_status look_ahead(const trainer *t)
{
    const int step = t->done.step;
    uint64_t lag = 0;
    gw_status status = gw_sync_counter(t->sync, GW_SYNC_LAG, &lag);

    for (int i = 0; status == GW_OK && i < (int)lag; i++) {
        status = gw_sync_in_flight(t->sync, step - lag + i);
        model_try(t->net, t->tried, rate_at(&t->settings, step + i), t->settings.momentum);
    }
    return status;
}

static void forward(trainer *t)
{
    size_t picks[BATCH];

    pick_images(t, picks);
    t->loss += model_forward(t->net, &t->training_set, picks);
    t->losses++;
}

static gw_status take_shared_step(trainer *t)
{
    gw_status status = t->looks_ahead ? look_ahead(t) : GW_OK;

    forward(t);
    /* Each layer's gradient travels while those of the earlier layers are computed. */
    for (int layer = LAYERS - 1; status == GW_OK && layer >= 0; layer--) {
        model_backward(t->net, layer);
        for (int tensor = 2 * layer; status == GW_OK && tensor < 2 * (layer + 1); tensor++)
            status = gw_sync_ready(t->sync, tensor);
    }
    model_take_back(t->net, t->tried);
    if (status == GW_OK)
        status = gw_sync_wait(t->sync);
    return status == GW_OK ? apply_delivered(t, t->done.step++) : status;
}

static gw_status take_local_step(trainer *t)
{
    gw_status status = GW_OK;

    forward(t);
    for (int layer = LAYERS - 1; layer >= 0; layer--)
        model_backward(t->net, layer);
    model_update(t->net, rate_at(&t->settings, t->done.step++), t->settings.momentum);
    for (int tensor = 0; status == GW_OK && tensor < TENSORS; tensor++)
        status = gw_sync_ready(t->sync, tensor);
    return status == GW_OK ? gw_sync_wait(t->sync) : status;
}

/* Applies the steps that are in flight, or that only their own rank has had. */
static gw_status catch_up(trainer *t)
{
    const gw_status status = gw_sync_drain(t->sync);
    return status == GW_OK && !t->local_steps ? apply_delivered(t, t->done.step - 1) : status;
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
    int64_t extremes[2] = {(int64_t)lag, -(int64_t)lag};

    if (status == GW_OK)
        status = gw_allreduce(t->engine, "lag", extremes, extremes, 2, GW_I64, "op=max");
    return status == GW_OK && extremes[0] != -extremes[1] ? catch_up(t) : status;
}

bool trainer_fit(trainer *t, problem *why)
{
    const settings *s = &t->settings;
    const progress start = t->done;
    bool ok = report_start(t, why);

    while (ok && t->done.step < s->stop) {
        ok = on_the_clock(t, t->local_steps ? take_local_step : take_shared_step, why);
        const int step = t->done.step;
        if (ok && step % s->report_every == 0 && step < s->steps)
            ok = report_progress(t, why);
        if (ok && s->checkpoint != NULL && (step % s->save_every == 0 || step == s->stop))
            ok = on_the_clock(t, get_level, why) && checkpoint_save(t, why);
    }
    return ok && on_the_clock(t, catch_up, why) && report_end(t, start, why);
}
