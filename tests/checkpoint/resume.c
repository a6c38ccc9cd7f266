/* What a load gives back: the same bits on the same ranks, and all that is owed on any others. */
#include "codelets/reduce/values.h"
#include "tests/checkpoint/model.h"

#include <stdio.h>

enum {
    SMALL = 301,
    AHEAD = 12,
    SEVERAL_WINDOWS = 700001
};

static const double ROUNDING = 1e-4;

static void save(const model *m, const char *name)
{
    if (m->sync != NULL)
        assert_ok(gw_sync_save(m->sync, in_folder(name)));
}

static void load(const model *m, const char *name)
{
    if (m->sync != NULL)
        assert_ok(gw_sync_load(m->sync, in_folder(name)));
}

static void check_resumes(int ranks, const char *options, size_t longest, int steps)
{
    model straight = model_open(ranks, options, longest);
    model stopped = model_open(ranks, options, longest);
    model resumed = model_open(ranks, options, longest);

    model_steps(&straight, steps);
    const uint64_t expected = model_digest_of_more(&straight, steps);
    model_steps(&stopped, steps);
    save(&stopped, "a");
    assert_int_equal(model_digest_of_more(&stopped, steps), expected);

    /* Into a new sync, and back in time over one with steps in flight. */
    load(&resumed, "a");
    assert_int_equal(model_digest_of_more(&resumed, steps), expected);
    model_steps(&stopped, 1);
    load(&stopped, "a");
    assert_int_equal(model_digest_of_more(&stopped, steps), expected);

    model_close(&straight);
    model_close(&stopped);
    model_close(&resumed);
}

static void five_and_five_steps_have_the_bits_of_ten(void **state)
{
    static const struct {
        int ranks;
        const char *options;
    } cases[] = {
        {1, "codec=1bit, self=on, staleness=1"},
        {2, "codec=none"},
        {2, "codec=1bit, block=16"},
        {3, "codec=2bit, block=16, op=mean, self=on, bucket=400B, nonfinite=skip"},
        {3, "codec=4bit, block=8, algo=ring, chunk=128B, staleness=2"},
        {3, "codec=none, op=mean, staleness=7"},
        {4, "codec=1bit, block=32, algo=hierarchical, staleness=1"},
        {3, "codec=topk, ratio=0.1, momentum=0.9, warmup=7, staleness=1"},
        {2, "codec=randk, ratio=0.1, op=mean"},
        {2, "codec=drive, seed=3, momentum=0.5"},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH(cases); i++)
        check_resumes(cases[i].ranks, cases[i].options, SMALL, 5);
}

static void state_larger_than_a_window_resumes(void **state)
{
    (void)state;
    check_resumes(3, "codec=1bit, staleness=1", SEVERAL_WINDOWS, 1);
}

static void a_thousand_tensors_resume_in_another_order(void **state)
{
    enum {
        MANY = 1000,
        EACH = 9
    };
    static float values[MANY][EACH];
    float saved[MANY][EACH], loaded[EACH];
    char name[16];
    gw_sync *syncs[2];
    rng r = rng_seeded((uint32_t)world_rank);

    (void)state;
    if (world_rank >= 2)
        return;
    for (int s = 0; s < 2; s++) {
        assert_ok(gw_sync_create(engine_of(2), "codec=1bit", &syncs[s]));
        for (int i = 0; i < MANY; i++) {
            const int t = s == 0 ? i : MANY - 1 - i;
            snprintf(name, sizeof name, "t%d", t);
            assert_ok(gw_sync_add(syncs[s], name, values[t], EACH, GW_F32, NULL, NULL));
        }
        assert_ok(gw_sync_commit(syncs[s]));
    }
    for (int t = 0; t < MANY; t++) {
        for (int i = 0; i < EACH; i++)
            values[t][i] = (float)rng_normal(&r);
        assert_ok(gw_sync_ready(syncs[0], t));
    }
    assert_ok(gw_sync_wait(syncs[0]));
    assert_ok(gw_sync_save(syncs[0], in_folder("many")));
    assert_ok(gw_sync_load(syncs[1], in_folder("many")));

    for (int t = 0; t < MANY; t += 37) {
        snprintf(name, sizeof name, "t%d", t);
        assert_ok(gw_sync_residual_get(syncs[0], name, saved[t], EACH));
        assert_ok(gw_sync_residual_get(syncs[1], name, loaded, EACH));
        assert_true(saved[t][0] != 0);
        for (int i = 0; i < EACH; i++)
            assert_float_equal(loaded[i], saved[t][i], 1e-5);
    }
    assert_ok(gw_sync_destroy(syncs[0]));
    assert_ok(gw_sync_destroy(syncs[1]));
}

