/* The DRIVE kernels against the definition in drive.h, and on the rare blocks. */
#include "tests/codelets/sets.h"

#include <Random123/philox.h>

static gw_drive drive_of(size_t block)
{
    return (gw_drive){under_test.type, block, 1, .key = 0x0123456789abcdefU, .first_block = 5};
}

static uint8_t *encoded(const gw_drive *d, size_t count, const void *in)
{
    uint8_t *code = must_allocate(gw_drive_bytes(d, count), 1);
    under_test.kernels->drive_encode(d, count, in, NULL, code);
    return code;
}

static void *decoded(const gw_drive *d, size_t count, const void *code)
{
    void *out = filled(count, 99);
    under_test.kernels->drive_decode(d, count, code, &(gw_sink){.out = out});
    return out;
}

static void *round_trip(const gw_drive *d, size_t count, const void *in, bool finite)
{
    uint8_t *code = encoded(d, count, in);
    void *out = decoded(d, count, code);
    assert_int_equal(under_test.kernels->drive_is_finite(d, count, code), finite);
    free(code);
    return out;
}

static double random_sign(const gw_drive *d, size_t i)
{
    const philox4x64_ctr_t counter = {{d->first_block, i / 1024, i % 32 / 8, 0}};
    const uint64_t word = philox4x64_R(7, counter, (philox4x64_key_t){{d->key, 1}}).v[i % 8 / 2];
    return word >> (i % 2 * 32 + 31 - i % 1024 / 32) & 1 ? -1 : 1;
}

/* Row `row` of the Walsh-Hadamard matrix times `x`. */
static double row_times(size_t row, const double *x, size_t width)
{
    long double sum = 0;
    for (size_t i = 0; i < width; i++)
        sum += __builtin_parityl(row & i) ? -x[i] : x[i];
    return (double)sum;
}

static void check_block(size_t n, size_t width)
{
    const gw_drive d = drive_of(width);
    const double tolerance = 256 * under_test.epsilon;
    void *in = normal_values(n, (uint32_t)n);
    uint8_t *code = encoded(&d, n, in);
    void *out = decoded(&d, n, code);
    double *x = must_allocate(width, sizeof *x);
    double *signs = must_allocate(width, sizeof *signs);
    double squares = 0;
    double magnitudes = 0;

    for (size_t i = 0; i < n; i++)
        x[i] = random_sign(&d, i) * get(in, i);
    for (size_t i = 0; i < width; i++) {
        const double y = row_times(i, x, width) / sqrt((double)width);
        signs[i] = code[under_test.size + i / 8] >> i % 8 & 1 ? -1 : 1;
        assert_true(signs[i] * y > -tolerance);
        squares += y * y;
        magnitudes += fabs(y);
    }
    const double scale = squares / magnitudes / sqrt((double)width);
    assert_near(get(code, 0), scale, tolerance * scale);
    for (size_t i = 0; i < n; i++) {
        const double expected = random_sign(&d, i) * row_times(i, signs, width) * scale;
        assert_near(get(out, i), expected, tolerance * fabs(expected));
    }
    free(in);
    free(code);
    free(out);
    free(x);
    free(signs);
}

static void a_block_follows_the_matrix_definition(void **state)
{
    static const size_t shapes[][2] = {{32, 32},   {33, 64},   {64, 64},     {100, 128},
                                       {256, 256}, {511, 512}, {1024, 1024}, {1061, 2048}};
    (void)state;
    for (size_t i = 0; i < LENGTH(shapes); i++)
        check_block(shapes[i][0], shapes[i][1]);
}

static void sizes_are_as_documented(void **state)
{
    const gw_drive d = drive_of(1024);
    const size_t size = under_test.size;

    (void)state;
    assert_int_equal(gw_drive_bytes(&d, 0), 0);
    assert_int_equal(gw_drive_bytes(&d, 31), 31 * size);
    assert_int_equal(gw_drive_bytes(&d, 32), 2 * size);
    assert_int_equal(gw_drive_bytes(&d, 2048 + 129), 3 * size + 256 + 32);
    assert_true(gw_drive_takes_block(32) && gw_drive_takes_block(16384));
    assert_false(gw_drive_takes_block(0) || gw_drive_takes_block(16) ||
                 gw_drive_takes_block(1000) || gw_drive_takes_block(32768));
}

