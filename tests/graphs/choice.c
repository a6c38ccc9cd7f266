/* The choice of an algorithm and a chunk size. */
#include "tests/graphs/messages.h"
#include "tests/support/cases.h"
#include "tests/support/simulation.h"

#include <gradweave/collectives.h>

typedef struct job {
    int ranks, hosts;
} job;

static const job JOBS[] = {{2, 1}, {2, 2}, {4, 2}, {7, 3}, {8, 1}, {12, 1}, {16, 4}, {33, 33}};
static const size_t COUNTS[] = {1, 1000, 100003, 3000000};

static gw_text machine_of(job j)
{
    gw_text text = {0};
    gw_text_add(&text, "topology='core:16 pu:1' threads=1 link=1Gbit hosts=%d", j.hosts);
    return text;
}

static gw_status choose(job j, size_t count, const char *options, gw_choice *choice)
{
    const gw_text machine = machine_of(j);
    gw_topology *topology;

    assert_ok(gw_topology_create(j.ranks, machine.chars, &topology));
    const gw_status status = gw_allreduce_choice(topology, count, GW_F32, options, choice);
    gw_topology_destroy(topology);
    return status;
}

static gw_graph *build(job j, size_t count, const char *options)
{
    gw_text text = machine_of(j);
    gw_text_add(&text, " %s", options);
    return simulation_graph((simulation_setup){j.ranks, count, GW_F32, text.chars}, NULL);
}

static void check_choice(job j, size_t count, int codec)
{
    gw_text options = {0};
    gw_choice choice;
    gw_choice again;
    message m;

    gw_text_add(&options, "codec=%s", gw_options_choice("codec", codec));
    assert_ok(choose(j, count, options.chars, &choice));
    assert_ok(choose(j, count, options.chars, &again));
    assert_string_not_equal(choice.algo, "auto");
    assert_string_equal(choice.algo, again.algo);
    assert_true(choice.chunk == again.chunk && choice.seconds == again.seconds);
    assert_true(choice.seconds > 0 && isfinite(choice.seconds));

    gw_graph *chosen = build(j, count, options.chars);
    gw_text_add(&options, " algo=%s chunk=%zu", choice.algo, choice.chunk);
    gw_graph *reported = build(j, count, options.chars);
    assert_int_equal(chosen->hash, reported->hash);

    /* Only the hierarchical algorithm sends anything exactly, and that needs several hosts. */
    assert_int_equal(count_encodings(chosen) > 0, codec != GW_CODEC_NONE);
    const bool may_mix = j.hosts > 1 && strcmp(choice.algo, "hierarchical") == 0;
    for (size_t at = 0; !may_mix && next_message(chosen, &at, &m);)
        assert_int_equal(m.coded, codec != GW_CODEC_NONE);
    gw_graph_destroy(chosen);
    gw_graph_destroy(reported);
}

static void auto_repeats_keeps_the_codec_and_is_what_gets_built(void **state)
{
    (void)state;
    for (size_t j = 0; j < LENGTH(JOBS); j++)
        for (size_t k = 0; k < LENGTH(COUNTS); k++)
            for (int codec = 0; codec < CODECS; codec += 2 - (codec == 0))
                check_choice(JOBS[j], COUNTS[k], codec);
}

/* At 2 and 4 bits, a block of equal magnitudes grows each time it is coded. */
static void auto_keeps_coarse_levels_off_the_ring(void **state)
{
    gw_choice choice;

    (void)state;
    for (int ranks = 9; ranks <= 300; ranks = ranks * 3 / 2) {
        for (size_t count = 1000; count <= 1000000000; count *= 10) {
            for (int i = 0; i < 4; i++) {
                const job j = {ranks, i < 2 ? 1 : ranks};
                assert_ok(choose(j, count, i % 2 == 0 ? "codec=2bit" : "codec=4bit", &choice));
                if (strcmp(choice.algo, "ring") == 0)
                    fail_msg("a ring for %zu values on %d ranks", count, ranks);
            }
        }
    }
}

static const char *algo_for(job j, size_t count, const char *options)
{
    gw_choice choice;
    assert_ok(choose(j, count, options, &choice));
    return choice.algo;
}

