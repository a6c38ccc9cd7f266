/* Where a test finds its data. */
#ifndef GW_TESTS_SOURCE_H
#define GW_TESTS_SOURCE_H

#include <stdlib.h>

/* The checkout, or the copy of its data that the GPU pack brings to another host. */
static inline const char *source_dir(void)
{
    const char *moved = getenv("GRADWEAVE_SOURCE_DIR");
    return moved != NULL ? moved : SOURCE_DIR;
}

#endif
