/*
 * Random models, each trained twice.
 *
 * The plain run is synchronous and orderly, and is checked against serial arithmetic. The troubled
 * run has staleness, marking threads, delays, changes of loss scale, steps that are skipped and a
 * restart from a checkpoint. It must deliver the plain run's bits.
 */
#include "tests/sync/fixture.h"

#include <pthread.h>
#include <stdio.h>

enum {
    MODELS = 32,
    STEPS = 10,
    MARKERS = 3
};

#define PICK(r, choices) (choices)[rng_below(r, LENGTH(choices))]

typedef struct tensor_recipe {
    gw_dtype type;
    size_t count;
    const char *op;
    char options[160];
    bool exact;
    coding coding;
} tensor_recipe;

typedef struct recipe {
    uint32_t seed;
    int count;
    tensor_recipe tensors[MOST_TENSORS];
    const char *bucket;
    int staleness;
    bool bounded, skips;
    bool spoilt[STEPS]; /* by a NaN in the troubled run, and without weight in the plain one */
    tensor results[STEPS][MOST_TENSORS];
    tensor residuals[MOST_TENSORS];
} recipe;

static tensor_recipe draw_kind(rng *r, bool may_select)
{
    static const char *const ops[] = {"sum", "mean", "sum", "mean", "max", "min"};
    static const char *const algos[] = {"auto",    "striped",      "ring",   "tree",
                                        "halving", "hierarchical", "oneshot"};
    static const char *const shapes[][2] = {
        {"block=32", "chunk=1KiB"}, {"block=128", "chunk=4KiB"}, {"block=1024", ""}};
    static const gw_dtype types[] = {GW_F32, GW_F32, GW_F64};
    const size_t op = rng_below(r, may_select ? 6 : 4);
    tensor_recipe t = {.type = PICK(r, types), .op = ops[op]};

    t.exact = op >= 4 || rng_below(r, 3) == 0;
    t.coding = t.exact ? (coding){"codec=none", true} : PICK(r, CODINGS);
    const char *algo = PICK(r, algos);
    const char *const *shape = PICK(r, shapes);
    snprintf(t.options, sizeof t.options, "op=%s, %s, algo=%s, %s, %s", t.op, t.coding.options,
             algo, if_blocked(t.coding.options, shape[0]), shape[1]);
    return t;
}

static recipe draw_recipe(uint32_t seed)
{
    static const char *const buckets[] = {"1B", "300B", "4KiB", "1MiB"};
    static const size_t limits[] = {1, 4, 70, 70, 600, 3000};
    rng r = rng_seeded(seed);
    recipe p = {.seed = seed, .staleness = (int)(seed % 4), .bounded = seed / 4 % 2};

    p.count = 1 + (int)rng_below(&r, MOST_TENSORS);
    p.bucket = PICK(&r, buckets);
    p.skips = rng_below(&r, 2);
    for (int i = 0; i < p.count; i++) {
        /* Tensors of one kind share buckets. */
        p.tensors[i] = i > 0 && rng_below(&r, 3) > 0 ? p.tensors[rng_below(&r, i)]
                                                     : draw_kind(&r, p.staleness == 0);
        const size_t limit = PICK(&r, limits);
        p.tensors[i].count = rng_below(&r, limit);
    }
    p.tensors[0].count++;
    for (int step = 0; step < STEPS; step++)
        p.spoilt[step] = p.skips && rng_below(&r, 4) == 0;
    return p;
}

static model open_recipe(gw_engine *engine, const recipe *p, bool troubled)
{
    char options[128];

    snprintf(options, sizeof options, "bucket=%s, staleness=%d, lag=%s, nonfinite=%s", p->bucket,
             troubled ? p->staleness : 0, p->bounded ? "bounded" : "fixed",
             troubled && p->skips ? "skip" : "propagate");
    model m = model_create(engine, options);
    for (int i = 0; i < p->count; i++)
        model_add(&m, p->tensors[i].type, p->tensors[i].count, p->tensors[i].options);
    assert_ok(gw_sync_commit(m.sync));
    return m;
}

static double input(const recipe *p, int step, int rank, int index, size_t i)
{
    return pattern(i * (2 * rank + 3) + 17 * (size_t)index + p->seed, step + 5 * rank) / 64;
}

static double weight(const recipe *p, int step, int rank)
{
    rng r = rng_seeded(1000 * p->seed + 20 * step + rank);
    return step % 2 == 0 ? 1 : (double)rng_below(&r, 3);
}

static double total_weight(const recipe *p, int step)
{
    double total = 0;
    for (int rank = 0; rank < world_size; rank++)
        total += weight(p, step, rank);
    return total;
}

static void fill_inputs(const recipe *p, const model *m, int step, double scale)
{
    for (int index = 0; index < m->count; index++)
        for (size_t i = 0; i < m->tensors[index].count; i++)
            tensor_set(m->tensors[index], i, scale * input(p, step, world_rank, index, i));
}

