/* Every codec in an allreduce, with its feedback, momentum and warm-up, in the interpreter. */
#include "codelets/codecs/codec.h"
#include "codelets/reduce/values.h"
#include "tests/codelets/codecs/registered.h"
#include "tests/support/simulation.h"

#include <gradweave/check.h>

static const gw_dtype TYPES[] = {GW_F32, GW_F64, GW_F16, GW_BF16};

static double sum_at(const simulation *s, size_t i)
{
    double sum = 0;
    for (int rank = 0; rank < s->setup.ranks; rank++)
        sum += value_at(s->setup.type, s->in[rank], i);
    return sum;
}

static double out_at(const simulation *s, size_t i)
{
    return value_at(s->setup.type, s->out[0], i);
}

static void draw_inputs(const simulation *s, rng *r)
{
    for (int rank = 0; rank < s->setup.ranks; rank++)
        draw_normal(s->setup.type, s->in[rank], s->setup.count, r);
}

static double rms(const double *values, size_t count)
{
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += values[i] * values[i];
    return sqrt(squares / (double)count);
}

/* Zeros must leave nothing behind. Then all that the results fall short by must be held. */
static void check_conservation(simulation_setup setup, bool feedback, rng *r)
{
    static const double epsilons[] = {
        [GW_F32] = 0x1p-20, [GW_F64] = 0x1p-49, [GW_F16] = 0x1p-11, [GW_BF16] = 0x1p-8};
    simulation s = simulation_open(setup);
    double *owed = must_allocate(2 * setup.count, sizeof *owed);
    double *held = owed + setup.count;
    double slack = 0;

    if (gw_graph_check_allreduce(s.graph, s.buffers.in, s.buffers.out) != GW_OK)
        fail_msg("\"%s\": %s", setup.options, gw_last_error());
    for (int step = 0; step < (feedback ? 4 : 1); step++) {
        if (step > 0)
            draw_inputs(&s, r);
        for (size_t i = 0; i < setup.count; i++)
            owed[i] += sum_at(&s, i) / setup.ranks;
        simulation_step(&s);
        simulation_residuals(&s, held);
        if (step > 0)
            slack +=
                epsilons[setup.type] * (4 + values_largest(setup.type, s.out[0], 0, setup.count));
        for (size_t i = 0; i < setup.count; i++) {
            owed[i] -= out_at(&s, i);
            if (!(fabs(owed[i] - held[i]) <= slack) || (step == 0 && held[i] != 0))
                fail_msg("type %d, \"%s\", step %d: %g is owed of value %zu, and %g held",
                         setup.type, setup.options, step, owed[i], i, held[i]);
        }
    }
    free(owed);
    simulation_close(&s);
}

static void every_codec_algorithm_and_type_conserves(void **state)
{
    rng r = rng_seeded(1);
    const char *name;
    const char *algo;

    (void)state;
    for (int c = 0; (name = lossy_codec(c)) != NULL; c++) {
        const bool feedback = strcmp(name, "drive") != 0;
        for (int a = 0; (algo = fixed_algorithm(a)) != NULL; a++) {
            for (size_t i = 0; i < LENGTH(TYPES); i++) {
                const bool scales = strcmp(name, "randk") == 0 && (a + i) % 2;
                const char *mode = feedback && !scales ? "on" : "auto";
                const int ranks = 2 + (int)rng_below(&r, i > 0 ? 4 : 32);
                const gw_text text = text_of(
                    "codec=%s algo=%s op=mean hosts=2 block=64 chunk=1kB ratio=0.2 feedback=%s "
                    "self=%zu audit=%zu warmup=%zu",
                    name, algo, mode, rng_below(&r, 2), rng_below(&r, 2), rng_below(&r, 3));
                const simulation_setup setup = {ranks, rng_below(&r, 2500), TYPES[i], text.chars,
                                                i,     rng_below(&r, 2)};
                check_conservation(setup, feedback, &r);
            }
        }
    }
}

