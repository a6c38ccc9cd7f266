/* The calls that move keys, and the local ones. */
#include "table/table.h"

#include <stdlib.h>

gw_status gw_table_check(const gw_table *table)
{
    return table != NULL ? gw_comm_check(table->comm) : gw_fail(GW_ERR_ARGUMENT, "table is NULL");
}

gw_status gw_table_blame(const gw_table *table, const char *call, gw_status status)
{
    /* A timeout's text names the call and the table already. */
    if (status == GW_OK || status == GW_ERR_TIMEOUT)
        return status;
    return gw_fail(status, "%s \"%.200s\": %s", call, table->name, gw_last_error());
}

static gw_status result_of(const gw_table_call *call)
{
    return gw_table_blame(call->table, gw_table_op_name(call->args.op),
                          gw_error_raise(&call->request.result));
}

/* The rows decide where a batch is worked on. A GPU can also take its keys from the host. */
static gw_status place_batch(gw_table *table, gw_table_call *call)
{
    gw_table_args *args = &call->args;
    const void *rows = args->op == GW_TABLE_OP_PULL ? args->out : args->in;
    gw_device *of_keys = NULL;
    gw_device *device = NULL;

    GW_TRY(gw_device_locate(args->keys, &of_keys));
    GW_TRY(gw_device_locate(rows != NULL ? rows : args->keys, &device));
    if (of_keys != NULL && of_keys != device)
        return gw_fail(GW_ERR_ARGUMENT, "the keys are on %s, but their rows are on %s",
                       gw_device_name(of_keys).chars, gw_device_name(device).chars);
    if (device == NULL)
        return GW_OK;

    gw_table_fifo *fifo = gw_table_fifo_for(table, args->op);
    const gw_memory in = {table->comm, device, .timeout = table->options.timeout};
    GW_TRY(gw_device_check_stream(device));
    if (fifo->mirror == NULL)
        GW_TRY(gw_mirror_open(fifo->plan, &fifo->local, gw_table_routes(table), device,
                              &fifo->mirror));
    GW_TRY(gw_gpu_batch_take(&fifo->gpu_batch, in, &args->batch));
    call->held_by = device;
    return GW_OK;
}

/* A rank whose arguments are wrong takes part even so, to tell the others. */
static void submit(gw_table *table, gw_table_call *call, gw_status status)
{
    if (call->args.shard == NULL)
        call->args.shard = table->shard;
    if (call->args.op == GW_TABLE_OP_PUSH)
        call->args.term = table->options.lr;
    if (status == GW_OK && call->args.count > 0)
        status = place_batch(table, call);
    gw_error_keep(&call->args.fault, status);
    gw_table_submit(table, call);
}

gw_status gw_table_run(gw_table *table, gw_table_call *call, gw_status status)
{
    submit(table, call, status);
    gw_table_advance(call, true);
    return gw_error_raise(&call->request.result);
}

