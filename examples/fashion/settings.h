/* The trainer's command line. */
#ifndef FASHION_SETTINGS_H
#define FASHION_SETTINGS_H

#include "problem.h"

typedef struct settings {
    const char *folder;
    char options[1024]; /* For gw_allreduce(). */
    int steps;
    int seed;
    bool help;
} settings;

extern const char settings_usage[];

bool settings_parse(int argc, char **argv, settings *chosen, problem *why);

#endif
