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
    (void)state;
    const size_t allocations = standin_count().allocations;
    gw_engine *engine = world_engine(NULL);
    gw_table *table = make_table(engine, "device=cuda, init=zero, lr=1, chunk=1KiB");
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
    assert_ok(gw_engine_destroy(engine));
    assert_int_equal(standin_count().allocations, allocations);
}

static void limit_rank_1(bool pinned, size_t bytes)
{
    standin_settings settings = standin_defaults();

    if (world_rank == 1)
        *(pinned ? &settings.free_pinned_bytes : &settings.free_bytes) = bytes;
    standin_set(settings);
}

/* A shard on a GPU needs them from the start, and a batch there at its first call. */
static void a_table_without_room_for_messages_says_so(void **state)
{
    (void)state;
    const twin rows = twin_make(GW_F32, LENGTH(keys), true);

    for (int pinned = 0; pinned < 2; pinned++) {
        gw_engine *engine = world_engine(NULL);
        gw_table *table = make_table(engine, "init=zero, chunk=16KiB");
        gw_table *refused = NULL;

        limit_rank_1(pinned, (size_t)world_size << 17);
        assert_fails(gw_table_create(engine, "items", 1, "device=cuda, chunk=16KiB", &refused),
                     GW_ERR_MEMORY, "a table's messages");
        assert_fails(gw_table_pull(table, keys, LENGTH(keys), rows.data), GW_ERR_MEMORY,
                     "a table's messages");
        standin_mend();
        assert_ok(gw_table_pull(table, keys, LENGTH(keys), rows.data));
        twin_pull(rows);
        assert_all_equal(rows.host, 0);
        assert_ok(gw_table_destroy(table));
        assert_ok(gw_engine_destroy(engine));
    }
    twin_free(rows);
}

/* The error is found once the batch is on the GPU, so its text travels from there. */
static void a_table_without_room_for_a_batch_says_so(void **state)
{
    enum {
        MANY = 1 << 12
    };
    static const uint64_t many[MANY];
    const twin rows = twin_make(GW_F32, MANY, true);
    gw_table *table = make_table(*state, "device=cuda, chunk=1KiB");

    limit_rank_1(false, MANY);
    assert_fails(gw_table_pull(table, many, MANY, rows.data), GW_ERR_MEMORY,
                 "on rank 1: out of memory for splitting");
    standin_mend();
    assert_ok(gw_table_pull(table, many, LENGTH(keys), rows.data));
    assert_ok(gw_table_destroy(table));
    twin_free(rows);
}

static gw_status train(gw_table *table, twin rows)
{
    gw_status status = GW_OK;

    for (int step = 0; status == GW_OK && step < 4; step++) {
        status = gw_table_pull(table, keys, LENGTH(keys), rows.data);
        if (status == GW_OK)
            status = gw_table_push(table, keys, LENGTH(keys), rows.data);
    }
    return status;
}

/* The failing calls lie in all kernels of a pull and a push. At 0, the GPU faults instead. */
static void a_failed_launch_ends_a_tables_engine(void **state)
{
    (void)state;
    for (int call = 0; call < 60; call += 7) {
        gw_engine *engine = world_engine("timeout=60s");
        gw_table *table = make_table(engine, "device=cuda, memory=64KiB, chunk=1KiB");
        const twin rows = twin_make(GW_F32, LENGTH(keys), true);
        standin_settings settings = standin_defaults();

        /* A copy that fails while IPC is tried out only closes that way. */
        assert_ok(gw_table_pull(table, keys, LENGTH(keys), rows.data));
        assert_ok(gw_table_push(table, keys, LENGTH(keys), rows.data));
        meet(MPI_COMM_WORLD);
        settings.failing_call = world_rank == 1 ? call : 0;
        standin_set(settings);
        if (world_rank == 1 && call == 0)
            standin_queue_fault(stream);
        const gw_status status = train(table, rows);
        assert_true(status == GW_ERR_DEVICE || status == GW_ERR_STATE);
        assert_non_null(strstr(gw_last_error(), "failed on GPU"));
        standin_mend();
        assert_ok(gw_table_destroy(table));
        assert_ok(gw_engine_destroy(engine));
        twin_free(rows);
    }
}

int test_table_faults(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_gpu_refuses_a_tables_push),
        cmocka_unit_test(a_table_without_room_for_messages_says_so),
        engine_test(a_table_without_room_for_a_batch_says_so),
        cmocka_unit_test(a_failed_launch_ends_a_tables_engine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
