/* The check of a sync's options against its tensors. */
#ifndef GW_SYNC_OPTIONS_H
#define GW_SYNC_OPTIONS_H

#include "sync/sync.h"

/* Local. Fails for a typed option that neither the sync's codec nor any tensor's has a use for. */
gw_status gw_sync_check_options(const gw_sync *sync);

#endif
