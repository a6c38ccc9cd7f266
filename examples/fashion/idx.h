/* IDX files of unsigned bytes, as the MNIST family uses them. */
#ifndef FASHION_IDX_H
#define FASHION_IDX_H

#include "problem.h"

#include <stddef.h>
#include <stdint.h>

/* At least one item, each a single byte or a square of bytes. */
typedef struct idx_array {
    size_t count;
    uint8_t *bytes; /* The caller frees them, also after a failure. */
} idx_array;

/* Reads a file, gzipped or not, of `side` by `side` squares, or of single bytes if `side` is 1. */
bool idx_read(const char *path, uint32_t side, idx_array *array, problem *why);

#endif
