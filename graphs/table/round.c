/* The kernels of a table's round, and the messages between them. */
#include "graphs/table/table.h"

#include "codelets/table/wire.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* What a rank sends in a round; enough to repay a message's handshake, yet it stays cached. */
    ROUND_BYTES = 1 << 20,
    LEAST_CHUNK = 8 << 10
};

/*
 * Every message starts with this. A request goes on with its keys and then their values, and a
 * reply with rows or an offer. If `status` is an error, its text stands there instead.
 */
typedef struct header {
    int64_t status;
    /* Of a request, for the whole call. */
    int64_t op;
    double term;
    uint64_t keys, rounds;
    /* Of a reply. */
    gw_table_counts held;
    uint64_t padding;
} header;

_Static_assert(sizeof(header) == GW_CACHE_LINE, "rows stay aligned");

/* What the messages of a call hold. */
typedef struct format {
    size_t width; /* floats that a key brings to its shard */
    gw_codec_id codec;
    size_t per_round; /* keys */
} format;

/* The keys of a list that travel in one round. */
typedef struct slice {
    size_t first, count;
} slice;

const char *gw_table_op_name(gw_table_op op)
{
    static const char *const names[] = {[GW_TABLE_OP_PULL] = "gw_table_pull",
                                        [GW_TABLE_OP_PUSH] = "gw_table_push",
                                        [GW_TABLE_OP_INSERT] = "gw_table_insert",
                                        [GW_TABLE_OP_ERASE] = "gw_table_erase",
                                        [GW_TABLE_OP_LOAD_ROWS] = "gw_table_load",
                                        [GW_TABLE_OP_LOAD_COUNTS] = "gw_table_load",
                                        [GW_TABLE_OP_LOAD_TIMES] = "gw_table_load",
                                        [GW_TABLE_OP_SIZE] = "gw_table_size",
                                        [GW_TABLE_OP_OPTIMIZER] = "gw_table_set_optimizer",
                                        [GW_TABLE_OP_SAVE] = "gw_table_save",
                                        [GW_TABLE_OP_LOAD] = "gw_table_load",
                                        [GW_TABLE_OP_DESTROY] = "gw_table_destroy"};
    return names[op];
}

gw_status gw_table_rank_make(gw_table_rank *local, int rank, int ranks, size_t dim,
                             const gw_options *options)
{
    const size_t chunk =
        options->chunk != 0 ? options->chunk : (size_t)GW_MAX(ROUND_BYTES / ranks, LEAST_CHUNK);
    const size_t widest = sizeof(uint64_t) + (dim + gw_table_most_state(dim)) * sizeof(float);

    _Static_assert(GW_ERROR_SIZE <= 256 * sizeof(float), "an error fits where the widest key does");
    *local = (gw_table_rank){.rank = rank,
                             .ranks = (size_t)ranks,
                             .chunk = chunk,
                             .capacity = sizeof(header) + GW_MAX(chunk, widest),
                             .splits = {PTHREAD_MUTEX_INITIALIZER, GW_KEPT_SPLITS},
                             .batch = gw_host_batch_make(&local->splits),
                             .senders = gw_zeroed((size_t)ranks + 1, sizeof *local->senders),
                             .lookups = gw_zeroed((size_t)ranks, sizeof *local->lookups),
                             .offers = gw_zeroed((size_t)ranks, sizeof *local->offers)};
    if (local->senders == NULL || local->lookups == NULL || local->offers == NULL)
        return gw_fail_memory("a table");
    return GW_OK;
}

void gw_table_rank_free(gw_table_rank *local)
{
    gw_host_batch_free(&local->batch);
    gw_splits_free(&local->splits);
    free(local->senders);
    free(local->lookups);
    free(local->offers);
}

void gw_table_rank_share_splits(gw_table_rank *local, gw_table_rank *owner)
{
    owner->splits.count = GW_MOST_KEPT_SPLITS;
    local->batch.splits = &owner->splits;
}

