/* Where a table's keys and rows travel, and what a round asks of the GPU. */
#include "base/text.h"
#include "codelets/table/key.h"
#include "cuda/allocator.h"
#include "tests/runtime/cuda/gpu.h"
#include "tests/runtime/cuda/standin/standin.h"
#include "tests/support/source.h"

enum {
    DIM = 6,
    A_ROUND = 8, /* keys for each shard, in a pull or a push */
    ROUNDS = 3
};

/* Each rank's batch has the same keys, of which every shard owns as many. */
typedef struct job {
    gw_engine *engine;
    gw_table *table;
    twin keys, rows;
} job;

static size_t keys_of(size_t rounds)
{
    return rounds * A_ROUND * (size_t)world_size;
}

static job open_job(bool direct, bool shard_on_gpu, const char *options)
{
    job j = {.keys = twin_make(GW_F64, keys_of(ROUNDS), true),
             .rows = twin_make(GW_F32, keys_of(ROUNDS) * DIM, true)};
    uint64_t *keys = j.keys.host.data;
    uint64_t key = 0;
    gw_text of_engine = {0}, of_table = {0};

    gw_text_add(&of_engine, "gpu_transport=%s, topology=\"%s/tests/topology/eight_gpus.xml\"",
                direct ? direct_transport : "staging", source_dir());
    j.engine = world_engine(of_engine.chars);
    gw_text_add(&of_table, "init=zero, lr=1, memory=64KiB, chunk=%zuB, device=%s, %s",
                A_ROUND * (sizeof key + DIM * sizeof(float)), shard_on_gpu ? "cuda" : "host",
                options);
    assert_ok(gw_table_create(j.engine, "items", DIM, of_table.chars, &j.table));

    for (size_t i = 0; i < keys_of(ROUNDS); i++) {
        while (gw_key_owner(++key, (size_t)world_size) != i % (size_t)world_size)
            ;
        keys[i] = key;
    }
    twin_push(j.keys);
    return j;
}

static void close_job(job *j)
{
    assert_ok(gw_table_destroy(j->table));
    assert_ok(gw_engine_destroy(j->engine));
    twin_free(j->keys);
    twin_free(j->rows);
}

static void fill_rows(const job *j, float value)
{
    tensor_fill(j->rows.host, value);
    twin_push(j->rows);
    assert_cuda(cudaStreamSynchronize(stream));
    memset(j->rows.pinned, 0, j->rows.host.bytes);
}

static void push(job *j, size_t rounds)
{
    assert_ok(gw_table_push(j->table, j->keys.data, keys_of(rounds), j->rows.data));
}

static void pull(job *j, size_t rounds)
{
    assert_ok(gw_table_pull(j->table, j->keys.data, keys_of(rounds), j->rows.data));
}

static bool has_row_on_host(float value)
{
    float row[DIM];

    for (size_t i = 0; i < DIM; i++)
        row[i] = value;
    return standin_pinned_holds(row, sizeof row);
}

/* Pushes and pulls. Returns whether that took any gradient or row through this rank's host. */
static bool crosses_the_host(job *j)
{
    /* Pinned memory outlives a table, so each call has values of its own. */
    static float gradient = 1000;
    const float row = -(float)world_size * ++gradient;

    fill_rows(j, gradient);
    const standin_counts before = standin_count();
    push(j, ROUNDS);
    const bool gradients_cross = has_row_on_host(gradient);
    pull(j, ROUNDS);
    /* So pinned memory is the only way there, but for the seals of IPC. */
    assert_in_range(standin_count().bytes_to_host - before.bytes_to_host, 0,
                    GW_SEAL_BYTES * (standin_count().pageable_copies - before.pageable_copies));
    assert_int_equal(has_row_on_host(row), gradients_cross);

    twin_pull(j->rows);
    assert_all_equal(j->rows.host, row);
    return gradients_cross;
}

static void a_tables_rows_cross_the_host_only_without_a_direct_link(void **state)
{
    (void)state;
    for (int direct = 0; direct < 2; direct++) {
        job j = open_job(direct, true, "staleness=0");
        assert_int_equal(crosses_the_host(&j), !direct);
        close_job(&j);
    }
}

static void a_tables_host_shard_is_reached_by_staging(void **state)
{
    (void)state;
    job j = open_job(true, world_rank != 0, "staleness=0");

    assert_true(crosses_the_host(&j));
    close_job(&j);
}