/* Equal inputs are the hard case: ranks that drew alike would make the same error. */
static void check_mean_of_steps(const char *options)
{
    enum {
        COUNT = 1024,
        STEPS = 300
    };
    simulation s = simulation_open((simulation_setup){4, COUNT, GW_F32, options});
    double overlap = 0;
    double signal = 0;

    for (int rank = 0; rank < 4; rank++)
        draw_normal(GW_F32, s.in[rank], COUNT, &(rng){{1, 2, 3}});
    for (int step = 0; step < STEPS; step++) {
        simulation_step(&s);
        for (size_t i = 0; i < COUNT; i++) {
            overlap += out_at(&s, i) * sum_at(&s, i);
            signal += sum_at(&s, i) * sum_at(&s, i);
        }
    }
    if (!(fabs(overlap / signal - 1) < 0.02))
        fail_msg("\"%s\" gives %g times the sum", options, overlap / signal);
    simulation_close(&s);
}

static void unbiased_codecs_stay_so_under_every_algorithm(void **state)
{
    static const char *const codecs[] = {"drive", "randk feedback=off ratio=0.1", "ternary"};
    const char *algo;

    (void)state;
    for (int a = 0; (algo = fixed_algorithm(a)) != NULL; a++)
        for (size_t i = 0; i < LENGTH(codecs); i++)
            check_mean_of_steps(
                text_of("algo=%s hosts=2 block=256 codec=%s", algo, codecs[i]).chars);
}

typedef enum distribution {
    ALL_EQUAL,
    ONE_SIGNED,
    STUDENT_3
} distribution;

static double draw(distribution d, rng *r)
{
    if (d != STUDENT_3)
        return d == ALL_EQUAL ? 1 : rng_uniform(r);
    const double chi[] = {rng_normal(r), rng_normal(r), rng_normal(r)};
    return rng_normal(r) / rms(chi, 3);
}

static void check_bounded(const char *options, int ranks, distribution d, int steps)
{
    enum {
        COUNT = 1100,
        POOL = 1 << 16
    };
    static float pool[POOL + COUNT];
    const gw_options parsed = options_from(options);
    const bool selects = parsed.codec == GW_CODEC_TOPK || parsed.codec == GW_CODEC_RANDK;
    simulation s = simulation_open((simulation_setup){ranks, COUNT, GW_F32, options});
    rng r = rng_seeded(d);
    double values[COUNT];

    for (size_t i = 0; i < LENGTH(pool); i++)
        pool[i] = (float)draw(d, &r);
    for (int step = 1; step <= steps; step++) {
        for (int rank = 0; rank < ranks; rank++)
            memcpy(s.in[rank], pool + rng_below(&r, POOL), s.bytes);
        simulation_step(&s);
        if (step % 25 != 0)
            continue;
        for (size_t i = 0; i < COUNT; i++)
            values[i] = sum_at(&s, i);
        const double input = rms(values, COUNT);
        simulation_residuals(&s, values);
        if (!(rms(values, COUNT) < input * 10 / (selects ? parsed.ratio : 1)))
            fail_msg("\"%s\", distribution %d: at step %d the residual is %g inputs", options, d,
                     step, rms(values, COUNT) / input);
    }
    simulation_close(&s);
}

static void residuals_stay_bounded(void **state)
{
    const char *name;

    (void)state;
    for (int c = 0; (name = lossy_codec(c)) != NULL; c++)
        for (distribution d = ALL_EQUAL; d <= STUDENT_3; d++)
            check_bounded(text_of("codec=%s", name).chars, 3, d, 1000);
    for (distribution d = ALL_EQUAL; d <= STUDENT_3; d++) {
        check_bounded("codec=randk ratio=0.1", 3, d, 1000);
        check_bounded("codec=randk ratio=0.01", 3, d, 1000);
        check_bounded("codec=randk ratio=0.01 feedback=on", 3, d, 1000);
    }
    check_bounded("codec=2bit algo=ring", 33, ALL_EQUAL, 200);
    check_bounded("codec=4bit algo=ring", 33, ALL_EQUAL, 200);
    check_bounded("codec=4bit range=4 algo=ring", 33, ALL_EQUAL, 200);
}

