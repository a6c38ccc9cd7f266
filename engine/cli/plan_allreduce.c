/* gradweave plan allreduce: what an allreduce would cost, from the graph that a job would run. */
#include "base/dtype.h"
#include "cli/command.h"
#include "cli/job.h"
#include "cli/output.h"
#include "graphs/collectives/allreduce.h"
#include "graphs/compile/program.h"
#include "graphs/ir/graph.h"

#include <gradweave/check.h>
#include <gradweave/collectives.h>
#include <gradweave/topology.h>

#include <inttypes.h>
#include <stdlib.h>

enum {
    /* Lowering one rank reads the whole graph, so a large job has only some lowered. */
    LOWERED_RANKS = 8
};

typedef struct traffic {
    uint64_t messages, bytes;
} traffic;

typedef struct plan {
    size_t count;
    gw_dtype type;
    gw_options options;
    gw_topology *topology;
    gw_choice choice;
    gw_graph *graph;

    traffic total, between_hosts;
    traffic busiest; /* the most that one rank sends */
    int busiest_rank;
    size_t memory;    /* of the lowered rank that needs the most */
    size_t residuals; /* a part of that */
} plan;

static gw_status make_topology(const cli_arguments *arguments, gw_topology **topology)
{
    static const char *const flags[] = {"hosts", "link", "topology"};
    gw_text options = {0};
    size_t ranks = 0;
    gw_status status = cli_whole(arguments, "ranks", 1, GW_MAX_RANKS, &ranks);

    for (size_t i = 0; status == GW_OK && i < GW_LENGTH(flags); i++)
        status = cli_forward(arguments, flags[i], &options);
    return status == GW_OK ? gw_topology_create((int)ranks, options.chars, topology) : status;
}

static gw_status read_request(const cli_arguments *arguments, plan *p)
{
    const char *options = cli_value(arguments, "options");

    if (arguments->json && cli_given(arguments, "dot"))
        return gw_fail(GW_ERR_ARGUMENT, "give --json or --dot, not both");
    gw_status status = make_topology(arguments, &p->topology);
    if (status == GW_OK)
        status = cli_whole(arguments, "count", 0, (size_t)1 << 50, &p->count);
    if (status == GW_OK)
        status = cli_type(arguments, &p->type);
    if (status == GW_OK)
        status = gw_options_parse(&p->options, options, GW_SCOPE_ALLREDUCE);
    p->options.warmup = 0; /* The report is of the steps that follow it. */
    if (status == GW_OK)
        status = gw_allreduce_choice(p->topology, p->count, p->type, options, &p->choice);
    return status;
}

static gw_status build_and_check(plan *p)
{
    gw_allreduce_buffers buffers;
    gw_status status = gw_graph_create(p->topology->ranks, &p->graph);

    if (status == GW_OK)
        status =
            gw_build_allreduce(p->graph, p->topology, p->count, p->type, &p->options, &buffers);
    if (status == GW_OK)
        status = gw_graph_check_allreduce(p->graph, buffers.in, buffers.out);
    return status;
}

static void add_message(traffic *sum, size_t bytes)
{
    sum->messages++;
    sum->bytes += bytes;
}

static gw_status count_traffic(plan *p)
{
    const gw_graph *graph = p->graph;
    traffic *sent = gw_zeroed((size_t)graph->ranks, sizeof *sent);

    if (sent == NULL)
        return gw_fail_memory("the ranks' traffic");
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const gw_node *node = &graph->nodes.at[i];
        if (node->kind != GW_NODE_TRANSFER)
            continue;
        const gw_ref to = graph->operands.at[node->first].tile;
        const gw_ref from = graph->operands.at[node->first + 1].tile;
        const gw_tile_info tile = gw_graph_tile_info(graph, from);
        const size_t bytes = tile.count * gw_dtype_size(tile.type);

        add_message(&p->total, bytes);
        add_message(&sent[from.rank], bytes);
        if (p->topology->host_of[from.rank] != p->topology->host_of[to.rank])
            add_message(&p->between_hosts, bytes);
    }
    for (int rank = 0; rank < graph->ranks; rank++) {
        if (sent[rank].bytes > p->busiest.bytes)
            p->busiest_rank = rank;
        p->busiest.bytes = GW_MAX(p->busiest.bytes, sent[rank].bytes);
        p->busiest.messages = GW_MAX(p->busiest.messages, sent[rank].messages);
    }
    free(sent);
    return GW_OK;
}

static gw_status lower(plan *p, int rank)
{
    gw_program program;
    const gw_status status =
        gw_program_make(p->graph, rank, GW_MAX((int)p->topology->cores, 1), &program);

    if (status == GW_OK && program.state_bytes + program.scratch_bytes > p->memory) {
        p->memory = program.state_bytes + program.scratch_bytes;
        p->residuals = program.state_bytes;
    }
    gw_program_free(&program);
    return status;
}

