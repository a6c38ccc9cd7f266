#include "tests/table/model.h"

#include "codelets/table/row.h"
#include "codelets/table/wire.h"

/* A limit makes the pages small, so that these few keys fill many of them. */
const model_case model_cases[] = {
    {8, ""},
    {1, "chunk=256B, memory=64KiB, init=zero"},
    {5, "optimizer=adagrad, lr=0.5, bound=0.6, g0=2, chunk=1KiB, memory=128KiB, seed=7"},
    {17, "admit=3, chunk=2KiB, memory=256KiB, staleness=2"},
    {3, "optimizer=adagrad, admit=2, codec=8bit, chunk=512B"},
    {7, "codec=fp16"},
    {6, "op=mean, optimizer=adagrad, admit=2, chunk=1KiB"},
    {4, "codec=bf16, chunk=1KiB"},
    {2, "capacity=400, optimizer=adagrad, chunk=256B, memory=128KiB"},
    {9, "capacity=70, admit=2, staleness=1"},
    {1, "capacity=3, memory=64KiB"},
};
const size_t model_case_count = LENGTH(model_cases);

model *model_make(model_case c, uint32_t seed)
{
    model *m = calloc(1, sizeof *m);

    assert_non_null(m);
    m->dim = c.dim;
    m->options = gw_options_default();
    m->random = rng_seeded(seed);
    assert_ok(gw_options_parse(&m->options, c.options, GW_SCOPE_TABLE));
    return m;
}

/* Small keys, huge keys, and keys that differ only in their high bits. */
uint64_t model_key(size_t id)
{
    const uint64_t n = id / 3;
    const uint64_t keys[] = {n, UINT64_MAX - n, (n + 1) << 40};
    return keys[id % 3];
}

uint64_t model_rows(const model *m)
{
    uint64_t count = 0;
    for (size_t id = 0; id < MODEL_KEYS; id++)
        count += m->entries[id].has_row;
    return count;
}

uint64_t model_candidates(const model *m)
{
    uint64_t count = 0;
    for (size_t id = 0; id < MODEL_KEYS; id++)
        count += !m->entries[id].has_row && m->entries[id].named > 0;
    return count;
}

void model_read(const model *m, size_t id, float *row)
{
    if (m->entries[id].has_row)
        memmove(row, m->entries[id].row, m->dim * sizeof *row);
    else if (m->options.init == GW_INIT_ZERO)
        memset(row, 0, m->dim * sizeof *row);
    else
        gw_row_draw(model_key(id), m->options.seed, m->dim, row);
}

static void optimize(model *m, size_t id, const float *grad)
{
    const gw_options *o = &m->options;
    const bool adagrad = o->optimizer == GW_OPTIMIZER_ADAGRAD;
    model_entry *e = &m->entries[id];
    const float rate = (float)(adagrad ? o->lr * sqrt(o->g0 / (o->g0 + e->squares)) : o->lr);
    double squares = 0;

    e->time = m->clock;
    if (!e->has_row && ++e->named < o->admit)
        return;
    model_read(m, id, e->row);
    e->has_row = true;
    for (size_t i = 0; i < m->dim; i++) {
        const volatile float step = rate * grad[i]; /* rounded, even where it could be fused */
        e->row[i] -= step;
        if (adagrad)
            e->row[i] = fmaxf(fminf(e->row[i], (float)o->bound), -(float)o->bound);
        squares += (double)grad[i] * grad[i];
    }
    e->squares = (float)(e->squares + squares / (double)m->dim);
}

static void add_to(float *sum, bool *any, const float *row, size_t dim)
{
    for (size_t i = 0; i < dim; i++)
        sum[i] = *any ? sum[i] + row[i] : row[i];
    *any = true;
}

/* Each rank sums in the order of its batch, and those sums are coded and added in rank order. */
static void push(model *m, int ranks)
{
    static float totals[MODEL_KEYS][MODEL_DIM], sums[MODEL_KEYS][MODEL_DIM];
    bool pushed[MODEL_KEYS] = {false};

    for (const model_batch *b = m->batches; b < m->batches + ranks; b++) {
        bool named[MODEL_KEYS] = {false};
        float code[MODEL_DIM + 1];
        for (size_t i = 0; i < b->count; i++)
            add_to(sums[b->ids[i]], &named[b->ids[i]], b->values + i * m->dim, m->dim);
        for (size_t id = 0; id < MODEL_KEYS; id++) {
            if (!named[id])
                continue;
            gw_wire_encode(m->options.codec, 1, m->dim, sums[id], code);
            gw_wire_decode(m->options.codec, 1, m->dim, code, sums[id]);
            add_to(totals[id], &pushed[id], sums[id], m->dim);
        }
    }
    for (size_t id = 0; id < MODEL_KEYS; id++) {
        for (size_t i = 0; pushed[id] && m->options.op == GW_REDUCE_MEAN && i < m->dim; i++)
            totals[id][i] /= (float)ranks;
        if (pushed[id])
            optimize(m, id, totals[id]);
    }
}

