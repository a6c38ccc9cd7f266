/* gradweave plan pipeline: a schedule as a chart, from the graph that a job would run. */
#include "graphs/pipeline/pipeline.h"
#include "cli/command.h"
#include "cli/job.h"
#include "cli/output.h"
#include "graphs/ir/graph.h"

#include <gradweave/check.h>

#include <stdio.h>
#include <stdlib.h>

enum {
    CHART_COLUMNS = 100
};

typedef struct plan {
    gw_options options;
    gw_topology *topology;
    gw_layout layout;
    gw_graph *graph;
} plan;

static gw_status read_request(const cli_arguments *arguments, plan *p)
{
    gw_options *options = &p->options;
    gw_text text = {0};

    if (arguments->json && cli_given(arguments, "dot"))
        return gw_fail(GW_ERR_ARGUMENT, "give --json or --dot, not both");
    GW_TRY(cli_forward(arguments, "schedule", &text));
    GW_TRY(gw_options_parse(options, text.chars, GW_SCOPE_PIPELINE));
    GW_TRY(cli_whole(arguments, "stages", 1, 4096, &options->stages));
    GW_TRY(cli_whole(arguments, "microbatches", 1, 65536, &options->microbatches));

    size_t ranks =
        gw_divide_up(options->stages, 1 + (options->schedule == GW_SCHEDULE_INTERLEAVED));
    if (cli_given(arguments, "ranks"))
        GW_TRY(cli_whole(arguments, "ranks", 1, options->stages, &ranks));
    return gw_topology_create((int)ranks, NULL, &p->topology);
}

/* The graph is checked and drawn, but never run. */
static int no_pass(gw_call *call, void *context)
{
    (void)call;
    (void)context;
    return 0;
}

static gw_status build_and_check(plan *p)
{
    const int stages = (int)p->options.stages;
    gw_layer *layers = gw_zeroed((size_t)stages, sizeof *layers);
    if (layers == NULL)
        return gw_fail_memory("the layers");

    for (int i = 0; i < stages; i++)
        layers[i] = (gw_layer){.count = 1, .type = GW_F32};
    gw_status status = gw_layout_make(layers, stages, &p->options, p->topology, &p->layout);
    free(layers);
    if (status == GW_OK)
        status = gw_graph_create(p->topology->ranks, &p->graph);
    if (status == GW_OK)
        status = gw_build_pipeline(p->graph, &p->layout, &p->options,
                                   &(gw_pass_kernel){p->layout.schedule.last_kind, no_pass});
    return status == GW_OK ? gw_graph_check(p->graph) : status;
}

/* Such as "F3". */
static gw_text label_of(const gw_scheduled_pass *pass)
{
    gw_text label = {0};
    gw_text_add(&label, "%c%d", "FBW"[pass->kind], pass -> microbatch);
    return label;
}

/* For people */

static void repeat(char c, int times)
{
    for (; times > 0; times--)
        putchar(c);
}

/* One stage's ticks from `from` up to `to`, of the passes from `first` on. */
static void print_row(const gw_schedule *s, const gw_scheduled_pass *first, int stage, int from,
                      int to, int width)
{
    const int rank = stage % s->ranks;

    printf("stage %-*d ", snprintf(NULL, 0, "%d", s->stages - 1), stage);
    for (const gw_scheduled_pass *pass = first; from < to; pass++) {
        const bool beyond = pass == s->passes + s->count || pass->start >= to;
        if (!beyond && (pass->stage % s->ranks != rank || pass->end <= from))
            continue;
        for (; from < (beyond ? to : pass->start); from++)
            printf(" %-*s", from + 1 < to ? width : 1, ".");
        if (beyond)
            break;

        const int columns = (GW_MIN(pass->end, to) - from) * (width + 1);
        if (pass->stage != stage) {
            repeat(' ', columns);
        } else {
            const int used = printf(" %s", pass->start == from ? label_of(pass).chars : "");
            repeat(pass->end - pass->start > 1 ? '-' : ' ', columns - used);
        }
        from = pass->end;
    }
    putchar('\n');
}

