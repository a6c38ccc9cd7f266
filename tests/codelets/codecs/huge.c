/* A tensor whose count, let alone its bytes, is past the range of an int. */
#include "tests/support/harness.h"
#include "tests/support/values.h"

static void every_value_of_a_huge_tensor_is_summed(void **state)
{
    const size_t count = ((size_t)1 << 31) + 8;
    const uint16_t sum = gw_bf16_narrow((float)world_size);
    uint16_t *values = values_new(GW_BF16, count);
    size_t right = 0;

    for (size_t i = 0; i < count; i++)
        values[i] = gw_bf16_narrow(1);
    assert_ok(gw_allreduce(*state, "huge", values, values, count, GW_BF16, NULL));
    for (size_t i = 0; i < count; i++)
        right += values[i] == sum;
    assert_int_equal(right, count);
    free(values);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {engine_test(every_value_of_a_huge_tensor_is_summed)};
    return harness_main(argc, argv, tests);
}
