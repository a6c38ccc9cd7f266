#include "tests/sync/replica.h"

#include <stdio.h>

static size_t count_of(int part)
{
    return PART_STARTS[part + 1] - PART_STARTS[part];
}

static int part_of(size_t i)
{
    int part = 0;
    while (i >= PART_STARTS[part + 1])
        part++;
    return part;
}

replica replica_open(gw_engine *engine, const char *options)
{
    char text[200];
    replica r;

    snprintf(text, sizeof text, "exchange=weights, chunk=1KiB, %s", options);
    assert_ok(gw_sync_create(engine, text, &r.sync));
    for (int part = 0; part < PARTS; part++) {
        r.parts[part] = values_new(PART_TYPES[part], count_of(part));
        snprintf(text, sizeof text, "shape=%zux%d", count_of(part) / ROW, ROW);
        assert_ok(gw_sync_add(r.sync, PART_NAMES[part], r.parts[part], count_of(part),
                              PART_TYPES[part], text, NULL));
    }
    for (size_t i = 0; i < WEIGHTS; i++)
        replica_set(&r, i, first_weight(world_rank, i));
    assert_ok(gw_sync_commit(r.sync));
    return r;
}

gw_status replica_close(replica *r)
{
    const gw_status status = gw_sync_destroy(r->sync);

    for (int part = 0; part < PARTS; part++)
        free(r->parts[part]);
    return status;
}

double replica_get(const replica *r, size_t i)
{
    const int part = part_of(i);
    return value_at(PART_TYPES[part], r->parts[part], i - PART_STARTS[part]);
}

void replica_set(const replica *r, size_t i, double value)
{
    const int part = part_of(i);
    value_set(PART_TYPES[part], r->parts[part], i - PART_STARTS[part], value);
}

uint64_t replica_counter(const replica *r, gw_sync_stat counter)
{
    uint64_t value = 0;
    assert_ok(gw_sync_counter(r->sync, counter, &value));
    return value;
}

double rounded(size_t i, double value)
{
    double room;

    value_set(PART_TYPES[part_of(i)], &room, 0, value);
    return value_at(PART_TYPES[part_of(i)], &room, 0);
}

double tolerance(size_t i)
{
    static const double by_part[PARTS] = {1e-5, 1e-13, 0, 0x1p-8, 0x1p-5};
    return by_part[part_of(i)];
}

static double noise(int rank, uint64_t step, size_t i)
{
    rng r = rng_seeded((uint32_t)((step * 16 + (uint64_t)rank) * WEIGHTS + i));
    rng_uniform(&r);
    return 2 * rng_uniform(&r) - 1;
}

double first_weight(int rank, size_t i)
{
    return i % ROW == 1 ? -0.0 : rounded(i, noise(rank, 1000, i));
}

double next_weight(int rank, uint64_t step, size_t i, double weight)
{
    return is_idle(i) ? weight : rounded(i, 0.75 * weight + 0.5 * noise(rank, step, i));
}

void replica_learn(const replica *r)
{
    const uint64_t step = replica_counter(r, GW_SYNC_STEPS);

    for (size_t i = 0; i < WEIGHTS; i++)
        replica_set(r, i, next_weight(world_rank, step, i, replica_get(r, i)));
}

void replica_end_step(const replica *r)
{
    for (int part = 0; part < PARTS; part++)
        assert_ok(gw_sync_ready(r->sync, (part + world_rank) % PARTS));
    assert_ok(gw_sync_wait(r->sync));
}

void replica_steps(const replica *r, int steps)
{
    for (int step = 0; step < steps; step++) {
        replica_learn(r);
        replica_end_step(r);
    }
}

void replica_read(const replica *r, double weights[WEIGHTS])
{
    for (size_t i = 0; i < WEIGHTS; i++)
        weights[i] = replica_get(r, i);
}

void assert_same_bits(const replica *a, const replica *b)
{
    for (int part = 0; part < PARTS; part++)
        assert_memory_equal(a->parts[part], b->parts[part],
                            count_of(part) * value_size(PART_TYPES[part]));
}
