/* gw_graph_check_allreduce(), on the library's graphs and on small ones with one fault each. */
#include "tests/graphs/fixture.h"

#include <stdio.h>

#define assert_rejected(words) assert_fails(check_allreduce(), GW_ERR_GRAPH, words)

/* Returns a new temporary on the rank of `a`. */
static gw_ref reduce(gw_op op, gw_ref a, gw_ref b)
{
    const gw_ref near = a.rank == b.rank ? b : gw_graph_send(f.g, a.rank, b);
    const gw_ref result = temporary(a.rank);
    gw_graph_reduce(f.g, op, result, a, near);
    return result;
}

static gw_ref sum(gw_ref a, gw_ref b)
{
    return reduce(GW_OP_SUM, a, b);
}

static gw_ref divided(gw_ref values, double divisor)
{
    const gw_ref copy = gw_graph_send(f.g, values.rank, values);
    gw_graph_divide(f.g, copy, divisor);
    return copy;
}

static gw_ref coded(gw_coding by, gw_ref values, gw_ref residual)
{
    const gw_ref result = temporary(values.rank);
    gw_graph_decode(f.g, by, result, gw_graph_encode(f.g, by, values, residual));
    return result;
}

static gw_ref new_state(int rank)
{
    return gw_tile(gw_graph_buffer_like(f.g, "lost", GW_STATE, f.in), rank, 0);
}

static void broadcast(int tile, gw_ref total)
{
    for (int rank = 0; rank < gw_graph_ranks(f.g); rank++)
        gw_graph_transfer(f.g, gw_tile(f.out, rank, tile), total);
}

static gw_ref sum_of_two(int tile)
{
    return sum(gw_tile(f.in, 0, tile), gw_tile(f.in, 1, tile));
}

static void check_algorithm(const char *algorithm)
{
    const char *const variants[] = {"op=sum", "op=mean",    "op=max",
                                    "op=min", "codec=1bit", "codec=8bit, op=mean, self=on"};
    const size_t counts[] = {0, 1, 33, 1000};

    for (int ranks = 1; ranks <= 9; ranks++) {
        for (size_t i = 0; i < LENGTH(variants) * LENGTH(counts); i++) {
            const char *variant = variants[i % LENGTH(variants)];
            char options[100];
            snprintf(options, sizeof options, "algo=%s, chunk=256, %s, %s", algorithm, variant,
                     if_blocked(variant, "block=32"));
            assert_ok(open_allreduce(ranks, counts[i / LENGTH(variants)], options));
            assert_ok(check_allreduce());
        }
    }
}

static void every_built_in_algorithm_passes(void **state)
{
    (void)state;
    for (int algo = 0; gw_options_choice("algo", algo) != NULL; algo++)
        check_algorithm(gw_options_choice("algo", algo));
}

static void a_missing_or_repeated_rank_is_named(void **state)
{
    (void)state;
    open_graph(3, 1);
    broadcast(0, sum(in(0), in(2)));
    assert_rejected("node 2 (copy): rank 1 is missing in \"out\"[0] on rank 0");

    open_graph(3, 1);
    broadcast(0, sum(sum(sum(in(0), in(2)), in(2)), in(1)));
    assert_rejected("node 3 (reduce): rank 2 is counted twice in \"out\"[0] on rank 0");

    open_graph(3, 1);
    broadcast(0, sum(sum(in(0), in(1)), in(1)));
    assert_rejected("rank 1 is counted twice and rank 2 is missing");

    open_graph(3, 1);
    broadcast(0, coded(coding("codec=1bit"), sum(in(1), in(2)), new_state(1)));
    assert_rejected("rank 0 is missing");

    open_graph(2, 1);
    broadcast(0, in(0));
    assert_rejected("rank 1 is missing");
}

/* 2^70 copies of a term wrap to none in any 64-bit sum. */
static void a_term_that_overflows_the_hashes_is_still_seen(void **state)
{
    (void)state;
    open_graph(2, 1);
    gw_ref many = in(0);
    for (int i = 0; i < 70; i++)
        many = sum(many, many);
    broadcast(0, sum(many, sum_of_two(0)));
    assert_rejected("node 0 (reduce): rank 0 is counted more than twice");
}

static void every_tile_gets_its_own_inputs(void **state)
{
    (void)state;
    open_graph(2, 2);
    const gw_ref second = sum_of_two(1);
    broadcast(0, sum_of_two(0));
    assert_rejected("no node writes \"out\"[1] on rank 0");
    broadcast(1, out(0));
    assert_rejected("\"out\"[1] on rank 0 is left with a sum of \"in\"[0]");
    broadcast(1, sum(gw_tile(f.in, 0, 1), in(1)));
    assert_rejected("it takes the sum of a value of \"in\"[1] and a value of \"in\"[0]");
    broadcast(1, second);
    assert_ok(check_allreduce());
}

