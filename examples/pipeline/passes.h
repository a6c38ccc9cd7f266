/* The Fashion-MNIST network as a model for a pipeline. */
#ifndef PIPELINE_PASSES_H
#define PIPELINE_PASSES_H

#include "model.h"

#include <gradweave/pipeline.h>

typedef struct learner {
    model *net; /* A rank trains only the layers of its own stages. */
    const dataset *set;
    int rows;            /* Images in a micro-batch. */
    size_t picks[BATCH]; /* This replica's images in this step. */
    double loss;         /* Summed over steps, at the last stage. */
    gw_layer layers[LAYERS];
} learner;

/* Fills in the layers of `l`, whose `rows` are set. */
gw_model learner_model(learner *l);

#endif
