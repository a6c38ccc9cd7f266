/*
 * A 1F1B step beside the same order with blocking MPI calls, as rows of a table.
 *
 *   bench_pipeline_overlap LABEL [sleep]
 *
 * A stage is a rank. Every pass takes twice as long as a transfer between the two middle ranks. It
 * is a fixed amount of arithmetic, or with `sleep` a nap, for ranks that have no core each.
 */
#include "engine/base/clock.h"
#include "tests/bench/pipeline/timing.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum {
    BOUNDARY = 1 << 19,
    TRIPS = 4
};

static float incoming[BOUNDARY], outgoing[BOUNDARY];
static double pass_seconds;
static long pass_turns; /* 0 if passes sleep */

static void churn(long turns)
{
    static volatile double kept;
    double x = kept;

    for (long i = 0; i < turns; i++)
        x = 0.5 * x + 1;
    kept = x;
}

static int run_pass(const gw_pass *pass, void *context)
{
    (void)pass;
    (void)context;
    if (pass_turns > 0)
        churn(pass_turns);
    else
        nap(pass_seconds);
    return 0;
}

/* Blocking calls */

static int neighbour(int offset)
{
    return rank + offset >= 0 && rank + offset < ranks ? rank + offset : MPI_PROC_NULL;
}

static void send_to(int peer)
{
    MPI_Send(outgoing, BOUNDARY, MPI_FLOAT, peer, 0, MPI_COMM_WORLD);
}

static void receive_from(int peer)
{
    MPI_Recv(incoming, BOUNDARY, MPI_FLOAT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* If both ends sent first, they would wait for each other. */
static void swap_in_turn(int peer)
{
    if (peer > rank)
        send_to(peer);
    receive_from(peer);
    if (peer < rank)
        send_to(peer);
}

static void swap_at_once(int peer)
{
    MPI_Sendrecv(outgoing, BOUNDARY, MPI_FLOAT, peer, 0, incoming, BOUNDARY, MPI_FLOAT, peer, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void blocking_step(void *at_once)
{
    void (*swap)(int) = *(const bool *)at_once ? swap_at_once : swap_in_turn;
    const int warm_up = ranks - 1 - rank < MICROBATCHES ? ranks - 1 - rank : MICROBATCHES - 1;

    for (int i = 0; i < warm_up; i++) {
        receive_from(neighbour(-1));
        run_pass(NULL, NULL);
        send_to(neighbour(+1));
    }
    receive_from(neighbour(-1));
    for (int i = warm_up; i < MICROBATCHES; i++) {
        run_pass(NULL, NULL);
        swap(neighbour(+1));
        run_pass(NULL, NULL);
        (i + 1 < MICROBATCHES ? swap : send_to)(neighbour(-1));
    }
    for (int i = 0; i < warm_up; i++) {
        receive_from(neighbour(+1));
        run_pass(NULL, NULL);
        send_to(neighbour(-1));
    }
}

/* Sizing a pass */

static void play_ping_pong(void *unused)
{
    const int left = ranks / 2 - 1;

    (void)unused;
    for (int i = 0; i < TRIPS && (rank == left || rank == left + 1); i++)
        swap_in_turn(2 * left + 1 - rank);
}

static void size_the_pass(bool sleeps)
{
    const long trial = 10000000;
    double transfers[ROUNDS];
    double trials[ROUNDS];

    for (int round = 0; round < ROUNDS; round++) {
        transfers[round] = time_job(play_ping_pong, NULL) / (2 * TRIPS);
        const double start = gw_now();
        churn(trial);
        trials[round] = gw_now() - start;
    }
    pass_seconds = 2 * median(transfers);
    pass_turns = sleeps ? 0 : (long)((double)trial * pass_seconds / median(trials));
    MPI_Bcast(&pass_turns, 1, MPI_LONG, 0, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    start_job();
    if (argc < 2 || ranks < 2 || ranks > MICROBATCHES) {
        fputs("Usage: mpirun -np 2..16 bench_pipeline_overlap LABEL [sleep]\n", stderr);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    size_the_pass(argc > 2 && strcmp(argv[2], "sleep") == 0);

    const gw_model callbacks = {.forward = run_pass, .backward = run_pass};
    struct {
        const char *name;
        void (*step)(void *context);
        void *context;
        double seconds[ROUNDS];
    } rows[] = {
        {"`MPI_Send` and `MPI_Recv`", blocking_step, &(bool){false}},
        {"`MPI_Sendrecv`", blocking_step, &(bool){true}},
        {"`1f1b`", take_step, warm_pipeline("1f1b", ranks, BOUNDARY, callbacks)},
        {"`interleaved`, a stage a rank", take_step,
         warm_pipeline("interleaved", ranks, BOUNDARY, callbacks)},
    };
    const size_t count = sizeof rows / sizeof *rows;

    /* The rows take turns, so that noise hits them alike. */
    for (int round = 0; round < ROUNDS; round++)
        for (size_t i = 0; i < count; i++)
            rows[i].seconds[round] = time_job(rows[i].step, rows[i].context);
    for (size_t i = 0; rank == 0 && i < count; i++)
        printf("| %s | %.1f ms | %s | %.0f ms | %.2fx | %.2fx |\n", argv[1], 1e3 * pass_seconds,
               rows[i].name, 1e3 * median(rows[i].seconds),
               median(rows[0].seconds) / median(rows[i].seconds),
               median(rows[1].seconds) / median(rows[i].seconds));
    close_pipeline(rows[2].context);
    close_pipeline(rows[3].context);
    return finish_job();
}
