#include "runtime/starpu/data.h"

#include "runtime/starpu/guest.h"

#include <starpu.h>

static gw_status check_handle(gw_handle handle)
{
    if (handle == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "handle is NULL");
    const enum starpu_data_interface_id id = starpu_data_get_interface_id(handle);

    if (id != STARPU_VECTOR_INTERFACE_ID && id != STARPU_MATRIX_INTERFACE_ID)
        return gw_fail(GW_ERR_ARGUMENT, "the handle is neither a vector nor a matrix");
    if (starpu_data_get_nb_children(handle) > 0)
        return gw_fail(GW_ERR_ARGUMENT,
                       "the handle is partitioned; pass its children, or unpartition it");
    if (!starpu_data_get_sequential_consistency_flag(handle))
        return gw_fail(GW_ERR_ARGUMENT, "the handle's sequential consistency is off, so nothing "
                                        "would order the exchange among its tasks");
    return GW_OK;
}

gw_status gw_data_describe(gw_handle handle, gw_data *data)
{
    GW_TRY(check_handle(handle));

    const bool is_matrix = starpu_data_get_interface_id(handle) == STARPU_MATRIX_INTERFACE_ID;
    const size_t size =
        is_matrix ? starpu_matrix_get_elemsize(handle) : starpu_vector_get_elemsize(handle);
    const int home = starpu_data_get_home_node(handle);
    const bool is_on_host = home >= 0 && starpu_node_get_kind((unsigned)home) == STARPU_CPU_RAM;

    if (size != sizeof(float) && size != sizeof(double))
        return gw_fail(GW_ERR_ARGUMENT,
                       "the handle's elements have %zu bytes, not the 4 of f32 or the 8 of f64",
                       size);
    if (is_on_host && (uintptr_t)starpu_data_handle_to_pointer(handle, (unsigned)home) % size != 0)
        return gw_fail(GW_ERR_ARGUMENT, "the handle's elements are not aligned");
    *data = (gw_data){
        .handle = handle,
        .type = size == sizeof(float) ? GW_F32 : GW_F64,
        .rows = is_matrix ? starpu_matrix_get_ny(handle) : 1,
        .columns = is_matrix ? starpu_matrix_get_nx(handle) : starpu_vector_get_nx(handle),
        .is_matrix = is_matrix,
        .node = is_on_host ? home : STARPU_MAIN_RAM,
    };
    return GW_OK;
}

/*
 * A task follows the acquisition, which StarPU does not count among the tasks to wait for. It ends
 * only once the release has returned: a release locks the handle after it has woken the waiters,
 * and starpu_data_unpartition() holds that lock while it waits for the children's tasks.
 */
void gw_data_acquire(gw_data *data, void (*acquired)(void *context), void *context)
{
    static struct starpu_codelet reads_nothing = {
        .where = STARPU_NOWHERE, .nbuffers = 1, .modes = {STARPU_R}};
    struct starpu_task *follower = data->follower = starpu_task_create();

    follower->cl = &reads_nothing;
    follower->name = gw_task_name;
    follower->handles[0] = data->handle;
    starpu_task_end_dep_add(follower, 1);
    starpu_data_acquire_on_node_cb(data->handle, data->node, STARPU_RW, acquired, context);
    const int refused = starpu_task_submit(follower); /* never, since it needs no worker */
    (void)refused;
}

gw_status gw_data_locate(gw_data *data)
{
    void *interface = starpu_data_get_interface_on_node(data->handle, (unsigned)data->node);
    const size_t rows = data->rows;
    const size_t columns = data->columns;

    data->values = starpu_data_handle_to_pointer(data->handle, (unsigned)data->node);
    if (data->is_matrix) {
        data->rows = STARPU_MATRIX_GET_NY(interface);
        data->columns = STARPU_MATRIX_GET_NX(interface);
        data->stride = STARPU_MATRIX_GET_LD(interface);
    } else {
        data->columns = data->stride = STARPU_VECTOR_GET_NX(interface);
    }
    if (data->rows != rows || data->columns != columns)
        return gw_fail(GW_ERR_MISMATCH,
                       "a task has resized the handle from %zux%zu to %zux%zu since the call", rows,
                       columns, data->rows, data->columns);
    return GW_OK;
}

void gw_data_release(const gw_data *data)
{
    starpu_data_release_on_node(data->handle, data->node);
    starpu_task_end_dep_release(data->follower);
}

bool gw_tasks_are_ready(void)
{
    return starpu_task_nready() > 0;
}
