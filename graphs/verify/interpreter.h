/*
 * Runs a graph for all ranks in one process, with the real kernels and the real memory layout.
 *
 * Each step takes a random order among those that the dependencies allow, and a transfer waits
 * for both of its ends. It is the oracle for runs under MPI.
 */
#ifndef GW_GRAPHS_VERIFY_INTERPRETER_H
#define GW_GRAPHS_VERIFY_INTERPRETER_H

#include "graphs/compile/fusion.h"
#include "graphs/compile/program.h"

typedef struct gw_interpreter gw_interpreter;

/* Stands for the caller while `port` lends its tiles. */
typedef void (*gw_port_visitor)(gw_port port, void *context);

gw_status gw_interpreter_create(const gw_graph *graph, uint64_t seed, gw_interpreter **interpreter);
void gw_interpreter_destroy(gw_interpreter *interpreter);

gw_status gw_interpreter_bind(gw_interpreter *interpreter, int rank, gw_buffer buffer, void *data);

/* Makes a rank run its program as a GPU would. Once, after its binding and before any step. */
gw_status gw_interpreter_fuse(gw_interpreter *interpreter, int rank, const gw_reach *reaches);

/* `visit` may be NULL. */
gw_status gw_interpreter_step(gw_interpreter *interpreter, gw_port_visitor visit, void *context);

/* The values of a tile of a GW_STATE buffer; NULL if its rank never touches it. */
void *gw_interpreter_state(const gw_interpreter *interpreter, gw_ref tile);

const gw_program *gw_interpreter_program(const gw_interpreter *interpreter, int rank);

#endif
