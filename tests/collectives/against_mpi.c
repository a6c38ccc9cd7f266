/* Reduce, scatter and alltoall: each case runs here and on MPI, and the bytes must agree. */
#include "tests/support/integers.h"
#include "tests/support/tensors.h"

#include <gradweave/audit.h>
#include <gradweave/collectives.h>
#include <gradweave/residuals.h>

#include <stdio.h>

enum {
    MOST_RANKS = 9,
    CASES = 24,
    /* Parts that ride on the negotiation, and parts that pass MPI's eager limits. */
    SMALL = 5,
    LARGE = 9000,
    ROOM = MOST_RANKS * LARGE + 8 /* what no result needs must stay untouched */
};

static const char *const OPTIONS[] = {"",
                                      "algo=striped, chunk=8KiB",
                                      "algo=ring, chunk=8KiB",
                                      "algo=tree",
                                      "algo=halving, relay=on",
                                      "algo=hierarchical, chunk=8KiB",
                                      "algo=oneshot"};

static double in[ROOM], ours[ROOM], theirs[ROOM];

/* Small whole numbers, whose sums are exact in any order. */
static void draw_input(int step)
{
    rng r = rng_seeded((uint32_t)(step * MOST_RANKS + world_rank));

    assert_true(world_size <= MOST_RANKS);
    for (int i = 0; i < world_size * LARGE + 8; i++)
        in[i] = ours[i] = theirs[i] = (double)rng_below(&r, 1 << 20);
}

static bool ours_equals(const void *other)
{
    return memcmp((const void *)ours, other, sizeof ours) == 0;
}

/* Many are empty. */
static size_t draw_count(rng *r, int step)
{
    return rng_below(r, 4) == 0 ? 0 : rng_below(r, step % 4 == 0 ? LARGE : SMALL);
}

typedef struct parts {
    size_t counts[MOST_RANKS], total;
    int sizes[MOST_RANKS], starts[MOST_RANKS]; /* for MPI */
} parts;

static void add_part(parts *p, int rank, size_t count)
{
    p->counts[rank] = count;
    p->sizes[rank] = (int)count;
    p->starts[rank] = (int)p->total;
    p->total += count;
}

static void reduce_gives_what_mpi_does(void **state)
{
    const MPI_Op ops[] = {[GW_OP_SUM] = MPI_SUM, [GW_OP_MAX] = MPI_MAX, [GW_OP_MIN] = MPI_MIN};
    rng r = rng_seeded(1);

    for (int step = 0; step < CASES; step++) {
        const size_t count = draw_count(&r, step) * (size_t)world_size;
        const int root = step % world_size;
        const size_t op = rng_below(&r, LENGTH(ops));
        const bool as_integers = rng_below(&r, 3) == 0;
        char options[100];

        snprintf(options, sizeof options, "op=%s %s", OP_NAMES[op], OPTIONS[step % 7]);
        for (int in_place = 0; in_place < 2; in_place++) {
            draw_input(2 * step + in_place);
            assert_ok(gw_reduce(*state, "t", in_place ? ours : in, world_rank == root ? ours : NULL,
                                count, as_integers ? GW_U32 : GW_F64, root, options));
            MPI_Reduce(in, theirs, (int)count, as_integers ? MPI_UINT32_T : MPI_DOUBLE, ops[op],
                       root, MPI_COMM_WORLD);
            assert_true(ours_equals(theirs));
        }
        assert_ok(gw_forget(*state, "t"));
    }
}

