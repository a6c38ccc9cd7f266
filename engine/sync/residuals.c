/* Reading, setting and rescaling residuals, of named plans and of syncs alike. */
#include "base/dtype.h"
#include "base/float_mode.h"
#include "base/hash.h"
#include "codelets/reduce/values.h"
#include "collectives/invocation.h"
#include "sync/sync.h"

#include <gradweave/residuals.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum action {
    GET,
    SET,
    RESET
} action;

/* A call on the residual of one tensor. */
typedef struct residual_call {
    action action;
    const char *call, *name;
    void *values;
    size_t count;
} residual_call;

/* Checks the caller's array, and adds to the signature what ranks must agree on. */
static gw_status check_values(const residual_call *a, const gw_codec_state *state,
                              gw_signature *signature)
{
    if (a->action == RESET)
        return GW_OK;
    if (a->count != state->count)
        return gw_fail(GW_ERR_ARGUMENT, "the tensor has %zu values, not %zu", state->count,
                       a->count);
    if (a->count == 0)
        return GW_OK;
    if (a->values == NULL || (uintptr_t)a->values % gw_dtype_size(state->type) != 0)
        return gw_fail(GW_ERR_ARGUMENT, "values is %s", a->values == NULL ? "NULL" : "not aligned");
    const gw_status status = gw_device_refuse("values", a->values);
    if (status != GW_OK || a->action == GET)
        return status;
    if (!gw_values_finite(state->type, a->count, a->values))
        return gw_fail(GW_ERR_ARGUMENT, "a residual cannot hold NaN or infinity");
    gw_signature_add_number(signature, "the hash of the values",
                            gw_hash(0, a->values, a->count * gw_dtype_size(state->type)));
    return GW_OK;
}

static bool sets_something(const residual_call *a, const gw_codec_state *state)
{
    return a->action == SET && !gw_values_zero(state->type, a->count, a->values);
}

static gw_status perform(gw_engine *engine, gw_plan *plan, const residual_call *a,
                         const gw_codec_state *state)
{
    GW_TRY(gw_cells_borrow(plan));

    const fenv_t callers = gw_float_mode_enter();
    if (a->action == GET)
        gw_codec_state_share(state, a->values);
    else
        gw_codec_state_set(state, a->values);
    gw_float_mode_leave(&callers);
    gw_status status = gw_cells_give_back(plan, GW_OK, a->action != GET);
    if (status != GW_OK || a->action != GET)
        return status;

    const gw_collective sum = {GW_ALLREDUCE, state->type, state->count};
    return gw_invocation_run(
        (gw_invocation){engine, sum, .in = a->values, .out = a->values, .internal = true});
}

/* Named plans */

static gw_status check_named(const residual_call *a, const gw_named *named, gw_codec_state *state,
                             gw_signature *signature)
{
    if (named == NULL)
        return gw_fail(GW_ERR_ARGUMENT, a->name != NULL ? "the name has no plan" : "name is NULL");

    *state = gw_codec_state_make(named->plan, &named->buffers, named->op, named->spelled.type, 0,
                                 named->spelled.count);
    gw_status status = gw_named_check_idle(named);
    if (status == GW_OK)
        status = check_values(a, state, signature);
    /* In a reduce-scatter, the total that would hold them is never coded. */
    if (status == GW_OK && sets_something(a, state) &&
        (state->value.id == 0 || (state->total.id != 0 && named->spelled.kind != GW_ALLREDUCE)))
        status = gw_fail(GW_ERR_STATE, "the plan has no place for the values");
    return status;
}

static gw_status access_named(gw_engine *engine, residual_call a)
{
    GW_TRY(gw_engine_check(engine));

    const gw_named *named = a.name != NULL ? gw_registry_find(&engine->named, a.name) : NULL;
    gw_signature signature = gw_signature_make(a.call, a.name);
    gw_codec_state state = {0};

    gw_status status = gw_signature_blame(&signature, check_named(&a, named, &state, &signature));
    status = gw_negotiate(engine->comm, status, &signature, engine->comm->timeout, NULL);
    return status == GW_OK && named != NULL ? perform(engine, named->plan, &a, &state) : status;
}

gw_status gw_residual_get(gw_engine *engine, const char *name, void *values, size_t count)
{
    return access_named(engine, (residual_call){GET, __func__, name, values, count});
}

gw_status gw_residual_set(gw_engine *engine, const char *name, const void *values, size_t count)
{
    return access_named(engine, (residual_call){SET, __func__, name, (void *)values, count});
}

gw_status gw_residual_reset(gw_engine *engine, const char *name)
{
    return access_named(engine, (residual_call){RESET, __func__, name});
}

/* Syncs */

/* Allocates the carry that the call leaves, if any, since nothing may fail after the negotiation.
 */
