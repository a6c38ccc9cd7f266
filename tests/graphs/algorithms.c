/* The results of every algorithm, operation and codec, in the interpreter. */
#include "tests/support/cases.h"
#include "tests/support/integers.h"
#include "tests/support/simulation.h"

#include <gradweave/check.h>

#include <float.h>

enum {
    MOST_RANKS = 33
};

/*
 * Adds what the step fell short by to `owed`, all of which the residuals must hold. `scale` is the
 * largest sum so far, which coarse levels on a long ring can make far larger than the true one.
 */
static void check_step(const simulation *s, method m, const double *expected, double *owed,
                       double *scale)
{
    const simulation_setup *setup = &s->setup;
    const double epsilon = setup->type == GW_F32 ? FLT_EPSILON : DBL_EPSILON;
    double *held = must_allocate(setup->count, sizeof *held);

    *scale = fmax(*scale, values_largest(setup->type, s->out[0], 0, setup->count));
    const double rounding = m.codec == GW_CODEC_NONE ? 0 : 8 * setup->ranks * epsilon * *scale;
    simulation_residuals(s, held);
    for (size_t i = 0; i < setup->count; i++) {
        owed[i] += expected[i] - value_at(setup->type, s->out[0], i);
        if (!(fabs(owed[i] - held[i]) <= rounding))
            fail_msg("%d ranks, \"%s\": value %zu of %zu is %g for %g; %g is owed and %g held",
                     setup->ranks, setup->options, i, setup->count,
                     value_at(setup->type, s->out[0], i), expected[i], owed[i], held[i]);
    }
    free(held);
}

static void check_allreduce(method m, simulation_setup setup, rng *r)
{
    simulation s = simulation_open(setup);
    double *expected = must_allocate(setup.count, sizeof *expected);
    double *owed = must_allocate(setup.count, sizeof *owed);
    double scale = 500;

    if (gw_graph_check_allreduce(s.graph, s.buffers.in, s.buffers.out) != GW_OK)
        fail_msg("%d ranks, %zu values, \"%s\": %s", setup.ranks, setup.count, setup.options,
                 gw_last_error());
    for (int step = 0; step < 2; step++) {
        for (int rank = 0; rank < setup.ranks; rank++)
            draw_integers(setup.type, s.in[rank], setup.count, r);
        for (size_t i = 0; i < setup.count; i++)
            expected[i] = reduced(m.op, setup.type, s.in, setup.ranks, i);
        simulation_step(&s);
        check_step(&s, m, expected, owed, &scale);
        for (size_t i = 0; i < setup.count && !setup.in_place; i++)
            assert_true(reduced(m.op, setup.type, s.in, setup.ranks, i) == expected[i]);
    }
    free(expected);
    free(owed);
    simulation_close(&s);
}

/* An awkward count, with a block and a chunk to suit. Large graphs are rarer on many ranks. */
static size_t draw_count(int ranks, rng *r, gw_text *text)
{
    const size_t p = (size_t)ranks;

    if (rng_below(r, 2 + p) < 2) {
        gw_text_add(text, " block=3 chunk=24B");
        return 14 * p + rng_below(r, 3 * p);
    }
    const size_t kind = rng_below(r, 12);
    if (kind < 3)
        return GW_MIN(kind, 1);
    if (kind < 6) {
        gw_text_add(text, " block=1 chunk=1B");
        return 1 + rng_below(r, GW_MIN(p, 6));
    }
    gw_text_add(text, " block=32 chunk=%s", kind < 10 ? "256B" : "auto");
    return 33 + rng_below(r, 130);
}

static void check_method(method m, int ranks, int hosts, const char *machine, rng *r)
{
    gw_text text = method_options(m);
    simulation_setup setup = {.ranks = ranks, .options = text.chars};

    gw_text_add(&text, " %s hosts=%d self=%zu", machine, hosts, rng_below(r, 2));
    setup.count = draw_count(ranks, r, &text);
    setup.type = rng_below(r, 2) == 0 ? GW_F32 : GW_F64;
    setup.in_place = rng_below(r, 2) == 0;
    setup.seed = rng_below(r, 1000);
    check_allreduce(m, setup, r);
}

static void every_method_reduces_on_1_to_33_ranks(void **state)
{
    rng r = rng_seeded(1);

    (void)state;
    for (int ranks = 1; ranks <= MOST_RANKS; ranks++)
        for (int i = 0; i < METHODS; i++)
            check_method(method_at(i), ranks, 1 + (int)rng_below(&r, (size_t)ranks), SMALL_HOST,
                         &r);
}

