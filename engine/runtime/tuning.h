/* Fitting a collective's automatic options to where the ranks' buffers are. */
#ifndef GW_RUNTIME_TUNING_H
#define GW_RUNTIME_TUNING_H

#include "base/options.h"
#include "runtime/cuda/device.h"

/* Whether the messages of this rank's `device` take the links that the routes count on. */
bool gw_has_direct_paths(const gw_comm *comm, const gw_device *device);

/* Collective, once the ranks know that one of them is on a GPU. Finds out whether all have them. */
gw_status gw_agree_on_links(gw_comm *comm, gw_status status, const gw_device *device,
                            double timeout, bool *linked);

/* Fits the options to GPUs. All ranks get the same ones, and so the same graph. */
void gw_tune_for_gpus(gw_options *options, bool linked);

/* The options of a table with any shard on a GPU, which waits for it at every message. */
void gw_tune_table_for_gpus(gw_options *options, int ranks);

#endif
