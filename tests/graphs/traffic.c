/* No declared graph can deadlock, so these tests damage the ranks' lists of transfers. */
#include "graphs/compile/program.h"
#include "graphs/verify/check.h"
#include "tests/graphs/fixture.h"

static gw_traffic traffic;

static gw_status drain(void)
{
    const gw_status status = gw_traffic_drain(f.g, &traffic);
    gw_traffic_free(&traffic);
    return status;
}

/* Each rank sends to the next. */
static void open_ring(int ranks)
{
    open_graph(ranks, 1);
    for (int rank = 0; rank < ranks; rank++)
        gw_graph_transfer(f.g, out((rank + 1) % ranks), in(rank));
    assert_ok(gw_traffic_make(f.g, &traffic));
}

static void drop(gw_queue *queue, size_t place)
{
    gw_end *end = queue->next + place;
    memmove(end, end + 1, (size_t)(--queue->stop - end) * sizeof *end);
}

static void swap_first_two(int rank)
{
    gw_end *ends = traffic.queues[rank].next;
    const gw_end first = ends[0];
    ends[0] = ends[1];
    ends[1] = first;
}

static void the_lists_are_those_that_a_plan_runs(void **state)
{
    (void)state;
    assert_ok(open_allreduce(5, 20000, "codec=2bit, chunk=4KiB, algo=striped"));
    assert_ok(gw_traffic_make(f.g, &traffic));

    for (int rank = 0; rank < 5; rank++) {
        const gw_end *end = traffic.queues[rank].next;
        gw_program program;
        assert_ok(gw_program_make(f.g, rank, 1, &program));
        for (size_t i = 0; i < program.jobs.count; i++) {
            const gw_job *job = &program.jobs.at[i];
            if (job->kind != GW_JOB_SEND && job->kind != GW_JOB_RECEIVE)
                continue;
            assert_int_equal(end->node, job->node);
            assert_int_equal(end->peer, job->peer);
            assert_int_equal(end->sequence, job->sequence);
            assert_int_equal(end->sends, job->kind == GW_JOB_SEND);
            end++;
        }
        assert_ptr_equal(end, traffic.queues[rank].stop);
        gw_program_free(&program);
    }
    assert_ok(drain());
}

static void an_end_without_a_match_is_named(void **state)
{
    (void)state;
    open_ring(4);
    drop(&traffic.queues[3], 0);
    assert_fails(drain(), GW_ERR_GRAPH,
                 "node 2 (transfer): deadlock: the send of \"in\"[0] on rank 2 has no match on "
                 "rank 3");

    open_ring(4);
    drop(&traffic.queues[1], 1);
    assert_fails(drain(), GW_ERR_GRAPH,
                 "the receive of \"out\"[0] on rank 2 has no match on rank 1");
}

static void every_dropped_end_is_noticed(void **state)
{
    (void)state;
    assert_ok(open_allreduce(3, 9000, "chunk=4KiB, algo=striped"));
    for (int rank = 0; rank < 3; rank++) {
        for (size_t place = 0; place < 16; place++) {
            assert_ok(gw_traffic_make(f.g, &traffic));
            assert_true(traffic.queues[rank].next + place < traffic.queues[rank].stop);
            drop(&traffic.queues[rank], place);
            assert_fails(drain(), GW_ERR_GRAPH, "deadlock");
        }
    }
}

/* The classic that eager sends hide: every rank sends before it receives. */
static void a_cycle_of_sends_is_a_deadlock(void **state)
{
    (void)state;
    for (int ranks = 2; ranks <= 5; ranks++) {
        open_ring(ranks);
        assert_ok(drain());

        open_ring(ranks);
        for (int rank = 1; rank < ranks; rank++)
            swap_first_two(rank);
        assert_fails(drain(), GW_ERR_GRAPH, "waits in a cycle");
    }
}

static void transfers_with_swapped_tags_are_noticed(void **state)
{
    (void)state;
    open_graph(2, 2);
    for (int tile = 0; tile < 2; tile++)
        gw_graph_transfer(f.g, gw_tile(f.out, 1, tile), gw_tile(f.in, 0, tile));
    assert_ok(gw_traffic_make(f.g, &traffic));
    traffic.queues[1].next[0].node = 1;
    traffic.queues[1].next[1].node = 0;
    assert_fails(drain(), GW_ERR_GRAPH,
                 "the send of \"in\"[0] on rank 0 meets the receive of \"out\"[1] on rank 1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        graph_test(the_lists_are_those_that_a_plan_runs),
        graph_test(an_end_without_a_match_is_named),
        graph_test(every_dropped_end_is_noticed),
        graph_test(a_cycle_of_sends_is_a_deadlock),
        graph_test(transfers_with_swapped_tags_are_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