static gw_status check_tensor(const gw_sync *sync, const residual_call *a, const gw_tensor *tensor,
                              gw_signature *signature, void **carry)
{
    if (tensor == NULL)
        return gw_fail(GW_ERR_ARGUMENT,
                       a->name != NULL ? "the sync has no such tensor" : "name is NULL");

    const gw_codec_state state = gw_tensor_state(sync, tensor);
    const gw_status status = check_values(a, &state, signature);
    if (status != GW_OK || state.value.id != 0 || state.carry.id != 0 || !sets_something(a, &state))
        return status;
    const gw_reduction op = sync->buckets.at[tensor->bucket].options.op;
    if (op == GW_REDUCE_MAX || op == GW_REDUCE_MIN)
        return gw_fail(GW_ERR_STATE, "op=%s has no residual", gw_options_choice("op", (int)op));
    const size_t bytes = a->count * gw_dtype_size(state.type);
    *carry = malloc(bytes);
    if (*carry == NULL)
        return gw_fail_memory("a residual");
    memcpy(*carry, a->values, bytes);
    return GW_OK;
}

static gw_status access_tensor(gw_sync *sync, residual_call a)
{
    GW_TRY(gw_sync_check(sync));

    gw_tensor *tensor = a.name != NULL ? gw_sync_find(sync, a.name) : NULL;
    gw_signature signature = gw_sync_signature(sync, a.call, a.name);
    void *carry = NULL;

    gw_status status =
        gw_signature_blame(&signature, check_tensor(sync, &a, tensor, &signature, &carry));
    status = gw_sync_settle(sync, status, &signature);
    if (status != GW_OK || tensor == NULL) {
        free(carry);
        return status;
    }

    const gw_codec_state state = gw_tensor_state(sync, tensor);
    status = perform(sync->engine, sync->buckets.at[tensor->bucket].plan, &a, &state);
    if (a.action != GET) {
        free(tensor->carry);
        tensor->carry = carry;
    } else if (status == GW_OK && tensor->carry != NULL) {
        const fenv_t callers = gw_float_mode_enter();
        gw_values_add(state.type, tensor->count, a.values, tensor->carry, 1);
        gw_float_mode_leave(&callers);
    }
    return status;
}

gw_status gw_sync_residual_get(gw_sync *sync, const char *name, void *values, size_t count)
{
    return access_tensor(sync, (residual_call){GET, __func__, name, values, count});
}

gw_status gw_sync_residual_set(gw_sync *sync, const char *name, const void *values, size_t count)
{
    return access_tensor(sync, (residual_call){SET, __func__, name, (void *)values, count});
}

gw_status gw_sync_residual_reset(gw_sync *sync, const char *name)
{
    return access_tensor(sync, (residual_call){RESET, __func__, name});
}

static void rescale(const gw_sync *sync, const gw_tensor *tensor, double factor)
{
    const gw_codec_state state = gw_tensor_state(sync, tensor);

    gw_codec_state_scale(&state, factor);
    if (tensor->carry != NULL)
        gw_values_scale(state.type, tensor->count, tensor->carry, factor);
    /* Also those that this rank has delivered: a checkpoint may need them for another. */
    for (uint64_t step = sync->step - GW_MIN(sync->step, sync->options.staleness);
         step < sync->step; step++)
        for (gw_segment s = gw_tensor_walk(sync, tensor, step); gw_segment_next(&s);)
            gw_memory_scale(gw_plan_memory(state.plan), s.type, s.count, s.data, factor);
}

gw_status gw_sync_set_loss_scale(gw_sync *sync, double scale)
{
    gw_status status = gw_sync_check(sync);
    if (status != GW_OK)
        return status;
    if (scale == sync->loss_scale) {
        sync->scale_known = true;
        return GW_OK;
    }

    gw_signature signature = gw_sync_signature(sync, __func__, NULL);
    gw_text line = {0};
    gw_text_add(&line, "the scale=%.17g\n", scale);
    gw_signature_add(&signature, line.chars);
    if (!(scale >= 1e-30 && scale <= 1e30))
        status = gw_fail(GW_ERR_ARGUMENT, "a loss scale is a number from 1e-30 to 1e30");
    status = gw_sync_settle(sync, status, &signature);
    const double factor = sync->scale_known ? scale / sync->loss_scale : 1;
    if (status == GW_OK && factor > 1)
        status = gw_sync_let_results_grow(sync, factor);
    if (status != GW_OK)
        return status;

    const fenv_t callers = gw_float_mode_enter();
    for (size_t i = 0; i < sync->tensors.count; i++)
        rescale(sync, &sync->tensors.at[i], factor);
    gw_float_mode_leave(&callers);
    sync->loss_scale = scale;
    sync->scale_known = true;
    /* The next marks and deliveries go to another stream. */
    status = gw_sync_finish_on_gpu(sync);
    return status == GW_OK && sync->residence.device != NULL ? gw_sync_check(sync) : status;
}
