/* A table's kernels, each on its own. */
#include "codelets/table/index.h"
#include "codelets/table/row.h"
#include "codelets/table/wire.h"
#include "tests/table/model.h"

#include <float.h>

static void strided_keys_spread_evenly(void **state)
{
    enum {
        KEYS = 200000
    };
    (void)state;
    for (size_t shards = 2; shards <= 8; shards++) {
        const uint64_t strides[] = {1, shards, (uint64_t)1 << 32, (uint64_t)shards << 40};
        for (size_t s = 0; s < LENGTH(strides); s++) {
            size_t counts[8] = {0};
            for (uint64_t i = 0; i < KEYS; i++)
                counts[gw_key_owner(i * strides[s], shards)]++;
            for (size_t a = 0; a < shards * shards; a++)
                assert_true(100 * counts[a / shards] <= 105 * counts[a % shards]);
        }
    }
}

/* A checkpoint relies on this function, since it leaves out the keys that have no row. */
static void initial_rows_are_fixed_and_uniform(void **state)
{
    enum {
        DIM = 25,
        ROWS = 4000
    };
    /* Philox4x32-10 of zeros, from Random123's known answers. */
    const uint32_t known[] = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
    float row[DIM], other[DIM];
    double sum = 0, squares = 0;

    (void)state;
    gw_row_draw(0, 0, 4, row);
    for (int i = 0; i < 4; i++)
        assert_true(row[i] == ((known[i] >> 8) + 0.5 - 0x1p23) / 0x1p24);
    for (uint64_t key = 0; key < ROWS; key++) {
        gw_row_draw(key << 31, 1, DIM, row);
        gw_row_draw(key << 31, 1 + ((uint64_t)1 << 32), DIM, other);
        assert_memory_not_equal(row, other, sizeof row);
        for (int i = 0; i < DIM; i++) {
            assert_true(fabsf(row[i]) <= 0.2F);
            sum += row[i];
            squares += row[i] * row[i];
        }
    }
    assert_true(fabs(sum) / (ROWS * DIM) < 0.002);
    assert_true(fabs(squares / ROWS - 1.0 / 3) < 0.005);
}

static void add_key(gw_store *store, uint64_t key)
{
    uint32_t slot = GW_NO_SLOT;
    assert_true(gw_store_reserve(store, store->count + 1, 0));
    gw_store_add(store, &key, 1, &slot);
    *gw_store_at(store, slot).rows = (float)(key % 1000);
}

/* With nothing to spare the index is always at its fullest, where searches pass many buckets. */
static void a_full_index_survives_churn(void **state)
{
    enum {
        KEYS = 4000
    };
    static uint64_t keys[KEYS];
    static uint32_t slots[KEYS];
    static bool present[KEYS];
    gw_store store = gw_store_make(1, 0, false, 512, NULL);
    rng random = rng_seeded(1);

    (void)state;
    for (size_t id = 0; id < KEYS; id++)
        keys[id] = model_key(id);
    for (int turn = 0; turn < 60; turn++) {
        for (int i = 0; i < 2000; i++) {
            const size_t id = rng_below(&random, KEYS);
            if (present[id])
                gw_store_remove(&store, &keys[id], 1);
            else
                add_key(&store, keys[id]);
            present[id] = !present[id];
        }
        gw_store_find(&store, keys, KEYS, slots);
        for (size_t id = 0; id < KEYS; id++) {
            assert_int_equal(slots[id] != GW_NO_SLOT, present[id]);
            if (present[id])
                assert_true(*gw_store_at(&store, slots[id]).rows == (float)(keys[id] % 1000));
        }
    }
    gw_store_remove(&store, keys, KEYS);
    gw_store_trim(&store, store.count, SIZE_MAX);
    assert_int_equal(gw_store_bytes(&store), 0);
}

/* As a shard does for every change. Returns whether the index had to be filled again. */
static bool fit(gw_store *store, size_t count)
{
    const size_t buckets = store->buckets;

    gw_store_trim(store, count, SIZE_MAX);
    assert_true(gw_store_reserve(store, count, SIZE_MAX));
    return store->buckets != buckets;
}

