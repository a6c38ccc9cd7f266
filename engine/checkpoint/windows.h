/* The bounded memory, and the plans, through which the ranks reach rank 0's file. */
#ifndef GW_CHECKPOINT_WINDOWS_H
#define GW_CHECKPOINT_WINDOWS_H

#include "checkpoint/file.h"
#include "runtime/plan.h"

enum {
    GW_WINDOW_EXTENTS = 127
};

/* The parts of the file that lie side by side in a window. */
typedef struct gw_extents {
    uint64_t count, bytes;
    struct gw_file_extent {
        uint64_t offset, bytes;
    } at[GW_WINDOW_EXTENTS];
} gw_extents;

typedef struct gw_windows {
    gw_comm *comm;
    bool writing;
    size_t capacity;
    gw_extents *extents; /* this rank's, and on rank 0 then the others' */
    char *data;          /* likewise */
    gw_plan *move_extents, *move_data;
    void *destinations[GW_WINDOW_EXTENTS];
} gw_windows;

/* Collective. Close them in any case. */
gw_status gw_windows_open(gw_windows *w, gw_comm *comm, double timeout, bool writing,
                          uint64_t file_bytes);
void gw_windows_close(gw_windows *w);

/* Queues a write from `data`, or a read into it. Returns how many of the bytes had room. */
size_t gw_windows_queue(gw_windows *w, uint64_t offset, void *data, size_t bytes);

/* Collective. Carries out what is queued. The status is this rank's alone. */
gw_status gw_windows_move(gw_windows *w, gw_file *file);

#endif
