#include "codelets/table_optimizers.h"

#include <math.h>

static void descend(size_t count, float rate, const float *restrict grads, float *restrict weights)
{
    for (size_t i = 0; i < count; i++)
        weights[i] -= rate * grads[i];
}

static int sgd(const gw_table_update *u, void *context)
{
    (void)context;
    descend(u->count * u->dim, (float)u->lr, u->grads, u->rows);
    return 0;
}

/* Paddle's: one accumulator for a whole row, and the rate from its value before the step. */
static int adagrad(const gw_table_update *u, void *context)
{
    const gw_options *options = context;
    const float bound = (float)options->bound;

    for (size_t k = 0; k < u->count; k++) {
        const float *grads = u->grads + k * u->dim;
        const double rate = u->lr * sqrt(options->g0 / (options->g0 + u->state[k]));
        double squares = 0;

        descend(u->dim, (float)rate, grads, u->rows + k * u->dim);
        for (size_t i = 0; i < u->dim; i++)
            squares += (double)grads[i] * grads[i];
        u->state[k] = (float)(u->state[k] + squares / (double)u->dim);
    }
    for (size_t i = 0; i < u->count * u->dim; i++) {
        const float weight = u->rows[i] > bound ? bound : u->rows[i];
        u->rows[i] = weight < -bound ? -bound : weight;
    }
    return 0;
}

gw_optimizer gw_optimizer_make(gw_options *options)
{
    const char *name = gw_options_choice("optimizer", (int)options->optimizer);
    return options->optimizer == GW_OPTIMIZER_ADAGRAD ? (gw_optimizer){adagrad, options, 1, name}
                                                      : (gw_optimizer){sgd, NULL, 0, name};
}
