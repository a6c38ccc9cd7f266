/* The transport suite over each way, on a GPU or on the stand-in. */
#include "tests/transport/cuda/rig.h"

#include <stdio.h>

typedef struct setup {
    gw_gpu_transport way;
    const char *options;
    memory_kind memory;
} setup;

static const setup *present;

static rig *open_present(bool *is_open)
{
    rig *r = rig_open(present->options, present->memory);

    *is_open = rig_keep_only(r, present->way);
    return r;
}

static void run_on_world(void **state)
{
    run_case(&open_present(&(bool){false})->base, *state);
}

/* Returns whether any pair of ranks has the way. */
static bool check_the_way_is_taken(void)
{
    bool is_open = false;
    gw_status status = GW_OK;
    rig *r = open_present(&is_open);

    r->memory = SENDABLE;
    assert_true(is_open || !HAS_ALL_WAYS);
    assert_true(rig_pass_around(r, &status));
    assert_int_equal(r->tested->received[present->way], is_open);
    r->base.ops->close(&r->base, true);
    MPI_Allreduce(MPI_IN_PLACE, &is_open, 1, MPI_C_BOOL, MPI_LOR, MPI_COMM_WORLD);
    return is_open;
}

static void a_pointer_that_is_elsewhere_is_refused(void **state)
{
    (void)state;
    rig *r = rig_open(NULL, SENDABLE);
    gw_transport *t = &r->tested->base;
    gw_address_space other = r->device->space;
    gw_message m = {true, !world_rank, PAYLOAD_TAG, &m, 1, &r->device->space};

    assert_fails(t->ops->start(t, &m), GW_ERR_ARGUMENT, "is not on GPU");
    assert_ok(gw_allocator_take(other.allocator, GW_MEMORY_SENDABLE, 1, &m.data));
    other.gpu++;
    m.space = &other;
    assert_fails(t->ops->start(t, &m), GW_ERR_ARGUMENT, "is not on GPU");
    assert_int_equal(t->started.count, 0);
    gw_allocator_return(other.allocator, m.data);
    r->base.ops->close(&r->base, true);
}

int test_ways(void)
{
    static const setup setups[] = {
        {GW_GPU_TRANSPORT_IPC, "gpu_transport=ipc", SENDABLE},
        {GW_GPU_TRANSPORT_IPC, "gpu_transport=ipc", ANY_MEMORY},
        {GW_GPU_TRANSPORT_NCCL, "gpu_transport=nccl", SENDABLE},
        {GW_GPU_TRANSPORT_NCCL, "gpu_transport=nccl, transport=mpi", ANY_MEMORY},
        {GW_GPU_TRANSPORT_MPI, "gpu_transport=mpi", APPLICATIONS},
        {GW_GPU_TRANSPORT_MPI, "gpu_transport=mpi", ANY_MEMORY},
        {GW_GPU_TRANSPORT_STAGING, "gpu_transport=ipc", ANY_MEMORY},
    };
    const struct CMUnitTest refusals[] = {cmocka_unit_test(a_pointer_that_is_elsewhere_is_refused)};
    int failures = cmocka_run_group_tests(refusals, NULL, NULL);

    for (present = setups; present < setups + LENGTH(setups); present++) {
        const bool is_here = check_the_way_is_taken();
        printf("%s%s: %s\n", gw_options_choice("gpu_transport", (int)present->way),
               present->memory == ANY_MEMORY ? ", with every kind of memory" : "",
               is_here ? "the suite follows" : "this host does not have it");
        failures += is_here ? run_conformance(run_on_world) : 0;
    }
    return failures;
}