/* The plain run */

static bool stands(const recipe *p, int step)
{
    return !p->spoilt[step] && total_weight(p, step) > 0;
}

static double serial_result(const recipe *p, int step, int index, size_t i)
{
    const char *op = p->tensors[index].op;
    double sum = 0;
    double most = -INFINITY;
    double least = INFINITY;

    for (int rank = 0; rank < world_size; rank++) {
        const double value = input(p, step, rank, index, i);
        sum += weight(p, step, rank) * value;
        most = weight(p, step, rank) > 0 ? fmax(most, value) : most;
        least = weight(p, step, rank) > 0 ? fmin(least, value) : least;
    }
    if (strcmp(op, "max") == 0 || strcmp(op, "min") == 0)
        return strcmp(op, "max") == 0 ? most : least;
    return strcmp(op, "mean") == 0 ? sum / total_weight(p, step) : sum;
}

/* An exact tensor is right in every step; a coded one owes no more than its residual. */
static void assert_conserved(const recipe *p, int index)
{
    const tensor_recipe *t = &p->tensors[index];
    const double tolerance = t->type == GW_F64 ? 1e-11 : 1e-3;

    for (size_t i = 0; t->coding.conserves && i < t->count; i++) {
        double owed = 0;
        double velocity = 0;
        for (int step = 0; step < STEPS; step++) {
            if (stands(p, step))
                owed += velocity = t->coding.momentum * velocity + serial_result(p, step, index, i);
            owed -= tensor_get(p->results[step][index], i);
            if (t->exact && !(fabs(owed) < tolerance))
                fail_msg("model %u, step %d: %s is off by %g", p->seed, step, t->options, owed);
        }
        if (!(fabs(owed - tensor_get(p->residuals[index], i)) < tolerance))
            fail_msg("model %u: %s owes %g, but its residual is %g", p->seed, t->options, owed,
                     tensor_get(p->residuals[index], i));
    }
}

static void assert_ranks_agree(const recipe *p)
{
    uint64_t hash = 0;

    for (int step = 0; step < STEPS; step++)
        for (const tensor *t = p->results[step]; t < p->results[step] + p->count; t++)
            for (size_t i = 0; i < t->bytes; i++)
                hash = 31 * hash + ((const unsigned char *)t->data)[i];
    assert_same_on_all_ranks(MPI_COMM_WORLD, &hash, sizeof hash);
}

static void run_plain(gw_engine *engine, recipe *p)
{
    model m = open_recipe(engine, p, false);

    for (int step = 0; step < STEPS; step++) {
        fill_inputs(p, &m, step, 1);
        assert_ok(gw_sync_set_weight(m.sync, p->spoilt[step] ? 0 : weight(p, step, world_rank)));
        model_step(&m);
        for (int i = 0; i < m.count; i++) {
            const tensor t = p->results[step][i] =
                tensor_make(m.tensors[i].type, m.tensors[i].count);
            memcpy(t.data, m.tensors[i].data, t.bytes);
        }
    }
    for (int i = 0; i < m.count; i++) {
        p->residuals[i] = model_residual(&m, i);
        assert_conserved(p, i);
    }
    assert_ok(model_close(&m));
    assert_ranks_agree(p);
}

/* The troubled run */

typedef struct marker {
    gw_sync *sync;
    int count;
    int indices[MOST_TENSORS];
    rng delays;
} marker;

static void *mark_some(void *argument)
{
    marker *k = argument;

    for (int i = 0; i < k->count; i++) {
        if (rng_below(&k->delays, 8) == 0)
            sleep_seconds(1e-3 * rng_uniform(&k->delays));
        assert_ok(gw_sync_ready(k->sync, k->indices[i]));
    }
    return NULL;
}

/* The caller marks a share too, and then polls while the others may still be marking. */
static void mark_at_random(const model *m, rng *r)
{
    marker markers[MARKERS];
    pthread_t threads[MARKERS];
    int done = 0;

    for (int k = 0; k < MARKERS; k++)
        markers[k] = (marker){m->sync, .delays = rng_seeded((uint32_t)rng_below(r, 1 << 30))};
    for (int i = 0; i < m->count; i++) {
        marker *k = &PICK(r, markers);
        const size_t place = rng_below(r, ++k->count);
        k->indices[k->count - 1] = i;
        k->indices[k->count - 1] = k->indices[place];
        k->indices[place] = i;
    }
    for (int k = 1; k < MARKERS; k++)
        assert_int_equal(pthread_create(&threads[k], NULL, mark_some, &markers[k]), 0);
    mark_some(&markers[0]);
    assert_ok(gw_sync_test(m->sync, &done));
    for (int k = 1; k < MARKERS; k++)
        pthread_join(threads[k], NULL);
}

