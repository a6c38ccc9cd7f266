/* gradweave topo: the model of a job's machine. */
#include "cli/topo.h"
#include "cli/command.h"
#include "cli/job.h"

static gw_status print(const gw_topology *topology, const cli_links *links,
                       const cli_arguments *arguments)
{
    if (cli_rank() != 0)
        return GW_OK;
    if (arguments->json)
        return cli_print_json(cli_topo_json(topology, links));
    cli_topo_print(topology, links);
    return GW_OK;
}

static gw_status show_planned(const cli_arguments *arguments)
{
    gw_topology *topology = NULL;
    size_t ranks = 0;
    gw_status status = cli_whole(arguments, "ranks", 1, GW_MAX_RANKS, &ranks);

    if (status == GW_OK)
        status = gw_topology_create((int)ranks, cli_value(arguments, "engine-options"), &topology);
    if (status == GW_OK)
        status = print(topology, &(cli_links){0}, arguments);
    gw_topology_destroy(topology);
    return status;
}

static gw_status show_running(const cli_arguments *arguments)
{
    gw_engine *engine = NULL;
    gw_error error = {0};

    gw_error_keep(
        &error, gw_engine_create(MPI_COMM_WORLD, cli_value(arguments, "engine-options"), &engine));
    if (engine == NULL)
        return gw_error_raise(&error);

    cli_links links = {0};
    gw_error_keep(&error, cli_links_find(engine, &links));
    if (error.status == GW_OK)
        gw_error_keep(&error, cli_agree(print(gw_engine_topology(engine), &links, arguments)));
    gw_error_keep(&error, gw_engine_destroy(engine));
    return gw_error_raise(&error);
}

static gw_status run(const cli_arguments *arguments)
{
    if (!cli_launched())
        return show_planned(arguments);
    cli_join_at(MPI_THREAD_MULTIPLE); /* as NCCL needs */
    return cli_given(arguments, "ranks") ? cli_agree(show_planned(arguments))
                                         : show_running(arguments);
}

const cli_command cli_topo = {
    .name = "topo",
    .summary = "show the machine, groups, ring, placement and routes",
    .about = "Under mpirun, shows the model that the job's ranks agree on, and the transports\n"
             "between their GPUs. With --ranks, or without mpirun, shows how a job would be\n"
             "placed on hosts like this one, or like the hwloc XML file or synthetic description\n"
             "in the `topology` option.\n",
    .flags = {{"ranks", "N", "plan a job of this many ranks", "1"},
              {"engine-options", "TEXT", "such as \"hosts=4, link=25Gbit, topology=node.xml\""}},
    .run = run,
};
