/* What a tensor is owed outside error feedback survives drains and checkpoints. */
#include "tests/sync/one_tensor.h"

static void a_carry_survives_a_checkpoint_bit_for_bit(void **state)
{
    static const char *const options = "codec=topk, ratio=0.1, nonfinite=skip";
    run r, resumed, exact;

    run_open(&r, *state, GW_F16, options, "op=mean");
    run_open(&resumed, *state, GW_F16, options, "op=mean");
    run_open(&exact, *state, GW_F16, "nonfinite=skip", "op=mean");
    steps_on(&r, 9, 30001);
    move_state(&r, &resumed);
    move_state(&r, &exact);
    memcpy(exact.total, r.total, sizeof r.total);

    for (int i = 0; i < 8; i++) {
        steps_on(&r, 1, i == 1 ? NAN : 1000.5);
        steps_on(&resumed, 1, i == 1 ? NAN : 1000.5);
        assert_memory_equal(r.values, resumed.values, sizeof r.values);
    }
    steps_on(&exact, 5, 0);
    assert_total(&exact, 9 * 30000);
    assert_ok(model_close(&r.m));
    assert_ok(model_close(&resumed.m));
    assert_ok(model_close(&exact.m));
}

static void a_drain_delivers_a_residual_without_feedback(void **state)
{
    static const char *const kinds[] = {"staleness=0", "staleness=2", "staleness=2, lag=bounded"};
    run r;

    for (size_t n = 0; n < 2 * LENGTH(kinds); n++) {
        run_open(&r, *state, n % 2 ? GW_F16 : GW_F32, kinds[n / 2], "op=mean");
        steps_on(&r, 1, 1);
        set_residual(&r, 8);
        drain(&r);
        assert_total(&r, 9);
        drain(&r);
        assert_values(&r, 0);
        assert_ok(model_close(&r.m));
    }
}

static void a_drain_that_is_discarded_keeps_the_carry(void **state)
{
    run r;

    for (int skips = 0; skips <= 1; skips++) {
        run_open(&r, *state, GW_F16, "staleness=1", skips ? "nonfinite=skip" : "op=sum");
        set_residual(&r, 100000);
        steps_on(&r, 1, NAN);
        drain(&r);
        assert_true(info_of(&r.m, 0).nonfinite);
        drain(&r);
        assert_values(&r, 65504);
        drain(&r);
        assert_total(&r, 100000);
        assert_ok(model_close(&r.m));
    }
}

static void a_drain_delivers_the_steps_that_a_load_had_no_slot_for(void **state)
{
    static const char *const kinds[] = {"staleness=0", "staleness=1", "staleness=1, codec=8bit"};
    run saved, r;

    run_open(&saved, *state, GW_F16, "staleness=3", "op=mean");
    steps_on(&saved, 3, 100);
    for (size_t n = 0; n < LENGTH(kinds); n++) {
        run_open(&r, *state, GW_F16, kinds[n], "op=mean");
        move_state(&saved, &r);
        drain(&r);
        assert_values(&r, 300);
        assert_ok(model_close(&r.m));
    }
    drain(&saved);
    assert_ok(model_close(&saved.m));
}

int test_carries(void)
{
    const struct CMUnitTest carries[] = {
        cmocka_unit_test(a_carry_survives_a_checkpoint_bit_for_bit),
        cmocka_unit_test(a_drain_delivers_a_residual_without_feedback),
        cmocka_unit_test(a_drain_that_is_discarded_keeps_the_carry),
        cmocka_unit_test(a_drain_delivers_the_steps_that_a_load_had_no_slot_for),
    };
    return cmocka_run_group_tests(carries, open_engine, close_engine);
}
