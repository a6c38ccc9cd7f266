/* A rank's part, built alone: it is that rank's share of the checked whole, and it is small. */
#include "graphs/collectives/collective.h"
#include "graphs/compile/program.h"
#include "graphs/pipeline/pipeline.h"
#include "graphs/table/table.h"
#include "tests/support/cases.h"

#include <gradweave/check.h>

enum {
    MOST_RANKS = 16
};

typedef struct job {
    gw_topology *topology;
    gw_options options;
    gw_collective c;
    bool is_bucket;
    gw_collective_buffers buffers;
} job;

typedef void build_fn(job *j, gw_graph *graph);

static job job_open(int ranks, const char *options)
{
    job j = {.options = gw_options_default()};

    assert_ok(gw_options_parse(&j.options, options,
                               GW_SCOPE_ALLREDUCE | GW_SCOPE_TOPOLOGY | GW_SCOPE_PIPELINE));
    assert_ok(gw_topology_plan(ranks, &j.options, &j.topology));
    return j;
}

static int do_nothing(gw_call *call, void *context)
{
    (void)call;
    (void)context;
    return 0;
}

static void build_collective(job *j, gw_graph *graph)
{
    const gw_kernel k = gw_graph_kernel(graph, "any", do_nothing, NULL);
    const size_t ends[] = {3, j->c.count};
    const gw_bucketing bucket = {ends, (size_t[]){0, 0}, 2, GW_CALLER, true, k, k, k, k, k};
    gw_collective c = j->c;

    c.range = (gw_range_kernels){k, k, k, k};
    c.bucket = j->is_bucket ? &bucket : NULL;
    assert_ok(gw_build_collective(graph, j->topology, &c, &j->options, &j->buffers));
    /* A sync goes on through the calls for all ranks. */
    for (int rank = 0; j->is_bucket && rank < graph->ranks; rank++)
        gw_graph_divide(graph, gw_tile(j->buffers.out, rank, 0), 7);
}

static void build_table(job *j, gw_graph *graph)
{
    gw_table_rank local = {.capacity = 1024};
    gw_kernel split;

    assert_ok(gw_build_table(graph, j->options.relay == GW_RELAY_ON ? j->topology : NULL, &local,
                             true, &split));
}

static void build_pipeline(job *j, gw_graph *graph)
{
    gw_layer layers[MOST_RANKS];
    gw_layout layout;

    for (int i = 0; i < MOST_RANKS; i++)
        layers[i] = (gw_layer){.cost = 1, .count = 4096, .type = GW_F32};
    assert_ok(gw_layout_make(layers, MOST_RANKS, &j->options, j->topology, &layout));
    assert_ok(gw_build_pipeline(graph, &layout, &j->options,
                                &(gw_pass_kernel){GW_PASS_WEIGHT, do_nothing}));
    gw_layout_free(&layout);
}

static gw_graph *graph_for(job *j, build_fn *build, int rank)
{
    gw_graph *graph;

    assert_ok(gw_graph_create_for(j->topology->ranks, rank, &graph));
    build(j, graph);
    if (rank == GW_ALL_RANKS)
        assert_ok(gw_graph_check(graph));
    return graph;
}

/* All of a program but the numbers of its nodes and its kernels. */
static uint64_t digest(const gw_program *p)
{
    uint64_t hash = gw_hash_number(p->scratch_bytes, p->state_bytes);

    for (const gw_job *j = p->jobs.at; j < p->jobs.at + p->jobs.count; j++) {
        const gw_kernel_info k =
            j->kind == GW_JOB_COMPUTE ? p->kernels.at[j->id - 1] : (gw_kernel_info){0};
        const double fields[] = {j->kind,   j->peer,    j->sequence, j->divisor,  k.role,  k.op,
                                 k.divisor, k.priority, k.stage,     k.coding.id, k.stream};
        hash = gw_hash_number(gw_hash(hash, fields, sizeof fields), (uint64_t)j->argument);
        for (const gw_use *u = &p->uses.at[j->first]; u < &p->uses.at[j->first] + j->count; u++) {
            const gw_cell cell = p->cells.at[u->cell];
            const size_t use[] = {u->cell,     u->access,           u->type,    u->count,
                                  u->variable, (size_t)cell.buffer, cell.offset};
            hash = gw_hash(hash, use, sizeof use);
        }
    }
    return hash;
}