/* The rank that sends the most tends to hold the most, so the ranks are spread out from it. */
static gw_status count_memory(plan *p)
{
    const int ranks = p->graph->ranks;
    const int lowered = GW_MIN(ranks, LOWERED_RANKS);
    gw_status status = GW_OK;

    for (int i = 0; status == GW_OK && i < lowered; i++)
        status = lower(p, (p->busiest_rank + i * (ranks - 1) / GW_MAX(lowered - 1, 1)) % ranks);
    return status;
}

static void print_traffic(const char *label, traffic t)
{
    printf("%-16s %s in %" PRIu64 " message%s\n", label, cli_bytes((double)t.bytes).chars,
           t.messages, t.messages == 1 ? "" : "s");
}

static void print_prose(const plan *p)
{
    const double bytes = (double)(p->count * gw_dtype_size(p->type));
    const double memory = (double)p->memory;

    printf("Allreduce of %zu %s (%s) by %s.\n\n", p->count, gw_dtype_name(p->type),
           cli_bytes(bytes).chars, cli_job_size(p->topology).chars);
    printf("codec            %s\n", gw_options_choice("codec", (int)p->options.codec));
    printf("algorithm        %s, in chunks of %s\n", p->choice.algo,
           cli_bytes((double)p->choice.chunk).chars);
    printf("graph            %zu nodes, checked\n", p->graph->nodes.count);
    print_traffic("all ranks send", p->total);
    print_traffic("  between hosts", p->between_hosts);
    print_traffic("  one, at most", p->busiest);
    printf("memory of a rank %s", cli_bytes(memory).chars);
    if (p->count > 0)
        printf(", %.2fx the tensor", memory / bytes);
    printf(": %s of residuals, %s of scratch\n", cli_bytes((double)p->residuals).chars,
           cli_bytes(memory - (double)p->residuals).chars);
    printf("predicted time   %s (by a model; not measured)\n",
           cli_seconds(p->choice.seconds).chars);
}

static json_t *traffic_json(traffic t)
{
    return json_pack("{sI sI}", "messages", (json_int_t)t.messages, "bytes", (json_int_t)t.bytes);
}

static json_t *plan_json(const plan *p)
{
    return json_pack(
        "{si si sI ss ss ss sI sI so so so sI sf}", "ranks", p->topology->ranks, "hosts",
        p->topology->hosts, "count", (json_int_t)p->count, "type", gw_dtype_name(p->type), "codec",
        gw_options_choice("codec", (int)p->options.codec), "algo", p->choice.algo, "chunk_bytes",
        (json_int_t)p->choice.chunk, "nodes", (json_int_t)p->graph->nodes.count, "total",
        traffic_json(p->total), "between_hosts", traffic_json(p->between_hosts), "per_rank",
        traffic_json(p->busiest), "memory_bytes", (json_int_t)p->memory, "predicted_seconds",
        p->choice.seconds);
}

static gw_status report(plan *p, bool json)
{
    gw_status status = count_traffic(p);

    if (status == GW_OK)
        status = count_memory(p);
    if (status != GW_OK)
        return status;
    if (json)
        return cli_print_json(plan_json(p));
    print_prose(p);
    return GW_OK;
}

static gw_status run(const cli_arguments *arguments)
{
    plan p = {.options = gw_options_default()};
    gw_status status = read_request(arguments, &p);

    if (status == GW_OK)
        status = build_and_check(&p);
    if (status == GW_OK && cli_speaks())
        status = cli_given(arguments, "dot") ? gw_graph_write_dot(p.graph, stdout)
                                             : report(&p, arguments->json);
    gw_graph_destroy(p.graph);
    gw_topology_destroy(p.topology);
    return status;
}

const cli_command cli_plan_allreduce = {
    .name = "plan allreduce",
    .summary = "size an allreduce without running it",
    .about = "Builds and checks the graph of an allreduce for all ranks, with no MPI job, and\n"
             "prints its messages, bytes, memory and predicted time.\n",
    .flags =
        {
            {"ranks", "P", "ranks in the job; required"},
            {"count", "N", "values in the tensor; required"},
            {"type", "TYPE", "f32, f64, f16 or bf16", "f32"},
            {"options", "TEXT", "options of the allreduce, such as \"codec=1bit\""},
            {"hosts", "N", "hosts that the ranks are spread over"},
            {"link", "RATE", "rate of a host's link, such as 10Gbit"},
            {"topology", "HOST", "a host, as an hwloc XML file or a synthetic description"},
            {"dot", NULL, "print the graph for Graphviz instead"},
        },
    .run = run,
};
