/* Broadcast, gather, allgather, reduce-scatter and barrier under MPI. */
#include "tests/support/tensors.h"

#include <gradweave/collectives.h>

enum {
    MOST_RANKS = 8,
    /* Past MPI's eager limits, for the largest parts. */
    UNIT = 3001
};

static const char *const ALGORITHMS[] = {
    NULL,        "algo=striped, chunk=4KiB", "algo=ring, chunk=4KiB",
    "algo=tree", "algo=halving, relay=on",   "algo=hierarchical, chunk=4KiB"};

typedef struct layout {
    size_t counts[MOST_RANKS];
    const size_t *listed; /* NULL for equal parts */
    size_t own, before, total;
} layout;

enum {
    LAYOUTS = 4
};

/* Equal parts, empty parts, and two kinds of unequal ones. */
static void lay_out(layout *l, int kind)
{
    assert_true(world_size <= MOST_RANKS);
    *l = (layout){.listed = kind >= 2 ? l->counts : NULL};
    for (int rank = 0; rank < world_size; rank++) {
        const size_t sizes[LAYOUTS] = {7, 0, (size_t)(rank % 3) * UNIT, rank == 0 ? 5 : 1};
        l->counts[rank] = sizes[kind];
        l->before += rank < world_rank ? sizes[kind] : 0;
        l->total += sizes[kind];
    }
    l->own = l->counts[world_rank];
}

/* Free it. The same on all ranks. */
static char *draw_bytes(size_t bytes, uint32_t seed)
{
    char *data = malloc(bytes + 1);
    rng r = rng_seeded(seed);

    assert_non_null(data);
    for (size_t i = 0; i < bytes; i++)
        data[i] = (char)rng_below(&r, 256);
    return data;
}

static void check_broadcast(gw_engine *engine, size_t bytes, int root, const char *options)
{
    char *expected = draw_bytes(bytes, 1);
    char *data = draw_bytes(bytes, world_rank == root ? 1 : 2);

    assert_ok(gw_broadcast(engine, bytes > 0 ? data : NULL, bytes, GW_BYTE, root, options));
    assert_memory_equal(data, expected, bytes);
    free(expected);
    free(data);
}

static void broadcast_copies_from_every_root(void **state)
{
    for (size_t k = 0; k < LENGTH(ALGORITHMS); k++)
        for (int root = 0; root < world_size; root++)
            check_broadcast(*state, (size_t)10 * UNIT, root, ALGORITHMS[k]);
    check_broadcast(*state, 0, 0, NULL);
    check_broadcast(*state, 1, world_size - 1, NULL);
}

/* A root of -1 stands for an allgather. The plan's second call is in place. */
static void check_gather(gw_engine *engine, int kind, gw_dtype type, int root, const char *options)
{
    const size_t size = type == GW_BYTE ? 1 : sizeof(double);
    const bool receives = root < 0 || root == world_rank;
    layout l;

    lay_out(&l, kind);
    for (uint32_t in_place = 0; in_place < 2; in_place++) {
        char *expected = draw_bytes(l.total * size, in_place);
        char *out = draw_bytes(l.total * size, 2);
        const char *in = l.own > 0 ? expected + l.before * size : NULL;
        if (in_place && in != NULL)
            in = memcpy(out + l.before * size, in, l.own * size);

        assert_ok(root < 0 ? gw_allgather(engine, in, out, l.own, l.listed, type, options)
                           : gw_gather(engine, in, receives ? out : NULL, l.own, l.listed, type,
                                       root, options));
        if (receives)
            assert_memory_equal(out, expected, l.total * size);
        free(expected);
        free(out);
    }
}

static void gathers_put_the_parts_side_by_side(void **state)
{
    for (int kind = 0; kind < LAYOUTS; kind++) {
        for (size_t k = 0; k < LENGTH(ALGORITHMS); k++)
            check_gather(*state, kind, k % 2 ? GW_BYTE : GW_F64, -1, ALGORITHMS[k]);
        for (int root = 0; root < world_size; root++)
            check_gather(*state, kind, root % 2 ? GW_F64 : GW_BYTE, root, "chunk=4KiB");
    }
}

