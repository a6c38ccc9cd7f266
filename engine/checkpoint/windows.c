#include "checkpoint/windows.h"

#include "graphs/ir/graph.h"

#include <stdlib.h>
#include <string.h>

enum {
    ALL_WINDOWS = 32 << 20, /* on rank 0, unless that would make each smaller than the least */
    LEAST_WINDOW = 16 << 10,
    MOST_WINDOW = 1 << 20
};

/* A plan that moves each rank's `bytes` at `memory` to its place in rank 0's, or back. */
static gw_status open_plan(gw_comm *comm, gw_status status, double timeout, void *memory,
                           size_t bytes, bool up, gw_plan **plan)
{
    gw_options options = gw_options_default();
    gw_graph *graph = NULL;

    if (status == GW_OK)
        status = gw_graph_create_for(comm->size, comm->rank, &graph);
    const gw_buffer own = gw_graph_buffer(graph, "window", GW_CALLER, bytes, GW_BYTE, 0);
    const gw_buffer all =
        gw_graph_buffer(graph, "windows", GW_CALLER, (size_t)comm->size * bytes, GW_BYTE, bytes);
    for (int rank = 1; rank < comm->size; rank++) {
        const gw_ref far = gw_tile(own, rank, 0);
        const gw_ref near = gw_tile(all, 0, rank);
        gw_graph_transfer(graph, up ? near : far, up ? far : near);
    }
    if (status == GW_OK)
        status = gw_graph_status(graph);

    options.timeout = timeout;
    status = gw_plan_open(comm, status, graph, "a checkpoint", &options, NULL, NULL, plan);
    gw_graph_destroy(graph);
    return status == GW_OK ? gw_plan_bind(*plan, comm->rank == 0 ? all : own, memory) : status;
}

gw_status gw_windows_open(gw_windows *w, gw_comm *comm, double timeout, bool writing,
                          uint64_t file_bytes)
{
    const size_t share = GW_MAX(ALL_WINDOWS / (size_t)comm->size, LEAST_WINDOW);
    const size_t capacity = GW_MIN(file_bytes, GW_MIN(share, MOST_WINDOW));
    const size_t held = comm->rank == 0 ? (size_t)comm->size : 1;

    *w = (gw_windows){comm, writing, capacity, gw_zeroed(held, sizeof *w->extents),
                      gw_zeroed(held, capacity)};
    gw_status status =
        w->extents != NULL && w->data != NULL ? GW_OK : gw_fail_memory("a checkpoint's windows");
    status =
        open_plan(comm, status, timeout, w->extents, sizeof *w->extents, true, &w->move_extents);
    if (status == GW_OK)
        status = open_plan(comm, status, timeout, w->data, capacity, writing, &w->move_data);
    return status;
}

void gw_windows_close(gw_windows *w)
{
    if (w->comm == NULL)
        return;
    gw_plan_free(w->move_extents);
    gw_plan_free(w->move_data);
    gw_comm_dispose(w->comm, w->extents);
    gw_comm_dispose(w->comm, w->data);
}

size_t gw_windows_queue(gw_windows *w, uint64_t offset, void *data, size_t bytes)
{
    gw_extents *e = w->extents;
    const size_t taken = GW_MIN(bytes, w->capacity - e->bytes);
    const size_t last = e->count - 1;
    const bool continues =
        e->count > 0 && e->at[last].offset + e->at[last].bytes == offset &&
        (w->writing || (char *)w->destinations[last] + e->at[last].bytes == data);

    if (taken == 0 || (!continues && e->count == GW_WINDOW_EXTENTS))
        return 0;
    if (!continues) {
        w->destinations[e->count] = data;
        e->at[e->count++] = (struct gw_file_extent){offset, 0};
    }
    if (w->writing)
        memcpy(w->data + e->bytes, data, taken);
    e->at[e->count - 1].bytes += taken;
    e->bytes += taken;
    return taken;
}

static gw_status serve(const gw_windows *w, gw_file *file)
{
    gw_status status = GW_OK;

    for (int rank = 0; rank < w->comm->size; rank++) {
        const gw_extents *e = &w->extents[rank];
        char *data = w->data + (size_t)rank * w->capacity;
        for (size_t i = 0; status == GW_OK && i < e->count; data += e->at[i++].bytes)
            status = w->writing ? gw_file_write(file, e->at[i].offset, data, e->at[i].bytes)
                                : gw_file_read(file, e->at[i].offset, data, e->at[i].bytes);
    }
    return status;
}

gw_status gw_windows_move(gw_windows *w, gw_file *file)
{
    gw_extents *e = w->extents;
    gw_error error = {0};

    gw_error_keep(&error, gw_plan_run(w->move_extents));
    if (w->writing)
        gw_error_keep(&error, gw_plan_run(w->move_data));
    if (error.status == GW_OK && w->comm->rank == 0)
        gw_error_keep(&error, serve(w, file));
    /* Even after a failed read, which the others learn of only at the next negotiation. */
    if (!w->writing)
        gw_error_keep(&error, gw_plan_run(w->move_data));

    const char *data = w->data;
    for (size_t i = 0; !w->writing && i < e->count; data += e->at[i++].bytes)
        memcpy(w->destinations[i], data, e->at[i].bytes);
    e->count = e->bytes = 0;
    return gw_error_raise(&error);
}
