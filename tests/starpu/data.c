/* Every kind of handle gets the bits that gw_allreduce() gives, and any other is refused. */
#include "tests/starpu/program.h"

#include <stdio.h>

enum {
    STEPS = 4,
    ROWS = 6,
    COLUMNS = 100,
    PARTS = 2
};

/* Rows differ in scale, so that a codec's result depends on the shape. Some are idle. */
static double add_noise(double value, size_t index, int step)
{
    rng r = rng_seeded((uint32_t)(index * 64 + (size_t)step * 8 + (size_t)world_rank));
    const size_t row = index / COLUMNS;

    return row == 2 ? 0 : value / 2 + rng_normal(&r) * (double)(1 + row);
}

typedef struct subject {
    handle handle;
    gw_dtype type;
    size_t rows, columns;
} subject;

/* Submits all steps before any can run, and then compares. */
static void check_subjects(gw_engine *engine, const subject *subjects, size_t count,
                           const char *options)
{
    char name[64], shaped[128];

    for (const subject *s = subjects; s < subjects + count; s++) {
        snprintf(name, sizeof name, "%td %s", s - subjects, options);
        submit_map(s->handle, STARPU_W, add_noise, 0);
        starpu_data_acquire(s->handle, STARPU_RW);
        for (int step = 1; step <= STEPS; step++) {
            submit_map(s->handle, STARPU_RW, add_noise, step);
            assert_ok(gw_starpu_allreduce(engine, name, s->handle, options));
        }
    }
    for (size_t i = 0; i < count; i++)
        starpu_data_release(subjects[(i + (size_t)world_rank) % count].handle);

    for (const subject *s = subjects; s < subjects + count; s++) {
        const tensor expected = tensor_make(s->type, s->rows * s->columns);
        const tensor got = tensor_make(s->type, expected.count);
        snprintf(shaped, sizeof shaped, "shape=%zux%zu %s", s->rows, s->columns, options);
        for (int step = 0; step <= STEPS; step++) {
            for (size_t i = 0; i < expected.count; i++)
                tensor_set(expected, i, add_noise(tensor_get(expected, i), i, step));
            if (step > 0)
                assert_ok(reduce(engine, "blocking", expected, expected, shaped));
        }
        assert_ok(gw_forget(engine, "blocking"));
        fetch(s->handle, got);
        assert_memory_equal(got.data, expected.data, got.count * (s->type == GW_F32 ? 4 : 8));
        free(expected.data);
        free(got.data);
    }
}

static void check_all_kinds(gw_engine *engine, const char *options)
{
    struct starpu_data_filter by_columns = {starpu_matrix_filter_block, PARTS};
    const tensor vector = tensor_make(GW_F32, 30011);
    const tensor padded = tensor_make(GW_F64, (size_t)ROWS * (COLUMNS + 1));
    const tensor whole = tensor_make(GW_F32, (size_t)ROWS * COLUMNS * PARTS);
    const tensor other = tensor_make(GW_F32, whole.count);
    handle parent, planned_parent, planned[PARTS];
    subject s[] = {{vector_of(vector), GW_F32, 1, vector.count},
                   {NULL, GW_F64, ROWS, COLUMNS},
                   {NULL, GW_F32, ROWS, COLUMNS},
                   {NULL, GW_F64, 1, 7},
                   {NULL, GW_F32, ROWS, COLUMNS},
                   {NULL, GW_F32, ROWS, COLUMNS},
                   {NULL, GW_F32, ROWS, COLUMNS}};

    tensor_fill(padded, 9);
    starpu_matrix_data_register(&s[1].handle, STARPU_MAIN_RAM, (uintptr_t)padded.data, COLUMNS + 1,
                                COLUMNS, ROWS, sizeof(double));
    starpu_matrix_data_register(&s[2].handle, -1, 0, COLUMNS, COLUMNS, ROWS, sizeof(float));
    starpu_vector_data_register(&s[3].handle, -1, 0, 7, sizeof(double));
    starpu_matrix_data_register(&parent, STARPU_MAIN_RAM, (uintptr_t)whole.data, COLUMNS * PARTS,
                                COLUMNS * PARTS, ROWS, sizeof(float));
    starpu_data_partition(parent, &by_columns);
    s[4].handle = starpu_data_get_child(parent, 0);
    s[5].handle = starpu_data_get_child(parent, 1);
    starpu_matrix_data_register(&planned_parent, STARPU_MAIN_RAM, (uintptr_t)other.data,
                                COLUMNS * PARTS, COLUMNS * PARTS, ROWS, sizeof(float));
    starpu_data_partition_plan(planned_parent, &by_columns, planned);
    s[6].handle = planned[1];

    check_subjects(engine, s, LENGTH(s), options);
    for (size_t row = 0; row < ROWS; row++)
        assert_true(tensor_get(padded, row * (COLUMNS + 1) + COLUMNS) == 9);

    starpu_data_partition_clean(planned_parent, PARTS, planned);
    starpu_data_unregister(planned_parent);
    starpu_data_unpartition(parent, STARPU_MAIN_RAM);
    starpu_data_unregister(parent);
    for (size_t i = 0; i < 4; i++)
        starpu_data_unregister(s[i].handle);
    free(vector.data);
    free(padded.data);
    free(whole.data);
    free(other.data);
}

