/* An allreduce for all ranks in the interpreter. Any error fails the test. */
#ifndef GW_TESTS_SIMULATION_H
#define GW_TESTS_SIMULATION_H

#include "graphs/collectives/collective.h"
#include "graphs/verify/interpreter.h"

typedef struct simulation_setup {
    int ranks;
    size_t count;
    gw_dtype type;
    const char *options; /* of the allreduce and of its topology */
    uint64_t seed;       /* of the order in which nodes run */
    bool in_place;
} simulation_setup;

typedef struct simulation {
    simulation_setup setup;
    size_t bytes; /* of the tensor */
    gw_graph *graph;
    gw_collective_buffers buffers;
    gw_interpreter *interpreter;
    void **in, **out; /* by rank; the same memory when in place */
} simulation;

/* The graph alone, for gw_graph_destroy(). `buffers` may be NULL. */
gw_graph *simulation_graph(simulation_setup setup, gw_collective_buffers *buffers);

/* Between ranks, in a step. */
size_t graph_bytes_moved(const gw_graph *graph);

/* The inputs start as zeros. */
simulation simulation_open(simulation_setup setup);
void simulation_close(simulation *s);

/* Reduces `in` into `out`, and requires the same bits on every rank. */
void simulation_step(simulation *s);

/* Sets `count` doubles to all that the residuals still hold, in the output's units. */
void simulation_residuals(const simulation *s, double *held);

#endif
