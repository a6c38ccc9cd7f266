/* Local steps: a sync that exchanges weights, beside a plain loop over all ranks' weights. */
#include "tests/sync/fixture.h"
#include "tests/sync/replica.h"

#include <stdio.h>

enum {
    MOST_RANKS = 10
};

/* The reference */

typedef struct recipe {
    int period, staleness;
    double lr, momentum;
} recipe;

typedef struct reference {
    recipe recipe;
    uint64_t step, sent, delivered;
    double anchor[WEIGHTS], velocity[WEIGHTS], mean[WEIGHTS];
    double weights[MOST_RANKS][WEIGHTS], then[MOST_RANKS][WEIGHTS];
    double samples[MOST_RANKS], total; /* since the last exchange, and in it by step */
} reference;

static void reference_start(reference *f, recipe chosen)
{
    *f = (reference){chosen};
    for (size_t i = 0; i < WEIGHTS; i++) {
        f->anchor[i] = first_weight(0, i);
        for (int rank = 0; rank < world_size; rank++)
            f->weights[rank][i] = f->anchor[i];
    }
}

static void reference_send(reference *f)
{
    double total = 0;

    for (int rank = 0; rank < world_size; rank++)
        total += f->samples[rank];
    memset(f->mean, 0, sizeof f->mean);
    for (int rank = 0; total > 0 && rank < world_size; rank++)
        for (size_t i = 0; i < WEIGHTS; i++)
            f->mean[i] +=
                f->samples[rank] / total * (rounded(i, f->anchor[i]) - f->weights[rank][i]);
    memcpy(f->then, f->weights, sizeof f->then);
    memset(f->samples, 0, sizeof f->samples);
    f->total = total / (double)(f->step - f->sent);
    f->sent = f->step;
}

static void reference_apply(reference *f, double lr, double momentum)
{
    for (size_t i = 0; i < WEIGHTS; i++) {
        if (f->total > 0 && momentum > 0)
            f->velocity[i] = momentum * f->velocity[i] + f->mean[i];
        if (f->total > 0)
            f->anchor[i] -= lr * (f->mean[i] + momentum * f->velocity[i]);
        for (int rank = 0; rank < world_size; rank++)
            f->weights[rank][i] =
                rounded(i, rounded(i, f->anchor[i]) + (f->weights[rank][i] - f->then[rank][i]));
    }
    f->delivered = f->sent;
}

/* Rank 0 has no data in steps 4 to 11, and nobody has in steps 16 to 23. */
static double samples_of(int rank, uint64_t step)
{
    if ((rank == 0 && step >= 4 && step < 12) || (step >= 16 && step < 24))
        return 0;
    return step < 4 ? 1 : (double)(1 + ((uint64_t)rank + step) % 3);
}

static void reference_step(reference *f)
{
    const recipe *r = &f->recipe;

    for (int rank = 0; rank < world_size; rank++) {
        f->samples[rank] += samples_of(rank, f->step);
        for (size_t i = 0; samples_of(rank, f->step) > 0 && i < WEIGHTS; i++)
            f->weights[rank][i] = next_weight(rank, f->step, i, f->weights[rank][i]);
    }
    f->step++;
    if (f->delivered < f->sent && f->step == f->sent + (uint64_t)r->staleness)
        reference_apply(f, r->lr, r->momentum);
    if (f->step == f->sent + (uint64_t)r->period)
        reference_send(f);
    if (f->delivered < f->sent && r->staleness == 0)
        reference_apply(f, r->lr, r->momentum);
}

static void reference_drain(reference *f)
{
    if (f->delivered < f->sent)
        reference_apply(f, f->recipe.lr, f->recipe.momentum);
    if (f->sent < f->step) {
        reference_send(f);
        reference_apply(f, 1, 0);
    }
}

/* Checks */

static void assert_near(const replica *r, const double *expected)
{
    for (size_t i = 0; i < WEIGHTS; i++)
        if (!(fabs(replica_get(r, i) - expected[i]) <= tolerance(i)))
            fail_msg("weight %zu is %.9g, not %.9g", i, replica_get(r, i), expected[i]);
}

static void assert_ranks_agree(const replica *r)
{
    double weights[WEIGHTS];

    replica_read(r, weights);
    assert_same_on_all_ranks(MPI_COMM_WORLD, weights, sizeof weights);
}

