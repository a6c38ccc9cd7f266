/* The interpreter and the lowering beneath it, on graphs of the caller's own. */
#include "graphs/verify/interpreter.h"
#include "tests/support/testing.h"

enum {
    RANKS = 3,
    TILES = 4,
    WIDTH = 8,
    SEEDS = 20
};

/* A graph with one caller's buffer. */
typedef struct fixture {
    gw_graph *graph;
    gw_buffer buffer;
    gw_interpreter *interpreter;
    double data[RANKS][TILES][WIDTH];
} fixture;

static void fixture_open(fixture *f)
{
    *f = (fixture){0};
    assert_ok(gw_graph_create(RANKS, &f->graph));
    f->buffer = gw_graph_buffer(f->graph, "data", GW_CALLER, (size_t)TILES * WIDTH, GW_F64, WIDTH);
}

static void fixture_start(fixture *f, uint64_t seed)
{
    gw_interpreter_destroy(f->interpreter);
    assert_ok(gw_interpreter_create(f->graph, seed, &f->interpreter));
    for (int rank = 0; rank < RANKS; rank++)
        assert_ok(gw_interpreter_bind(f->interpreter, rank, f->buffer, f->data[rank]));
}

static void fixture_close(fixture *f)
{
    gw_interpreter_destroy(f->interpreter);
    gw_graph_destroy(f->graph);
}

static void add_kernel(const fixture *f, gw_kernel_fn function, void *context, int64_t argument,
                       const gw_operand *operands, int count)
{
    gw_graph_compute(f->graph, gw_graph_kernel(f->graph, "mine", function, context), argument,
                     operands, count);
}

/* Random programs */

enum {
    NODES = 600,
    RECENT = 12
};

/* A tile, and what each of its values is when the nodes so far run one after another. */
typedef struct modelled {
    gw_ref tile;
    double value;
} modelled;

typedef struct model {
    modelled tiles[RANKS * TILES + RECENT]; /* the caller's, then the temporaries in use */
    size_t temporaries;
} model;

static modelled *pick(model *m, rng *r, int rank)
{
    for (;;) {
        modelled *it = &m->tiles[rng_below(r, LENGTH(m->tiles))];
        if (it->tile.buffer != 0 && (rank < 0 || it->tile.rank == rank))
            return it;
    }
}

static void add_random_node(const fixture *f, model *m, rng *r)
{
    const modelled a = *pick(m, r, -1);
    const modelled b = *pick(m, r, a.tile.rank);
    const bool transfer = rng_below(r, 3) == 0;
    const int rank = transfer ? (int)rng_below(r, RANKS) : a.tile.rank;
    modelled *dst = pick(m, r, rank);

    if (rng_below(r, 3) != 0) {
        dst = &m->tiles[(size_t)RANKS * TILES + m->temporaries++ % RECENT];
        dst->tile = gw_graph_temporary_like(f->graph, rank, a.tile);
    }
    if (transfer)
        gw_graph_transfer(f->graph, dst->tile, a.tile);
    else
        gw_graph_reduce(f->graph, GW_OP_SUM, dst->tile, a.tile, b.tile);
    dst->value = transfer ? a.value : a.value + b.value;

    /* Some of these fold into the sum before them, and the others must not. */
    while (rng_below(r, 3) == 0) {
        modelled *divided = rng_below(r, 2) == 0 ? dst : pick(m, r, rank);
        gw_graph_divide(f->graph, divided->tile, 3);
        divided->value /= 3;
    }
}

static void check_random_program(uint32_t seed)
{
    rng r = rng_seeded(seed);
    model m = {0};
    fixture f;

    fixture_open(&f);
    for (int k = 0; k < RANKS * TILES; k++) {
        m.tiles[k] = (modelled){gw_tile(f.buffer, k / TILES, k % TILES), rng_normal(&r)};
        for (int i = 0; i < WIDTH; i++)
            f.data[k / TILES][k % TILES][i] = m.tiles[k].value;
    }
    for (int node = 0; node < NODES; node++)
        add_random_node(&f, &m, &r);

    fixture_start(&f, seed);
    assert_ok(gw_interpreter_step(f.interpreter, NULL, NULL));
    for (int k = 0; k < RANKS * TILES; k++)
        for (int i = 0; i < WIDTH; i++)
            assert_true(f.data[k / TILES][k % TILES][i] == m.tiles[k].value);

    size_t cells = 0;
    for (int rank = 0; rank < RANKS; rank++)
        cells += gw_interpreter_program(f.interpreter, rank)->cells.count;
    assert_true(cells < m.temporaries);
    fixture_close(&f);
}

