/* Stands between the library and the calls by which it takes memory on the host. */
#ifndef GW_TESTS_TABLE_SCARCITY_H
#define GW_TESTS_TABLE_SCARCITY_H

#include <stdbool.h>

/* Makes the nth allocation from now on fail, on whichever thread; 0 for none. */
void scarcity_begin(int nth);

/* Returns whether it came to that one. */
bool scarcity_end(void);

#endif