static void chunks_give_the_code_of_the_whole_and_a_short_end_is_exact(void **state)
{
    gw_drive d = drive_of(64);
    void *in = normal_values(192 + 31, 1);
    uint8_t *whole = encoded(&d, 192 + 31, in);
    void *out = decoded(&d, 192 + 31, whole);

    (void)state;
    d.first_block += 2;
    uint8_t *rest = encoded(&d, 64 + 31, (char *)in + 128 * under_test.size);
    assert_memory_equal(whole + gw_drive_bytes(&d, 128), rest, gw_drive_bytes(&d, 64 + 31));
    for (size_t i = 192; i < 192 + 31; i++)
        assert_near(get(out, i), get(in, i), 0);
    free(in);
    free(whole);
    free(out);
    free(rest);
}

static void every_magnitude_decodes_as_one_does(void **state)
{
    const size_t n = 300;
    const gw_drive d = drive_of(256);
    const int top = under_test.max_exponent;
    const double spacing = ldexp(under_test.epsilon, 2 - top); /* of subnormals */
    void *in = normal_values(n, 2);
    void *scaled = filled(n, 0);

    (void)state;
    for (size_t i = 0; i < n; i++) /* Few digits, which subnormals keep. */
        set(in, i, round(16 * get(in, i)) / 16);
    void *expected = round_trip(&d, n, in, true);
    for (int exponent = -top - 15; exponent < top - 3; exponent++) {
        for (size_t i = 0; i < n; i++)
            set(scaled, i, ldexp(get(in, i), exponent));
        void *out = round_trip(&d, n, scaled, true);
        for (size_t i = 0; i < n; i++)
            assert_near(get(out, i), ldexp(get(expected, i), exponent), spacing);
        free(out);
    }
    free(in);
    free(scaled);
    free(expected);
}

static void the_largest_values_stay_finite_and_zeros_stay_zeros(void **state)
{
    const size_t n = GW_DRIVE_MAX_BLOCK + 40;
    const gw_drive d = drive_of(GW_DRIVE_MAX_BLOCK);
    void *largest = filled(n, under_test.largest);
    void *zeros = filled(n, 0);
    void *large_out = round_trip(&d, n, largest, true);
    void *zero_out = round_trip(&d, n, zeros, true);

    (void)state;
    for (size_t i = 0; i < n; i++)
        assert_true(isfinite(get(large_out, i)));
    assert_near(values_largest(d.type, large_out, 0, n), under_test.largest, 0);
    assert_memory_equal(zero_out, zeros, n * under_test.size);
    free(largest);
    free(zeros);
    free(large_out);
    free(zero_out);
}

/* It also takes the decoder's integers to their limit. */
static void a_lone_value_is_exact(void **state)
{
    const size_t n = GW_DRIVE_MAX_BLOCK;
    const gw_drive d = drive_of(n);
    const double values[] = {3, -3, ldexp(1, under_test.max_exponent - 1)};

    (void)state;
    for (size_t k = 0; k < LENGTH(values); k++) {
        void *in = filled(n, 0);
        set(in, 12345, values[k]);
        void *out = round_trip(&d, n, in, true);
        assert_memory_equal(out, in, n * under_test.size);
        free(in);
        free(out);
    }
}

static void a_non_finite_value_shows_in_its_block_alone(void **state)
{
    static const double strange[] = {NAN, INFINITY, -INFINITY};
    const size_t n = 128 + 7;
    const gw_drive d = drive_of(64);

    (void)state;
    for (size_t at = 0; at < n; at++) {
        void *in = normal_values(n, 3);
        set(in, at, strange[at % LENGTH(strange)]);
        void *out = round_trip(&d, n, in, false);
        for (size_t i = 0; i < n; i++)
            assert_int_equal(!isfinite(get(out, i)), at < 128 ? i / 64 == at / 64 : i == at);
        free(in);
        free(out);
    }
}

