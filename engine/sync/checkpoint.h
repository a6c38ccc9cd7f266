/* What a sync's checkpoint holds. doc/checkpoints.md defines the format. */
#ifndef GW_SYNC_CHECKPOINT_H
#define GW_SYNC_CHECKPOINT_H

#include "checkpoint/checkpoint.h"
#include "sync/sync.h"

/* The state of a sync as a whole. */
typedef struct gw_manifest {
    uint64_t ranks, step, undone;
    uint64_t first;   /* the first step that some rank has not delivered */
    bool exported;    /* the entries have the row of one rank, and only its part of a total */
    bool has_weights; /* in a save: some rank's tensors are weights other than the anchor */
} gw_manifest;

/* A tensor may have an entry for each gw_state_kind, for each kind of copy, and for these. */
enum {
    GW_WEIGHTS = GW_COPIES_END, /* its own values, with exchange=weights */
    GW_RESULTS,                 /* that are undelivered */
    GW_ENTRY_KINDS
};

typedef enum gw_rows {
    GW_ROW_SHARED, /* one, which every rank has */
    GW_ROW_SPLIT,  /* one, of which each value is on one rank */
    GW_ROWS_BY_RANK,
    GW_ROWS_BY_STEP,
    GW_ROWS_BY_RANK_AND_STEP
} gw_rows;

typedef struct gw_entry_kind {
    const char *name;
    gw_rows rows;
    bool disposable; /* nothing is owed, so it is dropped where it does not fit */
} gw_entry_kind;

extern const gw_entry_kind gw_entry_kinds[GW_ENTRY_KINDS];

/* Whether ranks differ in what they hold of this kind. */
static inline bool gw_is_personal(int kind)
{
    return gw_entry_kinds[kind].rows != GW_ROW_SHARED &&
           gw_entry_kinds[kind].rows != GW_ROWS_BY_STEP;
}

static inline bool gw_is_by_step(int kind)
{
    return gw_entry_kinds[kind].rows == GW_ROWS_BY_STEP ||
           gw_entry_kinds[kind].rows == GW_ROWS_BY_RANK_AND_STEP;
}

/* Whether a rank needs its own part of this kind, or something is lost. */
static inline bool gw_is_owed_by_rank(int kind)
{
    return gw_is_personal(kind) && !gw_entry_kinds[kind].disposable;
}

static inline gw_dtype gw_entry_type(const gw_tensor *tensor, int kind)
{
    return kind == GW_WEIGHTS ? tensor->type : gw_state_type(tensor->type, kind);
}

static inline size_t gw_row_bytes(const gw_tensor *tensor, int kind)
{
    return tensor->count * gw_dtype_size(gw_entry_type(tensor, kind));
}

/* The row of an entry with a rank's values of a step, as far as its kind tells them apart. */
uint64_t gw_entry_row(const gw_manifest *manifest, int kind, uint64_t rank, uint64_t step);

gw_shape gw_entry_shape(const gw_manifest *manifest, const gw_tensor *tensor, int kind);

/* Of what gw_sync_export() gives. */
#define GW_EXPORT_CATALOG ((gw_catalog){"gradweave.sync.rank", 1})

/* Collective. Settles the sync; if that fails, there is nothing to close. */
gw_status gw_checkpoint_of(gw_sync *sync, const char *call, const char *path, gw_checkpoint *c);

/* A tensor's name in a file: its item of `names`, or its own if either is NULL. */
static inline const char *gw_saved_name(const gw_sync *sync, const char *const *names, size_t i)
{
    return names != NULL && names[i] != NULL ? names[i] : sync->tensors.at[i].name;
}

/* Fails unless the file has the sync's tensors. */
gw_status gw_sync_match_tensors(const gw_sync *sync, const char *const *names, gw_catalog *catalog);

#endif
