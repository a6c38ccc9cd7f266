/* A topology, for people. */
#include "cli/topo.h"

#include <stdio.h>

static const char *plural(int count)
{
    return count == 1 ? "" : "s";
}

/* Such as "0-3 7 5 6". */
static void print_list(const int *numbers, int count)
{
    for (int from = 0, to = 0; from < count; from = ++to) {
        while (to + 1 < count && numbers[to + 1] == numbers[to] + 1)
            to++;
        printf("%s%d", from > 0 ? " " : "", numbers[from]);
        if (to > from)
            printf("%s%d", to > from + 1 ? "-" : " ", numbers[to]);
    }
}

/* Such as "4-7" or "4"; "-" for none. */
static gw_text span_text(gw_interval span)
{
    gw_text text = {0};

    if (span.first >= 0 && span.count > 0)
        gw_text_add(&text, "%d", span.first);
    if (text.length == 0 || span.count > 1)
        gw_text_add(&text, "-");
    if (span.count > 1)
        gw_text_add(&text, "%d", span.first + span.count - 1);
    return text;
}

static gw_text index_text(int index)
{
    return span_text((gw_interval){index, 1});
}

static void print_gpu(const gw_machine *machine, int gpu)
{
    int linked[GW_MAX_GPUS];
    int count = 0;

    for (int other = 0; other < machine->gpu_count; other++)
        if (machine->links[gpu][other] > 0)
            linked[count++] = other;
    printf("  GPU %-2d %-14s near cores %s%s", gpu, machine->gpus[gpu].bus,
           span_text(machine->gpus[gpu].near).chars, count > 0 ? ", linked to " : "");
    print_list(linked, count);
    putchar('\n');
}

static void print_machine(const gw_machine *machine, int kind)
{
    printf("\nMachine %d%s: %d package%s, %d NUMA node%s, %d core%s\n", kind,
           machine->is_synthetic ? " (a stand-in)" : "", machine->packages.count,
           plural(machine->packages.count), machine->numa_nodes.count,
           plural(machine->numa_nodes.count), machine->cores, plural(machine->cores));
    for (int gpu = 0; gpu < machine->gpu_count; gpu++)
        print_gpu(machine, gpu);
    for (int i = 0; i < machine->nic_count; i++) {
        const gw_nic *nic = &machine->nics[i];
        printf("  NIC %-2d %-14s near cores %s, %s\n", i, nic->name, span_text(nic->near).chars,
               nic->megabits > 0 ? gw_readable_rate(gw_nic_rate(nic)).chars : "rate unknown");
    }
}

static void print_hosts(const gw_topology *topology)
{
    printf("\nHost  Name              Machine  Link          Ranks in ring order\n");
    for (int i = 0; i < topology->hosts; i++) {
        const gw_host *host = &topology->host_info[i];
        const int *start = &topology->host_start[i];
        printf("%4d  %-16s  %7d  %-12s  ", i, host->name[0] != '\0' ? host->name : "-",
               (int)(host->machine - topology->machines), gw_readable_rate(host->link_rate).chars);
        print_list(topology->ring + start[0], start[1] - start[0]);
        putchar('\n');
    }
}

static void print_places(const gw_topology *topology)
{
    printf("\nRank  Host  Package  NUMA  Cores    Share  GPU  NIC\n");
    for (int rank = 0; rank < topology->ranks; rank++) {
        const gw_place *place = &topology->places[rank];
        const gw_machine *machine = topology->host_info[topology->host_of[rank]].machine;
        printf("%4d  %4d  %7s  %4s  %-7s  %5.3g  %3s  %s\n", rank, topology->host_of[rank],
               index_text(place->package).chars, index_text(place->numa_node).chars,
               span_text(place->span).chars, place->cores, index_text(place->gpu).chars,
               place->nic >= 0 ? machine->nics[place->nic].name : "-");
    }
}

/* One line for each run of destinations that share a relay. Returns whether there was any. */
static bool print_routes_from(const gw_topology *topology, int from, bool headed)
{
    const gw_interval peers = gw_topology_linked_places(topology, from);
    int last_relay = -1;

    for (int place = peers.first; place < peers.first + peers.count; place++) {
        const int to = topology->ring[place];
        const int relay = gw_topology_relay(topology, from, to);
        if (relay < 0)
            continue;
        if (!headed && last_relay < 0)
            printf("\nFrom  Through  To");
        if (relay != last_relay)
            printf("\n%4d  %7d ", from, relay);
        printf(" %d", to);
        last_relay = relay;
    }
    return last_relay >= 0;
}

static void print_links(const cli_links *links)
{
    if (links->count > 0)
        printf("\nGPU transport  Pairs  From    To  Why\n");
    for (const cli_link *link = links->at; link < links->at + links->count; link++)
        printf("%-13s  %5d  %4d  %4d  %s\n", gw_options_choice("gpu_transport", (int)link->way),
               link->pairs, link->from, link->to, link->why);
}

void cli_topo_print(const gw_topology *topology, const cli_links *links)
{
    bool relays = false;

    printf("%d rank%s on %d host%s. Slowest link: %s. Smallest share of cores: %.3g.\n",
           topology->ranks, plural(topology->ranks), topology->hosts, plural(topology->hosts),
           gw_readable_rate(topology->link_rate).chars, topology->cores);
    for (int kind = 0; kind < topology->kinds; kind++)
        print_machine(&topology->machines[kind], kind);
    print_hosts(topology);
    print_places(topology);
    for (int rank = 0; rank < topology->ranks; rank++)
        relays |= print_routes_from(topology, rank, relays);
    puts(relays ? "\nEvery other route is direct." : "\nEvery route is direct.");
    print_links(links);
}
