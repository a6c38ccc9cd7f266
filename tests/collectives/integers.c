/* Reductions of integers between real ranks. */
#include "tests/support/integers.h"

#include "tests/support/harness.h"

#include <stdio.h>

enum {
    COUNT = 1031
};

static gw_status allreduce(gw_engine *engine, integer_type t, gw_op op, size_t count,
                           const void *in, void *out, const char *method)
{
    char options[80];

    snprintf(options, sizeof options, "op=%s, %s", OP_NAMES[op], method);
    const gw_status status = gw_allreduce(engine, "x", in, out, count, t.type, options);
    return status == GW_OK ? gw_forget(engine, "x") : status;
}

static void no_bit_is_lost_beyond_the_precision_of_a_double(void **state)
{
    const int64_t large = (int64_t)1 << 53;
    int64_t value = world_rank < 2 ? large + world_rank : 0;

    assert_ok(gw_allreduce(*state, "x", &value, &value, 1, GW_I64, NULL));
    assert_int_equal(value, 2 * large + 1);
}

/*
 * Open MPI 4.1 saturates sums of 8 bits where it uses vectors, and MPICH 4.0 compares unsigned
 * values as if they were signed. The other tests cover the values that this takes out.
 */
static void avoid_faults_of_mpis(integer_type t, gw_op op, int8_t *bytes)
{
    for (size_t i = 0; op == GW_OP_SUM && t.size == 1 && i < COUNT; i++)
        bytes[i] = (int8_t)(t.is_signed ? bytes[i] / world_size : (uint8_t)bytes[i] / world_size);
    for (size_t i = 1; op != GW_OP_SUM && !t.is_signed && i <= COUNT; i++)
        bytes[i * t.size - 1] &= INT8_MAX;
}

static void results_are_those_of_mpi(void **state)
{
    const MPI_Datatype types[] = {MPI_INT8_T,   MPI_UINT8_T, MPI_INT32_T,
                                  MPI_UINT32_T, MPI_INT64_T, MPI_UINT64_T};
    const MPI_Op ops[] = {[GW_OP_SUM] = MPI_SUM, [GW_OP_MAX] = MPI_MAX, [GW_OP_MIN] = MPI_MIN};
    static uint64_t ours[COUNT], theirs[COUNT];

    for (size_t k = 0; k < LENGTH(INTEGER_TYPES); k++) {
        for (gw_op op = 0; op < LENGTH(ops); op++) {
            const integer_type t = INTEGER_TYPES[k];
            int8_t *in = integers_draw(t, COUNT, world_rank);

            avoid_faults_of_mpis(t, op, in);
            MPI_Allreduce(in, theirs, COUNT, types[k], ops[op], MPI_COMM_WORLD);
            assert_ok(allreduce(*state, t, op, COUNT, in, ours, ""));
            assert_memory_equal(ours, theirs, COUNT * t.size);
            free(in);
        }
    }
}

static void every_algorithm_wraps_alike_in_place(void **state)
{
    static const char *const methods[] = {
        "algo=striped, chunk=1B",       "algo=ring, chunk=100B", "algo=tree",
        "algo=hierarchical, chunk=1kB", "algo=halving",          "algo=oneshot, chunk=333B"};

    for (size_t k = 0; k < LENGTH(INTEGER_TYPES) * LENGTH(methods); k++) {
        const integer_type t = INTEGER_TYPES[k / LENGTH(methods)];
        const gw_op op = (k + k / LENGTH(methods)) % LENGTH(OP_NAMES);
        const size_t count = k % LENGTH(methods) == 0 ? 7 : COUNT;
        void *values = integers_draw(t, count, world_rank);
        void *total = integers_total(t, op, count, world_size);

        assert_ok(allreduce(*state, t, op, count, values, values, methods[k % LENGTH(methods)]));
        assert_memory_equal(values, total, count * t.size);
        free(values);
        free(total);
    }
}

static void requests_and_reduce_scatters_take_integers(void **state)
{
    const size_t count = (size_t)COUNT * world_size;

    for (size_t k = 0; k < LENGTH(INTEGER_TYPES); k++) {
        const integer_type t = INTEGER_TYPES[k];
        char *values = integers_draw(t, count, world_rank);
        char *total = integers_total(t, GW_OP_SUM, count, world_size);
        uint64_t part[COUNT];
        gw_request *request;

        assert_ok(gw_reduce_scatter(*state, "part", values, part, COUNT, NULL, t.type, NULL));
        assert_memory_equal(part, total + t.size * COUNT * world_rank, COUNT * t.size);
        assert_ok(gw_iallreduce(*state, "whole", values, values, count, t.type, NULL, &request));
        assert_ok(gw_request_wait(&request));
        assert_memory_equal(values, total, count * t.size);
        assert_ok(gw_forget(*state, "part"));
        assert_ok(gw_forget(*state, "whole"));
        free(values);
        free(total);
    }
}

static void what_would_round_is_refused_on_all_ranks(void **state)
{
    static const char *const lossy[] = {"codec=drive", "codec=32bit", "codec=topk",
                                        "codec=bf16",  "op=mean",     "momentum=0.9"};
    int64_t value = 7;

    for (size_t k = 0; k < LENGTH(INTEGER_TYPES) * LENGTH(lossy); k++) {
        const char *options = lossy[k % LENGTH(lossy)];
        assert_fails(gw_allreduce(*state, "x", &value, &value, 1,
                                  INTEGER_TYPES[k / LENGTH(lossy)].type,
                                  world_rank == 1 ? options : NULL),
                     GW_ERR_OPTION, k % LENGTH(lossy) < 5 ? options : "momentum");
    }
    assert_fails(gw_allreduce(*state, "x", &value, &value, 1, world_rank ? GW_I64 : GW_U64, NULL),
                 GW_ERR_MISMATCH, "u64");
    assert_int_equal(value, 7);
}

static void a_plan_of_integers_has_no_residual(void **state)
{
    int8_t values[2] = {1, 2};

    assert_ok(gw_allreduce(*state, "x", values, values, 1, GW_I8, "audit=on"));
    assert_fails(gw_residual_get(*state, "x", values, 1), GW_ERR_STATE, "i8");
    assert_fails(gw_residual_set(*state, "x", values, 1), GW_ERR_STATE, "i8");
    assert_ok(gw_residual_reset(*state, "x"));
    assert_memory_equal(values, ((int8_t[]){(int8_t)world_size, 2}), sizeof values);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(no_bit_is_lost_beyond_the_precision_of_a_double),
        engine_test(results_are_those_of_mpi),
        engine_test(every_algorithm_wraps_alike_in_place),
        engine_test(requests_and_reduce_scatters_take_integers),
        engine_test(what_would_round_is_refused_on_all_ranks),
        engine_test(a_plan_of_integers_has_no_residual),
    };
    return harness_main(argc, argv, tests);
}
