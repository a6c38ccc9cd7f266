/*
 * Each transfer of a step is lost in turn, on each rank in turn, while the seed delays and reorders
 * the others. A sanitizer's build of this finds what leaks.
 */
#include "collectives/engine.h"
#include "tests/support/threads.h"

enum {
    COUNT = 3000,
    FEW = 100,
    DIM = 4,
    KEYS = 40
};

typedef struct rank_state {
    gw_engine *engine;
    gw_sync *sync;
    gw_table *table;
    gw_pipeline *pipeline;
    float values[2][COUNT];
} rank_state;

typedef struct scenario {
    int ranks;
    int least_points; /* that the step is known to have on every rank */
    void (*open)(rank_state *r);
    gw_status (*step)(rank_state *r);
} scenario;

typedef struct trial {
    const scenario *scenario;
    gw_network *network;
    int victim, nth;
} trial;

/* The scenarios */

static gw_status coded_allreduce(rank_state *r)
{
    return gw_allreduce(r->engine, "x", r->values, r->values, COUNT, GW_F32, "codec=1bit");
}

static gw_status small_allreduce(rank_state *r)
{
    return gw_allreduce(r->engine, "x", r->values, r->values, FEW, GW_F32, NULL);
}

static gw_status small_striped_allreduce(rank_state *r)
{
    return gw_allreduce(r->engine, "x", r->values, r->values, FEW, GW_F32, "algo=striped");
}

static gw_status request(rank_state *r)
{
    gw_request *pending = NULL;
    const gw_status status =
        gw_iallreduce(r->engine, "x", r->values, r->values, FEW, GW_F32, NULL, &pending);
    return status == GW_OK ? gw_request_wait(&pending) : status;
}

static void open_sync(rank_state *r)
{
    assert_ok(gw_sync_create(r->engine, "codec=4bit, bucket=1B", &r->sync));
    assert_ok(gw_sync_add(r->sync, "A", r->values[0], COUNT, GW_F32, NULL, NULL));
    assert_ok(gw_sync_add(r->sync, "B", r->values[1], COUNT, GW_F32, NULL, NULL));
    assert_ok(gw_sync_commit(r->sync));
}

static gw_status sync_step(rank_state *r)
{
    const gw_status status = gw_sync_ready_many(r->sync, (int[]){0, 1}, 2);
    return status == GW_OK ? gw_sync_wait(r->sync) : status;
}

static void open_table(rank_state *r)
{
    assert_ok(gw_table_create(r->engine, "words", DIM, "chunk=256B", &r->table));
}

static gw_status push(rank_state *r)
{
    uint64_t keys[KEYS];

    for (size_t i = 0; i < KEYS; i++)
        keys[i] = i;
    return gw_table_push(r->table, keys, KEYS, r->values[0]);
}

static int pass(const gw_pass *p, void *context)
{
    (void)p, (void)context;
    return 0;
}

static void open_pipeline(rank_state *r)
{
    static const gw_layer layers[] = {{.count = 8, .type = GW_F32}, {.count = 8, .type = GW_F32}};
    const gw_model model = {GW_MODEL_SIZES, .layers = layers, .layer_count = 2, .forward = pass,
                            .backward = pass};

    assert_ok(
        gw_pipeline_create(r->engine, &model, "replicas=2, microbatches=2", NULL, &r->pipeline));
    for (int i = 0; i < 2; i++) {
        const gw_stage *stage = gw_pipeline_stage(r->pipeline, i);
        if (stage->sync != NULL)
            assert_ok(gw_sync_add(stage->sync, "A", r->values, COUNT, GW_F32, NULL, NULL));
    }
    assert_ok(gw_pipeline_commit(r->pipeline));
}

static gw_status pipeline_step(rank_state *r)
{
    return gw_pipeline_step(r->pipeline, NULL);
}

/* The trials */

