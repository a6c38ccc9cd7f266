#include "codelets/table/optimizers.h"

#include "codelets/table/row.h"

static int sgd(const gw_table_update *u, void *context)
{
    const float rate = (float)u->lr;

    (void)context;
    for (size_t i = 0; i < u->count * u->dim; i++)
        u->rows[i] -= rate * u->grads[i];
    return 0;
}

static int adagrad(const gw_table_update *u, void *context)
{
    const gw_options *options = context;

    for (size_t k = 0; k < u->count; k++)
        gw_row_adagrad(u->lr, options->g0, (float)options->bound, u->dim, u->grads + k * u->dim,
                       u->rows + k * u->dim, &u->state[k]);
    return 0;
}

gw_optimizer gw_optimizer_make(gw_options *options)
{
    const bool is_adagrad = options->optimizer == GW_OPTIMIZER_ADAGRAD;
    return (gw_optimizer){is_adagrad ? adagrad : sgd, options, is_adagrad, .built_in = true};
}

const char *gw_optimizer_name(const gw_optimizer *optimizer)
{
    const gw_options *options = optimizer->context;
    return optimizer->built_in ? gw_options_choice("optimizer", (int)options->optimizer) : "user";
}
