/* An MPI program for `gradweave run --min-size 16KiB --options codec=...` on 2 ranks. */
#include "tests/support/testing.h"

#include <math.h>
#include <mpi.h>
#include <pthread.h>

enum {
    COUNT = 8192,
    SIZES = 40, /* more than an engine keeps plans for */
    ROUNDS = 16
};

static float in[COUNT + SIZES], out[COUNT + SIZES];

/* The result's distance from `factor` times the input, which all ranks share, over its length. */
static double error_of(const float *result, int count, double factor)
{
    double error = 0, length = 0;

    for (int i = 0; i < count; i++) {
        error += pow(result[i] - factor * in[i], 2);
        length += pow(factor * in[i], 2);
    }
    return sqrt(error / length);
}

static double error_of_call(int count, MPI_Op op, double factor)
{
    assert_int_equal(MPI_Allreduce(in, out, count, MPI_FLOAT, op, MPI_COMM_WORLD), MPI_SUCCESS);
    return error_of(out, count, factor);
}

static void only_large_sums_of_floats_are_coded(void **state)
{
    (void)state;
    static int64_t integers[COUNT];

    assert_true(error_of_call(COUNT, MPI_SUM, 2) > 0.01);
    assert_true(error_of_call(4095, MPI_SUM, 2) == 0);
    assert_true(error_of_call(COUNT, MPI_MAX, 1) == 0);

    for (int i = 0; i < COUNT; i++)
        integers[i] = ((int64_t)1 << 53) + i;
    MPI_Allreduce(MPI_IN_PLACE, integers, COUNT, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    for (int64_t i = 0; i < COUNT; i++)
        assert_int_equal(integers[i], ((int64_t)1 << 54) + 2 * i);
}

static void nothing_of_one_call_reaches_the_next(void **state)
{
    (void)state;
    static const float zeros[COUNT];

    assert_true(error_of_call(COUNT, MPI_SUM, 2) > 0.01);
    MPI_Allreduce(zeros, out, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < COUNT; i++)
        assert_true(out[i] == 0);
}

/* Sixteen independent codings have a quarter of one's error. */
static void assert_noise_averages_out(int sizes, MPI_Comm (*comm_for_round)(void))
{
    float total[COUNT] = {0};
    const double once = error_of_call(COUNT, MPI_SUM, 2);

    for (int round = 0; round < ROUNDS; round++) {
        MPI_Comm comm = comm_for_round();
        for (int extra = sizes - 1; extra >= 0; extra--)
            MPI_Allreduce(in, out, COUNT + extra, MPI_FLOAT, MPI_SUM, comm);
        for (int i = 0; i < COUNT; i++)
            total[i] += out[i];
        if (comm != MPI_COMM_WORLD)
            MPI_Comm_free(&comm);
    }
    assert_true(error_of(total, COUNT, 2 * ROUNDS) < once / 3);
}

static MPI_Comm the_world(void)
{
    return MPI_COMM_WORLD;
}

static MPI_Comm a_new_one(void)
{
    MPI_Comm comm;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    return comm;
}

static void noise_does_not_repeat(void **state)
{
    (void)state;
    assert_noise_averages_out(SIZES, the_world);
    assert_noise_averages_out(1, a_new_one);
}

static void *sum_on_a_thread(void *error)
{
    *(double *)error = error_of_call(COUNT, MPI_SUM, 2);
    return NULL;
}

/* MPI_Init() promises otherwise, but MPI serves such programs. */
static void another_thread_is_served(void **state)
{
    (void)state;
    pthread_t thread;
    double error = 0;

    assert_int_equal(pthread_create(&thread, NULL, sum_on_a_thread, &error), 0);
    pthread_join(thread, NULL);
    assert_true(error > 0.01 && error < 1.5);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_large_sums_of_floats_are_coded),
        cmocka_unit_test(nothing_of_one_call_reaches_the_next),
        cmocka_unit_test(another_thread_is_served),
        cmocka_unit_test(noise_does_not_repeat),
    };

    MPI_Init(&argc, &argv);
    for (size_t i = 0; i < LENGTH(in); i++)
        in[i] = sinf((float)(i * i % 9973));
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failures > 0;
}
