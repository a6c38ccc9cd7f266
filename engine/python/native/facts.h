/*
 * Calls in which ranks also compare facts that C's arguments do not carry, such as shapes.
 *
 * `facts` are lines of "key=value". If they differ, all ranks get a GW_ERR_MISMATCH that quotes the
 * first line that does. cffi reads this file.
 */
#ifndef GW_PYTHON_FACTS_H
#define GW_PYTHON_FACTS_H

#include <gradweave/core.h>

typedef enum gw_py_kind {
    GW_PY_ALLREDUCE,
    GW_PY_REDUCE_SCATTER,
    GW_PY_ALLGATHER,
    GW_PY_GATHER,
    GW_PY_BROADCAST
} gw_py_kind;

/* Makes a broadcast or a gather. The facts travel in the call's own negotiation, so they cost
 * nothing. */
gw_status gw_py_move(gw_engine *engine, gw_py_kind kind, const void *in, void *out, size_t count,
                     const size_t *counts, gw_dtype type, int root, const char *options,
                     const char *facts);

/* Checks a reduction and compares it with the peers' calls, without making it. Collective. */
gw_status gw_py_compare_reduction(gw_engine *engine, gw_py_kind kind, const char *name,
                                  const void *in, void *out, size_t count, const size_t *counts,
                                  gw_dtype type, const char *options, const char *facts);

/* Compares the facts alone. An error starts with `call` and `name`, which may be NULL. Collective.
 */
gw_status gw_py_compare(gw_engine *engine, const char *call, const char *name, const char *facts);

#endif
