/* Every launcher against the CPU's portable kernels: on a GPU, or on the emulation of one. */
#include "tests/codelets/cuda/mirror.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    if (!queue_open()) {
        puts("There is no GPU");
        return 0;
    }
    int failures = test_passes();
    failures += test_codecs();
    failures += test_batches();
    failures += test_table();
    queue_close();
    return failures != 0;
}
