/* Programs fused for a GPU, in the interpreter: the same bits, no deadlock, and few phases. */
#include "graphs/compile/fusion.h"
#include "tests/support/simulation.h"
#include "tests/support/testing.h"

enum {
    MOST_RANKS = 64
};

typedef enum links {
    STAGED = GW_REACHES_NONE,
    MAPPED = GW_REACHES_PLANS,
    DIRECT = GW_REACHES_ALL,
    MIXED /* and some ranks stay on the host */
} links;

static void fuse(gw_interpreter *interpreter, int ranks, links kind, rng *r)
{
    for (int rank = 0; rank < ranks; rank++) {
        gw_reach reaches[MOST_RANKS];
        for (int peer = 0; peer < ranks; peer++)
            reaches[peer] = (gw_reach)(kind == MIXED ? rng_below(r, 3) : kind);
        if (kind != MIXED || rng_below(r, 4) > 0)
            assert_ok(gw_interpreter_fuse(interpreter, rank, reaches));
    }
}

static size_t count_jobs(const gw_program *program, gw_job_kind kind)
{
    size_t count = 0;

    for (size_t i = 0; i < program->jobs.count; i++)
        count += program->jobs.at[i].kind == kind;
    return count;
}

/* Built-in collectives */

static void compare_with_unfused(simulation_setup setup, links kind, rng *r)
{
    simulation plain = simulation_open(setup);
    simulation fused = simulation_open(setup);

    fuse(fused.interpreter, setup.ranks, kind, r);
    for (int step = 0; step < 2; step++) {
        for (int rank = 0; rank < setup.ranks; rank++) {
            for (size_t i = 0; i < setup.count; i++)
                ((float *)plain.in[rank])[i] = (float)rng_normal(r);
            memcpy(fused.in[rank], plain.in[rank], plain.bytes);
        }
        simulation_step(&plain);
        simulation_step(&fused);
        if (memcmp(plain.out[0], fused.out[0], plain.bytes) != 0)
            fail_msg("%d ranks, links %d, \"%s\"", setup.ranks, (int)kind, setup.options);
    }
    simulation_close(&plain);
    simulation_close(&fused);
}

static void every_algorithm_keeps_its_bits(void **state)
{
    (void)state;
    static const char *const variants[] = {"op=mean", "codec=1bit, block=32, self=on, momentum=0.5",
                                           "codec=drive, block=32, warmup=1",
                                           "codec=topk, ratio=0.2", "codec=randk, ratio=0.2"};
    rng r = rng_seeded(1);

    for (int algo = 0; gw_options_choice("algo", algo) != NULL; algo++) {
        for (size_t variant = 0; variant < LENGTH(variants); variant++) {
            for (int ranks = 1; ranks <= 9; ranks++) {
                gw_text options = {0};
                gw_text_add(&options, "algo=%s, %s, chunk=%d, hosts=%d",
                            gw_options_choice("algo", algo), variants[variant],
                            128 << rng_below(&r, 4), 1 + (int)rng_below(&r, (uint32_t)ranks));
                compare_with_unfused((simulation_setup){ranks, rng_below(&r, 1500), GW_F32,
                                                        options.chars, rng_below(&r, 1000),
                                                        rng_below(&r, 2) == 0},
                                     (links)rng_below(&r, 4), &r);
            }
        }
    }
}

/* When each job could run if a message took one unit of time, and nothing else took any. */
typedef struct timing {
    const gw_program *program;
    int *starts;
} timing;

static int start_of_send(const timing *sender, int to, uint32_t sequence)
{
    for (size_t i = 0;; i++) {
        const gw_job *job = &sender->program->jobs.at[i];
        if (job->kind == GW_JOB_SEND && job->peer == to && job->sequence == sequence)
            return sender->starts[i];
    }
}

/* Brings one rank's times up to date with its peers', and returns their sum. */
static int relax(timing *timings, int rank, int *last)
{
    const gw_program *p = timings[rank].program;
    int *written = calloc(2 * p->cells.count + 1, sizeof *written);
    int *used = written + p->cells.count;
    int sum = 0;

    for (size_t i = 0; i < p->jobs.count; i++) {
        const gw_job *job = &p->jobs.at[i];
        const gw_use *uses = &p->uses.at[job->first];
        int time = 0;
        for (const gw_use *u = uses; u < uses + job->count; u++)
            time = GW_MAX(time, (u->access & GW_WRITE ? used : written)[u->cell]);
        timings[rank].starts[i] = time;
        if (job->kind == GW_JOB_RECEIVE)
            time = GW_MAX(time, start_of_send(&timings[job->peer], rank, job->sequence));
        time += gw_job_is_transfer(job);
        for (const gw_use *u = uses; u < uses + job->count; u++) {
            used[u->cell] = GW_MAX(used[u->cell], time);
            written[u->cell] = u->access & GW_WRITE ? time : written[u->cell];
        }
        sum += time;
        *last = GW_MAX(*last, time);
    }
    free(written);
    return sum;
}

