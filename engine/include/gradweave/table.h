/*
 * Rows of floats under 64-bit keys, sharded over the ranks. Every key is valid, and one that has no
 * row reads as its initial row.
 *
 * All ranks make a table's collective calls in the same order, one call at a time, each with a
 * batch of its own: any keys, repeated or not, or none. Such a call succeeds on all ranks, or fails
 * on all and changes nothing. Only create, save, load and destroy have to be ordered with the
 * engine's other collective calls. A failure of the engine may leave the last push applied on some
 * shards only. With `staleness`, a pull that meets a peer's push times out.
 *
 * A batch's arrays may be on the host or on a GPU (see <gradweave/cuda.h>), wherever the shards
 * are. A table spans at most 2,047 ranks, a shard holds at most 2^32 - 2 rows of at most 2^20
 * floats, and a call takes at most 2^31 - 1 keys from a rank or to a shard.
 */
#ifndef GRADWEAVE_TABLE_H
#define GRADWEAVE_TABLE_H

#include <gradweave/collectives.h>

typedef struct gw_table gw_table;
struct CUstream_st;

/**
 * Make an empty table whose rows have @p dim floats.
 *
 * Collective. The ranks must agree on @p name, @p dim and @p options.
 *
 * @param options     Such as "optimizer=adagrad, lr=0.1, memory=8GiB", or NULL.
 * @param[out] table  NULL on failure.
 */
GW_API gw_status gw_table_create(gw_engine *engine, const char *name, size_t dim,
                                 const char *options, gw_table **table);

/**
 * Finish the requests in flight and free @p table, before its engine. NULL is ignored.
 *
 * Collective. Frees whatever it returns.
 *
 * @retval GW_ERR_STATE  Some requests had not been completed. Each keeps its result.
 */
GW_API gw_status gw_table_destroy(gw_table *table);

/* Training */

/** Put the row of keys[i] at rows + i * dim. Collective; allocates no row. */
GW_API gw_status gw_table_pull(gw_table *table, const uint64_t *keys, size_t count, float *rows);

/**
 * Sum each key's gradients over all ranks, and give its row one step of the optimizer. Collective.
 *
 * With `op=mean` the sum is divided by the number of ranks, however many of them name the key.
 * New rows beyond `capacity` evict those that were least recently pushed or inserted.
 *
 * @retval GW_ERR_NONFINITE  A gradient, its sum, its coding or the new row is not finite.
 * @retval GW_ERR_MEMORY     The new rows would take a shard past `memory`.
 * @retval GW_ERR_ARGUMENT   The ranks together name more distinct keys than `capacity`.
 */
GW_API gw_status gw_table_push(gw_table *table, const uint64_t *keys, size_t count,
                               const float *grads);

/**
 * Start a pull, and return at once. The arrays are the library's until @p request has completed.
 *
 * It sees every push that was started before it, except perhaps the last `staleness` of them, and
 * none that is started after it. Any rank's mistake is reported when the request completes.
 */
GW_API gw_status gw_table_ipull(gw_table *table, const uint64_t *keys, size_t count, float *rows,
                                gw_request **request);

/** Start a push, likewise. Pushes take effect in the order in which they were started. */
GW_API gw_status gw_table_ipush(gw_table *table, const uint64_t *keys, size_t count,
                                const float *grads, gw_request **request);

/** Set `lr` for the pushes that are started from now on. Local, but the ranks must agree. */
GW_API gw_status gw_table_set_learning_rate(gw_table *table, double lr);

/** Some distinct keys of one push; on a GPU, all of them. Later releases may add members. */
typedef struct gw_table_update {
    size_t count, dim;
    const uint64_t *keys;
    const float *grads; /**< count * dim, summed or averaged over all ranks. */
    float *rows;        /**< count * dim, to be updated. */
    float *state;       /**< count * state_dim, to be updated; zeros for a new row. */
    size_t state_dim;
    uint64_t step; /**< How many pushes have taken effect before this one. */
    double lr;
    /** NULL on the host. With `device=cuda` the arrays are the GPU's: queue the work on this. */
    struct CUstream_st *stream;
    uint64_t push; /**< How many pushes this rank has started before this one, refused or not. */
} gw_table_update;

