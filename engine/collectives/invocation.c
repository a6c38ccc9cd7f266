#include "collectives/invocation.h"

#include "base/dtype.h"
#include "base/hash.h"
#include "runtime/cuda/links.h"
#include "runtime/range_kernels.h"
#include "runtime/trace/trace.h"
#include "runtime/tuning.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    UNNAMED_PLANS_KEPT = 32,
    COUNTS_SHOWN = 8
};

/* Arguments */

/* Of the ranks' parts, which have `each` values if `counts` is NULL. */
static gw_status add_up(const size_t *counts, size_t each, int ranks, size_t *sum)
{
    *sum = 0;
    for (int rank = 0; rank < ranks; rank++)
        if (__builtin_add_overflow(*sum, counts != NULL ? counts[rank] : each, sum))
            return gw_fail(GW_ERR_ARGUMENT, "the counts are too large for any buffer");
    return GW_OK;
}

/* Turns this rank's count into the whole tensor's. */
static gw_status add_up_parts(gw_collective *c, const gw_comm *comm)
{
    const size_t own = c->count;

    if (c->counts != NULL && c->counts[comm->rank] != own)
        return gw_fail(GW_ERR_ARGUMENT, "count is %zu, but counts[%d] is %zu", own, comm->rank,
                       c->counts[comm->rank]);
    if (c->counts != NULL &&
        memcmp(c->counts, c->counts + 1, ((size_t)comm->size - 1) * sizeof own) == 0)
        c->counts = NULL;
    return add_up(c->counts, own, comm->size, &c->count);
}

/* The values of the tensor that this rank's input or output holds. */
static gw_range range_of(const gw_collective *c, const gw_comm *comm, gw_holding holding)
{
    gw_range range = {0, holding == GW_ROOTS && comm->rank != c->root ? 0 : c->count};

    if (holding == GW_OWN_PART) {
        range.count = gw_collective_slice(c, comm->size, comm->rank);
        add_up(c->counts, range.count, comm->rank, &range.first);
    }
    return range;
}