static void run_trial(gw_transport *transport, void *context)
{
    const trial *t = context;
    const bool is_victim = transport->rank == t->victim;
    rank_state r = {0};

    assert_ok(gw_engine_open(transport, GW_OK, "timeout=60s", &r.engine));
    if (t->scenario->open != NULL)
        t->scenario->open(&r);
    assert_ok(t->scenario->step(&r));
    meet_ranks();

    if (is_victim)
        gw_network_fail(t->network, t->victim, t->nth);
    gw_status status = t->scenario->step(&r);
    if (is_victim) {
        gw_network_fail(t->network, t->victim, 0);
        assert_int_equal(status != GW_OK, gw_network_has_failed(t->network));
    }
    /* A rank that needed nothing more from the victim has a whole result, and fails in its next
     * call. */
    if (status == GW_OK)
        status = gw_barrier(r.engine, NULL);
    if (gw_network_has_failed(t->network)) {
        assert_fails(status, status == GW_ERR_STATE ? status : GW_ERR_MPI, "a transfer was lost");
        assert_fails(gw_barrier(r.engine, NULL), GW_ERR_STATE, "a transfer was lost");
    } else {
        assert_ok(status);
    }

    gw_pipeline_destroy(r.pipeline);
    gw_table_destroy(r.table);
    gw_sync_destroy(r.sync);
    assert_ok(gw_engine_destroy(r.engine));
}

/* Returns how many transfers the victim's step has. */
static int lose_each_transfer(const scenario *s, int victim)
{
    for (int nth = 1;; nth++) {
        const uint64_t seed = 1000 * (uint64_t)victim + (uint64_t)nth;
        trial t = {s, gw_network_create(s->ranks, seed, nth % 3 * 5e-5), victim, nth};

        run_ranks(t.network, s->ranks, run_trial, &t);
        const bool struck = gw_network_has_failed(t.network);
        gw_network_destroy(t.network);
        if (!struck)
            return nth - 1;
    }
}

static void all_ranks_fail(void **state)
{
    const scenario *s = *state;

    for (int victim = 0; victim < s->ranks; victim++)
        assert_in_range(lose_each_transfer(s, victim), s->least_points, 100);
}

/* A request negotiates first, and so shows what the blocking call has saved. */
static void a_small_replay_sends_its_values_with_the_negotiation(void **state)
{
    (void)state;
    assert_true(lose_each_transfer(&(scenario){2, 0, NULL, small_allreduce}, 0) <
                lose_each_transfer(&(scenario){2, 0, NULL, request}, 0));
}

/* An engine that keeps StarPU running between the trials. */
static gw_network *lone_network;
static gw_engine *lone_engine;

static int set_up(void **state)
{
    (void)state;
    gw_transport *transport = NULL;

    lone_network = gw_network_create(1, 0, 0);
    assert_ok(gw_network_open(lone_network, 0, &transport));
    assert_ok(gw_engine_open(transport, GW_OK, NULL, &lone_engine));
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    assert_ok(gw_engine_destroy(lone_engine));
    gw_network_destroy(lone_network);
    return 0;
}

#define FAULTS(name, ...)                                                       \
    {                                                                           \
        "all_ranks_fail_in_" name, all_ranks_fail, .initial_state = &(scenario) \
        {                                                                       \
            __VA_ARGS__                                                         \
        }                                                                       \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        FAULTS("a_coded_allreduce", 3, 12, NULL, coded_allreduce),
        FAULTS("a_small_allreduce", 3, 4, NULL, small_allreduce),
        FAULTS("a_small_striped_allreduce", 3, 5, NULL, small_striped_allreduce),
        FAULTS("a_request", 3, 6, NULL, request),
        FAULTS("a_sync_step", 3, 20, open_sync, sync_step),
        FAULTS("a_table_push", 3, 16, open_table, push),
        FAULTS("a_pipeline_step", 4, 14, open_pipeline, pipeline_step),
        cmocka_unit_test(a_small_replay_sends_its_values_with_the_negotiation),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