static void a_skipped_step_weights_and_the_loss_scale_are_kept(void **state)
{
    const char *options = "codec=randk, ratio=0.2, momentum=0.5, staleness=3, nonfinite=skip";
    model saved = model_open(2, options, SMALL);
    model loaded = model_open(2, options, SMALL);

    (void)state;
    if (saved.sync != NULL) {
        assert_ok(gw_sync_set_loss_scale(saved.sync, 0.1));
        model_steps(&saved, 2);
        model_step(&saved, INFINITY);
        assert_ok(gw_sync_set_weight(saved.sync, 0.3 + world_rank));
        model_step(&saved, 1);
        assert_ok(gw_sync_set_weight(saved.sync, 0));
        model_step(&saved, 1);
        save(&saved, "a");
        load(&loaded, "a");
        assert_ok(gw_sync_set_loss_scale(saved.sync, 0.05));
        assert_ok(gw_sync_set_loss_scale(loaded.sync, 0.05));
        assert_int_equal(model_digest_of_more(&loaded, 4), model_digest_of_more(&saved, 4));
        assert_int_equal(model_counter(&loaded, GW_SYNC_NONFINITE_STEPS), 1);
    }
    model_close(&saved);
    model_close(&loaded);
}

/* Steps of zeros must bring out all that is owed, so a residual that no step reads is caught. */
static void check_delivers_all(model *m)
{
    if (m->sync == NULL)
        return;
    model_step(m, 0);
    model_drain(m);
    assert_true(model_unaccounted(m) < ROUNDING);
    for (int round = 0; round < 20; round++) {
        double owed = model_owed(m);
        assert_ok(gw_allreduce(engine_of(m->ranks), "owed", &owed, &owed, 1, GW_F64, "op=max"));
        if (owed < ROUNDING)
            return;
        for (int i = 0; i < 3; i++)
            model_step(m, 0);
        model_drain(m);
    }
    fail_msg("%g is still owed", model_owed(m));
}

static void other_ranks_and_options_deliver_all_that_was_owed(void **state)
{
    /* Each hands over to the next. */
    static const struct {
        int ranks;
        const char *options;
    } jobs[] = {
        {3, "codec=4bit, block=16"},
        {3, "codec=4bit, block=16, bucket=100B"},
        {4, "codec=8bit, block=8, algo=ring, staleness=3"},
        {3, "codec=4bit, block=8, self=on, staleness=1"},
        {4, "codec=4bit, block=16, algo=hierarchical, staleness=2"},
        {1, "codec=4bit"},
        {2, "codec=4bit, block=4, algo=tree, staleness=4"},
        {4, "codec=none"},
        {4, "codec=4bit, block=16, algo=halving, staleness=2, lag=bounded"},
        {2, "codec=none, staleness=5"},
        {3, "codec=8bit, algo=striped"},
        {4, "codec=topk, ratio=0.3, algo=hierarchical"},
        {3, "codec=randk, ratio=0.3, feedback=on, staleness=1"},
        {2, "codec=randk, ratio=0.6"},
        {2, "codec=4bit, block=16"},
    };
    static const char *const ops[] = {"op=sum", "op=mean"};
    char options[200];

    (void)state;
    for (size_t op = 0; op < LENGTH(ops); op++) {
        model before = {0};
        for (size_t i = 0; i < LENGTH(jobs); i++) {
            snprintf(options, sizeof options, "%s, %s", jobs[i].options, ops[op]);
            model m = model_open(jobs[i].ranks, options, SMALL);
            if (i > 0) {
                model_inherit(&m, &before);
                model_close(&before);
                /* What a load has moved about must survive being saved again. */
                load(&m, "a");
                save(&m, "a");
                load(&m, "a");
                check_delivers_all(&m);
            }
            model_steps(&m, 3);
            save(&m, "a");
            before = m;
        }
        model_close(&before);
    }
}

