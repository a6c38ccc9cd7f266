/* The built-in optimizers, in the form that the caller's take. */
#ifndef GW_CODELETS_TABLE_OPTIMIZERS_H
#define GW_CODELETS_TABLE_OPTIMIZERS_H

#include "base/options.h"

#include <gradweave/table.h>

typedef struct gw_optimizer {
    gw_optimizer_fn function;
    void *context;
    size_t state_dim;
    bool built_in;
} gw_optimizer;

/* `options` must outlive the optimizer. */
gw_optimizer gw_optimizer_make(gw_options *options);

/* The optimizer's name in a checkpoint. */
const char *gw_optimizer_name(const gw_optimizer *optimizer);

#endif
