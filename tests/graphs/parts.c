/* Broadcast, gather, allgather and reduce-scatter, in the interpreter. */
#include "graphs/collectives/collective.h"
#include "graphs/ir/graph.h"
#include "graphs/verify/interpreter.h"
#include "tests/support/cases.h"

#include <gradweave/check.h>

enum {
    MOST_RANKS = 9,
    LARGEST_PART = 20,
    MOST_VALUES = MOST_RANKS * LARGEST_PART
};

typedef struct fixture {
    int ranks;
    gw_collective c;
    size_t counts[MOST_RANKS], starts[MOST_RANKS];
    gw_graph *graph;
    gw_collective_buffers buffers;
    gw_interpreter *interpreter;
    void *whole[MOST_RANKS], *part[MOST_RANKS];
    double memory[MOST_RANKS][MOST_VALUES + LARGEST_PART];
} fixture;

/* Equal parts, or unequal ones of which many are empty. */
static void draw_parts(fixture *f, rng *r)
{
    const size_t equal = rng_below(r, LARGEST_PART / 2);
    const bool differ = rng_below(r, 3) > 0;

    for (int rank = 0; rank < f->ranks; rank++) {
        f->starts[rank] = f->c.count;
        f->counts[rank] = differ ? rng_below(r, 3) * rng_below(r, LARGEST_PART / 2) : equal;
        f->c.count += f->counts[rank];
    }
    f->c.counts = differ ? f->counts : NULL;
}

static void bind_rank(fixture *f, int rank, bool in_place)
{
    const gw_buffer whole = f->c.kind == GW_REDUCE_SCATTER ? f->buffers.in : f->buffers.out;

    f->whole[rank] = f->memory[rank];
    f->part[rank] = &f->memory[rank][in_place ? f->starts[rank] : MOST_VALUES];
    if (f->c.kind != GW_GATHER || rank == f->c.root)
        assert_ok(gw_interpreter_bind(f->interpreter, rank, whole, f->whole[rank]));
    if (gw_collective_has_slices(&f->c))
        assert_ok(gw_interpreter_bind(f->interpreter, rank, gw_slice_buffer(&f->buffers, rank),
                                      f->part[rank]));
}

static fixture *fixture_open(gw_collective_kind kind, int ranks, int root, method m, rng *r)
{
    fixture *f = must_allocate(1, sizeof *f);
    gw_options options = gw_options_default();
    gw_text text = method_options(m);
    gw_topology *topology;

    *f = (fixture){.ranks = ranks, .c = {.kind = kind, .type = GW_F64, .root = root}};
    draw_parts(f, r);
    gw_text_add(&text, " %s block=3", ranks == 8 ? EIGHT_GPUS " relay=on" : SMALL_HOST);
    gw_text_add(&text, " hosts=%zu", 1 + rng_below(r, ranks == 8 ? 2 : (size_t)ranks));
    gw_text_add(&text, " self=%zu", rng_below(r, 2));
    gw_text_add(&text, " chunk=%s", rng_below(r, 2) == 0 ? "auto" : "48B");
    assert_ok(gw_options_parse(&options, text.chars, GW_SCOPE_ALLREDUCE | GW_SCOPE_TOPOLOGY));
    assert_ok(gw_topology_plan(ranks, &options, &topology));
    assert_ok(gw_graph_create(ranks, &f->graph));
    assert_ok(gw_build_collective(f->graph, topology, &f->c, &options, &f->buffers));
    gw_topology_destroy(topology);

    assert_ok(gw_graph_check(f->graph));
    assert_ok(gw_interpreter_create(f->graph, rng_below(r, 1000), &f->interpreter));
    for (int rank = 0; rank < ranks; rank++)
        bind_rank(f, rank, rng_below(r, 2) == 0);
    return f;
}

static void fixture_close(fixture *f)
{
    gw_interpreter_destroy(f->interpreter);
    gw_graph_destroy(f->graph);
    free(f);
}

