/* Creating and destroying a sync. */
#include "base/hash.h"
#include "sync/sync.h"

#include <inttypes.h>
#include <stdlib.h>

gw_status gw_sync_create(gw_engine *engine, const char *options, gw_sync **sync)
{
    if (sync != NULL)
        *sync = NULL;
    GW_TRY(gw_engine_check(engine));

    gw_sync *made = malloc(sizeof *made);
    gw_options parsed = engine->defaults;
    gw_signature signature = gw_signature_make("gw_sync_create", NULL);

    gw_status status = gw_options_parse(&parsed, options, GW_SCOPE_SYNC);
    if (status == GW_OK)
        status = gw_sync_complete_options(&parsed);
    if (status == GW_OK && sync == NULL)
        status = gw_fail(GW_ERR_ARGUMENT, "the pointer for the new sync is NULL");
    if (status == GW_OK && made == NULL)
        status = gw_fail_memory("a sync");
    gw_signature_add_options(&signature, &parsed, GW_SCOPE_SYNC);
    status = gw_negotiate(engine->comm, status, &signature, parsed.timeout, NULL);
    if (status != GW_OK || made == NULL || sync == NULL) {
        free(made);
        return status;
    }

    *made = (gw_sync){.engine = engine,
                      .comm = gw_comm_retain(engine->comm),
                      .options = parsed,
                      .number = engine->syncs_made++,
                      .depth = parsed.depth,
                      .next_weight = 1,
                      .loss_scale = 1,
                      .scale_known = true,
                      .queue.lock = PTHREAD_MUTEX_INITIALIZER};
    *sync = made;
    return GW_OK;
}

/* What has been launched can end only if all ranks have launched the same. */
static gw_status agree_to_end(gw_sync *sync)
{
    gw_signature signature = gw_sync_signature(sync, "gw_sync_destroy", NULL);
    uint64_t full = 0;

    for (size_t i = 0; i < sync->buckets.count; i++)
        full = gw_hash_number(full, sync->buckets.at[i].unmarked == 0);
    gw_signature_add_number(&signature, "the number of steps begun", sync->begun);
    gw_signature_add_number(&signature, "the hash of the tensors marked", full);
    return gw_negotiate_end(sync->comm, &signature, sync->options.timeout);
}

gw_status gw_sync_destroy(gw_sync *sync)
{
    if (sync == NULL)
        return GW_OK;
    if (gw_fork_check() != GW_OK)
        return GW_ERR_STATE;
    if (sync->of_a_stage)
        return gw_fail(GW_ERR_STATE, "the sync is a stage's; gw_pipeline_destroy frees it");
    gw_error error = {0};

    if (!sync->comm->failed)
        gw_error_keep(&error, agree_to_end(sync));
    if (sync->committed)
        gw_wait(&(gw_waiting){sync->comm, sync->options.timeout, gw_sync_is_quiet, NULL, sync,
                              "gw_sync_destroy"});
    const uint64_t undelivered = gw_sync_lag(sync) + gw_sync_is_in_step(sync);
    if (undelivered > 0)
        gw_error_keep(&error, gw_fail(GW_ERR_STATE,
                                      "the sync was destroyed with %" PRIu64
                                      " steps undelivered, from step %" PRIu64,
                                      undelivered, gw_sync_callers_delivered(sync)));

    /* The caller's stream may still be reading the last results. */
    if (sync->committed)
        gw_error_keep(&error, gw_sync_finish_on_gpu(sync));
    gw_sync_close_plans(sync);
    for (size_t i = 0; i < sync->tensors.count; i++)
        gw_tensor_free(&sync->tensors.at[i]);
    free(sync->tensors.at);
    free(sync->addresses.at);
    free(sync->names.entries);
    gw_comm_release(sync->comm);
    free(sync);
    return gw_error_raise(&error);
}
