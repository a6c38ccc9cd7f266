/* What an engine has done on this rank. */
#ifndef GRADWEAVE_COUNTERS_H
#define GRADWEAVE_COUNTERS_H

#include <gradweave/core.h>

/** Totals since the engine was made. Traffic is payload, after coding. */
typedef enum gw_engine_stat {
    GW_ENGINE_STEPS = 0,
    GW_ENGINE_MESSAGES_SENT = 1,
    GW_ENGINE_BYTES_SENT = 2,
    GW_ENGINE_BYTES_RECEIVED = 3,
    GW_ENGINE_PLAN_BYTES = 4 /**< Residuals, scratch and bookkeeping that plans hold now. */
} gw_engine_stat;

/** Read one counter. Local, and safe from any thread. */
GW_API gw_status gw_engine_counter(const gw_engine *engine, gw_engine_stat counter,
                                   uint64_t *value);

#endif
