/* gw_graph_write_dot(): a box for each rank, in which its jobs stand below those they wait for. */
#include "base/dtype.h"
#include "base/text.h"
#include "graphs/ir/tile_ids.h"

#include <gradweave/check.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* How many jobs to search for a path that makes an arrow needless. It keeps drawing linear. */
enum {
    SEARCH_LIMIT = 64
};

static const char *const PREAMBLE =
    "digraph gradweave {\n"
    "  graph [fontname=\"Helvetica-Bold\", fontsize=14, fontcolor=\"#334155\", newrank=true,\n"
    "         nodesep=0.35, ranksep=0.25, pad=0.15];\n"
    "  node [fontname=\"Helvetica\", fontsize=11, fontcolor=\"#0f172a\", shape=box,\n"
    "        style=\"rounded,filled\", color=\"#94a3b8\", height=0.3, margin=\"0.14,0.06\"];\n"
    "  edge [color=\"#64748b\", arrowsize=0.7];\n";

#define WIRE "\"#c2410c\""

static const char *const fills[] = {
    [GW_ROLE_USER] = "#ede9fe",       [GW_ROLE_COPY] = "#ffffff",    [GW_ROLE_REDUCE] = "#fef3c7",
    [GW_ROLE_DIVIDE] = "#fef3c7",     [GW_ROLE_ENCODE] = "#dbeafe",  [GW_ROLE_DECODE] = "#dcfce7",
    [GW_ROLE_ACCUMULATE] = "#fef3c7", [GW_ROLE_CONVERT] = "#ffffff", [GW_ROLE_MERGE] = "#fef3c7",
    [GW_ROLE_MOMENTUM] = "#fef3c7",   [GW_ROLE_AUDIT] = "#ffffff",
};

/* A node, or one end of a transfer. Jobs are numbered from 1, in the order of their nodes. */
typedef struct job {
    const gw_node *node;
    size_t first, count; /* of its operands in the graph */
    size_t first_cause;  /* the next job's first ends them */
    uint32_t next_on_rank;
    uint32_t reached_from; /* the latest job that is known to come after it */
} job;

typedef struct reading {
    uint32_t job;
    size_t earlier_plus_one;
} reading;

typedef struct history {
    uint32_t writer;
    size_t reading_plus_one; /* the latest since that write */
} history;

typedef struct drawing {
    const gw_graph *graph;
    FILE *file;
    const uint32_t *tile_ids; /* by operand */
    history *histories;       /* by tile id */
    reading *readings;        /* by operand */
    job *jobs;
    uint32_t job_count;
    uint32_t *first_jobs;      /* by rank */
    GW_ARRAY(uint32_t) causes; /* the jobs from which arrows come */
    bool out_of_memory;
} drawing;

static const gw_operand *operands_of(const drawing *d, const job *j)
{
    return &d->graph->operands.at[j->first];
}

static void list_jobs(drawing *d)
{
    for (size_t n = 0; n < d->graph->nodes.count; n++) {
        const gw_node *node = &d->graph->nodes.at[n];
        const bool is_transfer = node->kind == GW_NODE_TRANSFER;
        if (is_transfer)
            d->jobs[++d->job_count] = (job){node, node->first + 1, 1};
        d->jobs[++d->job_count] = (job){node, node->first, is_transfer ? 1 : node->count};
    }
    for (uint32_t n = d->job_count; n > 0; n--) {
        uint32_t *first = &d->first_jobs[operands_of(d, &d->jobs[n])->tile.rank];
        d->jobs[n].next_on_rank = *first;
        *first = n;
    }
}

/* Labels are HTML, in which Graphviz refuses an empty element and still reads backslashes. */
static void put_name(FILE *file, const char *name)
{
    char valid[4 * GW_NAME_SIZE];

    gw_text_to_utf8(*name != '\0' ? name : " ", valid);
    for (const unsigned char *c = (const unsigned char *)valid; *c != '\0'; c++) {
        if (*c == '\\')
            fputs("\\\\", file);
        else if (strchr("<>&\"[]", *c) != NULL)
            fprintf(file, "&#%d;", *c);
        else
            fputc(*c < ' ' ? ' ' : *c, file);
    }
}

