/* An engine for each communicator, from its first large call until the program frees it. */
#ifndef GW_PRELOAD_ENGINES_H
#define GW_PRELOAD_ENGINES_H

#include "preload/report.h"
#include "preload/settings.h"

#include <gradweave.h>

/* Local. `flags` must last. */
void gw_engines_start(const gw_run_settings *flags, bool program_has_starpu);

/* The program is calling MPI_Comm_idup() on `comm`. Local. */
void gw_engines_note_idup(MPI_Comm comm);

/*
 * Collective. Gives an engine once all ranks have come. Or leaves it NULL, on all ranks alike and
 * with the `reason`, if the communicator's calls are left to MPI.
 */
gw_status gw_engines_enter(MPI_Comm comm, gw_engine **engine, gw_reason *reason);

/* Ends the engines of the communicators that the program has not freed. */
void gw_engines_finish(void);

#endif
