/* The collectives on device pointers. The host's results are the reference. */
#include "tests/runtime/cuda/gpu.h"
#include "tests/support/integers.h"
#include "tests/support/values.h"

#include <gradweave/audit.h>
#include <gradweave/collectives.h>
#include <gradweave/residuals.h>

#include <stdio.h>

enum {
    COUNT = 2501
};

/* Three steps, so that residuals count. `on_gpu` has a bit for each. */
static void compare(gw_engine *engine, gw_dtype type, const char *options, unsigned on_gpu,
                    bool in_place)
{
    const twin reference = twin_make(type, COUNT, false);
    rng r = rng_seeded((uint32_t)world_rank);
    char text[200];

    snprintf(text, sizeof text, "%s, chunk=4KiB", options);
    for (int step = 0; step < 3; step++) {
        const twin in = twin_make(type, COUNT, on_gpu >> step & 1);
        const twin out = in_place ? in : twin_make(type, COUNT, on_gpu >> step & 1);
        twin_draw(in, &r);
        memcpy(reference.data, in.host.data, in.host.bytes);
        twin_push(in);
        assert_ok(twin_reduce(engine, "gpu", in, out, text));
        assert_ok(twin_reduce(engine, "host", reference, reference, text));
        twin_pull(out);
        if (memcmp(out.host.data, reference.data, out.host.bytes) != 0)
            fail_msg("step %d of \"%s\" in type %d differs from the host's", step, text, type);
        if (!in_place)
            twin_free(out);
        twin_free(in);
    }
    assert_ok(gw_forget(engine, "gpu"));
    assert_ok(gw_forget(engine, "host"));
    twin_free(reference);
}

static const struct {
    gw_dtype type;
    const char *options;
} METHODS[] = {
    {GW_F32, "op=sum"},
    {GW_F64, "op=mean, algo=ring"},
    {GW_F32, "op=max, algo=tree"},
    {GW_F32, "op=min, algo=halving"},
    {GW_F32, "codec=1bit, block=256"},
    {GW_F32, "codec=1bit, threshold=mean, self=on, op=mean"},
    {GW_F64, "codec=4bit, block=100, algo=ring"},
    {GW_F32, "codec=8bit, algo=tree"},
    {GW_F32, "codec=drive, block=256, op=mean"},
    {GW_F32, "codec=topk, ratio=0.05, momentum=0.5, warmup=1"},
    {GW_F64, "codec=randk, ratio=0.1"},
    {GW_F32, "codec=fp16"},
    {GW_BF16, "op=mean"},
    {GW_F16, "codec=2bit"},
};

static void gpus_give_the_hosts_bits(void **state)
{
    for (size_t i = 0; i < LENGTH(METHODS); i++)
        compare(*state, METHODS[i].type, METHODS[i].options, 7, i % 2);
}

static void gpu_and_cpu_ranks_mix(void **state)
{
    for (size_t i = 0; i < LENGTH(METHODS); i++)
        compare(*state, METHODS[i].type, METHODS[i].options, (world_rank + i / 2) % 2 ? 7 : 0,
                i % 2 == 0);
}

/* With sums, one rank is on the host. */
static void integers_are_exact(void **state)
{
    static const char *const algorithms[] = {"striped", "ring", "tree", "oneshot"};

    for (size_t k = 0; k < LENGTH(INTEGER_TYPES) * LENGTH(OP_NAMES); k++) {
        const integer_type t = INTEGER_TYPES[k / LENGTH(OP_NAMES)];
        const gw_op op = k % LENGTH(OP_NAMES);
        const twin in = twin_make(t.type, COUNT, op != GW_OP_SUM || world_rank != 0);
        void *own = integers_draw(t, COUNT, world_rank);
        void *total = integers_total(t, op, COUNT, world_size);
        char options[80];

        snprintf(options, sizeof options, "op=%s, algo=%s, chunk=4KiB", OP_NAMES[op],
                 algorithms[k % LENGTH(algorithms)]);
        memcpy(in.host.data, own, in.host.bytes);
        twin_push(in);
        assert_ok(twin_reduce(*state, "integers", in, in, options));
        twin_pull(in);
        assert_memory_equal(in.host.data, total, COUNT * t.size);
        assert_ok(gw_forget(*state, "integers"));
        free(own);
        free(total);
        twin_free(in);
    }
}

static void residuals_follow_their_buffers(void **state)
{
    compare(*state, GW_F32, "codec=1bit", world_rank % 2 ? 5 : 2, true);
}

static void mixed_ranks_choose_one_graph(void **state)
{
    const twin t = twin_make(GW_F32, 300000, world_rank == 0);

    fill_pattern(t.host, world_rank, 0);
    twin_push(t);
    assert_ok(twin_reduce(*state, "large", t, t, NULL));
    twin_pull(t);
    assert_pattern(t.host, pattern_sum(world_size), 0);
    twin_free(t);
}

