/* What an engine has done on this rank. */
#ifndef GRADWEAVE_COUNTERS_H
#define GRADWEAVE_COUNTERS_H

#include <gradweave/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Totals since the engine was made. Traffic is payload, after coding. */
typedef enum gw_counter {
    GW_COUNTER_STEPS = 0,
    GW_COUNTER_MESSAGES_SENT = 1,
    GW_COUNTER_BYTES_SENT = 2,
    GW_COUNTER_BYTES_RECEIVED = 3,
    GW_COUNTER_PLAN_BYTES = 4 /**< Residuals and scratch that the plans hold now. */
} gw_counter;

/** Read one counter. Local, and safe from any thread. */
GW_API gw_status gw_engine_counter(const gw_engine *engine, gw_counter counter, uint64_t *value);

#ifdef __cplusplus
}
#endif

#endif
