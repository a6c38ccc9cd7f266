/* The device transport on the stand-ins: all its ways, their order, and their faults. */
#include "collectives/engine.h"
#include "tests/runtime/cuda/standin/standin.h"
#include "tests/transport/cuda/rig.h"

const bool HAS_ALL_WAYS = true;

extern bool mpi_is_aware;
bool __real_gw_nccl_is_shared(void); /* NOLINT: the linker's name. */

int own_gpu(void)
{
    return 1;
}

static int restore(void **state)
{
    (void)state;
    standin_mend();
    standin_choose_gpus(world_rank);
    mpi_is_aware = true;
    return unsetenv("FAULT");
}

static void close_rig(rig *r, bool drained)
{
    r->base.ops->close(&r->base, drained);
}

static void assert_arrives_by(rig *r, gw_gpu_transport way)
{
    const size_t before = r->tested->received[way];
    gw_status status = GW_OK;

    assert_true(rig_pass_around(r, &status));
    assert_int_equal(r->tested->received[way], before + 1);
}

static void assert_choice(const char *options, gw_gpu_transport way, const char *words)
{
    rig *r = rig_open(options, SENDABLE);
    const int peer = (world_rank + 1) % world_size;
    gw_text why = {0};

    assert_int_equal(gw_link_explain(r->comm, peer, &why), way);
    assert_non_null(strstr(why.chars, words));
    assert_int_equal(gw_link_is_direct(r->comm, r->device, peer), way != GW_GPU_TRANSPORT_STAGING);
    assert_arrives_by(r, way);
    close_rig(r, true);
}

static void each_obstacle_leads_to_the_next_way(void **state)
{
    (void)state;
    standin_settings settings = standin_defaults();

    assert_choice(NULL, GW_GPU_TRANSPORT_IPC, "one host");
    assert_choice("hosts=3", GW_GPU_TRANSPORT_NCCL, "ipc: another host");
    settings.peers_read_zeros = true;
    standin_set(settings);
    assert_choice(NULL, GW_GPU_TRANSPORT_NCCL, "does not read right");
    settings.has_no_peer_access = true;
    standin_set(settings);
    assert_choice(NULL, GW_GPU_TRANSPORT_NCCL, "ipc: no peer access");
    assert_true(__real_gw_nccl_is_shared());
    setenv("FAULT", "nccl-shared", 1);
    assert_choice(NULL, GW_GPU_TRANSPORT_MPI, "nccl: the application has loaded NCCL too");
    assert_choice("gpu_transport=nccl", GW_GPU_TRANSPORT_NCCL, "gpu_transport=nccl");
    setenv("FAULT", "nccl-start", 1);
    assert_choice(NULL, GW_GPU_TRANSPORT_MPI, "invalid usage");
    mpi_is_aware = false;
    assert_choice(NULL, GW_GPU_TRANSPORT_STAGING, "mpi: not CUDA-aware");
    assert_choice("gpu_transport=mpi", GW_GPU_TRANSPORT_STAGING, "mpi: not CUDA-aware");
}

static void ranks_on_one_gpu_have_ipc_but_no_nccl(void **state)
{
    (void)state;
    standin_settings settings = standin_defaults();

    settings.has_no_peer_access = true;
    standin_set(settings);
    standin_choose_gpus(0);
    assert_choice(NULL, GW_GPU_TRANSPORT_IPC, "one GPU");
    assert_choice("gpu_transport=nccl", GW_GPU_TRANSPORT_STAGING, "one rank for each GPU");
}

static void an_nccl_that_never_starts_is_left_out(void **state)
{
    (void)state;
    setenv("FAULT", "nccl-hang", 1);
    assert_choice("hosts=3, timeout=6s", GW_GPU_TRANSPORT_MPI,
                  "timed out after 3 s in NCCL's start");
}

/* Through the engine, since a rank whose kernel a peer's abort has ended must be told of that. */
static void a_stalled_nccl_kernel_is_aborted_whoever_gives_up_first(void **state)
{
    (void)state;
    for (int first = 0; first < world_size; first++) {
        rig *r = rig_open("hosts=3, timeout=60s", SENDABLE);
        const size_t count = 1 << 16;
        void *data = NULL;

        assert_ok(gw_cuda.allocate(own_gpu(), count * sizeof(float), &data));
        assert_ok(gw_allreduce(r->engine, "t", data, data, count, GW_F32, NULL));
        meet(MPI_COMM_WORLD);
        setenv("FAULT", "nccl-stall", 1);
        if (world_rank == first)
            r->tested->nccl->worker->member.timeout = 0.3;
        assert_fails(gw_allreduce(r->engine, "t", data, data, count, GW_F32, NULL), GW_ERR_TIMEOUT,
                     "NCCL's sends and receives");
        /* Freeing would never end while a kernel waits. */
        gw_cuda.release(own_gpu(), data);
        close_rig(r, false);
        unsetenv("FAULT");
    }
}

static void ignore(gw_message *message, gw_status status, void *context)
{
    (void)message, (void)status, (void)context;
}

