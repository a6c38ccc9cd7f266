/* A sync's commit: the ranks' agreement on its tensors, its plans, and the memory they take. */
#include "base/dtype.h"
#include "base/hash.h"
#include "codelets/codecs/codec.h"
#include "graphs/compile/fusion.h"
#include "runtime/cuda/gpu_plan.h"
#include "runtime/cuda/links.h"
#include "runtime/starpu/session.h"
#include "runtime/trace/trace.h"
#include "runtime/tuning.h"
#include "sync/sync.h"

#include <stdlib.h>

/* Every event of a trace repeats its bucket's names, so their list ends here. */
static const size_t LABEL_LENGTH = 80;

/* Memory */

/* What the commit allocates beside the plans. */
static size_t own_bytes(const gw_sync *sync, size_t buckets)
{
    return gw_sync_copies_bytes(sync) +
           sync->depth *
               (sizeof(gw_sync_step) + sizeof(gw_step_info) + sizeof(gw_result_flags) +
                (size_t)sync->comm->size * sizeof(double) + buckets * sizeof(gw_bucket_launch));
}

static void tune_for_gpus(gw_buckets *buckets, bool linked)
{
    for (gw_bucket *b = buckets->at; b < buckets->at + buckets->count; b++) {
        const gw_bucketing bucketing = {.tensors = b->ends.count};
        const gw_collective c = {GW_ALLREDUCE, b->type, b->count, .bucket = &bucketing};
        gw_tune_for_gpus(&b->options, &c, b->sync->comm->size, linked);
    }
}

static gw_status foresee_memory(const gw_sync *sync, size_t *bytes)
{
    const gw_device *device = sync->residence.device;
    gw_buckets buckets = {0};
    gw_status status = gw_sync_pack(sync, device != NULL, &buckets);
    size_t sum = own_bytes(sync, buckets.count);

    if (device != NULL)
        tune_for_gpus(&buckets, gw_has_direct_paths(sync->comm, device));
    for (size_t i = 0; status == GW_OK && i < buckets.count; i++) {
        gw_graph *graph = NULL;
        gw_program program = {0};
        gw_program fused = {0};

        status = gw_bucket_graph(&buckets.at[i], &graph);
        if (status == GW_OK)
            status = gw_program_make(graph, sync->comm->rank, gw_session_threads(), &program);
        if (status == GW_OK && device != NULL)
            status = gw_program_for_gpu(sync->comm, device, &program, (gw_aliases){0}, &fused);
        sum += gw_plan_bytes(device != NULL ? &fused : &program, sync->depth);
        gw_fused_free(&fused);
        gw_program_free(&program);
        gw_graph_destroy(graph);
    }
    gw_buckets_free(&buckets);
    if (status == GW_OK)
        *bytes = sum;
    return status;
}

