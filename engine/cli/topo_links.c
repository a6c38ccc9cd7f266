/* The transports that a running job's GPUs get, by kind of link. */
#include "cli/job.h"
#include "cli/topo.h"
#include "collectives/engine.h"
#include "runtime/cuda/links.h"

#include <gradweave/cuda.h>

#include <stdio.h>
#include <string.h>

static void count_link(cli_links *links, const cli_link *link)
{
    int i = 0;

    while (i < links->count &&
           (links->at[i].way != link->way || strcmp(links->at[i].why, link->why) != 0))
        i++;
    if (i < links->count)
        links->at[i].pairs += link->pairs;
    else if (links->count < CLI_MOST_LINKS)
        links->at[links->count++] = *link;
}

static void merge_links(void *earlier, void *later, int *count, MPI_Datatype *type)
{
    (void)count, (void)type;
    const cli_links more = *(cli_links *)later;

    *(cli_links *)later = *(cli_links *)earlier;
    for (int i = 0; i < more.count; i++)
        count_link(later, &more.at[i]);
}

static void gather(const cli_links *own, cli_links *all)
{
    MPI_Datatype type;
    MPI_Op merge;

    MPI_Type_contiguous(sizeof *own, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(merge_links, false, &merge);
    MPI_Reduce(own, all, 1, type, merge, 0, MPI_COMM_WORLD);
    MPI_Op_free(&merge);
    MPI_Type_free(&type);
}

/* The GPU that the topology gives the rank, or else the visible ones in turn. */
static gw_status take_gpu(const gw_comm *comm, gw_device **device)
{
    const gw_topology *t = comm->topology;
    const int host = t->host_of[comm->rank];
    const int wanted = t->places[comm->rank].gpu;
    const int visible = gw_cuda.count != NULL ? gw_cuda.count() : 0;

    for (int gpu = 0; gpu < visible && wanted >= 0; gpu++)
        if (gw_cuda.is_at(gpu, t->host_info[host].machine->gpus[wanted].bus))
            return gw_device_get(gpu, device);
    /* Hosts that the `hosts` option has made up share their GPUs. */
    const int turn = t->host_info[host].name[0] != '\0'
                         ? t->ring_index[comm->rank] - t->host_start[host]
                         : comm->rank;
    return visible > 0 ? gw_device_get(turn % visible, device) : GW_OK;
}

gw_status cli_links_find(const gw_engine *engine, cli_links *links)
{
    gw_comm *comm = engine->comm;
    gw_device *device = NULL;
    cli_links own = {0};
    gw_status status = take_gpu(comm, &device);

    gw_cuda_set_stream(device != NULL ? device->utility : NULL);
    status = gw_agree_on_links(comm, status, device, comm->timeout, &(bool){false});
    gw_cuda_set_stream(NULL);
    GW_TRY(status);
    for (int peer = 0; device != NULL && peer < comm->size; peer++) {
        gw_text why = {0};
        if (peer == comm->rank)
            continue;
        cli_link link = {gw_link_explain(comm, peer, &why), 1, comm->rank, peer};
        snprintf(link.why, sizeof link.why, "%.*s", (int)sizeof link.why - 1, why.chars);
        count_link(&own, &link);
    }
    gather(&own, links);
    return GW_OK;
}