static void an_aborted_nccl_send_delivers_nothing(void **state)
{
    (void)state;
    rig *r = rig_open("hosts=3", SENDABLE);
    gw_transport *t = &r->base;
    const bool sends = world_rank == world_size - 1;
    gw_message m = {sends, sends ? 0 : world_size - 1, PAYLOAD_TAG, &(int){7}, sizeof(int)};
    gw_status status = GW_OK;

    setenv("FAULT", "nccl-stall", 1);
    r->tested->nccl->worker->member.timeout = sends ? 0.3 : 60;
    if (world_rank == 0 || sends) {
        assert_ok(t->ops->start(t, &m));
        while (status == GW_OK && (r->tested->nccl->closed == 0 || r->tested->nccl->transfers))
            status = t->ops->test(t, ignore, NULL);
        assert_int_equal(status, sends ? GW_ERR_TIMEOUT : GW_OK);
        assert_int_equal(t->started.count, 1);
        t->ops->cancel(t, ignore, NULL);
    }
    close_rig(r, false);
}

static void a_message_falls_back_by_itself(void **state)
{
    (void)state;
    standin_settings settings = standin_defaults();
    rig *r = rig_open(NULL, POOLED);

    assert_arrives_by(r, GW_GPU_TRANSPORT_IPC);
    close_rig(r, true);

    /* IPC worked when the link was tried. */
    r = rig_open(NULL, APPLICATIONS);
    settings.has_no_peer_access = true;
    standin_set(settings);
    assert_arrives_by(r, GW_GPU_TRANSPORT_MPI);
    for (r->memory = POOLED; r->memory <= MANAGED; r->memory++)
        assert_arrives_by(r, GW_GPU_TRANSPORT_STAGING);
    close_rig(r, true);
}

static void an_aware_mpi_keeps_shared_memory_and_off_the_default_stream(void **state)
{
    (void)state;
    gw_engine *engine = world_engine("hosts=3, gpu_transport=auto");
    gw_device *device = NULL;
    gw_text why = {0};

    standin_choose_gpus(0);
    assert_ok(gw_device_get(own_gpu(), &device));
    assert_ok(gw_agree_on_links(engine->comm, GW_OK, device, 60, &(bool){false}));
    assert_int_equal(gw_link_explain(engine->comm, !world_rank, &why), GW_GPU_TRANSPORT_STAGING);
    assert_non_null(strstr(why.chars, "default stream"));
    assert_ok(gw_engine_destroy(engine));

    engine = world_engine("gpu_transport=mpi");
    assert_true(gw_link_is_direct(engine->comm, device, !world_rank));
    assert_non_null(engine->comm->transport->ops->allocate);
    assert_ok(gw_engine_destroy(engine));
}

/* The caller's wait before a send, and then the transport's own. MPI's way has none of its own. */
static void a_planted_missing_wait_is_caught(void **state)
{
    (void)state;
    for (gw_gpu_transport way = GW_GPU_TRANSPORT_IPC; way <= GW_GPU_TRANSPORT_STAGING; way++) {
        for (int plant = 0; plant < (way == GW_GPU_TRANSPORT_MPI ? 2 : 3); plant++) {
            rig *r = rig_open(way == GW_GPU_TRANSPORT_IPC ? NULL : "hosts=3", SENDABLE);
            standin_settings settings = standin_defaults();
            gw_status status = GW_OK;

            assert_true(rig_keep_only(r, way));
            r->starts_early = plant == 1;
            settings.events_pass_early = plant == 2;
            standin_set(settings);
            assert_int_equal(rig_pass_around(r, &status), plant == 0);
            assert_ok(status);
            assert_int_equal(r->tested->received[way], 1);
            standin_mend();
            close_rig(r, true);
        }
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest links[] = {
        cmocka_unit_test_teardown(each_obstacle_leads_to_the_next_way, restore),
        cmocka_unit_test_teardown(ranks_on_one_gpu_have_ipc_but_no_nccl, restore),
        cmocka_unit_test_teardown(an_nccl_that_never_starts_is_left_out, restore),
        cmocka_unit_test_teardown(a_stalled_nccl_kernel_is_aborted_whoever_gives_up_first, restore),
        cmocka_unit_test_teardown(an_aborted_nccl_send_delivers_nothing, restore),
        cmocka_unit_test_teardown(a_message_falls_back_by_itself, restore),
        cmocka_unit_test_teardown(an_aware_mpi_keeps_shared_memory_and_off_the_default_stream,
                                  restore),
        cmocka_unit_test_teardown(a_planted_missing_wait_is_caught, restore),
    };

    harness_start(argc, argv);
    restore(NULL);
    /* Keeps StarPU and the GPU's thread up between the cases. */
    gw_engine *bystander = world_engine(NULL);
    int failures = test_ways();
    failures += cmocka_run_group_tests(links, NULL, NULL);
    assert_ok(gw_engine_destroy(bystander));
    return harness_finish(failures);
}
