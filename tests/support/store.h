/* A rendezvous whose store is a folder. */
#ifndef GW_TESTS_SUPPORT_STORE_H
#define GW_TESTS_SUPPORT_STORE_H

#include <gradweave/rendezvous.h>

typedef struct store {
    char folder[32];
} store;

/* The ranks must get copies of it. */
store store_make(void);
void store_remove(const store *s);

gw_rendezvous rendezvous_at(store *s, int rank, int size);

#endif
