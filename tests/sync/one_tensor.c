#include "tests/sync/one_tensor.h"

#include <stdio.h>

void run_open(run *r, gw_engine *engine, gw_dtype type, const char *options, const char *more)
{
    char text[200];

    snprintf(text, sizeof text, "%s, %s", options, more);
    *r = (run){.m = model_create(engine, text), .type = type};
    assert_ok(gw_sync_add(r->m.sync, "A", r->values, COUNT, type, NULL, NULL));
    assert_ok(gw_sync_commit(r->m.sync));
}

double at(const run *r, size_t i)
{
    return value_at(r->type, r->values, i);
}

void fill(run *r, double value)
{
    for (size_t i = 0; i < COUNT; i++)
        value_set(r->type, r->values, i, value);
}

uint64_t nonfinite_steps(const run *r)
{
    return stat_of(&r->m, GW_SYNC_NONFINITE_STEPS);
}

void take(run *r, uint64_t nonfinite_before)
{
    for (size_t i = 0; i < COUNT; i++) {
        assert_true(isfinite(at(r, i)) || nonfinite_steps(r) > nonfinite_before);
        r->total[i] += isfinite(at(r, i)) ? at(r, i) : 0;
    }
}

void step(run *r)
{
    const uint64_t before = nonfinite_steps(r);

    assert_ok(gw_sync_ready(r->m.sync, 0));
    assert_ok(gw_sync_wait(r->m.sync));
    take(r, before);
}

void steps_on(run *r, int steps, double value)
{
    for (int i = 0; i < steps; i++) {
        fill(r, value);
        step(r);
    }
}

void drain(run *r)
{
    const uint64_t before = nonfinite_steps(r);

    assert_ok(gw_sync_drain(r->m.sync));
    take(r, before);
}

void read_residual(run *r)
{
    assert_ok(gw_sync_residual_get(r->m.sync, "A", r->residual, COUNT));
}

void set_residual(run *r, float value)
{
    for (size_t i = 0; i < COUNT; i++)
        r->residual[i] = value;
    assert_ok(gw_sync_residual_set(r->m.sync, "A", r->residual, COUNT));
}

void assert_values(const run *r, double value)
{
    for (size_t i = 0; i < COUNT; i++)
        if (at(r, i) != value)
            fail_msg("value %zu is %g, not %g", i, at(r, i), value);
}

void assert_total(const run *r, double value)
{
    const double tolerance = fabs(value) * (r->type == GW_BF16 ? 0x1p-7 : 0x1p-10);

    for (size_t i = 0; i < COUNT; i++)
        if (!(fabs(r->total[i] - value) <= tolerance))
            fail_msg("%g was delivered at %zu, not %g", r->total[i], i, value);
}

static const char *checkpoint_path(void)
{
    static char path[64];
    snprintf(path, sizeof path, "ranges-%d.safetensors", world_size);
    return path;
}

void move_state(const run *from, const run *to)
{
    assert_ok(gw_sync_save(from->m.sync, checkpoint_path()));
    assert_ok(gw_sync_load(to->m.sync, checkpoint_path()));
    if (world_rank == 0)
        assert_int_equal(remove(checkpoint_path()), 0);
}
