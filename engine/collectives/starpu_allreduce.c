/* gw_starpu_allreduce(): from its arguments to a submission. */
#include "collectives/invocation.h"

#include <gradweave/starpu.h>

#include <stdio.h>
#include <stdlib.h>

/* Sets the call's type and count, and `*text` to options that free() takes. */
static gw_status read_handle(gw_invocation *call, gw_handle handle, gw_data *data, char **text)
{
    if (!call->engine->comm->transport->concurrent || !gw_progress_has_thread())
        return gw_fail(GW_ERR_UNSUPPORTED, "an exchange among StarPU's tasks needs a thread of its "
                                           "own; ask MPI_Init_thread for MPI_THREAD_MULTIPLE");
    GW_TRY(gw_data_describe(handle, data));
    call->c.type = data->type;
    call->c.count = data->rows * data->columns;
    if (!data->is_matrix)
        return GW_OK;
    if (asprintf(text, "shape=%zux%zu %s", data->rows, data->columns,
                 call->text != NULL ? call->text : "") < 0) {
        *text = NULL;
        return gw_fail_memory("options");
    }
    call->text = *text;
    return GW_OK;
}

gw_status gw_starpu_allreduce(gw_engine *engine, const char *name, starpu_data_handle_t handle,
                              const char *options)
{
    GW_TRY(gw_engine_check(engine));

    gw_invocation call = {engine, {GW_ALLREDUCE, GW_F32}, name, .text = options, .unbound = true};
    gw_reading reading;
    gw_data data = {0};
    gw_error error = {0};
    char *text = NULL;
    gw_submission *made = malloc(sizeof *made);
    gw_negotiation *negotiation = gw_negotiation_take(engine->comm);

    const gw_signature title = gw_signature_make("gw_starpu_allreduce", name);
    gw_status status = made != NULL && negotiation != NULL
                           ? read_handle(&call, handle, &data, &text)
                           : gw_fail_memory("an exchange");
    gw_error_keep(&error, gw_signature_blame(&title, status));
    gw_error_keep(&error, gw_invocation_read(&call, &reading));

    /* A name's first call waits for the other ranks, and so does a wrong one. */
    status = gw_error_raise(&error);
    if (status != GW_OK || reading.named == NULL) {
        gw_negotiation_return(engine->comm, negotiation);
        negotiation = NULL;
        status = gw_invocation_agree(&call, &reading, status);
    } else {
        gw_invocation_bind(&call, &reading);
    }
    free(text);
    if (status != GW_OK || made == NULL) {
        free(made);
        return status;
    }
    *made = (gw_submission){.all = &engine->submissions,
                            .named = reading.named,
                            .negotiation = negotiation,
                            .data = data,
                            .timeout = reading.options.timeout};
    gw_submit(made);
    return GW_OK;
}