static void assert_parts(twin whole, int step)
{
    twin_pull(whole);
    for (int rank = 0; rank < world_size; rank++)
        assert_pattern((tensor){GW_F32, COUNT, 0, (float *)whole.host.data + (size_t)rank * COUNT},
                       rank + 1, step);
}

static void the_other_collectives_take_device_pointers(void **state)
{
    const twin part = twin_make(GW_F32, COUNT, true);
    const twin whole = twin_make(GW_F32, COUNT * (size_t)world_size, true);
    float ignored = 0;

    fill_pattern(part.host, world_rank, 0);
    twin_push(part);
    assert_ok(gw_allgather(*state, part.data, whole.data, COUNT, NULL, GW_F32, NULL));
    assert_parts(whole, 0);

    assert_ok(gw_reduce_scatter(*state, "parts", whole.data, part.data, COUNT, NULL, GW_F32, NULL));
    twin_pull(part);
    assert_pattern(part.host, world_size * (world_rank + 1), 0);

    fill_pattern(part.host, world_rank, 1);
    twin_push(part);
    assert_ok(gw_gather(*state, part.data, world_rank == 1 ? whole.data : &ignored, COUNT, NULL,
                        GW_F32, 1, NULL));
    if (world_rank == 1)
        assert_parts(whole, 1);

    twin_pull(part);
    tensor_fill(part.host, 0);
    twin_push(part);
    assert_ok(gw_scatter(*state, world_rank == 1 ? whole.data : &ignored, part.data, COUNT, NULL,
                         GW_F32, 1, NULL));
    twin_pull(part);
    assert_pattern(part.host, world_rank + 1, 1);

    assert_ok(gw_broadcast(*state, part.data, COUNT, GW_F32, 1, "algo=ring, chunk=4KiB"));
    twin_pull(part);
    assert_pattern(part.host, 2, 1);
    assert_ok(gw_allreduce(*state, "empty", part.data, part.data, 0, GW_F32, NULL));
    twin_free(part);
    twin_free(whole);
}

static void a_reduce_gives_the_hosts_bits(void **state)
{
    rng r = rng_seeded((uint32_t)world_rank);

    for (size_t i = 0; i < LENGTH(METHODS); i++) {
        const gw_dtype type = METHODS[i].type;
        const int root = (int)i % world_size;
        const twin t = twin_make(type, COUNT, i % 3 > 0 || world_rank > 0);
        const twin reference = twin_make(type, COUNT, false);
        char text[200];

        snprintf(text, sizeof text, "%s, chunk=4KiB", METHODS[i].options);
        for (int step = 0; step < 2; step++) {
            twin_draw(t, &r);
            memcpy(reference.data, t.host.data, t.host.bytes);
            twin_push(t);
            assert_ok(gw_reduce(*state, "gpu", t.data, t.data, COUNT, type, root, text));
            assert_ok(
                gw_reduce(*state, "host", reference.data, reference.data, COUNT, type, root, text));
            twin_pull(t);
            assert_memory_equal(t.host.data, reference.data, t.host.bytes);
        }
        assert_ok(gw_forget(*state, "gpu"));
        assert_ok(gw_forget(*state, "host"));
        twin_free(reference);
        twin_free(t);
    }
}

/* Steps 0 and 1 have equal parts, odd ones are in place, and from 6 on rank 0 is on the host. */
static void check_alltoall(gw_engine *engine, int step, size_t unit, const char *options)
{
    const bool on_gpu = step < 6 || world_rank > 0;
    const size_t room = 2 * unit * (size_t)world_size;
    const twin in = twin_make(GW_F32, room, on_gpu);
    const twin out = step % 2 ? in : twin_make(GW_F32, room, on_gpu);
    const tensor expected = tensor_make(GW_F32, room);
    size_t *counts = must_allocate(2 * (size_t)world_size, sizeof *counts);
    size_t *sent = step < 2 ? NULL : counts;
    size_t *received = step < 2 ? NULL : counts + world_size;
    const int skew = 2 - step % 2;

    for (int peer = 0; step >= 2 && peer < world_size; peer++) {
        sent[peer] = (size_t)((step + skew * world_rank + peer) % 3) * unit;
        received[peer] = (size_t)((step + skew * peer + world_rank) % 3) * unit;
    }
    fill_pattern(in.host, world_rank, step);
    memcpy(expected.data, out.host.data, expected.bytes);
    assert_ok(
        gw_alltoall(engine, in.host.data, expected.data, unit, sent, received, GW_F32, options));
    twin_push(in);
    if (out.data != in.data)
        twin_push(out);
    assert_ok(gw_alltoall(engine, in.data, out.data, unit, sent, received, GW_F32, options));
    twin_pull(out);
    assert_memory_equal(out.host.data, expected.data, expected.bytes);
    if (out.data != in.data)
        twin_free(out);
    twin_free(in);
    free(expected.data);
    free(counts);
}

