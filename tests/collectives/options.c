/* Every object refuses a codec's option that it has no use for, and waits with timeout=inf. */
#include "tests/support/tensors.h"

static void calls_refuse_an_option_without_effect(void **state)
{
    const char *options = is_last_rank() ? "ratio=0.1" : NULL;
    float values[2 * 8] = {1};
    gw_graph *graph = NULL;
    gw_choice choice;

    assert_fails(gw_allreduce(*state, "a", values, values, 1, GW_F32, options), GW_ERR_OPTION,
                 "\"ratio\" has no effect on codec=none");
    assert_fails(gw_reduce_scatter(*state, "a", values, values + 8, 1, NULL, GW_F32, options),
                 GW_ERR_OPTION, "topk, randk");
    assert_true(values[0] == 1);
    assert_fails(gw_allreduce_choice(gw_engine_topology(*state), 9, GW_F32, "block=64", &choice),
                 GW_ERR_OPTION, "\"block\" has no effect");

    assert_ok(gw_graph_create(2, &graph));
    gw_graph_coding(graph, GW_F32, "codec=4bit threshold=mean");
    assert_fails(gw_graph_status(graph), GW_ERR_OPTION, "\"threshold\" has no effect");
    gw_graph_destroy(graph);
}

static void assert_commit(gw_engine *engine, const char *options, const char *own,
                          const char *words)
{
    static float values[2][4];
    gw_sync *sync = NULL;

    assert_ok(gw_sync_create(engine, options, &sync));
    assert_ok(gw_sync_add(sync, "plain", values[0], 4, GW_F32, "codec=none", NULL));
    assert_ok(gw_sync_add(sync, "other", values[1], 4, GW_F32, own, NULL));
    assert_fails(gw_sync_commit(sync), words[0] != '\0' ? GW_ERR_OPTION : GW_OK, words);
    assert_ok(gw_sync_destroy(sync));
}

static void a_sync_needs_one_user_for_each_option(void **state)
{
    assert_commit(*state, "ratio=0.1", NULL, "\"ratio\" has no effect on any tensor");
    assert_commit(*state, is_last_rank() ? "ratio=0.01" : NULL, NULL, "\"ratio\" has no effect");
    assert_commit(*state, "ratio=0.1 seed=1", "codec=topk", "\"seed\" has no effect");
    assert_commit(*state, "codec=1bit ratio=0.1", NULL, "\"ratio\" has no effect");
    assert_commit(*state, "ratio=0.1", "codec=topk", "");
    assert_commit(*state, "codec=topk ratio=0.1", NULL, "");
    assert_commit(*state, "codec=topk ratio=0.1", "codec=none", "");
    assert_commit(*state, "codec=topk ratio=0.1 seed=1 block=32", "codec=drive", "");
    assert_commit(*state, "momentum=0.9 audit=on warmup=0", NULL, "");
}

static void a_refused_sync_can_be_completed(void **state)
{
    float values[2][4] = {{0}};
    gw_sync *sync = NULL;

    assert_ok(gw_sync_create(*state, "ratio=0.5", &sync));
    assert_fails(gw_sync_add(sync, "a", values[0], 4, GW_F32, "codec=topk block=2", NULL),
                 GW_ERR_OPTION, "\"block\" has no effect on codec=topk");
    assert_ok(gw_sync_add(sync, "a", values[0], 4, GW_F32, NULL, NULL));
    assert_fails(gw_sync_commit(sync), GW_ERR_OPTION, "\"ratio\"");
    assert_ok(gw_sync_add(sync, "b", values[1], 4, GW_F32, "codec=randk", NULL));
    assert_ok(gw_sync_commit(sync));
    assert_ok(gw_sync_destroy(sync));
}

static void dawdle(void)
{
    if (is_last_rank())
        sleep_seconds(0.3);
}

static void an_endless_timeout_waits_for_a_late_peer(void **state)
{
    gw_engine *engine = world_engine("timeout=inf");
    const uint64_t key = 1;
    gw_table *table = NULL;
    gw_sync *sync = NULL;
    float value = 1;

    (void)state;
    dawdle();
    assert_ok(gw_allreduce(engine, "a", &value, &value, 1, GW_F32, NULL));
    assert_ok(gw_sync_create(engine, NULL, &sync));
    assert_ok(gw_sync_add(sync, "a", &value, 1, GW_F32, NULL, NULL));
    assert_ok(gw_sync_commit(sync));
    dawdle();
    assert_ok(gw_sync_ready(sync, 0));
    assert_ok(gw_sync_wait(sync));
    assert_true(value == (float)(world_size * world_size));
    assert_ok(gw_table_create(engine, "t", 1, "init=zero", &table));
    dawdle();
    assert_ok(gw_table_pull(table, &key, 1, &value));
    assert_true(value == 0);
    assert_ok(gw_table_destroy(table));
    assert_ok(gw_sync_destroy(sync));
    assert_ok(gw_engine_destroy(engine));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(calls_refuse_an_option_without_effect),
        engine_test(a_sync_needs_one_user_for_each_option),
        engine_test(a_refused_sync_can_be_completed),
        cmocka_unit_test(an_endless_timeout_waits_for_a_late_peer),
    };
    return harness_main(argc, argv, tests);
}
