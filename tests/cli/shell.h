/* Running a command line, and reading what it prints. */
#ifndef GW_TESTS_CLI_SHELL_H
#define GW_TESTS_CLI_SHELL_H

#include "tests/support/testing.h"

#include <jansson.h>

typedef struct outcome {
    int status;
    char out[1 << 16];
    char err[1 << 14];
} outcome;

/* Fails the test unless the line exits with `status`. The outcome lasts until the next call. */
const outcome *shell(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Skips the test if `program` is not installed. */
void require_program(const char *program);

/* All that the command printed must be one JSON object, which lasts until the next call. */
json_t *parsed(const outcome *o);

/* The member at a path such as "sizes.0.mpi", which must exist. */
json_t *member(json_t *value, const char *path);
double number_at(json_t *value, const char *path);
const char *text_at(json_t *value, const char *path);

int occurrences(const char *text, const char *words);
void assert_contains(const char *text, const char *words);

#endif
