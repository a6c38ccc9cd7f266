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

/* Exactly one is not NULL. */
typedef struct gw_py_leftover {
    gw_engine *engine;
    gw_sync *sync;
    gw_table *table;
} gw_py_leftover;

/*
 * Has these destroyed, in their order, when the process exits or MPI ends. Call it once.
 *
 * `leftovers` and the arrays that they hold must outlive the interpreter. `any_failed` tells of
 * engines that have been destroyed already.
 */
gw_status gw_py_leave_at_exit(const gw_py_leftover *leftovers, size_t count, bool ends_mpi,
                              bool any_failed);

#endif
