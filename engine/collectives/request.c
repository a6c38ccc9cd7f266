#include "collectives/request.h"

#include <stdlib.h>

static gw_status complete(gw_request **request, bool block, int *done)
{
    if (request == NULL || done == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", request == NULL ? "request" : "done");
    *done = 1;
    if (*request == NULL)
        return GW_OK;

    gw_status status =
        (*request)->advance != NULL ? gw_comm_check_thread((*request)->launch.plan->comm) : GW_OK;
    if (status == GW_OK && (*request)->advance != NULL)
        (*request)->advance(*request, block);
    *done = (*request)->advance == NULL;
    if (*done) {
        status = gw_error_raise(&(*request)->result);
        free(*request);
        *request = NULL;
    }
    return status;
}

gw_status gw_request_wait(gw_request **request)
{
    int done;
    return complete(request, true, &done);
}

gw_status gw_request_test(gw_request **request, int *done)
{
    return complete(request, false, done);
}