static gw_status check_array(const char *name, const void *array, size_t alignment)
{
    if (array == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", name);
    if ((uintptr_t)array % alignment != 0)
        return gw_fail(GW_ERR_ARGUMENT, "%s is not aligned", name);
    return GW_OK;
}

static gw_status check_batch(const gw_table_args *args)
{
    if (args->count == 0)
        return GW_OK;
    if (args->count > GW_MOST_BATCH_KEYS)
        return gw_fail(GW_ERR_ARGUMENT, "the batch has %zu keys, but the most is %zu", args->count,
                       GW_MOST_BATCH_KEYS);

    GW_TRY(check_array("keys", args->keys, _Alignof(uint64_t)));
    if (args->op == GW_TABLE_OP_ERASE)
        return GW_OK;
    return check_array(args->op == GW_TABLE_OP_PUSH ? "grads" : "rows",
                       args->op == GW_TABLE_OP_PULL ? args->out : args->in, _Alignof(float));
}

/* Requests */

static void close_request(gw_table_call *call)
{
    const gw_status status = result_of(call);

    call->request.result.status = GW_OK;
    gw_error_keep(&call->request.result, status);
    call->request.advance = NULL;
    LIST_REMOVE(call, among_open);
}

static void advance_request(gw_request *request, bool block)
{
    if (gw_table_advance((gw_table_call *)request, block))
        close_request((gw_table_call *)request);
}

size_t gw_table_disown_requests(gw_table *table)
{
    size_t count = 0;
    for (; !LIST_EMPTY(&table->open); count++)
        close_request(LIST_FIRST(&table->open));
    return count;
}

/* Collective calls */

/* A blocking call. `status` is this rank's so far. */
static gw_status run_call(gw_table *table, gw_table_call *call, gw_status status)
{
    GW_TRY(gw_table_check(table));
    gw_table_run(table, call, status == GW_OK ? check_batch(&call->args) : status);
    return result_of(call);
}

static gw_status call_now(gw_table *table, gw_table_args args)
{
    return run_call(table, &(gw_table_call){.args = args}, GW_OK);
}

static gw_status call_later(gw_table *table, gw_table_args args, gw_request **request)
{
    if (request != NULL)
        *request = NULL;
    GW_TRY(gw_table_check(table));

    gw_table_call *call = request != NULL ? malloc(sizeof *call) : NULL;
    if (call == NULL)
        return run_call(table, &(gw_table_call){.args = args},
                        request == NULL
                            ? gw_fail(GW_ERR_ARGUMENT, "the pointer for the request is NULL")
                            : gw_fail_memory("a request"));

    *call = (gw_table_call){.request.advance = advance_request, .args = args};
    LIST_INSERT_HEAD(&table->open, call, among_open);
    submit(table, call, check_batch(&args));
    *request = &call->request;
    return GW_OK;
}

gw_status gw_table_pull(gw_table *table, const uint64_t *keys, size_t count, float *rows)
{
    return call_now(table, (gw_table_args){GW_TABLE_OP_PULL, .keys = keys, count, .out = rows});
}

gw_status gw_table_push(gw_table *table, const uint64_t *keys, size_t count, const float *grads)
{
    return call_now(table, (gw_table_args){GW_TABLE_OP_PUSH, .keys = keys, count, grads});
}

gw_status gw_table_ipull(gw_table *table, const uint64_t *keys, size_t count, float *rows,
                         gw_request **request)
{
    return call_later(table, (gw_table_args){GW_TABLE_OP_PULL, .keys = keys, count, .out = rows},
                      request);
}

gw_status gw_table_ipush(gw_table *table, const uint64_t *keys, size_t count, const float *grads,
                         gw_request **request)
{
    return call_later(table, (gw_table_args){GW_TABLE_OP_PUSH, .keys = keys, count, grads},
                      request);
}

gw_status gw_table_insert(gw_table *table, const uint64_t *keys, size_t count, const float *rows)
{
    return call_now(table, (gw_table_args){GW_TABLE_OP_INSERT, .keys = keys, count, rows});
}

gw_status gw_table_erase(gw_table *table, const uint64_t *keys, size_t count)
{
    return call_now(table, (gw_table_args){GW_TABLE_OP_ERASE, .keys = keys, count});
}

gw_status gw_table_size(gw_table *table, uint64_t *rows)
{
    gw_table_call call = {.args = {GW_TABLE_OP_SIZE}};

    if (rows == NULL)
        return run_call(table, &call, gw_fail(GW_ERR_ARGUMENT, "rows is NULL"));
    GW_TRY(run_call(table, &call, GW_OK));
    *rows = call.total.rows;
    return GW_OK;
}

gw_status gw_table_set_optimizer(gw_table *table, size_t state_dim, gw_optimizer_fn function,
                                 void *context)
{
    gw_table_call call = {.args = {GW_TABLE_OP_OPTIMIZER, .term = (double)state_dim}};
    gw_status status = GW_OK;

    GW_TRY(gw_table_check(table));
    if (function == NULL)
        status = gw_fail(GW_ERR_ARGUMENT, "function is NULL");
    else if (state_dim > gw_table_most_state(table->dim))
        status = gw_fail(GW_ERR_ARGUMENT, "state_dim is %zu, but the most for this dim is %zu",
                         state_dim, gw_table_most_state(table->dim));
    GW_TRY(run_call(table, &call, status));
    gw_shard_set_optimizer(table->shard, (gw_optimizer){function, context, state_dim});
    return GW_OK;
}

/* Local calls */

gw_status gw_table_set_learning_rate(gw_table *table, double lr)
{
    if (table == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "table is NULL");
    if (!(lr >= 0 && lr <= 1e30))
        return gw_fail(GW_ERR_ARGUMENT, "lr is %g, but must be from 0 to 1e30", lr);
    table->options.lr = lr;
    return GW_OK;
}

gw_status gw_table_export(gw_table *table, uint64_t first, size_t most, uint64_t *keys, float *rows,
                          size_t *count)
{
    if (table == NULL || count == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", table == NULL ? "table" : "count");
    *count = 0;
    GW_TRY(gw_comm_check_thread(table->comm));
    GW_TRY(gw_device_refuse("keys", keys));
    GW_TRY(gw_device_refuse("rows", rows));
    /* A failed engine's rows on the host can be exported, unless it fails during this call. */
    const bool had_failed = table->comm->failed;
    gw_table_drain(table);

    const gw_store *store = &table->shard->rows;
    gw_heap *heap = table->shard->heap;
    while (*count < most && first < store->count - *count) {
        const gw_records run = gw_store_at(store, (uint32_t)(first + *count));
        const size_t taken = GW_MIN(run.count, most - *count);
        if (keys != NULL)
            gw_heap_copy(heap, keys + *count, run.keys, taken * sizeof *keys);
        if (rows != NULL)
            gw_heap_copy(heap, rows + *count * store->dim, run.rows,
                         taken * store->dim * sizeof *rows);
        *count += taken;
    }
    /* A GPU's fault ends the engine too. */
    gw_comm_flush_abort(table->comm);
    return heap != NULL || !had_failed ? gw_comm_check(table->comm) : GW_OK;
}

gw_status gw_table_counter(gw_table *table, gw_table_stat counter, uint64_t *value)
{
    if (table == NULL || value == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", table == NULL ? "table" : "value");
    if ((unsigned)counter > GW_TABLE_EVICTED)
        return gw_fail(GW_ERR_ARGUMENT, "counter %d is not a gw_table_stat", (int)counter);

    gw_shard *shard = table->shard;
    pthread_mutex_lock(&shard->lock);
    const uint64_t values[] = {
        [GW_TABLE_ROWS] = shard->rows.count,      [GW_TABLE_CANDIDATES] = shard->candidates.count,
        [GW_TABLE_BYTES] = gw_shard_bytes(shard), [GW_TABLE_PEAK_BYTES] = shard->peak_bytes,
        [GW_TABLE_PUSHES] = shard->pushes,        [GW_TABLE_EVICTED] = shard->evicted};
    pthread_mutex_unlock(&shard->lock);
    *value = values[counter];
    return GW_OK;
}