/* Like an embedding's gradient: idle rows, small values, and one large one on each rank. */
static void check_spikes(int bits, gw_dtype type, const char *algo)
{
    enum {
        RANKS = 3,
        COUNT = 4 * 1024 + 100,
        IDLE = 300
    };
    const gw_text text = text_of("codec=%dbit algo=%s hosts=2", bits, algo);
    simulation s = simulation_open((simulation_setup){RANKS, COUNT, type, text.chars});
    /* Each coding may be off by half a step, and a half's result is rounded. */
    const double rounding = type == GW_BF16 ? 0x1p-8 : type == GW_F16 ? 0x1p-11 : 0x1p-22;
    const double limit = 100 * (RANKS * 0.52 / (ldexp(1, bits - 1) - 1) + rounding);
    rng r = rng_seeded(4);

    for (int rank = 0; rank < RANKS; rank++)
        for (size_t i = 0; i < COUNT; i++)
            if (i % 1024 >= IDLE)
                value_set(type, s.in[rank], i,
                          i % 1024 == IDLE + (size_t)rank ? (rank % 2 ? -100 : 100)
                                                          : 0.01 * rng_normal(&r));
    simulation_step(&s);
    for (size_t i = 0; i < COUNT; i++)
        if (!(fabs(out_at(&s, i) - sum_at(&s, i)) <= (i % 1024 < IDLE ? 0 : limit)))
            fail_msg("type %d, \"%s\": %g arrives as %g", type, text.chars, sum_at(&s, i),
                     out_at(&s, i));
    simulation_close(&s);
}

static void from_4_bits_on_a_large_value_arrives_at_once(void **state)
{
    const char *algo;

    (void)state;
    for (int a = 0; (algo = fixed_algorithm(a)) != NULL; a++)
        for (int bits = 4; bits <= 32; bits *= 2)
            for (size_t i = 0; i < LENGTH(TYPES); i++)
                check_spikes(bits, TYPES[i], algo);
}

/* Coded at all 32 hops, it would be over 100 times the sum. */
static void drives_error_does_not_grow_with_the_ring(void **state)
{
    enum {
        RANKS = 33,
        COUNT = 2048
    };
    simulation s =
        simulation_open((simulation_setup){RANKS, COUNT, GW_F32, "codec=drive algo=ring"});
    rng r = rng_seeded(5);
    double sums[COUNT];
    double errors[COUNT];

    (void)state;
    for (int rank = 0; rank < RANKS; rank++)
        draw_normal(GW_F32, s.in[rank], COUNT, &r);
    simulation_step(&s);
    for (size_t i = 0; i < COUNT; i++) {
        sums[i] = sum_at(&s, i);
        errors[i] = out_at(&s, i) - sums[i];
    }
    assert_true(rms(errors, COUNT) < 2 * rms(sums, COUNT));
    simulation_close(&s);
}

static void topk_sums_every_ranks_choice_in_rank_order(void **state)
{
    /* Each keeps 2 of 5, a tie going to the lower index. At index 0, another order would give 1. */
    static const float in[3][5] = {
        {1, 0, -1, 1, 0}, {0x1p30F, 5, 0, 0, 4}, {-0x1p30F, 0, 1, 0, -7}};
    static const float first[] = {0, 5, -1, 0, -7};
    static const float second[] = {0, 0, 1, 1, 4};
    static const char *const algos[] = {"striped", "ring", "tree", "halving"};

    (void)state;
    for (size_t i = 0; i < 2 * LENGTH(algos); i++) {
        const gw_text text =
            text_of("codec=topk ratio=0.3 algo=%s feedback=%zu", algos[i / 2], i % 2);
        simulation s = simulation_open((simulation_setup){3, 5, GW_F32, text.chars, i, true});
        for (int rank = 0; rank < 3; rank++)
            memcpy(s.in[rank], in[rank], s.bytes);
        simulation_step(&s);
        assert_memory_equal(s.out[0], first, s.bytes);
        for (int rank = 0; rank < 3; rank++)
            memset(s.in[rank], 0, s.bytes);
        simulation_step(&s);
        assert_memory_equal(s.out[0], i % 2 ? second : (float[5]){0}, s.bytes);
        simulation_close(&s);
    }
}

