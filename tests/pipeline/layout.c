/* Splitting layers into stages, and placing stages on hosts. */
#include "base/array.h"
#include "graphs/pipeline/pipeline.h"
#include "tests/support/testing.h"

#include <float.h>

enum {
    MOST = 24
};

static void assert_split(int count, const double *costs, int stages, const int *sizes)
{
    gw_layer layers[MOST] = {0};
    int first[MOST + 1];

    for (int i = 0; costs != NULL && i < count; i++)
        layers[i].cost = costs[i];
    assert_ok(gw_split_layers(layers, count, stages, first));
    assert_int_equal(first[0], 0);
    for (int stage = 0; stage < stages; stage++)
        assert_int_equal(first[stage + 1] - first[stage], sizes[stage]);
}

static void equal_costs_split_evenly(void **state)
{
    (void)state;
    assert_split(9, NULL, 4, (int[]){3, 2, 2, 2});
    assert_split(7, (double[]){0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1}, 4, (int[]){2, 2, 2, 1});
    assert_split(3, NULL, 3, (int[]){1, 1, 1});
    assert_split(3, NULL, 1, (int[]){3});
}

static void a_costly_layer_stands_alone_and_the_rest_are_even(void **state)
{
    (void)state;
    assert_split(7, (double[]){1, 1, 1, 1, 1, 1, 20}, 4, (int[]){2, 2, 2, 1});
    assert_split(4, (double[]){0, 0, 0, 5}, 4, (int[]){1, 1, 1, 1});
    assert_split(3, (double[]){DBL_MAX, DBL_MAX / 2, DBL_MAX / 2}, 2, (int[]){1, 2});
    assert_split(3, (double[]){1e-320, 1e-320, 2e-320}, 2, (int[]){2, 1});
}

static double costliest(const gw_layer *layers, int count, unsigned cuts)
{
    double most = 0;
    double sum = 0;

    for (int i = 0; i < count; i++) {
        sum = layers[i].cost + (cuts >> i & 1 ? 0 : sum);
        most = fmax(most, sum);
    }
    return most;
}

static void no_split_has_a_cheaper_costliest_stage(void **state)
{
    (void)state;
    rng r = rng_seeded(27);

    for (int trial = 0; trial < 500; trial++) {
        const int count = 1 + (int)rng_below(&r, 11);
        const int stages = 1 + (int)rng_below(&r, (size_t)count);
        gw_layer layers[MOST];
        int first[MOST + 1];
        unsigned chosen = 0;
        double best = INFINITY;

        for (int i = 0; i < count; i++)
            layers[i].cost = trial % 2 ? (double)rng_below(&r, 4) : exp(2 * rng_normal(&r));
        assert_ok(gw_split_layers(layers, count, stages, first));
        assert_int_equal(first[stages], count);
        for (int stage = 0; stage < stages; stage++) {
            assert_true(first[stage] < first[stage + 1]);
            chosen |= 1U << first[stage];
        }
        for (unsigned cuts = 1; cuts < 1U << count; cuts += 2)
            if (__builtin_popcount(cuts) == stages)
                best = fmin(best, costliest(layers, count, cuts));
        assert_true(costliest(layers, count, chosen) <= best * (1 + 1e-12));
    }
}

/* The host of each stage of each replica, as a digit, for layers with these outputs. */
static gw_text hosts_of(int ranks, int hosts, const char *options, int count, const size_t *outputs)
{
    gw_options parsed = gw_options_default();
    gw_layer layers[MOST];
    bool taken[MOST] = {false};
    gw_topology *topology;
    gw_layout layout;
    gw_text text = {0};

    gw_text_add(&text, "hosts=%d topology=pu:24", hosts);
    assert_ok(gw_topology_create(ranks, text.chars, &topology));
    assert_ok(gw_options_parse(&parsed, options, GW_SCOPE_PIPELINE));
    for (int i = 0; i < count; i++)
        layers[i] = (gw_layer){.count = outputs[i], .type = GW_F32};
    assert_ok(gw_layout_make(layers, count, &parsed, topology, &layout));

    for (int place = 0; place < ranks; place++) {
        assert_in_range(layout.ranks[place], 0, ranks - 1);
        assert_false(taken[layout.ranks[place]]);
        taken[layout.ranks[place]] = true;
    }
    text = (gw_text){0};
    for (int replica = 0; replica < layout.replicas; replica++)
        for (int stage = 0; stage < layout.schedule.stages; stage++)
            gw_text_add(&text, "%c",
                        '0' + gw_topology_host(topology, gw_layout_rank(&layout, replica, stage)));
    gw_layout_free(&layout);
    gw_topology_destroy(topology);
    return text;
}

static void the_busiest_boundaries_stay_inside_a_host(void **state)
{
    (void)state;
    assert_string_equal(hosts_of(4, 2, "", 4, (size_t[]){5, 5, 5, 1}).chars, "0011");
    assert_string_equal(hosts_of(4, 2, "", 4, (size_t[]){1, 9, 1, 99}).chars, "1001");
    assert_string_equal(hosts_of(6, 2, "", 6, (size_t[]){1, 2, 9, 8, 3, 1}).chars, "110001");
    assert_string_equal(hosts_of(4, 2, "replicas=2", 2, (size_t[]){5, 5}).chars, "0011");
    assert_string_equal(hosts_of(6, 3, "replicas=2", 3, (size_t[]){1, 9, 1}).chars, "200211");
    /* The way from the last rank back to the first counts too. */
    assert_string_equal(
        hosts_of(4, 2, "schedule=interleaved", 8, (size_t[]){1, 1, 1, 9, 1, 1, 1, 1}).chars,
        "01100110");
}

static void the_busiest_boundary_never_leaves_a_host_that_could_hold_it(void **state)
{
    (void)state;
    rng r = rng_seeded(29);

    for (int trial = 0; trial < 200; trial++) {
        const int ranks = 2 + (int)rng_below(&r, MOST - 1);
        const size_t busiest = rng_below(&r, (size_t)ranks - 1);
        size_t outputs[MOST];

        for (int i = 0; i < ranks; i++)
            outputs[i] = 1 + rng_below(&r, 9);
        outputs[busiest] = 10;
        const int hosts = 1 + (int)rng_below(&r, (size_t)ranks - 1);
        const gw_text placed = hosts_of(ranks, hosts, "", ranks, outputs);
        assert_int_equal(placed.chars[busiest], placed.chars[busiest + 1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_costs_split_evenly),
        cmocka_unit_test(a_costly_layer_stands_alone_and_the_rest_are_even),
        cmocka_unit_test(no_split_has_a_cheaper_costliest_stage),
        cmocka_unit_test(the_busiest_boundaries_stay_inside_a_host),
        cmocka_unit_test(the_busiest_boundary_never_leaves_a_host_that_could_hold_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
