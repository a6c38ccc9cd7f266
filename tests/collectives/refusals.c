/*
 * Calls that are wrong on the last rank alone. The timeout is longer than the test's own, so an
 * error that comes only by waiting fails it.
 */
#include "tests/support/tensors.h"

enum {
    COUNT = 8
};

typedef struct call {
    const char *name;
    const void *in;
    void *out;
    size_t count;
    gw_dtype type;
    const char *options;
} call;

typedef struct mistake {
    call call;
    gw_status status;
    const char *words;
} mistake;

static const char CODED[] = "codec=1bit, block=2";
static _Alignas(double) float in[2 * COUNT];
static _Alignas(double) float out[2 * COUNT];
static const call RIGHT = {"w", in, out, COUNT, GW_F32, CODED};

static const mistake MISTAKES[] = {
    {{"w", in, out, 6, GW_F32, CODED}, GW_ERR_MISMATCH, "count"},
    {{"w", in, out, 0, GW_F32, CODED}, GW_ERR_MISMATCH, "count"},
    {{"w", in, out, COUNT, GW_F64, CODED}, GW_ERR_MISMATCH, "f64"},
    {{"w", in, out, COUNT, GW_F32, "codec=4bit, block=2"}, GW_ERR_MISMATCH, "4bit"},
    {{"w", in, out, COUNT, GW_F32, "codec=1bit, block=2, op=mean"}, GW_ERR_MISMATCH, "mean"},
    {{"other", in, out, COUNT, GW_F32, CODED}, GW_ERR_MISMATCH, "\"other\""},
    {{NULL, in, out, COUNT, GW_F32, CODED}, GW_ERR_ARGUMENT, "name is NULL"},
    {{"w", NULL, out, COUNT, GW_F32, CODED}, GW_ERR_ARGUMENT, "in is NULL"},
    {{"w", in, NULL, COUNT, GW_F32, CODED}, GW_ERR_ARGUMENT, "out is NULL"},
    {{"w", MPI_IN_PLACE, out, COUNT, GW_F32, CODED}, GW_ERR_ARGUMENT, "MPI_IN_PLACE"},
    {{"w", in, in + 1, COUNT, GW_F32, CODED}, GW_ERR_ARGUMENT, "overlap"},
    {{"w", (char *)in + 1, out, COUNT, GW_F32, CODED}, GW_ERR_ARGUMENT, "aligned"},
    {{"w", in, out, SIZE_MAX, GW_F32, CODED}, GW_ERR_ARGUMENT, "18446744073709551615"},
    {{"w", in, out, COUNT, (gw_dtype)99, CODED}, GW_ERR_ARGUMENT, "99"},
    {{"w", in, out, COUNT, GW_F32, "codek=1bit"}, GW_ERR_OPTION, "codek"},
    {{"w", in, out, COUNT, GW_F32, "codec=1bit, block=0"}, GW_ERR_OPTION, "block"},
    {{"w", in, out, COUNT, GW_F32, "codec=1bit, op=max"}, GW_ERR_OPTION, "max"},
    {{"w", in, out, COUNT, GW_F32, "codec=1bit, block=2, shape=2x4"}, GW_ERR_MISMATCH, "2x4"},
    {{"w", in, out, COUNT, GW_F32, "shape=3x4"}, GW_ERR_OPTION, "12 values, but its count is 8"},
    {{"w", in, out, COUNT, GW_F32, "codec=drive, bits=5"}, GW_ERR_OPTION, "1, 2, 3 or 4"},
    {{"w", in, out, COUNT, GW_F32, "codec=drive, bits=0"}, GW_ERR_OPTION, "1, 2, 3 or 4"},
};

static gw_status make(gw_engine *engine, call c)
{
    return gw_allreduce(engine, c.name, c.in, c.out, c.count, c.type, c.options);
}

static void assert_refused(gw_status got, gw_status status, const char *words)
{
    assert_fails(got, status, words);
    assert_pattern((tensor){GW_F32, LENGTH(in), sizeof in, in}, world_rank + 1, 3);
    assert_all_equal((tensor){GW_F32, LENGTH(out), sizeof out, out}, -1);
}

static void reset_buffers(void)
{
    fill_pattern((tensor){GW_F32, LENGTH(in), sizeof in, in}, world_rank, 3);
    tensor_fill((tensor){GW_F32, LENGTH(out), sizeof out, out}, -1);
}

static void make_mistake(gw_engine *engine, const mistake *m)
{
    reset_buffers();
    assert_refused(make(engine, is_last_rank() ? m->call : RIGHT), m->status, m->words);
}

/* "twin" has seen only the right calls, so it shows what the residuals must be. */
static void assert_keeps_step_with_twin(gw_engine *engine)
{
    float expected[COUNT];

    assert_ok(gw_allreduce(engine, "twin", in, expected, COUNT, GW_F32, CODED));
    assert_ok(make(engine, RIGHT));
    assert_memory_equal(out, expected, sizeof expected);
}

static void a_wrong_first_call_makes_no_plan(void **state)
{
    for (size_t i = 0; i < LENGTH(MISTAKES); i++)
        make_mistake(*state, &MISTAKES[i]);
    assert_int_equal(counter_of(*state, GW_ENGINE_PLAN_BYTES), 0);
    assert_int_equal(counter_of(*state, GW_ENGINE_BYTES_SENT), 0);
    assert_keeps_step_with_twin(*state);
}

