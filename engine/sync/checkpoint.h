/* What a sync's checkpoint holds. doc/checkpoints.md defines the format. */
#ifndef GW_SYNC_CHECKPOINT_H
#define GW_SYNC_CHECKPOINT_H

#include "checkpoint/checkpoint.h"
#include "sync/sync.h"

/* The state of a sync as a whole. Free both arrays. */
typedef struct gw_manifest {
    uint64_t ranks, step, undone;
    double loss_scale;
    bool scale_known;
    bool exported;       /* the entries have the row of one rank, and only its part of a total */
    uint64_t *delivered; /* by rank */
    uint64_t first;      /* the least of those */
    gw_step_info *undelivered; /* from `first` to `step` */
} gw_manifest;

/* The kinds of a tensor's state. Each has an entry, unless the tensor has no such state. */
typedef enum gw_kind {
    GW_KIND_VALUE_RESIDUAL,
    GW_KIND_TOTAL_RESIDUAL,
    GW_KIND_MOMENTUM,
    GW_KIND_CARRY,
    GW_KIND_RESULTS,
    GW_KINDS
} gw_kind;

typedef enum gw_rows {
    GW_ROWS_ONE, /* in a plan, each value of it is on one rank */
    GW_ROWS_BY_RANK,
    GW_ROWS_BY_STEP
} gw_rows;

typedef struct gw_kind_info {
    const char *name;
    gw_rows rows;
    bool in_plan;  /* as one of its state buffers */
    size_t buffer; /* then its place in gw_collective_buffers */
} gw_kind_info;

extern const gw_kind_info gw_kinds[GW_KINDS];

static inline const char *gw_saved_name(const gw_tensor *tensor)
{
    return tensor->saved_name != NULL ? tensor->saved_name : tensor->name;
}

/* All of a tensor's state is stored in its working type. */
size_t gw_state_bytes(const gw_tensor *tensor);
gw_shape gw_state_shape(const gw_manifest *manifest, const gw_tensor *tensor, gw_kind kind);

/* Zeroed if the tensor's plan has no such state. */
gw_buffer gw_state_buffer(const gw_sync *sync, const gw_tensor *tensor, gw_kind kind);
gw_segment gw_state_walk(const gw_sync *sync, const gw_tensor *tensor, gw_kind kind);

bool gw_state_exists(const gw_sync *sync, const gw_manifest *manifest, const gw_tensor *tensor,
                     gw_kind kind);

/* Of what gw_sync_export() gives. */
#define GW_EXPORT_CATALOG ((gw_catalog){"gradweave.sync.rank", 1})

/* Collective. Settles the sync; if that fails, there is nothing to close. */
gw_status gw_checkpoint_of(gw_sync *sync, const char *call, const char *path, gw_checkpoint *c);

/* Of a settled sync, as if all ranks had delivered what this one has. False if memory runs out. */
bool gw_manifest_make(gw_manifest *manifest, const gw_sync *sync);

/* Once `delivered` is right: describes the state in the catalog, and adds its entries. */
void gw_manifest_write(gw_manifest *manifest, const gw_sync *sync, gw_catalog *catalog);

/* Fails unless the file has the sync's tensors. */
gw_status gw_manifest_read(gw_manifest *manifest, const gw_sync *sync, gw_catalog *catalog);

#endif