static bool is_older(const model *m, size_t id, size_t other)
{
    const uint64_t times[] = {m->entries[id].time, m->entries[other].time};
    const uint64_t hashes[] = {gw_key_hash(model_key(id)), gw_key_hash(model_key(other))};

    if (times[0] != times[1])
        return times[0] < times[1];
    return hashes[0] % 16 != hashes[1] % 16 ? hashes[0] % 16 < hashes[1] % 16
                                            : hashes[0] < hashes[1];
}

static void evict_oldest(model *m, bool row)
{
    size_t oldest = MODEL_KEYS;

    for (size_t id = 0; id < MODEL_KEYS; id++) {
        const model_entry *e = &m->entries[id];
        if (e->has_row == row && (row || e->named > 0) &&
            (oldest == MODEL_KEYS || is_older(m, id, oldest)))
            oldest = id;
    }
    m->entries[oldest] = (model_entry){0};
    m->evicted += row;
}

void model_evict(model *m)
{
    const size_t capacity = m->options.capacity > 0 ? m->options.capacity : MODEL_KEYS;

    for (uint64_t count = model_rows(m); count > capacity; count--)
        evict_oldest(m, true);
    for (uint64_t count = model_candidates(m); count > capacity; count--)
        evict_oldest(m, false);
}

static size_t distinct_keys(const model *m, int ranks)
{
    bool named[MODEL_KEYS] = {false};
    size_t count = 0;

    for (const model_batch *b = m->batches; b < m->batches + ranks; b++)
        for (size_t i = 0; i < b->count; named[b->ids[i++]] = true)
            count += !named[b->ids[i]];
    return count;
}

static void draw(model *m, model_batch *b, int ranks)
{
    /* Most calls fit the capacity. */
    const size_t share =
        m->options.capacity > 0 ? 2 * m->options.capacity / (size_t)ranks + 1 : MODEL_BATCH;
    const size_t sizes[] = {0, GW_MIN(4, share), GW_MIN(60, share), GW_MIN(MODEL_BATCH, share)};
    const size_t spread = rng_below(&m->random, 3) == 0 ? 12 : MODEL_KEYS;
    /* A rank often keeps its keys from the call before, or all but the last. */
    const size_t kept = rng_below(&m->random, 3) == 0 ? b->count : 0;

    if (kept == 0)
        b->count = rng_below(&m->random, sizes[rng_below(&m->random, LENGTH(sizes))] + 1);
    for (size_t i = kept - (kept > 0 && rng_below(&m->random, 2) == 0); i < b->count; i++) {
        b->ids[i] = rng_below(&m->random, spread);
        b->keys[i] = model_key(b->ids[i]);
    }
    for (size_t i = 0; i < b->count * m->dim; i++)
        b->values[i] = (float)(2 * rng_uniform(&m->random) - 1);
}

void model_step(model *m, int ranks)
{
    static const gw_table_op verbs[] = {GW_TABLE_OP_PULL, GW_TABLE_OP_PULL, GW_TABLE_OP_PUSH,
                                        GW_TABLE_OP_PUSH, GW_TABLE_OP_PUSH, GW_TABLE_OP_INSERT,
                                        GW_TABLE_OP_ERASE};

    m->op = verbs[rng_below(&m->random, LENGTH(verbs))];
    for (model_batch *b = m->batches; b < m->batches + ranks; b++)
        draw(m, b, ranks);

    const bool writes = m->op == GW_TABLE_OP_PUSH || m->op == GW_TABLE_OP_INSERT;
    m->refused = writes && m->options.capacity > 0 && distinct_keys(m, ranks) > m->options.capacity;
    if (m->refused)
        return;
    m->clock += writes;
    for (model_batch *b = m->batches; b < m->batches + ranks; b++) {
        for (size_t i = 0; m->op != GW_TABLE_OP_PUSH && i < b->count; i++) {
            model_entry *e = &m->entries[b->ids[i]];
            if (m->op == GW_TABLE_OP_PULL)
                model_read(m, b->ids[i], b->values + i * m->dim);
            else
                *e = (model_entry){.has_row = m->op == GW_TABLE_OP_INSERT, .time = m->clock};
            if (m->op == GW_TABLE_OP_INSERT)
                memcpy(e->row, b->values + i * m->dim, m->dim * sizeof(float));
        }
    }
    if (m->op == GW_TABLE_OP_PUSH)
        push(m, ranks);
    model_evict(m);
}
