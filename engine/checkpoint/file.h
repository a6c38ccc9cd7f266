/* A file that is read at any place, or written at any place and then put in place atomically. */
#ifndef GW_CHECKPOINT_FILE_H
#define GW_CHECKPOINT_FILE_H

#include "base/error.h"

#include <stdbool.h>

typedef struct gw_file gw_file;

/* After both, close the file in any case. */
gw_status gw_file_open(const char *path, gw_file **file, uint64_t *bytes);

/* A temporary file of so many zeros, beside `path`. */
gw_status gw_file_create(const char *path, uint64_t bytes, gw_file **file);

gw_status gw_file_read(gw_file *file, uint64_t offset, void *data, size_t bytes);
gw_status gw_file_write(gw_file *file, uint64_t offset, const void *data, size_t bytes);

/* Adds a part of the file to its running checksum. */
gw_status gw_file_digest(gw_file *file, uint64_t offset, uint64_t bytes);
uint64_t gw_file_checksum(const gw_file *file);

/* Makes a created file durable, under its path. */
gw_status gw_file_commit(gw_file *file);

/* Removes a created file that was not committed. NULL is ignored. */
void gw_file_close(gw_file *file);

#endif