/**
 * Works on copies, which replace the rows only if the whole push succeeds. It runs on any thread,
 * and must not block or call the library. A result other than 0 refuses the push.
 */
typedef int (*gw_optimizer_fn)(const gw_table_update *update, void *context);

/**
 * Replace the optimizer with @p function, which keeps @p state_dim floats beside each row.
 *
 * Collective, while the table is empty. @p state_dim is at most 4 * dim + 256. @p context must
 * outlive the table.
 */
GW_API gw_status gw_table_set_optimizer(gw_table *table, size_t state_dim, gw_optimizer_fn function,
                                        void *context);

/* Contents */

/**
 * Store @p rows under @p keys, with fresh optimizer state. Load a large table in several calls.
 *
 * Collective, and refused as a push is. Of a repeated key, the highest rank's last row counts.
 * It admits its keys at once, whatever `admit` says.
 */
GW_API gw_status gw_table_insert(gw_table *table, const uint64_t *keys, size_t count,
                                 const float *rows);

/** Free the rows and `admit` counts of @p keys. Collective. An unknown key is not an error. */
GW_API gw_status gw_table_erase(gw_table *table, const uint64_t *keys, size_t count);

/** The number of rows over all ranks. Collective. */
GW_API gw_status gw_table_size(gw_table *table, uint64_t *rows);

/**
 * Copy up to @p most rows of this rank's shard, skipping the @p first of them.
 *
 * Local; waits for the requests in flight. The order holds until the table next changes.
 *
 * @param keys,rows   On the host. Either may be NULL.
 * @param[out] count  How many were copied; 0 past the end.
 */
GW_API gw_status gw_table_export(gw_table *table, uint64_t first, size_t most, uint64_t *keys,
                                 float *rows, size_t *count);

typedef enum gw_table_stat {
    GW_TABLE_ROWS = 0,
    GW_TABLE_CANDIDATES = 1, /**< Keys that have been pushed, but fewer than `admit` times. */
    GW_TABLE_BYTES = 2,      /**< All that the shard holds, which is what `memory` limits. */
    GW_TABLE_PEAK_BYTES = 3,
    GW_TABLE_PUSHES = 4, /**< That have taken effect; a load sets it. */
    GW_TABLE_EVICTED = 5 /**< Rows that `capacity` has removed since the table was created. */
} gw_table_stat;

/** Read a counter of this rank's shard. Local. */
GW_API gw_status gw_table_counter(gw_table *table, gw_table_stat counter, uint64_t *value);

/* Checkpoints */

/**
 * Write the rows, their optimizer state, the counts of candidates and the order of eviction to one
 * safetensors file.
 *
 * Collective; waits for the requests in flight, and treats the file as gw_sync_save() does.
 */
GW_API gw_status gw_table_save(gw_table *table, const char *path);

/**
 * Replace the contents with those of a checkpoint from any number of ranks.
 *
 * Collective. A failure changes nothing, so the old contents count against `memory` until the end.
 * The table takes the file's `init` and `seed`, except for one that its own options gave. It must
 * have the file's name and dim, and the same optimizer if the file has optimizer state.
 * The oldest rows beyond `capacity` are evicted; a file that was saved without one must fit.
 */
GW_API gw_status gw_table_load(gw_table *table, const char *path);

/**
 * Copy this rank's part of a checkpoint to memory, for a checkpoint of the caller's own.
 *
 * Local; waits for the requests in flight.
 *
 * @param state       Host memory of @p capacity bytes, or NULL to ask only for the size.
 * @param[out] bytes  The size of the state.
 */
GW_API gw_status gw_table_export_state(gw_table *table, void *state, size_t capacity,
                                       size_t *bytes);

/**
 * As gw_table_load(), from what gw_table_export_state() gave on any number of ranks.
 *
 * Collective. Each rank brings @p count states, at least one, of bytes[i] bytes. It does not matter
 * which rank has which, or how many have it.
 *
 * @retval GW_ERR_MISMATCH  No rank has some shard's state, or pushes lie between the exports.
 */
GW_API gw_status gw_table_import_state(gw_table *table, const void *const *states,
                                       const size_t *bytes, size_t count);

#endif