static void nothing_else_reaches_the_result(void **state)
{
    (void)state;
    open_graph(2, 1);
    broadcast(0, sum(sum_of_two(0), out(1)));
    assert_rejected("is left with what \"out\"[0] on rank 1 held before the step");

    open_graph(2, 1);
    const gw_ref total = sum_of_two(0);
    compute("watch", gw_read(total));
    broadcast(0, total);
    assert_ok(check_allreduce());
    compute("clip", gw_update(out(1)));
    assert_rejected("\"out\"[0] on rank 1 is left with unknown values from node 5 (clip)");
}

static void a_port_gives_the_input_only_before_its_first_use(void **state)
{
    (void)state;
    for (int late = 0; late < 2; late++) {
        open_graph(2, 1);
        if (late)
            gw_graph_send(f.g, 0, in(1));
        gw_graph_port(f.g, "ready", (gw_operand[]){gw_write(in(1))}, 1);
        broadcast(0, sum(in(0), in(1)));
        gw_graph_port(f.g, "done", (gw_operand[]){gw_read(out(0))}, 1);
        if (late)
            assert_rejected("unknown values from node 1 (ready)");
        else
            assert_ok(check_allreduce());
    }
}

static void one_operation_holds_throughout(void **state)
{
    (void)state;
    open_graph(3, 1);
    broadcast(0, reduce(GW_OP_MAX, sum(in(0), in(1)), in(2)));
    assert_rejected(
        "node 3 (reduce): on the way to \"out\"[0] on rank 0, it takes the max of a sum");
    open_graph(3, 1);
    broadcast(0, sum(in(2), reduce(GW_OP_MIN, in(0), in(1))));
    assert_rejected("it takes the sum of a value of \"in\"[0] and a min of");

    open_graph(2, 2);
    broadcast(0, reduce(GW_OP_MIN, in(0), in(1)));
    broadcast(1, sum_of_two(1));
    assert_rejected("is left with a sum of \"in\"[1], but \"out\"[0] on rank 0 with a min of");
}

static void one_divisor_applies_to_every_term(void **state)
{
    (void)state;
    open_graph(2, 1);
    broadcast(0, sum(divided(in(0), 2), in(1)));
    assert_rejected("a value of \"in\"[0] divided by 2 and a value of \"in\"[0]");

    open_graph(2, 2);
    broadcast(0, sum(divided(in(0), 2), divided(in(1), 2)));
    broadcast(1, sum_of_two(1));
    assert_rejected("with a sum of \"in\"[0] divided by 2");
    for (int rank = 0; rank < 2; rank++)
        gw_graph_divide(f.g, gw_tile(f.out, rank, 1), 2);
    assert_ok(check_allreduce());

    open_graph(1, 2);
    gw_graph_divide(f.g, in(0), 2);
    assert_fails(gw_graph_check_allreduce(f.g, f.in, f.in), GW_ERR_GRAPH,
                 "no node writes \"in\"[1]");
}

static void recursive_doubling_needs_one_order_of_operands(void **state)
{
    (void)state;
    for (int ordered = 0; ordered < 2; ordered++) {
        open_graph(4, 1);
        gw_ref held[] = {in(0), in(1), in(2), in(3)};
        for (int bit = 1; bit < 4; bit *= 2) {
            gw_ref got[4];
            for (int rank = 0; rank < 4; rank++)
                got[rank] = gw_graph_send(f.g, rank, held[rank ^ bit]);
            for (int rank = 0; rank < 4; rank++) {
                const bool swap = ordered && (rank & bit);
                gw_graph_reduce(f.g, GW_OP_MAX, out(rank), swap ? got[rank] : held[rank],
                                swap ? held[rank] : got[rank]);
                held[rank] = out(rank);
            }
        }
        /* max(-0, +0) and the payloads of NaNs depend on the order. */
        if (ordered)
            assert_ok(check_allreduce());
        else
            assert_rejected("\"out\"[0] on rank 1 may differ in its bits from rank 0's");
    }
}

