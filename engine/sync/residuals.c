/* The calls on one tensor's residual and audit, for a name and for a sync alike. */
#include "base/dtype.h"
#include "base/float_mode.h"
#include "base/hash.h"
#include "collectives/invocation.h"
#include "sync/sync.h"

#include <gradweave/audit.h>
#include <gradweave/residuals.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A collective call on one tensor. */
typedef struct tensor_call {
    gw_status status;  /* this rank's so far */
    gw_engine *engine; /* NULL if the call has failed in a way that is not negotiated */
    gw_sync *sync;     /* NULL for a name of the engine's */
    gw_tensor *tensor;
    gw_signature signature;
} tensor_call;

static tensor_call on_name(gw_engine *engine, const char *call, const char *name)
{
    const gw_status status = gw_engine_check(engine);
    if (status != GW_OK)
        return (tensor_call){status};

    gw_named *named = name != NULL ? gw_registry_find(&engine->named, name) : NULL;
    tensor_call c = {gw_named_check_idle(named), engine, NULL,
                     named != NULL ? &named->tensor : NULL, gw_signature_make(call, name)};
    if (named == NULL)
        c.status = gw_fail(GW_ERR_ARGUMENT, name != NULL ? "the name has no plan" : "name is NULL");
    return c;
}

static tensor_call in_sync(gw_sync *sync, const char *call, const char *name)
{
    const gw_status status = gw_sync_check(sync);
    if (status != GW_OK)
        return (tensor_call){status};

    tensor_call c = {GW_OK, sync->engine, sync, name != NULL ? gw_sync_find(sync, name) : NULL,
                     gw_sync_signature(sync, call, name)};
    if (c.tensor == NULL)
        c.status =
            gw_fail(GW_ERR_ARGUMENT, name != NULL ? "the sync has no such tensor" : "name is NULL");
    return c;
}

/* If this succeeds, all ranks have the tensor, and may touch its state. */
static gw_status agree(const tensor_call *c)
{
    if (c->engine == NULL)
        return c->status;
    const gw_status status = gw_signature_blame(&c->signature, c->status);
    gw_comm *comm = c->engine->comm;

    return c->sync != NULL ? gw_sync_settle(c->sync, status, &c->signature)
                           : gw_negotiate(comm, status, &c->signature, comm->timeout, NULL);
}

/* Residuals */

static gw_status check_values(const gw_tensor *tensor, const void *values, size_t count)
{
    if (gw_dtype_is_integer(tensor->type))
        return gw_fail(GW_ERR_STATE, "type %s travels exactly, and has no residual",
                       gw_dtype_name(tensor->type));
    if (count != tensor->count)
        return gw_fail(GW_ERR_ARGUMENT, "the tensor has %zu values, not %zu", tensor->count, count);
    if (count == 0)
        return GW_OK;
    if (values == NULL || (uintptr_t)values % gw_dtype_size(gw_dtype_working(tensor->type)) != 0)
        return gw_fail(GW_ERR_ARGUMENT, "values is %s", values == NULL ? "NULL" : "not aligned");
    return gw_device_refuse("values", values);
}

static gw_status get_residual(tensor_call c, void *values, size_t count)
{
    if (c.status == GW_OK)
        c.status = check_values(c.tensor, values, count);
    const gw_status status = agree(&c);
    if (status != GW_OK || c.tensor == NULL)
        return status;

    const fenv_t callers = gw_float_mode_enter();
    gw_tensor_get_residual(c.tensor, values);
    gw_float_mode_leave(&callers);
    return gw_engine_sum(c.engine, gw_dtype_working(c.tensor->type), count, values);
}

/* Without error feedback the values become a carry, which must be made before the negotiation. */
static gw_status prepare_to_set(tensor_call *c, const void *values, size_t count, void **carry)
{
    const gw_tensor *tensor = c->tensor;
    const gw_dtype type = gw_dtype_working(tensor->type);
    const gw_reduction op = tensor->options.op;
    const bool feedback = gw_tensor_keeps(tensor, GW_VALUE_RESIDUAL);

    GW_TRY(check_values(tensor, values, count));
    if (!gw_values_finite(type, count, values))
        return gw_fail(GW_ERR_ARGUMENT, "a residual cannot hold NaN or infinity");
    gw_signature_add_number(&c->signature, "the hash of the values",
                            gw_hash(0, values, gw_state_bytes(tensor)));
    if (gw_values_zero(type, count, values))
        return GW_OK;

    if (c->sync == NULL && !feedback)
        return gw_fail(GW_ERR_STATE, "the plan has no place for the values");
    if (op == GW_REDUCE_MAX || op == GW_REDUCE_MIN)
        return gw_fail(GW_ERR_STATE, "op=%s has no residual", gw_options_choice("op", (int)op));
    if (feedback)
        return GW_OK;
    *carry = malloc(gw_state_bytes(tensor));
    if (*carry == NULL)
        return gw_fail_memory("a residual");
    memcpy(*carry, values, gw_state_bytes(tensor));
    return GW_OK;
}

