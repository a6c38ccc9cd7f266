/* Pools the squares that a plan's audit nodes leave, for named plans and syncs alike. */
#include "base/float_mode.h"
#include "codelets/reduce/values.h"
#include "collectives/invocation.h"
#include "sync/sync.h"

#include <gradweave/audit.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    SUMS = sizeof(gw_squares) / sizeof(double)
};

/* One tensor of a plan. */
typedef struct subject {
    gw_plan *plan;
    const gw_collective_buffers *buffers;
    gw_reduction op;
    size_t tensor; /* its number in its bucket */
    size_t first, count;
} subject;

static void add_share(const subject *s, gw_buffer squares, double divisor, gw_squares *sums)
{
    const gw_program_buffer *in = &s->plan->program.buffers.at[s->buffers->in.id - 1];
    const size_t first_tile = gw_count_up_to(in->starts + 1, in->tiles, s->first);
    const size_t last_tile = gw_count_up_to(in->starts + 1, in->tiles, s->first + s->count - 1);
    gw_segment walk =
        gw_segment_walk(s->plan, squares, 0, gw_squares_place(first_tile, s->tensor) * SUMS,
                        (last_tile - first_tile + 1) * SUMS);

    while (gw_segment_next(&walk))
        for (size_t i = 0; i < walk.count; i += SUMS)
            gw_values_add(GW_F64, SUMS, sums, (double *)walk.data + i, 1 / (divisor * divisor));
}

static gw_status pool(gw_engine *engine, const subject *s, gw_audit *audit)
{
    const gw_collective sum = {GW_ALLREDUCE, GW_F64, SUMS};
    gw_squares sums = {0};

    if (s->count == 0 || !s->buffers->coded) {
        *audit = (gw_audit){0};
        return GW_OK;
    }
    GW_TRY(gw_cells_borrow(s->plan));
    const fenv_t callers = gw_float_mode_enter();
    add_share(s, s->buffers->value_squares, s->op == GW_REDUCE_MEAN ? engine->comm->size : 1,
              &sums);
    add_share(s, s->buffers->total_squares, 1, &sums);
    gw_cells_give_back(s->plan, GW_OK, false);

    /* After a timeout the transport may still hold the buffer, so it must outlive this call. */
    gw_squares *shared = malloc(sizeof *shared);
    gw_status status = gw_invocation_run((gw_invocation){
        engine, sum, .in = shared != NULL ? memcpy(shared, &sums, sizeof sums) : NULL,
        .out = shared, .internal = true});
    if (status == GW_OK && shared != NULL) {
        const bool has_residual = s->buffers->value_residual.id != 0;
        *audit = (gw_audit){.error = shared->coded == 0 ? 0 : sqrt(shared->lost / shared->coded),
                            .residual = has_residual ? sqrt(shared->lost / (double)s->count) : 0,
                            .input = sqrt(shared->in / (double)s->count)};
    }
    gw_float_mode_leave(&callers);
    gw_comm_dispose(engine->comm, shared);
    return status;
}

static gw_status check_request(const gw_signature *signature, const char *missing, bool audited,
                               const gw_audit *audit)
{
    if (missing != NULL || audit == NULL)
        return gw_signature_blame(
            signature, gw_fail(GW_ERR_ARGUMENT, "%s", missing != NULL ? missing : "audit is NULL"));
    return audited ? GW_OK
                   : gw_signature_blame(
                         signature, gw_fail(GW_ERR_STATE, "the tensor lacks the option audit=on"));
}

gw_status gw_audit_get(gw_engine *engine, const char *name, gw_audit *audit)
{
    GW_TRY(gw_engine_check(engine));

    const gw_named *named = name != NULL ? gw_registry_find(&engine->named, name) : NULL;
    const gw_signature signature = gw_signature_make(__func__, name);

    gw_status status = check_request(&signature, named == NULL ? "the name has no plan" : NULL,
                                     named != NULL && named->buffers.audited, audit);
    if (status == GW_OK)
        status = gw_named_check_idle(named);
    status = gw_negotiate(engine->comm, status, &signature, engine->comm->timeout, NULL);
    if (status != GW_OK || named == NULL)
        return status;
    const subject s = {named->plan, &named->buffers, named->op, .count = named->spelled.count};
    return pool(engine, &s, audit);
}

gw_status gw_sync_audit_get(gw_sync *sync, const char *name, gw_audit *audit)
{
    GW_TRY(gw_sync_check(sync));

    const gw_tensor *tensor = name != NULL ? gw_sync_find(sync, name) : NULL;
    const gw_bucket *bucket = tensor != NULL ? &sync->buckets.at[tensor->bucket] : NULL;
    const gw_signature signature = gw_sync_signature(sync, __func__, name);

    gw_status status =
        check_request(&signature, tensor == NULL ? "the sync has no such tensor" : NULL,
                      bucket != NULL && bucket->buffers.audited, audit);
    status = gw_sync_settle(sync, status, &signature);
    if (status != GW_OK || bucket == NULL)
        return status;
    const size_t number = gw_count_up_to(bucket->ends.at, bucket->ends.count, tensor->first);
    const subject s = {bucket->plan, &bucket->buffers, bucket->options.op,
                       number,       tensor->first,    tensor->count};
    return pool(sync->engine, &s, audit);
}
