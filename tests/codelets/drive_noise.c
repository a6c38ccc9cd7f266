/* Where the noise of `drive` goes: its size at each number of bits, its units, and its feedback. */
#include "tests/codelets/sets.h"

enum {
    ROWS = 300, /* two panels */
    COLUMNS = 90,
    COUNT = ROWS * COLUMNS
};

static gw_drive drive_of(int bits, size_t columns)
{
    return (gw_drive){under_test.type, 1024, bits, .rows.columns = columns};
}

/* Each call draws other signs. */
static void round_trip(gw_drive *d, const void *in, int8_t *errors, void *out)
{
    d->key++;
    uint8_t *code = must_allocate(gw_drive_bytes(d, COUNT), 1);
    under_test.kernels->drive_encode(d, COUNT, in, errors, code);
    under_test.kernels->drive_decode(d, COUNT, code, &(gw_sink){.out = out});
    free(code);
}

static void the_squared_error_is_that_of_the_best_levels(void **state)
{
    static const double expected[] = {0.571, 0.133, 0.0358, 0.0096};
    void *in = normal_values(COUNT, 1);
    void *out = filled(COUNT, 0);

    (void)state;
    for (int bits = 1; bits <= GW_DRIVE_MAX_BITS; bits++) {
        gw_drive d = drive_of(bits, 0);
        double squares = 0, errors = 0, along = 0;

        round_trip(&d, in, NULL, out);
        for (size_t i = 0; i < COUNT; i++) {
            squares += pow(get(in, i), 2);
            errors += pow(get(out, i) - get(in, i), 2);
            along += get(out, i) * get(in, i);
        }
        assert_near(errors / squares, expected[bits - 1], 0.05 * expected[bits - 1]);
        assert_near(along / squares, 1, 1e-5);
    }
    free(in);
    free(out);
}

/* Rows over eight orders of magnitude and columns over three, and some of each without any. */
static double size_at(size_t i)
{
    const size_t row = i / COLUMNS, column = i % COLUMNS;
    return row % 7 == 3 || column == 5 ? 0 : pow(10, -(double)(row % 9) - (double)(column % 4));
}

static void *uneven_values(void)
{
    void *values = normal_values(COUNT, 2);
    for (size_t i = 0; i < COUNT; i++)
        set(values, i, get(values, i) * size_at(i));
    return values;
}

static void each_row_and_column_gets_noise_of_its_own_size(void **state)
{
    gw_drive d = drive_of(1, COLUMNS);
    void *in = uneven_values();
    void *out = filled(COUNT, 1);
    int8_t errors[COUNT] = {0};

    (void)state;
    for (int step = 0; step < 2; step++) {
        double by_row[ROWS] = {0}, by_column[COLUMNS] = {0};

        round_trip(&d, in, errors, out);
        for (size_t i = 0; i < COUNT; i++) {
            const double error = size_at(i) > 0 ? (get(out, i) - get(in, i)) / size_at(i) : 0;
            assert_true(size_at(i) > 0 || (get(out, i) == 0 && !signbit(get(out, i))));
            by_row[i / COLUMNS] += error * error / COLUMNS;
            by_column[i % COLUMNS] += error * error / ROWS;
        }
        assert_true(values_largest(GW_F64, by_row, 0, ROWS) < 4);
        assert_true(values_largest(GW_F64, by_column, 0, COLUMNS) < 2);
    }
    free(in);
    free(out);
}

/* A loss scale may change between steps, and the errors are not told. */
static void a_power_of_two_changes_nothing_else(void **state)
{
    gw_drive drives[] = {drive_of(2, COLUMNS), drive_of(2, COLUMNS)};
    void *in = uneven_values();
    void *scaled = filled(COUNT, 0);
    void *out = filled(COUNT, 0);
    int8_t errors[2][COUNT] = {0};

    (void)state;
    for (int exponent = -40; exponent <= 40; exponent += 20) {
        for (size_t i = 0; i < COUNT; i++)
            set(scaled, i, ldexp(get(in, i), exponent));
        round_trip(&drives[0], in, errors[0], out);
        round_trip(&drives[1], scaled, errors[1], scaled);
        for (size_t i = 0; i < COUNT; i++)
            assert_near(get(scaled, i), ldexp(get(out, i), exponent), 0);
    }
    free(in);
    free(scaled);
    free(out);
}

/* The squared error of the sum of many steps, over that of their inputs. */
static double error_of_sum(bool feedback)
{
    gw_drive d = drive_of(1, COLUMNS);
    double *sum = must_allocate(COUNT, sizeof *sum);
    void *out = filled(COUNT, 0);
    int8_t errors[COUNT] = {0};
    double squares = 0, error = 0;

    for (uint32_t step = 0; step < 40; step++) {
        void *in = normal_values(COUNT, 10 + step);
        round_trip(&d, in, feedback ? errors : NULL, out);
        for (size_t i = 0; i < COUNT; i++) {
            sum[i] += get(out, i) - get(in, i);
            squares += pow(get(in, i), 2);
        }
        free(in);
    }
    for (size_t i = 0; i < COUNT; i++)
        error += sum[i] * sum[i];
    free(sum);
    free(out);
    return error / squares;
}

static void feedback_cancels_most_noise_between_steps(void **state)
{
    (void)state;
    assert_near(error_of_sum(false), 0.59, 0.04);
    assert_true(error_of_sum(true) < 0.27);
}

static void errors_are_never_sent_by_themselves_or_spoiled(void **state)
{
    gw_drive d = drive_of(1, 0);
    void *in = filled(COUNT, 0);
    void *out = filled(COUNT, 1);
    int8_t errors[COUNT], before[COUNT];

    (void)state;
    memset(errors, 100, COUNT);
    memset(before, 100, COUNT);
    round_trip(&d, in, errors, out);
    assert_memory_equal(out, in, COUNT * under_test.size);
    set(in, 7, NAN);
    round_trip(&d, in, errors, out);
    assert_true(isnan(get(out, 7)));
    assert_memory_equal(errors, before, COUNT);
    free(in);
    free(out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_squared_error_is_that_of_the_best_levels),
        cmocka_unit_test(each_row_and_column_gets_noise_of_its_own_size),
        cmocka_unit_test(a_power_of_two_changes_nothing_else),
        cmocka_unit_test(feedback_cancels_most_noise_between_steps),
        cmocka_unit_test(errors_are_never_sent_by_themselves_or_spoiled),
    };
    int failed = 0;
    for (int number = 0; choose_set(number); number++)
        failed += cmocka_run_group_tests(tests, NULL, NULL);
    return failed != 0;
}
