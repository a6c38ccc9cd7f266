#include "tests/transport/cuda/rig.h"

#include "collectives/engine.h"
#include "comm/control.h"

#include <cuda_runtime_api.h>
#include <gradweave/cuda.h>
#include <sched.h>

/* The message that the tested transport gets for one of the suite's. */
typedef struct copy_on_gpu {
    gw_message message, *original;
    size_t room;
    memory_kind memory;
    void *pinned;
} copy_on_gpu;

typedef struct listener {
    rig *rig;
    gw_message_fn ended;
    void *context;
} listener;

static gw_transport *tested(gw_transport *t)
{
    return &((rig *)t)->tested->base;
}

static void *allocate(const rig *r, memory_kind kind, size_t bytes)
{
    void *data = NULL;

    assert_int_equal(cudaSetDevice(r->device->ordinal), cudaSuccess);
    if (kind == APPLICATIONS)
        assert_int_equal(cudaMalloc(&data, bytes), cudaSuccess);
    else if (kind == MANAGED)
        assert_int_equal(cudaMallocManaged(&data, bytes, cudaMemAttachGlobal), cudaSuccess);
    else
        assert_ok(gw_allocator_take(&r->device->allocator,
                                    kind == POOLED ? GW_MEMORY_PRIVATE : GW_MEMORY_SENDABLE, bytes,
                                    &data));
    return data;
}

/* A receive's room is copied both ways too, so that the suite sees a stray write. */
static void upload(const rig *r, copy_on_gpu *c)
{
    gw_device *device = r->device;

    c->message.data = allocate(r, c->memory, c->room);
    c->message.space = &device->space;
    assert_ok(gw_allocator_take(&device->allocator, GW_MEMORY_PINNED, c->room, &c->pinned));
    memcpy(c->pinned, c->original->data, c->room);
    if (r->starts_early && c->message.is_send)
        assert_ok(gw_cuda.copy(device->ordinal, r->early, c->message.data, c->pinned, c->room));
    else
        assert_ok(gw_device_copy(device, c->message.data, c->pinned, c->room));
}

static gw_status start(gw_transport *t, gw_message *m)
{
    rig *r = (rig *)t;
    copy_on_gpu *c = malloc(sizeof *c);

    assert_non_null(c);
    *c = (copy_on_gpu){*m, m, m->bytes, r->memory};
    c->message.may_go_direct = m->tag >= PAYLOAD_TAG;
    assert_true(gw_array_push(&r->messages, c));
    if (r->memory == ANY_MEMORY)
        c->memory = (memory_kind)rng_below(&r->random, ANY_MEMORY);
    if (m->tag < PAYLOAD_TAG || m->bytes == 0)
        c->memory = HOST;
    if (c->memory != HOST)
        upload(r, c);
    t->started.count++;
    return tested(t)->ops->start(tested(t), &c->message);
}

static void download(gw_message *message, gw_status status, void *context)
{
    const copy_on_gpu *c = (const copy_on_gpu *)message;
    const listener *l = context;

    if (c->memory != HOST && !message->is_send)
        assert_ok(gw_device_copy(l->rig->device, c->original->data, message->data, c->room));
    c->original->bytes = message->bytes;
    l->rig->base.started.count--;
    l->ended(c->original, status, l->context);
}

static gw_status test(gw_transport *t, gw_message_fn ended, void *context)
{
    return tested(t)->ops->test(tested(t), download, &(listener){(rig *)t, ended, context});
}

static bool cancel(gw_transport *t, gw_message_fn ended, void *context)
{
    return tested(t)->ops->cancel(tested(t), download, &(listener){(rig *)t, ended, context});
}

static gw_status connect_ranks(gw_transport *t, bool *connected)
{
    return tested(t)->ops->connect(tested(t), connected);
}

static void notify(gw_transport *t, int to, int tag, const void *data, size_t bytes)
{
    tested(t)->ops->notify(tested(t), to, tag, data, bytes);
}