void gw_table_rank_begin(gw_table_rank *local, const gw_table_args *args, uint64_t step)
{
    local->args = *args;
    if (args->batch == NULL)
        local->args.batch = &local->batch.base;
    local->first_step = step;
    local->rounds = 1;
    local->unpacked = 0;
    local->shard_error.status = local->result.status = GW_OK;
}

static gw_table_rank *local_of(const gw_call *call, void *locals)
{
    gw_table_rank *first = locals;
    return first + (gw_call_rank(call) - first->rank);
}

static size_t round_of(const gw_call *call, const gw_table_rank *p)
{
    return gw_call_step(call) - p->first_step;
}

static bool is_change(gw_table_op op)
{
    return op >= GW_TABLE_OP_PUSH && op <= GW_TABLE_OP_LOAD_TIMES;
}

static bool may_evict(const gw_table_rank *p)
{
    return is_change(p->args.op) && p->args.shard->capacity > 0;
}

static format format_of(const gw_table_rank *p)
{
    const gw_table_op op = p->args.op;
    const gw_store *rows = &p->args.shard->rows;
    format c = {.codec = op == GW_TABLE_OP_PUSH ? p->args.shard->options->codec : GW_CODEC_NONE};

    if (op == GW_TABLE_OP_PUSH || op == GW_TABLE_OP_INSERT)
        c.width = rows->dim;
    else if (op == GW_TABLE_OP_LOAD_ROWS)
        c.width = rows->dim + rows->state_dim;
    else if (op == GW_TABLE_OP_LOAD_COUNTS)
        c.width = 1;
    else if (op == GW_TABLE_OP_LOAD_TIMES)
        c.width = sizeof(uint64_t) / sizeof(float);

    const size_t bytes = op == GW_TABLE_OP_PULL
                             ? rows->dim * sizeof(float)
                             : sizeof(uint64_t) + gw_wire_bytes(c.codec, c.width);
    c.per_round = GW_MAX(p->chunk / GW_MAX(bytes, sizeof(uint64_t)), 1);
    return c;
}

static slice slice_of(const format *c, size_t round, size_t first, size_t count)
{
    const size_t done = GW_MIN(round * c->per_round, count);
    return (slice){first + done, GW_MIN(c->per_round, count - done)};
}

static size_t keys_for(const gw_table_rank *p, size_t shard)
{
    return p->args.batch->shards[shard + 1] - p->args.batch->shards[shard];
}

static gw_batch_slice part_for(const gw_table_rank *p, const format *c, size_t round, size_t shard)
{
    const slice s = slice_of(c, round, p->args.batch->shards[shard], keys_for(p, shard));
    return (gw_batch_slice){s.first, s.count, c->width, c->codec};
}

/* Messages */

typedef struct message {
    int operand;
    header *tile;
    header *data;  /* where it travels from or to: the tile, or its mirror on a GPU */
    gw_heap *heap; /* that copies between the two */
} message;

static message message_of(const gw_call *call, const gw_table_rank *p, gw_table_list list,
                          size_t peer)
{
    const gw_table_args *args = &p->args;
    const bool serves = list == GW_REQUESTS_RECEIVED || list == GW_REPLIES_SENT;
    const int operand = (int)(1 + peer + (list == GW_REPLIES_SENT ? p->ranks : 0));
    header *tile = gw_call_data(call, operand);

    return (message){
        operand, tile,
        args->mirror != NULL ? args->mirror->locate(args->mirror, list, (int)peer, tile) : tile,
        serves ? args->shard->heap : args->batch->region.heap};
}

/* Finishes a message that has `bytes` of payload, unless `error` replaces that. */
static void finish_message(gw_call *call, message m, header h, const gw_error *error, size_t bytes)
{
    const size_t text = error->status != GW_OK ? strlen(error->text) + 1 : 0;

    h.status = error->status;
    *m.tile = h;
    memcpy(m.tile + 1, error->text, text);
    if (m.data != m.tile)
        m.heap->queue_copy(m.heap, m.data, m.tile, sizeof h + text);
    gw_call_resize(call, m.operand, sizeof h + (text > 0 ? text : bytes));
}