static void shared_memory_and_any_order_give_the_sequential_result(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < 200; seed++)
        check_random_program(seed);
}

/* The caller's kernels */

static int append_digit(gw_call *call, void *number)
{
    *(int64_t *)number = *(int64_t *)number * 10 + gw_call_argument(call);
    return 0;
}

static void seeds_reach_every_legal_order_and_no_other(void **state)
{
    int64_t order = 0;
    int swapped = 0;
    fixture f;

    (void)state;
    fixture_open(&f);
    const gw_ref tile = gw_tile(f.buffer, 1, 0);
    const gw_operand uses[] = {gw_write(tile), gw_read(tile), gw_read(tile), gw_update(tile)};
    for (int i = 0; i < 4; i++)
        add_kernel(&f, append_digit, &order, i + 1, &uses[i], 1);

    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        order = 0;
        fixture_start(&f, seed);
        assert_ok(gw_interpreter_step(f.interpreter, NULL, NULL));
        assert_true(order == 1234 || order == 1324);
        swapped += order == 1324;
    }
    assert_in_range(swapped, 1, SEEDS - 1);
    fixture_close(&f);
}

/* Adds to its state, reports what it sees, and fails at step 3. */
static int report(gw_call *call, void *context)
{
    double *total = gw_call_data(call, 0);
    double *seen = gw_call_data(call, 1);

    (void)context;
    assert_null(gw_call_data(call, 2));
    assert_int_equal(gw_call_count(call, 1), WIDTH);
    assert_fails(gw_call_resize(call, 1, 1), GW_ERR_ARGUMENT, "not a message");
    seen[0] = *total += (double)gw_call_argument(call);
    seen[1] = gw_call_rank(call);
    return gw_call_step(call) == 3 ? 42 : 0;
}

static void kernels_keep_state_and_can_fail_a_step(void **state)
{
    fixture f;

    (void)state;
    fixture_open(&f);
    const gw_buffer total = gw_graph_buffer(f.graph, "total", GW_STATE, 1, GW_F64, 0);
    const gw_operand operands[] = {gw_update(gw_tile(total, 2, 0)),
                                   gw_update(gw_tile(f.buffer, 2, 1))};
    add_kernel(&f, report, NULL, 5, operands, 2);

    fixture_start(&f, 0);
    for (int step = 1; step <= 3; step++) {
        assert_ok(gw_interpreter_step(f.interpreter, NULL, NULL));
        assert_true(f.data[2][1][0] == 5 * step && f.data[2][1][1] == 2);
    }
    assert_null(gw_interpreter_state(f.interpreter, gw_tile(total, 0, 0)));
    assert_fails(gw_interpreter_step(f.interpreter, NULL, NULL), GW_ERR_KERNEL,
                 "(mine) returned 42 on rank 2");
    fixture_close(&f);
}

/* Messages of run-time length */

static size_t length_at(uint64_t step)
{
    return step * 4 % (WIDTH + 1);
}

static int write_message(gw_call *call, void *context)
{
    const size_t length = length_at(gw_call_step(call));
    double *values = gw_call_data(call, 0);

    (void)context;
    assert_int_equal(gw_call_count(call, 0), WIDTH);
    assert_fails(gw_call_resize(call, 0, WIDTH + 1), GW_ERR_ARGUMENT, "do not fit");
    for (size_t i = 0; i < length; i++)
        values[i] = (double)(gw_call_step(call) + i);
    return (int)gw_call_resize(call, 0, length);
}

