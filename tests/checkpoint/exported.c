/* Each rank's state in the caller's own memory. */
#include "tests/checkpoint/model.h"

#include <stdlib.h>

enum {
    LONGEST = 301
};

static const double ROUNDING = 1e-4;

typedef struct image {
    char *data;
    size_t bytes;
} image;

static image exported(const model *m)
{
    image made = {0};

    assert_ok(gw_sync_export(m->sync, NULL, 0, &made.bytes));
    made.data = malloc(made.bytes);
    assert_ok(gw_sync_export(m->sync, made.data, made.bytes, &made.bytes));
    return made;
}

/* No other rank calls the library meanwhile. */
static image exported_by_rank_0(const model *m)
{
    image made = world_rank == 0 ? exported(m) : (image){0};

    MPI_Bcast(&made.bytes, sizeof made.bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
    if (world_rank != 0)
        made.data = malloc(made.bytes);
    MPI_Bcast(made.data, (int)made.bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
    return made;
}

static void check_resumes(const char *options, image (*take)(const model *))
{
    model stopped = model_open(world_size, options, LONGEST);
    model resumed = model_open(world_size, options, LONGEST);

    model_steps(&stopped, 3);
    model_step(&stopped, 0);
    model_steps(&stopped, 1);
    const image state = take(&stopped);
    const uint64_t expected = model_digest_of_more(&stopped, 5);

    assert_ok(gw_sync_import(resumed.sync, state.data, state.bytes));
    assert_int_equal(model_digest_of_more(&resumed, 5), expected);
    model_steps(&stopped, 1);
    assert_ok(gw_sync_import(stopped.sync, state.data, state.bytes));
    assert_int_equal(model_digest_of_more(&stopped, 5), expected);

    free(state.data);
    model_close(&stopped);
    model_close(&resumed);
}

static void each_rank_resumes_from_its_own_bit_for_bit(void **state)
{
    (void)state;
    check_resumes("codec=2bit, block=16, op=mean, self=on, bucket=400B, nonfinite=skip", exported);
    check_resumes("codec=4bit, block=8, algo=ring, chunk=128B, staleness=2", exported);
    check_resumes("codec=drive, bits=2, block=32, nonfinite=skip", exported);
    check_resumes("codec=topk, ratio=0.1, momentum=0.9, warmup=7, staleness=1", exported);
}

static void one_ranks_serves_all_if_none_has_state_of_its_own(void **state)
{
    (void)state;
    check_resumes("codec=drive, feedback=off, staleness=2", exported_by_rank_0);
    check_resumes("codec=1bit, warmup=6", exported_by_rank_0);
}

static void other_options_keep_what_is_owed(void **state)
{
    static const char *const others[] = {"codec=4bit, algo=tree, bucket=64B", "codec=topk",
                                         "codec=none"};
    model old = model_open(world_size, "codec=1bit, block=16", LONGEST);

    (void)state;
    model_steps(&old, 4);
    const image own = exported(&old);
    for (size_t i = 0; i < LENGTH(others); i++) {
        model next = model_open(world_size, others[i], LONGEST);
        assert_ok(gw_sync_import(next.sync, own.data, own.bytes));
        model_inherit(&next, &old);
        assert_true(model_owed(&next) > 0.1);
        assert_true(model_unaccounted(&next) < ROUNDING);
        model_close(&next);
    }
    free(own.data);
    model_close(&old);
}

static void bounded_lag_resumes_and_can_be_saved(void **state)
{
    model old = model_open(world_size, "staleness=3, lag=bounded", LONGEST);
    model next = model_open(world_size, "staleness=3, lag=bounded", LONGEST);

    (void)state;
    model_steps(&old, 6);
    const image own = exported(&old);
    assert_ok(gw_sync_import(next.sync, own.data, own.bytes));
    assert_ok(gw_sync_save(next.sync, in_folder("bounded")));
    assert_ok(gw_sync_load(next.sync, in_folder("bounded")));
    assert_int_equal(model_digest_of_more(&next, 0), model_digest_of_more(&old, 0));
    free(own.data);
    model_close(&old);
    model_close(&next);
}

static void a_wrong_state_fails_on_all_ranks_and_changes_nothing(void **state)
{
    model m = model_open(world_size, "codec=1bit, block=16", LONGEST);
    const image early = exported(&m);
    const bool errs = world_rank == 1;
    size_t bytes = 0;

    (void)state;
    model_steps(&m, 3);
    const image own = exported(&m);
    const image first = exported_by_rank_0(&m);
    assert_fails(gw_sync_import(m.sync, first.data, first.bytes), GW_ERR_MISMATCH, "its own state");
    assert_fails(
        gw_sync_import(m.sync, errs ? early.data : own.data, errs ? early.bytes : own.bytes),
        GW_ERR_MISMATCH, "the step of the state");
    assert_fails(gw_sync_import(m.sync, errs ? NULL : own.data, own.bytes), GW_ERR_ARGUMENT,
                 "NULL");
    for (size_t length = 0; length < own.bytes; length += 1 + length)
        assert_int_equal(gw_sync_import(m.sync, own.data, errs ? length : own.bytes),
                         GW_ERR_FORMAT);
    own.data[own.bytes - 1] = (char)(own.data[own.bytes - 1] ^ errs);
    assert_fails(gw_sync_import(m.sync, own.data, own.bytes), GW_ERR_FORMAT, "checksum");
    assert_fails(gw_sync_export(m.sync, own.data, own.bytes - 1, &bytes), GW_ERR_ARGUMENT, "room");
    assert_true(model_unaccounted(&m) < ROUNDING);

    free(early.data);
    free(own.data);
    free(first.data);
    model_close(&m);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_rank_resumes_from_its_own_bit_for_bit),
        cmocka_unit_test(one_ranks_serves_all_if_none_has_state_of_its_own),
        cmocka_unit_test(other_options_keep_what_is_owed),
        cmocka_unit_test(bounded_lag_resumes_and_can_be_saved),
        cmocka_unit_test(a_wrong_state_fails_on_all_ranks_and_changes_nothing),
    };

    harness_start(argc, argv);
    return harness_finish(cmocka_run_group_tests(tests, open_engines, close_engines));
}
