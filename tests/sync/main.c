/* All tests of a sync are one program, since starting a job takes longer than most of them. */
#include "tests/sync/fixture.h"

int main(int argc, char **argv)
{
    int (*const groups[])(void) = {
        test_steps,    test_staleness,  test_residuals,   test_refusals,   test_codecs,
        test_ranges,   test_deliveries, test_carries,     test_properties, test_memory,
        test_settings, test_lookahead,  test_local_steps, test_scatter,    test_stalls};
    int failures = 0;

    harness_start(argc, argv);
    for (size_t i = 0; i < LENGTH(groups); i++)
        failures += groups[i]();
    return harness_finish(failures);
}