static void print_chart(const gw_schedule *s)
{
    const int width = snprintf(NULL, 0, "F%d", s->microbatches - 1);
    const int ticks_a_line = (CHART_COLUMNS - (int)sizeof "stage 4095") / (width + 1);
    const gw_scheduled_pass *first = s->passes;

    for (int from = 0; from < s->ticks; from += ticks_a_line) {
        while (first->end <= from)
            first++;
        for (int stage = 0; stage < s->stages; stage++)
            print_row(s, first, stage, from, GW_MIN(from + ticks_a_line, s->ticks), width);
        putchar('\n');
    }
}

static void print_prose(const plan *p)
{
    const gw_schedule *s = &p->layout.schedule;

    printf("Schedule %s: %d stage%s on %d rank%s, %d micro-batch%s.\n\n",
           gw_options_choice("schedule", (int)s->id), s->stages, s->stages == 1 ? "" : "s",
           s->ranks, s->ranks == 1 ? "" : "s", s->microbatches, s->microbatches == 1 ? "" : "es");
    print_chart(s);
    printf("F is a forward pass, %s. At a dot the rank waits%s.\n\n",
           s->last_kind == GW_PASS_WEIGHT ? "B a backward and W a weight pass, all as long"
                                          : "and B a backward pass, twice as long",
           s->stages > s->ranks ? ";\nat a blank it runs another of its stages" : "");
    printf("graph            %zu nodes, checked\n", p->graph->nodes.count);
    printf("idle share       %.1f%% (if transfers take no time; not measured)\n",
           100 * gw_schedule_idle_share(s));
    printf("activations held");
    for (int stage = 0; stage < s->stages; stage++)
        printf("%s %d", stage > 0 ? "," : "", gw_schedule_held(s, stage));
    printf(" (by stage)\n");
}

/* For programs */

static json_t *plan_json(const plan *p)
{
    const gw_schedule *s = &p->layout.schedule;
    json_t *stages = json_array();
    json_t *held = json_array();
    int failed = 0;

    for (int stage = 0; stage < s->stages; stage++) {
        failed |= json_array_append_new(stages, json_array());
        failed |= json_array_append_new(held, json_integer(gw_schedule_held(s, stage)));
    }
    for (const gw_scheduled_pass *pass = s->passes; pass < s->passes + s->count; pass++)
        failed |= json_array_append_new(json_array_get(stages, (size_t)pass->stage),
                                        json_string(label_of(pass).chars));
    json_t *all =
        json_pack("{so ss si si sI sf so}", "stages", stages, "schedule",
                  gw_options_choice("schedule", (int)s->id), "ranks", s->ranks, "microbatches",
                  s->microbatches, "nodes", (json_int_t)p->graph->nodes.count, "idle_share",
                  gw_schedule_idle_share(s), "activations_held", held);
    if (failed == 0)
        return all;
    json_decref(all);
    return NULL;
}

static gw_status report(const cli_arguments *arguments, const plan *p)
{
    if (cli_given(arguments, "dot"))
        return gw_graph_write_dot(p->graph, stdout);
    if (arguments->json)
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
        status = report(arguments, &p);
    gw_graph_destroy(p.graph);
    gw_layout_free(&p.layout);
    gw_topology_destroy(p.topology);
    return status;
}

const cli_command cli_plan_pipeline = {
    .name = "plan pipeline",
    .summary = "draw a pipeline's schedule without running it",
    .about = "Builds and checks the graph of a pipeline's step, with no MPI job, and prints its\n"
             "passes as a chart, its idle share, and the activations that each stage holds.\n",
    .flags =
        {
            {"schedule", "NAME", "1f1b, gpipe, interleaved or zero-bubble", "1f1b"},
            {"stages", "N", "stages of the model; required"},
            {"microbatches", "M", "micro-batches in a step; required"},
            {"ranks", "P", "ranks that interleaved stages share (default N/2, rounded up)"},
            {"dot", NULL, "print the graph for Graphviz instead"},
        },
    .run = run,
};