/* Returns the number of steps delivered so far, which was `next`. */
static int check_delivery(const recipe *p, const model *m, int next, double scale)
{
    const int end = (int)(stat_of(m, GW_SYNC_STEPS) - stat_of(m, GW_SYNC_LAG));

    assert_delivered(m, next, end - next);
    for (int step = next; step < end; step++) {
        assert_true(info_of(m, step).weight == total_weight(p, step));
        assert_int_equal(info_of(m, step).nonfinite, p->spoilt[step] && total_weight(p, step) > 0);
    }
    for (int index = 0; index < m->count; index++) {
        const tensor t = m->tensors[index];
        for (size_t i = 0; i < t.count; i++) {
            double sum = 0;
            for (int step = next; step < end; step++) {
                sum += tensor_get(p->results[step][index], i);
                sum = t.type == GW_F64 ? sum : (float)sum;
            }
            if (tensor_get(t, i) != scale * sum)
                fail_msg("model %u, steps %d to %d: %s gives %.9g, not %.9g", p->seed, next,
                         end - 1, p->tensors[index].options, tensor_get(t, i), scale * sum);
        }
    }
    return end;
}

/* The lowest rank with weight spoils one value; the NaNs of ranks without weight do no harm. */
static void spoil(const recipe *p, const model *m, int step, rng *r)
{
    bool chosen = p->spoilt[step];

    for (int rank = 0; rank < world_rank; rank++)
        chosen &= weight(p, step, rank) == 0;
    const tensor drawn = m->tensors[rng_below(r, m->count)];
    const tensor t = drawn.count > 0 ? drawn : m->tensors[0];
    if (chosen || weight(p, step, world_rank) == 0)
        tensor_set(t, rng_below(r, t.count), step % 2 ? NAN : -INFINITY);
}

static void restart(gw_engine *engine, const recipe *p, model *m)
{
    char path[64];

    snprintf(path, sizeof path, "restart-%d.safetensors", world_size);
    assert_ok(gw_sync_save(m->sync, path));
    const bool owes = stat_of(m, GW_SYNC_LAG) > 0;
    assert_int_equal(model_close(m), owes ? GW_ERR_STATE : GW_OK);

    *m = open_recipe(engine, p, true);
    assert_ok(gw_sync_load(m->sync, path));
    if (world_rank == 0)
        assert_int_equal(remove(path), 0);
}

static void run_troubled(gw_engine *engine, const recipe *p)
{
    model m = open_recipe(engine, p, true);
    rng r = rng_seeded(100 * p->seed + world_rank);
    double scale = 1;
    int delivered = 0;

    for (int step = 0; step < STEPS; step++) {
        if ((uint32_t)step == p->seed % (2 * STEPS + 1))
            restart(engine, p, &m);
        if ((p->seed + step) % 7 == 0)
            scale *= step % 2 ? 4 : 0.5;
        assert_ok(gw_sync_set_loss_scale(m.sync, scale));
        fill_inputs(p, &m, step, scale);
        spoil(p, &m, step, &r);
        assert_ok(gw_sync_set_weight(m.sync, weight(p, step, world_rank)));
        mark_at_random(&m, &r);
        assert_ok(gw_sync_wait(m.sync));

        delivered = check_delivery(p, &m, delivered, scale);
        const int due = step + 1 > p->staleness ? step + 1 - p->staleness : 0;
        assert_in_range(delivered, due, p->bounded ? step + 1 : due);
    }
    assert_ok(gw_sync_drain(m.sync));
    assert_int_equal(check_delivery(p, &m, delivered, scale), STEPS);

    for (int index = 0; index < m.count; index++) {
        const tensor t = model_residual(&m, index);
        for (size_t i = 0; i < t.count; i++)
            assert_true(tensor_get(t, i) == scale * tensor_get(p->residuals[index], i));
        free(t.data);
    }
    assert_ok(model_close(&m));
}

/* SYNC_TEST_MODELS in the environment asks for a longer search. */
static void random_models_deliver_the_same_bits_whatever_happens(void **state)
{
    const char *asked = getenv("SYNC_TEST_MODELS");
    const uint32_t models = asked != NULL ? (uint32_t)strtoul(asked, NULL, 10) : MODELS;

    for (uint32_t n = 0; n < models; n++) {
        recipe p = draw_recipe(n + 1000 * (uint32_t)world_size);
        run_plain(*state, &p);
        run_troubled(*state, &p);
        for (int i = 0; i < p.count; i++) {
            for (int step = 0; step < STEPS; step++)
                free(p.results[step][i].data);
            free(p.residuals[i].data);
        }
    }
}

int test_properties(void)
{
    const struct CMUnitTest properties[] = {
        cmocka_unit_test(random_models_deliver_the_same_bits_whatever_happens),
    };
    return cmocka_run_group_tests(properties, open_engine, close_engine);
}
