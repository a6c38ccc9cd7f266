/* Why something failed, kept as a sentence so that the ranks can share it. */
#ifndef FASHION_PROBLEM_H
#define FASHION_PROBLEM_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct problem {
    char text[PATH_MAX + 256];
} problem;

/* Formats the sentence, and is false. */
#define FAIL(why, ...) (snprintf((why)->text, sizeof(why)->text, __VA_ARGS__), false)

#endif
