/* A table with shards or batches on the GPU gives the bits of one on the host. */
#include "tests/runtime/cuda/gpu.h"

#include <stdio.h>
#include <unistd.h>

enum {
    KEYS = 900,
    BATCH = 500
};

/* The same calls go to both tables. */
typedef struct pair {
    size_t dim, batch;
    gw_table *tested, *host;
    twin keys, rows;
    float *expected;
    rng shared, own;
} pair;

static gw_table *make_table(gw_engine *engine, size_t dim, const char *options, bool on_gpu)
{
    gw_table *table = NULL;
    char all[256];

    snprintf(all, sizeof all, "%s, device=%s", options, on_gpu ? "cuda" : "host");
    assert_ok(gw_table_create(engine, "items", dim, all, &table));
    return table;
}

static pair open_pair(gw_engine *engine, size_t dim, const char *options, bool shard, bool batch)
{
    pair p = {.dim = dim,
              .batch = BATCH,
              .keys = twin_make(GW_F64, KEYS, batch && world_rank != 1),
              .rows = twin_make(GW_F32, KEYS * dim, batch),
              .expected = calloc(KEYS * dim, sizeof(float)),
              .shared = rng_seeded((uint32_t)dim),
              .own = rng_seeded(100 + (uint32_t)world_rank)};

    p.tested = make_table(engine, dim, options, shard);
    p.host = make_table(engine, dim, options, false);
    return p;
}

static void close_pair(pair *p)
{
    assert_ok(gw_table_destroy(p->tested));
    assert_ok(gw_table_destroy(p->host));
    twin_free(p->keys);
    twin_free(p->rows);
    free(p->expected);
}

/* All keys in order if `spread` is 0. */
static void draw(pair *p, size_t spread)
{
    uint64_t *keys = p->keys.host.data;

    assert_cuda(cudaStreamSynchronize(stream));
    for (size_t i = 0; i < KEYS; i++)
        keys[i] = (spread > 0 ? rng_below(&p->own, spread) : i) - 2;
    twin_draw(p->rows, &p->own);
    twin_push(p->keys);
    twin_push(p->rows);
}

static void pull_both(pair *p, size_t count)
{
    assert_ok(gw_table_pull(p->tested, p->keys.data, count, p->rows.data));
    assert_ok(gw_table_pull(p->host, p->keys.host.data, count, p->expected));
    twin_pull(p->rows);
    assert_memory_equal(p->rows.host.data, p->expected, count * p->dim * sizeof(float));
}

static void assert_alike(pair *p)
{
    draw(p, 0);
    pull_both(p, KEYS);
    for (gw_table_stat stat = GW_TABLE_ROWS; stat <= GW_TABLE_CANDIDATES; stat++) {
        uint64_t values[2];
        assert_ok(gw_table_counter(p->tested, stat, &values[0]));
        assert_ok(gw_table_counter(p->host, stat, &values[1]));
        assert_int_equal(values[0], values[1]);
    }
}

static void play(pair *p, int calls)
{
    for (int i = 0; i < calls; i++) {
        const size_t verb = rng_below(&p->shared, 7);
        const size_t count = rng_below(&p->own, 4) > 0 ? rng_below(&p->own, p->batch) : 0;

        draw(p, rng_below(&p->own, 4) > 0 ? KEYS : 10);
        if (verb == 0) {
            pull_both(p, count);
        } else if (verb == 1) {
            assert_ok(gw_table_erase(p->tested, p->keys.data, count));
            assert_ok(gw_table_erase(p->host, p->keys.host.data, count));
        } else {
            gw_status (*change)(gw_table *, const uint64_t *, size_t, const float *) =
                verb == 2 ? gw_table_insert : gw_table_push;
            assert_ok(change(p->tested, p->keys.data, count, p->rows.data));
            assert_ok(change(p->host, p->keys.host.data, count, p->rows.host.data));
        }
    }
    assert_alike(p);
}

static void gpu_tables_give_the_hosts_bits(void **state)
{
    /* A limit makes the pages small, so that the shards grow and shrink. */
    const struct {
        size_t dim;
        const char *options;
    } cases[] = {{9, "chunk=4KiB"},
                 {1, "memory=32KiB, chunk=1KiB, init=zero, codec=fp16"},
                 {5, "memory=64KiB, chunk=4KiB, optimizer=adagrad, lr=0.5, bound=0.7, admit=2"},
                 {3, "memory=64KiB, chunk=2KiB, codec=8bit, admit=3, staleness=1, seed=5"},
                 {6, "chunk=4KiB, op=mean, optimizer=adagrad, admit=2"},
                 {4, "memory=64KiB, chunk=4KiB, codec=bf16"}};

    for (size_t i = 0; i < LENGTH(cases); i++) {
        /* In the last case, rank 0 has only its shard there and the others only their batches. */
        const bool mixed = i + 1 == LENGTH(cases);
        pair p = open_pair(*state, cases[i].dim, cases[i].options, !mixed || world_rank == 0,
                           !mixed || world_rank > 0);
        play(&p, 24);
        close_pair(&p);
    }
}

static void assert_refused_alike(pair *p, size_t count, gw_status status, const char *words)
{
    twin_push(p->rows);
    assert_fails(gw_table_push(p->tested, p->keys.data, count, p->rows.data), status, words);
    assert_fails(gw_table_push(p->host, p->keys.host.data, count, p->rows.host.data), status,
                 words);
    assert_alike(p);
}

