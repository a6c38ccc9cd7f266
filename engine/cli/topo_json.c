/* A topology, for programs. Jansson passes a failure up as NULL, and frees what it was given. */
#include "cli/topo.h"

static json_t *append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *index_or_null(int index)
{
    return index >= 0 ? json_integer(index) : json_null();
}

/* Null for none, or for bytes that are not UTF-8. */
static json_t *name_or_null(const char *name)
{
    json_t *string = name[0] != '\0' ? json_string(name) : NULL;
    return string != NULL ? string : json_null();
}

static json_t *integers(const int *numbers, int count)
{
    json_t *array = json_array();
    for (int i = 0; i < count; i++)
        array = append(array, json_integer(numbers[i]));
    return array;
}

static json_t *span_json(gw_interval span)
{
    return json_pack("{si si}", "first", span.first, "count", span.count);
}

static json_t *gpu_json(const gw_machine *machine, int gpu)
{
    json_t *links = json_array();

    for (int other = 0; other < machine->gpu_count; other++)
        links = append(links, json_real(1e6 * machine->links[gpu][other]));
    return json_pack("{ss so so}", "bus", machine->gpus[gpu].bus, "near_cores",
                     span_json(machine->gpus[gpu].near), "link_bytes_per_second", links);
}

static json_t *nic_json(const gw_nic *nic)
{
    return json_pack("{so so so}", "name", name_or_null(nic->name), "near_cores",
                     span_json(nic->near), "bytes_per_second",
                     nic->megabits > 0 ? json_real(gw_nic_rate(nic)) : json_null());
}

static json_t *machine_json(const gw_machine *machine)
{
    json_t *gpus = json_array();
    json_t *nics = json_array();

    for (int gpu = 0; gpu < machine->gpu_count; gpu++)
        gpus = append(gpus, gpu_json(machine, gpu));
    for (int nic = 0; nic < machine->nic_count; nic++)
        nics = append(nics, nic_json(&machine->nics[nic]));
    return json_pack("{sb si si si so so}", "stand_in", machine->is_synthetic, "packages",
                     machine->packages.count, "numa_nodes", machine->numa_nodes.count, "cores",
                     machine->cores, "gpus", gpus, "nics", nics);
}

static json_t *host_json(const gw_topology *topology, int index)
{
    const gw_host *host = &topology->host_info[index];
    const int *start = &topology->host_start[index];

    return json_pack("{so si sf so}", "name", name_or_null(host->name), "machine",
                     (int)(host->machine - topology->machines), "link_bytes_per_second",
                     host->link_rate, "ranks",
                     integers(topology->ring + start[0], start[1] - start[0]));
}

static json_t *rank_json(const gw_topology *topology, int rank)
{
    const gw_place *place = &topology->places[rank];

    return json_pack("{si so so so sf so so}", "host", topology->host_of[rank], "package",
                     index_or_null(place->package), "numa_node", index_or_null(place->numa_node),
                     "cores", span_json(place->span), "share", place->cores, "gpu",
                     index_or_null(place->gpu), "nic", index_or_null(place->nic));
}

static json_t *append_relays(json_t *relays, const gw_topology *topology, int from)
{
    const gw_interval peers = gw_topology_linked_places(topology, from);

    for (int place = peers.first; place < peers.first + peers.count; place++) {
        const int to = topology->ring[place];
        const int relay = gw_topology_relay(topology, from, to);
        if (relay >= 0)
            relays =
                append(relays, json_pack("{si si si}", "from", from, "through", relay, "to", to));
    }
    return relays;
}

static json_t *links_json(const cli_links *links)
{
    json_t *array = json_array();

    for (const cli_link *link = links->at; link < links->at + links->count; link++)
        array = append(array, json_pack("{ss si si si so}", "transport",
                                        gw_options_choice("gpu_transport", (int)link->way), "pairs",
                                        link->pairs, "from", link->from, "to", link->to, "why",
                                        name_or_null(link->why)));
    return array;
}

json_t *cli_topo_json(const gw_topology *topology, const cli_links *links)
{
    json_t *machines = json_array();
    json_t *hosts = json_array();
    json_t *ranks = json_array();
    json_t *relays = json_array();

    for (int kind = 0; kind < topology->kinds; kind++)
        machines = append(machines, machine_json(&topology->machines[kind]));
    for (int host = 0; host < topology->hosts; host++)
        hosts = append(hosts, host_json(topology, host));
    for (int rank = 0; rank < topology->ranks; rank++) {
        ranks = append(ranks, rank_json(topology, rank));
        relays = append_relays(relays, topology, rank);
    }
    return json_pack("{so so so so so so}", "machines", machines, "hosts", hosts, "ranks", ranks,
                     "ring", integers(topology->ring, topology->ranks), "relays", relays,
                     "gpu_links", links_json(links));
}
