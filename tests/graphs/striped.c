/* The striped exchange, in the interpreter. */
#include "graphs/collectives/stripes.h"
#include "graphs/ir/graph.h"
#include "tests/support/simulation.h"
#include "tests/support/testing.h"
#include "tests/support/values.h"
#include "tests/support/vectors.h"

#include <float.h>

/* `text` holds the options for as long as the simulation is open. */
static simulation open_striped(simulation_setup setup, gw_text *text)
{
    gw_text_add(text, " algo=striped %s", setup.options != NULL ? setup.options : "");
    setup.options = text->chars;
    return simulation_open(setup);
}

static const char *codec_name(int codec)
{
    return gw_options_choice("codec", codec);
}

static simulation open_codec(int codec, simulation_setup setup, gw_text *text)
{
    gw_text_add(text, "codec=%s", codec_name(codec));
    return open_striped(setup, text);
}

/* Gives every rank new inputs, and adds them to `sum`. */
static void draw_inputs(const simulation *s, double (*draw)(rng *), rng *r, double *sum)
{
    for (int rank = 0; rank < s->setup.ranks; rank++) {
        for (size_t i = 0; i < s->setup.count; i++) {
            value_set(s->setup.type, s->in[rank], i, draw(r));
            sum[i] += value_at(s->setup.type, s->in[rank], i);
        }
    }
}

static void check_file(const vector_file *file, void *extra_options)
{
    gw_text text = {0};
    gw_text_add(&text, "%s", file->options);
    simulation s = open_striped(
        (simulation_setup){file->ranks, file->count, file->type, extra_options}, &text);

    for (int step = 0; step < file->steps; step++) {
        for (int rank = 0; rank < file->ranks; rank++)
            memcpy(s.in[rank], proto_input(file, step, rank), s.bytes);
        simulation_step(&s);
        assert_proto_sum(file, step, s.out[0]);
    }
    simulation_close(&s);
}

static void sums_are_cntks(void **state)
{
    (void)state;
    assert_int_equal(vectors_visit("proto", check_file, NULL), PROTO_FILES);
    assert_int_equal(vectors_visit("proto", check_file, "chunk=1B"), PROTO_FILES);
}

static simulation_setup draw_setup(rng *r, int ranks, gw_text *text)
{
    static const size_t blocks[] = {1, 3, 32, 50, 1024};
    static const char *const chunks[] = {"auto", "1", "100", "1KiB"};
    simulation_setup setup = {.ranks = ranks};

    setup.count = rng_below(r, rng_below(r, 3) == 0 ? 10 : 500);
    setup.type = rng_below(r, 2) == 0 ? GW_F32 : GW_F64;
    gw_text_add(text, "algo=striped codec=%s", codec_name((int)rng_below(r, GW_CODEC_32BIT + 1)));
    gw_text_add(text, " op=%s", rng_below(r, 2) == 0 ? "sum" : "mean");
    gw_text_add(text, " threshold=%s", rng_below(r, 2) == 0 ? "zero" : "mean");
    gw_text_add(text, " self=%zu", rng_below(r, 2));
    gw_text_add(text, " block=%zu", blocks[rng_below(r, LENGTH(blocks))]);
    gw_text_add(text, " chunk=%s", chunks[rng_below(r, LENGTH(chunks))]);
    setup.options = text->chars;
    return setup;
}

/* `owed` is all inputs so far, less the earlier outputs, in the input's units. */
static void assert_conserved(const simulation *s, double *owed)
{
    const simulation_setup *setup = &s->setup;
    const double divisor = strstr(setup->options, "op=mean") != NULL ? setup->ranks : 1;
    const double rounding =
        100 * setup->ranks * (setup->type == GW_F32 ? FLT_EPSILON : DBL_EPSILON);
    double *held = must_allocate(setup->count, sizeof *held);

    simulation_residuals(s, held);
    for (size_t i = 0; i < setup->count; i++) {
        owed[i] -= divisor * value_at(setup->type, s->out[0], i);
        if (!(fabs(owed[i] - divisor * held[i]) <= rounding))
            fail_msg("%d ranks, \"%s\": value %zu of %zu owes %g and holds %g", setup->ranks,
                     setup->options, i, setup->count, owed[i], divisor * held[i]);
    }
    free(held);
}