/* The most messages of a step that must travel one after another. */
static int longest_chain(const gw_interpreter *interpreter, int ranks)
{
    timing timings[MOST_RANKS];
    int last = 0;

    for (int rank = 0; rank < ranks; rank++) {
        timings[rank].program = gw_interpreter_program(interpreter, rank);
        timings[rank].starts = calloc(timings[rank].program->jobs.count + 1, sizeof(int));
    }
    for (int before = -1, sum = 0; sum != before;) {
        before = sum;
        sum = 0;
        for (int rank = 0; rank < ranks; rank++)
            sum += relax(timings, rank, &last);
    }
    for (int rank = 0; rank < ranks; rank++)
        free(timings[rank].starts);
    return last;
}

/* Where a peer maps a rank's memory, even passing a result on takes a phase. */
static void expect_shape(int ranks, const char *method, int chain, size_t most_phases,
                         size_t most_if_mapped)
{
    static const char *const codecs[] = {"none", "1bit, block=32"};
    rng r = rng_seeded(2);

    for (int i = 0; i < 6; i++) {
        gw_text options = {0};
        gw_text_add(&options, "%s, chunk=256, codec=%s", method, codecs[i / 3]);
        simulation s = simulation_open(
            (simulation_setup){ranks, 64 * (size_t)ranks, GW_F32, options.chars, .in_place = true});
        size_t phases = 0;

        fuse(s.interpreter, ranks, (links)(i % 3), &r);
        for (int rank = 0; rank < ranks; rank++)
            phases = GW_MAX(phases,
                            count_jobs(gw_interpreter_program(s.interpreter, rank), GW_JOB_PHASE));
        const int found = longest_chain(s.interpreter, ranks);
        if (found != chain || phases > (i % 3 == MAPPED ? most_if_mapped : most_phases))
            fail_msg("%d ranks, links %d, \"%s\": a chain of %d, and %zu phases", ranks, i % 3,
                     options.chars, found, phases);
        simulation_step(&s);
        simulation_close(&s);
    }
}

static void phases_are_few_and_make_no_message_wait_for_another(void **state)
{
    (void)state;
    for (int ranks = 3; ranks <= MOST_RANKS; ranks += 1 + ranks / 2)
        expect_shape(ranks, "algo=striped", 2, 3, 3);
    expect_shape(8, "algo=oneshot", 1, 2, 2);
    expect_shape(8, "algo=hierarchical, hosts=2", 4, 4, 5);
    expect_shape(8, "algo=hierarchical, hosts=4", 4, 4, 5);
    expect_shape(64, "algo=hierarchical, hosts=8", 4, 4, 5);
    expect_shape(16, "algo=halving", 8, 7, 13);
    expect_shape(8, "algo=ring", 14, 9, 15);
}

/* Its temporaries then take turns, and its phases are cut by their size. Nothing is run. */
static void the_gpu_memory_of_a_huge_tensor_is_bounded(void **state)
{
    (void)state;
    gw_graph *graph = simulation_graph(
        (simulation_setup){8, (size_t)1 << 32, GW_F32, "algo=striped, chunk=4MiB"}, NULL);
    gw_program program;

    assert_ok(gw_program_make(graph, 3, 1, &program));
    for (gw_reach r = GW_REACHES_NONE; r <= GW_REACHES_ALL; r++) {
        const gw_reach reaches[] = {r, r, r, r, r, r, r, r};
        gw_program fused;
        assert_ok(gw_program_fuse(&program, (gw_aliases){0}, reaches, &fused));
        assert_in_range(fused.scratch_bytes + fused.shared_bytes, 1, (size_t)256 << 20);
        assert_in_range(count_jobs(&fused, GW_JOB_PHASE), 512, 3 * 512);
        gw_fused_free(&fused);
    }
    gw_program_free(&program);
    gw_graph_destroy(graph);
}

/* Declared graphs */

enum {
    RANKS = 4,
    TILES = 3,
    WIDTH = 4,
    RECENT = 6
};

typedef struct random_graph {
    gw_graph *graph;
    gw_buffer buffers[3]; /* two of the caller's, and a state */
    gw_ref recent[RANKS][RECENT];
    gw_kernel negate;
    rng r;
} random_graph;

static int negate(gw_call *call, void *unused)
{
    (void)unused;
    for (size_t i = 0; i < WIDTH; i++)
        ((double *)gw_call_data(call, 0))[i] *= -1;
    return 0;
}

static gw_ref any_tile(random_graph *g, int rank)
{
    const gw_ref temporary = g->recent[rank][rng_below(&g->r, RECENT)];

    if (temporary.buffer != 0 && rng_below(&g->r, 2) == 0)
        return temporary;
    return gw_tile(g->buffers[rng_below(&g->r, 3)], rank, (int)rng_below(&g->r, TILES));
}