static gw_status check_pointer(const char *name, const void *pointer, size_t count, gw_dtype type,
                               gw_residence *residence)
{
    if (count > 0 && pointer == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", name);
    /* Open MPI's value, and MPICH's. */
    if (count > 0 && ((intptr_t)pointer == 1 || (intptr_t)pointer == -1))
        return gw_fail(GW_ERR_ARGUMENT, "%s is MPI_IN_PLACE; pass the address itself", name);
    if (count > 0 && (uintptr_t)pointer % gw_dtype_size(type) != 0)
        return gw_fail(GW_ERR_ARGUMENT, "%s is not aligned for %s", name, gw_dtype_name(type));
    return count > 0 ? gw_residence_add(residence, name, pointer) : GW_OK;
}

static gw_status check_buffers(const gw_invocation *call, gw_residence *residence)
{
    const gw_collective *c = &call->c;
    const gw_comm *comm = call->engine->comm;
    const bool has_one = c->kind == GW_BROADCAST;
    const gw_range in = range_of(c, comm, GW_KINDS[c->kind].in);
    gw_range out = range_of(c, comm, GW_KINDS[c->kind].out);

    if (c->received != NULL) {
        GW_TRY(add_up(c->received, 0, comm->size, &out.count));
        GW_TRY(gw_dtype_check(c->type, out.count));
    }
    GW_TRY(check_pointer(has_one ? "data" : "in", call->in, in.count, c->type, residence));
    GW_TRY(check_pointer(has_one ? "data" : "out", call->out, out.count, c->type, residence));

    const size_t size = gw_dtype_size(c->type);
    const uintptr_t from = (uintptr_t)call->in;
    const uintptr_t to = (uintptr_t)call->out;
    if (in.count > 0 && out.count > 0 && from - in.first * size != to - out.first * size &&
        from < to + out.count * size && to < from + in.count * size)
        return gw_fail(GW_ERR_ARGUMENT, "in and out overlap without being %s",
                       gw_collective_has(c, GW_OWN_PART) ? "a tensor and this rank's part of it"
                                                         : "the same");
    return GW_OK;
}

/* Signatures */

static void describe_counts(const gw_collective *c, int ranks, gw_text *lines)
{
    gw_text_add(lines, "counts=");
    for (int rank = 0; rank < GW_MIN(ranks, COUNTS_SHOWN); rank++)
        gw_text_add(lines, "%s%zu", rank > 0 ? " " : "", gw_collective_slice(c, ranks, rank));
    if (ranks > COUNTS_SHOWN && c->counts != NULL)
        gw_text_add(lines, " ... (hash %016" PRIx64 ")",
                    gw_hash(0, c->counts, (size_t)ranks * sizeof *c->counts));
    gw_text_add(lines, "\n");
}

static void describe(const gw_collective *c, int ranks, gw_text *lines)
{
    if (c->received != NULL) {
        gw_text_add(lines, "counts=lists of its own\ntype=%s\n", gw_dtype_name(c->type));
        return;
    }
    if (gw_collective_has_slices(c))
        describe_counts(c, ranks, lines);
    gw_text_add(lines, "count=%zu\ntype=%s\nroot=%d\n%s", c->count, gw_dtype_name(c->type), c->root,
                c->in_place ? "working in place=yes\n" : "");
}

static gw_status read_afresh(gw_invocation *call, gw_reading *reading)
{
    gw_collective *c = &call->c;
    const gw_comm *comm = call->engine->comm;
    const gw_scope scope = gw_collective_reduces(c) ? GW_SCOPE_ALLREDUCE : GW_SCOPE_MOVE;
    gw_text lines = {0};

    reading->fresh = gw_signature_make(GW_KINDS[c->kind].call, call->name);
    reading->signature = &reading->fresh;
    GW_TRY(gw_options_parse(&reading->options, call->text, scope));
    if (gw_collective_reduces(c) && call->name == NULL && !call->internal)
        return gw_fail(GW_ERR_ARGUMENT, "name is NULL");
    if (gw_collective_has_slices(c))
        GW_TRY(add_up_parts(c, comm));
    GW_TRY(gw_collective_check(c, comm->size, &reading->options));

    describe(c, comm->size, &lines);
    gw_options_describe(&reading->options, scope, &lines);
    gw_codec_describe(&reading->options, &lines);
    gw_signature_add(&reading->fresh, lines.chars);

    if (call->name == NULL) {
        snprintf(reading->key, sizeof reading->key, "%" PRIx64, reading->fresh.hash);
        reading->named = gw_registry_find(&call->engine->unnamed, reading->key);
    }
    if (reading->named == NULL || reading->named->signature.hash == reading->fresh.hash)
        return GW_OK;
    const gw_difference d = gw_signature_compare(&reading->named->signature, &reading->fresh);
    return gw_fail(GW_ERR_MISMATCH, "its plan has %s=%s, not %s; gw_forget() frees the name",
                   d.key.chars, d.first.chars, d.second.chars);
}

static bool is_repeat(const gw_invocation *call, const gw_named *named)
{
    const gw_collective *c = &call->c;
    return named != NULL && !gw_collective_has_slices(c) && named->kind == c->kind &&
           named->root == c->root && named->tensor.count == c->count &&
           named->tensor.type == c->type && named->options != NULL &&
           strcmp(named->options, call->text) == 0;
}

static gw_status check_no_request(const gw_named *named)
{
    if (named != NULL && named->request != NULL)
        return gw_fail(GW_ERR_STATE, "the name's last request has not been completed");
    return GW_OK;
}

gw_status gw_named_check_idle(const gw_named *named)
{
    gw_submissions_await(named);
    return check_no_request(named);
}

static gw_status read_call(gw_invocation *call, gw_reading *reading)
{
    gw_residence residence = {0};

    if (is_repeat(call, reading->named)) {
        reading->signature = &reading->named->signature;
        reading->options.timeout = reading->named->plan->timeout;
    } else {
        GW_TRY(read_afresh(call, reading));
    }
    GW_TRY(call->status);
    if (!call->unbound)
        GW_TRY(check_buffers(call, &residence));
    GW_TRY((call->unbound ? check_no_request : gw_named_check_idle)(reading->named));
    reading->device = residence.device;
    GW_TRY(gw_device_check_stream(reading->device));
    if (reading->named == NULL || call->c.received != NULL)
        return GW_OK;
    return gw_cells_move(reading->named->plan, reading->device);
}

gw_status gw_invocation_read(gw_invocation *call, gw_reading *reading)
{
    if (call->text == NULL)
        call->text = "";
    reading->options = call->engine->defaults;
    reading->named = call->name != NULL ? gw_registry_find(&call->engine->named, call->name) : NULL;
    reading->device = NULL;

    const gw_status status = read_call(call, reading);
    return gw_signature_blame(reading->signature, status);
}

/* Plans */

/* On a GPU, a plan for calls in place serves the others too, so no later one need wait for one. */
static void foresee_in_place(gw_graph *graph, const gw_invocation *call,
                             const gw_collective_buffers *buffers)
{
    const gw_collective *c = &call->c;
    const gw_comm *comm = call->engine->comm;
    const gw_kind kind = GW_KINDS[c->kind];
    const gw_range in = range_of(c, comm, kind.in);
    const gw_range out = range_of(c, comm, kind.out);
    char *tensor = kind.in == GW_OWN_PART ? call->out : (char *)call->in;

    if (in.count == 0 || out.count == 0 || (c->kind == GW_ALLTOALL && !c->in_place))
        return;
    graph->buffers.at[gw_input_of(buffers, comm->rank).id - 1].address =
        tensor + in.first * gw_dtype_size(c->type);
    graph->buffers.at[gw_output_of(buffers, comm->rank).id - 1].address =
        tensor + out.first * gw_dtype_size(c->type);
}

/* Collective. `status` is this rank's so far, and `state` is as for gw_plan_open(). */
static gw_status open_plan(const gw_invocation *call, const gw_reading *reading, gw_status status,
                           gw_state *state, gw_collective_buffers *buffers, gw_plan **plan)
{
    gw_comm *comm = call->engine->comm;
    gw_collective c = call->c;
    gw_graph *graph = NULL;

    if (status == GW_OK)
        status = gw_graph_create_for(comm->size, comm->rank, &graph);
    if (status == GW_OK && c.type == GW_F16)
        c.range = gw_range_kernels_declare(graph, comm);
    if (status == GW_OK)
        status = gw_build_collective(graph, comm->topology, &c, &reading->options, buffers);
    if (status == GW_OK)
        foresee_in_place(graph, call, buffers);
    status = gw_plan_open(comm, status, graph, gw_signature_title(reading->signature).chars,
                          &reading->options, reading->device, state, plan);
    gw_graph_destroy(graph);
    return status;
}

static void bind_plan(const gw_invocation *call, gw_plan *plan,
                      const gw_collective_buffers *buffers)
{
    gw_plan_bind(plan, gw_input_of(buffers, plan->comm->rank), (void *)call->in);
    gw_plan_bind(plan, gw_output_of(buffers, plan->comm->rank), call->out);
    gw_plan_follow_caller(plan);
}

/* Collective, once the ranks know that one of them is on a GPU. */
static gw_status tune_for_gpus(const gw_invocation *call, gw_reading *reading)
{
    gw_comm *comm = call->engine->comm;
    bool linked = false;

    GW_TRY(gw_agree_on_links(comm, GW_OK, reading->device, reading->options.timeout, &linked));
    gw_tune_for_gpus(&reading->options, &call->c, comm->size, linked);
    return GW_OK;
}

static gw_status make_plan(const gw_invocation *call, gw_reading *reading)
{
    gw_engine *engine = call->engine;
    gw_comm *comm = engine->comm;
    gw_registry *registry = call->name != NULL ? &engine->named : &engine->unnamed;
    const char *key = call->name != NULL ? call->name : reading->key;

    if (call->name == NULL && registry->count == UNNAMED_PLANS_KEPT)
        gw_registry_remove_oldest(registry);
    gw_named *named = gw_registry_add(registry, comm, key);
    if (named == NULL) {
        /* The peers are opening their plans, and hear of it there. */
        gw_plan_open(comm, gw_fail_memory("a name"), NULL, "", &reading->options, NULL, NULL, NULL);
        return GW_ERR_MEMORY;
    }

    named->signature = *reading->signature;
    named->tensor.type = call->c.type;
    named->tensor.count = call->c.count;
    named->tensor.options = reading->options;
    named->kind = call->c.kind;
    named->root = call->c.root;
    const gw_status status =
        open_plan(call, reading, GW_OK, &named->state.base, &named->buffers, &named->plan);
    if (status != GW_OK) {
        gw_registry_remove(registry, key);
        return status;
    }
    gw_codec_state_lay_out(&named->state, named->plan, &named->buffers);
    /* An unnamed plan may be made again and again, and must not repeat its random numbers. */
    if (call->name == NULL)
        named->state.base.steps = engine->calls;
    gw_trace_label(named->plan, call->name);
    reading->named = named;
    return GW_OK;
}

static gw_status agree_on_hint(const gw_invocation *call, gw_reading *reading)
{
    bool same = true;

    if (reading->options.codec != GW_CODEC_NONE)
        GW_TRY(gw_negotiate_sameness(call->engine->comm, reading->signature,
                                     reading->options.timeout,
                                     gw_options_columns(&reading->options), &same));
    if (!same)
        reading->options.shape = (gw_tensor_shape){0};
    return GW_OK;
}

gw_status gw_invocation_agree(const gw_invocation *call, gw_reading *reading, gw_status status)
{
    gw_comm *comm = call->engine->comm;
    uint64_t any_gpu = reading->device != NULL;
    const bool replays = status == GW_OK && reading->named != NULL;

    if (replays)
        gw_invocation_bind(call, reading);
    /* A trace shows each message by itself. */
    if (replays && !any_gpu && !gw_is_traced(comm))
        gw_plan_attach_sends(reading->named->plan);
    GW_TRY(gw_negotiate(comm, status, reading->signature, reading->options.timeout, &any_gpu));
    if (!replays && any_gpu)
        GW_TRY(tune_for_gpus(call, reading));
    if (!replays) {
        GW_TRY(agree_on_hint(call, reading));
        GW_TRY(make_plan(call, reading));
        gw_invocation_bind(call, reading);
    }
    reading->named->plan->negotiation = replays && !any_gpu ? gw_negotiation_last(comm) : NULL;
    reading->named->last_use = call->engine->calls++;
    return GW_OK;
}

void gw_invocation_bind(const gw_invocation *call, const gw_reading *reading)
{
    gw_named *named = reading->named;

    if (reading->signature == &reading->fresh) {
        free(named->options);
        named->options = strdup(call->text); /* Without it, the next call is only parsed again. */
        named->plan->timeout = reading->options.timeout;
    }
    if (!call->unbound)
        bind_plan(call, named->plan, &named->buffers);
}

gw_status gw_invocation_run(gw_invocation call)
{
    gw_reading reading;

    GW_TRY(gw_engine_check(call.engine));
    GW_TRY(gw_invocation_agree(&call, &reading, gw_invocation_read(&call, &reading)));
    if (call.raw_bytes != NULL)
        *call.raw_bytes += reading.named->buffers.raw_bytes_sent;
    return gw_plan_run(reading.named->plan);
}

gw_status gw_invocation_run_once(const gw_invocation *call, gw_reading *reading, gw_status status,
                                 bool any_gpu)
{
    gw_collective_buffers buffers = {0};
    gw_plan *plan = NULL;
    gw_error error = {0};

    gw_error_keep(&error, status);
    if (any_gpu)
        GW_TRY(tune_for_gpus(call, reading));
    GW_TRY(open_plan(call, reading, gw_error_raise(&error), NULL, &buffers, &plan));
    bind_plan(call, plan, &buffers);
    status = gw_plan_run(plan);
    gw_plan_free(plan);
    return status;
}

static gw_invocation sum_of(gw_engine *engine, gw_dtype type, size_t count, void *values)
{
    return (gw_invocation){
        engine, {GW_ALLREDUCE, type, count}, .in = values, .out = values, .internal = true};
}

gw_status gw_engine_sum(gw_engine *engine, gw_dtype type, size_t count, void *values)
{
    GW_TRY(gw_memory_outcome(engine->comm));
    return gw_invocation_run(sum_of(engine, type, count, values));
}

gw_status gw_engine_sum_in_pieces(gw_engine *engine, gw_dtype type, size_t count, void *values,
                                  uint64_t *sent)
{
    const size_t piece = 1 << 18;

    GW_TRY(gw_memory_outcome(engine->comm));
    for (size_t done = 0; done < count; done += piece) {
        gw_invocation call = sum_of(engine, type, GW_MIN(count - done, piece),
                                    (char *)values + done * gw_dtype_size(type));
        call.raw_bytes = sent;
        GW_TRY(gw_invocation_run(call));
    }
    return GW_OK;
}