/* A twin runs in place and in another order, on the inputs that the first must have left alone. */
static void check_twins(simulation_setup setup, rng *r)
{
    simulation s = simulation_open(setup);
    setup.in_place = true;
    setup.seed++;
    simulation twin = simulation_open(setup);
    double *owed = must_allocate(setup.count, sizeof *owed);

    for (int step = 0; step < 4; step++) {
        draw_inputs(&s, rng_normal, r, owed);
        for (int rank = 0; rank < setup.ranks; rank++)
            memcpy(twin.in[rank], s.in[rank], s.bytes);
        simulation_step(&s);
        assert_conserved(&s, owed);
        for (int rank = 0; rank < setup.ranks; rank++)
            assert_memory_equal(s.in[rank], twin.in[rank], s.bytes);
        simulation_step(&twin);
        assert_memory_equal(s.out[0], twin.out[0], s.bytes);
    }
    free(owed);
    simulation_close(&s);
    simulation_close(&twin);
}

static void steps_conserve_and_repeat_in_any_order(void **state)
{
    rng r = rng_seeded(1);

    (void)state;
    for (int trial = 0; trial < 360; trial++) {
        gw_text text = {0};
        simulation_setup setup = draw_setup(&r, 1 + trial % 9, &text);
        setup.seed = (uint64_t)trial;
        if (trial < 18)
            setup.count = (size_t)trial / 9;
        check_twins(setup, &r);
    }
}

static double zero(rng *r)
{
    (void)r;
    return 0;
}

static double one(rng *r)
{
    return zero(r) + 1;
}

/* Bailey's polar method, with three degrees of freedom. */
static double student(rng *r)
{
    const double radius = sqrt(3 * (pow(1 - rng_uniform(r), -2.0 / 3) - 1));
    return radius * cos(2 * M_PI * rng_uniform(r));
}

static void assert_exact(int codec, int ranks, size_t count, double (*draw)(rng *))
{
    gw_text text = {0};
    simulation s = open_codec(codec, (simulation_setup){ranks, count, GW_F32}, &text);
    double *sum = must_allocate(count, sizeof *sum);
    double *held = must_allocate(count, sizeof *held);
    rng r = rng_seeded(1);

    draw_inputs(&s, draw, &r, sum);
    simulation_step(&s);
    simulation_residuals(&s, held);
    for (size_t i = 0; i < count; i++)
        assert_true(value_at(GW_F32, s.out[0], i) == sum[i] && held[i] == 0);
    free(sum);
    free(held);
    simulation_close(&s);
}

static void zeros_ones_and_a_lone_rank_lose_nothing(void **state)
{
    (void)state;
    for (int codec = GW_CODEC_NONE; codec <= GW_CODEC_32BIT; codec++) {
        assert_exact(codec, 3, 5000, zero);
        assert_exact(codec, 1, 100, rng_normal);
    }
    assert_exact(GW_CODEC_1BIT, 3, 7, one);
}

/* Value i has its extreme on rank i, and value ranks + i has NaN there. */
static void check_extreme(const char *options, double sign, int ranks)
{
    const size_t p = (size_t)ranks;
    gw_text text = {0};
    simulation s = open_striped((simulation_setup){ranks, 2 * p, GW_F32, options}, &text);

    for (size_t rank = 0; rank < p; rank++) {
        for (size_t i = 0; i < 2 * p; i++)
            value_set(GW_F32, s.in[rank], i, -9 * sign);
        value_set(GW_F32, s.in[rank], rank, -2 * sign);
        value_set(GW_F32, s.in[rank], p + rank, NAN);
    }
    simulation_step(&s);
    for (size_t i = 0; i < p; i++)
        assert_true(value_at(GW_F32, s.out[0], i) == -2 * sign &&
                    isnan(value_at(GW_F32, s.out[0], p + i)));
    simulation_close(&s);
}

static void extremes_and_nan_come_from_any_rank(void **state)
{
    (void)state;
    for (int ranks = 1; ranks <= 9; ranks++) {
        check_extreme("op=max block=3", 1, ranks);
        check_extreme("op=min block=3", -1, ranks);
    }
}

static double sum_of_squares(const double *values, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i] * values[i];
    return sum;
}

