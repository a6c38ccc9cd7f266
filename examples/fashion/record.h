/* A file of pieces of memory, as they lie there, and a CRC-32 of them all. */
#ifndef FASHION_RECORD_H
#define FASHION_RECORD_H

#include "problem.h"

/* A list of these ends with one whose `data` is NULL. */
typedef struct piece {
    void *data;
    size_t size;
} piece;

/* Replaces the file atomically. It is on stable storage when this returns. */
bool record_write(const char *path, const piece *pieces, problem *why);

/* After a failure, the pieces may hold part of the file. */
bool record_read(const char *path, const piece *pieces, problem *why);

#endif