/* Which of 60 ones get through in the first step, each as `expected`. */
static uint64_t positions_sent(const char *options, float expected)
{
    simulation s = simulation_open((simulation_setup){3, 60, GW_F32, options});
    uint64_t positions = 0;

    for (int rank = 0; rank < 3; rank++)
        gw_values_fill(GW_F32, 60, s.in[rank], 1);
    simulation_step(&s);
    for (size_t i = 0; i < 60; i++) {
        assert_true(out_at(&s, i) == 0 || out_at(&s, i) == expected);
        positions |= (uint64_t)(out_at(&s, i) != 0) << i;
    }
    assert_int_equal(__builtin_popcountll(positions), 15);
    simulation_close(&s);
    return positions;
}

static void randk_sends_k_seeded_positions_and_scales_unless_feedback_is_on(void **state)
{
    const uint64_t positions = positions_sent("codec=randk ratio=0.25 feedback=on", 3);

    (void)state;
    assert_true(positions == positions_sent("codec=randk ratio=0.25 algo=ring feedback=off", 12));
    assert_true(positions == positions_sent("codec=randk ratio=0.25", 12));
    assert_true(positions != positions_sent("codec=randk ratio=0.25 seed=1", 12));
}

static size_t values_sent(const char *options, size_t count)
{
    simulation s = simulation_open((simulation_setup){2, count, GW_F32, options});
    size_t sent = 0;
    double sum = 0;

    gw_values_fill(GW_F32, count, s.in[0], 1);
    simulation_step(&s);
    for (size_t i = 0; i < count; i++) {
        sent += out_at(&s, i) != 0;
        sum += out_at(&s, i);
    }
    assert_true(fabs(sum / (double)count - 1) < 1e-6);
    simulation_close(&s);
    return sent;
}

static void randk_spares_small_tensors_unless_a_ratio_is_given(void **state)
{
    (void)state;
    assert_int_equal(values_sent("codec=randk", 5000), 5000);
    assert_int_equal(values_sent("codec=randk", 20000), 8192);
    assert_int_equal(values_sent("codec=randk", 200000), 20000);
    assert_int_equal(values_sent("codec=randk ratio=0.01", 5000), 50);
}

/*
 * The demo's optimizer in a valley whose one steep direction involves all weights, as a network's
 * do. A gradient that is a few steps late makes it swing ever wider.
 */
static void randk_descends_a_steep_valley_with_momentum(void **state)
{
    enum {
        COUNT = 100000
    };
    static float weights[COUNT], velocities[COUNT];
    simulation s = simulation_open((simulation_setup){2, COUNT, GW_F32, "codec=randk op=mean"});
    const double curvature = 4;
    double height = 1;

    (void)state;
    gw_values_fill(GW_F32, COUNT, weights, height);
    for (int step = 0; step < 200; step++) {
        for (int rank = 0; rank < 2; rank++)
            gw_values_fill(GW_F32, COUNT, s.in[rank], curvature * height);
        simulation_step(&s);
        height = 0;
        for (size_t i = 0; i < COUNT; i++) {
            velocities[i] = 0.9F * velocities[i] + (float)out_at(&s, i);
            weights[i] -= 0.05F * velocities[i];
            height += (double)weights[i] / COUNT;
        }
    }
    if (!(fabs(height) < 0.01))
        fail_msg("it ends %g from the bottom", height);
    simulation_close(&s);
}

