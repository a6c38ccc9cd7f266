/* Declared graphs that run to their end. */
#include "tests/runtime/shift.h"

#include <stdatomic.h>

/* Operand 0 becomes the sum of the others, plus the number of the step. */
static int add_all(gw_call *call, void *context)
{
    (void)context;
    double sum = (double)gw_call_step(call);

    for (int i = 1; i <= gw_call_argument(call); i++)
        sum += *(double *)gw_call_data(call, i);
    *(double *)gw_call_data(call, 0) = sum;
    return 0;
}

/* A token goes round the ring in every step, and each rank adds the step's number to it. */
static void steps_in_flight_keep_their_order(void **state)
{
    enum {
        STEPS = 50
    };
    gw_graph *g = world_graph();
    const gw_kernel add = gw_graph_kernel(g, "add", add_all, NULL);
    const gw_buffer token = gw_graph_buffer(g, "token", GW_STATE, 1, GW_F64, 0);
    const gw_buffer seen = gw_graph_buffer_like(g, "seen", GW_CALLER, token);
    double last_seen = -1;

    for (int rank = 0; rank < world_size; rank++) {
        const gw_ref here = gw_graph_send(g, rank, gw_tile(token, previous_rank(rank), 0));
        gw_graph_compute(g, add, 1,
                         (gw_operand[]){gw_write(gw_tile(token, rank, 0)), gw_read(here)}, 2);
        gw_graph_transfer(g, gw_tile(seen, rank, 0), gw_tile(token, rank, 0));
    }
    gw_plan *plan = plan_of(*state, g, "depth=4");
    assert_ok(gw_plan_bind(plan, seen, &last_seen));
    for (uint64_t i = 0, step = 0; i < STEPS; i++) {
        assert_ok(gw_plan_start(plan, &step));
        assert_int_equal(step, i);
    }
    assert_ok(gw_plan_wait(plan, STEPS - 1));
    assert_ok(gw_plan_wait(plan, 0));

    const int last = STEPS - 1;
    assert_int_equal(last_seen, world_size * last * (last - 1) / 2 + (world_rank + 1) * last);
    assert_int_equal(counter_of(*state, GW_ENGINE_STEPS), STEPS);
    assert_ok(gw_plan_destroy(plan));
}

static void testing_alone_finishes_a_step(void **state)
{
    shift s = shift_open(*state, LARGE, false, NULL);
    int done = 1;

    /* No step can end before the last rank has started it. */
    if (!is_last_rank())
        assert_ok(gw_plan_start(s.plan, NULL));
    if (world_rank == 0 && world_size > 1) {
        assert_ok(gw_plan_test(s.plan, 0, &done));
        assert_false(done);
    }
    meet(MPI_COMM_WORLD);
    if (is_last_rank())
        assert_ok(gw_plan_start(s.plan, NULL));

    for (done = 0; !done; sleep_seconds(1e-4))
        assert_ok(gw_plan_test(s.plan, 0, &done));
    assert_shifted(&s, 0);
    assert_ok(shift_close(&s));
}

static void plans_are_awaited_in_any_order_beside_an_allreduce(void **state)
{
    gw_engine *other = world_engine(NULL);
    shift shifts[] = {shift_open(*state, LARGE, false, NULL), shift_open(*state, 3, false, NULL),
                      shift_open(other, LARGE, false, NULL)};
    const int count = (int)LENGTH(shifts);

    for (int step = 0; step < 3; step++) {
        for (int i = 0; i < count; i++) {
            const shift *s = &shifts[(i + world_rank) % count];
            fill_pattern(s->sent, world_rank, step);
            assert_ok(gw_plan_start(s->plan, NULL));
        }
        assert_engine_sums(*state, MPI_COMM_WORLD, step);
        for (int i = count; i > 0; i--) {
            const shift *s = &shifts[(i + world_rank) % count];
            assert_ok(gw_plan_wait(s->plan, step));
            assert_shifted(s, step);
        }
    }
    for (int i = 0; i < count; i++)
        assert_ok(shift_close(&shifts[i]));
    assert_ok(gw_engine_destroy(other));
}

static size_t length_in(uint64_t step, int rank)
{
    static const size_t lengths[] = {0, LARGE, 1, 0, 77};
    return lengths[(step + rank) % LENGTH(lengths)];
}

static int write_message(gw_call *call, void *context)
{
    (void)context;
    const size_t count = length_in(gw_call_step(call), gw_call_rank(call));

    fill_pattern((tensor){GW_F32, count, 0, gw_call_data(call, 0)}, gw_call_rank(call),
                 (int)gw_call_step(call));
    return gw_call_resize(call, 0, count);
}