static void momentum_carries_on_at_another_rank_count(void **state)
{
    model saved = model_open(3, "momentum=0.5, op=mean", SMALL);
    model loaded = model_open(2, "momentum=0.5, op=mean", SMALL);

    (void)state;
    model_step(&saved, 1);
    save(&saved, "a");
    load(&loaded, "a");
    model_step(&saved, 0);
    model_step(&loaded, 0);
    const float *expected = saved.tensors[0].data;
    const float *got = loaded.tensors[0].data;
    for (size_t i = 0; loaded.sync != NULL && i < SMALL; i++)
        assert_float_equal(got[i], expected[i], 1e-6);
    assert_true(loaded.sync == NULL || !gw_values_zero(GW_F32, SMALL, got));
    model_close(&saved);
    model_close(&loaded);
}

static void step_halves(gw_sync *sync, gw_dtype type, uint16_t *data, size_t count, uint32_t step)
{
    rng r = rng_seeded(2 * step + (uint32_t)world_rank);

    for (size_t i = 0; i < count; i++)
        gw_values_fill(type, 1, &data[i], rng_normal(&r));
    assert_ok(gw_sync_ready(sync, 0));
    assert_ok(gw_sync_wait(sync));
}

static void halves_resume(void **state)
{
    static const char *const options[] = {"staleness=2", "codec=2bit, staleness=2, chunk=6KiB"};
    static uint16_t data[2][5001];

    (void)state;
    for (size_t i = 0; world_rank < 2 && i < 2 * LENGTH(options); i++) {
        const gw_dtype type = i % 2 == 0 ? GW_F16 : GW_BF16;
        gw_sync *syncs[2];
        for (int s = 0; s < 2; s++) {
            assert_ok(gw_sync_create(engine_of(2), options[i / 2], &syncs[s]));
            assert_ok(gw_sync_add(syncs[s], "w", data[s], LENGTH(data[s]), type, NULL, NULL));
            assert_ok(gw_sync_commit(syncs[s]));
        }
        for (uint32_t step = 0; step < 3; step++)
            step_halves(syncs[0], type, data[0], LENGTH(data[0]), step);
        assert_ok(gw_sync_save(syncs[0], in_folder("a")));
        assert_ok(gw_sync_load(syncs[1], in_folder("a")));
        for (uint32_t step = 3; step < 6; step++) {
            for (int s = 0; s < 2; s++)
                step_halves(syncs[s], type, data[s], LENGTH(data[s]), step);
            assert_memory_equal(data[0], data[1], sizeof data[0]);
        }
        for (int s = 0; s < 2; s++) {
            assert_ok(gw_sync_drain(syncs[s]));
            assert_ok(gw_sync_destroy(syncs[s]));
        }
    }
}

/* The slot of such a step holds an older result, or infinities. */
static void steps_that_do_not_stand_add_nothing_under_other_options(void **state)
{
    model saved = model_open(2, "staleness=3, nonfinite=skip", SMALL);
    model loaded = model_open(2, "staleness=1", SMALL);

    (void)state;
    model_steps(&saved, 4);
    if (saved.sync != NULL)
        assert_ok(gw_sync_set_weight(saved.sync, 0));
    model_step(&saved, 0);
    model_step(&saved, INFINITY);
    model_step(&saved, INFINITY);
    save(&saved, "a");
    model_inherit(&loaded, &saved);
    load(&loaded, "a");
    check_delivers_all(&loaded);
    model_close(&saved);
    model_close(&loaded);
}

