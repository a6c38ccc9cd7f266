/* UCX as a guest. It is loaded at first use, since loading it would install signal handlers. */
#ifndef GW_TRANSPORT_UCX_LIBRARY_H
#define GW_TRANSPORT_UCX_LIBRARY_H

#include "base/error.h"

#include <ucp/api/ucp.h>
#include <ucs/config/global_opts.h>

/* clang-format off */
#define GW_UCX_CALLS(X)                                                                            \
    X(ucp_am_send_nbx) X(ucp_cleanup) X(ucp_config_modify) X(ucp_config_read)                      \
    X(ucp_config_release) X(ucp_ep_close_nbx) X(ucp_ep_create) X(ucp_init_version)                 \
    X(ucp_request_cancel) X(ucp_request_check_status) X(ucp_request_free) X(ucp_tag_msg_recv_nbx)  \
    X(ucp_tag_probe_nb) X(ucp_tag_recv_nbx) X(ucp_tag_recv_request_test) X(ucp_tag_send_nbx)       \
    X(ucp_worker_create) X(ucp_worker_destroy) X(ucp_worker_flush_nbx) X(ucp_worker_progress)      \
    X(ucp_worker_query) X(ucp_worker_release_address) X(ucp_worker_set_am_recv_handler)            \
    X(ucs_global_opts_get_value) X(ucs_global_opts_set_value) X(ucs_status_string)
/* clang-format on */

/* Set by the first gw_ucx_enter(). */
extern struct gw_ucx_calls {
#define GW_POINTER(name) __typeof__(name) *(name);
    GW_UCX_CALLS(GW_POINTER)
#undef GW_POINTER
} gw_ucx;

/*
 * Runs `start`, in one thread at a time, with UCX loaded. UCX then sees the library's settings and
 * each GRADWEAVE_UCX_NAME as UCX_NAME, but no variable that was meant for another user of it.
 */
gw_status gw_ucx_enter(gw_status (*start)(void *context), void *context);

/* GW_OK, or a failure that says "cannot `what`" and why. */
gw_status gw_ucx_check(ucs_status_t status, const char *what);

#endif