static void every_method_reduces_through_relays(void **state)
{
    rng r = rng_seeded(2);

    (void)state;
    for (int hosts = 1; hosts <= 2; hosts++)
        for (int i = 0; i < METHODS; i++)
            check_method(method_at(i), 8 * hosts, hosts, EIGHT_GPUS " relay=on", &r);
}

/* Rank k has NaN at index k, and the last value is left clean. */
static void check_nan(method m, int ranks)
{
    gw_text text = method_options(m);
    gw_text_add(&text, " " SMALL_HOST " hosts=2 block=1 chunk=8B");
    simulation s =
        simulation_open((simulation_setup){ranks, (size_t)ranks + 1, GW_F32, text.chars});

    for (int rank = 0; rank < ranks; rank++)
        value_set(GW_F32, s.in[rank], (size_t)rank, NAN);
    simulation_step(&s);
    for (int i = 0; i <= ranks; i++)
        if ((isnan(value_at(GW_F32, s.out[0], (size_t)i)) != 0) != (i < ranks))
            fail_msg("%d ranks, \"%s\": value %d is %g", ranks, text.chars, i,
                     value_at(GW_F32, s.out[0], (size_t)i));
    simulation_close(&s);
}

static void nan_from_any_rank_reaches_the_result(void **state)
{
    (void)state;
    for (int i = 0; i < METHODS; i++) {
        check_nan(method_at(i), 2);
        check_nan(method_at(i), 7);
    }
}

/* Conservation alone would allow residuals that keep everything. */
static void check_drained(method m, rng *r)
{
    enum {
        RANKS = 9,
        COUNT = 256,
        STEPS = 200
    };
    gw_text text = method_options(m);
    gw_text_add(&text, " " SMALL_HOST " hosts=4 block=128");
    simulation s = simulation_open((simulation_setup){RANKS, COUNT, GW_F32, text.chars});
    double held[COUNT];
    double squares = 0;

    for (int step = 0; step < STEPS; step++) {
        for (int rank = 0; rank < RANKS; rank++)
            for (size_t i = 0; i < COUNT; i++)
                value_set(GW_F32, s.in[rank], i, 1 + rng_normal(r));
        simulation_step(&s);
    }
    simulation_residuals(&s, held);
    for (size_t i = 0; i < COUNT; i++)
        squares += held[i] * held[i];

    /* A step's sum is about RANKS. */
    const double steps_held = sqrt(squares / COUNT) / RANKS;
    if (!(steps_held < (m.codec >= GW_CODEC_8BIT ? 0.05 : 10)))
        fail_msg("\"%s\": the residuals hold %g steps", text.chars, steps_held);
    simulation_close(&s);
}

static void coding_at_every_hop_holds_little_back(void **state)
{
    rng r = rng_seeded(3);

    (void)state;
    for (int i = 0; i < METHODS; i++)
        if (method_at(i).codec != GW_CODEC_NONE && method_at(i).op == GW_REDUCE_SUM)
            check_drained(method_at(i), &r);
}

static void every_algorithm_reduces_integers_exactly(void **state)
{
    rng r = rng_seeded(4);

    (void)state;
    for (gw_algorithm algo = GW_ALGO_STRIPED; algo <= GW_ALGO_ONESHOT; algo++) {
        for (size_t k = 0; k < LENGTH(INTEGER_TYPES) * LENGTH(OP_NAMES); k++) {
            const integer_type t = INTEGER_TYPES[k / LENGTH(OP_NAMES)];
            const gw_op op = k % LENGTH(OP_NAMES);
            const int ranks = 1 + (int)rng_below(&r, 9);
            const size_t count = rng_below(&r, 3000);
            gw_text text = {0};

            gw_text_add(&text, "algo=%s op=%s chunk=%zu hosts=%d",
                        gw_options_choice("algo", (int)algo), OP_NAMES[op], 1 + rng_below(&r, 9000),
                        (ranks + 1) / 2);
            simulation s =
                simulation_open((simulation_setup){ranks, count, t.type, text.chars, k, k % 2});
            void *total = integers_total(t, op, count, ranks);
            for (int rank = 0; rank < ranks; rank++) {
                void *term = integers_draw(t, count, rank);
                memcpy(s.in[rank], term, s.bytes);
                free(term);
            }
            assert_ok(gw_graph_check_allreduce(s.graph, s.buffers.in, s.buffers.out));
            simulation_step(&s);
            assert_memory_equal(s.out[0], total, s.bytes);
            free(total);
            simulation_close(&s);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_method_reduces_on_1_to_33_ranks),
        cmocka_unit_test(every_method_reduces_through_relays),
        cmocka_unit_test(every_algorithm_reduces_integers_exactly),
        cmocka_unit_test(nan_from_any_rank_reaches_the_result),
        cmocka_unit_test(coding_at_every_hop_holds_little_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