/* Returns the largest error of this rank's part, averaged over steps of the same input. */
static double scatter_error(gw_engine *engine, int kind, const char *options, int steps)
{
    layout l;
    lay_out(&l, kind);
    const tensor in = tensor_make(GW_F32, l.total);
    const tensor apart = tensor_make(GW_F32, l.own);
    const tensor sum = tensor_make(GW_F64, l.own);
    double worst = 0;

    for (int step = 0; step < steps; step++) {
        float *out = step % 2 == 0 ? apart.data : (float *)in.data + l.before;
        fill_pattern(in, world_rank, 0);
        assert_ok(gw_reduce_scatter(engine, "t", in.data, out, l.own, l.listed, GW_F32, options));
        for (size_t i = 0; i < l.own; i++)
            tensor_set(sum, i, tensor_get(sum, i) + out[i]);
    }
    for (size_t i = 0; i < l.own; i++) {
        const double expected = pattern_sum(world_size) * pattern(l.before + i, 0);
        assert_true(isfinite(tensor_get(sum, i)));
        worst = fmax(worst, fabs(tensor_get(sum, i) / steps - expected));
    }
    assert_ok(gw_forget(engine, "t"));
    free(in.data);
    free(apart.data);
    free(sum.data);
    return worst;
}

static void reduce_scatter_leaves_each_rank_its_part(void **state)
{
    for (int kind = 0; kind < LAYOUTS; kind++)
        for (size_t k = 0; k < LENGTH(ALGORITHMS); k++)
            assert_true(scatter_error(*state, kind, ALGORITHMS[k], 2) == 0);
}

static void reduce_scatter_makes_up_for_its_codec(void **state)
{
    const double once = scatter_error(*state, 2, "codec=4bit", 1);
    const double averaged = scatter_error(*state, 2, "codec=4bit", 32);

    assert_int_equal(once > 0, world_rank % 3 != 0);
    assert_true(averaged <= once / 8);
}

/* Each rank in turn comes late, and says so just before it enters. */
static void nobody_leaves_a_barrier_before_the_last_arrives(void **state)
{
    MPI_Win window;
    MPI_Aint size = 0;
    int unit = 0;
    _Atomic int *arrivals = NULL;

    MPI_Win_allocate_shared(sizeof *arrivals, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &arrivals, &window);
    MPI_Win_shared_query(window, 0, &size, &unit, &arrivals);
    *arrivals = 0;
    meet(MPI_COMM_WORLD);
    for (int late = 0; late < world_size; late++) {
        sleep_seconds(world_rank == late ? 0.03 : 0);
        ++*arrivals;
        assert_ok(gw_barrier(*state, NULL));
        assert_true(*arrivals >= (late + 1) * world_size);
    }
    MPI_Win_free(&window);
}

static void old_shapes_make_way_for_new_ones(void **state)
{
    for (size_t bytes = 1; bytes <= 40; bytes++)
        check_broadcast(*state, bytes, 0, NULL);
    for (size_t bytes = 40; bytes >= 1; bytes--)
        check_broadcast(*state, bytes, 0, NULL);
}

/* `wrong` on the last rank, and `right` on the others. */
#define ON_LAST(wrong, right) (is_last_rank() ? (wrong) : (right))

