/* The thread's last error. Only the origin of a failure writes it; callers pass the code up. */
#ifndef GW_BASE_ERROR_H
#define GW_BASE_ERROR_H

#include <gradweave/core.h>

#define GW_PRINTF(string, first) __attribute__((format(printf, string, first)))

enum {
    GW_ERROR_SIZE = 1024
};

/* A failure that is kept for later, or for another thread or rank. */
typedef struct gw_error {
    gw_status status;
    char text[GW_ERROR_SIZE];
} gw_error;

/* The arguments may include gw_last_error(), to add context to it. */
void gw_set_error(const char *format, ...) GW_PRINTF(1, 2);

/* A macro, so that static analysis sees which status comes back. */
#define gw_fail(status, ...) (gw_set_error(__VA_ARGS__), (status))
#define gw_fail_memory(what) gw_fail(GW_ERR_MEMORY, "out of memory for %s", what)

/* Returns from the function with the call's status, unless that is GW_OK. */
#define GW_TRY(call)                    \
    do {                                \
        const gw_status tried = (call); \
        if (tried != GW_OK)             \
            return tried;               \
    } while (0)

/* Keeps `status` with the thread's last error, unless `kept` already holds a failure. */
void gw_error_keep(gw_error *kept, gw_status status);

/* Returns the kept status and, if it is a failure, makes it the thread's last error. */
gw_status gw_error_raise(const gw_error *kept);

#endif
