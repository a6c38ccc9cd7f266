/* The side of this layer that sees hwloc. */
#ifndef GW_TOPOLOGY_PROBE_H
#define GW_TOPOLOGY_PROBE_H

#include "topology/machine.h"

#include <hwloc.h>

/* Reads an hwloc XML file or synthetic description, or with "" the machine that we run on. */
gw_status gw_machine_read(const char *description, gw_machine *machine);

/* gw_machine_read(), which also leaves hwloc's model. Free that with hwloc_topology_destroy(). */
gw_status gw_probe_load(const char *description, gw_machine *machine, hwloc_topology_t *loaded);

/* The depth of cores, or of hardware threads where no cores are known. */
static inline int gw_probe_core_depth(hwloc_topology_t loaded)
{
    return hwloc_get_type_or_below_depth(loaded, HWLOC_OBJ_CORE);
}

/* From the first core that has one of `cpus` to the last. */
gw_interval gw_probe_span(hwloc_topology_t loaded, hwloc_const_cpuset_t cpus);

/* Fills in the machine's GPUs, their links and its NICs. */
void gw_probe_devices(hwloc_topology_t loaded, gw_machine *machine);

#endif