static bool try_receive(gw_transport *t, gw_message *m)
{
    return tested(t)->ops->try_receive(tested(t), m);
}

static bool has_unreceived(gw_transport *t)
{
    return tested(t)->ops->has_unreceived(tested(t));
}

static gw_status split(gw_transport *t, const int *ranks, int count, gw_transport **part)
{
    return tested(t)->ops->split(tested(t), ranks, count, part);
}

/* Freeing waits for the whole GPU, and so for NCCL's kernels. It is left until all are done. */
static void close_rig(gw_transport *t, bool drained)
{
    rig *r = (rig *)t;

    meet(MPI_COMM_WORLD);
    assert_ok(gw_cuda.finish(r->device->ordinal, r->early));
    for (size_t i = 0; i < r->messages.count; i++) {
        copy_on_gpu *c = r->messages.at[i];
        if (c->memory == APPLICATIONS || c->memory == MANAGED)
            gw_cuda.release(r->device->ordinal, c->message.data);
        else if (c->memory != HOST)
            gw_allocator_return(&r->device->allocator, c->message.data);
        gw_allocator_return(&r->device->allocator, c->pinned);
        free(c);
    }
    gw_cuda.close_stream(r->device->ordinal, r->early);
    if (!drained)
        gw_comm_fail(r->comm, gw_fail(GW_ERR_STATE, "the case has left strays"));
    assert_ok(gw_engine_destroy(r->engine));
    free(r->messages.at);
    free(r);
}

rig *rig_open(const char *options, memory_kind memory)
{
    static gw_transport_ops ops = {NULL,           connect_ranks,  NULL,     start,
                                   test,           cancel,         notify,   try_receive,
                                   has_unreceived, .split = split, close_rig};
    rig *r = malloc(sizeof *r);
    gw_engine *engine = world_engine(options);

    assert_non_null(r);
    assert_non_null(engine->comm->links);
    *r = (rig){.engine = engine,
               engine->comm,
               .tested = (gw_device_transport *)engine->comm->transport,
               memory,
               .random = rng_seeded((uint32_t)world_rank)};
    ops.check = r->tested->ops.check;
    r->base = (gw_transport){&ops, world_rank, world_size, r->tested->base.last_tag};
    assert_ok(gw_device_get(own_gpu(), &r->device));
    assert_ok(gw_cuda.open_stream(own_gpu(), &r->early));
    gw_cuda_set_stream(r->early);
    assert_ok(gw_agree_on_links(r->comm, GW_OK, r->device, r->comm->timeout, &(bool){false}));
    gw_cuda_set_stream(NULL);
    return r;
}

bool rig_keep_only(const rig *r, gw_gpu_transport way)
{
    for (int peer = 0; peer < world_size; peer++)
        r->tested->ways[peer] &= GW_WAY(way) | GW_WAY(GW_GPU_TRANSPORT_STAGING);
    meet(MPI_COMM_WORLD);
    return gw_best_way(r->tested->ways[(world_rank + world_size - 1) % world_size]) == way;
}

static void ignore(gw_message *message, gw_status status, void *context)
{
    (void)message, (void)status, (void)context;
}

bool rig_pass_around(rig *r, gw_status *status)
{
    static int turn;
    const int previous = (world_rank + world_size - 1) % world_size;
    int out = 100 * ++turn + world_rank;
    int in = -1;
    gw_message m[] = {{true, (world_rank + 1) % world_size, PAYLOAD_TAG, &out, sizeof out},
                      {false, previous, PAYLOAD_TAG, &in, sizeof in}};

    assert_ok(start(&r->base, &m[0]));
    assert_ok(start(&r->base, &m[1]));
    for (*status = GW_OK; *status == GW_OK && r->base.started.count > 0; sched_yield())
        *status = test(&r->base, ignore, NULL);
    if (*status != GW_OK)
        cancel(&r->base, ignore, NULL);
    return in == 100 * turn + previous;
}
