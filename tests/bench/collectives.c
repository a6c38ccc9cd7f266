/* collectives LABEL: reduce, scatter and alltoall beside MPI's, in turns. Prints a row for each. */
#include "base/array.h"
#include "tests/bench/sync/training.h"

#include <gradweave/collectives.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROUNDS = 5,
    MOST_RANKS = 64,
    MOST_VALUES = 1 << 22
};

static const double TURN_SECONDS = 0.03;

static job all;
static float *in, *out;

/* `count` is that of the whole tensor, or in an alltoall about what each rank sends. */
typedef void call_fn(bool on_mpi, size_t count, int step);

static void reduce(bool on_mpi, size_t count, int step)
{
    (void)step;
    if (on_mpi)
        MPI_Reduce(in, out, (int)count, MPI_FLOAT, MPI_SUM, 0, MPI_COMM_WORLD);
    else
        must(gw_reduce(all.engine, "x", in, out, count, GW_F32, 0, NULL));
}

static void scatter(bool on_mpi, size_t count, int step)
{
    const int each = (int)count / all.ranks;

    (void)step;
    if (on_mpi)
        MPI_Scatter(in, each, MPI_FLOAT, out, each, MPI_FLOAT, 0, MPI_COMM_WORLD);
    else
        must(gw_scatter(all.engine, in, out, (size_t)each, NULL, GW_F32, 0, NULL));
}

static void alltoall(bool on_mpi, size_t count, int step)
{
    const int each = (int)count / all.ranks;

    (void)step;
    if (on_mpi)
        MPI_Alltoall(in, each, MPI_FLOAT, out, each, MPI_FLOAT, MPI_COMM_WORLD);
    else
        must(gw_alltoall(all.engine, in, out, (size_t)each, NULL, NULL, GW_F32, NULL));
}

/* From three quarters of an equal share to all of it. */
static int count_between(size_t count, int step, int from, int to)
{
    const int each = (int)count / all.ranks;
    return each - (int)((step * 97 + from * 31 + to * 17) % 64 * (int64_t)each / 256);
}

static void changing_alltoall(bool on_mpi, size_t count, int step)
{
    size_t counts[2][MOST_RANKS];
    int sizes[2][MOST_RANKS], starts[2][MOST_RANKS];

    for (int side = 0; side < 2; side++) {
        for (int peer = 0, start = 0; peer < all.ranks; start += sizes[side][peer++]) {
            sizes[side][peer] = side == 0 ? count_between(count, step, all.rank, peer)
                                          : count_between(count, step, peer, all.rank);
            counts[side][peer] = (size_t)sizes[side][peer];
            starts[side][peer] = start;
        }
    }
    if (on_mpi)
        MPI_Alltoallv(in, sizes[0], starts[0], MPI_FLOAT, out, sizes[1], starts[1], MPI_FLOAT,
                      MPI_COMM_WORLD);
    else
        must(gw_alltoall(all.engine, in, out, 0, counts[0], counts[1], GW_F32, NULL));
}

static double time_calls(call_fn *call, bool on_mpi, size_t count, int calls)
{
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (int step = 0; step < calls; step++)
        call(on_mpi, count, step);
    return slowest_since(start) / calls;
}

static void race(call_fn *call, const char *name, size_t count, const char *label)
{
    double seconds[2][ROUNDS], ratios[ROUNDS];

    time_calls(call, true, count, 1);
    time_calls(call, false, count, 1);
    const int calls = 1 + (int)(TURN_SECONDS / time_calls(call, false, count, 2));
    for (int round = 0; round < ROUNDS; round++) {
        for (int turn = round; turn < round + 2; turn++)
            seconds[turn % 2][round] = time_calls(call, turn % 2, count, calls);
        ratios[round] = seconds[1][round] / seconds[0][round];
    }
    must(gw_forget(all.engine, "x"));
    if (all.rank == 0)
        printf("| %s | %s | %zu KiB | %.3g ms | %.3g ms | %.2fx |\n", label, name,
               count * sizeof *in >> 10, 1e3 * median(seconds[1], ROUNDS),
               1e3 * median(seconds[0], ROUNDS), median(ratios, ROUNDS));
}

int main(int argc, char **argv)
{
    static const size_t counts[] = {1 << 10, 1 << 18, MOST_VALUES};
    static const struct {
        call_fn *call;
        const char *name;
    } rows[] = {{reduce, "Reduce"},
                {scatter, "Scatter"},
                {alltoall, "Alltoall"},
                {changing_alltoall, "Alltoall, changing counts"}};

    all = job_start(&argc, &argv);
    in = malloc(2 * sizeof *in * MOST_VALUES);
    must(in != NULL && all.ranks <= MOST_RANKS ? GW_OK : GW_ERR_MEMORY);
    out = in + MOST_VALUES;
    for (size_t i = 0; i < MOST_VALUES; i++)
        in[i] = (float)(i % 1000);

    for (size_t i = 0; i < GW_LENGTH(rows); i++)
        for (size_t size = 0; size < GW_LENGTH(counts); size++)
            race(rows[i].call, rows[i].name, counts[size], argv[argc - 1]);
    free(in);
    job_end(&all);
    return 0;
}
