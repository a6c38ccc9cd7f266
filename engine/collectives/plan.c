/* Plans of the caller's own graphs. The other gw_plan_*() calls are the runtime's. */
#include "collectives/engine.h"

#include <gradweave/check.h>

static gw_status check_graph(const gw_graph *graph, int ranks)
{
    GW_TRY(gw_graph_check(graph));
    if (graph->ranks != ranks)
        return gw_fail(GW_ERR_GRAPH, "the graph is for %d ranks, but the engine has %d",
                       graph->ranks, ranks);
    return GW_OK;
}

gw_status gw_plan_create(gw_engine *engine, const gw_graph *graph, const char *options,
                         gw_plan **plan)
{
    if (plan != NULL)
        *plan = NULL;
    GW_TRY(gw_engine_check(engine));

    gw_options parsed = engine->defaults;
    gw_status status = gw_options_parse(&parsed, options, GW_SCOPE_PLAN);
    if (status == GW_OK && plan == NULL)
        status = gw_fail(GW_ERR_ARGUMENT, "the pointer for the new plan is NULL");
    if (status == GW_OK)
        status = check_graph(graph, engine->comm->size);

    gw_text name = {0};
    gw_text_add(&name, "plan %ju", (uintmax_t)engine->plans_made);
    GW_TRY(gw_plan_open(engine->comm, status, graph, name.chars, &parsed, NULL, NULL, plan));
    engine->plans_made++;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it opens only if `plan` is there. */
    (*plan)->is_linked =
        true; /* Any rank may yet bind it to a GPU, without a word to the others. */
    return GW_OK;
}
