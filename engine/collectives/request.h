/* What gw_request_wait() and gw_request_test() complete. */
#ifndef GW_COLLECTIVES_REQUEST_H
#define GW_COLLECTIVES_REQUEST_H

#include "runtime/queue.h"

#include <gradweave/collectives.h>

/* Each kind of request has this as its first member, and is freed with free(). */
struct gw_request {
    gw_launch launch;
    /* Works on it, to its end if `block` is set. Becomes NULL when the result is in. */
    void (*advance)(gw_request *request, bool block);
    gw_error result;
};

#endif