static void put_tile(const drawing *d, gw_ref ref)
{
    if (ref.buffer == GW_TEMPORARIES) {
        fprintf(d->file, "t%d", ref.tile);
    } else {
        put_name(d->file, d->graph->buffers.at[ref.buffer - 1].name);
        fprintf(d->file, "[%d]", ref.tile);
    }
}

/* Lists the job's tiles that have this access, after `before`. Returns whether there are any. */
static bool put_tiles(const drawing *d, const job *j, gw_access access, const char *before)
{
    bool any = false;

    for (size_t i = 0; i < j->count; i++) {
        if (operands_of(d, j)[i].access != access)
            continue;
        fputs(any ? ", " : before, d->file);
        put_tile(d, operands_of(d, j)[i].tile);
        any = true;
    }
    return any;
}

static void put_title(const drawing *d, const job *j)
{
    const gw_role role = gw_graph_role(d->graph, j->node);
    gw_text detail = {0};

    if (role == GW_ROLE_DIVIDE)
        gw_text_add(&detail, " by %g", gw_graph_kernel_of(d->graph, j->node)->divisor);
    else if (role == GW_ROLE_REDUCE)
        gw_text_add(&detail, " %s", gw_op_name(gw_graph_kernel_of(d->graph, j->node)->op));
    else if (role == GW_ROLE_ENCODE)
        gw_text_add(&detail, " %s",
                    gw_options_choice("codec", gw_graph_kernel_of(d->graph, j->node)->codec.id));

    fprintf(d->file, "<font color=\"#64748b\">%u</font> <b>", j->node->number);
    if (j->node->kind == GW_NODE_TRANSFER)
        fputs(j->first == j->node->first ? "receive" : "send", d->file);
    else
        put_name(d->file, gw_graph_node_name(d->graph, j->node));
    fprintf(d->file, "%s</b>", detail.chars);
}

static void put_job(const drawing *d, uint32_t number)
{
    const job *j = &d->jobs[number];

    fprintf(d->file, "    j%u [label=<", number);
    put_title(d, j);
    if (j->node->kind == GW_NODE_TRANSFER) {
        const gw_tile_info tile = gw_graph_tile_info(d->graph, operands_of(d, j)->tile);
        put_tiles(d, j, operands_of(d, j)->access, "<br/>");
        fprintf(d->file, ", %s%zu bytes>, fillcolor=\"#ffedd5\", color=" WIRE "];\n",
                tile.variable ? "up to " : "", tile.count * gw_dtype_size(tile.type));
        return;
    }
    const bool reads = put_tiles(d, j, GW_READ, "<br/>");
    put_tiles(d, j, GW_WRITE, reads ? " &rarr; " : "<br/>&rarr; ");
    put_tiles(d, j, GW_UPDATE, "<br/>updates ");
    fprintf(d->file, ">, fillcolor=\"%s\"%s];\n", fills[gw_graph_role(d->graph, j->node)],
            j->node->kind == GW_NODE_PORT ? ", style=\"filled,bold\"" : "");
}

static void put_ranks(const drawing *d)
{
    for (int rank = 0; rank < d->graph->ranks && !ferror(d->file); rank++) {
        fprintf(d->file,
                "  subgraph cluster_%d {\n    label=\"rank %d\"; style=\"rounded,filled\"; "
                "color=\"#cbd5e1\"; fillcolor=\"#f8fafc\"; margin=14;\n",
                rank, rank);
        for (uint32_t n = d->first_jobs[rank]; n != 0; n = d->jobs[n].next_on_rank)
            put_job(d, n);
        fputs("  }\n", d->file);
    }
}

/* Marks the nearest jobs that lead to `to` through its arrows from `first_cause` on. */
static void mark_paths(drawing *d, uint32_t to, size_t first_cause)
{
    uint32_t found[SEARCH_LIMIT];
    size_t count = 0;
    size_t stop = d->causes.count;

    for (size_t visited = 0;; visited++) {
        for (size_t i = first_cause; i < stop && i < first_cause + SEARCH_LIMIT; i++) {
            const uint32_t cause = d->causes.at[i];
            if (count < SEARCH_LIMIT && (visited == 0 || d->jobs[cause].reached_from != to))
                found[count++] = cause;
            d->jobs[cause].reached_from = to;
        }
        if (visited == count)
            return;
        first_cause = d->jobs[found[visited]].first_cause;
        stop = d->jobs[found[visited] + 1].first_cause;
    }
}