/* Takes `carry`. Either array is NULL for zeros. */
static gw_status replace_residual(tensor_call c, const void *values, void *carry)
{
    const gw_status status = agree(&c);
    if (status != GW_OK) {
        free(carry);
        return status;
    }

    const fenv_t callers = gw_float_mode_enter();
    gw_tensor_set_residual(c.tensor, values);
    gw_tensor_set_carry(c.tensor, carry);
    gw_float_mode_leave(&callers);
    return gw_memory_outcome(c.engine->comm);
}

static gw_status set_residual(tensor_call c, const void *values, size_t count)
{
    void *carry = NULL;

    if (c.status == GW_OK)
        c.status = prepare_to_set(&c, values, count, &carry);
    return replace_residual(c, values, carry);
}

/* Audits */

static gw_status get_audit(tensor_call c, gw_audit *audit)
{
    const gw_tensor *tensor = c.tensor;

    if (c.status == GW_OK && audit == NULL)
        c.status = gw_fail(GW_ERR_ARGUMENT, "audit is NULL");
    if (c.status == GW_OK && !tensor->options.audit)
        c.status = gw_fail(GW_ERR_STATE, "the tensor lacks the option audit=on");
    gw_status status = agree(&c);
    if (status != GW_OK || tensor == NULL || audit == NULL)
        return status;
    if (tensor->count == 0 || tensor->state->squares[0].starts == NULL) {
        *audit = (gw_audit){0};
        return GW_OK;
    }

    /* After a timeout the transport may still hold the buffer, so it must outlive this call. */
    gw_squares *sums = calloc(1, sizeof *sums);
    const fenv_t callers = gw_float_mode_enter();
    if (sums != NULL)
        gw_tensor_add_squares(tensor, sums);
    status = gw_engine_sum(c.engine, GW_F64, sizeof *sums / sizeof(double), sums);
    if (status == GW_OK && sums != NULL) {
        const bool feedback = gw_tensor_keeps(tensor, GW_VALUE_RESIDUAL);
        *audit = (gw_audit){.error = sums->coded == 0 ? 0 : sqrt(sums->lost / sums->coded),
                            .residual = feedback ? sqrt(sums->lost / (double)tensor->count) : 0,
                            .input = sqrt(sums->in / (double)tensor->count)};
    }
    gw_float_mode_leave(&callers);
    gw_comm_dispose(c.engine->comm, sums);
    return status;
}

/* The public calls */

gw_status gw_residual_get(gw_engine *engine, const char *name, void *values, size_t count)
{
    return get_residual(on_name(engine, __func__, name), values, count);
}

gw_status gw_residual_set(gw_engine *engine, const char *name, const void *values, size_t count)
{
    return set_residual(on_name(engine, __func__, name), values, count);
}

gw_status gw_residual_reset(gw_engine *engine, const char *name)
{
    return replace_residual(on_name(engine, __func__, name), NULL, NULL);
}

gw_status gw_audit_get(gw_engine *engine, const char *name, gw_audit *audit)
{
    return get_audit(on_name(engine, __func__, name), audit);
}

gw_status gw_sync_residual_get(gw_sync *sync, const char *name, void *values, size_t count)
{
    return get_residual(in_sync(sync, __func__, name), values, count);
}

gw_status gw_sync_residual_set(gw_sync *sync, const char *name, const void *values, size_t count)
{
    return set_residual(in_sync(sync, __func__, name), values, count);
}

gw_status gw_sync_residual_reset(gw_sync *sync, const char *name)
{
    return replace_residual(in_sync(sync, __func__, name), NULL, NULL);
}

gw_status gw_sync_audit_get(gw_sync *sync, const char *name, gw_audit *audit)
{
    return get_audit(in_sync(sync, __func__, name), audit);
}
