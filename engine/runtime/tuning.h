/* Fitting a collective's automatic options to where the ranks' buffers are. */
#ifndef GW_RUNTIME_TUNING_H
#define GW_RUNTIME_TUNING_H

#include "base/options.h"
#include "graphs/collectives/description.h"

/* Fits the options to GPUs. All ranks get the same ones, and so the same graph. */
void gw_tune_for_gpus(gw_options *options, const gw_collective *c, int ranks, bool linked);

/* The options of a table with any shard on a GPU, which waits for it in every round. */
void gw_tune_table_for_gpus(gw_options *options, int ranks, bool linked);

#endif
