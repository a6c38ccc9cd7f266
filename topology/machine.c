/* A host's cores, packages and NUMA nodes. */
#include "topology/probe.h"

#include "base/array.h"

#include <string.h>

gw_interval gw_span_part(gw_interval span, int part, int parts)
{
    const int32_t from = (int32_t)((int64_t)span.count * part / parts);
    const int32_t to = (int32_t)((int64_t)span.count * (part + 1) / parts);
    return (gw_interval){span.first + from, GW_MAX(to - from, 1)};
}

int gw_domain_of(const gw_domains *domains, gw_interval span)
{
    for (int i = 0; i < domains->count; i++) {
        const gw_interval domain = domains->at[i];
        if (domain.first <= span.first && span.first + span.count <= domain.first + domain.count)
            return i;
    }
    return -1;
}

gw_interval gw_probe_span(hwloc_topology_t loaded, hwloc_const_cpuset_t cpus)
{
    gw_interval span = {0, 0};

    for (hwloc_obj_t core = hwloc_get_obj_by_depth(loaded, gw_probe_core_depth(loaded), 0);
         core != NULL; core = core->next_cousin) {
        if (!hwloc_bitmap_intersects(core->cpuset, cpus))
            continue;
        if (span.count == 0)
            span.first = (int32_t)core->logical_index;
        span.count = (int32_t)core->logical_index - span.first + 1;
    }
    return span;
}

static void find_domains(hwloc_topology_t loaded, hwloc_obj_type_t type, gw_domains *domains)
{
    for (hwloc_obj_t object = hwloc_get_obj_by_type(loaded, type, 0);
         object != NULL && domains->count < GW_MAX_DOMAINS; object = object->next_cousin)
        domains->at[domains->count++] = gw_probe_span(loaded, object->cpuset);
}

void gw_probe_machine(hwloc_topology_t loaded, bool stands_in, gw_machine *machine)
{
    memset(machine, 0, sizeof *machine);
    machine->stands_in = stands_in;
    machine->cores = (int32_t)hwloc_get_nbobjs_by_depth(loaded, gw_probe_core_depth(loaded));
    find_domains(loaded, HWLOC_OBJ_PACKAGE, &machine->packages);
    find_domains(loaded, HWLOC_OBJ_NUMANODE, &machine->numa_nodes);
    gw_probe_devices(loaded, machine);
}

gw_status gw_machine_read(const char *description, gw_machine *machine)
{
    hwloc_topology_t loaded;
    const gw_status status = gw_probe_load(description, &loaded);
    if (status != GW_OK)
        return status;

    gw_probe_machine(loaded, description[0] != '\0' || !hwloc_topology_is_thissystem(loaded),
                     machine);
    hwloc_topology_destroy(loaded);
    return GW_OK;
}
