/* Under MPI, every method gives the interpreter's bits. */
#include "collectives/engine.h"
#include "tests/support/cases.h"
#include "tests/support/harness.h"
#include "tests/support/simulation.h"

#include <gradweave/collectives.h>

/* Even ranks block and odd ranks do not, and the other way round in the next step. */
static void reduce_either_way(gw_engine *engine, const simulation *s, const char *options, int step,
                              void *out)
{
    const simulation_setup *setup = &s->setup;
    const void *in = setup->in_place ? memcpy(out, s->in[world_rank], s->bytes) : s->in[world_rank];
    gw_request *request = NULL;

    if ((world_rank + step) % 2 == 0)
        assert_ok(gw_allreduce(engine, "t", in, out, setup->count, setup->type, options));
    else
        assert_ok(
            gw_iallreduce(engine, "t", in, out, setup->count, setup->type, options, &request));
    assert_ok(gw_request_wait(&request));
}

static void check_method(gw_engine *engine, const char *machine, method m, rng *r)
{
    gw_text options = method_options(m);
    simulation_setup setup = {.ranks = world_size};
    gw_choice choice;

    setup.count = rng_below(r, rng_below(r, 4) == 0 ? 5 : 3000);
    setup.type = rng_below(r, 2) == 0 ? GW_F32 : GW_F64;
    setup.in_place = rng_below(r, 2) == 0;
    const bool self = rng_below(r, 2) && m.codec != GW_CODEC_NONE;
    gw_text_add(&options, " %s relay=on self=%d", if_blocked(options.chars, "block=50"), self);
    gw_text_add(&options, " chunk=%s", rng_below(r, 4) == 0 ? "auto" : "2KiB");
    assert_ok(gw_allreduce_choice(gw_engine_topology(engine), setup.count, setup.type,
                                  options.chars, &choice));

    gw_text modelled = options;
    gw_text_add(&modelled, " %s algo=%s chunk=%zu", machine, choice.algo, choice.chunk);
    setup.options = modelled.chars;
    simulation s = simulation_open(setup);
    void *out = values_new(setup.type, setup.count);

    for (int step = 0; step < 3; step++) {
        for (int rank = 0; rank < world_size; rank++)
            for (size_t i = 0; i < setup.count; i++)
                value_set(setup.type, s.in[rank], i, rng_normal(r));
        reduce_either_way(engine, &s, options.chars, step, out);
        simulation_step(&s);
        if (memcmp(out, s.out[0], s.bytes) != 0)
            fail_msg("step %d of %zu values differs with \"%s\"", step, setup.count, setup.options);
    }
    assert_ok(gw_forget(engine, "t"));
    free(out);
    simulation_close(&s);
}

static void check_methods(const char *machine, int stride)
{
    gw_engine *engine = world_engine(machine);
    rng r = rng_seeded((uint32_t)world_size);

    for (int i = 0; i < METHODS; i += stride)
        check_method(engine, machine, method_at(i), &r);
    assert_ok(gw_engine_destroy(engine));
}

static void every_method_matches_on_two_hosts(void **state)
{
    (void)state;
    check_methods(SMALL_HOST " hosts=2", 1);
}

/* A stride that shares no factor with ALGORITHMS meets each of them. */
static void every_algorithm_matches_on_a_host_with_gpus(void **state)
{
    (void)state;
    check_methods(EIGHT_GPUS " hosts=1", 8);
}

/* The residuals, the momentum and the step that random numbers are drawn for are the tensor's. */
static void a_tensor_goes_on_with_a_new_plan(void **state)
{
    static const char *const text = "codec=randk, ratio=0.1, momentum=0.5, chunk=2KiB";
    const gw_collective allreduce = {GW_ALLREDUCE, GW_F32, 3000};
    gw_engine *engine = world_engine(NULL);
    gw_options options = engine->defaults;
    gw_codec_state kept = {.comm = engine->comm};
    float in[3000], out[3000], expected[3000];
    rng r = rng_seeded((uint32_t)world_rank);

    (void)state;
    assert_ok(gw_options_parse(&options, text, GW_SCOPE_ALLREDUCE));
    for (int step = 0; step < 4; step++) {
        gw_collective_buffers buffers;
        gw_graph *graph = NULL;
        gw_plan *plan = NULL;

        assert_ok(gw_graph_create_for(world_size, world_rank, &graph));
        assert_ok(
            gw_build_collective(graph, engine->comm->topology, &allreduce, &options, &buffers));
        assert_ok(gw_plan_open(engine->comm, GW_OK, graph, "t", &options, NULL, &kept.base, &plan));
        gw_codec_state_lay_out(&kept, plan, &buffers);
        gw_graph_destroy(graph);

        for (size_t i = 0; i < LENGTH(in); i++)
            in[i] = (float)rng_normal(&r);
        assert_ok(gw_plan_bind(plan, buffers.in, in));
        assert_ok(gw_plan_bind(plan, buffers.out, out));
        assert_ok(gw_plan_run(plan));
        assert_ok(gw_plan_destroy(plan));
        assert_ok(gw_allreduce(engine, "t", in, expected, LENGTH(in), GW_F32, text));
        assert_memory_equal(out, expected, sizeof out);
    }
    gw_codec_state_free(&kept);
    assert_ok(gw_engine_destroy(engine));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_method_matches_on_two_hosts),
        cmocka_unit_test(every_algorithm_matches_on_a_host_with_gpus),
        cmocka_unit_test(a_tensor_goes_on_with_a_new_plan),
    };
    return harness_main(argc, argv, tests);
}
