/* gradweave plan allreduce: what an allreduce would cost, from the graph that a job would run. */
#include "base/dtype.h"
#include "cli/command.h"
#include "cli/job.h"
#include "cli/output.h"
#include "codelets/codecs/codec.h"
#include "graphs/collectives/collective.h"
#include "graphs/compile/program.h"
#include "graphs/ir/graph.h"

#include <gradweave/check.h>
#include <gradweave/topology.h>

#include <math.h>
#include <stdlib.h>

enum {
    /* Up to so many chunks times ranks, all ranks are built and checked, in under 500 MB. */
    CHECKED_SIZE = 1 << 18,
    /* Above it, so many ranks are built, or fewer if their chunks would pass SAMPLE_SIZE. */
    SAMPLED_RANKS = 32,
    SAMPLE_SIZE = 1 << 21,
    /* Compiling one rank reads the whole graph, so of a checked graph only some are compiled. */
    COMPILED_RANKS = 8
};

typedef struct traffic {
    double messages, bytes;
} traffic;

typedef struct plan {
    gw_collective allreduce;
    gw_options options;
    gw_topology *topology;
    gw_method method;
    gw_graph *graph; /* the last that was built */
    gw_collective_buffers buffers;
    int sampled; /* ranks; 0 if all are built and checked */

    double nodes;
    traffic total, between_hosts;
    traffic busiest; /* the most that one rank sends */
    int busiest_rank;
    size_t memory;    /* of the compiled rank that needs the most */
    size_t residuals; /* a part of that */
} plan;

static gw_status make_topology(const cli_arguments *arguments, gw_topology **topology)
{
    static const char *const flags[] = {"hosts", "link", "topology"};
    gw_text options = {0};
    size_t ranks = 0;

    GW_TRY(cli_whole(arguments, "ranks", 1, GW_MAX_RANKS, &ranks));
    for (size_t i = 0; i < GW_LENGTH(flags); i++)
        GW_TRY(cli_forward(arguments, flags[i], &options));
    return gw_topology_create((int)ranks, options.chars, topology);
}

static gw_status read_request(const cli_arguments *arguments, plan *p)
{
    const char *options = cli_value(arguments, "options");

    if (arguments->json && cli_given(arguments, "dot"))
        return gw_fail(GW_ERR_ARGUMENT, "give --json or --dot, not both");
    GW_TRY(make_topology(arguments, &p->topology));
    GW_TRY(cli_whole(arguments, "count", 0, (size_t)1 << 50, &p->allreduce.count));
    GW_TRY(cli_type(arguments, &p->allreduce.type));
    GW_TRY(gw_options_parse(&p->options, options, GW_SCOPE_ALLREDUCE));
    GW_TRY(gw_method_choose(p->topology, &p->allreduce, &p->options, &p->method));
    p->options.warmup = 0; /* The report is of the steps that follow it. */
    p->options.algo = p->method.algo;
    p->options.chunk = p->method.chunk;
    return GW_OK;
}

/* Builds the part of one rank, or of GW_ALL_RANKS. */
static gw_status build(plan *p, int rank)
{
    gw_graph_destroy(p->graph);
    GW_TRY(gw_graph_create_for(p->topology->ranks, rank, &p->graph));
    return gw_build_collective(p->graph, p->topology, &p->allreduce, &p->options, &p->buffers);
}

static void add_messages(traffic *sum, double messages, size_t bytes)
{
    sum->messages += messages;
    sum->bytes += messages * (double)bytes;
}

/*
 * Adds the graph's nodes and traffic, `weight` times. In a part, a message and the kernel that adds
 * it count at the end that is farther from their tree's root. Every rank but the root is that end
 * equally often, so the totals hardly depend on whether a sample has met the roots.
 */
