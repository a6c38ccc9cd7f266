#include "runtime/cuda/links.h"

#include "comm/negotiation.h"
#include "topology/topology.h"

bool gw_link_is_direct(const gw_comm *comm, const gw_device *device, int peer)
{
    (void)peer;
    return device != NULL && !comm->stages_gpu_memory && comm->transport->ops->takes_gpu_memory();
}

bool gw_has_direct_paths(const gw_comm *comm, const gw_device *device)
{
    const gw_topology *topology = comm->topology;
    const gw_machine *machine = topology->host_info[topology->host_of[comm->rank]].machine;
    const int gpu = topology->places[comm->rank].gpu;

    return gpu >= 0 && gw_link_is_direct(comm, device, comm->rank) &&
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
