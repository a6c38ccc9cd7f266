/* What a graph refuses as it is declared. */
#include "tests/graphs/fixture.h"

/* Makes one call in a new graph of two ranks, which must then hold this error. */
#define assert_refused(call, words)                              \
    do {                                                         \
        open_graph(2, 2);                                        \
        (call);                                                  \
        assert_fails(gw_graph_status(f.g), GW_ERR_GRAPH, words); \
    } while (0)

static gw_ref tile_of(gw_dtype type, size_t count)
{
    return gw_graph_temporary(f.g, 0, count, type);
}

static gw_ref message(int rank)
{
    return gw_graph_message(f.g, rank, TILE, GW_F32);
}

static void bad_buffers_are_refused(void **state)
{
    (void)state;
    assert_refused(gw_graph_buffer(f.g, NULL, GW_CALLER, 1, GW_F32, 0), "name of a buffer is NULL");
    assert_refused(gw_graph_buffer(f.g, "b", (gw_storage)3, 1, GW_F32, 0), "not a gw_storage");
    assert_refused(gw_graph_buffer(f.g, "b", GW_STATE, 1, (gw_dtype)99, 0), "99 is not a gw_dtype");
    assert_refused(gw_graph_buffer_tiled(f.g, "b", GW_STATE, NULL, 1, GW_F32), "lengths are NULL");
    assert_refused(gw_graph_buffer_tiled(f.g, "b", GW_STATE, NULL, -1, GW_F32), "is negative");
    assert_refused(gw_graph_buffer_like(f.g, "b", GW_STATE, (gw_buffer){3}), "undeclared buffer");
    assert_refused(temporary(2), "on rank 2 of 2");
    assert_refused(message(-1), "on rank -1 of 2");
    assert_refused(tile_of((gw_dtype)-1, 1), "is not a gw_dtype");
    assert_refused(gw_graph_temporary_like(f.g, 0, in(2)), "\"in\"[0] on rank 2, does not exist");
}

static void missing_tiles_are_refused(void **state)
{
    (void)state;
    assert_refused(gw_graph_transfer(f.g, out(0), gw_tile(f.in, 1, 2)),
                   "node 0 (transfer): operand 1, \"in\"[2] on rank 1, does not exist");
    assert_refused(gw_graph_transfer(f.g, gw_tile(f.in, 1, -1), in(0)), "\"in\"[-1] on rank 1");
    assert_refused(gw_graph_transfer(f.g, out(2), in(0)), "\"out\"[0] on rank 2, does not exist");
    assert_refused(gw_graph_transfer(f.g, gw_no_tile(), in(0)), "an undeclared buffer");
    assert_refused(gw_graph_send(f.g, 1, in(-1)), "(transfer): its source, \"in\"[0] on rank -1");
    assert_refused(gw_graph_send(f.g, 2, in(0)), "(transfer): it goes to rank 2 of 2");

    open_graph(2, 1);
    gw_ref moved = temporary(0);
    moved.rank = 1;
    gw_graph_transfer(f.g, moved, in(0));
    assert_fails(gw_graph_status(f.g), GW_ERR_GRAPH, "temporary 0 on rank 1, does not exist");
}

static void unlike_tiles_are_refused(void **state)
{
    (void)state;
    assert_refused(gw_graph_transfer(f.g, tile_of(GW_F32, 7), in(1)), "holds 7 of");
    assert_refused(gw_graph_transfer(f.g, tile_of(GW_BYTE, 32), in(1)), "holds 32 of");
    assert_refused(gw_graph_transfer(f.g, message(0), in(1)), "must not be a message");
    assert_refused(gw_graph_transfer(f.g, out(0), message(1)), "must be a message");
    assert_refused(gw_graph_reduce(f.g, GW_OP_SUM, out(0), in(0), in(1)), "on ranks 0 and 1");
    assert_refused(gw_graph_reduce(f.g, GW_OP_SUM, out(0), in(0), tile_of(GW_F64, TILE)),
                   "(reduce): temporary 0 on rank 0 holds 8 of");
    assert_refused(gw_graph_reduce(f.g, GW_OP_SUM, message(0), in(0), in(0)), "must not be a");
    assert_refused(gw_graph_reduce(f.g, (gw_op)3, out(0), in(0), in(0)), "3 is not a gw_op");
    assert_refused(gw_graph_divide(f.g, tile_of(GW_BYTE, 1), 2), "node 0 (divide)");
}