static gw_status count_traffic(plan *p, double weight)
{
    const gw_graph *graph = p->graph;
    traffic *sent = gw_zeroed((size_t)graph->ranks, sizeof *sent);

    if (sent == NULL)
        return gw_fail_memory("the ranks' traffic");
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const gw_node *node = &graph->nodes.at[i];
        if (node->kind != GW_NODE_TRANSFER) {
            p->nodes += weight;
            continue;
        }
        const gw_ref to = graph->operands.at[node->first].tile;
        const gw_ref from = graph->operands.at[node->first + 1].tile;
        const bool sends = from.buffer != 0;
        const bool receives = to.buffer != 0;
        const bool goes_down = node->argument < 0;
        const double messages = weight * (goes_down ? receives : sends);
        const gw_tile_info tile = gw_graph_tile_info(graph, sends ? from : to);
        const size_t bytes = tile.count * gw_dtype_size(tile.type);

        p->nodes += messages + (goes_down ? 0 : weight * (sends - receives));
        add_messages(&p->total, messages, bytes);
        add_messages(&sent[from.rank], sends, bytes);
        if (p->topology->host_of[from.rank] != p->topology->host_of[to.rank])
            add_messages(&p->between_hosts, messages, bytes);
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

static gw_status count_memory(plan *p, int rank)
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

static gw_status check_all(plan *p)
{
    const int ranks = p->topology->ranks;
    const int compiled = GW_MIN(ranks, COMPILED_RANKS);

    GW_TRY(build(p, GW_ALL_RANKS));
    GW_TRY(gw_graph_check_allreduce(p->graph, p->buffers.in, p->buffers.out));
    GW_TRY(count_traffic(p, 1));
    /* The rank that sends the most tends to hold the most, so the ranks are spread out from it. */
    for (int i = 0; i < compiled; i++)
        GW_TRY(
            count_memory(p, (p->busiest_rank + i * (ranks - 1) / GW_MAX(compiled - 1, 1)) % ranks));
    return GW_OK;
}

/* The sample starts at the first stripe's root, and moves through the places in a host too. */
static gw_status sample(plan *p)
{
    const int ranks = p->topology->ranks;

    for (int i = 0; i < p->sampled; i++) {
        const int place = i * ranks / p->sampled + i % (ranks / p->sampled);
        const int rank = p->method.algo == GW_ALGO_STRIPED ? place : p->topology->ring[place];
        GW_TRY(build(p, rank));
        GW_TRY(count_traffic(p, (double)ranks / p->sampled));
        GW_TRY(count_memory(p, rank));
    }
    return GW_OK;
}

static gw_status measure(plan *p)
{
    const size_t ranks = (size_t)p->topology->ranks;

    GW_TRY(build(p, 0));

    /* A rank that gathers every rank's code has as much to do as with so many times the chunks. */
    const bool gathers =
        gw_codec_scheme(&p->options) == GW_GATHERED || p->method.algo == GW_ALGO_ONESHOT;
    const size_t chunks = (size_t)gw_graph_tiles(p->graph, p->buffers.in) * (gathers ? ranks : 1);
    if (chunks * ranks <= CHECKED_SIZE)
        return check_all(p);
    p->sampled = (int)GW_MIN(GW_MIN(ranks, SAMPLED_RANKS), gw_divide_up(SAMPLE_SIZE, chunks));
    return sample(p);
}

static void print_traffic(const char *label, traffic t)
{
    printf("%-16s %s in %.0f message%s\n", label, gw_readable_bytes(t.bytes).chars, t.messages,
           t.messages == 1 ? "" : "s");
}

static void print_prose(const plan *p)
{
    const double bytes = (double)(p->allreduce.count * gw_dtype_size(p->allreduce.type));
    const double memory = (double)p->memory;

    printf("Allreduce of %zu %s (%s) by %s.\n\n", p->allreduce.count,
           gw_dtype_name(p->allreduce.type), gw_readable_bytes(bytes).chars,
           cli_job_size(p->topology).chars);
    printf("codec            %s\n", gw_options_choice("codec", (int)p->options.codec));
    printf("algorithm        %s, in chunks of %s\n", gw_options_choice("algo", (int)p->method.algo),
           gw_readable_bytes((double)p->method.chunk).chars);
    if (p->sampled == 0)
        printf("graph            %.0f nodes, checked\n", p->nodes);
    else
        printf("graph            about %.0f nodes: too large to check, so these figures are\n"
               "                 estimated from a sample of %d ranks\n",
               p->nodes, p->sampled);
    print_traffic("all ranks send", p->total);
    print_traffic("  between hosts", p->between_hosts);
    print_traffic("  one, at most", p->busiest);
    printf("memory of a rank %s", gw_readable_bytes(memory).chars);
    if (p->allreduce.count > 0)
        printf(", %.2fx the tensor", memory / bytes);
    printf(": %s of residuals, %s of scratch\n", gw_readable_bytes((double)p->residuals).chars,
           gw_readable_bytes(memory - (double)p->residuals).chars);
    printf("predicted time   %s (by a model; not measured)\n",
           gw_readable_seconds(p->method.seconds).chars);
}

static json_t *traffic_json(traffic t)
{
    return json_pack("{sI sI}", "messages", llround(t.messages), "bytes", llround(t.bytes));
}

static json_t *plan_json(const plan *p)
{
    return json_pack("{si si sI ss ss ss sI sI sb si so so so sI sf}", "ranks", p->topology->ranks,
                     "hosts", p->topology->hosts, "count", (json_int_t)p->allreduce.count, "type",
                     gw_dtype_name(p->allreduce.type), "codec",
                     gw_options_choice("codec", (int)p->options.codec), "algo",
                     gw_options_choice("algo", (int)p->method.algo), "chunk_bytes",
                     (json_int_t)p->method.chunk, "nodes", llround(p->nodes), "checked",
                     p->sampled == 0, "sampled_ranks", p->sampled, "total", traffic_json(p->total),
                     "between_hosts", traffic_json(p->between_hosts), "per_rank",
                     traffic_json(p->busiest), "memory_bytes", (json_int_t)p->memory,
                     "predicted_seconds", p->method.seconds);
}

static gw_status draw(plan *p)
{
    GW_TRY(build(p, GW_ALL_RANKS));
    GW_TRY(gw_graph_check_allreduce(p->graph, p->buffers.in, p->buffers.out));
    return cli_speaks() ? gw_graph_write_dot(p->graph, stdout) : GW_OK;
}

static gw_status report(plan *p, bool json)
{
    GW_TRY(measure(p));
    if (!cli_speaks())
        return GW_OK;
    if (json)
        return cli_print_json(plan_json(p));
    print_prose(p);
    return GW_OK;
}

static gw_status run(const cli_arguments *arguments)
{
    plan p = {.allreduce.kind = GW_ALLREDUCE, .options = gw_options_default()};
    gw_status status = read_request(arguments, &p);

    if (status == GW_OK)
        status = cli_given(arguments, "dot") ? draw(&p) : report(&p, arguments->json);
    gw_graph_destroy(p.graph);
    gw_topology_destroy(p.topology);
    return status;
}

const cli_command cli_plan_allreduce = {
    .name = "plan allreduce",
    .summary = "size an allreduce without running it",
    .about = "Builds and checks the graph of an allreduce for all ranks, with no MPI job, and\n"
             "prints its messages, bytes, memory and predicted time. Above 262144 chunks\n"
             "times ranks, it estimates them from a sample of the ranks, and says so.\n",
    .flags =
        {
            {"ranks", "P", "ranks in the job; required"},
            {"count", "N", "values in the tensor; required"},
            {"type", "TYPE", "f32, f64, f16, bf16, i8, u8, i32, u32, i64 or u64", "f32"},
            {"options", "TEXT", "options of the allreduce, such as \"codec=1bit\""},
            {"hosts", "N", "hosts that the ranks are spread over"},
            {"link", "RATE", "rate of a host's link, such as 10Gbit"},
            {"topology", "HOST", "a host, as an hwloc XML file or a synthetic description"},
            {"dot", NULL, "print the graph for Graphviz instead"},
        },
    .run = run,
};
