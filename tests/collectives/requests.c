/* The non-blocking allreduce. */
#include "tests/support/tensors.h"

#include <gradweave/collectives.h>

#include <stdio.h>

enum {
    /* Past MPI's eager limits, and several chunks. */
    LARGE = 20000
};

static const char *const OPTIONS = "chunk=16KiB";

/* A named tensor that is summed in place. */
typedef struct layer {
    gw_engine *engine;
    char name[16];
    tensor values;
    int step;
    gw_request *request;
} layer;

static gw_status start(layer *l)
{
    fill_pattern(l->values, world_rank, ++l->step);
    return gw_iallreduce(l->engine, l->name, l->values.data, l->values.data, l->values.count,
                         GW_F32, OPTIONS, &l->request);
}

static void assert_summed(const layer *l)
{
    assert_null(l->request);
    assert_pattern(l->values, pattern_sum(world_size), l->step);
}

static void finish(layer *l)
{
    assert_ok(gw_request_wait(&l->request));
    assert_summed(l);
}

/* Completes a request without ever blocking in the library. */
static gw_status poll_until_done(gw_request **request)
{
    for (;;) {
        int done = 0;
        const gw_status status = gw_request_test(request, &done);
        assert_int_equal(done, *request == NULL);
        if (done)
            return status;
        assert_ok(status);
        sleep_seconds(1e-4);
    }
}

/* Their plans are made, so that later calls return at once. */
static layer *layers_open(gw_engine *engine, int count, size_t values)
{
    layer *layers = calloc((size_t)count, sizeof *layers);

    assert_non_null(layers);
    for (int i = 0; i < count; i++) {
        layers[i] = (layer){.engine = engine, .values = tensor_make(GW_F32, values), .step = i};
        assert_true(snprintf(layers[i].name, sizeof layers[i].name, "layer %d", i) > 0);
        assert_ok(start(&layers[i]));
    }
    for (int i = 0; i < count; i++)
        finish(&layers[i]);
    return layers;
}

static void layers_close(layer *layers, int count)
{
    for (int i = 0; i < count; i++)
        free(layers[i].values.data);
    free(layers);
}

