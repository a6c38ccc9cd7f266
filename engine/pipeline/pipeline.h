/*
 * What a pipeline is made of: one plan over all ranks, whose kernels are the passes, and for each
 * of this rank's stages a sync, on an engine of the ranks that hold the same stages.
 */
#ifndef GW_PIPELINE_PIPELINE_H
#define GW_PIPELINE_PIPELINE_H

#include "graphs/pipeline/pipeline.h"
#include "pipeline/muster.h"
#include "sync/sync.h"

struct gw_pipeline {
    gw_comm *comm;
    gw_model model; /* without its layers */
    gw_options options;
    gw_layout layout;
    gw_stage *stages;
    int lane, replica;

    gw_device *device; /* of the boundaries */
    gw_engine *replicas;
    gw_plan *plan;
    gw_muster *muster;
    bool committed;
    atomic_bool stepping;
    gw_error error; /* of the step that failed */

    /* Written by the passes, and read by the caller's thread while it waits. */
    pthread_mutex_t lock;
    gw_incident running, ended; /* no pass follows one that failed */
    double since;               /* the running pass began, or the last one ended */
};

/* This rank's stage after `stage`, or its first after NULL; NULL after its last. */
static inline gw_stage *gw_pipeline_next(const gw_pipeline *pipeline, const gw_stage *stage)
{
    const gw_schedule *schedule = &pipeline->layout.schedule;
    const int index = stage != NULL ? stage->index + schedule->lanes : pipeline->lane;
    return index < schedule->stages ? &pipeline->stages[index] : NULL;
}

/* pipeline_step.c */

gw_pass_kernel gw_pipeline_kernel(gw_pipeline *pipeline);

/* If one of the pipeline's two comms has failed, fails the other, so that nobody waits in it. */
void gw_pipeline_share_failure(const gw_pipeline *pipeline);

#endif
