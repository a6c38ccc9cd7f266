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

/* `options` must outlive it. */
gw_optimizer gw_optimizer_make(gw_options *options);

/* As a checkpoint has it. */
const char *gw_optimizer_name(const gw_optimizer *optimizer);

#endif
