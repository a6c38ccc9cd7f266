/* gw_graph_check(): reads before writes, and where codes come from. */
#include "tests/graphs/fixture.h"

#define assert_rejected(words) assert_fails(gw_graph_check(f.g), GW_ERR_GRAPH, words)

static gw_ref encode(gw_coding by, gw_ref values)
{
    return gw_graph_encode(f.g, by, values, gw_no_tile());
}

static void an_empty_graph_passes(void **state)
{
    (void)state;
    assert_ok(gw_graph_create(3, &f.g));
    assert_ok(gw_graph_check(f.g));
}

static void scratch_is_written_before_it_is_read(void **state)
{
    (void)state;
    open_graph(2, 1);
    gw_graph_transfer(f.g, out(0), in(1));
    gw_graph_transfer(f.g, out(0), temporary(1));
    assert_rejected("node 1 (transfer): it reads temporary 0 on rank 1, which is scratch and not");
    assert_ok(gw_graph_status(f.g));

    open_graph(1, 1);
    compute("scale", gw_update(temporary(0)));
    assert_rejected("node 0 (scale): it reads temporary 0");

    open_graph(1, 1);
    const gw_ref sum = temporary(0);
    gw_graph_reduce(f.g, GW_OP_SUM, sum, sum, in(0));
    assert_rejected("node 0 (reduce): it reads temporary 0");

    open_graph(1, 1);
    gw_graph_encode(f.g, coding("codec=1bit"), in(0), temporary(0));
    assert_rejected("node 0 (encode): it reads temporary 0");
}

static void a_write_covers_one_tile_on_one_rank(void **state)
{
    (void)state;
    for (int place = 0; place < 8; place++) {
        open_graph(2, 2);
        const gw_buffer work[] = {gw_graph_buffer_like(f.g, "a", GW_SCRATCH, f.in),
                                  gw_graph_buffer_like(f.g, "b", GW_SCRATCH, f.in)};
        compute("fill", gw_write(gw_tile(work[0], 0, 1)));
        compute("use", gw_read(gw_tile(work[place / 4], place / 2 % 2, place % 2)));
        if (place == 1)
            assert_ok(gw_graph_check(f.g));
        else
            assert_rejected("node 1 (use): it reads");
    }
}

static void state_and_the_callers_tiles_need_no_write(void **state)
{
    (void)state;
    open_graph(1, 1);
    compute("use", gw_read(out(0)));
    compute("count", gw_update(gw_tile(gw_graph_buffer_like(f.g, "n", GW_STATE, f.in), 0, 0)));
    assert_ok(gw_graph_check(f.g));
}

static void a_code_keeps_its_coding_through_transfers_and_copies(void **state)
{
    (void)state;
    open_graph(3, 1);
    const gw_coding zero = coding("codec=1bit");
    const gw_coding mean = coding("codec=1bit, threshold=mean");
    const gw_ref relayed = gw_graph_send(f.g, 2, gw_graph_send(f.g, 1, encode(zero, in(0))));
    const gw_ref copied = gw_graph_send(f.g, 2, relayed);

    gw_graph_decode(f.g, zero, out(2), copied);
    assert_ok(gw_graph_check(f.g));
    gw_graph_accumulate(f.g, mean, out(2), in(2), copied);
    assert_rejected("node 5 (accumulate): temporary 3 on rank 2 holds a code that node 0 made by "
                    "another coding");
}

static void a_code_keeps_its_length(void **state)
{
    (void)state;
    /* At one bit, 7 and 8 values are padded to one size. */
    open_graph(1, 1);
    const gw_coding by = coding("codec=1bit");
    const gw_ref code = encode(by, in(0));
    gw_graph_decode(f.g, by, gw_graph_temporary(f.g, 0, TILE - 1, GW_F32), code);
    assert_rejected("node 1 (decode): temporary 0 on rank 0 holds a code that node 0 made for 8 "
                    "values, not 7");
}

static void only_a_kernel_that_writes_a_code_makes_it_unknown(void **state)
{
    (void)state;
    for (gw_access access = GW_READ; access <= GW_UPDATE; access++) {
        open_graph(1, 1);
        const gw_ref code = encode(coding("codec=2bit"), in(0));
        compute("recode", (gw_operand){code, access});
        gw_graph_decode(f.g, coding("codec=2bit, range=3"), out(0), code);
        if (access == GW_READ)
            assert_rejected("another coding");
        else
            assert_ok(gw_graph_check(f.g));
    }
}

static void a_code_is_followed_into_the_next_step(void **state)
{
    (void)state;
    for (int same = 0; same < 2; same++) {
        open_graph(2, 1);
        const gw_coding by = coding("codec=1bit");
        const gw_ref late = gw_tile(gw_graph_buffer(f.g, "late", GW_STATE, 12, GW_BYTE, 0), 1, 0);
        gw_graph_decode(f.g, same ? by : coding("codec=1bit, threshold=mean"), out(1), late);
        gw_graph_transfer(f.g, late, encode(by, in(0)));
        if (same)
            assert_ok(gw_graph_check(f.g));
        else
            assert_rejected("node 0 (decode): \"late\"[0] on rank 1 holds a code that node 1 made");
    }
}

static void a_graph_of_one_ranks_nodes_gets_the_local_checks(void **state)
{
    (void)state;
    for (int kept = 0; kept < 3; kept++) {
        open_graph_for(kept, 3, 1);
        const gw_coding by = coding("codec=4bit");
        gw_graph_decode(f.g, by, out(1), gw_graph_send(f.g, 1, encode(by, in(0))));
        assert_ok(gw_graph_check(f.g));
        assert_fails(check_allreduce(), GW_ERR_ARGUMENT, "only the nodes of rank");

        gw_graph_transfer(f.g, out(1), temporary(2));
        if (kept == 2)
            assert_rejected("node 3 (transfer): it reads temporary 2 on rank 2");
        else
            assert_ok(gw_graph_check(f.g));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        graph_test(an_empty_graph_passes),
        graph_test(scratch_is_written_before_it_is_read),
        graph_test(a_write_covers_one_tile_on_one_rank),
        graph_test(state_and_the_callers_tiles_need_no_write),
        graph_test(a_code_keeps_its_coding_through_transfers_and_copies),
        graph_test(a_code_keeps_its_length),
        graph_test(only_a_kernel_that_writes_a_code_makes_it_unknown),
        graph_test(a_code_is_followed_into_the_next_step),
        graph_test(a_graph_of_one_ranks_nodes_gets_the_local_checks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