/* Ranks name a failed kernel to each other by its node and its id, and traces pair ends by node. */
static void check_numbers(const gw_program *programs, int ranks)
{
    gw_map owners = {0};

    for (const gw_program *p = programs; p < programs + ranks; p++) {
        for (const gw_job *j = p->jobs.at; j < p->jobs.at + p->jobs.count; j++) {
            const int sender = j->kind == GW_JOB_RECEIVE ? j->peer : p->rank;
            uint32_t *owner = gw_map_at(&owners, j->node);
            *owner = j->kind == GW_JOB_COMPUTE ? *owner + 2 * (uint32_t)ranks
                     : j->kind == GW_JOB_SEND  ? *owner + 1 + (uint32_t)sender
                                              : *owner + 2 * (uint32_t)ranks - 1 - (uint32_t)sender;
            const gw_kernel_info *k = j->kind == GW_JOB_COMPUTE ? &p->kernels.at[j->id - 1] : NULL;
            if (p->fallible && k != NULL && k->coding.id != 0 && k->role != GW_ROLE_AUDIT) {
                assert_true((size_t)j->id <= programs->kernels.count);
                assert_string_equal(programs->kernels.at[j->id - 1].name, k->name);
            }
        }
    }
    /* One kernel makes this sum, and so do a send and its receive. */
    for (const gw_program *p = programs; p < programs + ranks; p++)
        for (const gw_job *j = p->jobs.at; j < p->jobs.at + p->jobs.count; j++)
            assert_int_equal(gw_map_get(&owners, j->node), 2 * ranks);
    free(owners.entries);
}

static void check_parts(job *j, build_fn *build)
{
    const int ranks = j->topology->ranks;
    gw_graph *whole = graph_for(j, build, GW_ALL_RANKS);
    gw_graph *first = graph_for(j, build, 0);
    gw_program alone[MOST_RANKS];

    for (int rank = 0; rank < ranks; rank++) {
        gw_graph *part = graph_for(j, build, rank);
        gw_program share;
        assert_ok(gw_program_make(whole, rank, 2, &share));
        assert_ok(gw_program_make(part, rank, 2, &alone[rank]));
        assert_int_equal(digest(&alone[rank]), digest(&share));
        assert_int_equal(part->hash, first->hash);
        assert_int_equal(part->declared, first->declared);
        assert_int_equal(part->buffers.count, first->buffers.count);
        gw_program_free(&share);
        gw_graph_destroy(part);
    }
    check_numbers(alone, ranks);
    for (int rank = 0; rank < ranks; rank++)
        gw_program_free(&alone[rank]);
    gw_graph_destroy(first);
    gw_graph_destroy(whole);
    gw_topology_destroy(j->topology);
}

static void a_collectives_part_is_its_share_of_the_whole(void **state)
{
    static const char *const codecs[] = {
        "none", "none momentum=0.5", "2bit audit=on", "1bit warmup=1", "topk", "randk"};
    static const gw_dtype types[] = {GW_F32, GW_F16, GW_BF16};
    rng r = rng_seeded(1);

    (void)state;
    for (int i = 0; i < 600; i++) {
        const bool relays = i % 8 == 0;
        const int ranks = relays ? 8 << rng_below(&r, 2) : 1 + (int)rng_below(&r, 11);
        const gw_collective c = {
            (gw_collective_kind)(rng_below(&r, 2) * rng_below(&r, GW_ALLTOALL)),
            types[rng_below(&r, LENGTH(types))], (size_t)ranks * (4 + rng_below(&r, 20)),
            .root = (int)rng_below(&r, (size_t)ranks)};
        gw_text text = {0};

        gw_text_add(&text, "%s block=4 chunk=32B", relays ? EIGHT_GPUS " relay=on" : SMALL_HOST);
        gw_text_add(&text, " hosts=%d", relays ? ranks / 8 : 1 + (int)rng_below(&r, (size_t)ranks));
        gw_text_add(&text, " algo=%s", gw_options_choice("algo", (int)rng_below(&r, ALGORITHMS)));
        gw_text_add(&text, " self=%zu", rng_below(&r, 2));
        if (gw_collective_reduces(&c))
            gw_text_add(&text, " codec=%s", codecs[rng_below(&r, LENGTH(codecs))]);
        job j = job_open(ranks, text.chars);
        j.c = c;
        j.is_bucket = c.kind == GW_ALLREDUCE && rng_below(&r, 2) == 0;
        check_parts(&j, build_collective);
    }
}

