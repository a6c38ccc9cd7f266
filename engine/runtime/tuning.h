/* Fitting a collective's automatic options to where the ranks' buffers are. */
#ifndef GW_RUNTIME_TUNING_H
#define GW_RUNTIME_TUNING_H

#include "runtime/device.h"

/*
 * Collective, once the ranks know that one of them is on a GPU; `device` is this rank's. Finds out
 * whether all messages between GPUs take the links that the topology's routes count on.
 */
gw_status gw_agree_on_links(gw_team *team, gw_status status, const gw_device *device,
                            double timeout, bool *linked);

/* All ranks get the same options, and so the same graph. */
void gw_tune_for_gpus(gw_options *options, bool linked);

#endif
