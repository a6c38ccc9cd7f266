/* A model's stages, their ranks, and the graph of a step. */
#ifndef GW_GRAPHS_PIPELINE_PIPELINE_H
#define GW_GRAPHS_PIPELINE_PIPELINE_H

#include "graphs/pipeline/schedule.h"

#include <gradweave/cuda.h>
#include <gradweave/pipeline.h>
#include <gradweave/topology.h>

enum {
    GW_MOST_LAYERS = 1 << 14
};

/* Which layers and which rank each stage has. It is the same on every rank. */
typedef struct gw_layout {
    gw_schedule schedule;
    int replicas;
    int *first_layers;    /* by stage, and then the number of layers */
    gw_layer *boundaries; /* by stage but the last: its last layer */
    int *ranks;           /* the job's ranks, by replica and then along the pipeline */
} gw_layout;

static inline int gw_layout_rank(const gw_layout *layout, int replica, int stage)
{
    return layout->ranks[replica * layout->schedule.ranks + stage % layout->schedule.ranks];
}

/* The index of one of the job's ranks in `layout->ranks`. */
static inline int gw_layout_place(const gw_layout *layout, int rank)
{
    int place = 0;
    while (layout->ranks[place] != rank)
        place++;
    return place;
}

/* layout.c */

/* Checks the layers and the options, which are a pipeline's. Free `layout` in any case. */
gw_status gw_layout_make(const gw_layer *layers, int count, const gw_options *options,
                         const gw_topology *topology, gw_layout *layout);
void gw_layout_free(gw_layout *layout);

/* split.c */

/*
 * Cuts the layers so that the costliest stage is as cheap as can be, and the others as even.
 * Fills `stages` + 1 entries of `first_layers`.
 */
gw_status gw_split_layers(const gw_layer *layers, int count, int stages, int *first_layers);

/* placement.c */

/*
 * Fills `layout->ranks`. `traffic` holds the bytes between each rank of a replica and the next,
 * which for the last is the first. From the busiest down, such a pair shares a host if all the
 * busier pairs still can.
 */
gw_status gw_place_stages(const gw_topology *topology, const uint64_t *traffic, gw_layout *layout);

/* pipeline.c */

/* What runs the passes. */
typedef struct gw_pass_kernel {
    gw_pass_kind last_kind; /* the schedule's, or GW_PASS_WEIGHT to split any backward pass */
    gw_kernel_fn on_host;
    gw_cuda_kernel_fn on_gpu; /* may be NULL */
    void *context;
} gw_pass_kernel;

/* Declares the kept rank's part of a step, or the parts of all ranks. */
gw_status gw_build_pipeline(gw_graph *graph, const gw_layout *layout, const gw_options *options,
                            const gw_pass_kernel *kernel);

/* Says which pass a kernel's call is, and fills in all of `pass` but its stage and slot. */
gw_scheduled_pass gw_pipeline_pass(const gw_layout *layout, const gw_call *call, gw_pass *pass);

#endif
