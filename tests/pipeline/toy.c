#include "tests/pipeline/toy.h"

enum {
    OUT_OF_ORDER = 101,
    WRONG_SLOT,
    WRONG_BUFFERS
};

static float weight_of(int layer, size_t j)
{
    return 1 + 0.0625F * (float)((j + 3 * (size_t)layer) % 7);
}

static float sample(int batch, int example, size_t j)
{
    return sinf((float)(1 + 131 * batch + 17 * example) + (float)(j % 1000));
}

static float *room(const toy *t, float **kept, int layer)
{
    if (*kept == NULL)
        *kept = calloc(t->layers[layer].count, sizeof **kept);
    return *kept;
}

/* The passes read the pipeline's own buffers wherever it says that they are still valid. */

static float input_of(const toy *t, const gw_pass *pass, int layer, size_t j)
{
    const gw_stage *stage = pass->stage;

    if (layer == 0)
        return sample(t->batch, stage->replica * stage->microbatches + pass->microbatch, j);
    const float *x = layer == stage->first_layer ? pass->input : t->outputs[layer - 1][pass->slot];
    const size_t inputs = t->layers[layer - 1].count;
    return inputs > 0 ? x[j % inputs] : 0;
}

/* The loss's derivative by w[j] x. */
static float error_of(const toy *t, const gw_pass *pass, int layer, size_t j)
{
    const float *y = t->outputs[layer][pass->slot];
    const float *dy = t->errors[layer][pass->slot];

    if (layer == pass->stage->end_layer - 1)
        dy = pass->output_gradient != NULL ? pass->output_gradient : y;
    return dy[j] * (1 - y[j] * y[j]);
}

static void run_forward(toy *t, const gw_pass *pass)
{
    for (int layer = pass->stage->first_layer; layer < pass->stage->end_layer; layer++) {
        float *y = room(t, &t->outputs[layer][pass->slot], layer);
        for (size_t j = 0; j < t->layers[layer].count; j++)
            y[j] = tanhf(weight_of(layer, j) * input_of(t, pass, layer, j));
        if (layer == pass->stage->end_layer - 1 && pass->output != NULL)
            memcpy(pass->output, y, t->layers[layer].count * sizeof *y);
    }
}

static void run_backward(toy *t, const gw_pass *pass)
{
    const gw_stage *stage = pass->stage;

    for (int layer = stage->end_layer - 1; layer >= stage->first_layer && layer > 0; layer--) {
        const size_t inputs = t->layers[layer - 1].count;
        float *dx = layer == stage->first_layer
                        ? pass->input_gradient
                        : room(t, &t->errors[layer - 1][pass->slot], layer - 1);
        memset(dx, 0, inputs * sizeof *dx);
        for (size_t j = 0; j < t->layers[layer].count; j++)
            dx[j % inputs] += weight_of(layer, j) * error_of(t, pass, layer, j);
    }
}

static void run_weight(toy *t, const gw_pass *pass)
{
    for (int layer = pass->stage->first_layer; layer < pass->stage->end_layer; layer++) {
        float *sums = t->gradients[layer];
        for (size_t j = 0; j < t->layers[layer].count; j++)
            sums[j] = (pass->microbatch > 0 ? sums[j] : 0) +
                      input_of(t, pass, layer, j) * error_of(t, pass, layer, j);
    }
}

/* What the pipeline promises */

static bool has_its_buffers(char kind, const gw_pass *pass)
{
    const bool first = pass->stage->index == 0;
    const bool last = pass->stage->index == pass->stage->stages - 1;

    return (pass->input != NULL) == !first && (pass->output != NULL) == (kind == 'F' && !last) &&
           (pass->output_gradient != NULL) == (kind != 'F' && !last) &&
           (pass->input_gradient != NULL) == (kind == 'B' && !first);
}

static int admit(toy *t, char kind, const gw_pass *pass)
{
    const gw_stage *stage = pass->stage;
    int *tenants = t->stages[stage->index].tenants;
    const int before = t->stages[stage->index].passes[(kind != 'F') + (kind == 'W')]++;

    if (pass->microbatch != before % stage->microbatches ||
        pass->step != (uint64_t)(before / stage->microbatches))
        return OUT_OF_ORDER;
    if (pass->slot < 0 || pass->slot >= stage->slots ||
        tenants[pass->slot] != (kind == 'F' ? 0 : pass->microbatch + 1))
        return WRONG_SLOT;
    return has_its_buffers(kind, pass) ? 0 : WRONG_BUFFERS;
}

static int run(toy *t, char kind, const gw_pass *pass)
{
    const int stage = pass->stage->index;
    const int broken = admit(t, kind, pass);
    if (broken != 0)
        return broken;

    if (kind == 'F') {
        t->stages[stage].tenants[pass->slot] = pass->microbatch + 1;
        t->stages[stage].most_held += ++t->stages[stage].held > t->stages[stage].most_held;
        run_forward(t, pass);
    }
    if (kind == 'B')
        run_backward(t, pass);
    if (kind == (t->model.weight != NULL ? 'W' : 'B')) {
        run_weight(t, pass);
        t->stages[stage].tenants[pass->slot] = 0;
        t->stages[stage].held--;
    }
    return t->hook != NULL ? t->hook(t, kind, pass) : 0;
}

static int forward(const gw_pass *pass, void *context)
{
    return run(context, 'F', pass);
}

static int backward(const gw_pass *pass, void *context)
{
    return run(context, 'B', pass);
}

static int weight(const gw_pass *pass, void *context)
{
    return run(context, 'W', pass);
}

toy *toy_create(int layers, size_t width, bool split)
{
    toy *t = calloc(1, sizeof *t);

    assert_non_null(t);
    assert_in_range(layers, 1, TOY_MOST_LAYERS);
    t->model = (gw_model){GW_MODEL_SIZES,     .layers = t->layers,  .layer_count = layers,
                          .forward = forward, .backward = backward, .weight = split ? weight : NULL,
                          .context = t};
    for (int layer = 0; layer < layers; layer++) {
        t->layers[layer] = (gw_layer){.count = width + (size_t)(3 * layer % 5), .type = GW_F32};
        assert_non_null(room(t, &t->gradients[layer], layer));
    }
    return t;
}

void toy_destroy(toy *t)
{
    for (int layer = 0; layer < TOY_MOST_LAYERS; layer++) {
        free(t->gradients[layer]);
        for (int slot = 0; slot < TOY_MOST_SLOTS; slot++) {
            free(t->outputs[layer][slot]);
            free(t->errors[layer][slot]);
        }
    }
    free(t);
}

toy *toy_serial(const toy *t, int microbatches, int replicas)
{
    toy *serial = toy_create(t->model.layer_count, t->layers[0].count, false);
    const gw_stage whole = {.end_layer = t->model.layer_count};

    serial->batch = t->batch;
    for (gw_pass pass = {&whole}; pass.microbatch < microbatches * replicas; pass.microbatch++) {
        run_forward(serial, &pass);
        run_backward(serial, &pass);
        run_weight(serial, &pass);
    }
    return serial;
}

double toy_error(const toy *t, const toy *exact, const gw_stage *stage)
{
    double differences = 0;
    double values = 0;

    for (int layer = stage->first_layer; layer < stage->end_layer; layer++) {
        for (size_t j = 0; j < t->layers[layer].count; j++) {
            differences += pow(t->gradients[layer][j] - exact->gradients[layer][j], 2);
            values += pow(exact->gradients[layer][j], 2);
        }
    }
    assert_true(values > 0);
    return sqrt(differences / values);
}
