/* What the hook for DistributedDataParallel needs beyond the public calls. cffi reads this file. */
#ifndef GW_PYTHON_DDP_H
#define GW_PYTHON_DDP_H

#include <gradweave/sync.h>

#include <stdbool.h>

int gw_py_mpi_world_rank(void);

/* Makes an engine of these ranks of MPI's world. Collective over them alone. */
gw_status gw_py_engine_create_among(const int *ranks, int count, gw_engine **engine);

/* What the hook has to know of a sync's options before it makes the sync. */
typedef struct gw_py_traits {
    bool exact; /* a step's result is the reduction of that step's inputs, and leaves no state */
    bool averages, bounded, skips;
    bool has_timeout; /* in the options, or in the engine's */
    double timeout;
    size_t staleness;
} gw_py_traits;

/* A bad string changes nothing here. The call that takes it reports it. */
gw_py_traits gw_py_read_options(const gw_engine *engine, const char *options);

/* Before the commit: lets each tensor move apart from its neighbours, and sets `wrappers`. */
void gw_py_sync_prepare(gw_sync *sync, const char *const *wrappers);

/*
 * Moves unmarked tensors of one type so that they lie end to end from `data`, on the same device.
 * Their earlier memory may have been freed: it is only compared with `data`.
 */
gw_status gw_py_sync_move(gw_sync *sync, const int *indices, size_t count, char *data);

/* For the waits from now on. */
void gw_py_sync_set_timeout(gw_sync *sync, double seconds);

/* gw_sync_set_loss_scale(), but state from a checkpoint that records no scale is taken as it is. */
gw_status gw_py_sync_follow_scale(gw_sync *sync, double scale);

double gw_py_sync_loss_scale(const gw_sync *sync);

/* Whether the options have each rank keep residuals or momentum of its own. */
bool gw_py_sync_is_personal(const gw_sync *sync);

/* Whether a checkpoint has left something to add to the next result. */
bool gw_py_sync_has_carry(const gw_sync *sync);

/* Collective, at any point of a step: the most steps that any rank has begun. */
gw_status gw_py_sync_most_begun(gw_sync *sync, uint64_t *steps);

#endif