static void assert_idle_rows_stand(const replica *r)
{
    for (size_t i = 0; i < WEIGHTS; i++) {
        const double now = replica_get(r, i), first = first_weight(0, i);
        if (is_idle(i))
            assert_memory_equal(&now, &first, sizeof now);
    }
}

static gw_step_info info_at(const replica *r, uint64_t step)
{
    return info_of(&(model){r->sync}, step);
}

static void assert_follows(const replica *r, const reference *f, uint64_t delivered_before)
{
    assert_near(r, f->weights[world_rank]);
    assert_delivered(&(model){r->sync}, delivered_before, f->delivered - delivered_before);
    assert_int_equal(replica_counter(r, GW_SYNC_STEPS), f->step);
    assert_int_equal(replica_counter(r, GW_SYNC_LAG), f->step - f->delivered);
    if (f->step == f->delivered)
        assert_ranks_agree(r);
}

static void mean_of_ranks(const replica *r, double mean[WEIGHTS])
{
    replica_read(r, mean);
    MPI_Allreduce(MPI_IN_PLACE, mean, WEIGHTS, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    for (size_t i = 0; i < WEIGHTS; i++)
        mean[i] /= world_size;
}

/* Tests */

/* Every other step is polled to its end. */
static void take_weighted_step(const replica *r, uint64_t step)
{
    assert_ok(gw_sync_set_weight(r->sync, samples_of(world_rank, step)));
    if (samples_of(world_rank, step) > 0) {
        replica_learn(r);
        assert_ok(gw_sync_ready_many(r->sync, (int[]){4, 3, 2, 1, 0}, PARTS));
    }
    for (int done = step % 2 == 0; !done; sleep_seconds(1e-5))
        assert_ok(gw_sync_test(r->sync, &done));
    assert_ok(gw_sync_wait(r->sync));
}

static void random_weights_follow_a_plain_loop(void **state)
{
    static const recipe recipes[] = {
        {1, 0, 0.7, 0.5}, {4, 0, 0.7, 0.9}, {4, 2, 0.8, 0.3}, {4, 4, 0.5, 0.5}, {1, 1, 1, 0}};
    static reference f;

    for (const recipe *c = recipes; c < recipes + (world_size > 4 ? 1 : LENGTH(recipes)); c++) {
        char options[100];
        snprintf(options, sizeof options, "period=%d staleness=%d outer_lr=%g outer_momentum=%g",
                 c->period, c->staleness, c->lr, c->momentum);
        replica r = replica_open(*state, options);

        reference_start(&f, *c);
        while (f.step < 35) {
            const uint64_t before = f.delivered;
            const double total_in_flight = f.total;
            take_weighted_step(&r, f.step);
            reference_step(&f);
            assert_follows(&r, &f, before);
            for (uint64_t step = before; step < f.delivered; step++)
                assert_true(fabs(info_at(&r, step).weight -
                                 (c->staleness > 0 ? total_in_flight : f.total)) < 1e-9);

            /* With an exchange in flight, then at once again, and in the middle of a period. */
            for (int drains = f.step == 29 ? 2 : f.step == 35; drains > 0; drains--) {
                const uint64_t earlier = f.delivered;
                assert_ok(gw_sync_drain(r.sync));
                reference_drain(&f);
                assert_follows(&r, &f, earlier);
            }
        }
        assert_idle_rows_stand(&r);
        assert_ok(replica_close(&r));
    }
}

static void without_an_outer_optimizer_an_exchange_gives_the_mean(void **state)
{
    replica r = replica_open(*state, "period=3, outer_lr=1, outer_momentum=0");
    double mean[WEIGHTS];

    for (int step = 0; step < 9; step++) {
        const uint64_t messages = counter_of(*state, GW_ENGINE_MESSAGES_SENT);
        const uint64_t bytes = replica_counter(&r, GW_SYNC_BYTES_SENT);
        replica_learn(&r);
        mean_of_ranks(&r, mean);
        replica_end_step(&r);
        if (step % 3 == 2)
            assert_near(&r, mean);
        else
            assert_int_equal(counter_of(*state, GW_ENGINE_MESSAGES_SENT), messages);
        assert_int_equal(replica_counter(&r, GW_SYNC_BYTES_SENT) > bytes,
                         step % 3 == 2 && world_size > 1);
    }
    assert_int_equal(replica_counter(&r, GW_SYNC_GREATEST_LAG), 2);
    assert_ok(replica_close(&r));
}

static void a_drain_right_after_an_exchange_changes_and_sends_nothing(void **state)
{
    replica r = replica_open(*state, "period=2, codec=drive");
    double before[WEIGHTS], after[WEIGHTS];

    replica_steps(&r, 4);
    replica_read(&r, before);
    const uint64_t bytes = replica_counter(&r, GW_SYNC_BYTES_SENT);
    assert_ok(gw_sync_drain(r.sync));
    replica_read(&r, after);
    assert_memory_equal(before, after, sizeof after);
    assert_int_equal(replica_counter(&r, GW_SYNC_BYTES_SENT), bytes);

    replica_steps(&r, 1);
    assert_ok(gw_sync_drain(r.sync));
    assert_true(replica_counter(&r, GW_SYNC_BYTES_SENT) > bytes || world_size == 1);
    assert_ok(replica_close(&r));
}

/* At a rate of 1 without momentum, the weights must end at the first plus the mean of all steps. */
static void no_codec_loses_progress(void **state)
{
    for (const coding *c = CODINGS; c < CODINGS + LENGTH(CODINGS); c++) {
        if (c->momentum > 0)
            continue;
        char options[150];
        snprintf(options, sizeof options,
                 "%s, period=2, staleness=%d, outer_lr=1, outer_momentum=0", c->options,
                 (int)(c - CODINGS) % 3);
        replica r = replica_open(*state, options);
        double expected[WEIGHTS], before[WEIGHTS], after[WEIGHTS];

        replica_read(&r, expected);
        for (int step = 0; step < 9; step++) {
            mean_of_ranks(&r, before);
            replica_learn(&r);
            mean_of_ranks(&r, after);
            replica_end_step(&r);
            for (size_t i = 0; i < WEIGHTS; i++)
                expected[i] += after[i] - before[i];
        }
        assert_ok(gw_sync_drain(r.sync));
        assert_ranks_agree(&r);
        if (c->conserves)
            assert_near(&r, expected);
        assert_ok(replica_close(&r));
    }
}

static void a_nan_spoils_all_ranks_or_takes_them_back_to_the_anchor(void **state)
{
    for (int variant = 0; variant < 4; variant++) {
        const int skips = variant % 2, staleness = variant / 2;
        char options[100];
        snprintf(options, sizeof options, "period=2, codec=4bit, staleness=%d, nonfinite=%s",
                 staleness, skips ? "skip" : "propagate");
        replica r = replica_open(*state, options);
        replica spared = replica_open(*state, options);

        /* The other has an empty period in place of the one with the NaN. */
        for (int step = 0; step < 4 + staleness; step++) {
            replica_learn(&r);
            if (step == 3 && is_last_rank())
                replica_set(&r, 30, NAN);
            replica_end_step(&r);
            if (step < 2)
                replica_learn(&spared);
            assert_ok(gw_sync_set_weight(spared.sync, step / 2 != 1));
            replica_end_step(&spared);
        }
        assert_delivered(&(model){r.sync}, 2, 2);
        assert_true(info_at(&r, 2).nonfinite && info_at(&r, 3).nonfinite);
        assert_int_equal(replica_counter(&r, GW_SYNC_NONFINITE_STEPS), 2);
        assert_int_equal(isnan(replica_get(&r, 30)) != 0, !skips);

        replica_steps(&r, 3);
        replica_steps(&spared, 3);
        if (skips)
            assert_same_bits(&r, &spared);

        assert_ok(gw_sync_drain(spared.sync));
        replica_learn(&spared);
        if (world_rank == 0)
            replica_set(&spared, 1050, INFINITY);
        replica_end_step(&spared);
        assert_ok(gw_sync_drain(spared.sync));
        assert_true(info_at(&spared, (uint64_t)(7 + staleness)).nonfinite);
        assert_int_equal(isfinite(replica_get(&spared, 1050)) != 0, skips);
        assert_ranks_agree(&spared);

        assert_ok(gw_sync_drain(r.sync));
        assert_ok(replica_close(&r));
        assert_ok(replica_close(&spared));
    }
}

static void a_new_anchor_starts_afresh_from_rank_0(void **state)
{
    static const char options[] = "period=3, staleness=2, codec=1bit";
    replica r = replica_open(*state, options);
    replica fresh = replica_open(*state, options);

    replica_steps(&r, 7);
    for (size_t i = 0; i < WEIGHTS; i++)
        replica_set(&r, i, first_weight(world_rank, i));
    assert_ok(gw_sync_set_anchor(r.sync));
    assert_same_bits(&r, &fresh);
    assert_int_equal(replica_counter(&r, GW_SYNC_LAG), 0);

    for (uint64_t step = 0; step < 9; step++) {
        for (size_t i = 0; i < WEIGHTS; i++)
            replica_set(&r, i, next_weight(world_rank, step, i, replica_get(&r, i)));
        replica_end_step(&r);
        replica_steps(&fresh, 1);
        assert_same_bits(&r, &fresh);
    }
    assert_fails(replica_close(&r), GW_ERR_STATE, "3 steps undelivered, from step 13");
    assert_fails(replica_close(&fresh), GW_ERR_STATE, "3 steps undelivered, from step 6");
}

static void weights_may_move_while_an_exchange_is_in_flight(void **state)
{
    replica r = replica_open(*state, "period=2, staleness=2");
    replica still = replica_open(*state, "period=2, staleness=2");

    for (int step = 0; step < 5; step++) {
        const size_t bytes = PART_STARTS[1] * sizeof(float);
        void *moved = memcpy(must_allocate(bytes, 1), r.parts[0], bytes);
        free(r.parts[0]);
        assert_ok(gw_sync_move(r.sync, (int[]){0}, 1, r.parts[0] = moved));
        replica_steps(&r, 1);
        replica_steps(&still, 1);
    }
    assert_ok(gw_sync_drain(r.sync));
    assert_ok(gw_sync_drain(still.sync));
    assert_same_bits(&r, &still);
    assert_ok(replica_close(&r));
    assert_ok(replica_close(&still));
}

static void memory_does_not_grow_with_staleness(void **state)
{
    size_t bytes[3];

    for (int i = 0; i < 3; i++) {
        char options[100];
        size_t foreseen = 0;
        snprintf(options, sizeof options, "exchange=weights, period=99, staleness=%d", i * i * 20);
        model m = model_create(*state, options);
        model_add(&m, GW_F32, 1 << 12, NULL);
        assert_ok(gw_sync_memory(m.sync, &foreseen));
        assert_ok(gw_sync_commit(m.sync));
        assert_ok(gw_sync_memory(m.sync, &bytes[i]));
        assert_int_equal(bytes[i], foreseen);
        assert_ok(model_close(&m));
    }
    assert_int_equal(bytes[1], bytes[0] + (sizeof(float) << 12));
    assert_int_equal(bytes[2], bytes[1]);
}

static void options_that_mean_nothing_are_refused_on_all_ranks(void **state)
{
    static const char *const cases[][2] = {
        {"period=1", "\"period\" has no effect on gradients"},
        {"outer_lr=1", "\"outer_lr\" has no effect"},
        {"exchange=gradients, outer_momentum=0", "\"outer_momentum\" has no effect"},
        {"lookahead=on", "needs staleness"},
        {"exchange=weights, period=0", "period=0 is not valid"},
        {"exchange=weights, op=sum", "remove op=sum"},
        {"exchange=weights, momentum=0.5", "takes outer_momentum"},
        {"exchange=weights, staleness=1, lag=bounded", "needs lag=fixed"},
        {"exchange=weights, staleness=1, lookahead=on", "lookahead=on has no effect"},
        {"exchange=weights, period=2, staleness=3", "staleness=3 is above period=2"},
    };
    gw_sync *sync = NULL;
    float value = 0;

    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_fails(gw_sync_create(*state, is_last_rank() ? cases[i][0] : NULL, &sync),
                     GW_ERR_OPTION, cases[i][1]);
    if (world_size > 1)
        assert_fails(gw_sync_create(*state,
                                    is_last_rank() ? "exchange=weights, outer_momentum=0"
                                                   : "exchange=weights",
                                    &sync),
                     GW_ERR_MISMATCH, "disagree on outer_momentum");

    model m = model_create(*state, "exchange=weights, period=2, op=mean");
    assert_fails(gw_sync_commit(m.sync), GW_ERR_OPTION, "nothing to apply its period to");
    assert_fails(gw_sync_add(m.sync, "x", &value, 1, GW_F32, "op=max", NULL), GW_ERR_OPTION,
                 "remove op=max");
    model_add(&m, GW_F32, 1, NULL);
    assert_ok(gw_sync_commit(m.sync));
    assert_ok(gw_sync_set_loss_scale(m.sync, 1));
    assert_fails(gw_sync_set_loss_scale(m.sync, 2), GW_ERR_STATE, "weights have no loss scale");
    assert_fails(gw_sync_in_flight(m.sync, 0), GW_ERR_STATE, "needs the option lookahead=on");
    assert_ok(model_close(&m));

    m = model_open(*state, NULL, 1, 1);
    assert_fails(gw_sync_set_anchor(m.sync), GW_ERR_STATE, "needs the option exchange=weights");
    assert_ok(model_close(&m));
}

static void a_step_that_is_only_counted_keeps_the_rules_of_a_step(void **state)
{
    model m = model_open(*state, "exchange=weights, period=5", 2, 3);
    int done = 1;

    model_step(&m);
    assert_ok(gw_sync_ready(m.sync, 0));
    assert_fails(gw_sync_ready(m.sync, 0), GW_ERR_STATE, "marked twice in step 1");
    assert_fails(gw_sync_set_weight(m.sync, 2), GW_ERR_STATE, "step 1 has begun");
    assert_fails(gw_sync_move(m.sync, (int[]){0}, 1, m.tensors[1].data), GW_ERR_STATE, "library's");
    assert_fails(gw_sync_wait(m.sync), GW_ERR_STATE, "has not marked \"B\" ready in step 1");
    assert_fails(gw_sync_drain(m.sync), GW_ERR_STATE, "step 1 is open");
    assert_fails(gw_sync_set_anchor(m.sync), GW_ERR_STATE, "step 1 is open");
    assert_ok(gw_sync_test(m.sync, &done));
    assert_false(done);
    assert_fails(model_close(&m), GW_ERR_STATE, "2 steps undelivered, from step 0");
}

static void ranks_at_different_steps_get_an_error(void **state)
{
    for (int staleness = 0; world_size > 1 && staleness <= 2; staleness += 2) {
        gw_engine *engine = world_engine("timeout=60s");
        replica r = replica_open(engine, staleness > 0 ? "period=4, staleness=2" : "period=4");

        /* With staleness, the others have launched an exchange by then. */
        replica_steps(&r, is_last_rank() ? 2 : 3 + staleness / 2);
        assert_fails(gw_sync_drain(r.sync), GW_ERR_MISMATCH, "disagree on the step");
        assert_fails(gw_sync_save(r.sync, "never"), GW_ERR_MISMATCH, "disagree on the step");
        replica_steps(&r, is_last_rank() ? 1 + staleness / 2 : 0);
        assert_ok(gw_sync_drain(r.sync));
        assert_ranks_agree(&r);

        /* The others wait for an exchange that the last rank never reaches. */
        replica_steps(&r, is_last_rank() ? 1 : 3 + staleness);
        if (!is_last_rank()) {
            assert_ok(gw_sync_set_weight(r.sync, 0));
            assert_fails(gw_sync_wait(r.sync), GW_ERR_MISMATCH, "has left out");
        }
        assert_fails(replica_close(&r), is_last_rank() ? GW_ERR_MISMATCH : GW_ERR_STATE, "");
        assert_ok(gw_engine_destroy(engine));
    }
    (void)state;
}

int test_local_steps(void)
{
    const struct CMUnitTest local_steps[] = {
        cmocka_unit_test(random_weights_follow_a_plain_loop),
        cmocka_unit_test(without_an_outer_optimizer_an_exchange_gives_the_mean),
        cmocka_unit_test(a_drain_right_after_an_exchange_changes_and_sends_nothing),
        cmocka_unit_test(no_codec_loses_progress),
        cmocka_unit_test(a_nan_spoils_all_ranks_or_takes_them_back_to_the_anchor),
        cmocka_unit_test(a_new_anchor_starts_afresh_from_rank_0),
        cmocka_unit_test(weights_may_move_while_an_exchange_is_in_flight),
        cmocka_unit_test(memory_does_not_grow_with_staleness),
        cmocka_unit_test(options_that_mean_nothing_are_refused_on_all_ranks),
        cmocka_unit_test(a_step_that_is_only_counted_keeps_the_rules_of_a_step),
        cmocka_unit_test(ranks_at_different_steps_get_an_error),
    };
    return cmocka_run_group_tests(local_steps, open_engine, close_engine);
}
