/* The collectives beside the allreduce, in the checker and the interpreter. */
#include "base/ranges.h"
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
    void *in[MOST_RANKS], *out[MOST_RANKS];
    double memory[MOST_RANKS][2 * MOST_VALUES];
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

static bool holds(const fixture *f, gw_holding holding, int rank)
{
    return holding != GW_ROOTS || rank == f->c.root;
}

/* The values of the tensor that a rank's input or output has. */
static gw_range range_of(const fixture *f, gw_holding holding, int rank)
{
    if (holding == GW_OWN_PART)
        return (gw_range){f->starts[rank], f->counts[rank]};
    return (gw_range){0, holds(f, holding, rank) ? f->c.count : 0};
}

static void bind_rank(fixture *f, int rank, bool in_place)
{
    const gw_kind kind = GW_KINDS[f->c.kind];

    f->in[rank] = &f->memory[rank][range_of(f, kind.in, rank).first];
    f->out[rank] = &f->memory[rank][in_place ? range_of(f, kind.out, rank).first : MOST_VALUES];
    if (holds(f, kind.in, rank))
        assert_ok(
            gw_interpreter_bind(f->interpreter, rank, gw_input_of(&f->buffers, rank), f->in[rank]));
    if (holds(f, kind.out, rank))
        assert_ok(gw_interpreter_bind(f->interpreter, rank, gw_output_of(&f->buffers, rank),
                                      f->out[rank]));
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
        bind_rank(f, rank, kind == GW_BROADCAST || rng_below(r, 2) == 0);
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
    for (int rank = 0; rank < ranks; rank++) {
        const gw_range in = range_of(f, GW_KINDS[kind].in, rank);
        memcpy(f->in[rank], expected + in.first, in.count * sizeof(double));
    }
    assert_ok(gw_interpreter_step(f->interpreter, NULL, NULL));
    for (int rank = 0; rank < ranks; rank++) {
        const gw_range out = range_of(f, GW_KINDS[kind].out, rank);
        assert_memory_equal(f->out[rank], expected + out.first, out.count * sizeof(double));
    }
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
                check_move(GW_SCATTER, ranks, root, algo, &r);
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

static void check_reduction(gw_collective_kind kind, int ranks, method m, rng *r)
{
    const int root = kind == GW_REDUCE ? (int)rng_below(r, (size_t)ranks) : 0;
    fixture *f = fixture_open(kind, ranks, root, m, r);
    const double divisor = m.op == GW_REDUCE_MEAN ? ranks : 1;
    double owed[MOST_VALUES] = {0};

    for (int step = 0; step < 3; step++) {
        for (int rank = 0; rank < ranks; rank++)
            draw_integers(GW_F64, f->in[rank], f->c.count, r);
        for (size_t i = 0; i < f->c.count; i++)
            owed[i] += reduced(m.op, GW_F64, f->in, ranks, i);
        assert_ok(gw_interpreter_step(f->interpreter, NULL, NULL));
        for (int rank = 0; rank < ranks; rank++) {
            const gw_range out = range_of(f, GW_KINDS[kind].out, rank);
            for (size_t i = 0; i < out.count; i++)
                owed[out.first + i] -= value_at(GW_F64, f->out[rank], i);
        }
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
            check_reduction(GW_REDUCE_SCATTER, ranks, method_at(i), &r);
}

static void reduce_gives_the_root_the_total_and_conserves(void **state)
{
    rng r = rng_seeded(3);

    (void)state;
    for (int ranks = 1; ranks <= MOST_RANKS; ranks++)
        for (int i = 0; i < METHODS; i++)
            check_reduction(GW_REDUCE, ranks, method_at(i), &r);
}

/* The graph of `rank`, or of all ranks. */
static gw_graph *build_alltoall(int ranks, int rank, const gw_collective *c, const char *text,
                                gw_collective_buffers *buffers)
{
    gw_options options = gw_options_default();
    gw_topology *topology;
    gw_graph *graph;

    assert_ok(gw_options_parse(&options, text, GW_SCOPE_MOVE | GW_SCOPE_TOPOLOGY));
    assert_ok(gw_topology_plan(ranks, &options, &topology));
    assert_ok(gw_graph_create_for(ranks, rank, &graph));
    assert_ok(gw_build_collective(graph, topology, c, &options, buffers));
    gw_topology_destroy(topology);
    return graph;
}

/* Writes a rank's parts for its peers, or else theirs for it. Returns the bytes of all. */
static size_t fill_parts(double *values, int ranks, int rank, const size_t *counts, bool are_sent)
{
    size_t count = 0;

    for (int peer = 0; peer < ranks; peer++)
        for (size_t i = 0; i < counts[rank * ranks + peer]; i++)
            values[count++] = (double)i + 100 * (are_sent ? 10 * rank + peer : 10 * peer + rank);
    return count * sizeof *values;
}

static void check_alltoall(int ranks, bool in_place, rng *r)
{
    static double memory[MOST_RANKS][2 * MOST_VALUES];
    size_t sent[MOST_RANKS * MOST_RANKS], received[MOST_RANKS * MOST_RANKS];
    const gw_collective c = {GW_ALLTOALL, GW_F64, 0, sent, .received = received, in_place};
    const size_t out = in_place ? 0 : MOST_VALUES;
    gw_collective_buffers b;
    gw_interpreter *interpreter;
    double expected[MOST_VALUES];

    for (int from = 0; from < ranks; from++)
        for (int to = 0; to < ranks; to++)
            received[to * ranks + from] = sent[from * ranks + to] =
                in_place && to < from ? sent[to * ranks + from]
                                      : rng_below(r, 3) * rng_below(r, LARGEST_PART / 2);
    gw_graph *graph = build_alltoall(ranks, GW_ALL_RANKS, &c, SMALL_HOST " chunk=32B", &b);
    assert_ok(gw_graph_check(graph));
    assert_ok(gw_interpreter_create(graph, rng_below(r, 1000), &interpreter));
    memset(memory, 0xff, sizeof memory);
    for (int rank = 0; rank < ranks; rank++) {
        fill_parts(memory[rank], ranks, rank, sent, true);
        assert_ok(gw_interpreter_bind(interpreter, rank, gw_input_of(&b, rank), memory[rank]));
        assert_ok(
            gw_interpreter_bind(interpreter, rank, gw_output_of(&b, rank), memory[rank] + out));
    }
    assert_ok(gw_interpreter_step(interpreter, NULL, NULL));
    for (int rank = 0; rank < ranks; rank++)
        assert_memory_equal(memory[rank] + out, expected,
                            fill_parts(expected, ranks, rank, received, false));
    gw_interpreter_destroy(interpreter);
    gw_graph_destroy(graph);
}

static void alltoall_transposes_the_parts(void **state)
{
    rng r = rng_seeded(4);

    (void)state;
    for (int i = 0; i < 20 * MOST_RANKS; i++)
        check_alltoall(1 + i % MOST_RANKS, rng_below(&r, 2) == 0, &r);
}

static void an_alltoalls_part_has_only_its_own_chunks(void **state)
{
    enum {
        RANKS = 16384
    };
    static size_t sent[RANKS], received[RANKS];
    const gw_collective c = {GW_ALLTOALL, GW_BYTE, 0, sent, .received = received};
    const char *options = SMALL_HOST " hosts=2048 chunk=1MiB";
    gw_collective_buffers b;

    (void)state;
    gw_graph *idle = build_alltoall(RANKS, 9, &c, options, &b);
    for (int peer = 0; peer < RANKS; peer++)
        sent[peer] = 1;
    received[9] = (size_t)5 << 30;
    received[5] = 1;
    gw_graph *busy = build_alltoall(RANKS, 5, &c, options, &b);

    assert_int_equal(idle->nodes.count, 0);
    assert_int_equal(busy->nodes.count, RANKS + (5 << 10));
    assert_int_equal(busy->buffers.count, 2);
    assert_int_equal(busy->hash, idle->hash);
    gw_graph_destroy(idle);
    gw_graph_destroy(busy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_arrive_from_and_at_every_root),
        cmocka_unit_test(reduce_scatter_gives_each_rank_its_part_and_conserves),
        cmocka_unit_test(reduce_gives_the_root_the_total_and_conserves),
        cmocka_unit_test(alltoall_transposes_the_parts),
        cmocka_unit_test(an_alltoalls_part_has_only_its_own_chunks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
