/* HeterComm's scheme on MPI_Alltoallv and Abseil's flat_hash_map, with SGD. */
#ifndef GW_TESTS_BENCH_TABLE_PEER_H
#define GW_TESTS_BENCH_TABLE_PEER_H

#include <gradweave.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    PEER_DIM = 32
};

typedef struct peer peer;

/* HeterComm finds a push's duplicates by sorting; `hashed` uses another flat_hash_map instead. */
peer *peer_create(float lr, bool hashed);
void peer_destroy(peer *p);

/* Collective on MPI_COMM_WORLD. Rows start as zeros. */
void peer_pull(peer *p, const uint64_t *keys, size_t count, float *rows);
void peer_push(peer *p, const uint64_t *keys, size_t count, const float *grads);

#ifdef __cplusplus
}
#endif

#endif