/* A rank may start only when the one before it has, and has said so outside the library. */
static void a_start_waits_for_no_peer(void **state)
{
    layer *l = layers_open(*state, 1, LARGE);
    int done = 0;

    if (world_rank > 0)
        MPI_Recv(NULL, 0, MPI_BYTE, world_rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    assert_ok(start(l));
    if (!is_last_rank()) {
        assert_ok(gw_request_test(&l->request, &done));
        assert_false(done);
        MPI_Ssend(NULL, 0, MPI_BYTE, world_rank + 1, 0, MPI_COMM_WORLD);
    }
    finish(l);
    layers_close(l, 1);
}

/* Rank 0 stays out of the library until the others have their results. */
static void a_background_thread_carries_a_request(void **state)
{
    if (!has_thread_multiple())
        return;
    layer *l = layers_open(*state, 1, LARGE);

    sleep_seconds(world_rank == 0 ? 0 : 0.02);
    assert_ok(start(l));
    if (world_rank != 0)
        finish(l);
    meet(MPI_COMM_WORLD);
    finish(l);
    layers_close(l, 1);
}

static void requests_complete_in_any_order_and_manner(void **state)
{
    enum {
        LAYERS = 11
    };
    layer *layers = layers_open(*state, LAYERS, LARGE);

    for (int round = 0; round < 6; round++) {
        for (int i = 0; i < LAYERS; i++) {
            assert_ok(start(&layers[i]));
            if (i == round)
                assert_engine_sums(*state, MPI_COMM_WORLD, round);
        }
        /* LAYERS is prime, so each stride is another order. */
        for (int i = 1; i <= LAYERS; i++) {
            layer *l = &layers[i * (1 + (world_rank * 3 + round) % (LAYERS - 1)) % LAYERS];
            if (round % 3 == 0 || (round % 3 == 1 && world_rank == 0))
                assert_ok(poll_until_done(&l->request));
            finish(l);
        }
    }
    layers_close(layers, LAYERS);
}

/* The last rank holds back until the others have started as many as need no waiting. */
static void more_requests_than_can_be_undecided(void **state)
{
    enum {
        UNDECIDED = 1024,
        LAYERS = UNDECIDED + 30
    };
    if (world_size > 2)
        return;
    layer *layers = layers_open(*state, LAYERS, 3);

    for (int i = 0; i < LAYERS; i++) {
        if (i == (is_last_rank() ? 0 : UNDECIDED))
            meet(MPI_COMM_WORLD);
        assert_ok(start(&layers[i]));
    }
    for (int i = 0; i < LAYERS; i++)
        finish(&layers[is_last_rank() ? LAYERS - 1 - i : i]);
    layers_close(layers, LAYERS);
}

static void a_name_in_flight_is_neither_reused_nor_forgotten(void **state)
{
    layer *l = layers_open(*state, 1, LARGE);
    const tensor other = tensor_make(GW_F32, LARGE);
    gw_request *second = NULL;

    assert_ok(start(l));
    assert_fails(
        gw_iallreduce(*state, l->name, other.data, other.data, LARGE, GW_F32, OPTIONS, &second),
        GW_ERR_STATE, "has not been completed");
    assert_null(second);
    if (!is_last_rank())
        finish(l);
    assert_fails(reduce(*state, l->name, other, other, OPTIONS), GW_ERR_STATE,
                 "has not been completed");
    assert_fails(gw_forget(*state, l->name), GW_ERR_STATE, "has not been completed");
    finish(l);
    assert_ok(gw_forget(*state, l->name));
    free(other.data);
    layers_close(l, 1);
}

static void a_peers_mistake_is_reported_at_completion(void **state)
{
    layer *l = layers_open(*state, 2, LARGE);

    if (is_last_rank()) {
        assert_fails(gw_iallreduce(*state, l->name, l->values.data, l->values.data, LARGE, GW_F32,
                                   OPTIONS, NULL),
                     GW_ERR_ARGUMENT, "request is NULL");
    } else {
        assert_ok(start(l));
        assert_fails(poll_until_done(&l->request), GW_ERR_ARGUMENT, "request is NULL");
        assert_pattern(l->values, world_rank + 1, l->step--);
    }

    layer *chosen = &l[is_last_rank()];
    assert_ok(start(chosen));
    assert_fails(gw_request_wait(&chosen->request), GW_ERR_MISMATCH, "on name");
    assert_null(chosen->request);
    assert_pattern(chosen->values, world_rank + 1, chosen->step--);

    assert_ok(start(l));
    finish(l);
    layers_close(l, 2);
}

static void no_request_is_done_and_null_pointers_are_refused(void **state)
{
    gw_request *request = NULL;
    int done = 0;

    (void)state;
    assert_ok(gw_request_test(&request, &done));
    assert_true(done);
    assert_fails(gw_request_wait(NULL), GW_ERR_ARGUMENT, "request is NULL");
    assert_fails(gw_request_test(&request, NULL), GW_ERR_ARGUMENT, "done is NULL");
    assert_fails(gw_iallreduce(NULL, "t", NULL, NULL, 0, GW_F32, NULL, &request), GW_ERR_ARGUMENT,
                 "engine is NULL");
}

static void requests_outlive_their_engine(void **state)
{
    gw_engine *engine = world_engine(NULL);
    layer *l = layers_open(engine, 2, LARGE);

    (void)state;
    assert_ok(start(&l[0]));
    assert_ok(start(&l[1]));
    if (world_rank == 0) {
        finish(&l[0]);
        finish(&l[1]);
        assert_ok(gw_engine_destroy(engine));
    } else {
        assert_fails(gw_engine_destroy(engine), GW_ERR_STATE, "2 of its requests");
    }
    finish(&l[0]);
    finish(&l[1]);
    layers_close(l, 2);
}

static void a_peer_that_leaves_fails_the_request(void **state)
{
    gw_engine *engine = world_engine(NULL);
    layer *l = layers_open(engine, 1, LARGE);

    (void)state;
    if (is_last_rank()) {
        assert_fails(gw_engine_destroy(engine), GW_ERR_MISMATCH, "gw_engine_destroy");
    } else {
        assert_ok(start(l));
        assert_fails(gw_request_wait(&l->request), GW_ERR_MISMATCH, "gw_engine_destroy");
        assert_ok(gw_engine_destroy(engine));
    }
    layers_close(l, 1);
}

/* The last rank never comes. The call's own short timeout also ends the request behind it. */
static void check_timeout(gw_status (*complete)(gw_request **))
{
    gw_engine *engine = world_engine(NULL);
    layer *l = layers_open(engine, 2, LARGE);

    meet(MPI_COMM_WORLD);
    if (!is_last_rank()) {
        assert_ok(gw_iallreduce(engine, l->name, l->values.data, l->values.data, LARGE, GW_F32,
                                "chunk=16KiB, timeout=200ms", &l->request));
        /* Another rank's timeout may already have failed the engine. */
        const gw_status second = start(&l[1]);
        assert_fails(complete(&l->request), GW_ERR_TIMEOUT, "\"layer 0\"");
        if (second == GW_OK)
            assert_fails(complete(&l[1].request), GW_ERR_TIMEOUT, "timed out");
        assert_fails(start(l), GW_ERR_STATE, "can only be destroyed");
    }
    meet(MPI_COMM_WORLD);
    assert_int_equal(gw_engine_destroy(engine) != GW_OK, is_last_rank());
    layers_close(l, 2);
}

static void waiting_and_testing_time_out(void **state)
{
    (void)state;
    check_timeout(gw_request_wait);
    check_timeout(poll_until_done);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(a_start_waits_for_no_peer),
        engine_test(a_background_thread_carries_a_request),
        engine_test(requests_complete_in_any_order_and_manner),
        engine_test(more_requests_than_can_be_undecided),
        engine_test(a_name_in_flight_is_neither_reused_nor_forgotten),
        engine_test(a_peers_mistake_is_reported_at_completion),
        cmocka_unit_test(no_request_is_done_and_null_pointers_are_refused),
        cmocka_unit_test(requests_outlive_their_engine),
        cmocka_unit_test(a_peer_that_leaves_fails_the_request),
        cmocka_unit_test(waiting_and_testing_time_out),
    };
    return harness_main(argc, argv, tests);
}
