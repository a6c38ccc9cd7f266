/* transports LABEL: allreduces on UCX beside the same on MPI, in turns. Prints a row for each. */
#include "base/array.h"
#include "tests/bench/sync/training.h"
#include "tests/support/store.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    ROUNDS = 9,
    MOST_VALUES = 25557032
};

static const double TURN_SECONDS = 0.05;

typedef struct row {
    size_t count;
    const char *size, *options;
} row;

static float *in, *out;

static double time_calls(gw_engine *engine, const row *r, int calls)
{
    must(gw_barrier(engine, NULL));
    const double start = MPI_Wtime();
    for (int i = 0; i < calls; i++)
        must(gw_allreduce(engine, "x", in, out, r->count, GW_F32, r->options));
    return slowest_since(start) / calls;
}

static void race(gw_engine *const engines[2], const row *r, const char *label)
{
    double seconds[2][ROUNDS], ratios[ROUNDS];

    for (int e = 0; e < 2; e++)
        time_calls(engines[e], r, 1);
    const int calls = 1 + (int)(TURN_SECONDS / time_calls(engines[0], r, 1));
    for (int round = 0; round < ROUNDS; round++) {
        for (int turn = 0; turn < 2; turn++)
            seconds[(round + turn) % 2][round] = time_calls(engines[(round + turn) % 2], r, calls);
        ratios[round] = seconds[0][round] / seconds[1][round];
    }
    for (int e = 0; e < 2; e++)
        must(gw_forget(engines[e], "x"));
    if (label != NULL)
        printf("| %s | %s | `%s` | %.3g ms | %.3g ms | %.2fx |\n", label, r->size, r->options,
               1e3 * median(seconds[0], ROUNDS), 1e3 * median(seconds[1], ROUNDS),
               median(ratios, ROUNDS));
}

int main(int argc, char **argv)
{
    static const row rows[] = {{1 << 10, "4 KiB", "codec=none"},
                               {1 << 18, "1 MiB", "codec=none"},
                               {MOST_VALUES, "102 MB", "codec=none"},
                               {MOST_VALUES, "102 MB", "codec=drive, bits=2"}};
    job j = job_start(&argc, &argv);
    gw_engine *engines[] = {j.engine, NULL};
    store shared = j.rank == 0 ? store_make() : (store){0};

    MPI_Bcast(&shared, sizeof shared, MPI_BYTE, 0, MPI_COMM_WORLD);
    const gw_rendezvous at = rendezvous_at(&shared, j.rank, j.ranks);
    must(gw_engine_join(&at, NULL, &engines[1]));
    in = malloc(2 * sizeof *in * MOST_VALUES);
    must(in != NULL ? GW_OK : GW_ERR_MEMORY);
    out = in + MOST_VALUES;
    for (size_t i = 0; i < MOST_VALUES; i++)
        in[i] = (float)(i % 1000);

    for (size_t i = 0; i < GW_LENGTH(rows); i++)
        race(engines, &rows[i], j.rank == 0 ? argv[argc - 1] : NULL);
    must(gw_engine_destroy(engines[1]));
    if (j.rank == 0)
        store_remove(&shared);
    free(in);
    job_end(&j);
    return 0;
}
