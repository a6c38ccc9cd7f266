/*
 * What a pipeline is made of: one plan over all ranks, whose kernels are the passes, and for each
 * of this rank's stages a sync, on an engine of the ranks that hold the same stages.
 */
#ifndef GW_PIPELINE_PIPELINE_H
#define GW_PIPELINE_PIPELINE_H

#include "graphs/pipeline/pipeline.h"
#include "sync/sync.h"

/* A pass that is running or has ended, as the heartbeat reports it. Zeroed, there is none. */
typedef struct gw_pass_record {
    gw_scheduled_pass pass;
    int32_t rank;
    int32_t result; /* of one that failed */
    double seconds; /* of one that is running, so far */
} gw_pass_record;

/* How a step is going, on one rank or, once merged, on all. */
typedef struct gw_report {
    int32_t busy, nonfinite;
    double idle;            /* seconds in which nothing has got done */
    gw_pass_record failure; /* the earliest in the schedule */
    gw_pass_record longest; /* the running pass that has taken longest so far */
    struct gw_codec_failure {
        int32_t stage, rank, result; /* of the first stage whose sync has one; else zeros */
    } codec;
} gw_report;

/*
 * The ranks agree on their reports again and again, until all are done with the step. A rank takes
 * part when it is done, or when `interval` has passed. So a step usually needs one agreement, and
 * a rank that waits for many long passes elsewhere still hears that its peers are alive.
 */
typedef struct gw_heartbeat {
    int tag;
    double interval, last;
    bool started; /* an agreement is under way, or its result is unread */
    atomic_bool ended;
    gw_agreement agreement;
    gw_report reports[GW_ROUND_VALUES];
} gw_heartbeat;

struct gw_pipeline {
    gw_comm *comm;
    gw_model model; /* without its layers */
    gw_options options;
    gw_layout layout;
    gw_stage *stages;
    int first_stage; /* of this rank */

    gw_device *device; /* of the boundaries */
    gw_engine *replicas;
    gw_plan *plan;
    gw_heartbeat heartbeat;
    bool committed;
    atomic_bool stepping;
    gw_error error; /* of the step that failed */

    /* Written by the passes, and read by the caller's thread while it waits. */
    pthread_mutex_t lock;
    gw_pass_record running, ended; /* no pass follows a failed one, so `ended` keeps it */
    double since;                  /* when the running pass began, or the last one ended */
};

/* This rank's stage after `stage`, or its first after NULL; NULL after its last. */
static inline gw_stage *gw_pipeline_next(const gw_pipeline *pipeline, const gw_stage *stage)
{
    const gw_schedule *schedule = &pipeline->layout.schedule;
    const int index = stage != NULL ? stage->index + schedule->ranks : pipeline->first_stage;
    return index < schedule->stages ? &pipeline->stages[index] : NULL;
}

/* step.c */

gw_pass_kernel gw_pipeline_kernel(gw_pipeline *pipeline);

/* If one of the pipeline's two comms has failed, fails the other, so that nobody waits in it. */
void gw_pipeline_share_failure(const gw_pipeline *pipeline);

#endif