/* Its values would reach a later step that is reported as finite. */
static void a_step_that_is_not_finite_joins_no_later_one(void **state)
{
    model saved = model_open(2, "staleness=3", SMALL);
    model loaded = model_open(2, "staleness=0", SMALL);

    (void)state;
    model_step(&saved, 1);
    model_step(&saved, INFINITY);
    model_step(&saved, 1);
    save(&saved, "a");
    model_inherit(&loaded, &saved);
    load(&loaded, "a");
    check_delivers_all(&loaded);
    model_close(&saved);
    model_close(&loaded);
}

/* Rank 0 ends its steps before rank 1 begins, so only rank 1 delivers any. */
static void run_unevenly(model *m)
{
    if (m->rank == 0)
        model_steps(m, AHEAD);
    assert_ok(gw_barrier(engine_of(2), NULL));
    for (uint64_t step = 0; m->rank == 1 && step < AHEAD; step++) {
        if (model_counter(m, GW_SYNC_LAG) == step)
            sleep_seconds(0.02 * (double)step);
        model_step(m, 1);
    }
    assert_int_equal(model_counter(m, GW_SYNC_LAG) == AHEAD, m->rank == 0);
}

static void each_rank_keeps_its_own_deliveries(void **state)
{
    model saved = model_open(2, "staleness=12, lag=bounded", SMALL);
    model same = model_open(2, "staleness=12, lag=bounded", SMALL);
    model tight = model_open(2, "staleness=11", SMALL);
    model other = model_open(3, "staleness=2", SMALL);

    (void)state;
    if (saved.sync != NULL)
        run_unevenly(&saved);
    save(&saved, "a");
    model_inherit(&other, &saved);
    load(&same, "a");
    assert_int_equal(model_digest_of_more(&same, 0), model_digest_of_more(&saved, 0));
    if (tight.sync != NULL)
        assert_fails(gw_sync_load(tight.sync, in_folder("a")), GW_ERR_MISMATCH, "at least 12");
    load(&other, "a");
    check_delivers_all(&other);
    model_close(&saved);
    model_close(&same);
    model_close(&tight);
    model_close(&other);
}

/* Two ranks wrote the file after three steps, none delivered. It must never be written anew. */
static void a_file_of_version_1_loads(void **state)
{
    /* The second is the first, as the safetensors package saves it. */
    static const char *const paths[] = {SOURCE_DIR "/tests/checkpoint/version1.safetensors",
                                        SOURCE_DIR
                                        "/tests/checkpoint/version1-reordered.safetensors"};
    model writer = model_open(2, "op=mean, staleness=3", FIXTURE_LONGEST);

    (void)state;
    model_steps(&writer, 3);
    for (int i = 0; i < 4; i++) {
        model m =
            model_open(2 + i % 2, "codec=4bit, block=4, op=mean, staleness=2", FIXTURE_LONGEST);
        model_inherit(&m, &writer);
        if (m.sync != NULL) {
            assert_ok(gw_sync_load(m.sync, paths[i / 2]));
            assert_int_equal(model_counter(&m, GW_SYNC_STEPS), 3);
            assert_int_equal(model_counter(&m, GW_SYNC_LAG), 2);
        }
        check_delivers_all(&m);
        model_close(&m);
    }
    model_close(&writer);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(five_and_five_steps_have_the_bits_of_ten),
        cmocka_unit_test(state_larger_than_a_window_resumes),
        cmocka_unit_test(a_thousand_tensors_resume_in_another_order),
        cmocka_unit_test(a_skipped_step_weights_and_the_loss_scale_are_kept),
        cmocka_unit_test(other_ranks_and_options_deliver_all_that_was_owed),
        cmocka_unit_test(steps_that_do_not_stand_add_nothing_under_other_options),
        cmocka_unit_test(a_step_that_is_not_finite_joins_no_later_one),
        cmocka_unit_test(momentum_carries_on_at_another_rank_count),
        cmocka_unit_test(halves_resume),
        cmocka_unit_test(each_rank_keeps_its_own_deliveries),
        cmocka_unit_test(a_file_of_version_1_loads),
    };
    harness_start(argc, argv);
    return harness_finish(cmocka_run_group_tests(tests, open_engines, close_engines));
}