static void gpu_tables_refuse_whole_pushes(void **state)
{
    pair p = open_pair(*state, 16, "memory=16KiB, optimizer=adagrad, chunk=8KiB", true, true);
    float *last = (float *)p.rows.host.data + 50 * p.dim - 1;

    draw(&p, 0);
    assert_ok(gw_table_push(p.tested, p.keys.data, 40, p.rows.data));
    assert_ok(gw_table_push(p.host, p.keys.host.data, 40, p.rows.host.data));
    assert_alike(&p);
    assert_refused_alike(&p, KEYS, GW_ERR_MEMORY, "memory limit");
    *last = world_rank == 1 ? NAN : 1;
    assert_refused_alike(&p, 50, GW_ERR_NONFINITE, "key 47 from rank 1");
    *last = 3e38F;
    assert_refused_alike(&p, 50, GW_ERR_NONFINITE, "key 47 overflow when summed");
    *last = 1e30F;
    assert_refused_alike(&p, 50, GW_ERR_NONFINITE, "state of key 47");

    assert_fails(gw_table_pull(p.tested, p.keys.data, 1, p.expected), GW_ERR_ARGUMENT,
                 "their rows are on the host");
    close_pair(&p);
}

/* Each resumes from the other's file, and their steps go on alike. */
static void resume_in_turn(gw_engine *engine, pair *p, const char *options)
{
    char path[] = "/tmp/gradweave-table-XXXXXX";

    if (world_rank == 0)
        close(mkstemp(path));
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, MPI_COMM_WORLD);
    for (int from_gpu = 0; from_gpu < 2; from_gpu++) {
        gw_table **fresh = from_gpu ? &p->host : &p->tested;
        play(p, 6);
        assert_ok(gw_table_save(from_gpu ? p->tested : p->host, path));
        assert_ok(gw_table_destroy(*fresh));
        *fresh = make_table(engine, p->dim, options, !from_gpu);
        assert_ok(gw_table_load(*fresh, path));
    }
    play(p, 6);
    if (world_rank == 0)
        unlink(path);
}

static void gpu_tables_share_checkpoints_with_the_host(void **state)
{
    const char *options = "optimizer=adagrad, admit=2, memory=128KiB, chunk=4KiB";
    pair p = open_pair(*state, 6, options, true, true);
    uint64_t keys[KEYS];
    float rows[KEYS * 6];
    size_t count = 0;

    resume_in_turn(*state, &p, options);
    assert_ok(gw_table_export(p.tested, 0, KEYS, keys, rows, &count));
    assert_ok(gw_table_pull(p.host, keys, count, p.expected));
    assert_true(count > 0);
    assert_memory_equal(rows, p.expected, count * p.dim * sizeof(float));
    close_pair(&p);
}

static void gpu_tables_evict_the_hosts_rows(void **state)
{
    const char *options = "capacity=200, optimizer=adagrad, admit=2, memory=128KiB, chunk=4KiB";
    pair p = open_pair(*state, 2, options, true, true);
    uint64_t evicted = 0;

    p.batch = 200 / (size_t)world_size;
    play(&p, 40);
    assert_ok(gw_table_counter(p.tested, GW_TABLE_EVICTED, &evicted));
    assert_true(evicted > 0);
    resume_in_turn(*state, &p, options);
    close_pair(&p);
}

static int become_the_gradient(const gw_table_update *u, void *context)
{
    (void)context;
    return (int)cudaMemcpyAsync(u->rows, u->grads, u->count * u->dim * sizeof(float),
                                cudaMemcpyDefault, u->stream);
}

static void gpu_tables_follow_the_callers_stream(void **state)
{
    pair p = open_pair(*state, 1, "memory=64KiB, chunk=4KiB", true, true);
    float *values = p.rows.host.data;
    gw_request *push = NULL;

    assert_ok(gw_table_set_optimizer(p.tested, 0, become_the_gradient, NULL));
    draw(&p, 0);
    assert_cuda(cudaStreamSynchronize(stream));
    for (size_t i = 0; i < KEYS; i++)
        values[i] = 7;
    hold(stream, A_WHILE);
    twin_push(p.rows);
    assert_ok(gw_table_ipush(p.tested, p.keys.data, KEYS, p.rows.data, &push));
    assert_ok(gw_table_pull(p.tested, p.keys.host.data, KEYS, p.expected));
    assert_ok(gw_request_wait(&push));
    for (size_t i = 0; i < KEYS; i++)
        assert_true(p.expected[i] == 7 * (float)world_size);
    close_pair(&p);
}

static uint64_t messages_of_a_pull(gw_engine *engine, bool on_gpu)
{
    enum {
        DIM = 512
    };
    pair p = open_pair(engine, DIM, "init=zero", on_gpu, false);
    const uint64_t before = counter_of(engine, GW_ENGINE_MESSAGES_SENT);

    draw(&p, 0);
    assert_ok(gw_table_pull(p.tested, p.keys.data, KEYS, p.rows.data));
    const uint64_t messages = counter_of(engine, GW_ENGINE_MESSAGES_SENT) - before;
    close_pair(&p);
    return messages;
}

static void one_gpu_shard_gives_all_ranks_longer_rounds(void **state)
{
    const uint64_t in_a_round = 2 * ((uint64_t)world_size - 1);

    assert_int_equal(messages_of_a_pull(*state, false), 2 * in_a_round);
    assert_int_equal(messages_of_a_pull(*state, is_last_rank()), in_a_round);
}

int test_tables(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gpu_tables_give_the_hosts_bits),
        cmocka_unit_test(gpu_tables_refuse_whole_pushes),
        cmocka_unit_test(gpu_tables_share_checkpoints_with_the_host),
        cmocka_unit_test(gpu_tables_evict_the_hosts_rows),
        cmocka_unit_test(gpu_tables_follow_the_callers_stream),
        cmocka_unit_test(one_gpu_shard_gives_all_ranks_longer_rounds),
    };
    return cmocka_run_group_tests(tests, open_engine, close_engine);
}
