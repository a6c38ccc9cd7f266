/* The trainer's command line. */
#ifndef FASHION_SETTINGS_H
#define FASHION_SETTINGS_H

#include "problem.h"

typedef struct settings {
    const char *folder;
    char options[1024]; /* For gw_sync_create(). */
    int steps;
    int seed;
    float rate;
    float momentum;

    const char *log; /* Or NULL. */
    int report_every;

    const char *checkpoint; /* Or NULL. */
    int save_every;
    int stop; /* At most `steps`. */

    bool help;
} settings;

extern const char settings_usage[];

bool settings_parse(int argc, char **argv, settings *chosen, problem *why);

/* Appends to `options`. */
bool settings_add_options(const char *text, settings *chosen, problem *why);

/* Reads a flag's value as a whole number of at least `least`. */
bool parse_number(const char *flag, const char *text, int least, int *number, problem *why);

#endif