static void scatter_gives_what_mpi_does(void **state)
{
    rng r = rng_seeded(2);

    for (int step = 0; step < CASES; step++) {
        const size_t each = draw_count(&r, step);
        const int root = step % world_size;
        parts p = {0};

        for (int rank = 0; rank < world_size; rank++)
            add_part(&p, rank, step % 5 == 0 ? each : draw_count(&r, step));
        for (int in_place = 0; in_place < 2; in_place++) {
            const int at = in_place ? p.starts[world_rank] : 0;
            const double *whole = in_place ? ours : in;
            draw_input(2 * step + in_place);
            assert_ok(gw_scatter(*state, world_rank == root ? whole : NULL,
                                 p.counts[world_rank] > 0 ? ours + at : NULL, p.counts[world_rank],
                                 step % 5 == 0 ? NULL : p.counts, GW_F64, root, OPTIONS[step % 7]));
            MPI_Scatterv(in, p.sizes, p.starts, MPI_DOUBLE, theirs + at, p.sizes[world_rank],
                         MPI_DOUBLE, root, MPI_COMM_WORLD);
            assert_true(ours_equals(theirs));
        }
    }
}

typedef enum traffic {
    ANY,
    SYMMETRIC, /* as a call in place needs */
    BY_SENDER, /* a rank sends each as much */
    EQUAL,
    TRAFFICS
} traffic;

static size_t count_between(traffic t, int step, int from, int to)
{
    const int pairs[] = {from * MOST_RANKS + to, (from + 1) * (to + 1), from, 0};
    rng r = rng_seeded((uint32_t)(step * 100 + pairs[t]));
    return draw_count(&r, step);
}

static void check_alltoall(gw_engine *engine, traffic t, int step)
{
    const double *source = (t == SYMMETRIC || t == EQUAL) && step % 3 > 0 ? ours : in;
    parts sent = {0};
    parts received = {0};

    for (int peer = 0; peer < world_size; peer++) {
        add_part(&sent, peer, count_between(t, step, world_rank, peer));
        add_part(&received, peer, count_between(t, step, peer, world_rank));
    }
    for (int call = 0; call < 2; call++) {
        draw_input(2 * step + call);
        assert_ok(gw_alltoall(engine, sent.total > 0 ? source : NULL,
                              received.total > 0 ? ours : NULL, t >= BY_SENDER ? sent.counts[0] : 0,
                              t >= BY_SENDER ? NULL : sent.counts,
                              t == EQUAL ? NULL : received.counts, GW_F64, OPTIONS[step % 7]));
        MPI_Alltoallv(in, sent.sizes, sent.starts, MPI_DOUBLE, theirs, received.sizes,
                      received.starts, MPI_DOUBLE, MPI_COMM_WORLD);
        assert_true(ours_equals(theirs));
    }
}

static void alltoall_gives_what_mpi_does(void **state)
{
    for (int step = 0; step < CASES / 2; step++)
        for (traffic t = ANY; t < TRAFFICS; t++)
            check_alltoall(*state, t, step);
}

static void changing_counts_leave_no_plans_behind(void **state)
{
    check_alltoall(*state, ANY, 0);
    const uint64_t bytes = counter_of(*state, GW_ENGINE_PLAN_BYTES);

    for (int step = 7; step < 50; step += 7)
        check_alltoall(*state, ANY, step);
    assert_int_equal(counter_of(*state, GW_ENGINE_PLAN_BYTES), bytes);
}

/* What the root has got, and what all ranks still hold, add up to what they gave. */
static void reduce_loses_nothing_to_its_codec(void **state)
{
    static const char *const methods[] = {"codec=2bit, audit=on", "codec=4bit, algo=ring, self=on",
                                          "codec=topk, ratio=0.1", "codec=randk, ratio=0.1"};
    const int root = world_size - 1;
    gw_audit audit;

    for (size_t m = 0; m < LENGTH(methods); m++) {
        const tensor owed = tensor_make(GW_F64, LARGE);
        for (int step = 0; step < 3; step++) {
            draw_input(step);
            assert_ok(gw_reduce(*state, "t", in, ours, LARGE, GW_F64, root, methods[m]));
            MPI_Reduce(in, theirs, LARGE, MPI_DOUBLE, MPI_SUM, root, MPI_COMM_WORLD);
            assert_int_equal(ours_equals(theirs), root == 0 || !is_last_rank());
            for (size_t i = 0; i < LARGE; i++)
                tensor_set(owed, i, tensor_get(owed, i) + theirs[i] - ours[i]);
        }
        assert_ok(gw_residual_get(*state, "t", ours, LARGE));
        for (size_t i = 0; is_last_rank() && i < LARGE; i++)
            assert_true(fabs(tensor_get(owed, i) - ours[i]) < 1e-3);
        if (m == 0 && root > 0) {
            assert_ok(gw_audit_get(*state, "t", &audit));
            assert_true(audit.error > 0.01 && audit.error < 1);
        }
        assert_ok(gw_forget(*state, "t"));
        free(owed.data);
    }
}

