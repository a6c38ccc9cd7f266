#include "tests/sync/fixture.h"

const char *tensor_name(int index)
{
    static const char names[MOST_TENSORS][2] = {"A", "B", "C", "D", "E", "F",
                                                "G", "H", "I", "J", "K", "L"};
    return names[index];
}

model model_create(gw_engine *engine, const char *options)
{
    model m = {0};
    assert_ok(gw_sync_create(engine, options, &m.sync));
    return m;
}

void model_add(model *m, gw_dtype type, size_t count, const char *options)
{
    tensor *t = &m->tensors[m->count];
    int index = -1;

    *t = tensor_make(type, count);
    assert_ok(gw_sync_add(m->sync, tensor_name(m->count), t->data, count, type, options, &index));
    assert_int_equal(index, m->count++);
}

model model_open(gw_engine *engine, const char *options, int tensors, size_t count)
{
    model m = model_create(engine, options);

    for (int i = 0; i < tensors; i++)
        model_add(&m, GW_F32, count, NULL);
    assert_ok(gw_sync_commit(m.sync));
    return m;
}

gw_status model_close(model *m)
{
    const gw_status status = gw_sync_destroy(m->sync);

    for (int i = 0; i < m->count; i++)
        free(m->tensors[i].data);
    return status;
}

void model_fill(const model *m, double value)
{
    for (int i = 0; i < m->count; i++)
        tensor_fill(m->tensors[i], value);
}

void model_draw(const model *m, uint32_t seed)
{
    rng r = rng_seeded(100 * seed + world_rank);
    for (int i = 0; i < m->count; i++)
        tensor_draw(m->tensors[i], &r);
}

void model_mark(const model *m)
{
    for (int i = 0; i < m->count; i++)
        assert_ok(gw_sync_ready(m->sync, i));
}

void model_step(const model *m)
{
    model_mark(m);
    assert_ok(gw_sync_wait(m->sync));
}

void assert_model_equals(const model *m, double value)
{
    for (int i = 0; i < m->count; i++)
        assert_all_equal(m->tensors[i], value);
}

void assert_same_tensors(const model *a, const model *b)
{
    for (int i = 0; i < a->count; i++)
        assert_memory_equal(a->tensors[i].data, b->tensors[i].data, a->tensors[i].bytes);
}

tensor model_residual(const model *m, int index)
{
    const tensor t = tensor_make(m->tensors[index].type, m->tensors[index].count);

    assert_ok(gw_sync_residual_get(m->sync, tensor_name(index), t.data, t.count));
    assert_same_on_all_ranks(MPI_COMM_WORLD, t.data, t.bytes);
    return t;
}

uint64_t stat_of(const model *m, gw_sync_stat counter)
{
    uint64_t value = 0;
    assert_ok(gw_sync_counter(m->sync, counter, &value));
    return value;
}

gw_step_info info_of(const model *m, uint64_t step)
{
    gw_step_info info = {0};
    assert_ok(gw_sync_step_info(m->sync, step, &info));
    return info;
}

void assert_delivered(const model *m, uint64_t first, uint64_t count)
{
    uint64_t got[2] = {0};

    assert_ok(gw_sync_delivered(m->sync, &got[0], &got[1]));
    assert_int_equal(got[0], first);
    assert_int_equal(got[1], count);
}
