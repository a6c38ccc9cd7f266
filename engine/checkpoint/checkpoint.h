/*
 * A safetensors file that only rank 0 touches, and that every rank writes or reads at any place.
 *
 *     To save                                      To load
 *     gw_catalog_set(), gw_catalog_add() ...       gw_checkpoint_open()
 *     gw_checkpoint_create()                       gw_catalog_get(), gw_catalog_find() ...
 *     gw_checkpoint_put() ...                      gw_checkpoint_get() ...
 *     gw_checkpoint_commit()                       gw_checkpoint_flush(), and perhaps more gets
 *     gw_checkpoint_close()                        gw_checkpoint_close()
 *
 * Each rank puts or gets as much as it likes. That fills its window; all windows travel in a round
 * when every rank's is full or flushed. So from a put or get until the next flush or commit, a rank
 * must make no other collective call.
 *
 * Calls that take a `status` are collective, and negotiate with it. The first failure is every
 * rank's, and is kept: later calls do nothing but return it.
 */
#ifndef GW_CHECKPOINT_CHECKPOINT_H
#define GW_CHECKPOINT_CHECKPOINT_H

#include "checkpoint/safetensors.h"
#include "checkpoint/windows.h"

/* Set the first four fields, and the catalog's format and version. Zero the rest. */
typedef struct gw_checkpoint {
    gw_comm *comm;
    double timeout;
    const char *call, *path; /* a NULL path is reported */
    gw_catalog catalog;      /* the same on all ranks */

    char *image;   /* the data of a checkpoint in this rank's memory; else NULL */
    gw_file *file; /* on rank 0 */
    char *header;
    gw_windows windows;
    gw_error unshared; /* what went wrong on this rank since the last negotiation */
    gw_error error;
} gw_checkpoint;

/* Saving. What nobody puts is zero. `offset` counts bytes from the start of the entry. */

gw_status gw_checkpoint_create(gw_checkpoint *c, gw_status status);

/* `data` is copied at once. */
void gw_checkpoint_put(gw_checkpoint *c, const gw_entry *entry, uint64_t offset, const void *data,
                       size_t bytes);

/* For data that all ranks have and put: each sends a share. */
void gw_checkpoint_put_shared(gw_checkpoint *c, const gw_entry *entry, uint64_t offset,
                              const void *data, size_t bytes);

/* Flushes, and replaces the file at `path` atomically and durably. */
gw_status gw_checkpoint_commit(gw_checkpoint *c, gw_status status);

/* Loading */

/* Verifies the whole file, and fills the catalog. */
gw_status gw_checkpoint_open(gw_checkpoint *c, gw_status status);

/* `data` is filled by the time that the next flush succeeds, and must be valid until then. */
void gw_checkpoint_get(gw_checkpoint *c, const gw_entry *entry, uint64_t offset, void *data,
                       size_t bytes);

/* Images: checkpoints in one rank's memory. Their puts, gets and flushes are local too. */

/* Sets `*bytes` to the size of the image. Unless `image` is NULL, starts it there. */
gw_status gw_checkpoint_create_image(gw_checkpoint *c, void *image, size_t capacity, size_t *bytes);
gw_status gw_checkpoint_commit_image(gw_checkpoint *c);
gw_status gw_checkpoint_open_image(gw_checkpoint *c, const void *image, size_t bytes);

/* All */

/* Completes all ranks' puts or gets. */
gw_status gw_checkpoint_flush(gw_checkpoint *c, gw_status status);

/* A negotiation while nothing is queued. `largest`, unless NULL, becomes the ranks' largest. */
gw_status gw_checkpoint_negotiate(gw_checkpoint *c, gw_status status, uint64_t *largest);

/* Local. Frees everything, and returns `status`, whose text then names the call and the file. */
gw_status gw_checkpoint_close(gw_checkpoint *c, gw_status status);

#endif