static void add_random_node(random_graph *g, bool has_ports)
{
    const int rank = (int)rng_below(&g->r, RANKS);
    const gw_ref a = any_tile(g, rank);
    const gw_ref b = any_tile(g, rank);
    const gw_ref remote = any_tile(g, (int)rng_below(&g->r, RANKS));
    const size_t kind = rng_below(&g->r, 20);
    gw_ref dst = any_tile(g, rank);

    if (kind < 2) {
        if (kind == 0 && has_ports)
            gw_graph_port(g->graph, "look", &(gw_operand){gw_tile(g->buffers[0], rank, 0), GW_READ},
                          1);
        else
            gw_graph_compute(g->graph, g->negate, 0, &(gw_operand){a, GW_UPDATE}, 1);
        return;
    }
    if (rng_below(&g->r, 2) == 0)
        dst = g->recent[rank][rng_below(&g->r, RECENT)] =
            gw_graph_temporary_like(g->graph, rank, a);
    if (kind < 12)
        gw_graph_transfer(g->graph, dst, remote);
    else
        gw_graph_reduce(g->graph, GW_OP_SUM, dst, a, b);
}

static void check_random_graph(uint32_t seed)
{
    random_graph g = {.r = rng_seeded(seed)};
    double data[2][RANKS][2][TILES * WIDTH];

    assert_ok(gw_graph_create(RANKS, &g.graph));
    g.buffers[0] = gw_graph_buffer(g.graph, "a", GW_CALLER, (size_t)TILES * WIDTH, GW_F64, WIDTH);
    g.buffers[1] = gw_graph_buffer_like(g.graph, "b", GW_CALLER, g.buffers[0]);
    g.buffers[2] = gw_graph_buffer_like(g.graph, "kept", GW_STATE, g.buffers[0]);
    g.negate = gw_graph_kernel(g.graph, "negate", negate, NULL);
    for (uint32_t node = 0; node < 5 + seed % 150; node++)
        add_random_node(&g, seed % 7 == 0);
    for (size_t i = 0; i < sizeof data[0] / sizeof(double); i++)
        ((double *)data[0])[i] = rng_normal(&g.r);
    memcpy(data[1], data[0], sizeof data[0]);

    for (int fused = 0; fused < 2; fused++) {
        gw_interpreter *interpreter = NULL;
        assert_ok(gw_interpreter_create(g.graph, seed + (uint32_t)fused, &interpreter));
        /* On odd ranks the two buffers are one. */
        for (int rank = 0; rank < RANKS; rank++)
            for (int i = 0; i < 2; i++)
                assert_ok(gw_interpreter_bind(interpreter, rank, g.buffers[i],
                                              data[fused][rank][rank % 2 ? 0 : i]));
        if (fused)
            fuse(interpreter, RANKS, (links)(seed % 4), &g.r);
        for (int step = 0; step < 2; step++)
            assert_ok(gw_interpreter_step(interpreter, NULL, NULL));
        gw_interpreter_destroy(interpreter);
    }
    assert_memory_equal(data[0], data[1], sizeof data[0]);
    gw_graph_destroy(g.graph);
}

static void any_declared_graph_keeps_its_bits_and_ends(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < 2000; seed++)
        check_random_graph(seed);
}

/* Each rank swaps a code with every other, and adds up what it gets. */
static void a_declared_graph_gains_too(void **state)
{
    (void)state;
    const gw_reach reaches[RANKS] = {GW_REACHES_NONE};
    gw_graph *graph = NULL;
    gw_program program;
    gw_program fused;

    assert_ok(gw_graph_create(RANKS, &graph));
    const gw_buffer in = gw_graph_buffer(graph, "in", GW_CALLER, 1000, GW_F32, 100);
    const gw_buffer out = gw_graph_buffer_like(graph, "out", GW_CALLER, in);
    const gw_coding coding = gw_graph_coding(graph, GW_F32, "codec=4bit");
    for (int from = 0; from < RANKS; from++) {
        for (int tile = 0; tile < 10; tile++) {
            const gw_ref code =
                gw_graph_encode(graph, coding, gw_tile(in, from, tile), gw_no_tile());
            for (int to = 0; to < RANKS; to++)
                gw_graph_accumulate(graph, coding, gw_tile(out, to, tile), gw_tile(out, to, tile),
                                    to != from ? gw_graph_send(graph, to, code) : code);
        }
    }
    assert_ok(gw_program_make(graph, 1, 1, &program));
    assert_ok(gw_program_fuse(&program, (gw_aliases){0}, reaches, &fused));
    assert_int_equal(count_jobs(&program, GW_JOB_COMPUTE), 50);
    assert_int_equal(count_jobs(&fused, GW_JOB_PHASE), 2);
    gw_fused_free(&fused);
    gw_program_free(&program);
    gw_graph_destroy(graph);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_algorithm_keeps_its_bits),
        cmocka_unit_test(phases_are_few_and_make_no_message_wait_for_another),
        cmocka_unit_test(the_gpu_memory_of_a_huge_tensor_is_bounded),
        cmocka_unit_test(any_declared_graph_keeps_its_bits_and_ends),
        cmocka_unit_test(a_declared_graph_gains_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