static int read_message(gw_call *call, void *messages_read)
{
    const int sender = (int)gw_call_argument(call);
    const size_t count = gw_call_count(call, 0);

    assert_int_equal(count, length_in(gw_call_step(call), sender));
    assert_pattern((tensor){GW_F32, count, 0, gw_call_data(call, 0)}, sender + 1,
                   (int)gw_call_step(call));
    ++*(atomic_int *)messages_read;
    return 0;
}

static void messages_carry_their_length_through_a_relay(void **state)
{
    atomic_int messages_read = 0;
    gw_graph *g = world_graph();
    const gw_kernel writer = gw_graph_kernel(g, "write", write_message, NULL);
    const gw_kernel reader = gw_graph_kernel(g, "read", read_message, &messages_read);

    for (int rank = 0; rank < world_size; rank++) {
        gw_ref message = gw_graph_message(g, rank, LARGE, GW_F32);
        gw_graph_compute(g, writer, 0, (gw_operand[]){gw_write(message)}, 1);
        for (int hop = 0; hop < 2; hop++)
            message = gw_graph_send(g, next_rank(message.rank), message);
        gw_graph_compute(g, reader, rank, (gw_operand[]){gw_read(message)}, 1);
    }
    gw_plan *plan = plan_of(*state, g, "depth=2");
    for (int step = 0; step < 10; step++)
        assert_ok(gw_plan_start(plan, NULL));
    assert_ok(gw_plan_wait(plan, 9));
    assert_int_equal(messages_read, 10);
    assert_ok(gw_plan_destroy(plan));
}

static void a_kernel_takes_many_operands_and_one_twice(void **state)
{
    enum {
        TILES = 40
    };
    gw_graph *g = world_graph();
    const gw_kernel add = gw_graph_kernel(g, "add", add_all, NULL);
    const gw_buffer buffer = gw_graph_buffer(g, "values", GW_CALLER, TILES, GW_F64, 1);
    gw_operand operands[1 + TILES];
    double values[TILES];

    for (int rank = 0; rank < world_size; rank++) {
        operands[0] = gw_write(gw_tile(buffer, rank, TILES - 1));
        for (int tile = 0; tile < TILES; tile++)
            operands[1 + tile] = gw_read(gw_tile(buffer, rank, tile));
        gw_graph_compute(g, add, TILES, operands, 1 + TILES);
    }
    for (int i = 0; i < TILES; i++)
        values[i] = i + 1;
    gw_plan *plan = plan_of(*state, g, NULL);
    assert_ok(gw_plan_bind(plan, buffer, values));
    assert_ok(gw_plan_run(plan));
    assert_int_equal(values[TILES - 1], TILES * (TILES + 1) / 2);
    assert_ok(gw_plan_destroy(plan));
}

static void a_graph_may_be_empty(void **state)
{
    gw_plan *plan = plan_of(*state, world_graph(), NULL);

    assert_ok(gw_plan_run(plan));
    assert_int_equal(counter_of(*state, GW_ENGINE_STEPS), 1);
    assert_ok(gw_plan_destroy(plan));
}

static void destroying_finishes_the_steps_in_flight(void **state)
{
    shift s = shift_open(*state, LARGE, false, "depth=3");

    for (int step = 0; step < 3; step++)
        assert_ok(gw_plan_start(s.plan, NULL));
    assert_ok(gw_plan_destroy(s.plan));
    s.plan = NULL;
    assert_shifted(&s, 0);
    assert_int_equal(counter_of(*state, GW_ENGINE_STEPS), 3);
    assert_ok(shift_close(&s));
}

static void steps_advance_while_the_caller_is_away(void **state)
{
    if (!has_thread_multiple())
        skip();
    shift s = shift_open(*state, LARGE, false, "depth=3");
    const uint64_t expected = world_size > 1 ? 3 * s.sent.bytes : 0;

    for (int step = 0; step < 3; step++)
        assert_ok(gw_plan_start(s.plan, NULL));
    while (counter_of(*state, GW_ENGINE_BYTES_RECEIVED) < expected)
        sleep_seconds(1e-3);
    assert_ok(gw_plan_wait(s.plan, 2));
    assert_shifted(&s, 0);
    assert_ok(shift_close(&s));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(steps_in_flight_keep_their_order),
        engine_test(testing_alone_finishes_a_step),
        engine_test(plans_are_awaited_in_any_order_beside_an_allreduce),
        engine_test(messages_carry_their_length_through_a_relay),
        engine_test(a_kernel_takes_many_operands_and_one_twice),
        engine_test(a_graph_may_be_empty),
        engine_test(destroying_finishes_the_steps_in_flight),
        engine_test(steps_advance_while_the_caller_is_away),
    };
    return harness_main(argc, argv, tests);
}