static void a_wrong_later_call_leaves_the_residuals(void **state)
{
    reset_buffers();
    assert_keeps_step_with_twin(*state);
    for (size_t i = 0; i < LENGTH(MISTAKES); i++) {
        make_mistake(*state, &MISTAKES[i]);
        assert_keeps_step_with_twin(*state);
    }
    /* A name that has a plan too, and the same arguments. */
    make_mistake(
        *state,
        &(mistake){{"twin", in, out, COUNT, GW_F32, CODED}, GW_ERR_MISMATCH, "rank 0 has \"w\""});
    assert_keeps_step_with_twin(*state);
}

static void a_name_keeps_its_shape_even_if_all_ranks_agree(void **state)
{
    assert_ok(make(*state, RIGHT));
    assert_fails(make(*state, MISTAKES[0].call), GW_ERR_MISMATCH, "count=8, not 6");
    assert_ok(gw_forget(*state, "w"));
    assert_ok(make(*state, MISTAKES[0].call));
}

static void long_names_are_compared_in_full(void **state)
{
    char name[5000] = "";

    memset(name, '\n', sizeof name - 2);
    name[sizeof name - 2] = is_last_rank() ? 'b' : 'a';
    assert_fails(gw_allreduce(*state, name, in, out, COUNT, GW_F32, NULL), GW_ERR_MISMATCH,
                 "disagree on name");
}

static void forgetting_on_one_rank_forgets_nothing(void **state)
{
    reset_buffers();
    assert_keeps_step_with_twin(*state);
    reset_buffers();
    assert_refused(is_last_rank() ? gw_forget(*state, "w") : make(*state, RIGHT), GW_ERR_MISMATCH,
                   "gw_forget");
    assert_refused(gw_forget(*state, is_last_rank() ? "twin" : "w"), GW_ERR_MISMATCH, "\"twin\"");
    assert_refused(gw_forget(*state, is_last_rank() ? NULL : "w"), GW_ERR_ARGUMENT, "NULL");
    assert_keeps_step_with_twin(*state);
}

static void destroying_on_one_rank_ends_the_engine_on_all(void **state)
{
    (void)state;
    gw_engine *engine = world_engine(NULL);

    assert_ok(make(engine, RIGHT));
    reset_buffers();
    assert_refused(is_last_rank() ? gw_engine_destroy(engine) : make(engine, RIGHT),
                   GW_ERR_MISMATCH, "gw_engine_destroy");
    if (is_last_rank())
        return;
    assert_refused(make(engine, RIGHT), GW_ERR_STATE, "gw_engine_destroy");
    assert_ok(gw_engine_destroy(engine));
}

static void a_wrong_creation_fails_on_every_rank(void **state)
{
    (void)state;
    gw_engine *engine = (gw_engine *)in;

    assert_fails(gw_engine_create(MPI_COMM_WORLD, is_last_rank() ? "timeout=soon" : NULL, &engine),
                 GW_ERR_OPTION, "soon");
    assert_null(engine);
    assert_fails(gw_engine_create(MPI_COMM_WORLD, "codec=1bit", &engine), GW_ERR_OPTION, "codec");
    assert_fails(gw_engine_create(MPI_COMM_WORLD, NULL, is_last_rank() ? NULL : &engine),
                 GW_ERR_ARGUMENT, "NULL");

    if (is_last_rank())
        setenv("GRADWEAVE_OPTIONS", "threads=-1", 1);
    assert_fails(gw_engine_create(MPI_COMM_WORLD, NULL, &engine), GW_ERR_OPTION,
                 "GRADWEAVE_OPTIONS");
    unsetenv("GRADWEAVE_OPTIONS");
}

static void only_intra_communicators_are_taken(void **state)
{
    (void)state;
    gw_engine *engine = NULL;
    MPI_Comm half;
    MPI_Comm inter;

    assert_fails(gw_engine_create(MPI_COMM_NULL, NULL, &engine), GW_ERR_ARGUMENT, "MPI_COMM_NULL");
    MPI_Comm_split(MPI_COMM_WORLD, world_rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - world_rank % 2, 0, &inter);
    assert_fails(gw_engine_create(inter, NULL, &engine), GW_ERR_ARGUMENT, "inter-communicator");
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
}

static void local_mistakes_are_local_errors(void **state)
{
    uint64_t value = 0;

    assert_fails(make(NULL, RIGHT), GW_ERR_ARGUMENT, "engine is NULL");
    assert_fails(gw_forget(NULL, "w"), GW_ERR_ARGUMENT, "engine is NULL");
    assert_fails(gw_engine_counter(NULL, GW_ENGINE_STEPS, &value), GW_ERR_ARGUMENT, "engine");
    assert_fails(gw_engine_counter(*state, GW_ENGINE_STEPS, NULL), GW_ERR_ARGUMENT, "value");
    assert_fails(gw_engine_counter(*state, (gw_engine_stat)99, &value), GW_ERR_ARGUMENT, "99");
    assert_ok(gw_engine_destroy(NULL));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(a_wrong_first_call_makes_no_plan),
        engine_test(a_wrong_later_call_leaves_the_residuals),
        engine_test(a_name_keeps_its_shape_even_if_all_ranks_agree),
        engine_test(long_names_are_compared_in_full),
        engine_test(forgetting_on_one_rank_forgets_nothing),
        cmocka_unit_test(destroying_on_one_rank_ends_the_engine_on_all),
        cmocka_unit_test(a_wrong_creation_fails_on_every_rank),
        cmocka_unit_test(only_intra_communicators_are_taken),
        engine_test(local_mistakes_are_local_errors),
    };
    return harness_main(argc, argv, tests);
}
