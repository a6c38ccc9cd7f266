/* The matching of the ranks' parts, which unlike a program for all ranks can be wrong. */
#include "graphs/compile/program.h"
#include "graphs/ir/parts.h"
#include "tests/graphs/fixture.h"

enum {
    MOST_RANKS = 5,
    MOST_ENDS = 64
};

/* One end of a transfer of a temporary. */
typedef struct end {
    int peer;
    bool sends;
    size_t count;
} end;

static end ends[MOST_RANKS][MOST_ENDS];
static size_t counts[MOST_RANKS];

static void declare_ends(void *unused, int rank)
{
    (void)unused;
    for (const end *e = ends[rank]; e < ends[rank] + counts[rank]; e++) {
        const gw_route route = {e->sends ? rank : e->peer, e->sends ? e->peer : rank, -1};
        const gw_tile_info shape = {.type = GW_F32, .count = e->count};
        const gw_ref tile = e->count != TILE ? gw_graph_temporary_as(f.g, rank, shape)
                            : e->sends       ? in(rank)
                                             : out(rank);
        gw_graph_move(f.g, rank, route, tile, tile, shape);
    }
}

static gw_status match(int ranks)
{
    open_graph(ranks, 1);
    gw_graph_add_parts(f.g, 0, declare_ends, NULL);
    return gw_graph_status(f.g);
}

static void add_transfer(int from, int to, size_t count)
{
    ends[from][counts[from]++] = (end){to, true, count};
    ends[to][counts[to]++] = (end){from, false, count};
}

/* Each rank sends to the next. */
static void list_ring(int ranks)
{
    memset(counts, 0, sizeof counts);
    for (int rank = 0; rank < ranks; rank++)
        add_transfer(rank, (rank + 1) % ranks, TILE);
}

/* The transfers that the plans of an allreduce run. */
static void list_allreduce(int ranks)
{
    assert_ok(open_allreduce(ranks, 9000, "chunk=4KiB, algo=striped"));
    for (int rank = 0; rank < ranks; rank++) {
        gw_program program;
        assert_ok(gw_program_make(f.g, rank, 1, &program));
        counts[rank] = 0;
        for (const gw_job *job = program.jobs.at; job < program.jobs.at + program.jobs.count; job++)
            if (job->kind != GW_JOB_COMPUTE)
                ends[rank][counts[rank]++] = (end){job->peer, job->kind == GW_JOB_SEND, TILE};
        gw_program_free(&program);
    }
}

static void drop(int rank, size_t index)
{
    end *e = &ends[rank][index];
    assert_true(index < counts[rank]);
    memmove(e, e + 1, (--counts[rank] - index) * sizeof *e);
}

static void swap_first_two(int rank)
{
    const end first = ends[rank][0];
    ends[rank][0] = ends[rank][1];
    ends[rank][1] = first;
}

static void an_end_without_a_match_is_named(void **state)
{
    (void)state;
    list_ring(4);
    drop(0, 1);
    assert_fails(match(4), GW_ERR_GRAPH,
                 "node 3 (transfer): deadlock: the send of \"in\"[0] on rank 3 has no match on "
                 "rank 0");

    list_ring(4);
    drop(1, 1);
    assert_fails(match(4), GW_ERR_GRAPH,
                 "the receive of \"out\"[0] on rank 2 has no match on rank 1");
}

static void every_dropped_end_is_noticed(void **state)
{
    (void)state;
    list_allreduce(3);
    assert_ok(match(3));
    for (int rank = 0; rank < 3; rank++) {
        for (size_t index = 0; index < 16; index++) {
            list_allreduce(3);
            drop(rank, index);
            assert_fails(match(3), GW_ERR_GRAPH, "deadlock");
        }
    }
}

/* The classic that eager sends hide: every rank sends before it receives. */
static void a_cycle_of_sends_is_a_deadlock(void **state)
{
    (void)state;
    for (int ranks = 2; ranks <= MOST_RANKS; ranks++) {
        list_ring(ranks);
        assert_ok(match(ranks));
        assert_int_equal(f.g->nodes.count, ranks);

        for (int rank = 1; rank < ranks; rank++)
            swap_first_two(rank);
        assert_fails(match(ranks), GW_ERR_GRAPH, "waits in a cycle");
    }
}

static void transfers_with_swapped_tags_are_noticed(void **state)
{
    (void)state;
    memset(counts, 0, sizeof counts);
    add_transfer(0, 1, TILE);
    add_transfer(0, 1, 3);
    assert_ok(match(2));
    swap_first_two(0);
    assert_fails(match(2), GW_ERR_GRAPH, "\"out\"[0] on rank 1 holds 8 of f32, where 3 of f32");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        graph_test(an_end_without_a_match_is_named),
        graph_test(every_dropped_end_is_noticed),
        graph_test(a_cycle_of_sends_is_a_deadlock),
        graph_test(transfers_with_swapped_tags_are_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