/* The client */

static bool split_batch(const gw_table_rank *p, const format *c)
{
    const gw_table_args *args = &p->args;
    const gw_batch_kernels *kernels = args->batch->kernels;
    const size_t width = args->op == GW_TABLE_OP_PULL ? args->shard->rows.dim : c->width;

    return kernels->split(args->batch, args->keys, args->count, p->ranks) &&
           kernels->fold(args->batch, width, args->op == GW_TABLE_OP_PUSH, c->codec,
                         c->width > 0 ? args->in : NULL);
}

int gw_table_split(gw_call *call, void *locals)
{
    gw_table_rank *p = local_of(call, locals);
    gw_table_args *args = &p->args;
    const format c = format_of(p);

    if (round_of(call, p) > 0)
        return 0;
    if (args->fault.status == GW_OK && !split_batch(p, &c))
        gw_error_keep(&args->fault, gw_fail_memory("splitting a batch of keys"));

    p->own_rounds = 1;
    for (size_t s = 0; args->fault.status == GW_OK && s < p->ranks; s++)
        p->own_rounds = GW_MAX(p->own_rounds, gw_divide_up(keys_for(p, s), c.per_round));
    p->rounds = p->own_rounds;
    return 0;
}

int gw_table_pack(gw_call *call, void *locals)
{
    const gw_table_rank *p = local_of(call, locals);
    const format c = format_of(p);
    gw_batch *batch = p->args.batch;

    for (size_t s = 0; s < p->ranks; s++) {
        header h = {.op = p->args.op, .term = p->args.term, .rounds = p->own_rounds};
        const message request = message_of(call, p, GW_REQUESTS_SENT, s);
        size_t bytes = 0;
        if (p->args.fault.status == GW_OK) {
            h.keys = keys_for(p, s);
            gw_batch_slice part = part_for(p, &c, round_of(call, p), s);
            part.scratch = gw_call_data(call, 1 + (int)p->ranks);
            if (part.count > 0)
                batch->kernels->pack(batch, &part, p->args.in, (uint64_t *)(request.data + 1));
            bytes = part.count * (sizeof(uint64_t) + gw_wire_bytes(c.codec, c.width));
        }
        finish_message(call, request, h, &p->args.fault, bytes);
    }
    gw_heap_finish(batch->region.heap);
    return 0;
}

static void read_outcome(const gw_call *call, gw_table_rank *p)
{
    p->total = (gw_table_counts){0};
    for (size_t s = 0; s < p->ranks; s++) {
        const header *reply = gw_call_data(call, 1 + (int)s);
        if (s == (size_t)p->rank)
            p->before = p->total;
        p->total.rows += reply->held.rows;
        p->total.candidates += reply->held.candidates;
        if (reply->status != GW_OK && p->result.status == GW_OK)
            gw_error_keep(&p->result,
                          gw_fail((gw_status)reply->status, "%s", (const char *)(reply + 1)));
    }
}

/* Returns false if that takes another round. */
static bool choose_victims(const gw_call *call, gw_table_rank *p)
{
    for (size_t s = 0; s < p->ranks; s++)
        p->offers[s].offer = (const gw_offer *)((const header *)gw_call_data(call, 1 + (int)s) + 1);
    gw_error_keep(&p->result,
                  gw_eviction_choose(&p->eviction, p->rounds == p->key_rounds, p->args.shard,
                                     (size_t)p->rank, p->offers, p->ranks));
    return p->result.status != GW_OK || gw_eviction_is_settled(&p->eviction);
}

/* Only the requests can fail a pull, and all shards see the same. So no reply's header is read. */
static void unpack_rows(const gw_call *call, gw_table_rank *p)
{
    const gw_table_args *args = &p->args;
    const format c = format_of(p);
    gw_batch *batch = args->batch;

    if (p->shard_error.status != GW_OK) {
        if (round_of(call, p) == 0)
            p->result = p->shard_error;
        return;
    }
    for (size_t s = 0; s < p->ranks; s++) {
        const header *reply = message_of(call, p, GW_REPLIES_RECEIVED, s).data;
        gw_batch_slice part = part_for(p, &c, round_of(call, p), s);
        part.width = args->shard->rows.dim;
        if (part.count > 0)
            batch->kernels->scatter(batch, &part, (const float *)(reply + 1), args->out);
    }
    /* Rounds are unpacked side by side, so the last of them need not be the last to finish. */
    if (++p->unpacked == p->rounds)
        batch->kernels->spread(batch, args->shard->rows.dim, args->out);
    gw_heap_finish(batch->region.heap);
}