static int read_message(gw_call *call, void *context)
{
    double *out = gw_call_data(call, 1);

    (void)context;
    for (size_t i = 0; i < WIDTH; i++)
        out[i] = i < gw_call_count(call, 0) ? ((double *)gw_call_data(call, 0))[i] : -1;
    return 0;
}

static void messages_carry_their_length_through_relays_and_copies(void **state)
{
    fixture f;

    (void)state;
    fixture_open(&f);
    const gw_ref first = gw_graph_message(f.graph, 0, WIDTH, GW_F64);
    add_kernel(&f, write_message, NULL, 0, (gw_operand[]){gw_write(first)}, 1);
    const gw_ref copy = gw_graph_send(f.graph, 1, gw_graph_send(f.graph, 1, first));
    const gw_operand operands[] = {gw_read(gw_graph_send(f.graph, 2, copy)),
                                   gw_write(gw_tile(f.buffer, 2, 0))};
    add_kernel(&f, read_message, NULL, 0, operands, 2);

    fixture_start(&f, 0);
    for (uint64_t step = 0; step <= WIDTH + 1; step++) {
        assert_ok(gw_interpreter_step(f.interpreter, NULL, NULL));
        for (size_t i = 0; i < WIDTH; i++)
            assert_true(f.data[2][0][i] == (i < length_at(step) ? (double)(step + i) : -1));
    }
    fixture_close(&f);
}

/* Ports */

/* Port n stands on rank n - 1, and appends n to the number that it is lent. */
static void visit_port(gw_port port, void *context)
{
    double *lent = ((fixture *)context)->data[port.id - 1][0];
    *lent = *lent * 10 + port.id;
}

static void ports_lend_their_tiles_in_program_order(void **state)
{
    fixture f;

    (void)state;
    fixture_open(&f);
    for (int rank = 0; rank < RANKS; rank++) {
        const gw_ref tile = gw_tile(f.buffer, rank, 0);
        gw_graph_port(f.graph, "turn", (gw_operand[]){gw_update(tile)}, 1);
        gw_graph_transfer(f.graph, gw_tile(f.buffer, (rank + 1) % RANKS, 0), tile);
    }
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        memset(f.data, 0, sizeof f.data);
        fixture_start(&f, seed);
        assert_ok(gw_interpreter_step(f.interpreter, visit_port, &f));
        assert_ok(gw_interpreter_step(f.interpreter, visit_port, &f));
        assert_true(f.data[0][0][0] == 123123);
    }
    fixture_close(&f);
}

static void buffers_are_bound_apart_or_exactly_together(void **state)
{
    fixture f;

    (void)state;
    fixture_open(&f);
    const gw_buffer other = gw_graph_buffer_like(f.graph, "other", GW_CALLER, f.buffer);
    gw_graph_transfer(f.graph, gw_tile(other, 0, 0), gw_tile(f.buffer, 0, 1));
    gw_graph_divide(f.graph, gw_tile(f.buffer, 0, 0), 2);
    fixture_start(&f, 0);

    assert_fails(gw_interpreter_step(f.interpreter, NULL, NULL), GW_ERR_ARGUMENT, "never bound");
    assert_ok(gw_interpreter_bind(f.interpreter, 0, other, &f.data[0][0][1]));
    assert_fails(gw_interpreter_step(f.interpreter, NULL, NULL), GW_ERR_ARGUMENT, "overlap");
    assert_ok(gw_interpreter_bind(f.interpreter, 0, other, f.data[0]));
    f.data[0][1][0] = 6;
    for (int step = 0; step < SEEDS; step++) {
        assert_ok(gw_interpreter_step(f.interpreter, NULL, NULL));
        assert_true(f.data[0][0][0] == 3);
    }
    fixture_close(&f);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shared_memory_and_any_order_give_the_sequential_result),
        cmocka_unit_test(seeds_reach_every_legal_order_and_no_other),
        cmocka_unit_test(kernels_keep_state_and_can_fail_a_step),
        cmocka_unit_test(messages_carry_their_length_through_relays_and_copies),
        cmocka_unit_test(ports_lend_their_tiles_in_program_order),
        cmocka_unit_test(buffers_are_bound_apart_or_exactly_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