gw_status gw_sync_memory(const gw_sync *sync, size_t *bytes)
{
    if (sync == NULL || bytes == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", sync == NULL ? "sync" : "bytes");
    if (!sync->committed)
        return foresee_memory(sync, bytes);

    *bytes = own_bytes(sync, sync->buckets.count);
    for (size_t i = 0; i < sync->buckets.count; i++)
        *bytes += gw_plan_bytes(&sync->buckets.at[i].plan->program, sync->depth);
    return GW_OK;
}

/* The commit */

static gw_signature tensor_signature(const void *context, size_t index)
{
    const gw_sync *sync = context;
    const gw_tensor *tensor = &sync->tensors.at[index];
    gw_signature signature = gw_signature_make("gw_sync_commit", tensor->name);
    gw_text lines = {0};
    gw_text_add(&lines, "count=%zu\ntype=%s\n", tensor->count, gw_dtype_name(tensor->type));
    gw_options_describe(&tensor->options, GW_SCOPE_TENSOR, &lines);
    gw_codec_describe(&tensor->options, &lines);
    gw_signature_add(&signature, lines.chars);
    return signature;
}

/* A hint is all that ranks can still differ in. That is rare, so one difference drops all hints. */
static gw_status agree_on_hints(gw_sync *sync)
{
    const gw_signature signature = gw_signature_make("gw_sync_commit", NULL);
    uint64_t hash = 0;
    bool same = true;

    for (size_t i = 0; i < sync->tensors.count; i++)
        hash = gw_hash_number(hash, gw_options_columns(&sync->tensors.at[i].options));
    GW_TRY(gw_negotiate_sameness(sync->comm, &signature, sync->options.timeout, hash, &same));
    for (size_t i = 0; !same && i < sync->tensors.count; i++)
        if (sync->tensors.at[i].options.shape.hint)
            sync->tensors.at[i].options.shape = (gw_tensor_shape){0};
    return GW_OK;
}

static gw_status agree_on_buckets(gw_sync *sync, bool for_gpus)
{
    const gw_signature signature = gw_signature_make("gw_sync_commit", NULL);
    bool linked = false;

    GW_TRY(gw_agree_on_links(sync->comm, gw_sync_pack(sync, for_gpus, &sync->buckets),
                             sync->residence.device, sync->options.timeout, &linked));
    if (for_gpus)
        tune_for_gpus(&sync->buckets, linked);
    /* Ranks share one graph, so all copy a bucket whose tensors lie apart on any of them. */
    for (size_t i = 0; i < sync->buckets.count; i++) {
        uint64_t copied = sync->buckets.at[i].is_copied;
        if (sync->buckets.at[i].ends.count > 1)
            GW_TRY(gw_negotiate(sync->comm, GW_OK, &signature, sync->options.timeout, &copied));
        sync->buckets.at[i].is_copied = copied;
    }
    return GW_OK;
}

static void label_bucket(const gw_sync *sync, const gw_bucket *bucket)
{
    gw_text names = {0};
    size_t named = 0;

    for (size_t i = 0; i < sync->tensors.count && names.length < LABEL_LENGTH; i++)
        if (sync->tensors.at[i].bucket == bucket->number)
            gw_text_add(&names, "%s%s", named++ > 0 ? ", " : "", sync->tensors.at[i].name);
    if (named < bucket->ends.count)
        gw_text_add(&names, " and %zu more", bucket->ends.count - named);
    gw_trace_label(bucket->plan, names.chars);
}

static gw_status open_bucket(gw_sync *sync, gw_bucket *bucket)
{
    gw_graph *graph = NULL;
    gw_status status = gw_bucket_graph(bucket, &graph);

    status = gw_plan_open(sync->comm, status, graph, "a sync", &sync->options,
                          sync->residence.device, &bucket->state.base, &bucket->plan);
    gw_graph_destroy(graph);
    if (status != GW_OK)
        return status;

    gw_codec_state_lay_out(&bucket->state, bucket->plan, &bucket->buffers);
    bucket->plan->on_end = gw_sync_bucket_ended;
    if (sync->residence.device != NULL && sync->depth == 1)
        bucket->plan->on_entry = gw_sync_bucket_entered;
    bucket->plan->on_end_context = sync;
    if (gw_is_traced(sync->comm))
        label_bucket(sync, bucket);
    bucket->unmarked = bucket->ends.count;
    /* Even a codec without residuals counts its steps, for its warm-up and its random numbers. */
    sync->undoable |= sync->options.nonfinite == GW_NONFINITE_SKIP &&
                      (bucket->buffers.coded || bucket->options.momentum > 0);
    return GW_OK;
}

/* Binding cannot fail: each tensor was checked as it was added. */
static void bind_plans(gw_sync *sync)
{
    for (size_t i = 0; i < sync->buckets.count; i++) {
        const gw_bucket *bucket = &sync->buckets.at[i];
        if (!bucket->is_copied)
            gw_plan_bind(bucket->plan, bucket->buffers.out, bucket->data);
        gw_cells_rebind(bucket->plan);
    }
    for (size_t i = 0; i < sync->tensors.count; i++)
        sync->tensors.at[i].state = &sync->buckets.at[sync->tensors.at[i].bucket].state;
}

void gw_sync_close_plans(gw_sync *sync)
{
    if (sync->first_tag != 0) {
        gw_comm_return_tags(sync->comm, sync->first_tag);
        sync->comm->counters[GW_ENGINE_PLAN_BYTES] -= own_bytes(sync, sync->buckets.count);
    }
    gw_buckets_free(&sync->buckets);
    gw_comm_dispose(sync->comm, sync->weights);
    gw_sync_close_device(sync);
    gw_arena_free(sync->comm, sync->copies);
    gw_comm_dispose(sync->comm, sync->steps);
    free(sync->infos);
    free(sync->launches);
    sync->first_tag = 0;
    sync->copies = (gw_arena){0};
    sync->weights = NULL;
    sync->steps = NULL;
    sync->infos = NULL;
    sync->launches = NULL;
}

static gw_status open_plans(gw_sync *sync)
{
    const gw_signature signature = gw_signature_make("gw_sync_commit", NULL);
    gw_status status = gw_comm_take_tags(sync->comm, sync->depth, &sync->first_tag);

    if (status == GW_OK)
        sync->comm->counters[GW_ENGINE_PLAN_BYTES] += own_bytes(sync, sync->buckets.count);
    sync->weights = gw_zeroed(sync->depth * (size_t)sync->comm->size, sizeof *sync->weights);
    sync->steps = gw_zeroed(sync->depth, sizeof *sync->steps);
    sync->infos = gw_zeroed(sync->depth, sizeof *sync->infos);
    sync->launches = gw_zeroed(sync->depth * sync->buckets.count, sizeof *sync->launches);
    if (sync->weights == NULL || sync->steps == NULL || sync->infos == NULL ||
        sync->launches == NULL)
        status = gw_fail_memory("a sync's steps");
    if (status == GW_OK)
        status = gw_sync_open_device(sync);
    GW_TRY(gw_negotiate(sync->comm, status, &signature, sync->options.timeout, NULL));
    for (size_t i = 0; i < sync->buckets.count; i++)
        GW_TRY(open_bucket(sync, &sync->buckets.at[i]));
    bind_plans(sync);
    if (!sync->options.lookahead && !gw_sync_is_local(sync))
        return GW_OK;
    GW_TRY(gw_negotiate(sync->comm, gw_sync_open_copies(sync), &signature, sync->options.timeout,
                        NULL));
    return gw_sync_is_local(sync) ? gw_local_start(sync) : GW_OK;
}

/* Fails for a typed option that neither the sync's codec nor any tensor has a use for. */
static gw_status check_options(const gw_sync *sync)
{
    uint64_t unused = gw_options_unused(&sync->options);

    if (gw_sync_is_local(sync) && sync->tensors.count == 0)
        return gw_fail(GW_ERR_OPTION,
                       "exchange=weights has nothing to apply its period to; add the "
                       "weights before gw_sync_commit");
    for (size_t i = 0; i < sync->tensors.count; i++)
        unused &= gw_options_unused(&sync->tensors.at[i].options);
    return gw_options_refuse_unused(unused, "any tensor of the sync");
}

gw_status gw_sync_commit(gw_sync *sync)
{
    GW_TRY(sync != NULL ? gw_comm_check(sync->comm) : gw_fail(GW_ERR_ARGUMENT, "sync is NULL"));

    const gw_signature signature = gw_sync_signature(sync, "gw_sync_commit", NULL);
    uint64_t any_gpu = sync->residence.device != NULL;
    gw_status status = check_options(sync);
    if (sync->committed)
        status = gw_fail(GW_ERR_STATE, "gw_sync_commit: the sync has been committed already");
    GW_TRY(gw_negotiate(sync->comm, status, &signature, sync->options.timeout, &any_gpu));
    GW_TRY(gw_negotiate_each(sync->comm, __func__, "tensor", sync->tensors.count, tensor_signature,
                             sync, sync->options.timeout));
    GW_TRY(agree_on_hints(sync));
    status = agree_on_buckets(sync, any_gpu);
    if (status == GW_OK)
        status = open_plans(sync);
    if (status != GW_OK)
        gw_sync_close_plans(sync);
    sync->committed = status == GW_OK;
    return status;
}
