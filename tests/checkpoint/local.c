/* Checkpoints of local steps and of look-ahead, where each rank has values of its own. */
#include "base/hash.h"
#include "checkpoint/safetensors.h"
#include "tests/checkpoint/model.h"
#include "tests/sync/replica.h"

#include <sys/stat.h>

typedef struct image {
    char *data;
    size_t bytes;
} image;

static image exported(gw_sync *sync)
{
    image made = {0};

    assert_ok(gw_sync_export(sync, NULL, 0, &made.bytes));
    made.data = must_allocate(made.bytes, 1);
    assert_ok(gw_sync_export(sync, made.data, made.bytes, &made.bytes));
    return made;
}

static image of_rank_0(image own)
{
    MPI_Bcast(&own.bytes, sizeof own.bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
    if (world_rank != 0) {
        free(own.data);
        own.data = must_allocate(own.bytes, 1);
    }
    MPI_Bcast(own.data, (int)own.bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
    return own;
}

/* Replaces text of the header with as much other text, and mends the checksums. */
static void edit(image file, const char *from, const char *to)
{
    char *found = memmem(file.data, file.bytes, from, strlen(from));
    uint64_t header;

    assert_non_null(found);
    for (size_t i = 0; found != NULL && to[i] != '\0'; i++)
        found[i] = to[i];
    memcpy(&header, file.data, sizeof header);
    header += GW_HEADER_PREFIX;
    gw_header_seal(file.data, header, gw_hash(0, file.data + header, file.bytes - header));
}

static void pass_on(gw_sync *from, gw_sync *to, bool in_a_file)
{
    if (in_a_file) {
        assert_ok(gw_sync_save(from, in_folder("state")));
        assert_ok(gw_sync_load(to, in_folder("state")));
    } else {
        const image state = exported(from);
        assert_ok(gw_sync_import(to, state.data, state.bytes));
        free(state.data);
    }
}

/* Local steps */

static void weighted_steps(const replica *r, int steps)
{
    for (int step = 0; step < steps; step++) {
        const uint64_t now = replica_counter(r, GW_SYNC_STEPS);
        assert_ok(
            gw_sync_set_weight(r->sync, 0.1 * (double)(1 + (now + (uint64_t)world_rank) % 4)));
        replica_steps(r, 1);
    }
}

static void finish(replica *r)
{
    assert_ok(gw_sync_drain(r->sync));
    assert_ok(replica_close(r));
}

static void local_steps_resume_bit_for_bit_from_any_step(void **state)
{
    static const char *const methods[] = {"period=3", "period=3, staleness=2, codec=1bit",
                                          "period=2, staleness=2, codec=drive, nonfinite=skip"};
    (void)state;

    for (size_t i = 0; i < 2 * LENGTH(methods); i++) {
        replica r = replica_open(engine_of(world_size), methods[i / 2]);
        replica resumed = replica_open(engine_of(world_size), methods[i / 2]);

        /* Seven steps meet every place in a period, and leave the other with a state to replace. */
        for (int round = 0; round < 4; round++) {
            weighted_steps(&r, 1);
            pass_on(r.sync, resumed.sync, i % 2 == 0);
            assert_same_bits(&r, &resumed);
            assert_int_equal(replica_counter(&resumed, GW_SYNC_LAG),
                             replica_counter(&r, GW_SYNC_LAG));
            weighted_steps(&r, 6);
            weighted_steps(&resumed, 6);
            assert_same_bits(&r, &resumed);
        }
        finish(&r);
        finish(&resumed);
    }
}

/* Collective over the world; `r` is NULL on the ranks that have none. */
static void mean_of(const replica *r, int ranks, double mean[WEIGHTS])
{
    memset(mean, 0, WEIGHTS * sizeof *mean);
    for (size_t i = 0; r != NULL && i < WEIGHTS; i++)
        mean[i] = replica_get(r, i) / ranks;
    MPI_Allreduce(MPI_IN_PLACE, mean, WEIGHTS, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void assert_near(const double *got, const double *expected)
{
    for (size_t i = 0; i < WEIGHTS; i++)
        if (!(fabs(got[i] - expected[i]) <= tolerance(i)))
            fail_msg("weight %zu is %.9g, not %.9g", i, got[i], expected[i]);
}

typedef struct setting {
    int ranks;
    const char *options;
} setting;

/* A drain after the load must end where one after the save does. */
static void check_change(setting from, setting to, int steps, bool weighted)
{
    double saved[WEIGHTS], loaded[WEIGHTS], drained[WEIGHTS];
    replica room;
    replica *r = world_rank < from.ranks ? &room : NULL;

    if (r != NULL) {
        *r = replica_open(engine_of(from.ranks), from.options);
        (weighted ? weighted_steps : replica_steps)(r, steps);
        assert_ok(gw_sync_save(r->sync, in_folder("state")));
    }
    mean_of(r, from.ranks, saved);
    if (r != NULL)
        assert_ok(gw_sync_drain(r->sync));
    mean_of(r, from.ranks, drained);
    if (r != NULL)
        assert_ok(replica_close(r));

    r = world_rank < to.ranks ? &room : NULL;
    if (r != NULL) {
        *r = replica_open(engine_of(to.ranks), to.options);
        assert_ok(gw_sync_load(r->sync, in_folder("state")));
        assert_int_equal(replica_counter(r, GW_SYNC_STEPS), steps);
    }
    mean_of(r, to.ranks, loaded);
    if (!weighted && strstr(to.options, "staleness") != NULL)
        assert_near(loaded, saved);
    if (r == NULL)
        return;
    assert_ok(gw_sync_drain(r->sync));
    replica_read(r, loaded);
    assert_near(loaded, drained);
    for (size_t i = 0; i < WEIGHTS; i++)
        assert_true(!is_idle(i) || loaded[i] == first_weight(0, i) || strstr(from.options, "1bit"));
    assert_ok(replica_close(r));
}

static void other_ranks_and_options_lose_no_progress(void **state)
{
    static const setting settings[] = {{4, "period=4, staleness=3, codec=1bit"},
                                       {3, "period=4, staleness=2"},
                                       {1, "period=9, staleness=1, codec=topk, ratio=0.1"},
                                       {4, "period=2"},
                                       {2, "period=3, codec=topk, ratio=0.2"}};
    (void)state;

    for (size_t from = 0; from < LENGTH(settings); from++)
        for (size_t to = 0; to < LENGTH(settings); to++)
            if (to != from)
                check_change(settings[from], settings[to], 9 + (int)(to % 2), (from + to) % 3 == 0);
}

static void a_shorter_period_ends_with_the_next_step(void **state)
{
    replica r = replica_open(engine_of(world_size), "period=10, staleness=8");
    replica hasty = replica_open(engine_of(world_size), "period=2, staleness=1");
    uint64_t first, count;
    (void)state;

    replica_steps(&r, 15);
    pass_on(r.sync, hasty.sync, true);
    for (uint64_t i = 0; i < 2; i++) {
        replica_steps(&hasty, 1);
        assert_ok(gw_sync_delivered(hasty.sync, &first, &count));
        assert_int_equal(first, 10 * i);
        assert_int_equal(count, 10 - 4 * i);
    }
    finish(&r);
    finish(&hasty);
}

static void one_ranks_export_serves_all_only_when_they_agree(void **state)
{
    replica r = replica_open(engine_of(world_size), "period=3");
    replica other = replica_open(engine_of(world_size), "period=3");
    (void)state;

    replica_steps(&r, 4);
    image state_0 = of_rank_0(exported(r.sync));
    assert_fails(gw_sync_import(other.sync, state_0.data, state_0.bytes), GW_ERR_MISMATCH,
                 "local progress of rank 0 of 4; drain before you export");
    free(state_0.data);

    replica_steps(&r, 2);
    state_0 = of_rank_0(exported(r.sync));
    assert_ok(gw_sync_import(other.sync, state_0.data, state_0.bytes));
    free(state_0.data);
    replica_steps(&r, 3);
    replica_steps(&other, 3);
    assert_same_bits(&r, &other);
    finish(&r);
    finish(&other);
}

static off_t saved_bytes(const replica *r)
{
    struct stat facts = {0};

    assert_ok(gw_sync_save(r->sync, in_folder("state")));
    assert_int_equal(stat(in_folder("state"), &facts), 0);
    return facts.st_size;
}

static void a_file_has_the_ranks_weights_only_if_any_has_left_the_anchor(void **state)
{
    replica r = replica_open(engine_of(world_size), "period=2");
    replica resumed = replica_open(engine_of(world_size), "period=2");
    (void)state;

    replica_steps(&r, 2);
    const off_t small = saved_bytes(&r);
    assert_ok(gw_sync_load(resumed.sync, in_folder("state")));
    assert_same_bits(&r, &resumed);

    if (world_rank == 2)
        replica_set(&r, WEIGHTS - 1, 7);
    assert_true(saved_bytes(&r) > 2 * small);
    assert_ok(gw_sync_load(resumed.sync, in_folder("state")));
    assert_same_bits(&r, &resumed);
    finish(&r);
    finish(&resumed);
}

static void senseless_local_steps_are_refused_and_change_nothing(void **state)
{
    static const char *const edits[][2] = {{"sent\\\":3", "sent\\\":5"},
                                           {"delivered\\\":0", "delivered\\\":3"},
                                           {"0.0]}", "-1 ]}"},
                                           {"half/sent_weights", "half/sent_weightz"},
                                           {"half/weights", "half/weightz"},
                                           {"half/anchor", "half/anchoz"}};
    replica r = replica_open(engine_of(world_size), "period=3, staleness=2");
    replica twin = replica_open(engine_of(world_size), "period=3, staleness=2");
    (void)state;

    replica_steps(&r, 4);
    replica_steps(&twin, 4);
    for (size_t i = 0; i < LENGTH(edits); i++) {
        const image file = exported(r.sync);
        if (world_rank == 1)
            edit(file, edits[i][0], edits[i][1]);
        assert_fails(gw_sync_import(r.sync, file.data, file.bytes), GW_ERR_FORMAT,
                     i < 3 ? "local_steps\" is malformed" : "of \"half\" is missing");
        free(file.data);
    }
    replica_steps(&r, 3);
    replica_steps(&twin, 3);
    assert_same_bits(&r, &twin);
    finish(&r);
    finish(&twin);
}

/* Look-ahead */

typedef struct gradient {
    gw_sync *sync;
    float value;
} gradient;

static void gradient_open(gradient *g, int ranks, const char *options)
{
    assert_ok(gw_sync_create(engine_of(ranks), options, &g->sync));
    assert_ok(gw_sync_add(g->sync, "g", &g->value, 1, GW_F32, NULL, NULL));
    assert_ok(gw_sync_commit(g->sync));
}

static void gradient_close(gradient *g)
{
    assert_ok(gw_sync_drain(g->sync));
    assert_ok(gw_sync_destroy(g->sync));
}

/* Rank r gives (r + 1)(step + 1). */
static void gradient_steps(gradient *g, int first, int end)
{
    for (int step = first; step < end; step++) {
        g->value = (float)((world_rank + 1) * (step + 1));
        assert_ok(gw_sync_ready(g->sync, 0));
        assert_ok(gw_sync_wait(g->sync));
    }
}

static float estimate(gradient *g, int step)
{
    assert_ok(gw_sync_in_flight(g->sync, (uint64_t)step));
    return g->value;
}

static void estimates_resume_bit_for_bit(void **state)
{
    static const char options[] = "staleness=3, lookahead=on, momentum=0.9, codec=1bit";
    (void)state;

    for (int i = 0; i < 4; i++) {
        gradient g, resumed;
        gradient_open(&g, world_size, options);
        gradient_open(&resumed, world_size, options);
        assert_ok(gw_sync_set_weight(g.sync, 3));
        gradient_steps(&g, 0, 4);
        if (i >= 2)
            assert_ok(gw_sync_drain(g.sync));
        pass_on(g.sync, resumed.sync, i % 2 == 0);
        gradient_steps(&g, 4, 5);
        gradient_steps(&resumed, 4, 5);
        for (int step = i >= 2 ? 4 : 2; step < 5; step++)
            assert_true(estimate(&g, step) == estimate(&resumed, step) && g.value > 0);
        gradient_close(&g);
        gradient_close(&resumed);
    }
}

static void saved_results_stand_for_missing_estimates(void **state)
{
    static const char looks[] = "op=mean, staleness=2, lookahead=on";
    gradient g, other;
    (void)state;

    gradient_open(&g, 4, "op=mean, staleness=3, lookahead=on");
    gradient_steps(&g, 0, 5);
    assert_ok(gw_sync_save(g.sync, in_folder("state")));
    if (world_rank < 3) {
        gradient_open(&other, 3, looks);
        assert_ok(gw_sync_load(other.sync, in_folder("state")));
        assert_true(estimate(&other, 3) == 10 && estimate(&other, 4) == 12.5);
        gradient_close(&other);
    }

    gradient_open(&other, 4, looks);
    assert_ok(gw_sync_load(other.sync, in_folder("state")));
    assert_true(estimate(&other, 3) == (float)(4 * (world_rank + 1)));
    const image state_0 = of_rank_0(exported(g.sync));
    assert_ok(gw_sync_import(other.sync, state_0.data, state_0.bytes));
    assert_true(estimate(&other, 4) == (world_rank == 0 ? 5 : 12.5));
    free(state_0.data);
    gradient_close(&g);

    gradient_open(&g, 4, "op=mean, staleness=2");
    assert_ok(gw_sync_load(g.sync, in_folder("state")));
    pass_on(g.sync, other.sync, true);
    assert_true(estimate(&other, 4) == 12.5);
    gradient_close(&g);
    gradient_close(&other);
}

static void gradients_and_weights_do_not_mix(void **state)
{
    gradient both[2] = {0};
    (void)state;

    gradient_open(&both[0], world_size, "op=mean");
    gradient_open(&both[1], world_size, "exchange=weights");
    for (int i = 0; i < 2; i++) {
        assert_ok(gw_sync_save(both[i].sync, in_folder("state")));
        assert_fails(gw_sync_load(both[1 - i].sync, in_folder("state")), GW_ERR_MISMATCH,
                     i == 0 ? "saved with exchange=gradients" : "saved with exchange=weights");
    }
    gradient_close(&both[0]);
    gradient_close(&both[1]);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(local_steps_resume_bit_for_bit_from_any_step),
        cmocka_unit_test(other_ranks_and_options_lose_no_progress),
        cmocka_unit_test(a_shorter_period_ends_with_the_next_step),
        cmocka_unit_test(one_ranks_export_serves_all_only_when_they_agree),
        cmocka_unit_test(a_file_has_the_ranks_weights_only_if_any_has_left_the_anchor),
        cmocka_unit_test(senseless_local_steps_are_refused_and_change_nothing),
        cmocka_unit_test(estimates_resume_bit_for_bit),
        cmocka_unit_test(saved_results_stand_for_missing_estimates),
        cmocka_unit_test(gradients_and_weights_do_not_mix),
    };

    harness_start(argc, argv);
    return harness_finish(cmocka_run_group_tests(tests, open_engines, close_engines));
}
