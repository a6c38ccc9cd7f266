/* The built-in optimizers, in the form that the caller's take. */
#ifndef GW_CODELETS_TABLE_OPTIMIZERS_H
#define GW_CODELETS_TABLE_OPTIMIZERS_H

#include "base/options.h"

#include <gradweave/table.h>

typedef struct gw_optimizer {
    gw_optimizer_fn function;
    void *context;
    size_t state_dim;
    const char *name; /* as a checkpoint has it */
} gw_optimizer;

/* `options` must outlive it. */
gw_optimizer gw_optimizer_make(gw_options *options);

#endif
