/* Moving tensors, and what else a sync can be told or asked after its commit. */
#include "tests/sync/fixture.h"

#include <unistd.h>

enum {
    LARGE = 70000, /* floats that get a bucket of their own */
    SMALL = 5
};

static void tensors_are_exchanged_where_they_have_moved(void **state)
{
    static const char *const options[] = {"", "codec=1bit", "codec=4bit, staleness=1"};
    static const size_t counts[] = {SMALL, LARGE, 0, SMALL};
    static const int reversed[] = {3, 2, 1, 0};

    for (size_t o = 0; o < LENGTH(options); o++) {
        model fixed = model_create(*state, options[o]);
        model moving = model_create(*state, options[o]);
        for (size_t i = 0; i < LENGTH(counts); i++) {
            model_add(&fixed, GW_F32, counts[i], NULL);
            model_add(&moving, GW_F32, counts[i], NULL);
        }
        assert_ok(gw_sync_commit(fixed.sync));
        assert_ok(gw_sync_commit(moving.sync));

        for (uint32_t step = 0; step < 3; step++) {
            float *flat = tensor_make(GW_F32, LARGE + 2 * SMALL).data;
            model view = moving;
            view.tensors[3].data = flat;
            view.tensors[1].data = flat + SMALL;
            view.tensors[0].data = flat + SMALL + LARGE;
            assert_ok(gw_sync_move(moving.sync, reversed, LENGTH(reversed), flat));
            model_draw(&fixed, step);
            model_draw(&view, step);
            model_step(&fixed);
            model_step(&view);
            assert_same_tensors(&fixed, &view);
            free(flat);
        }
        assert_model_equals(&moving, 0);
        assert_int_equal(model_close(&moving), model_close(&fixed));
    }
}

static void a_bad_move_is_refused(void **state)
{
    float joined[2 * SMALL] = {0}, other[SMALL + 1] = {0};
    model m = model_create(*state, NULL);
    const int first = 0, last = 2, absent = 3;

    assert_ok(gw_sync_add(m.sync, "left", joined, SMALL, GW_F32, NULL, NULL));
    assert_ok(gw_sync_add(m.sync, "right", joined + SMALL, SMALL, GW_F32, NULL, NULL));
    assert_ok(gw_sync_add(m.sync, "alone", other, SMALL, GW_F32, "op=max", NULL));
    assert_fails(gw_sync_move(m.sync, &last, 1, other), GW_ERR_STATE, "not been committed");
    assert_ok(gw_sync_commit(m.sync));

    assert_fails(gw_sync_move(NULL, &last, 1, other), GW_ERR_ARGUMENT, "sync is NULL");
    assert_fails(gw_sync_move(m.sync, NULL, 1, other), GW_ERR_ARGUMENT, "indices is NULL");
    assert_fails(gw_sync_move(m.sync, &absent, 1, other), GW_ERR_ARGUMENT, "tensor 3");
    assert_fails(gw_sync_move(m.sync, &last, 1, NULL), GW_ERR_ARGUMENT, "\"alone\": data is NULL");
    assert_fails(gw_sync_move(m.sync, &last, 1, (char *)other + 1), GW_ERR_ARGUMENT, "not aligned");
    assert_fails(gw_sync_move(m.sync, &first, 1, other), GW_ERR_STATE, "end to end");
    assert_ok(gw_sync_ready_many(m.sync, (int[]){0, 1, 2}, 3));
    assert_fails(gw_sync_move(m.sync, &last, 1, other + 1), GW_ERR_STATE, "until gw_sync_wait");
    assert_ok(gw_sync_wait(m.sync));
    assert_ok(gw_sync_move(m.sync, &last, 1, other + 1));
    assert_ok(model_close(&m));
}

static void a_timeout_can_be_shortened(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);
    model m = model_open(engine, NULL, 1, SMALL);

    assert_fails(gw_sync_set_timeout(NULL, 1), GW_ERR_ARGUMENT, "sync is NULL");
    assert_fails(gw_sync_set_timeout(m.sync, 0), GW_ERR_OPTION, "at least 1ms");
    assert_fails(gw_sync_set_timeout(m.sync, NAN), GW_ERR_OPTION, "at least 1ms");
    assert_ok(gw_sync_set_timeout(m.sync, INFINITY));
    model_step(&m);
    meet(MPI_COMM_WORLD);
    if (world_rank == 0 && world_size > 1) {
        assert_ok(gw_sync_set_timeout(m.sync, 0.05));
        model_mark(&m);
        assert_fails(gw_sync_wait(m.sync), GW_ERR_TIMEOUT, "after 0.05 s");
    }
    meet(MPI_COMM_WORLD);
    assert_ok(gw_engine_abort(engine, "the test is over"));
    model_close(&m);
    assert_ok(gw_engine_destroy(engine));
}

