/*
 * Keeps StarPU from measuring the machine's buses, for which it resets every GPU, and so frees the
 * application's buffers. It measures unless it finds the results for a machine like this one.
 * No setting turns that off, up to 1.4.7. The runtime never lets StarPU copy, so any results do.
 */
#ifndef GW_RUNTIME_STARPU_CALIBRATION_H
#define GW_RUNTIME_STARPU_CALIBRATION_H

#include "base/error.h"

/* The STARPU_HOSTNAME under which the results are filed. */
#define GW_CALIBRATED_HOST "gradweave"

/* Writes results into a STARPU_PERF_MODEL_DIR, for a machine with one NUMA node. */
gw_status gw_calibration_write(const char *folder, long cores, int gpus);

#endif