/* With no more input, the results must still come to all that went in. */
static void randk_pays_off_its_residual(void **state)
{
    enum {
        COUNT = 1000
    };
    simulation s = simulation_open((simulation_setup){2, COUNT, GW_F32, "codec=randk ratio=0.1"});
    double total[COUNT] = {0};

    (void)state;
    for (int step = 0; step < 500; step++) {
        gw_values_fill(GW_F32, COUNT, s.in[0], step < 3);
        simulation_step(&s);
        for (size_t i = 0; i < COUNT; i++)
            total[i] += out_at(&s, i);
    }
    for (size_t i = 0; i < COUNT; i++)
        assert_true(fabs(total[i] - 3) < 1e-4);
    simulation_close(&s);
}

/* Powers of two keep all of this exact, whatever the order. */
static void check_momentum(int ranks, gw_dtype type, const char *codec)
{
    const gw_text text = text_of("momentum=0.5 op=mean codec=%s", codec);
    simulation s = simulation_open((simulation_setup){ranks, 70, type, text.chars, 0, true});
    const double inputs[] = {8, 8, INFINITY, 0, 1};
    const double outputs[] = {8, 12, INFINITY, 6, 4};

    assert_ok(gw_graph_check_allreduce(s.graph, s.buffers.in, s.buffers.out));
    for (size_t step = 0; step < LENGTH(inputs); step++) {
        for (int rank = 0; rank < ranks; rank++)
            gw_values_fill(type, 70, s.in[rank], inputs[step]);
        simulation_step(&s);
        for (size_t i = 0; i < 70; i++)
            assert_true(step == 2 ? !isfinite(out_at(&s, i)) : out_at(&s, i) == outputs[step]);
    }
    simulation_close(&s);
}

static void momentum_comes_before_coding_and_forgets_an_infinity(void **state)
{
    static const char *const codecs[] = {"none", "1bit", "topk ratio=1", "randk ratio=1"};

    (void)state;
    for (size_t i = 0; i < LENGTH(codecs) * LENGTH(TYPES); i++)
        for (int ranks = 1; ranks <= 4; ranks *= 2)
            check_momentum(ranks, TYPES[i % LENGTH(TYPES)], codecs[i / LENGTH(TYPES)]);
}

static void warm_up_steps_are_exact(void **state)
{
    rng r = rng_seeded(2);
    const char *name;

    (void)state;
    for (int c = 0; (name = lossy_codec(c)) != NULL; c++) {
        const gw_text text = text_of("codec=%s warmup=2 algo=ring%s", name,
                                     strcmp(name, "randk") == 0 ? " ratio=0.1" : "");
        simulation s = simulation_open((simulation_setup){3, 3000, GW_F64, text.chars});
        for (int step = 0; step < 3; step++) {
            double worst = 0;
            draw_inputs(&s, &r);
            simulation_step(&s);
            for (size_t i = 0; i < 3000; i++)
                worst = fmax(worst, fabs(out_at(&s, i) - sum_at(&s, i)));
            if ((worst < 1e-14) != (step < 2))
                fail_msg("%s is off by %g in step %d", name, worst, step);
        }
        simulation_close(&s);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_codec_algorithm_and_type_conserves),
        cmocka_unit_test(unbiased_codecs_stay_so_under_every_algorithm),
        cmocka_unit_test(residuals_stay_bounded),
        cmocka_unit_test(from_4_bits_on_a_large_value_arrives_at_once),
        cmocka_unit_test(drives_error_does_not_grow_with_the_ring),
        cmocka_unit_test(topk_sums_every_ranks_choice_in_rank_order),
        cmocka_unit_test(randk_sends_k_seeded_positions_and_scales_unless_feedback_is_on),
        cmocka_unit_test(randk_spares_small_tensors_unless_a_ratio_is_given),
        cmocka_unit_test(randk_descends_a_steep_valley_with_momentum),
        cmocka_unit_test(randk_pays_off_its_residual),
        cmocka_unit_test(momentum_comes_before_coding_and_forgets_an_infinity),
        cmocka_unit_test(warm_up_steps_are_exact),
    };
    return cmocka_run_group_tests(tests, register_codecs, NULL);
}
