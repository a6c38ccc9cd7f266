#include "python/native/ddp.h"

#include "base/dtype.h"
#include "sync/sync.h"
#include "transport/mpi/mpi_transport.h"

int gw_py_mpi_world_rank(void)
{
    int rank = 0;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

gw_status gw_py_engine_create_among(const int *ranks, int count, gw_engine **engine)
{
    MPI_Group world, members;
    MPI_Comm mpi = MPI_COMM_NULL;

    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, count, ranks, &members);
    gw_status status = gw_mpi_status(MPI_Comm_create_group(MPI_COMM_WORLD, members, 0, &mpi),
                                     "MPI_Comm_create_group");
    if (status == GW_OK) {
        status = gw_engine_create(mpi, NULL, engine);
        MPI_Comm_free(&mpi);
    }
    MPI_Group_free(&members);
    MPI_Group_free(&world);
    return status;
}

gw_py_traits gw_py_read_options(const gw_engine *engine, const char *options)
{
    gw_options o = engine->defaults;

    (void)gw_options_parse(&o, options, GW_SCOPE_SYNC);
    return (gw_py_traits){.exact = o.codec == GW_CODEC_NONE && o.momentum == 0 &&
                                   o.staleness == 0 && o.nonfinite != GW_NONFINITE_SKIP,
                          .averages = o.op == GW_REDUCE_MEAN,
                          .bounded = o.lag == GW_LAG_BOUNDED && o.staleness > 0,
                          .skips = o.nonfinite == GW_NONFINITE_SKIP,
                          .has_timeout = gw_options_given(&o, "timeout"),
                          .timeout = o.timeout,
                          .staleness = o.staleness};
}

void gw_py_sync_prepare(gw_sync *sync, const char *const *wrappers)
{
    sync->movable = true;
    sync->wrappers = wrappers;
}

static gw_status move(gw_sync *sync, gw_tensor *tensor, char *data)
{
    gw_bucket *bucket = &sync->buckets.at[tensor->bucket];

    if (tensor->data == data || tensor->count == 0)
        return GW_OK;
    tensor->data = data;
    if (bucket->staged)
        return GW_OK;
    bucket->data = data;
    const gw_status status = gw_plan_bind(bucket->plan, bucket->buffers.out, data);
    return status == GW_OK ? gw_cells_rebind(bucket->plan) : status;
}

gw_status gw_py_sync_move(gw_sync *sync, const int *indices, size_t count, char *data)
{
    gw_status status = gw_sync_check(sync);

    for (size_t i = 0, offset = 0; status == GW_OK && i < count; i++) {
        gw_tensor *tensor = &sync->tensors.at[indices[i]];
        status = move(sync, tensor, data + offset);
        offset += tensor->count * gw_dtype_size(tensor->type);
    }
    return status;
}

void gw_py_sync_set_timeout(gw_sync *sync, double seconds)
{
    sync->options.timeout = seconds;
    for (size_t i = 0; i < sync->buckets.count; i++)
        sync->buckets.at[i].plan->timeout = seconds;
}

gw_status gw_py_sync_follow_scale(gw_sync *sync, double scale)
{
    if (!sync->scale_known)
        sync->loss_scale = scale;
    sync->scale_known = true;
    return gw_sync_set_loss_scale(sync, scale);
}

double gw_py_sync_loss_scale(const gw_sync *sync)
{
    return sync->loss_scale;
}

bool gw_py_sync_is_personal(const gw_sync *sync)
{
    for (size_t i = 0; i < sync->buckets.count; i++) {
        const gw_collective_buffers *b = &sync->buckets.at[i].buffers;
        if (b->value_residual.id != 0 || b->total_residual.id != 0 || b->momentum.id != 0)
            return true;
    }
    return false;
}

bool gw_py_sync_has_carry(const gw_sync *sync)
{
    for (size_t i = 0; i < sync->tensors.count; i++)
        if (sync->tensors.at[i].carry != NULL)
            return true;
    return false;
}

gw_status gw_py_sync_most_begun(gw_sync *sync, uint64_t *steps)
{
    GW_TRY(gw_sync_check(sync));

    gw_signature signature = gw_signature_make("Hook.close", NULL);
    gw_signature_add_number(&signature, "the sync's number", sync->number);
    /* A peer that waits for a step which this rank will not complete must hear of it. */
    signature.next_step = gw_sync_signature(sync, "", NULL).next_step;
    *steps = sync->begun;
    return gw_negotiate(sync->comm, GW_OK, &signature, sync->options.timeout, steps);
}