int gw_table_unpack(gw_call *call, void *locals)
{
    gw_table_rank *p = local_of(call, locals);

    if (p->args.op == GW_TABLE_OP_PULL) {
        unpack_rows(call, p);
    } else if (round_of(call, p) + 1 == p->rounds) {
        read_outcome(call, p);
        if (p->result.status == GW_OK && may_evict(p) && !choose_victims(call, p))
            p->rounds++;
        else if (is_change(p->args.op))
            gw_shard_end(p->args.shard, p->result.status == GW_OK);
    }
    return 0;
}

/* The server */

static const header *request_of(const gw_call *call, size_t rank)
{
    return gw_call_data(call, 1 + (int)rank);
}

/* Brings the headers that have arrived on a GPU to their tiles. The rank wrote its own there. */
static bool fetch_headers(const gw_call *call, const gw_table_rank *p)
{
    gw_heap *used = NULL;

    for (size_t r = 0; r < p->ranks; r++) {
        const message m = message_of(call, p, GW_REQUESTS_RECEIVED, r);
        if (m.data != m.tile && r != (size_t)p->rank) {
            m.heap->queue_copy(m.heap, m.tile, m.data, sizeof(header));
            used = m.heap;
        }
    }
    return gw_heap_finish(used);
}

static gw_status read_fault(const gw_call *call, const gw_table_rank *p, size_t rank)
{
    const message m = message_of(call, p, GW_REQUESTS_RECEIVED, rank);
    char text[GW_ERROR_SIZE] = "";

    gw_heap_copy(m.data != m.tile ? m.heap : NULL, text, m.data + 1, sizeof text - 1);
    return gw_fail((gw_status)m.tile->status, "on rank %zu: %s", rank, text);
}

/* Every shard sees the same headers, and so finds the same fault. */
static gw_status check_requests(const gw_call *call, const gw_table_rank *p)
{
    const header *first = request_of(call, 0);

    for (size_t r = 0; r < p->ranks; r++) {
        const header *h = request_of(call, r);
        if (h->status != GW_OK)
            return read_fault(call, p, r);
        if (h->op != first->op)
            return gw_fail(
                GW_ERR_MISMATCH, "ranks disagree on the call: rank 0 has %s, rank %zu has %s",
                gw_table_op_name((gw_table_op)first->op), r, gw_table_op_name((gw_table_op)h->op));
        if (h->term != first->term)
            return gw_fail(GW_ERR_MISMATCH,
                           "ranks disagree on %s: rank 0 has %.17g, rank %zu has %.17g",
                           h->op == GW_TABLE_OP_PUSH ? "lr" : "state_dim", first->term, r, h->term);
    }
    return GW_OK;
}

static void fail_in_shard(gw_table_rank *p, gw_status status)
{
    if (status != GW_OK)
        gw_error_keep(&p->shard_error,
                      gw_fail(status, "in the shard of rank %d: %s", p->rank, gw_last_error()));
}