static void all_kinds_of_handle_get_the_same_bits_on_every_rank(void **state)
{
    (void)state;
    static const char *const runs[][2] = {{"eager", "op=mean"},
                                          {"lws", "codec=drive"},
                                          {"dmda", "codec=1bit, op=mean"},
                                          {"prio", "algo=ring"}};

    for (size_t i = 0; i < (world_size > 2 ? 1 : LENGTH(runs)); i++) {
        gw_engine *engine = start(runs[i][0], 1);
        check_all_kinds(engine, runs[i][1]);
        stop(engine);
    }
}

static void starpu_may_start_after_the_engine(void **state)
{
    (void)state;
    gw_engine *engine = world_engine("threads=1");

    start_starpu("eager", 1);
    check_all_kinds(engine, "codec=4bit");
    starpu_shutdown();
    assert_ok(gw_engine_destroy(engine));
}

/* The residual passes from each to the next, so the order must be that of the calls. */
static void a_name_takes_other_handles_in_order(void **state)
{
    (void)state;
    gw_engine *engine = start("lws", 1);
    tensor values[STEPS], expected[STEPS];
    handle handles[STEPS];
    rng r = rng_seeded((uint32_t)world_rank);

    for (int i = 0; i < STEPS; i++) {
        tensor_draw(values[i] = tensor_make(GW_F32, COLUMNS), &r);
        expected[i] = tensor_make(GW_F32, COLUMNS);
        assert_ok(reduce(engine, "blocking", values[i], expected[i], "codec=1bit"));
        starpu_data_acquire(handles[i] = vector_of(values[i]), STARPU_RW);
        assert_ok(gw_starpu_allreduce(engine, "grad", handles[i], "codec=1bit"));
    }
    for (int i = STEPS - 1; i >= 0; i--)
        starpu_data_release(handles[i]);
    for (int i = 0; i < STEPS; i++) {
        starpu_data_unregister(handles[i]);
        assert_memory_equal(values[i].data, expected[i].data, COLUMNS * sizeof(float));
        free(values[i].data);
        free(expected[i].data);
    }
    stop(engine);
}

static void a_wrong_first_call_fails_on_every_rank(void **state)
{
    (void)state;
    static _Alignas(16) char bytes[256];
    struct starpu_data_filter halves = {starpu_vector_filter_block, 2};
    gw_engine *engine = start("lws", 1);
    handle right, h[7];

    starpu_matrix_data_register(&right, STARPU_MAIN_RAM, (uintptr_t)bytes, 2, 2, 3, 4);
    starpu_vector_data_register(&h[0], STARPU_MAIN_RAM, (uintptr_t)bytes, 6, 2);
    starpu_variable_data_register(&h[1], STARPU_MAIN_RAM, (uintptr_t)bytes, 4);
    starpu_vector_data_register(&h[2], STARPU_MAIN_RAM, (uintptr_t)bytes, 6, 4);
    starpu_data_partition(h[2], &halves);
    starpu_vector_data_register(&h[3], STARPU_MAIN_RAM, (uintptr_t)bytes, 6, 4);
    starpu_data_set_sequential_consistency_flag(h[3], 0);
    starpu_vector_data_register(&h[4], STARPU_MAIN_RAM, (uintptr_t)bytes + 1, 6, 4);
    starpu_matrix_data_register(&h[5], STARPU_MAIN_RAM, (uintptr_t)bytes, 3, 3, 2, 4);
    starpu_matrix_data_register(&h[6], STARPU_MAIN_RAM, (uintptr_t)bytes, 2, 2, 3, 8);
    const struct {
        handle handle;
        gw_status status;
        const char *words;
    } cases[] = {{NULL, GW_ERR_ARGUMENT, "handle is NULL"},
                 {h[0], GW_ERR_ARGUMENT, "have 2 bytes"},
                 {h[1], GW_ERR_ARGUMENT, "neither a vector nor a matrix"},
                 {h[2], GW_ERR_ARGUMENT, "partitioned"},
                 {h[3], GW_ERR_ARGUMENT, "sequential consistency"},
                 {h[4], GW_ERR_ARGUMENT, "not aligned"},
                 {h[5], GW_ERR_MISMATCH, "shape"},
                 {h[6], GW_ERR_MISMATCH, "type"}};

    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_fails(
            gw_starpu_allreduce(engine, "grad", is_last_rank() ? cases[i].handle : right, NULL),
            cases[i].status, cases[i].words);
    assert_fails(gw_starpu_allreduce(engine, NULL, right, NULL), GW_ERR_ARGUMENT, "name is NULL");
    assert_fails(gw_starpu_allreduce(NULL, "grad", right, NULL), GW_ERR_ARGUMENT, "engine is NULL");
    assert_ok(gw_starpu_allreduce(engine, "grad", right, NULL));

    /* So does a later one that all ranks get wrong, and the engine goes on. */
    assert_fails(gw_starpu_allreduce(engine, "grad", h[5], NULL), GW_ERR_MISMATCH, "its plan has");
    assert_ok(gw_starpu_allreduce(engine, "grad", right, NULL));

    starpu_data_unpartition(h[2], STARPU_MAIN_RAM);
    for (size_t i = 0; i < LENGTH(h); i++)
        starpu_data_unregister(h[i]);
    starpu_data_unregister(right);
    gradient_free(gradient_make(engine, "empty", 0));
    stop(engine);
}

int test_data(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_kinds_of_handle_get_the_same_bits_on_every_rank),
        cmocka_unit_test(starpu_may_start_after_the_engine),
        cmocka_unit_test(a_name_takes_other_handles_in_order),
        cmocka_unit_test(a_wrong_first_call_fails_on_every_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
