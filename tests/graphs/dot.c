/* gw_graph_write_dot(). Jobs are j1, j2 and so on; a transfer is two of them. */
#include "tests/graphs/fixture.h"

#include <stdio.h>

static char text[1 << 14];

static void draw(void)
{
    FILE *file = fmemopen(text, sizeof text, "w");
    assert_non_null(file);
    assert_ok(gw_graph_write_dot(f.g, file));
    assert_int_equal(fclose(file), 0);
}

static int occurrences(const char *words)
{
    int count = 0;
    for (const char *at = text; (at = strstr(at, words)) != NULL; at++)
        count++;
    return count;
}

static void the_striped_exchange_is_drawn_whole(void **state)
{
    (void)state;
    assert_ok(open_allreduce(2, 4096, "codec=1bit, algo=striped"));
    draw();
    assert_int_equal(occurrences("subgraph cluster_"), 2);
    assert_int_equal(occurrences("<b>encode 1bit</b>"), 4);
    assert_int_equal(occurrences("<b>send</b>"), 4);
    assert_int_equal(occurrences("<b>receive</b>"), 4);
    assert_int_equal(occurrences(", 272 bytes"), 8);
    assert_int_equal(occurrences("updates total residual[1]"), 1);
    assert_int_equal(occurrences(" -> "), 16);
    assert_int_equal(occurrences("dashed"), 0);
}

static void a_job_stands_in_its_ranks_box(void **state)
{
    (void)state;
    open_graph(2, 1);
    gw_graph_transfer(f.g, out(0), in(1));
    draw();
    const char *second = strstr(text, "rank 1");
    assert_true(strstr(text, "<b>receive</b><br/>out[0]") < second);
    assert_true(strstr(text, "<b>send</b><br/>in[0]") > second);
    assert_int_equal(occurrences("j1 -> j2"), 1);
}

static void an_order_is_drawn_only_where_no_path_gives_it(void **state)
{
    (void)state;
    open_graph(1, 1);
    const gw_ref twice = temporary(0);
    gw_graph_transfer(f.g, out(0), in(0));
    gw_graph_reduce(f.g, GW_OP_SUM, twice, out(0), out(0));
    gw_graph_divide(f.g, twice, 3);
    compute("watch", gw_read(out(0)));
    gw_graph_transfer(f.g, out(0), twice);
    draw();

    /* The last job overwrites what the first wrote, and what the second and the fourth read. */
    assert_int_equal(occurrences("j1 -> j2"), 1);
    assert_int_equal(occurrences("j3 -> j5"), 1);
    assert_int_equal(occurrences("j4 -> j5 [style=dashed]"), 1);
    assert_int_equal(occurrences(" -> "), 5);
}

static void names_are_escaped(void **state)
{
    (void)state;
    open_graph(1, 1);
    const gw_buffer odd = gw_graph_buffer_like(f.g, "a\\N\n]", GW_STATE, f.in);
    compute("<b>&\"", gw_read(gw_tile(odd, 0, 0)));
    draw();
    assert_int_equal(occurrences("<b>&#60;b&#62;&#38;&#34;</b><br/>a\\\\N &#93;[0]"), 1);

    /* Valid, Latin-1, a surrogate, and an overlong form. */
    compute("\xf0\x9f\x99\x82 \xe9 \xed\xa0\x80 \xc0\xaf", gw_read(in(0)));
    draw();
    assert_int_equal(occurrences("\xf0\x9f\x99\x82 \\\\xE9 \\\\xED\\\\xA0\\\\x80 \\\\xC0\\\\xAF"),
                     1);

    compute("", gw_read(in(0)));
    draw();
    assert_int_equal(occurrences("<b> </b>"), 1);
}

static void a_failed_write_is_reported(void **state)
{
    (void)state;
    FILE *full = fopen("/dev/full", "w");

    assert_non_null(full);
    open_graph(1, 1);
    assert_fails(gw_graph_write_dot(f.g, full), GW_ERR_SYSTEM,
                 "cannot write the drawing: No space");
    assert_fails(gw_graph_write_dot(f.g, NULL), GW_ERR_ARGUMENT, "file is NULL");
    fclose(full);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        graph_test(the_striped_exchange_is_drawn_whole),
        graph_test(a_job_stands_in_its_ranks_box),
        graph_test(an_order_is_drawn_only_where_no_path_gives_it),
        graph_test(names_are_escaped),
        graph_test(a_failed_write_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