static void a_store_stays_near_its_payload_and_seldom_refills(void **state)
{
    enum {
        LEAST = 20000,
        STRIDE = 97
    };
    const size_t dims[] = {1, 2, 3, 7, 8, 32, 300};

    (void)state;
    for (size_t d = 0; d < LENGTH(dims); d++) {
        const size_t most = GW_MIN((size_t)10 * LEAST, 8000000 / dims[d]);
        gw_store store = gw_store_make(dims[d], 0, false, 4096, NULL);
        size_t refills = 0;

        /* Up and down again, with a step back after each step. */
        for (size_t way = 0; way < 2 * (most - LEAST); way += STRIDE) {
            const size_t count = LEAST + GW_MIN(way, 2 * (most - LEAST) - way);
            refills += fit(&store, count + STRIDE);
            refills += fit(&store, count);
            assert_true(dims[d] < 2 || 2 * gw_store_bytes(&store) <= 3 * count * (8 + 4 * dims[d]));
        }
        /* A tenfold growth is 13 steps of a fifth, and the way back 27 of a twelfth. */
        assert_in_range(refills, 1, 45);
        gw_store_clear(&store);
    }
}

/* The share of buckets past which a search goes on, once the fullest index has new keys. */
static double passed_after_churn(bool churns)
{
    gw_store store = gw_store_make(1, 0, churns, 1 << 16, NULL);
    size_t count = 0, passed = 0;

    while (gw_store_reserve(&store, count + 1, 0) && store.index.list.count == 1)
        count++;
    gw_store_trim(&store, count, 0);
    for (uint64_t key = 0; key < 4 * count; key++) {
        gw_store_remove(&store, &(uint64_t){key - count}, 1);
        add_key(&store, key);
    }
    assert_int_equal(store.buckets, 1024);
    for (size_t number = 0; number < store.buckets; number++)
        passed += bucket_at(&store, number)->passed != 0;
    gw_store_clear(&store);
    return (double)passed / 1024;
}

static void searches_stay_short_in_a_store_that_evicts(void **state)
{
    (void)state;
    assert_true(passed_after_churn(true) < 0.4);
    assert_true(passed_after_churn(false) > 0.8);
}

/* The next push's rows would stand behind that row, yet be older. */
static void a_loaded_time_may_not_be_past_the_clock(void **state)
{
    const uint64_t message[] = {42, 8}; /* a key and its time */
    gw_options options = gw_options_default();
    gw_shard shard;

    (void)state;
    options.capacity = 1;
    gw_shard_init(&shard, &gw_host_shard_kernels, NULL, 1, &options, gw_optimizer_make(&options));
    for (shard.clock = 7; shard.clock <= 8; shard.clock++) {
        assert_ok(gw_shard_begin(&shard, GW_CHANGE_INSERT_TIMES, 2, 1));
        shard.kernels->receive(&shard, 0, 1, GW_CODEC_NONE, message);
        assert_int_equal(gw_shard_prepare(&shard, (gw_senders){0}, 0),
                         shard.clock == 8 ? GW_OK : GW_ERR_ARGUMENT);
        gw_shard_end(&shard, false);
    }
    gw_shard_free(&shard);
}

/* Returns whether the batch that starts with `key` had its split kept. */
static bool is_reused(gw_host_batch *host, uint64_t key)
{
    const uint64_t keys[] = {key, 0, key};
    const size_t made = host->splits->made;

    assert_true(host->base.kernels->split(&host->base, keys, LENGTH(keys), 1));
    assert_true(host->split->count == 2 && host->split->keys[0] == key);
    return host->splits->made == made;
}