static void open_call(const gw_call *call, gw_table_rank *p, const format *c)
{
    static const gw_change_kind changes[] = {[GW_TABLE_OP_PUSH] = GW_CHANGE_PUSH,
                                             [GW_TABLE_OP_INSERT] = GW_CHANGE_INSERT,
                                             [GW_TABLE_OP_ERASE] = GW_CHANGE_ERASE,
                                             [GW_TABLE_OP_LOAD_ROWS] = GW_CHANGE_INSERT,
                                             [GW_TABLE_OP_LOAD_COUNTS] = GW_CHANGE_INSERT_COUNTS,
                                             [GW_TABLE_OP_LOAD_TIMES] = GW_CHANGE_INSERT_TIMES};
    const gw_table_args *args = &p->args;
    size_t rounds = 1;

    if (!fetch_headers(call, p)) {
        fail_in_shard(p, gw_fail(GW_ERR_DEVICE, "the requests could not be read"));
        return;
    }
    for (size_t r = 0; r < p->ranks; r++) {
        rounds = GW_MAX(rounds, request_of(call, r)->rounds);
        p->senders[r + 1] = p->senders[r] + request_of(call, r)->keys;
    }
    p->rounds = p->key_rounds = rounds;
    gw_error_keep(&p->shard_error, check_requests(call, p));
    if (p->shard_error.status != GW_OK)
        return;
    if (is_change(args->op))
        fail_in_shard(
            p, gw_shard_begin(args->shard, changes[args->op], c->width, p->senders[p->ranks]));
    else if (args->op == GW_TABLE_OP_OPTIMIZER && args->shard->rows.count > 0)
        gw_error_keep(&p->shard_error, gw_fail(GW_ERR_STATE, "the table has rows already"));
}

static void serve_requests(const gw_call *call, gw_table_rank *p, const format *c)
{
    const gw_table_args *args = &p->args;
    const size_t round = round_of(call, p);
    gw_shard *shard = args->shard;

    for (size_t r = 0; r < p->ranks; r++) {
        const slice s = slice_of(c, round, p->senders[r], p->senders[r + 1] - p->senders[r]);
        const uint64_t *keys = (uint64_t *)(message_of(call, p, GW_REQUESTS_RECEIVED, r).data + 1);
        if (args->op == GW_TABLE_OP_PULL)
            p->lookups[r] = (gw_lookup){
                keys, s.count, (float *)(message_of(call, p, GW_REPLIES_SENT, r).data + 1)};
        else if (s.count > 0)
            shard->kernels->receive(shard, s.first, s.count, c->codec, keys);
    }
    if (args->op == GW_TABLE_OP_PULL)
        gw_shard_look_up(shard, p->lookups, p->ranks);
    else if (is_change(args->op) && round + 1 == p->key_rounds)
        fail_in_shard(p, gw_shard_prepare(shard, (gw_senders){p->senders, p->ranks}, args->term));
}

/* Puts the shard's offer into all replies, and returns its size. */
static size_t offer_victims(const gw_call *call, const gw_table_rank *p)
{
    header *first = message_of(call, p, GW_REPLIES_SENT, 0).tile;
    const size_t bytes = gw_eviction_offer(&p->eviction, p->rounds == p->key_rounds, p->args.shard,
                                           (gw_offer *)(first + 1), p->capacity - sizeof *first);

    for (size_t r = 1; r < p->ranks; r++)
        memcpy(message_of(call, p, GW_REPLIES_SENT, r).tile + 1, first + 1, bytes);
    return bytes;
}

int gw_table_serve(gw_call *call, void *locals)
{
    gw_table_rank *p = local_of(call, locals);
    const gw_shard *shard = p->args.shard;
    const bool pulls = p->args.op == GW_TABLE_OP_PULL;
    const format c = format_of(p);
    header h = {0};
    size_t offered = 0;

    if (round_of(call, p) == 0)
        open_call(call, p, &c);
    /* A pull may run beside a change. */
    if (!pulls)
        h.held = (gw_table_counts){shard->rows.count, shard->candidates.count};
    if (p->shard_error.status == GW_OK)
        serve_requests(call, p, &c);
    if (p->shard_error.status == GW_OK && may_evict(p) && round_of(call, p) + 1 == p->rounds)
        offered = offer_victims(call, p);
    for (size_t r = 0; r < p->ranks; r++)
        finish_message(call, message_of(call, p, GW_REPLIES_SENT, r), h, &p->shard_error,
                       pulls ? p->lookups[r].count * shard->rows.dim * sizeof(float) : offered);
    gw_heap_finish(shard->heap);
    return 0;
}
