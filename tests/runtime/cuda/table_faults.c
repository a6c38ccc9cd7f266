/* A table on a GPU that runs out of memory, or fails. */
#include "tests/runtime/cuda/gpu.h"
#include "tests/runtime/cuda/standin/standin.h"

static const uint64_t keys[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
static const float grads[LENGTH(keys)] = {1};

static gw_table *make_table(gw_engine *engine, const char *options)
{
    gw_table *table = NULL;
    assert_ok(gw_table_create(engine, "items", 1, options, &table));
    return table;
}

static void a_full_gpu_refuses_a_tables_push(void **state)
{
    const size_t allocations = standin_count().allocations;
    gw_table *table = make_table(*state, "device=cuda, init=zero, lr=1, chunk=1KiB");
    standin_settings settings = standin_defaults();
    float row = 0;

    if (world_rank == 1)
        settings.free_bytes = 1 << 19;
    standin_set(settings);
    assert_fails(gw_table_push(table, keys, LENGTH(keys), grads), GW_ERR_MEMORY, "shard of rank 1");
    standin_mend();
    assert_ok(gw_table_push(table, keys, LENGTH(keys), grads));
    assert_ok(gw_table_pull(table, keys, 1, &row));
    assert_true(row == -(float)world_size);
    assert_ok(gw_table_destroy(table));
    assert_int_equal(standin_count().allocations, allocations);
}

/* The failing calls lie in receiving, splitting, preparing and committing. */
static void a_failed_launch_ends_a_tables_engine(void **state)
{
    (void)state;
    for (int call = 1; call < 40; call += 9) {
        gw_engine *engine = world_engine("timeout=60s");
        gw_table *table = make_table(engine, "device=cuda, memory=64KiB, chunk=1KiB");
        standin_settings settings = standin_defaults();
        gw_status status = GW_OK;

        settings.failing_call = world_rank == 1 ? call : 0;
        standin_set(settings);
        for (int push = 0; status == GW_OK && push < 4; push++)
            status = gw_table_push(table, keys, LENGTH(keys), grads);
        assert_true(status == GW_ERR_DEVICE || status == GW_ERR_STATE);
        assert_non_null(strstr(gw_last_error(), "failed on GPU"));
        standin_mend();
        assert_ok(gw_table_destroy(table));
        assert_ok(gw_engine_destroy(engine));
    }
}

int test_table_faults(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_gpu_refuses_a_tables_push),
        cmocka_unit_test(a_failed_launch_ends_a_tables_engine),
    };
    return cmocka_run_group_tests(tests, open_engine, close_engine);
}
