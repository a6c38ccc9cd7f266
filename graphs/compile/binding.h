/*
 * A program tied to the caller's addresses.
 *
 * Tiles that coincide in memory are one, so their cells are merged before anything derives an order
 * from them. That is all that an exchange in place needs.
 */
#ifndef GW_GRAPHS_COMPILE_BINDING_H
#define GW_GRAPHS_COMPILE_BINDING_H

#include "graphs/compile/program.h"

/* A cell that a job needs, listed once however many operands name it. */
typedef struct gw_cell_access {
    uint32_t cell;
    gw_access access;
    uint32_t after; /* so many of the step's accesses to the cell must have ended */
} gw_cell_access;

/* A cell's accesses so far in program order: all, and those up to the last write. */
typedef struct gw_cell_history {
    uint32_t accesses, to_last_write;
} gw_cell_history;

typedef struct gw_extent {
    uintptr_t start, end;
    uint32_t cell;
} gw_extent;

typedef struct gw_binding {
    void **addresses; /* by buffer */
    bool stale;       /* an address has changed since gw_binding_resolve() */

    uint32_t *merged;         /* by cell: the cell that stands for it */
    gw_cell_access *accesses; /* each job's, from the index of its first use */
    uint32_t *counts;         /* by job: how many accesses */

    /* Working space, by cell. */
    uint32_t *seen;
    gw_extent *extents;
    gw_cell_history *histories;
} gw_binding;

/* Free `binding` whatever this returns. */
gw_status gw_binding_make(const gw_program *program, gw_binding *binding);
void gw_binding_free(gw_binding *binding);

gw_status gw_binding_set(const gw_program *program, gw_binding *binding, gw_buffer buffer,
                         void *address);

/* Checks the addresses and fills in the rest. */
gw_status gw_binding_resolve(const gw_program *program, gw_binding *binding);

/* Where a cell's bytes are, given a step's arena for each storage but the caller's. */
void *gw_binding_address(const gw_program *program, const gw_binding *binding, uint32_t cell,
                         char *const arenas[GW_STORAGES]);

/* The caller's cells that may coincide in memory. Zeroed, none do. */
typedef struct gw_aliases {
    uint32_t *first; /* by cell: the first of its like */
    size_t count;
} gw_aliases;

static inline uint32_t gw_alias_of(gw_aliases aliases, uint32_t cell)
{
    return cell < aliases.count ? aliases.first[cell] : cell;
}

/* Adds a binding's `merged` cells. Sets `*grown` if that is news. Free `first` in any case. */
gw_status gw_aliases_add(gw_aliases *aliases, const gw_program *program, const uint32_t *merged,
                         bool *grown);

#endif
