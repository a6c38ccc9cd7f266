/*
 * A small network for pipelines: y[j] = tanh(w[j] x[j mod n]), in layers of differing widths, with
 * half the squared output as its loss. Its passes fail if the pipeline breaks a promise to them.
 */
#ifndef GW_TESTS_PIPELINE_TOY_H
#define GW_TESTS_PIPELINE_TOY_H

#include "tests/support/testing.h"

#include <gradweave/pipeline.h>

#include <stdbool.h>

enum {
    TOY_MOST_LAYERS = 16,
    TOY_MOST_SLOTS = 64
};

static const char *const schedules[] = {"gpipe", "1f1b", "interleaved", "zero-bubble"};

typedef struct toy toy;

/* Runs at the end of each pass, which is 'F', 'B' or 'W', and gives its result. */
typedef int (*toy_hook)(toy *t, char kind, const gw_pass *pass);

struct toy {
    gw_model model;
    gw_layer layers[TOY_MOST_LAYERS];
    float *gradients[TOY_MOST_LAYERS];
    int batch; /* picks the step's inputs */
    toy_hook hook;
    void *context;

    /* By layer and slot. */
    float *outputs[TOY_MOST_LAYERS][TOY_MOST_SLOTS], *errors[TOY_MOST_LAYERS][TOY_MOST_SLOTS];

    struct {
        int passes[3];               /* of each kind, over all steps */
        int tenants[TOY_MOST_SLOTS]; /* micro-batches, plus 1 */
        int held, most_held;
    } stages[TOY_MOST_LAYERS];
};

/* Layers are `width` to `width` + 4 wide. Without `split`, the model has no weight callback. */
toy *toy_create(int layers, size_t width, bool split);
void toy_destroy(toy *t);

/* A toy like `t`, which has computed the sum of all replicas' gradients without any pipeline. */
toy *toy_serial(const toy *t, int microbatches, int replicas);

/* The RMS difference between the gradients of a stage's layers, over the RMS of `exact`'s. */
double toy_error(const toy *t, const toy *exact, const gw_stage *stage);

#endif
