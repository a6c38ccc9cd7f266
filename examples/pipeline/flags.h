/* The command line. */
#ifndef PIPELINE_FLAGS_H
#define PIPELINE_FLAGS_H

#include "settings.h"

typedef struct flags {
    settings recipe; /* The data-parallel trainer's; its options are those of the syncs. */
    int microbatches;
    char options[1024]; /* Of the pipeline. */
} flags;

extern const char flags_usage[];

bool flags_parse(int argc, char **argv, flags *chosen, problem *why);

#endif