static void one_ranks_bad_argument_fails_all(void **state)
{
    gw_engine *e = *state;
    float in[2 * MOST_RANKS] = {0};
    float out[2 * MOST_RANKS] = {1};
    const size_t twos[MOST_RANKS] = {2, 2, 2, 2, 2, 2, 2, 2};
    const int last = world_size - 1;

    assert_fails(gw_broadcast(e, ON_LAST(NULL, out), 2, GW_F32, 0, NULL), GW_ERR_ARGUMENT,
                 "data is NULL");
    assert_fails(gw_broadcast(e, out, 2, GW_F32, ON_LAST(world_size, 0), NULL), GW_ERR_ARGUMENT,
                 "is not one of the");
    assert_fails(gw_gather(e, in, NULL, 2, NULL, GW_F32, last, NULL), GW_ERR_ARGUMENT,
                 "out is NULL");
    assert_fails(gw_allgather(e, ON_LAST(MPI_IN_PLACE, in), out, 2, NULL, GW_F32, NULL),
                 GW_ERR_ARGUMENT, "MPI_IN_PLACE");
    assert_fails(gw_allgather(e, ON_LAST(out + 1, in), out, 2, NULL, GW_F32, NULL), GW_ERR_ARGUMENT,
                 "overlap");
    assert_fails(gw_allgather(e, in, out, ON_LAST(1, 2), twos, GW_F32, NULL), GW_ERR_ARGUMENT,
                 "count is 1, but counts[");
    assert_fails(gw_allgather(e, in, out, ON_LAST(SIZE_MAX, 2), NULL, GW_F32, NULL),
                 GW_ERR_ARGUMENT, "too large");
    assert_fails(gw_reduce_scatter(e, ON_LAST(NULL, "t"), in, out, 2, NULL, GW_F32, NULL),
                 GW_ERR_ARGUMENT, "name is NULL");
    assert_fails(gw_reduce_scatter(e, "t", in, out, 2, NULL, GW_F32, "op=max, codec=1bit"),
                 GW_ERR_OPTION, "cannot use codec");
    assert_fails(gw_barrier(e, ON_LAST("timeout=soon", NULL)), GW_ERR_OPTION, "soon");
    assert_fails(gw_barrier(NULL, NULL), GW_ERR_ARGUMENT, "engine is NULL");
    assert_true(out[0] == 1);
    assert_engine_sums(e, MPI_COMM_WORLD, 0);
}

static void options_that_mean_nothing_are_refused(void **state)
{
    float data[MOST_RANKS] = {0};

    assert_fails(gw_broadcast(*state, data, 1, GW_F32, 0, "codec=1bit"), GW_ERR_OPTION, "codec");
    assert_fails(gw_allgather(*state, data + world_rank, data, 1, NULL, GW_F32, "op=mean"),
                 GW_ERR_OPTION, "op");
}

static void ranks_that_disagree_are_told_on_what(void **state)
{
    gw_engine *e = *state;
    float in[2 * MOST_RANKS] = {0};
    float out[2 * MOST_RANKS] = {1};
    const size_t counts[MOST_RANKS] = {ON_LAST(2, 1), 1, 1, 1, 1, 1, 1, 1};

    if (world_size == 1)
        return;
    assert_fails(gw_broadcast(e, out, 2, GW_F32, ON_LAST(1, 0), NULL), GW_ERR_MISMATCH, "on root");
    assert_fails(gw_broadcast(e, out, ON_LAST(1, 2), GW_F32, 0, NULL), GW_ERR_MISMATCH, "on count");
    assert_fails(gw_allgather(e, in, out, ON_LAST(1, 2), NULL, GW_F32, NULL), GW_ERR_MISMATCH,
                 "on counts");
    assert_fails(gw_gather(e, in, out, 1, counts, GW_F32, 0, NULL), GW_ERR_MISMATCH, "on counts");
    assert_fails(ON_LAST(gw_barrier(e, NULL), gw_allgather(e, in, out, 1, NULL, GW_F32, NULL)),
                 GW_ERR_MISMATCH, "on the call");
    assert_true(out[0] == 1);
    assert_engine_sums(e, MPI_COMM_WORLD, 0);

    assert_ok(gw_allreduce(e, "t", in, out, 2, GW_F32, NULL));
    assert_fails(gw_reduce_scatter(e, "t", in, out, 2, NULL, GW_F32, NULL), GW_ERR_MISMATCH,
                 "gw_forget");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(broadcast_copies_from_every_root),
        engine_test(gathers_put_the_parts_side_by_side),
        engine_test(reduce_scatter_leaves_each_rank_its_part),
        engine_test(reduce_scatter_makes_up_for_its_codec),
        engine_test(nobody_leaves_a_barrier_before_the_last_arrives),
        engine_test(old_shapes_make_way_for_new_ones),
        engine_test(one_ranks_bad_argument_fails_all),
        engine_test(ranks_that_disagree_are_told_on_what),
        engine_test(options_that_mean_nothing_are_refused),
    };
    return harness_main(argc, argv, tests);
}