static void so_are_a_tables_and_a_pipelines(void **state)
{
    (void)state;
    for (int ranks = 1; ranks <= 8; ranks++) {
        job table = job_open(ranks, ranks == 8 ? EIGHT_GPUS " relay=on" : SMALL_HOST);
        job pipeline =
            job_open(2 * ranks, SMALL_HOST " replicas=2 schedule=interleaved codec=8bit");
        check_parts(&table, build_table);
        check_parts(&pipeline, build_pipeline);
    }
}

static uint64_t hash_of(const char *options)
{
    gw_text text = {0};
    gw_text_add(&text, SMALL_HOST " algo=ring %s", options);
    job j = job_open(3, text.chars);
    j.c = (gw_collective){GW_ALLREDUCE, GW_F32, 100};
    gw_graph *graph = graph_for(&j, build_collective, 1);
    const uint64_t hash = graph->hash;

    gw_graph_destroy(graph);
    gw_topology_destroy(j.topology);
    return hash;
}

static void the_hash_of_a_part_covers_its_description(void **state)
{
    static const char *const others[] = {"algo=tree", "op=mean",  "op=max",    "chunk=64B block=4",
                                         "self=on",   "relay=on", "codec=1bit"};

    (void)state;
    for (size_t i = 0; i < LENGTH(others); i++)
        assert_int_not_equal(hash_of(others[i]), hash_of(""));
    assert_int_not_equal(hash_of("momentum=0.5"), hash_of("momentum=0.9"));
}

/* All ranks' nodes would pass GW_MAX_NODES many times over. */
static void a_part_grows_only_with_its_messages(void **state)
{
    (void)state;
    for (int algo = GW_ALGO_STRIPED; algo <= GW_ALGO_HIERARCHICAL; algo++) {
        gw_text text = {0};
        gw_text_add(&text, SMALL_HOST " hosts=2048 codec=1bit chunk=4KiB algo=%s",
                    gw_options_choice("algo", algo));
        job j = job_open(16384, text.chars);
        j.c = (gw_collective){GW_ALLREDUCE, GW_F32, (size_t)16384 * 1024};
        gw_graph *graph = graph_for(&j, build_collective, 5);
        gw_program p;
        size_t messages = 0;
        size_t bytes = 0;

        assert_ok(gw_program_make(graph, 5, 2, &p));
        for (const gw_job *at = p.jobs.at; at < p.jobs.at + p.jobs.count; at++) {
            messages += at->kind != GW_JOB_COMPUTE;
            bytes += at->kind != GW_JOB_COMPUTE ? p.cells.at[p.uses.at[at->first].cell].bytes : 0;
        }
        assert_in_range(messages, 2 * 16384, 5 * 16384);
        assert_true(graph->nodes.count <= 3 * messages && graph->temporaries.count <= 2 * messages);
        assert_true(p.cells.count <= 2 * messages);
        assert_true(p.scratch_bytes <= bytes + j.c.count * sizeof(float));
        gw_program_free(&p);
        gw_graph_destroy(graph);
        gw_topology_destroy(j.topology);
    }
}

static void a_pipelines_part_has_only_its_own_nodes(void **state)
{
    job j = job_open(16384, SMALL_HOST " hosts=2048 replicas=1024 microbatches=5");
    gw_graph *graph = graph_for(&j, build_pipeline, 3);

    (void)state;
    /* A micro-batch has three passes here, and a send and a receive in each direction. */
    assert_int_equal(graph->declared, 0);
    assert_int_equal(graph->nodes.count, 5 * (3 + 4));
    gw_graph_destroy(graph);
    gw_topology_destroy(j.topology);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_collectives_part_is_its_share_of_the_whole),
        cmocka_unit_test(so_are_a_tables_and_a_pipelines),
        cmocka_unit_test(the_hash_of_a_part_covers_its_description),
        cmocka_unit_test(a_part_grows_only_with_its_messages),
        cmocka_unit_test(a_pipelines_part_has_only_its_own_nodes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
