/* The passes of fusion.c that make phases. Each returns false if memory runs out. */
#ifndef GW_GRAPHS_COMPILE_PHASES_H
#define GW_GRAPHS_COMPILE_PHASES_H

#include "graphs/compile/binding.h"

/* The parts of a phase, in their order. */
typedef enum gw_stage_in_phase {
    GW_RECEIVING,
    GW_UPLOADING,
    GW_COMPUTING,
    GW_DOWNLOADING,
    GW_SENDING
} gw_stage_in_phase;

typedef struct gw_placed_job {
    gw_job job;
    uint32_t phase;
    uint32_t deadline; /* of that phase */
    gw_stage_in_phase stage;
    uint32_t index; /* in program order */
} gw_placed_job;

#define GW_NO_DEADLINE UINT32_MAX

/*
 * deadlines.c: gives each receive the index of the first transfer that depends on a kernel that
 * depends on it, or an earlier one that it shares with its wave.
 */
bool gw_find_deadlines(const gw_program *program, gw_aliases aliases, uint32_t *deadlines);

/* phases.c: fills `placed` with all jobs, by phase and stage. */
bool gw_place_in_phases(const gw_program *program, gw_aliases aliases, gw_placed_job *placed);

/* phase_layout.c: makes those the program's jobs, and gives the cells their places. */
bool gw_lay_out_phases(gw_program *program, gw_placed_job *placed);

#endif
