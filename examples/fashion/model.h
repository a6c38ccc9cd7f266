/* A 784-1024-1024-10 ReLU network with cross-entropy loss, and SGD with momentum. */
#ifndef FASHION_MODEL_H
#define FASHION_MODEL_H

#include "dataset.h"
#include "random.h"

enum {
    LAYERS = 3,
    HIDDEN = 1024,
    BATCH = 64,
    PARAMETERS = (PIXELS + 1) * HIDDEN + (HIDDEN + 1) * HIDDEN + (HIDDEN + 1) * CLASSES
};

/* Layer after layer, each as a row of weights for every output and then the biases. */
typedef float parameters[PARAMETERS];

/* A row for each image of a batch, as wide as the layer. */
typedef float activations[BATCH * HIDDEN];

typedef struct model {
    parameters weights;
    parameters velocity;
    parameters gradient;
    activations values[LAYERS + 1]; /* What enters each layer, then the scores. */
    activations errors[LAYERS + 1]; /* The loss's derivatives by the sums behind them. */
} model;

/* NULL if memory ran out; else free() it. */
model *model_create(random_stream *random);

/* Leaves the mean gradient of the picked images in `gradient`, and returns their mean loss. */
double model_gradient(model *net, const dataset *set, const size_t picks[BATCH]);

/* Takes one step along `gradient`. */
void model_update(model *net, float rate);

/* How many of the images from `first` up to `end` it classifies rightly. */
size_t model_count_right(model *net, const dataset *set, size_t first, size_t end);

#endif
