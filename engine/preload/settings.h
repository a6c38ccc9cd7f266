/* The flags of `gradweave run`, as option strings for the library. */
#ifndef GW_PRELOAD_SETTINGS_H
#define GW_PRELOAD_SETTINGS_H

#include "base/text.h"

typedef struct gw_run_settings {
    size_t min_size;
    double timeout; /* of the wait for a late rank */
    gw_text engine;
    gw_text coded; /* for sums of floats */
    gw_text exact; /* for all other calls, with a blank at its end */
} gw_run_settings;

/* Reads the environment. The command calls it too, so that a bad flag never starts a program. */
gw_status gw_run_settings_read(gw_run_settings *settings);

#endif