static void check_move(gw_collective_kind kind, int ranks, int root, int algo, rng *r)
{
    fixture *f = fixture_open(kind, ranks, root, (method){.algo = (gw_algorithm)algo}, r);
    double expected[MOST_VALUES];

    draw_integers(GW_F64, expected, f->c.count, r);
    memset(f->memory, 0xff, sizeof f->memory);
    if (kind == GW_BROADCAST)
        memcpy(f->whole[root], expected, f->c.count * sizeof(double));
    for (int rank = 0; rank < ranks && kind != GW_BROADCAST; rank++)
        memcpy(f->part[rank], expected + f->starts[rank], f->counts[rank] * sizeof(double));
    assert_ok(gw_interpreter_step(f->interpreter, NULL, NULL));
    for (int rank = 0; rank < ranks; rank++)
        if (kind != GW_GATHER || rank == root)
            assert_memory_equal(f->whole[rank], expected, f->c.count * sizeof(double));
    fixture_close(f);
}

static void values_arrive_from_and_at_every_root(void **state)
{
    rng r = rng_seeded(1);

    (void)state;
    for (int ranks = 1; ranks <= MOST_RANKS; ranks++) {
        for (int algo = 0; algo < ALGORITHMS; algo++) {
            for (int root = 0; root < ranks; root++) {
                check_move(GW_BROADCAST, ranks, root, algo, &r);
                check_move(GW_GATHER, ranks, root, algo, &r);
                check_move(GW_ALLGATHER, ranks, 0, algo, &r);
            }
        }
    }
}

/* What all ranks' residuals hold of value `i`. */
static double held_back(const fixture *f, size_t i)
{
    const gw_buffer residual = f->buffers.state[GW_VALUE_RESIDUAL];
    if (residual.id == 0)
        return 0;
    const size_t *starts = gw_graph_find_buffer(f->graph, residual.id)->starts;
    double held = 0;
    int tile = 0;

    while (starts[tile + 1] <= i)
        tile++;
    for (int rank = 0; rank < f->ranks; rank++) {
        const double *values = gw_interpreter_state(f->interpreter, gw_tile(residual, rank, tile));
        held += values != NULL ? values[i - starts[tile]] : 0;
    }
    return held;
}

static void check_reduce_scatter(int ranks, method m, rng *r)
{
    fixture *f = fixture_open(GW_REDUCE_SCATTER, ranks, 0, m, r);
    const double divisor = m.op == GW_REDUCE_MEAN ? ranks : 1;
    double owed[MOST_VALUES] = {0};

    for (int step = 0; step < 3; step++) {
        for (int rank = 0; rank < ranks; rank++)
            draw_integers(GW_F64, f->whole[rank], f->c.count, r);
        for (size_t i = 0; i < f->c.count; i++)
            owed[i] += reduced(m.op, GW_F64, f->whole, ranks, i);
        assert_ok(gw_interpreter_step(f->interpreter, NULL, NULL));
        for (int rank = 0; rank < ranks; rank++)
            for (size_t i = 0; i < f->counts[rank]; i++)
                owed[f->starts[rank] + i] -= value_at(GW_F64, f->part[rank], i);
        for (size_t i = 0; i < f->c.count; i++)
            assert_true(fabs(owed[i] - held_back(f, i) / divisor) < 1e-9);
    }
    fixture_close(f);
}

static void reduce_scatter_gives_each_rank_its_part_and_conserves(void **state)
{
    rng r = rng_seeded(2);

    (void)state;
    for (int ranks = 1; ranks <= MOST_RANKS; ranks++)
        for (int i = 0; i < METHODS; i++)
            check_reduce_scatter(ranks, method_at(i), &r);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_arrive_from_and_at_every_root),
        cmocka_unit_test(reduce_scatter_gives_each_rank_its_part_and_conserves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
