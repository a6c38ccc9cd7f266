/* Prints one digest of all kernel cases for each instruction set, to compare between machines. */
#include "tests/codelets/kernel_cases.h"

#include <inttypes.h>
#include <stdio.h>

int main(void)
{
    bool strayed = false;

    for (int i = 0; gw_isa_supported(i) != NULL; i++) {
        uint64_t digest = 1;
        for (int number = 0; number < KERNEL_CASES; number++) {
            const kernel_outcome outcome = kernel_case_run(gw_isa_supported(i), number);
            digest = kernel_digest(digest, outcome.digests, sizeof outcome.digests);
            strayed |= outcome.strayed;
        }
        printf("%s %016" PRIx64 "\n", gw_isa_supported(i)->name, digest);
    }
    if (strayed)
        puts("a kernel wrote outside its output");
    return strayed;
}
