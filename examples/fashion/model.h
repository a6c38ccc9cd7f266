/* A 784-1024-1024-10 ReLU network with cross-entropy loss, and SGD with momentum. */
#ifndef FASHION_MODEL_H
#define FASHION_MODEL_H

#include "dataset.h"
#include "random.h"

enum {
    LAYERS = 3,
    TENSORS = 2 * LAYERS,
    HIDDEN = 1024,
    BATCH = 64,
    PARAMETERS = (PIXELS + 1) * HIDDEN + (HIDDEN + 1) * HIDDEN + (HIDDEN + 1) * CLASSES
};

/* The tensors, one after another. */
typedef float parameters[PARAMETERS];

/* Layer i takes widths[i] values to widths[i + 1]. */
extern const int widths[LAYERS + 1];

/* Layer i has tensor 2i, a row of weights for every output, and 2i + 1, the biases. */
extern const char *const tensor_names[TENSORS];
extern const int tensor_starts[TENSORS + 1];

/* A row for each image of a batch, as wide as the layer. */
typedef float activations[BATCH * HIDDEN];

typedef struct model {
    _Alignas(64) parameters weights;
    _Alignas(64) parameters velocity;
    _Alignas(64) parameters gradient;
    _Alignas(64) activations values[LAYERS + 1]; /* What enters each layer, then the scores. */
    activations errors[LAYERS + 1];              /* The loss's derivatives by the sums there. */
} model;

/* Steps that a model has taken on trial. Zeroed, there are none. */
typedef struct trial {
    int steps;
    parameters true_weights;
    parameters velocity;
} trial;

/* NULL if memory ran out; else free() it. */
model *model_create(random_stream *random);

/* Returns the mean loss of the picked images. */
double model_forward(model *net, const dataset *set, const size_t picks[BATCH]);

/* Leaves that loss's gradient for one layer in `gradient`. Call it from the last layer down. */
void model_backward(model *net, int layer);

/* Takes one step along `gradient`. */
void model_update(model *net, float rate, float momentum);

/* Takes such a step, after those of the trial, in a way that model_take_back() undoes. */
void model_try(model *net, trial *tried, float rate, float momentum);
void model_take_back(model *net, trial *tried);

/* How many of the images from `first` up to `end` it classifies rightly. */
size_t model_count_right(model *net, const dataset *set, size_t first, size_t end);

/* The parts of the above, for `rows` images in any buffers. `errors` belong to the outputs. */

void load_image(const dataset *set, size_t image, float row[PIXELS]);

/* With the ReLU, but for the last layer. */
void layer_forward(const model *net, int layer, int rows, const float *inputs, float *outputs);

/* One image's share of the loss of BATCH images, and its derivatives. */
double cross_entropy(const float *scores, int label, float *errors);

/* Leaves in `earlier` the errors of the layer before. */
void layer_backward(const model *net, int layer, int rows, const float *inputs, const float *errors,
                    float *earlier);

/* Overwrites the layer's part of `gradient`, or adds to it. */
void layer_gradient(model *net, int layer, int rows, const float *inputs, const float *errors,
                    bool add);

void layer_update(model *net, int layer, float rate, float momentum);

#endif
