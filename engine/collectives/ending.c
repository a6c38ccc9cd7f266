/* How an engine's work ends: in a failure, or with all ranks leaving. */
#include "collectives/engine.h"

#include <unistd.h>

enum {
    POLL_MICROSECONDS = 5000
};

gw_status gw_engine_status(const gw_engine *engine)
{
    if (engine == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "engine is NULL");
    return gw_comm_status(engine->comm);
}

gw_status gw_engine_abort(gw_engine *engine, const char *reason)
{
    if (engine == NULL || reason == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", engine == NULL ? "engine" : "reason");
    GW_TRY(gw_fork_check());
    gw_comm_abort_async(engine->comm, gw_fail(GW_ERR_STATE, "%s", reason));
    return GW_OK;
}

gw_status gw_engine_leave(gw_engine *const *engines, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (engines == NULL || engines[i] == NULL)
            return gw_fail(GW_ERR_ARGUMENT, "engine %zu is NULL", i);
        GW_TRY(gw_comm_check_thread(engines[i]->comm));
    }
    for (size_t i = 0; i < count; i++)
        gw_submissions_await_all(&engines[i]->submissions);
    for (size_t i = 0; i < count; i++)
        gw_comm_start_leaving(engines[i]->comm);

    for (bool waits = count > 0; waits; usleep(waits ? POLL_MICROSECONDS : 0)) {
        while (gw_progress_poll())
            ;
        waits = false;
        for (size_t i = 0; i < count; i++)
            waits |= !gw_comm_all_have_left(engines[i]->comm);
    }
    for (size_t i = 0; i < count; i++)
        GW_TRY(gw_engine_status(engines[i]));
    return GW_OK;
}