static void auto_takes_one_shot_for_two_ranks_and_small_sizes(void **state)
{
    (void)state;
    for (size_t k = 0; k < LENGTH(COUNTS); k++) {
        assert_string_equal(algo_for((job){2, 2}, COUNTS[k], NULL), "oneshot");
        assert_string_equal(algo_for((job){2, 2}, COUNTS[k], "codec=drive"), "oneshot");
        /* Only the stripes give CNTK's results. */
        assert_string_equal(algo_for((job){2, 2}, COUNTS[k], "codec=1bit"), "striped");
    }
    assert_string_equal(algo_for((job){4, 4}, 100, NULL), "oneshot");
    assert_string_equal(algo_for((job){4, 4}, 3000000, NULL), "striped");
    assert_fails(choose((job){3000, 1}, 1, "algo=oneshot", &(gw_choice){0}), GW_ERR_UNSUPPORTED,
                 "at most 2896 ranks");
}

static void check_fixed(job j, size_t count, const char *algo)
{
    gw_text options = {0};
    gw_choice best;
    gw_choice choice;

    gw_text_add(&options, "algo=%s", algo);
    assert_ok(choose(j, count, NULL, &best));
    assert_ok(choose(j, count, options.chars, &choice));
    assert_string_equal(choice.algo, algo);
    /* The choice also weighs hops and processor time, each by a bounded factor. */
    assert_true(best.seconds <= choice.seconds * 1.15 * 1.25);

    gw_text_add(&options, " chunk=50kB");
    assert_ok(choose(j, count, options.chars, &choice));
    assert_string_equal(choice.algo, algo);
    assert_int_equal(choice.chunk, 50000);
}

static void a_fixed_algorithm_is_kept_and_predicted_no_faster(void **state)
{
    (void)state;
    for (size_t j = 0; j < LENGTH(JOBS); j++)
        for (size_t k = 0; k < LENGTH(COUNTS); k++)
            for (int algo = GW_ALGO_STRIPED; algo < ALGORITHMS; algo++)
                check_fixed(JOBS[j], COUNTS[k], gw_options_choice("algo", algo));
}

static void a_fixed_chunk_bounds_every_tile(void **state)
{
    gw_graph *graph = build((job){5, 2}, 100003, "chunk=4kB");
    const gw_buffer_info *in = &graph->buffers.at[0];

    (void)state;
    for (int tile = 0; tile < in->tiles; tile++)
        assert_in_range(in->starts[tile + 1] - in->starts[tile], 900, 1000);
    assert_int_equal(in->starts[in->tiles], 100003);
    gw_graph_destroy(graph);
}

static void what_cannot_be_built_is_refused(void **state)
{
    const job j = {3, 2};
    gw_choice choice;

    (void)state;
    for (int i = 0; i < METHODS; i++) {
        method m = method_at(i);
        m.op = m.op == GW_REDUCE_SUM ? GW_REDUCE_MAX : GW_REDUCE_MIN;
        const gw_text options = method_options(m);
        if (m.codec != GW_CODEC_NONE)
            assert_fails(choose(j, 10, options.chars, &choice), GW_ERR_OPTION, "cannot use codec");
    }
    assert_fails(choose(j, 10, "algo=mesh", &choice), GW_ERR_OPTION, "mesh");
    assert_fails(choose(j, SIZE_MAX, NULL, &choice), GW_ERR_ARGUMENT, "too large");
    assert_fails(choose(j, 10, NULL, NULL), GW_ERR_ARGUMENT, "choice is NULL");
    assert_fails(gw_allreduce_choice(NULL, 10, GW_F32, NULL, &choice), GW_ERR_ARGUMENT,
                 "topology is NULL");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(auto_repeats_keeps_the_codec_and_is_what_gets_built),
        cmocka_unit_test(auto_keeps_coarse_levels_off_the_ring),
        cmocka_unit_test(auto_takes_one_shot_for_two_ranks_and_small_sizes),
        cmocka_unit_test(a_fixed_algorithm_is_kept_and_predicted_no_faster),
        cmocka_unit_test(a_fixed_chunk_bounds_every_tile),
        cmocka_unit_test(what_cannot_be_built_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
