/*
 * A 1F1B step beside the same order with blocking MPI calls, as rows of a table.
 *
 * A stage is a rank. Every pass takes twice as long as a transfer between the two middle ranks. It
 * is a fixed amount of arithmetic, or else a nap, as for a host that waits for an accelerator.
 */
#include "engine/base/clock.h"
#include "tests/bench/pipeline/timing.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>

enum {
    BOUNDARY = 1 << 19,
    TRIPS = 4,
    TRIALS = 8
};

static float incoming[BOUNDARY], outgoing[BOUNDARY];
static double pass_seconds;
static long pass_turns;
static bool passes_sleep, has_weight_pass;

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
    if (passes_sleep)
        nap(pass_seconds);
    else
        churn(pass_turns);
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

static void run_any_weight_pass(void)
{
    if (has_weight_pass)
        run_pass(NULL, NULL);
}

static void blocking_step(void *at_once)
{
    void (*swap)(int) = *(const bool *)at_once ? swap_at_once : swap_in_turn;
    const int warm_up = ranks - 1 - rank;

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
        run_any_weight_pass();
    }
    for (int i = 0; i < warm_up; i++) {
        receive_from(neighbour(+1));
        run_pass(NULL, NULL);
        send_to(neighbour(-1));
        run_any_weight_pass();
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

/* Noise only ever adds time, so the least of several trials is the truest. */
static void size_the_pass(void)
{
    const long turns = 10000000;
    double transfer = INFINITY;
    double trial = INFINITY;

    for (int i = 0; i < TRIALS; i++) {
        transfer = fmin(transfer, time_job(play_ping_pong, NULL) / (2 * TRIPS));
        const double start = gw_now();
        churn(turns);
        trial = fmin(trial, gw_now() - start);
    }
    pass_seconds = 2 * transfer;
    pass_turns = (long)((double)turns * pass_seconds / trial);
    MPI_Bcast(&pass_turns, 1, MPI_LONG, 0, MPI_COMM_WORLD);
}

static void compare(const char *passes, bool sleep, bool weight)
{
    const gw_model model = {GW_MODEL_SIZES, .forward = run_pass, .backward = run_pass,
                            .weight = weight ? run_pass : NULL};
    double in_turn[ROUNDS];
    double at_once[ROUNDS];
    double ours[ROUNDS];

    passes_sleep = sleep;
    has_weight_pass = weight;
    gw_pipeline *pipeline = warm_pipeline("1f1b", ranks, BOUNDARY, model);
    /* They take turns, so that noise hits them alike. */
    for (int round = 0; round < ROUNDS; round++) {
        in_turn[round] = time_job(blocking_step, &(bool){false});
        at_once[round] = time_job(blocking_step, &(bool){true});
        ours[round] = time_job(take_step, pipeline);
    }
    close_pipeline(pipeline);
    if (rank == 0)
        printf("| %s | %.1f ms | %.0f ms | %.0f ms, %.3fx | %.0f ms, %.3fx |\n", passes,
               1e3 * pass_seconds, 1e3 * median(ours), 1e3 * median(in_turn),
               median(in_turn) / median(ours), 1e3 * median(at_once),
               median(at_once) / median(ours));
}

int main(void)
{
    start_job();
    if (ranks < 2 || ranks > MICROBATCHES) {
        fprintf(stderr, "This benchmark takes 2 to %d ranks.\n", MICROBATCHES);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    size_the_pass();
    compare("forward and backward, asleep", true, false);
    compare("forward and backward, computing", false, false);
    compare("forward, backward and weight, computing", false, true);
    return finish_job();
}
