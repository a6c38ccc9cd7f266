/* The AVX-512 kernels, on emulated intrinsics, give the portable bits. */
#include "tests/codelets/kernel_cases.h"
#include "tests/support/testing.h"

extern const gw_isa gw_isa_emulated;

static void emulated_avx512_gives_the_portable_bits(void **state)
{
    (void)state;
    assert_string_equal(gw_isa_emulated.name, "avx512");
    for (int number = 0; number < KERNEL_CASES; number++) {
        const kernel_outcome expected = kernel_case_run(&gw_isa_portable, number);
        const kernel_outcome got = kernel_case_run(&gw_isa_emulated, number);
        if (got.strayed || memcmp(got.digests, expected.digests, sizeof got.digests) != 0)
            fail_msg("seed %d differs", number);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(emulated_avx512_gives_the_portable_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
