/* Creating and destroying a table. */
#include "table/table.h"

#include "codelets/table/wire.h"
#include "collectives/engine.h"
#include "runtime/cuda/links.h"
#include "runtime/trace/trace.h"
#include "runtime/tuning.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Enough for one round to be packed, one on the wire each way, and one served. */
    ROUNDS_IN_FLIGHT = 4
};

static gw_status check_settings(const char *name, size_t dim, const gw_options *options)
{
    if (name == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the table's name is NULL");
    if (dim < 1 || dim > GW_TABLE_MOST_DIM)
        return gw_fail(GW_ERR_ARGUMENT, "dim is %zu, but must be from 1 to %d", dim,
                       GW_TABLE_MOST_DIM);
    if (options->op != GW_REDUCE_SUM && options->op != GW_REDUCE_MEAN)
        return gw_fail(GW_ERR_OPTION, "a table's op is sum or mean, not %s",
                       gw_options_choice("op", (int)options->op));
    if (gw_wire_bytes(options->codec, dim) == 0)
        return gw_fail(GW_ERR_OPTION, "a table's codec is one of none, 8bit, fp16, bf16; not %s",
                       gw_options_choice("codec", (int)options->codec));
    return GW_OK;
}

/* Local. No step may be in flight. */
static void free_table(gw_table *table)
{
    for (int i = 0; i < GW_FIFOS; i++) {
        gw_gpu_batch_close(table->fifos[i].gpu_batch);
        gw_table_rank_free(&table->fifos[i].local);
    }
    if (table->shard != NULL)
        gw_shard_free(table->shard);
    gw_gpu_shard_close(table->gpu_shard);
    /* The plans go last, since they may be all that keeps the comm and its GPUs. */
    for (int i = 0; i < GW_FIFOS; i++) {
        gw_mirror_close(table->fifos[i].mirror);
        gw_plan_free(table->fifos[i].plan);
    }
    free(table->shard);
    free(table->name);
    free(table);
}

static gw_table *allocate(gw_comm *comm, const char *name, size_t dim, const gw_options *options)
{
    gw_table *table = malloc(sizeof *table);
    if (table == NULL)
        return NULL;

    *table = (gw_table){.comm = comm,
                        .name = strdup(name),
                        .dim = dim,
                        .options = *options,
                        .shard = malloc(sizeof *table->shard),
                        .queue.lock = PTHREAD_MUTEX_INITIALIZER};
    if (table->shard != NULL)
        gw_shard_init(table->shard, &gw_host_shard_kernels, NULL, dim, &table->options,
                      gw_optimizer_make(&table->options));
    if (table->shard != NULL && table->name != NULL)
        return table;
    free_table(table);
    return NULL;
}

static gw_status find_shards_device(const gw_options *options, gw_device **device)
{
    int ordinal = 0;

    if (options->device != GW_SHARD_CUDA)
        return GW_OK;
    if (gw_cuda.launchers == NULL)
        return gw_fail(GW_ERR_UNSUPPORTED, "device=cuda, but this Gradweave was built without CUDA "
                                           "(see ./run build --cuda)");
    GW_TRY(gw_cuda.current(&ordinal));
    return gw_device_get(ordinal, device);
}

/* Collective, once the ranks know that one has its shard on a GPU. */
static gw_status tune_for_gpus(gw_table *table, const gw_device *device)
{
    bool linked = false;

    GW_TRY(gw_agree_on_links(table->comm, GW_OK, device, table->options.timeout, &linked));
    gw_tune_table_for_gpus(&table->options, table->comm->size, linked);
    return GW_OK;
}

/* Collective. `device` is the shard's. */
static gw_status open_fifo(gw_table *table, gw_table_fifo *fifo, gw_device *device)
{
    gw_comm *comm = table->comm;
    gw_options options = table->options;
    gw_graph *graph = NULL;
    gw_text name = {0};
    gw_status status =
        gw_table_rank_make(&fifo->local, comm->rank, comm->size, table->dim, &options);

    if (status == GW_OK && device != NULL && table->gpu_shard == NULL)
        status = gw_gpu_shard_open(&table->gpu_shard,
                                   (gw_memory){comm, device, .timeout = options.timeout},
                                   table->shard, fifo->local.capacity);
    if (status == GW_OK)
        status = gw_graph_create_for(comm->size, comm->rank, &graph);
    if (status == GW_OK)
        status = gw_build_table(graph, gw_table_routes(table), &fifo->local,
                                options.codec != GW_CODEC_NONE, &fifo->split);
    gw_text_add(&name, "table \"%s\"", table->name);
    options.depth = ROUNDS_IN_FLIGHT;
    status = gw_plan_open(comm, status, graph, name.chars, &options, NULL, NULL, &fifo->plan);
    gw_graph_destroy(graph);
    GW_TRY(status);
    gw_trace_label(fifo->plan, table->name);

    fifo->plan->on_end = gw_table_step_ended;
    fifo->plan->on_end_context = table;
    return gw_cells_rebind(fifo->plan);
}

/* Collective, so that all ranks hear if one has no room. */
static gw_status open_mirrors(gw_table *table, gw_device *device)
{
    const gw_signature signature = gw_signature_make("gw_table_create", table->name);
    gw_status status = GW_OK;

    for (gw_table_fifo *fifo = table->fifos; fifo < table->fifos + GW_FIFOS; fifo++)
        if (status == GW_OK && device != NULL && fifo->plan != NULL)
            status = gw_mirror_open(fifo->plan, &fifo->local, gw_table_routes(table), device,
                                    &fifo->mirror);
    return gw_negotiate(table->comm, status, &signature, table->options.timeout, NULL);
}

gw_status gw_table_create(gw_engine *engine, const char *name, size_t dim, const char *options,
                          gw_table **table)
{
    if (table != NULL)
        *table = NULL;
    GW_TRY(gw_engine_check(engine));

    gw_options parsed = engine->defaults;
    gw_table *made = NULL;
    gw_device *device = NULL;
    gw_status status = gw_options_parse(&parsed, options, GW_SCOPE_TABLE);
    if (status == GW_OK)
        status = table != NULL ? check_settings(name, dim, &parsed)
                               : gw_fail(GW_ERR_ARGUMENT, "the pointer for the new table is NULL");
    if (status == GW_OK)
        status = find_shards_device(&parsed, &device);
    if (status == GW_OK && (made = allocate(engine->comm, name, dim, &parsed)) == NULL)
        status = gw_fail_memory("a table");

    gw_signature signature = gw_signature_make("gw_table_create", name);
    uint64_t any_gpu = parsed.device == GW_SHARD_CUDA;
    gw_signature_add_number(&signature, "dim", dim);
    gw_signature_add_options(&signature, &parsed, GW_SCOPE_TABLE);
    status = gw_negotiate(engine->comm, status, &signature, parsed.timeout, &any_gpu);
    if (made == NULL)
        return status;

    if (status == GW_OK && any_gpu)
        status = tune_for_gpus(made, device);
    if (status == GW_OK)
        status = open_fifo(made, &made->fifos[GW_FIFO_MAIN], device);
    if (status == GW_OK && parsed.staleness > 0) {
        status = open_fifo(made, &made->fifos[GW_FIFO_EXPRESS], device);
        gw_table_rank_share_splits(&made->fifos[GW_FIFO_EXPRESS].local,
                                   &made->fifos[GW_FIFO_MAIN].local);
    }
    if (status == GW_OK && any_gpu)
        status = open_mirrors(made, device);

    gw_error error = {0};
    gw_error_keep(&error, status);
    if (status == GW_OK)
        *table = made;
    else
        free_table(made);
    return gw_error_raise(&error);
}

gw_status gw_table_destroy(gw_table *table)
{
    if (table == NULL)
        return GW_OK;
    if (gw_fork_check() != GW_OK)
        return GW_ERR_STATE;
    gw_comm *comm = table->comm;
    gw_error error = {0};

    if (!comm->failed) {
        gw_status status = gw_comm_check_thread(table->comm);
        if (status == GW_OK)
            status = gw_table_run(table, &(gw_table_call){.args = {GW_TABLE_OP_DESTROY}}, GW_OK);
        gw_error_keep(&error, gw_table_blame(table, "gw_table_destroy", status));
        /* This rank frees its plans regardless, so the ranks' tags would no longer agree. */
        if (status != GW_OK)
            gw_comm_abort(comm, status);
    }
    gw_table_drain(table);

    const size_t requests = gw_table_disown_requests(table);
    if (requests > 0)
        gw_error_keep(&error, gw_fail(GW_ERR_STATE,
                                      "table \"%s\" was destroyed before %zu of its requests had "
                                      "been completed",
                                      table->name, requests));
    free_table(table);
    return gw_error_raise(&error);
}