/* The sums are just in range, so a residual would take them out of it. */
static void reduce_keeps_halves_in_range(void **state)
{
    enum {
        COUNT = 1000,
        STEPS = 4
    };
    const int root = world_size - 1;
    uint16_t term[COUNT], sum[COUNT];
    double got[COUNT] = {0};
    float owed[COUNT];

    for (size_t i = 0; i < COUNT; i++)
        value_set(GW_F16, term, i, (64000.0 - (double)(i % 97) * 64) / world_size);
    for (int step = 0; step < STEPS; step++) {
        assert_ok(gw_reduce(*state, "t", term, sum, COUNT, GW_F16, root, "codec=topk, ratio=0.2"));
        for (size_t i = 0; is_last_rank() && i < COUNT; i++)
            got[i] += value_at(GW_F16, sum, i);
    }
    assert_ok(gw_residual_get(*state, "t", owed, COUNT));
    for (size_t i = 0; is_last_rank() && i < COUNT; i++)
        assert_true(fabs(got[i] + owed[i] - STEPS * world_size * value_at(GW_F16, term, i)) < 100);
}

/* `wrong` on the last rank, and `right` on the others. */
#define ON_LAST(wrong, right) (is_last_rank() ? (wrong) : (right))

static const size_t TWOS[MOST_RANKS] = {2, 2, 2, 2, 2, 2, 2, 2, 2};

static void one_ranks_bad_argument_fails_all(void **state)
{
    gw_engine *e = *state;
    const size_t first_is_short[MOST_RANKS] = {1, 2, 2, 2, 2, 2, 2, 2, 2};
    const size_t huge[MOST_RANKS] = {SIZE_MAX, 1};
    const int last = world_size - 1;

    draw_input(0);
    assert_fails(gw_reduce(e, "t", in, NULL, 2, GW_F64, last, NULL), GW_ERR_ARGUMENT,
                 "out is NULL");
    assert_fails(gw_reduce(e, "t", ours + 1, ours, 2, GW_F64, last, NULL), GW_ERR_ARGUMENT,
                 "overlap");
    assert_fails(gw_reduce(e, "t", in, ours, 2, GW_F64, ON_LAST(-1, 0), NULL), GW_ERR_ARGUMENT,
                 "is not one of the");
    assert_fails(gw_scatter(e, NULL, ours, 2, NULL, GW_F64, last, NULL), GW_ERR_ARGUMENT,
                 "in is NULL");
    assert_fails(gw_scatter(e, ours, ours + 1, 2, NULL, GW_F64, last, NULL), GW_ERR_ARGUMENT,
                 "overlap");
    assert_fails(gw_alltoall(e, in, ours, 2, NULL, NULL, GW_F64, ON_LAST("codec=1bit", NULL)),
                 GW_ERR_OPTION, "codec");
    assert_fails(gw_alltoall(e, in, ON_LAST(NULL, ours), 0, TWOS, TWOS, GW_F64, NULL),
                 GW_ERR_ARGUMENT, "out is NULL");
    assert_fails(gw_alltoall(e, ON_LAST(ours + 1, in), ours, 0, TWOS, TWOS, GW_F64, NULL),
                 GW_ERR_ARGUMENT, "overlap");
    assert_fails(gw_alltoall(e, ours, ours, 0, TWOS, ON_LAST(first_is_short, TWOS), GW_F64, NULL),
                 GW_ERR_ARGUMENT, "from 2 values to 1");
    assert_fails(gw_alltoall(e, in, ours, 0, ON_LAST(huge, TWOS), TWOS, GW_F64, NULL),
                 GW_ERR_ARGUMENT, "too large");
    assert_fails(gw_alltoall(e, in, ours, 0, TWOS, ON_LAST(huge, TWOS), GW_F64, NULL),
                 GW_ERR_ARGUMENT, "too large");
    assert_true(ours_equals(in));
    check_alltoall(e, ANY, 1);
}

