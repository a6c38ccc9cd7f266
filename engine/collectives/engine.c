#include "collectives/engine.h"

#include "runtime/cuda/links.h"
#include "runtime/trace/trace.h"
#include "transport/ucx/ucx_transport.h"

#include <stdlib.h>

static gw_options read_options(const char *options, gw_error *error)
{
    gw_options parsed = gw_options_default();
    const gw_status status =
        gw_options_parse(&parsed, getenv("GRADWEAVE_OPTIONS"), GW_SCOPE_ENGINE);

    if (status != GW_OK)
        gw_error_keep(error, gw_fail(status, "in GRADWEAVE_OPTIONS: %s", gw_last_error()));
    /* Read even after a failure: its timeout bounds the wait in which that is shared. */
    gw_error_keep(error, gw_options_parse(&parsed, options, GW_SCOPE_ENGINE));
    return parsed;
}

gw_status gw_engine_open(gw_transport *transport, gw_status status, const char *options,
                         gw_engine **engine)
{
    gw_error error = {0};
    gw_comm *comm = NULL;

    gw_error_keep(&error, status);
    const gw_options parsed = read_options(options, &error);
    gw_engine *made = engine != NULL ? malloc(sizeof *made) : NULL;
    if (made == NULL)
        gw_error_keep(&error, engine == NULL ? gw_fail(GW_ERR_ARGUMENT,
                                                       "the pointer for the new engine is NULL")
                                             : gw_fail_memory("an engine"));
    status = gw_bootstrap(transport, gw_error_raise(&error), &parsed, &comm);
    if (status != GW_OK || made == NULL) {
        free(made);
        return status;
    }
    *made = (gw_engine){comm, gw_options_inherit(&parsed), .queue.lock = PTHREAD_MUTEX_INITIALIZER};
    made->submissions = (gw_submissions){comm, &made->queue};
    *engine = made;
    return GW_OK;
}

gw_status gw_engine_join(const gw_rendezvous *rendezvous, const char *options, gw_engine **engine)
{
    gw_transport *transport = NULL;

    if (engine != NULL)
        *engine = NULL;
    GW_TRY(gw_fork_check());
    GW_TRY(gw_ucx_open(rendezvous, read_options(options, &(gw_error){0}).timeout, &transport));
    return gw_engine_open(transport, GW_OK, options, engine);
}

/* Waits for the requests, whose results stay in them. Returns how many there were. */
static size_t settle_requests(gw_engine *engine)
{
    size_t count = 0;

    for (size_t i = 0; i < engine->named.count; i++) {
        gw_request *request = engine->named.at[i]->request;
        if (request == NULL)
            continue;
        const gw_status status = gw_comm_check_thread(engine->comm);
        if (status != GW_OK)
            gw_comm_fail(engine->comm, status);
        request->advance(request, true);
        count++;
    }
    /* The thread that launched the last of them may still hold this. */
    pthread_mutex_lock(&engine->queue.lock);
    pthread_mutex_unlock(&engine->queue.lock);
    return count;
}

gw_status gw_engine_destroy(gw_engine *engine)
{
    if (engine == NULL)
        return GW_OK;
    if (gw_fork_check() != GW_OK)
        return GW_ERR_STATE;
    gw_comm *comm = engine->comm;
    gw_error error = {0};

    gw_error_keep(&error, gw_submissions_await_all(&engine->submissions));
    gw_watchdog_remove(&engine->submissions.watchdog);
    const size_t requests = settle_requests(engine);
    if (requests > 0)
        gw_error_keep(&error, gw_fail(GW_ERR_STATE,
                                      "the engine was destroyed before %zu of its "
                                      "requests had been completed",
                                      requests));
    gw_registry_clear(&engine->named);
    gw_registry_clear(&engine->unnamed);
    if (!comm->failed) {
        gw_signature signature = gw_signature_make("gw_engine_destroy", NULL);
        gw_status status = gw_comm_check_thread(comm);
        signature.leaving = true;
        /* Peers may be waiting in a step of those plans, where only an abort reaches them. */
        const bool too_early = status == GW_OK && comm->references > 1;
        if (too_early)
            status =
                gw_fail(GW_ERR_STATE,
                        "the engine was destroyed before its syncs, tables, pipelines or plans");
        if (status == GW_OK) {
            gw_links_leave(comm);
            status = gw_negotiate(comm, GW_OK, &signature, comm->timeout, NULL);
        }
        gw_error_keep(&error, status);
        if (status != GW_OK)
            (too_early ? gw_comm_abort : gw_comm_fail)(comm, status);
    }
    gw_error_keep(&error, gw_trace_finish(comm));
    gw_comm_release(comm);
    free(engine);
    return gw_error_raise(&error);
}

gw_status gw_engine_drop(gw_engine *engine)
{
    if (engine == NULL || gw_is_traced(engine->comm) || engine->comm->links != NULL)
        return gw_engine_destroy(engine);
    gw_registry_clear(&engine->named);
    gw_registry_clear(&engine->unnamed);
    gw_comm_release(engine->comm);
    free(engine);
    return GW_OK;
}

gw_status gw_engine_check(const gw_engine *engine)
{
    return engine != NULL ? gw_comm_check(engine->comm)
                          : gw_fail(GW_ERR_ARGUMENT, "engine is NULL");
}

const gw_topology *gw_engine_topology(const gw_engine *engine)
{
    return engine != NULL ? engine->comm->topology : NULL;
}

gw_status gw_engine_counter(const gw_engine *engine, gw_engine_stat counter, uint64_t *value)
{
    if (engine == NULL || value == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", engine == NULL ? "engine" : "value");
    if ((unsigned)counter >= GW_COUNTERS)
        return gw_fail(GW_ERR_ARGUMENT, "counter %d is not a gw_engine_stat", (int)counter);
    *value = engine->comm->counters[counter];
    return GW_OK;
}
