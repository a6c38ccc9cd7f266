/* The application's own StarPU vectors and matrices, borrowed in the order of its tasks. */
#ifndef GW_RUNTIME_STARPU_DATA_H
#define GW_RUNTIME_STARPU_DATA_H

#include "base/error.h"
#include "runtime/starpu/handles.h"

#include <stdbool.h>

/* A vector is one row. A row's values are adjacent: StarPU's `nx` is the number of columns. */
typedef struct gw_data {
    gw_handle handle;
    gw_dtype type;
    size_t rows, columns;
    bool is_matrix;
    int node; /* of the host's memory in which it is borrowed */

    /* Only while it is borrowed */
    struct starpu_task *follower;
    char *values;
    size_t stride; /* from row to row, in values */
} gw_data;

/* Fails unless the handle can be borrowed. */
gw_status gw_data_describe(gw_handle handle, gw_data *data);

/*
 * Runs `acquired` on any thread, after the tasks that were submitted before this call. Later tasks,
 * and starpu_task_wait_for_all(), wait until the data is released.
 */
void gw_data_acquire(gw_data *data, void (*acquired)(void *context), void *context);

/* Sets the fields that hold while it is borrowed, and its size. Fails if that has changed. */
gw_status gw_data_locate(gw_data *data);

/* May run the application's callbacks. */
void gw_data_release(const gw_data *data);

/* Whether any StarPU task of this process is running, or waits only for a worker. */
bool gw_tasks_are_ready(void);

#endif