static void an_alltoall_gives_the_hosts_bytes(void **state)
{
    for (int step = 0; step < 8; step++)
        check_alltoall(*state, step, COUNT, step % 3 ? "chunk=1KiB" : NULL);
    /* The ranks' totals differ, and yet they must cut the parts alike. */
    check_alltoall(*state, 6, 70000, NULL);
}

/* The sums are just in range, so that residuals and the errors of a coding take them out of it. */
static void a_reduce_scatter_of_large_halves_gives_the_hosts_bits(void **state)
{
    static const char *const methods[] = {"codec=topk, ratio=0.2", "codec=drive, block=256"};
    const size_t count = COUNT * (size_t)world_size;

    for (size_t i = 0; i < LENGTH(methods); i++) {
        const twin in = twin_make(GW_F16, count, true);
        const twin out = twin_make(GW_F16, COUNT, true);
        const tensor expected = tensor_make(GW_F16, COUNT);

        for (size_t j = 0; j < count; j++)
            value_set(GW_F16, in.host.data, j, (64000.0 - (double)(j % 97) * 64) / world_size);
        twin_push(in);
        for (int step = 0; step < 3; step++) {
            assert_ok(gw_reduce_scatter(*state, "gpu", in.data, out.data, COUNT, NULL, GW_F16,
                                        methods[i]));
            assert_ok(gw_reduce_scatter(*state, "host", in.host.data, expected.data, COUNT, NULL,
                                        GW_F16, methods[i]));
            twin_pull(out);
            assert_memory_equal(out.host.data, expected.data, out.host.bytes);
            for (size_t j = 0; j < COUNT; j++)
                assert_true(isfinite(value_at(GW_F16, expected.data, j)));
        }
        assert_ok(gw_forget(*state, "gpu"));
        assert_ok(gw_forget(*state, "host"));
        free(expected.data);
        twin_free(out);
        twin_free(in);
    }
}

static void residuals_on_a_gpu_can_be_read_and_set(void **state)
{
    const twin t = twin_make(GW_F32, COUNT, true);
    const tensor owed = tensor_make(GW_F32, COUNT);

    twin_push(t);
    assert_ok(twin_reduce(*state, "owing", t, t, "codec=1bit"));
    tensor_fill(owed, 3);
    assert_ok(gw_residual_set(*state, "owing", owed.data, COUNT));
    tensor_fill(owed, 0);
    assert_ok(gw_residual_get(*state, "owing", owed.data, COUNT));
    assert_all_equal(owed, 3);
    assert_fails(gw_residual_get(*state, "owing", t.data, COUNT), GW_ERR_UNSUPPORTED,
                 "host memory");

    assert_ok(twin_reduce(*state, "owing", t, t, "codec=1bit"));
    twin_pull(t);
    assert_all_equal(t.host, 3);
    free(owed.data);
    twin_free(t);
}

static void an_audit_reads_the_gpus_squares(void **state)
{
    gw_audit audits[2];

    for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
        const twin t = twin_make(GW_F32, COUNT, on_gpu);
        rng r = rng_seeded((uint32_t)world_rank);
        twin_draw(t, &r);
        twin_push(t);
        assert_ok(twin_reduce(*state, "audited", t, t, "codec=1bit, audit=on"));
        assert_ok(gw_audit_get(*state, "audited", &audits[on_gpu]));
        assert_ok(gw_forget(*state, "audited"));
        twin_free(t);
    }
    assert_true(audits[0].error > 0.1 && fabs(audits[1].error - audits[0].error) < 1e-9);
}

static void buffers_in_two_memories_are_refused(void **state)
{
    const twin in = twin_make(GW_F32, COUNT, true);
    const twin out = twin_make(GW_F32, COUNT, !is_last_rank());

    assert_fails(twin_reduce(*state, "split", in, out, NULL), GW_ERR_ARGUMENT,
                 "\"out\" is on the host");
    assert_engine_sums(*state, MPI_COMM_WORLD, 0);
    twin_free(in);
    twin_free(out);
}

int test_collectives(void)
{
    const struct CMUnitTest collectives[] = {
        engine_test(gpus_give_the_hosts_bits),
        engine_test(gpu_and_cpu_ranks_mix),
        engine_test(integers_are_exact),
        engine_test(residuals_follow_their_buffers),
        engine_test(mixed_ranks_choose_one_graph),
        engine_test(the_other_collectives_take_device_pointers),
        engine_test(a_reduce_gives_the_hosts_bits),
        engine_test(an_alltoall_gives_the_hosts_bytes),
        engine_test(a_reduce_scatter_of_large_halves_gives_the_hosts_bits),
        engine_test(residuals_on_a_gpu_can_be_read_and_set),
        engine_test(an_audit_reads_the_gpus_squares),
        engine_test(buffers_in_two_memories_are_refused),
    };
    return cmocka_run_group_tests(collectives, NULL, NULL);
}