static void a_pair_that_disagrees_is_named_on_all_ranks(void **state)
{
    static const size_t wrong[] = {0, 1, 3};
    char text[100];

    for (size_t i = 0; i < LENGTH(wrong); i++) {
        const size_t counts[MOST_RANKS] = {ON_LAST(wrong[i], 2), 2, 2, 2, 2, 2, 2, 2, 2};
        snprintf(text, sizeof text, "rank 0 sends 2 values to rank %d, which expects %zu",
                 world_size - 1, wrong[i]);
        draw_input(0);
        assert_fails(gw_alltoall(*state, in + 100, ours, 0, TWOS, counts, GW_F64, NULL),
                     GW_ERR_MISMATCH, text);
        assert_true(ours_equals(in));
        check_alltoall(*state, ANY, 7);
    }
}

static void ranks_that_disagree_are_told_on_what(void **state)
{
    gw_engine *e = *state;

    if (world_size == 1)
        return;
    draw_input(0);
    assert_fails(gw_reduce(e, "t", in, ours, 2, GW_F64, ON_LAST(1, 0), NULL), GW_ERR_MISMATCH,
                 "on root");
    assert_fails(gw_scatter(e, in, ours, ON_LAST(1, 2), NULL, GW_F64, 0, NULL), GW_ERR_MISMATCH,
                 "on counts");
    assert_fails(gw_alltoall(e, in, ours, ON_LAST(1, 2), NULL, NULL, GW_F64, NULL), GW_ERR_MISMATCH,
                 "on counts");
    assert_fails(gw_alltoall(e, in, ours, 2, ON_LAST(TWOS, NULL), NULL, GW_F64, NULL),
                 GW_ERR_MISMATCH, "on counts");
    assert_fails(gw_alltoall(e, in, ours, 0, TWOS, TWOS, ON_LAST(GW_F32, GW_F64), NULL),
                 GW_ERR_MISMATCH, "on type");
    assert_fails(gw_alltoall(e, ON_LAST(ours, in), ours, 2, NULL, NULL, GW_F64, NULL),
                 GW_ERR_MISMATCH, "in place");
    assert_true(ours_equals(in));

    assert_ok(gw_reduce(e, "t", in, ours, 2, GW_F64, 0, NULL));
    assert_fails(gw_reduce(e, "t", in, ours, 2, GW_F64, 1, NULL), GW_ERR_MISMATCH, "root=0, not 1");
    assert_fails(gw_allreduce(e, "t", in, ours, 2, GW_F64, NULL), GW_ERR_MISMATCH, "gw_forget");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(reduce_gives_what_mpi_does),
        engine_test(scatter_gives_what_mpi_does),
        engine_test(alltoall_gives_what_mpi_does),
        engine_test(changing_counts_leave_no_plans_behind),
        engine_test(reduce_loses_nothing_to_its_codec),
        engine_test(reduce_keeps_halves_in_range),
        engine_test(one_ranks_bad_argument_fails_all),
        engine_test(a_pair_that_disagrees_is_named_on_all_ranks),
        engine_test(ranks_that_disagree_are_told_on_what),
    };
    return harness_main(argc, argv, tests);
}
