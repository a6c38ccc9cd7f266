#include "model.h"

#include <cblas.h>
#include <math.h>
#include <string.h>

#define MOMENTUM 0.9F

/* A dead unit's velocity would decay into subnormal numbers, which are slow. */
#define NEGLIGIBLE 1e-30F

static const int widths[LAYERS + 1] = {PIXELS, HIDDEN, HIDDEN, CLASSES};

/* Where each layer's parameters start. */
static const int starts[LAYERS + 1] = {0, (PIXELS + 1) * HIDDEN,
                                       PARAMETERS - (HIDDEN + 1) * CLASSES, PARAMETERS};

static int biases_at(int layer)
{
    return starts[layer + 1] - widths[layer + 1];
}

model *model_create(random_stream *random)
{
    model *net = calloc(1, sizeof *net);
    if (net == NULL)
        return NULL;

    for (int layer = 0; layer < LAYERS; layer++) {
        const double bound = 1 / sqrt(widths[layer]);
        for (int i = starts[layer]; i < starts[layer + 1]; i++)
            net->weights[i] = (float)(bound * (2 * random_uniform(random) - 1));
    }
    return net;
}

static void load_image(model *net, size_t row, const dataset *set, size_t image)
{
    for (size_t i = 0; i < PIXELS; i++)
        net->values[0][row * PIXELS + i] = (float)set->images.bytes[image * PIXELS + i] / 255;
}

static void forward(model *net, int layer)
{
    const int in = widths[layer], out = widths[layer + 1];
    float *sums = net->values[layer + 1];

    for (size_t row = 0; row < BATCH; row++)
        memcpy(sums + row * out, net->weights + biases_at(layer), out * sizeof *sums);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, BATCH, out, in, 1, net->values[layer], in,
                net->weights + starts[layer], in, 1, sums, out);
    if (layer < LAYERS - 1)
        for (int i = 0; i < BATCH * out; i++)
            sums[i] = sums[i] < 0 ? 0 : sums[i];
}

static void backward(model *net, int layer)
{
    const int in = widths[layer], out = widths[layer + 1];
    const float *inputs = net->values[layer], *errors = net->errors[layer + 1];
    float *biases = net->gradient + biases_at(layer), *earlier = net->errors[layer];

    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, out, in, BATCH, 1, errors, out, inputs, in,
                0, net->gradient + starts[layer], in);
    memset(biases, 0, out * sizeof *biases);
    for (size_t row = 0; row < BATCH; row++)
        cblas_saxpy(out, 1, errors + row * out, 1, biases, 1);
    if (layer == 0)
        return;

    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, BATCH, in, out, 1, errors, out,
                net->weights + starts[layer], in, 0, earlier, in);
    for (int i = 0; i < BATCH * in; i++)
        earlier[i] = inputs[i] > 0 ? earlier[i] : 0;
}

static int best_class(const float *scores)
{
    int best = 0;
    for (int c = 1; c < CLASSES; c++)
        best = scores[c] > scores[best] ? c : best;
    return best;
}

/* One image's share of the batch's loss, and its derivatives. */
static double cross_entropy(const float *scores, int label, float *errors)
{
    const float top = scores[best_class(scores)];
    float total = 0;

    for (int c = 0; c < CLASSES; c++)
        total += errors[c] = expf(scores[c] - top);
    for (int c = 0; c < CLASSES; c++)
        errors[c] = (errors[c] / total - (float)(c == label)) / BATCH;
    return (logf(total) + top - scores[label]) / BATCH;
}

double model_gradient(model *net, const dataset *set, const size_t picks[BATCH])
{
    double loss = 0;

    for (size_t row = 0; row < BATCH; row++)
        load_image(net, row, set, picks[row]);
    for (int layer = 0; layer < LAYERS; layer++)
        forward(net, layer);
    for (size_t row = 0; row < BATCH; row++)
        loss += cross_entropy(net->values[LAYERS] + row * CLASSES, set->labels.bytes[picks[row]],
                              net->errors[LAYERS] + row * CLASSES);
    for (int layer = LAYERS - 1; layer >= 0; layer--)
        backward(net, layer);
    return loss;
}

void model_update(model *net, float rate)
{
    for (size_t i = 0; i < PARAMETERS; i++) {
        const float velocity = MOMENTUM * net->velocity[i] + net->gradient[i];
        net->weights[i] -= rate * velocity;
        net->velocity[i] = fabsf(velocity) < NEGLIGIBLE ? 0 : velocity;
    }
}

size_t model_count_right(model *net, const dataset *set, size_t first, size_t end)
{
    size_t right = 0;

    for (; first < end; first += BATCH) {
        const size_t rows = end - first < BATCH ? end - first : BATCH;
        for (size_t row = 0; row < rows; row++)
            load_image(net, row, set, first + row);
        for (int layer = 0; layer < LAYERS; layer++)
            forward(net, layer);
        for (size_t row = 0; row < rows; row++)
            right +=
                best_class(net->values[LAYERS] + row * CLASSES) == set->labels.bytes[first + row];
    }
    return right;
}
