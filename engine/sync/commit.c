/* A sync's commit: the ranks' agreement on its tensors, its plans, and the memory they take. */
#include "base/dtype.h"
#include "codelets/codecs/codec.h"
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
    return sync->depth *
           (sizeof(gw_sync_step) + sizeof(gw_step_info) + sizeof(gw_findings) +
            (size_t)sync->comm->size * sizeof(double) + buckets * sizeof(gw_bucket_launch));
}

static gw_status count_memory(const gw_sync *sync, const gw_sync *packed, size_t *bytes)
{
    size_t sum = own_bytes(sync, packed->buckets.count);
    gw_status status = GW_OK;

    for (size_t i = 0; status == GW_OK && i < packed->buckets.count; i++) {
        const gw_bucket *bucket = &packed->buckets.at[i];
        gw_bucket copy = {.sync = bucket->sync,
                          .number = i,
                          .options = bucket->options,
                          .type = bucket->type,
                          .staged = bucket->staged,
                          .ends = bucket->ends,
                          .count = bucket->count};
        gw_graph *graph = NULL;
        gw_program program = {0};

        status = gw_bucket_graph(&copy, &graph);
        if (status == GW_OK)
            status = gw_program_make(graph, sync->comm->rank, gw_session_threads(), &program);
        sum += gw_plan_bytes(&program, sync->depth);
        gw_program_free(&program);
        gw_graph_destroy(graph);
    }
    if (status == GW_OK)
        *bytes = sum;
    return status;
}

static void tune_buckets(gw_sync *sync, bool linked)
{
    for (size_t i = 0; i < sync->buckets.count; i++)
        gw_tune_for_gpus(&sync->buckets.at[i].options, linked);
}

gw_status gw_sync_memory(const gw_sync *sync, size_t *bytes)
{
    if (sync == NULL || bytes == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", sync == NULL ? "sync" : "bytes");
    if (sync->committed || sync->residence.device == NULL)
        return count_memory(sync, sync, bytes);

    gw_sync packed;
    gw_status status = gw_sync_pack_tightly(sync, &packed);
    tune_buckets(&packed, gw_has_direct_paths(sync->comm, sync->residence.device));
    if (status == GW_OK)
        status = count_memory(sync, &packed, bytes);
    gw_sync_free_packing(&packed);
    return status;
}

/* The commit */

static gw_signature tensor_signature(const void *context, size_t index)
{
    const gw_sync *sync = context;
    const gw_tensor *tensor = &sync->tensors.at[index];
    gw_signature signature = gw_signature_make("gw_sync_commit", tensor->name);
    gw_text lines = {0};
    gw_text_add(&lines, "count=%zu\ntype=%s\n", tensor->count, gw_dtype_name(tensor->type));
    gw_options_describe(&sync->buckets.at[tensor->bucket].options, GW_SCOPE_TENSOR, &lines);
    gw_codec_describe(&sync->buckets.at[tensor->bucket].options, &lines);
    gw_signature_add(&signature, lines.chars);
    return signature;
}

/* Ranks share one graph, so all copy a bucket whose tensors lie apart on any of them. */
static gw_status agree_on_staging(gw_sync *sync)
{
    const gw_signature signature = gw_signature_make("gw_sync_commit", NULL);
    gw_status status = GW_OK;

    for (size_t i = 0; status == GW_OK && i < sync->buckets.count; i++) {
        gw_bucket *bucket = &sync->buckets.at[i];
        uint64_t staged = bucket->staged;
        if (bucket->ends.count > 1)
            status = gw_negotiate(sync->comm, GW_OK, &signature, sync->options.timeout, &staged);
        bucket->staged |= status == GW_OK && staged;
    }
    return status;
}

static gw_status tune_for_gpus(gw_sync *sync)
{
    bool linked = false;
    gw_sync packed;
    const gw_status status =
        gw_agree_on_links(sync->comm, gw_sync_pack_tightly(sync, &packed), sync->residence.device,
                          sync->options.timeout, &linked);

    gw_sync_free_packing(status == GW_OK ? sync : &packed);
    if (status != GW_OK)
        return status;
    sync->buckets = packed.buckets;
    sync->tensors.at = packed.tensors.at;
    tune_buckets(sync, linked);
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
                          sync->residence.device, &bucket->plan);
    gw_graph_destroy(graph);
    if (status != GW_OK)
        return status;

    bucket->plan->on_end = gw_sync_bucket_ended;
    bucket->plan->on_end_context = sync;
    if (gw_is_traced(sync->comm))
        label_bucket(sync, bucket);
    bucket->unmarked = bucket->ends.count;
    /* Even a codec without residuals counts its steps, for its warm-up and its random numbers. */
    sync->undoable |= sync->options.nonfinite == GW_NONFINITE_SKIP &&
                      (bucket->buffers.coded || bucket->buffers.momentum.id != 0);
    return GW_OK;
}

/* Binding cannot fail: each tensor was checked as it was added. */
static void bind_plans(gw_sync *sync)
{
    for (size_t i = 0; i < sync->buckets.count; i++) {
        const gw_bucket *bucket = &sync->buckets.at[i];
        if (!bucket->staged)
            gw_plan_bind(bucket->plan, bucket->buffers.out, bucket->data);
        gw_cells_rebind(bucket->plan);
    }
}

void gw_sync_close_plans(gw_sync *sync)
{
    for (size_t i = 0; i < sync->buckets.count; i++) {
        gw_plan_free(sync->buckets.at[i].plan);
        sync->buckets.at[i].plan = NULL;
    }
    if (sync->first_tag != 0) {
        gw_comm_return_tags(sync->comm, sync->first_tag);
        sync->comm->counters[GW_ENGINE_PLAN_BYTES] -= own_bytes(sync, sync->buckets.count);
    }
    gw_comm_dispose(sync->comm, sync->weights);
    gw_sync_unequip(sync);
    free(sync->steps);
    free(sync->infos);
    free(sync->launches);
    sync->first_tag = 0;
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
        status = gw_sync_equip(sync);
    status = gw_negotiate(sync->comm, status, &signature, sync->options.timeout, NULL);
    for (size_t i = 0; status == GW_OK && i < sync->buckets.count; i++)
        status = open_bucket(sync, &sync->buckets.at[i]);

    if (status == GW_OK)
        bind_plans(sync);
    else
        gw_sync_close_plans(sync);
    return status;
}

/* Fails for a typed option that neither the sync's codec nor any tensor's has a use for. */
static gw_status check_options(const gw_sync *sync)
{
    uint64_t unused = gw_options_unused(&sync->options);

    for (size_t i = 0; i < sync->buckets.count; i++)
        unused &= gw_options_unused(&sync->buckets.at[i].options);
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
    status = gw_negotiate(sync->comm, status, &signature, sync->options.timeout, &any_gpu);
    if (status == GW_OK)
        status = gw_negotiate_each(sync->comm, __func__, "tensor", sync->tensors.count,
                                   tensor_signature, sync, sync->options.timeout);
    if (status == GW_OK && any_gpu)
        status = tune_for_gpus(sync);
    if (status == GW_OK)
        status = agree_on_staging(sync);
    if (status == GW_OK)
        status = open_plans(sync);
    sync->committed |= status == GW_OK;
    return status;
}
