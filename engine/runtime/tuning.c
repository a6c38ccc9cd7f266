#include "runtime/tuning.h"

#include "comm/negotiation.h"
#include "topology/topology.h"

/*
 * Estimates: a chunk costs the host some tens of microseconds in launches and fences. That is a
 * small part of the time that 4 MiB take over PCIe, or that 16 MiB take to be coded and sent.
 */
enum {
    RAW_CHUNK = 4 << 20,
    CODED_CHUNK = 16 << 20,
    LEAST_TABLE_CHUNK = 32 << 10
};

bool gw_has_direct_paths(const gw_comm *comm, const gw_device *device)
{
    const gw_topology *topology = comm->topology;
    const gw_machine *machine = topology->host_info[topology->host_of[comm->rank]].machine;
    const int gpu = topology->places[comm->rank].gpu;

    return device != NULL && gpu >= 0 && comm->transport->ops->takes_gpu_memory() &&
           (machine->is_synthetic || gw_cuda.is_at(device->ordinal, machine->gpus[gpu].bus));
}

gw_status gw_agree_on_links(gw_comm *comm, gw_status status, const gw_device *device,
                            double timeout, bool *linked)
{
    const gw_signature signature = gw_signature_make("the choice of routes between GPUs", NULL);
    uint64_t any_indirect = !gw_has_direct_paths(comm, device);

    status = gw_negotiate(comm, status, &signature, timeout, &any_indirect);
    *linked = !any_indirect;
    return status;
}

void gw_tune_for_gpus(gw_options *options, bool linked)
{
    if (options->relay != GW_RELAY_OFF)
        options->relay = linked ? GW_RELAY_ON : GW_RELAY_OFF;
    /* A sparsifier selects within each chunk, so its results would change. */
    if (options->chunk == 0 && gw_codec_scheme(options) == GW_RECODED)
        options->chunk = options->codec == GW_CODEC_NONE ? RAW_CHUNK : CODED_CHUNK;
}

void gw_tune_table_for_gpus(gw_options *options, int ranks)
{
    if (options->chunk == 0)
        options->chunk = (size_t)GW_MAX(RAW_CHUNK / ranks, LEAST_TABLE_CHUNK);
}
