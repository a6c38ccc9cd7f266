#include "model.h"

#include <cblas.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>

#define HUGE_PAGE ((size_t)2 << 20)

/* A dead unit's velocity and a hopeless class's odds would sink into slow subnormal numbers. */
#define LEAST_VELOCITY 1e-25F
#define LEAST_LOG_ODDS (-30.0F)

const int widths[LAYERS + 1] = {PIXELS, HIDDEN, HIDDEN, CLASSES};

const char *const tensor_names[TENSORS] = {"first.weights", "first.biases",   "second.weights",
                                           "second.biases", "scores.weights", "scores.biases"};

const int tensor_starts[TENSORS + 1] = {0,
                                        (PIXELS * HIDDEN),
                                        (PIXELS + 1) * HIDDEN,
                                        (PIXELS + 1 + HIDDEN) * HIDDEN,
                                        (PIXELS + 1 + HIDDEN + 1) * HIDDEN,
                                        PARAMETERS - CLASSES,
                                        PARAMETERS};

static int weights_at(int layer)
{
    return tensor_starts[2 * (size_t)layer];
}

static int biases_at(int layer)
{
    return tensor_starts[2 * layer + 1];
}

model *model_create(random_stream *random)
{
    void *memory;
    if (posix_memalign(&memory, HUGE_PAGE, sizeof(model)) != 0)
        return NULL;

    /* A row of weights is a whole small page, so a column of them would overrun the TLB. */
    madvise(memory, sizeof(model), MADV_HUGEPAGE);
    model *net = memset(memory, 0, sizeof(model));
    for (int layer = 0; layer < LAYERS; layer++) {
        const double bound = 1 / sqrt(widths[layer]);
        for (int i = weights_at(layer); i < weights_at(layer + 1); i++)
            net->weights[i] = (float)(bound * (2 * random_uniform(random) - 1));
    }
    return net;
}

void load_image(const dataset *set, size_t image, float row[PIXELS])
{
    for (size_t i = 0; i < PIXELS; i++)
        row[i] = (float)set->images.bytes[image * PIXELS + i] / 255;
}

void layer_forward(const model *net, int layer, int rows, const float *inputs, float *outputs)
{
    const int in = widths[layer], out = widths[layer + 1];

    for (size_t row = 0; row < (size_t)rows; row++)
        memcpy(outputs + row * out, net->weights + biases_at(layer), out * sizeof *outputs);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, rows, out, in, 1, inputs, in,
                net->weights + weights_at(layer), in, 1, outputs, out);
    if (layer < LAYERS - 1)
        for (int i = 0; i < rows * out; i++)
            outputs[i] = outputs[i] < 0 ? 0 : outputs[i];
}

void layer_backward(const model *net, int layer, int rows, const float *inputs, const float *errors,
                    float *earlier)
{
    const int in = widths[layer], out = widths[layer + 1];

    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, in, out, 1, errors, out,
                net->weights + weights_at(layer), in, 0, earlier, in);
    for (int i = 0; i < rows * in; i++) {
        const float error = earlier[i]; /* Read in either case, or the loop is not vectorised. */
        earlier[i] = inputs[i] > 0 ? error : 0;
    }
}

void layer_gradient(model *net, int layer, int rows, const float *inputs, const float *errors,
                    bool add)
{
    const int in = widths[layer], out = widths[layer + 1];
    float *biases = net->gradient + biases_at(layer);

    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, out, in, rows, 1, errors, out, inputs, in,
                add ? 1 : 0, net->gradient + weights_at(layer), in);
    if (!add)
        memset(biases, 0, out * sizeof *biases);
    for (size_t row = 0; row < (size_t)rows; row++)
        cblas_saxpy(out, 1, errors + row * out, 1, biases, 1);
}

void layer_update(model *net, int layer, float rate, float momentum)
{
    const int end = weights_at(layer + 1);

    for (int i = weights_at(layer); i < end; i++) {
        const float velocity = momentum * net->velocity[i] + net->gradient[i];
        net->weights[i] -= rate * velocity;
        net->velocity[i] = fabsf(velocity) < LEAST_VELOCITY ? 0 : velocity;
    }
}

static int best_class(const float *scores)
{
    int best = 0;
    for (int c = 1; c < CLASSES; c++)
        best = scores[c] > scores[best] ? c : best;
    return best;
}

double cross_entropy(const float *scores, int label, float *errors)
{
    const float top = scores[best_class(scores)];
    float total = 0;

    for (int c = 0; c < CLASSES; c++)
        total += errors[c] = scores[c] - top < LEAST_LOG_ODDS ? 0 : expf(scores[c] - top);
    for (int c = 0; c < CLASSES; c++)
        errors[c] = (errors[c] / total - (float)(c == label)) / BATCH;
    return (logf(total) + top - scores[label]) / BATCH;
}

double model_forward(model *net, const dataset *set, const size_t picks[BATCH])
{
    double loss = 0;

    for (size_t row = 0; row < BATCH; row++)
        load_image(set, picks[row], net->values[0] + row * PIXELS);
    for (int layer = 0; layer < LAYERS; layer++)
        layer_forward(net, layer, BATCH, net->values[layer], net->values[layer + 1]);
    for (size_t row = 0; row < BATCH; row++)
        loss += cross_entropy(net->values[LAYERS] + row * CLASSES, set->labels.bytes[picks[row]],
                              net->errors[LAYERS] + row * CLASSES);
    return loss;
}

/* The later layer's errors are carried back only now, so that its gradient travels meanwhile. */
void model_backward(model *net, int layer)
{
    const int later = layer + 1;

    if (later < LAYERS)
        layer_backward(net, later, BATCH, net->values[later], net->errors[later + 1],
                       net->errors[later]);
    layer_gradient(net, layer, BATCH, net->values[layer], net->errors[later], false);
}

void model_update(model *net, float rate, float momentum)
{
    /* The first layer's weights are needed next, so they go through the cache last. */
    for (int layer = LAYERS - 1; layer >= 0; layer--)
        layer_update(net, layer, rate, momentum);
}

void model_try(model *net, trial *tried, float rate, float momentum)
{
    const float *velocity = tried->steps > 0 ? tried->velocity : net->velocity;

    if (tried->steps++ == 0)
        memcpy(tried->true_weights, net->weights, sizeof(parameters));
    for (int i = 0; i < PARAMETERS; i++) {
        const float next = momentum * velocity[i] + net->gradient[i];
        net->weights[i] -= rate * next;
        tried->velocity[i] = next;
    }
}

void model_take_back(model *net, trial *tried)
{
    if (tried->steps > 0)
        memcpy(net->weights, tried->true_weights, sizeof(parameters));
    tried->steps = 0;
}

size_t model_count_right(model *net, const dataset *set, size_t first, size_t end)
{
    size_t right = 0;

    for (; first < end; first += BATCH) {
        const size_t rows = end - first < BATCH ? end - first : BATCH;
        for (size_t row = 0; row < rows; row++)
            load_image(set, first + row, net->values[0] + row * PIXELS);
        for (int layer = 0; layer < LAYERS; layer++)
            layer_forward(net, layer, BATCH, net->values[layer], net->values[layer + 1]);
        for (size_t row = 0; row < rows; row++)
            right +=
                best_class(net->values[LAYERS] + row * CLASSES) == set->labels.bytes[first + row];
    }
    return right;
}