static void any_bytes_decode_as_finite_as_they_are_said_to(void **state)
{
    const gw_drive d = drive_of(64);
    rng r = rng_seeded(4);

    (void)state;
    for (int round = 0; round < 2000; round++) {
        const size_t n = rng_below(&r, 200);
        uint8_t *code = must_allocate(gw_drive_bytes(&d, n), 1);
        bool finite = true;

        for (size_t i = 0; i < gw_drive_bytes(&d, n); i++)
            code[i] = (uint8_t)(rng_below(&r, 4) == 0 ? 255 : rng_below(&r, 256));
        void *out = decoded(&d, n, code);
        for (size_t i = 0; i < n; i++)
            finite &= isfinite(get(out, i)) != 0;
        assert_int_equal(under_test.kernels->drive_is_finite(&d, n, code), finite);
        free(code);
        free(out);
    }
}

static void a_sink_adds_and_divides(void **state)
{
    const size_t n = 128 + 40;
    const gw_drive d = drive_of(128);
    void *in = normal_values(n, 5);
    uint8_t *code = encoded(&d, n, in);
    void *plain = decoded(&d, n, code);
    void *sum = filled(n, 10);

    (void)state;
    under_test.kernels->drive_decode(&d, n, code, &(gw_sink){sum, sum, 3});
    for (size_t i = 0; i < n; i++)
        assert_near(get(sum, i), (10 + get(plain, i)) / 3, 8 * under_test.epsilon);
    free(in);
    free(code);
    free(plain);
    free(sum);
}

/* The byte of a unit that is a power of two. */
static int unit_byte(int exponent)
{
    return 2 * (exponent + 127) - 84;
}

/* The columns' magnitudes have a mean of about 1. */
static int column_exponent(size_t column)
{
    return (const int[]){-1, 1, 0, -1}[(column + column / 1000) % 4];
}

static void check_units(size_t rows, size_t columns)
{
    const size_t n = rows * columns;
    gw_drive d = drive_of(1024);
    void *in = filled(n, 0);

    d.rows.columns = columns;
    for (size_t i = 0; i < n; i++)
        set(in, i,
            ldexp(i % 3 ? 1 : -1, (int)(i / columns % 7) +
                                      column_exponent(i % columns + i / columns / GW_DRIVE_PANEL)));
    const gw_drive_parts parts = gw_drive_parts_of(&d, n);
    uint8_t *code = encoded(&d, n, in);
    for (size_t row = 0; row < rows; row++) {
        const uint8_t *units = code + gw_drive_columns_at(&d, parts, row);
        assert_int_equal(code[parts.row_units + row], unit_byte((int)(row % 7)));
        for (size_t i = 0; i < columns; i++)
            assert_int_equal(units[i],
                             unit_byte(ilogb(get(in, row * columns + i)) - (int)(row % 7)));
    }
    free(in);
    free(code);
}

static void every_row_and_column_gets_its_unit(void **state)
{
    (void)state;
    check_units(80, 4107); /* more columns than are measured at a time */
    check_units(256, 100); /* two panels */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_follows_the_matrix_definition),
        cmocka_unit_test(sizes_are_as_documented),
        cmocka_unit_test(chunks_give_the_code_of_the_whole_and_a_short_end_is_exact),
        cmocka_unit_test(every_magnitude_decodes_as_one_does),
        cmocka_unit_test(the_largest_values_stay_finite_and_zeros_stay_zeros),
        cmocka_unit_test(a_lone_value_is_exact),
        cmocka_unit_test(a_non_finite_value_shows_in_its_block_alone),
        cmocka_unit_test(any_bytes_decode_as_finite_as_they_are_said_to),
        cmocka_unit_test(a_sink_adds_and_divides),
        cmocka_unit_test(every_row_and_column_gets_its_unit),
    };
    int failed = 0;
    for (int number = 0; choose_set(number); number++)
        failed += cmocka_run_group_tests(tests, NULL, NULL);
    return failed != 0;
}
