/*
 * A perceptron that learns to give back its input. A layer's weights are TILES by TILES square
 * tiles, and a batch is one row of them.
 */
#ifndef MODEL_H
#define MODEL_H

#include "kernels.h"

enum {
    LAYERS = 8,
    TILES = 2
};

typedef struct model {
    int side; /* of a tile */
    matrix weight[LAYERS][TILES][TILES], gradient[LAYERS][TILES][TILES];
    matrix x[LAYERS + 1][TILES], dx[LAYERS + 1][TILES]; /* each layer's input, and its gradient */
    starpu_data_handle_t loss;                          /* of `squares` */
    double squares;
} model;

/* Turns a tile of this rank's gradient into the mean over the ranks. */
typedef void exchange_fn(const char *name, matrix gradient);

/* All ranks get the same weights, and each a batch of its own. */
void model_create(model *m, int side, int rank);
void model_destroy(model *m);

/* Submits the tasks of a step. */
void model_step(model *m, exchange_fn *exchange);

/* Waits for the forward passes since the last call, and adds up their mean squared errors. */
double model_take_loss(model *m);

#endif
