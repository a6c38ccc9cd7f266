#include "passes.h"

/* Inside a stage, a micro-batch's values and errors lie in the rows of its slot. */
static float *in_slot(const learner *l, const gw_pass *pass, activations all[], int layer)
{
    return all[layer] + (ptrdiff_t)pass->slot * l->rows * widths[layer];
}

/* At a stage's ends, the layers work on the pipeline's buffers, so nothing is copied. */

static const float *inputs_of(const learner *l, const gw_pass *pass, int layer)
{
    const bool received = layer == pass->stage->first_layer && pass->input != NULL;
    return received ? pass->input : in_slot(l, pass, l->net->values, layer);
}

static const float *errors_of(const learner *l, const gw_pass *pass, int layer)
{
    const bool received = layer + 1 == pass->stage->end_layer && pass->output_gradient != NULL;
    return received ? pass->output_gradient : in_slot(l, pass, l->net->errors, layer + 1);
}

static int forward(const gw_pass *pass, void *context)
{
    learner *l = context;
    const gw_stage *stage = pass->stage;
    const size_t *picks = l->picks + (ptrdiff_t)pass->microbatch * l->rows;

    for (ptrdiff_t row = 0; stage->first_layer == 0 && row < l->rows; row++)
        load_image(l->set, picks[row], in_slot(l, pass, l->net->values, 0) + row * PIXELS);
    for (int layer = stage->first_layer; layer < stage->end_layer; layer++) {
        const bool sent = layer + 1 == stage->end_layer && pass->output != NULL;
        layer_forward(l->net, layer, l->rows, inputs_of(l, pass, layer),
                      sent ? pass->output : in_slot(l, pass, l->net->values, layer + 1));
    }
    for (ptrdiff_t row = 0; stage->end_layer == LAYERS && row < l->rows; row++)
        l->loss += cross_entropy(in_slot(l, pass, l->net->values, LAYERS) + row * CLASSES,
                                 l->set->labels.bytes[picks[row]],
                                 in_slot(l, pass, l->net->errors, LAYERS) + row * CLASSES);
    return 0;
}

static int backward(const gw_pass *pass, void *context)
{
    const learner *l = context;
    const int first = pass->stage->first_layer;

    for (int layer = pass->stage->end_layer - 1; layer >= first && layer > 0; layer--)
        layer_backward(l->net, layer, l->rows, inputs_of(l, pass, layer), errors_of(l, pass, layer),
                       layer == first ? pass->input_gradient
                                      : in_slot(l, pass, l->net->errors, layer));
    return 0;
}

static int weight(const gw_pass *pass, void *context)
{
    const learner *l = context;

    for (int layer = pass->stage->first_layer; layer < pass->stage->end_layer; layer++)
        layer_gradient(l->net, layer, l->rows, inputs_of(l, pass, layer), errors_of(l, pass, layer),
                       pass->microbatch > 0);
    return 0;
}

gw_model learner_model(learner *l)
{
    for (int layer = 0; layer < LAYERS; layer++)
        l->layers[layer] = (gw_layer){.count = (size_t)l->rows * widths[layer + 1],
                                      .type = GW_F32,
                                      .cost = widths[layer] * widths[layer + 1]};

    gw_model network = {GW_MODEL_SIZES, .layers = l->layers, .layer_count = LAYERS, .context = l};
    network.forward = forward;
    network.backward = backward;
    network.weight = weight;
    return network;
}