static uint64_t messages_of_a_round(bool direct, const char *options)
{
    job j = open_job(direct, true, options);

    assert_int_equal(crosses_the_host(&j), !direct);
    uint64_t messages = counter_of(j.engine, GW_ENGINE_MESSAGES_SENT);
    MPI_Allreduce(MPI_IN_PLACE, &messages, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    close_job(&j);
    return messages / ROUNDS / 2;
}

/* Five ranks get GPUs 0, 1, 3, 4 and 6, of which some pairs have no link. */
static void a_table_relays_on_the_gpus(void **state)
{
    (void)state;
    if (world_size != 5)
        skip();
    const uint64_t unrelayed = 2 * (uint64_t)world_size * (uint64_t)(world_size - 1);

    assert_int_equal(messages_of_a_round(true, "relay=off"), unrelayed);
    assert_int_equal(messages_of_a_round(false, "relay=on"), unrelayed);
    assert_true(messages_of_a_round(true, "relay=auto") > unrelayed);
}

/* Each rank's batch changes sides from call to call, while a relay stays on its GPU. */
static void a_table_relays_for_batches_on_either_side(void **state)
{
    (void)state;
    job j = open_job(true, true, "relay=auto, codec=bf16");
    const size_t count = keys_of(ROUNDS);
    float *rows = j.rows.host.data;

    for (int step = 1; step <= 2; step++) {
        const bool pushes_from_gpu = (world_rank + step) % 2 == 0;

        for (size_t i = 0; i < count * DIM; i++)
            rows[i] = (float)(i % 251);
        twin_push(j.rows);
        assert_ok(
            gw_table_push(j.table, j.keys.host.data, count, pushes_from_gpu ? j.rows.data : rows));
        fill_rows(&j, 0);
        assert_ok(
            gw_table_pull(j.table, j.keys.host.data, count, pushes_from_gpu ? rows : j.rows.data));
        if (!pushes_from_gpu)
            twin_pull(j.rows);
        for (size_t i = 0; i < count * DIM; i++)
            assert_true(rows[i] == -(float)(step * world_size) * (float)(i % 251));
    }
    close_job(&j);
}

/* The most that a call of one round takes, and that a further round adds. */
typedef struct budget {
    size_t launches, more_launches;
    size_t waits, more_waits;
    size_t fills;
} budget;

static void assert_within(job *j, void (*call)(job *, size_t), budget most)
{
    for (size_t more = 0; more < ROUNDS; more++) {
        const standin_counts before = standin_count();
        call(j, 1 + more);
        const standin_counts after = standin_count();

        assert_in_range(after.launches - before.launches, 1,
                        most.launches + more * most.more_launches);
        assert_in_range(after.host_waits - before.host_waits, 1,
                        most.waits + more * most.more_waits);
        assert_int_equal(after.copies - before.copies, most.fills);
    }
}

/* The same budgets hold on any number of ranks. A direct link adds the reading of headers. */
static void a_tables_rounds_take_few_launches_with_or_without_relays(void **state)
{
    (void)state;
    const char *const usual = direct_transport;
    const bool was_aware = mpi_is_aware;

    /* It adds no copy or wait of its own to the counts. */
    direct_transport = "mpi";
    mpi_is_aware = true;
    for (size_t direct = 0; direct < 2; direct++) {
        job j = open_job(direct, true, "relay=auto");

        fill_rows(&j, 1);
        push(&j, ROUNDS);
        pull(&j, ROUNDS);
        assert_within(&j, pull, (budget){13 + direct, 6, 5 + direct, 3, 0});
        assert_within(&j, push, (budget){28 + direct, 2, 8 + direct, 2, 2});
        close_job(&j);
    }
    direct_transport = usual;
    mpi_is_aware = was_aware;
}

static void a_tables_planted_missing_wait_is_caught(void **state)
{
    (void)state;
    for (int direct = 0; direct < 2; direct++) {
        job j = open_job(direct, true, "staleness=0");
        standin_settings settings = standin_defaults();

        fill_rows(&j, 1);
        push(&j, 1);
        /* So that a header which is read too soon is that of a like call, in any of the slots. */
        for (int i = 0; i < 4; i++)
            pull(&j, 1);
        for (int plant = 0; plant < 2; plant++) {
            fill_rows(&j, 0);
            settings.events_pass_early = plant;
            standin_set(settings);
            pull(&j, 1);
            standin_mend();
            twin_pull(j.rows);
            assert_int_equal(tensor_get(j.rows.host, 0) == -world_size, !plant);
        }
        close_job(&j);
    }
}

static void a_tables_batch_may_be_on_another_gpu_than_its_shard(void **state)
{
    (void)state;
    job j = open_job(true, true, "staleness=0");
    cudaStream_t of_shard = stream;
    job other = j;

    assert_cuda(cudaStreamSynchronize(stream));
    assert_cuda(cudaSetDevice(0));
    gw_cuda_set_stream(stream = NULL);
    other.keys.data = j.keys.host.data;
    other.rows = twin_make(GW_F32, j.rows.host.count, true);
    fill_rows(&other, 3);
    push(&other, ROUNDS);
    pull(&other, ROUNDS);
    twin_pull(other.rows);
    assert_all_equal(other.rows.host, -3 * world_size);
    assert_fails(gw_table_pull(j.table, j.keys.data, 1, other.rows.data), GW_ERR_ARGUMENT,
                 "the keys are on GPU 1, but their rows are on GPU 0");
    twin_free(other.rows);

    assert_cuda(cudaSetDevice(1));
    gw_cuda_set_stream(stream = of_shard);
    assert_fails(gw_table_pull(j.table, j.keys.data, is_last_rank(), j.rows.data), GW_ERR_ARGUMENT,
                 "earlier ones were on GPU 0");
    close_job(&j);
}

static void a_table_tells_of_ranks_that_disagree(void **state)
{
    (void)state;
    job j = open_job(true, true, "staleness=0");

    assert_fails(is_last_rank() ? gw_table_push(j.table, j.keys.data, keys_of(2), j.rows.data)
                                : gw_table_pull(j.table, j.keys.data, keys_of(ROUNDS), j.rows.data),
                 GW_ERR_MISMATCH, "has gw_table_push");
    assert_false(crosses_the_host(&j));
    close_job(&j);
}

int test_table_messages(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tables_rows_cross_the_host_only_without_a_direct_link),
        cmocka_unit_test(a_tables_host_shard_is_reached_by_staging),
        cmocka_unit_test(a_table_relays_on_the_gpus),
        cmocka_unit_test(a_table_relays_for_batches_on_either_side),
        cmocka_unit_test(a_tables_rounds_take_few_launches_with_or_without_relays),
        cmocka_unit_test(a_tables_planted_missing_wait_is_caught),
        cmocka_unit_test(a_tables_batch_may_be_on_another_gpu_than_its_shard),
        cmocka_unit_test(a_table_tells_of_ranks_that_disagree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
