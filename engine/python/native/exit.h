/*
 * The end of a rank. cffi reads this file.
 *
 * A rank that exits with status 0 waits for its peers, and one that fails must not. Python tells
 * its exit handlers no status, so they hand what is still open to a handler of the C library's.
 */
#ifndef GW_PYTHON_EXIT_H
#define GW_PYTHON_EXIT_H

#include <gradweave/sync.h>
#include <gradweave/table.h>

#include <stdbool.h>

/* What Python has left open. The lists and the objects' arrays must outlive the interpreter. */
typedef struct gw_py_exit {
    gw_sync **syncs; /* each list ends with NULL */
    gw_table **tables;
    gw_engine **engines;
    bool ends_mpi;
    bool any_failed; /* of the engines that have been destroyed already */
} gw_py_exit;

/* Has them destroyed when the process exits or MPI ends. Call it once. False if it cannot. */
bool gw_py_close_at_exit(gw_py_exit open);

#endif
