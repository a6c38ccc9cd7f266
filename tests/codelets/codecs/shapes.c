/* What a tensor's shape does for an allreduce, in the interpreter. */
#include "codelets/codecs/codec.h"
#include "tests/codelets/codecs/registered.h"
#include "tests/support/simulation.h"

#include <gradweave/check.h>

/* Even rows take turns to have a gradient, on one rank each. Odd rows never have any. */
static bool has_gradient(size_t row, int rank, int ranks, int step)
{
    return row % 2 == 0 && (row / 2 + (size_t)step) % (size_t)ranks == (size_t)rank;
}

/* Returns how much of the inputs the results hold. */
static double check_idle_rows(simulation_setup setup, size_t columns, rng *r)
{
    simulation s = simulation_open(setup);
    double *sum = must_allocate(setup.count, sizeof *sum);
    double along = 0, squares = 0;

    assert_ok(gw_graph_check_allreduce(s.graph, s.buffers.in, s.buffers.out));
    for (int step = 0; step < 3; step++) {
        for (size_t i = 0; i < setup.count; i++) {
            sum[i] = 1 + rng_uniform(r);
            for (int rank = 0; rank < setup.ranks; rank++)
                value_set(setup.type, s.in[rank], i,
                          has_gradient(i / columns, rank, setup.ranks, step) ? sum[i] : 0);
        }
        simulation_step(&s);
        for (size_t i = 0; i < setup.count; i++) {
            const double out = value_at(setup.type, s.out[0], i);
            if (i / columns % 2 == 1 && out != 0)
                fail_msg("%d ranks, type %d, \"%s\": idle row %zu gets %g in step %d", setup.ranks,
                         setup.type, setup.options, i / columns, out, step);
            along += out * sum[i];
            squares += i / columns % 2 == 0 ? sum[i] * sum[i] : 0;
        }
    }
    free(sum);
    simulation_close(&s);
    return along / squares;
}

static void idle_rows_stay_zero_under_every_codec_algorithm_and_type(void **state)
{
    static const size_t widths[] = {1, 9, 32, 100, 1500};
    rng r = rng_seeded(1);
    const char *name;
    const char *algo;

    (void)state;
    for (int c = 0; (name = lossy_codec(c)) != NULL; c++) {
        for (int a = 0; (algo = fixed_algorithm(a)) != NULL; a++) {
            for (gw_dtype type = GW_F32; type <= GW_BF16; type++) {
                const size_t columns = widths[rng_below(&r, LENGTH(widths))];
                const size_t rows = 4 + 3000 / columns;
                const gw_text text =
                    text_of("codec=%s algo=%s shape=%zux%zu hosts=2 block=%d chunk=%zukB ratio=0.5 "
                            "bits=%zu self=%zu",
                            name, algo, rows, columns, type % 2 ? 64 : 2048, 1 + rng_below(&r, 9),
                            1 + rng_below(&r, 4), rng_below(&r, 2));
                const simulation_setup setup = {
                    2 + (int)rng_below(&r, 4), rows * columns, type, text.chars, type,
                    rng_below(&r, 2)};
                const double gain = check_idle_rows(setup, columns, &r);
                if (!(strcmp(name, "drive") == 0 ? fabs(gain - 1) < 0.1 : gain > 0.1))
                    fail_msg("\"%s\" gives %g of the other rows", text.chars, gain);
            }
        }
    }
}

static double bits_a_value(int ranks, size_t rows, size_t columns, const char *options)
{
    const gw_text text = text_of("codec=drive shape=%zux%zu %s", rows, columns, options);
    gw_graph *graph =
        simulation_graph((simulation_setup){ranks, rows * columns, GW_F32, text.chars}, NULL);
    const size_t bytes = graph_bytes_moved(graph);

    gw_graph_destroy(graph);
    return 8.0 * (double)bytes / (double)(2 * ((size_t)ranks - 1) * rows * columns);
}

static void on_gpt2s_shapes_the_scales_cost_at_most_15_hundredths_of_a_bit(void **state)
{
    static const size_t shapes[][2] = {{50257, 768}, {1024, 768}, {768, 2304},
                                       {768, 768},   {768, 3072}, {3072, 768}};
    static const char *const places[] = {"hosts=1", "hosts=2 link=1Gbit algo=striped",
                                         "chunk=250kB"};
    double least = INFINITY, most = 0;

    (void)state;
    for (size_t s = 0; s < LENGTH(shapes); s++) {
        for (int ranks = 2; ranks <= 16; ranks *= 2) {
            for (size_t p = 0; p < LENGTH(places); p++) {
                const int bits = 1 + (int)(s + p) % 4;
                const gw_text options = text_of("bits=%d %s", bits, places[p]);
                const double extra =
                    bits_a_value(ranks, shapes[s][0], shapes[s][1], options.chars) - bits;
                least = fmin(least, extra);
                most = fmax(most, extra);
            }
        }
    }
    print_message("%.3f to %.3f bits a value beyond `bits`\n", least, most);
    assert_true(least > 0 && most <= 0.15);
}

static double squared_error(int ranks, const char *options)
{
    enum {
        COUNT = 1 << 15
    };
    simulation s = simulation_open((simulation_setup){ranks, COUNT, GW_F32, options});
    rng r = rng_seeded(2);
    double errors = 0;

    for (int rank = 0; rank < ranks; rank++)
        draw_normal(GW_F32, s.in[rank], COUNT, &r);
    simulation_step(&s);
    for (size_t i = 0; i < COUNT; i++) {
        double error = value_at(GW_F32, s.out[0], i);
        for (int rank = 0; rank < ranks; rank++)
            error -= value_at(GW_F32, s.in[rank], i);
        errors += error * error;
    }
    simulation_close(&s);
    return errors / COUNT / ranks;
}

static void two_coders_code_each_value_once(void **state)
{
    (void)state;
    assert_true(squared_error(2, "codec=drive") < 0.6);
    assert_true(squared_error(6, "codec=drive algo=hierarchical hosts=2") < 0.6);
    assert_true(squared_error(2, "codec=drive feedback=off algo=striped") > 0.9);
    assert_true(squared_error(5, "codec=drive feedback=off algo=oneshot") < 0.6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(idle_rows_stay_zero_under_every_codec_algorithm_and_type),
        cmocka_unit_test(on_gpt2s_shapes_the_scales_cost_at_most_15_hundredths_of_a_bit),
        cmocka_unit_test(two_coders_code_each_value_once),
    };
    return cmocka_run_group_tests(tests, register_codecs, NULL);
}