static void check_bounded(double (*draw)(rng *), const char *name)
{
    enum {
        RANKS = 2,
        COUNT = 2048,
        STEPS = 1000
    };
    simulation runs[GW_CODEC_32BIT];
    gw_text texts[GW_CODEC_32BIT] = {0};
    double values[COUNT];
    double inputs = 0;
    rng r = rng_seeded(3);

    for (size_t k = 0; k < LENGTH(runs); k++)
        runs[k] = open_codec((int)k + 1, (simulation_setup){RANKS, COUNT, GW_F32}, &texts[k]);
    for (int step = 1; step <= STEPS; step++) {
        memset(values, 0, sizeof values);
        draw_inputs(&runs[0], draw, &r, values);
        inputs += sum_of_squares(values, COUNT);
        for (simulation *s = runs; s < runs + LENGTH(runs); s++) {
            for (int rank = 0; rank < RANKS; rank++)
                memmove(s->in[rank], runs[0].in[rank], s->bytes);
            simulation_step(s);
            if (step % 10 != 0)
                continue;
            simulation_residuals(s, values);
            const double ratio = sqrt(sum_of_squares(values, COUNT) / (inputs / step));
            if (!(ratio < 10))
                fail_msg("%s, \"%s\", step %d: the residual is %g times the input", name,
                         s->setup.options, step, ratio);
        }
    }
    for (size_t k = 0; k < LENGTH(runs); k++)
        simulation_close(&runs[k]);
}

static void residuals_stay_bounded(void **state)
{
    (void)state;
    check_bounded(one, "equal values");
    check_bounded(rng_uniform, "one sign");
    check_bounded(student, "heavy tails");
}

/* The size of ResNet-50. */
static void one_bit_needs_little_more_than_the_tensor(void **state)
{
    static const int rank_counts[] = {2, 3, 4, 8, 16, 64};
    const size_t count = 25557032;

    (void)state;
    for (size_t k = 0; k < LENGTH(rank_counts); k++) {
        const simulation_setup setup = {rank_counts[k], count, GW_F32, "algo=striped codec=1bit"};
        gw_graph *graph = simulation_graph(setup, NULL);
        for (int rank = 0; rank < setup.ranks; rank += setup.ranks - 1) {
            gw_program program;
            assert_ok(gw_program_make(graph, rank, 2, &program));
            assert_in_range(program.state_bytes + program.scratch_bytes, 4 * count, 5 * count);
            gw_program_free(&program);
        }
        gw_graph_destroy(graph);
    }
}

static void check_stripes(size_t count, size_t block, size_t chunk, int owners)
{
    const size_t blocks = gw_divide_up(count, block);
    size_t at = 0;
    size_t owned = 0;
    gw_stripes stripes;

    assert_ok(gw_stripes_make(&count, 1, owners, block, chunk, &stripes));
    for (int owner = 0; owner < owners; owner++) {
        for (int tile = stripes.first_tile[owner]; tile < stripes.first_tile[owner + 1]; tile++) {
            assert_int_equal(at % block, 0);
            assert_in_range(stripes.lengths[tile], 1, GW_MAX(chunk, block));
            at += stripes.lengths[tile];
        }
        owned += blocks / (size_t)owners + ((size_t)owner < blocks % (size_t)owners);
        assert_int_equal(at, GW_MIN(owned * block, count));
    }
    gw_stripes_free(&stripes);
}

static void the_first_owners_take_the_spare_blocks(void **state)
{
    (void)state;
    for (int owners = 1; owners <= 9; owners++)
        for (size_t count = 0; count <= 130; count++)
            for (size_t chunk = 0; chunk <= 21; chunk += 7)
                check_stripes(count, 4, chunk, owners);
    check_stripes(((size_t)1 << 33) + 8, 1024, 1 << 20, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sums_are_cntks),
        cmocka_unit_test(steps_conserve_and_repeat_in_any_order),
        cmocka_unit_test(zeros_ones_and_a_lone_rank_lose_nothing),
        cmocka_unit_test(extremes_and_nan_come_from_any_rank),
        cmocka_unit_test(residuals_stay_bounded),
        cmocka_unit_test(one_bit_needs_little_more_than_the_tensor),
        cmocka_unit_test(the_first_owners_take_the_spare_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
