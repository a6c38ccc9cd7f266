/*
 * Where the messages of a table's plan lie, once a batch or the shard is on a GPU.
 *
 * The plan's scratch is then pinned, so that kernels reach it, and has a mirror on the GPU. A
 * message is in the mirror if it is made or used there, and its link is direct. It has the same
 * bytes in either place, so each end chooses alone.
 */
#ifndef GW_TABLE_MIRROR_H
#define GW_TABLE_MIRROR_H

#include "graphs/table/table.h"
#include "runtime/plan.h"

/* Local, also while steps are in flight. `routes` are those that the graph was built with. */
gw_status gw_mirror_open(gw_plan *plan, const gw_table_rank *local, const gw_topology *routes,
                         gw_device *device, gw_table_mirror **mirror);

/* Between steps, before any whose call has the mirror. */
void gw_mirror_attach(gw_table_mirror *mirror);

/* Before the plan is freed. No queued work may use the messages. */
void gw_mirror_close(gw_table_mirror *mirror);

#endif