static void nothing_rounds_integers(void **state)
{
    (void)state;
    assert_refused(gw_graph_divide(f.g, tile_of(GW_I64, 1), 2), "i64 would be rounded");
    assert_refused(gw_graph_convert(f.g, out(0), tile_of(GW_I32, TILE)), "8 of i32");
    assert_refused(gw_graph_convert(f.g, tile_of(GW_I32, TILE), in(0)), "8 of i32");
    assert_refused(gw_graph_convert(f.g, tile_of(GW_I8, 1), tile_of(GW_U8, 1)), "1 of i8");
    assert_refused(gw_graph_reduce(f.g, GW_OP_SUM, out(0), in(0), tile_of(GW_U32, TILE)), "of u32");
    assert_refused(gw_graph_encode(f.g, coding("codec=1bit"), tile_of(GW_I32, 1), gw_no_tile()),
                   "1 of i32");

    open_graph(1, 1);
    assert_int_equal(gw_graph_coding(f.g, GW_U8, "codec=8bit").id, 0);
    assert_fails(gw_graph_status(f.g), GW_ERR_OPTION, "u8 cannot use codec=8bit");
}

static void bad_divisors_are_refused(void **state)
{
    (void)state;
    assert_refused(gw_graph_divide(f.g, out(0), 0), "zero or not finite");
    assert_refused(gw_graph_divide(f.g, out(0), NAN), "zero or not finite");
    assert_refused(gw_graph_divide(f.g, out(0), -INFINITY), "zero or not finite");
    assert_refused(gw_graph_divide(f.g, out(0), 1e-60), "out of the range of a float");
    assert_refused(gw_graph_divide(f.g, out(0), -1e60), "out of the range of a float");

    open_graph(1, 1);
    gw_graph_divide(f.g, tile_of(GW_F64, 1), 1e60);
    assert_ok(gw_graph_status(f.g));
}

static void bad_codec_steps_are_refused(void **state)
{
    (void)state;
    const char *one = "codec=1bit";

    assert_refused(gw_graph_encode(f.g, (gw_coding){1}, in(0), gw_no_tile()), "coding was not");
    assert_refused(gw_graph_encode(f.g, coding(one), in(0), in(0)), "also its residual");
    assert_refused(gw_graph_encode(f.g, coding(one), in(0), out(1)), "on ranks 0 and 1");
    assert_refused(gw_graph_encode(f.g, coding(one), in(0), tile_of(GW_F32, 9)), "holds 9 of");
    assert_refused(gw_graph_encode(f.g, coding(one), message(0), gw_no_tile()), "must not be a");
    assert_refused(gw_graph_encode(f.g, coding(one), tile_of(GW_F64, 1), gw_no_tile()), "holds 1");
    assert_refused(gw_graph_decode(f.g, coding(one), out(0), tile_of(GW_BYTE, 11)), "where 12 of");
    assert_refused(gw_graph_decode(f.g, coding(one), out(1), tile_of(GW_BYTE, 12)), "1 and 0");
    assert_refused(gw_graph_accumulate(f.g, coding(one), out(0), in(0), in(0)), "(accumulate)");

    open_graph(1, 1);
    assert_int_equal(coding("codec=none").id, 0);
    assert_fails(gw_graph_status(f.g), GW_ERR_OPTION, "a codec other than none");
    open_graph(1, 1);
    assert_int_equal(coding("codec=1bit, algo=ring").id, 0);
    assert_fails(gw_graph_status(f.g), GW_ERR_OPTION, "algo");
}

static void bad_kernels_and_ports_are_refused(void **state)
{
    (void)state;
    const gw_operand two_ranks[] = {gw_read((gw_ref){1, 0, 0}), gw_read((gw_ref){1, 1, 0})};

    assert_refused(gw_graph_kernel(f.g, NULL, do_nothing, NULL), "name of a kernel is NULL");
    assert_refused(gw_graph_kernel(f.g, "k", NULL, NULL), "its function is NULL");
    assert_refused(gw_graph_compute(f.g, (gw_kernel){1}, 0, two_ranks, 1), "kernel was not");
    assert_refused(compute("k", (gw_operand){in(0), (gw_access)0}), "(k): operand 0 has no valid");
    assert_refused(gw_graph_port(f.g, NULL, two_ranks, 1), "name of a port is NULL");
    assert_refused(gw_graph_port(f.g, "p", NULL, 1), "(p): its operands are NULL");
    assert_refused(gw_graph_port(f.g, "p", two_ranks, 0), "operands, not 0");
    assert_refused(gw_graph_port(f.g, "p", two_ranks, 2), "only a transfer spans two");
    assert_refused(gw_graph_port(f.g, "p", (gw_operand[]){gw_write(temporary(0))}, 1), "be lent");

    /* The first built-in kernel has this id. */
    open_graph(2, 1);
    gw_graph_divide(f.g, out(0), 2);
    gw_graph_compute(f.g, (gw_kernel){1}, 0, two_ranks, 1);
    assert_fails(gw_graph_status(f.g), GW_ERR_GRAPH, "node 1 (compute): its kernel was not");
}

