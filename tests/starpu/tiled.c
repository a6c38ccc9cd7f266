/* The model of examples/starpu: its weights, and its trace. */
#include "examples/starpu/model.h"
#include "tests/runtime/trace/reader.h"
#include "tests/starpu/program.h"

#include <stdio.h>

enum {
    SIDE = 16,
    STEPS = 2
};

typedef float weights[LAYERS][TILES][TILES][SIDE * SIDE];

static gw_engine *engine;
static const char *options;

static void submit(const char *name, matrix tile)
{
    assert_ok(gw_starpu_allreduce(engine, name, tile, options));
}

static void block(const char *name, matrix tile)
{
    char shaped[64];

    snprintf(shaped, sizeof shaped, "shape=%dx%d %s", SIDE, SIDE, options);
    starpu_data_acquire(tile, STARPU_RW);
    float *values = starpu_data_handle_to_pointer(tile, STARPU_MAIN_RAM);
    assert_ok(gw_allreduce(engine, name, values, values, (size_t)SIDE * SIDE, GW_F32, shaped));
    starpu_data_release(tile);
}

static void skip_exchange(const char *name, matrix tile)
{
    (void)name, (void)tile;
}

static void train(exchange_fn *exchange, weights result)
{
    model m;

    model_create(&m, SIDE, world_rank);
    for (int step = 0; step < STEPS; step++)
        model_step(&m, exchange);
    for (int l = 0; l < LAYERS; l++)
        for (int i = 0; i < TILES; i++)
            for (int j = 0; j < TILES; j++)
                fetch(m.weight[l][i][j], (tensor){.data = result[l][i][j],
                                                  .type = GW_F32,
                                                  .count = (size_t)SIDE * SIDE});
    model_destroy(&m);
}

static void the_weights_equal_those_of_blocking_calls(void **state)
{
    (void)state;
    static const char *const choices[] = {"op=mean", "op=mean, codec=drive"};
    static weights submitted, blocking, alone;

    start_starpu("lws", 1);
    train(skip_exchange, alone);
    for (size_t i = 0; i < LENGTH(choices); i++) {
        options = choices[i];
        for (int blocks = 0; blocks <= 1; blocks++) {
            engine = world_engine("hosts=2, link=1Gbit");
            train(blocks ? block : submit, blocks ? blocking : submitted);
            assert_ok(gw_engine_destroy(engine));
        }
        assert_memory_equal(submitted, blocking, sizeof submitted);
        assert_memory_not_equal(submitted, alone, sizeof submitted);
        assert_same_on_all_ranks(MPI_COMM_WORLD, submitted, sizeof submitted);
    }
    starpu_shutdown();
}

static void the_trace_shows_exchanges_beside_the_backward_tasks(void **state)
{
    (void)state;
    static weights unused;

    start_starpu("lws", 1);
    engine = traced_engine("");
    options = "op=mean";
    train(submit, unused);
    const trace t = trace_of(engine);
    starpu_shutdown();

    for (int rank = 0; world_rank == 0 && rank < world_size; rank++) {
        int64_t first_transfer = INT64_MAX, last_backward = 0;
        int backward = 0;
        for (const slice *s = t.slices; s < t.end; s++) {
            assert_string_not_equal(s->name, "gradweave");
            if (slice_is(s, rank, "transfer", NULL, 0) && s->start < first_transfer)
                first_transfer = s->start;
            /* Each layer has two products a tile, but the first has one. */
            if (slice_is(s, rank, "task", NULL, -1) && strcmp(s->name, "backward") == 0 &&
                backward++ < (2 * LAYERS - 1) * TILES * TILES)
                last_backward = s->start;
        }
        assert_int_equal(backward, STEPS * (2 * LAYERS - 1) * TILES * TILES);
        assert_true(first_transfer < last_backward);
        assert_true(trace_count(t, rank, "transfer", "layer 0, tile 1 1", STEPS - 1) > 0);
    }
    trace_free(t);
}

int test_tiled(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_weights_equal_those_of_blocking_calls),
        cmocka_unit_test(the_trace_shows_exchanges_beside_the_backward_tasks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