static void put_arrow(drawing *d, uint32_t from, uint32_t to, const char *attributes)
{
    if (from == 0 || d->jobs[from].reached_from == to)
        return;
    d->jobs[from].reached_from = to;
    fprintf(d->file, "  j%u -> j%u%s;\n", from, to, attributes);
    d->out_of_memory |= !gw_array_push(&d->causes, from);
}

static history *history_of(const drawing *d, size_t operand)
{
    return &d->histories[d->tile_ids[operand]];
}

/* Arrows that carry values: from the send, or from the writers of what the job reads. */
static void put_flows(drawing *d, uint32_t to)
{
    const job *j = &d->jobs[to];

    if (j->node == j[-1].node)
        put_arrow(d, to - 1, to, " [color=" WIRE ", penwidth=1.6, minlen=2]");
    for (size_t i = j->first; i < j->first + j->count; i++)
        if (d->graph->operands.at[i].access & GW_READ)
            put_arrow(d, history_of(d, i)->writer, to, " [weight=4]");
}

/* A dashed arrow only orders two jobs, so it is left out where a path already does. */
static void put_order(drawing *d, uint32_t from, uint32_t to)
{
    const size_t before = d->causes.count;

    put_arrow(d, from, to, " [style=dashed]");
    mark_paths(d, to, before);
}

/* A write waits for the tile's readers, and for its last writer. */
static void put_orders(drawing *d, uint32_t to)
{
    const job *j = &d->jobs[to];

    mark_paths(d, to, j->first_cause);
    for (size_t i = j->first; i < j->first + j->count; i++) {
        if (!(d->graph->operands.at[i].access & GW_WRITE))
            continue;
        const history *past = history_of(d, i);
        for (size_t r = past->reading_plus_one; r != 0; r = d->readings[r - 1].earlier_plus_one)
            put_order(d, d->readings[r - 1].job, to);
        put_order(d, past->writer, to);
    }
}

static void record(drawing *d, uint32_t number)
{
    const job *j = &d->jobs[number];

    for (size_t i = j->first; i < j->first + j->count; i++) {
        history *past = history_of(d, i);
        if (d->graph->operands.at[i].access & GW_WRITE) {
            *past = (history){number, 0};
        } else {
            d->readings[i] = (reading){number, past->reading_plus_one};
            past->reading_plus_one = i + 1;
        }
    }
}

gw_status gw_graph_write_dot(const gw_graph *graph, FILE *file)
{
    GW_CLEANUP(gw_tile_ids_free) gw_tile_ids ids = {0};

    GW_TRY(gw_graph_status(graph));
    if (file == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "file is NULL");
    GW_TRY(gw_tile_ids_make(graph, &ids));
    GW_AUTOFREE history *histories = gw_zeroed(ids.count, sizeof *histories);
    GW_AUTOFREE reading *readings = gw_zeroed(graph->operands.count, sizeof *readings);
    GW_AUTOFREE job *jobs = gw_zeroed(2 * graph->nodes.count + 1, sizeof *jobs);
    GW_AUTOFREE uint32_t *firsts = gw_zeroed((size_t)graph->ranks, sizeof *firsts);
    if (histories == NULL || readings == NULL || jobs == NULL || firsts == NULL)
        return gw_fail_memory("drawing the graph");

    drawing d = {graph, file, ids.of_operand, histories, readings, jobs, .first_jobs = firsts};
    list_jobs(&d);
    fputs(PREAMBLE, file);
    put_ranks(&d);
    for (uint32_t n = 1; n <= d.job_count && !ferror(file); n++) {
        jobs[n].first_cause = d.causes.count;
        put_flows(&d, n);
        put_orders(&d, n);
        record(&d, n);
    }
    fputs("}\n", file);
    free(d.causes.at);
    if (d.out_of_memory)
        return gw_fail_memory("drawing the graph");
    if (fflush(file) != 0 || ferror(file))
        return gw_fail(GW_ERR_SYSTEM, "cannot write the drawing: %s", strerror(errno));
    return GW_OK;
}