static void state_bytes_count_residuals_and_momentum(void **state)
{
    const struct {
        const char *options;
        size_t least, most; /* arrays */
    } cases[] = {{"", 0, 0},
                 {"codec=drive, feedback=off, staleness=1", 0, 0},
                 {"codec=drive", 0, 1},
                 {"momentum=0.5", 1, 1},
                 {"codec=1bit, self=on", world_size > 1, 2}}; /* a lone rank codes nothing */
    const float owed[SMALL] = {1};

    for (size_t i = 0; i < LENGTH(cases); i++) {
        model m = model_open(*state, cases[i].options, 1, SMALL);
        assert_in_range(stat_of(&m, GW_SYNC_STATE_BYTES), cases[i].least * sizeof owed,
                        cases[i].most * sizeof owed);
        assert_ok(gw_sync_residual_set(m.sync, "A", owed, SMALL));
        assert_true(stat_of(&m, GW_SYNC_STATE_BYTES) >= sizeof owed);
        assert_ok(model_close(&m));
    }
}

/* Saves a residual of 1 for "A" and of 2 for "B", in the layout "rows" and at a scale of 8. */
static void save_model(gw_engine *engine, char path[64])
{
    model m = model_open(engine, NULL, 2, 1);

    snprintf(path, 64, "settings-%d.safetensors", (int)getpid());
    MPI_Bcast(path, 64, MPI_CHAR, 0, MPI_COMM_WORLD);
    assert_ok(gw_sync_set_layout(m.sync, 0, "rows"));
    assert_ok(
        gw_sync_set_note(m.sync, world_rank == 0 ? "\"epoch\" 3" : "a longer one of a peer's"));
    assert_ok(gw_sync_set_loss_scale(m.sync, 8));
    assert_ok(gw_sync_residual_set(m.sync, "A", &(float){1}, 1));
    assert_ok(gw_sync_residual_set(m.sync, "B", &(float){2}, 1));
    assert_ok(gw_sync_save(m.sync, path));
    assert_ok(model_close(&m));
}

static float residual_of(const model *m, const char *name)
{
    float value = 0;
    assert_ok(gw_sync_residual_get(m->sync, name, &value, 1));
    return value;
}

static void a_load_takes_other_names_but_no_other_layout(void **state)
{
    static const char *const swapped[] = {"B", "A"};
    model m = model_open(*state, NULL, 2, 1);
    const char *note = NULL;
    double scale = 0;
    char path[64];

    save_model(*state, path);
    assert_fails(gw_sync_set_layout(m.sync, 2, "rows"), GW_ERR_ARGUMENT, "tensor 2");
    assert_fails(gw_sync_set_layout(m.sync, 0, NULL), GW_ERR_ARGUMENT, "layout is NULL");
    assert_fails(gw_sync_set_layout(m.sync, 0, "\xff"), GW_ERR_ARGUMENT, "UTF-8");
    assert_ok(gw_sync_set_layout(m.sync, 0, "columns"));
    assert_fails(gw_sync_load(m.sync, path), GW_ERR_MISMATCH, "rows in the file, but in columns");

    assert_fails(gw_sync_load_as(m.sync, path, world_rank == 0 ? NULL : swapped), GW_ERR_ARGUMENT,
                 "names is NULL");
    assert_fails(gw_sync_load_as(m.sync, path, (const char *[]){"B", "C"}), GW_ERR_MISMATCH,
                 "no tensor \"C\"");
    assert_ok(gw_sync_load_as(m.sync, path, swapped));
    assert_true(residual_of(&m, "A") == 2 && residual_of(&m, "B") == 1);
    assert_fails(gw_sync_loss_scale(m.sync, NULL), GW_ERR_ARGUMENT, "scale is NULL");
    assert_ok(gw_sync_loss_scale(m.sync, &scale));
    assert_true(scale == 8);
    assert_fails(gw_sync_set_note(m.sync, "\xff"), GW_ERR_ARGUMENT, "UTF-8");
    assert_fails(gw_sync_set_note(m.sync, memset((char[1025]){0}, 'a', 1024)), GW_ERR_ARGUMENT,
                 "1023");
    assert_ok(gw_sync_note(m.sync, &note));
    assert_string_equal(note, "\"epoch\" 3");

    assert_ok(gw_sync_set_layout(m.sync, 0, "rows"));
    assert_ok(gw_sync_load(m.sync, path));
    assert_true(residual_of(&m, "A") == 1);
    assert_ok(model_close(&m));
    assert_true(world_rank != 0 || unlink(path) == 0);
}

int test_settings(void)
{
    const struct CMUnitTest tests[] = {
        engine_test(tensors_are_exchanged_where_they_have_moved),
        engine_test(a_bad_move_is_refused),
        engine_test(state_bytes_count_residuals_and_momentum),
        engine_test(a_load_takes_other_names_but_no_other_layout),
        cmocka_unit_test(a_timeout_can_be_shortened),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
