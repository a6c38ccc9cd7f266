/* A table's graph under the checker, and in the interpreter beside the serial dictionary. */
#include "graphs/verify/interpreter.h"
#include "tests/table/model.h"
#include "tests/topology/fixtures.h"

#include <gradweave/check.h>

typedef struct world {
    int ranks;
    model *model;
    gw_shard shards[MODEL_RANKS];
    gw_table_rank locals[MODEL_RANKS];
    gw_graph *graph;
    gw_interpreter *interpreter;
    uint64_t steps;
    float pulled[MODEL_RANKS][MODEL_BATCH * MODEL_DIM];
} world;

static world *open_world(int ranks, model_case c, const gw_topology *routes)
{
    world *w = calloc(1, sizeof *w);
    gw_kernel split;

    assert_non_null(w);
    w->ranks = ranks;
    w->model = model_make(c, (uint32_t)(100 * c.dim) + (uint32_t)ranks);
    gw_options *options = &w->model->options;
    /* The interpreter fills all messages at every step, so it wants them small. */
    options->chunk = options->chunk != 0 ? options->chunk : 4096;
    for (int r = 0; r < ranks; r++) {
        gw_shard_init(&w->shards[r], &gw_host_shard_kernels, NULL, c.dim, options,
                      gw_optimizer_make(options));
        assert_ok(gw_table_rank_make(&w->locals[r], r, ranks, c.dim, options));
    }
    assert_ok(gw_graph_create(ranks, &w->graph));
    assert_ok(gw_build_table(w->graph, routes, w->locals, options->codec != GW_CODEC_NONE, &split));
    assert_ok(gw_graph_check(w->graph));
    assert_ok(gw_interpreter_create(w->graph, (uint64_t)ranks, &w->interpreter));
    return w;
}

static void close_world(world *w)
{
    gw_interpreter_destroy(w->interpreter);
    gw_graph_destroy(w->graph);
    for (int r = 0; r < w->ranks; r++) {
        gw_table_rank_free(&w->locals[r]);
        gw_shard_free(&w->shards[r]);
    }
    free(w->model);
    free(w);
}

/* Makes the model's latest call on the table. */
static void follow(world *w)
{
    const model *m = w->model;
    uint64_t rows = 0, candidates = 0, evicted = 0;

    for (int r = 0; r < w->ranks; r++) {
        const model_batch *b = &m->batches[r];
        const gw_table_args args = {m->op,     &w->shards[r], b->keys,      b->count,
                                    b->values, w->pulled[r],  m->options.lr};
        gw_table_rank_begin(&w->locals[r], &args, w->steps);
    }
    for (size_t round = 0; round < w->locals[0].rounds; round++, w->steps++)
        assert_ok(gw_interpreter_step(w->interpreter, NULL, NULL));

    for (int r = 0; r < w->ranks; r++) {
        assert_int_equal(w->locals[r].result.status, m->refused ? GW_ERR_ARGUMENT : GW_OK);
        assert_int_equal(w->locals[r].rounds, w->locals[0].rounds);
        if (m->op == GW_TABLE_OP_PULL)
            assert_memory_equal(w->pulled[r], m->batches[r].values,
                                m->batches[r].count * m->dim * sizeof(float));
        rows += w->shards[r].rows.count;
        candidates += w->shards[r].candidates.count;
        evicted += w->shards[r].evicted;
    }
    assert_int_equal(rows, model_rows(m));
    assert_int_equal(candidates, model_candidates(m));
    assert_int_equal(evicted, m->evicted);
}

static void play(world *w, int calls)
{
    for (int i = 0; i < calls; i++) {
        model_step(w->model, w->ranks);
        follow(w);
    }
}

static void matches_a_serial_dictionary(void **state)
{
    const int ranks[] = {1, 2, 3, 4, 5, 9};

    (void)state;
    for (size_t c = 0; c < model_case_count; c++) {
        for (size_t r = 0; r < LENGTH(ranks); r++) {
            world *w = open_world(ranks[r], model_cases[c], NULL);
            play(w, 120);
            assert_int_equal(w->model->evicted > 0, w->model->options.capacity > 0);
            close_world(w);
        }
    }
}

static size_t transfers(const gw_graph *graph, int from, int to)
{
    size_t count = 0;

    for (const gw_node *n = graph->nodes.at; n < graph->nodes.at + graph->nodes.count; n++)
        count += n->kind == GW_NODE_TRANSFER && gw_graph_operands(graph, n)[1].tile.rank == from &&
                 gw_graph_operands(graph, n)[0].tile.rank == to;
    return count;
}

static void follows_the_relays_of_eight_gpus(void **state)
{
    gw_topology *routes = planned(16, EIGHT_GPUS ", hosts=2");
    world *w = open_world(16, model_cases[2], routes);

    (void)state;
    /* Rank 1 has a link to 5 alone of the far group: its 4 requests go there, and 4 replies. */
    assert_int_equal(transfers(w->graph, 1, 7), 0);
    assert_int_equal(transfers(w->graph, 1, 5), 8);
    assert_int_equal(transfers(w->graph, 1, 9), 2);
    play(w, 40);
    close_world(w);
    gw_topology_destroy(routes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_a_serial_dictionary),
        cmocka_unit_test(follows_the_relays_of_eight_gpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