static void a_push_finds_the_split_of_a_pull_one_batch_ahead(void **state)
{
    (void)state;
    for (int fifos = 1; fifos <= 2; fifos++) {
        gw_splits splits = {PTHREAD_MUTEX_INITIALIZER,
                            fifos == 1 ? GW_KEPT_SPLITS : GW_MOST_KEPT_SPLITS};
        gw_host_batch batches[] = {gw_host_batch_make(&splits), gw_host_batch_make(&splits)};
        gw_host_batch *pushes = &batches[0], *pulls = &batches[fifos - 1];
        /* In a FIFO of its own, a pull may also overtake the push before it. */
        const uint64_t lead = (uint64_t)fifos;

        for (uint64_t step = 1; step < 20; step++) {
            assert_false(is_reused(pulls, step));
            assert_true(pushes->base.kernels->split(&pushes->base, NULL, 0, 1));
            assert_true(step <= lead || is_reused(pushes, step - lead));
        }
        /* However far the pulls run on, they leave a push's split alone. */
        for (uint64_t step = 20; fifos == 2 && step < 30; step++) {
            assert_false(is_reused(pulls, step));
            assert_int_equal(pushes->split->keys[0], 19 - lead);
        }
        gw_host_batch_free(&batches[0]);
        gw_host_batch_free(&batches[1]);
        gw_splits_free(&splits);
    }
}

static void adagrad_follows_paddle(void **state)
{
    gw_options options = gw_options_default();
    const float grads[] = {3, -1, -1000, 1000};
    float rows[] = {1, 1, 9.5F, -9.5F};
    float squares[] = {9, 0};

    (void)state;
    options.optimizer = GW_OPTIMIZER_ADAGRAD;
    const gw_optimizer adagrad = gw_optimizer_make(&options);
    const gw_table_update update = {2, 2, NULL, grads, rows, squares, 1, 0, options.lr};
    assert_int_equal(adagrad.function(&update, adagrad.context), 0);

    /* The first rate is 0.05 * sqrt(3 / (3 + 9)). */
    assert_float_equal(rows[0], 0.925, 1e-6);
    assert_float_equal(rows[1], 1.025, 1e-6);
    assert_true(rows[2] == 10 && rows[3] == -10);
    assert_true(squares[0] == 14 && squares[1] == 1e6F);
}

static void coded_rows_keep_their_precision(void **state)
{
    enum {
        DIM = 37
    };
    const struct {
        gw_codec_id codec;
        float error, scale; /* relative to the largest value; the most that it holds */
    } codecs[] = {{GW_CODEC_NONE, 0, FLT_MAX},
                  {GW_CODEC_8BIT, 0.501F / 127, FLT_MAX},
                  {GW_CODEC_FP16, 0x1p-11F, 65504},
                  {GW_CODEC_BF16, 0x1p-8F, 3e38F}};
    rng random = rng_seeded(2);
    float row[DIM], code[DIM], back[DIM];

    (void)state;
    for (size_t c = 0; c < LENGTH(codecs); c++) {
        const float scales[] = {0, 1e-3F, 1, codecs[c].scale, INFINITY, NAN};
        for (size_t s = 0; s < LENGTH(scales); s++) {
            /* One value stands far out, as no clipping coder would let it. */
            for (int i = 0; i < DIM; i++)
                row[i] = (i == 5 ? -1 : (float)rng_uniform(&random) / 20) * scales[s];
            gw_wire_encode(codecs[c].codec, 1, DIM, row, code);
            gw_wire_decode(codecs[c].codec, 1, DIM, code, back);
            assert_int_equal(!isfinite(back[5]), !isfinite(scales[s]));
            for (int i = 0; isfinite(scales[s]) && i < DIM; i++)
                assert_true(fabsf(back[i] - row[i]) <= codecs[c].error * scales[s]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strided_keys_spread_evenly),
        cmocka_unit_test(initial_rows_are_fixed_and_uniform),
        cmocka_unit_test(a_full_index_survives_churn),
        cmocka_unit_test(a_store_stays_near_its_payload_and_seldom_refills),
        cmocka_unit_test(searches_stay_short_in_a_store_that_evicts),
        cmocka_unit_test(a_loaded_time_may_not_be_past_the_clock),
        cmocka_unit_test(a_push_finds_the_split_of_a_pull_one_batch_ahead),
        cmocka_unit_test(adagrad_follows_paddle),
        cmocka_unit_test(coded_rows_keep_their_precision),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