/* Every call does nothing, and every handle is zeroed. */
static void assert_inert(gw_graph *g)
{
    const gw_operand operand = gw_read(in(0));
    const gw_coding first = {1};
    const size_t length = 1;

    assert_int_equal(gw_graph_buffer(g, "b", GW_STATE, 1, GW_F32, 0).id, 0);
    assert_int_equal(gw_graph_buffer_tiled(g, "b", GW_STATE, &length, 1, GW_F32).id, 0);
    assert_int_equal(gw_graph_buffer_like(g, "b", GW_STATE, f.in).id, 0);
    assert_int_equal(gw_graph_temporary(g, 0, 1, GW_F32).buffer, 0);
    assert_int_equal(gw_graph_temporary_like(g, 0, in(0)).buffer, 0);
    assert_int_equal(gw_graph_message(g, 0, 1, GW_F32).buffer, 0);
    assert_int_equal(gw_graph_send(g, 1, in(0)).buffer, 0);
    assert_int_equal(gw_graph_coding(g, GW_F32, "codec=1bit").id, 0);
    assert_int_equal(gw_graph_encode(g, first, in(0), gw_no_tile()).buffer, 0);
    assert_int_equal(gw_graph_kernel(g, "k", do_nothing, NULL).id, 0);
    assert_int_equal(gw_graph_port(g, "p", &operand, 1).id, 0);
    gw_graph_transfer(g, out(1), in(0));
    gw_graph_reduce(g, GW_OP_SUM, out(0), in(0), in(0));
    gw_graph_divide(g, out(0), 2);
    gw_graph_decode(g, first, out(0), in(0));
    gw_graph_accumulate(g, first, out(0), in(0), in(0));
    gw_graph_compute(g, (gw_kernel){1}, 0, &operand, 1);
}

static void the_first_error_stays(void **state)
{
    (void)state;
    open_graph(2, 1);
    gw_graph_transfer(f.g, out(1), in(0));
    gw_graph_divide(f.g, out(1), 0);
    assert_inert(f.g);
    assert_int_equal(f.g->nodes.count, 1);
    assert_fails(gw_graph_check(f.g), GW_ERR_GRAPH, "node 1 (divide)");
    assert_fails(check_allreduce(), GW_ERR_GRAPH, "node 1 (divide)");
    assert_fails(gw_graph_write_dot(f.g, stdout), GW_ERR_GRAPH, "node 1 (divide)");
}

static void a_null_graph_is_an_error(void **state)
{
    (void)state;
    assert_inert(NULL);
    assert_int_equal(gw_graph_ranks(NULL), 0);
    assert_int_equal(gw_graph_tiles(NULL, f.in), 0);
    assert_fails(gw_graph_create(1, NULL), GW_ERR_ARGUMENT, "is NULL");
    assert_fails(gw_graph_check(NULL), GW_ERR_ARGUMENT, "graph is NULL");
    assert_fails(check_allreduce(), GW_ERR_ARGUMENT, "graph is NULL");
    assert_fails(gw_graph_write_dot(NULL, stdout), GW_ERR_ARGUMENT, "graph is NULL");
}

static void a_long_name_is_cut_between_characters(void **state)
{
    (void)state;
    gw_text name = {0};

    for (int i = 0; i < 40; i++)
        gw_text_add(&name, "\xc3\xa9");
    open_graph(1, 1);
    const gw_buffer buffer = gw_graph_buffer_like(f.g, name.chars, GW_STATE, f.in);
    assert_int_equal(strlen(gw_graph_find_buffer(f.g, buffer.id)->name), 62);
}

static uint64_t hash_of(int kept, int to, double divisor)
{
    open_graph_for(kept, 3, 1);
    gw_graph_divide(f.g, gw_graph_send(f.g, to, in(1)), divisor);
    return f.g->hash;
}

static void the_hash_covers_the_nodes_of_other_ranks(void **state)
{
    (void)state;
    const uint64_t whole = hash_of(GW_ALL_RANKS, 2, 3);

    assert_int_equal(hash_of(0, 2, 3), whole);
    assert_int_equal(f.g->nodes.count, 0);
    assert_int_not_equal(hash_of(0, 1, 3), whole);
    assert_int_not_equal(hash_of(0, 2, 4), whole);
}

static void equal_steps_share_a_kernel(void **state)
{
    (void)state;
    open_graph(1, 1);
    for (int i = 0; i < 3000; i++)
        gw_graph_divide(f.g, out(0), 2 + i % 1000);
    assert_int_equal(f.g->kernels.count, 1000);
    for (int i = 0; i < 3000; i++)
        assert_true(gw_graph_kernel_of(f.g, &f.g->nodes.at[i])->divisor == 2 + i % 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        graph_test(bad_buffers_are_refused),
        graph_test(missing_tiles_are_refused),
        graph_test(unlike_tiles_are_refused),
        graph_test(nothing_rounds_integers),
        graph_test(bad_divisors_are_refused),
        graph_test(bad_codec_steps_are_refused),
        graph_test(bad_kernels_and_ports_are_refused),
        graph_test(the_first_error_stays),
        graph_test(a_null_graph_is_an_error),
        graph_test(a_long_name_is_cut_between_characters),
        graph_test(the_hash_covers_the_nodes_of_other_ranks),
        graph_test(equal_steps_share_a_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