static void all_ranks_decode_one_code(void **state)
{
    (void)state;
    open_graph(2, 1);
    const gw_coding by = coding("codec=1bit");
    const gw_ref total = sum_of_two(0);
    const gw_ref copy = gw_graph_send(f.g, 1, total);

    gw_graph_transfer(f.g, out(0), total);
    gw_graph_transfer(f.g, out(1), coded(by, copy, gw_no_tile()));
    assert_rejected("may differ in its bits");

    /* Equal values have equal codes, unless the residuals or the codings differ. */
    gw_graph_transfer(f.g, out(0), coded(by, total, gw_no_tile()));
    assert_ok(check_allreduce());
    gw_graph_transfer(f.g, out(0), coded(coding("codec=2bit"), total, gw_no_tile()));
    assert_rejected("may differ in its bits");
    gw_graph_transfer(f.g, out(0), coded(by, total, new_state(0)));
    gw_graph_transfer(f.g, out(1), coded(by, copy, new_state(1)));
    assert_rejected("may differ in its bits");
}

static void a_residual_serves_one_tile_in_one_unit(void **state)
{
    (void)state;
    open_graph(2, 2);
    gw_coding by = coding("codec=1bit");
    gw_ref lost = new_state(0);
    for (int tile = 0; tile < 2; tile++)
        broadcast(tile, coded(by, sum_of_two(tile), lost));
    assert_rejected(
        "the code of a sum of \"in\"[1] and a residual that holds a residual of \"in\"[0]");

    for (int divisor = 1; divisor <= 2; divisor++) {
        open_graph(2, 1);
        by = coding("codec=1bit");
        lost = new_state(0);
        broadcast(0, coded(by, divided(sum(coded(by, in(0), lost), in(1)), divisor), lost));
        if (divisor == 1)
            assert_ok(check_allreduce());
        else
            assert_rejected("divided by 2 and a residual that holds");
    }
}

static void a_residual_smuggles_no_input(void **state)
{
    (void)state;
    open_graph(2, 1);
    broadcast(0, coded(coding("codec=1bit"), sum_of_two(0), in(0)));
    assert_rejected("a residual that holds a value of \"in\"[0]");

    open_graph(2, 1);
    const gw_ref lost = new_state(0);
    broadcast(0, coded(coding("codec=1bit"), sum_of_two(0), lost));
    assert_ok(check_allreduce());
    gw_graph_transfer(f.g, lost, in(1));
    assert_rejected(
        "node 6 (transfer): it overwrites \"lost\"[0] on rank 0, the residual of node 2");
}

static void it_must_work_in_place(void **state)
{
    (void)state;
    open_graph(2, 1);
    gw_graph_transfer(f.g, out(0), in(1));
    gw_graph_reduce(f.g, GW_OP_SUM, out(0), in(0), out(0));
    gw_graph_transfer(f.g, out(1), out(0));
    assert_rejected("rank 1 is counted twice and rank 0 is missing in \"out\"[0] on rank 0, if "
                    "\"in\" and \"out\" share an address");

    open_graph(2, 1);
    f.out = f.in;
    broadcast(0, sum_of_two(0));
    assert_ok(check_allreduce());
    broadcast(0, sum_of_two(0));
    assert_rejected("rank 0 is counted twice");
}

static void the_buffers_must_be_alike(void **state)
{
    (void)state;
    open_graph(2, 2);
    const gw_buffer others[] = {gw_graph_buffer(f.g, "b", GW_CALLER, 16, GW_F64, TILE),
                                gw_graph_buffer(f.g, "b", GW_CALLER, 16, GW_F32, 9),
                                gw_graph_buffer(f.g, "b", GW_CALLER, 16, GW_F32, 0)};

    for (size_t i = 0; i < LENGTH(others); i++)
        assert_fails(gw_graph_check_allreduce(f.g, f.in, others[i]), GW_ERR_ARGUMENT, "differ in");
    assert_fails(gw_graph_check_allreduce(f.g, (gw_buffer){0}, f.out), GW_ERR_ARGUMENT, "`in`");
    assert_fails(gw_graph_check_allreduce(f.g, f.in, (gw_buffer){9}), GW_ERR_ARGUMENT, "`out`");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        graph_test(every_built_in_algorithm_passes),
        graph_test(a_missing_or_repeated_rank_is_named),
        graph_test(a_term_that_overflows_the_hashes_is_still_seen),
        graph_test(every_tile_gets_its_own_inputs),
        graph_test(nothing_else_reaches_the_result),
        graph_test(a_port_gives_the_input_only_before_its_first_use),
        graph_test(one_operation_holds_throughout),
        graph_test(one_divisor_applies_to_every_term),
        graph_test(recursive_doubling_needs_one_order_of_operands),
        graph_test(all_ranks_decode_one_code),
        graph_test(a_residual_serves_one_tile_in_one_unit),
        graph_test(a_residual_smuggles_no_input),
        graph_test(it_must_work_in_place),
        graph_test(the_buffers_must_be_alike),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
