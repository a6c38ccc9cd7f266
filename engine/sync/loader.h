/* A load in progress: the new state, which is put together on the host beside the live one. */
#ifndef GW_SYNC_LOADER_H
#define GW_SYNC_LOADER_H

#include "sync/checkpoint.h"

/* So far from the end of the range that a step number never wraps. */
#define GW_LAST_STEP (UINT64_C(1) << 62)

/* A tensor's new state. Its arrays are whole, but pages that stay zero take no memory. */
typedef struct gw_loaded {
    gw_tensor *tensor;
    gw_dtype type; /* the working one */
    size_t count, bytes;
    const gw_entry *entries[GW_ENTRY_KINDS];
    char *values[GW_ENTRY_KINDS]; /* NULL stands for zeros */
    char *spare;                  /* a row, or two for weights; NULL if there is no entry at all */
} gw_loaded;

typedef struct gw_loader {
    gw_checkpoint c;
    gw_sync *sync;
    const char *const *names; /* see gw_saved_name() */
    gw_manifest m;
    json_t *delivered, *undelivered, *loss_scale, *scale_known; /* as the file has them */
    json_t *local_steps, *note;
    uint64_t rank, ranks;
    uint64_t saved_rank; /* the saved rank whose deliveries this one continues */
    uint64_t kept;       /* the first step that has a slot */
    gw_loaded *begin, *end;
    gw_local local;
} gw_loader;

/* Whether this rank is the one that saved, among as many. */
static inline bool gw_loader_is_same_rank(const gw_loader *l)
{
    return l->saved_rank == l->rank && l->m.ranks == l->ranks;
}

/* Whether the rows of the saved ranks must be shared among another number of them. */
static inline bool gw_loader_regroups(const gw_loader *l)
{
    return !l->m.exported && l->m.ranks != l->ranks;
}

/* load.c. A failure stays in the checkpoint, and makes the rest do nothing. */

/* Its weight is negative if the step is malformed. */
gw_step_info gw_loader_step_info(const gw_loader *l, uint64_t step);

/* Collective. Reads a saved row of every tensor into its `spare`, on the ranks that want it. */
bool gw_loader_read_row(gw_loader *l, int kind, uint64_t row, bool wanted);

/* Collective. False if it has failed on any rank. */
bool gw_loader_sum(gw_loader *l, const gw_loaded *t, char *values);

/* load_local.c */

/* After the other metadata. Fails unless the file and the sync exchange the same. */
gw_status gw_loader_read_local_steps(gw_loader *l);

/* Collective, once the entries have been read. Fits the weights to this sync and its ranks. */
void gw_loader_place_weights(gw_loader *l);

void gw_loader_install_weights(const gw_loader *l);

#endif
