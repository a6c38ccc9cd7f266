/* The toy in a pipeline on MPI_COMM_WORLD. */
#ifndef GW_TESTS_PIPELINE_JOB_H
#define GW_TESTS_PIPELINE_JOB_H

#include "tests/pipeline/toy.h"
#include "tests/support/harness.h"

#include <stdio.h>

#define FORMAT(...) formatted((char[256]){0}, __VA_ARGS__)

__attribute__((format(printf, 2, 3))) static inline const char *formatted(char text[256],
                                                                          const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, 256, format, arguments);
    va_end(arguments);
    return text;
}

/* This rank's stage after `stage`, or its first after NULL. */
static inline const gw_stage *next_own(const gw_pipeline *pipeline, const gw_stage *stage)
{
    do
        stage = gw_pipeline_stage(pipeline, stage != NULL ? stage->index + 1 : 0);
    while (stage != NULL && stage->rank != world_rank);
    return stage;
}

static inline void add_gradients(toy *t, const gw_stage *stage)
{
    for (int layer = stage->first_layer; layer < stage->end_layer; layer++)
        assert_ok(gw_sync_add(stage->sync, FORMAT("layer %d", layer), t->gradients[layer],
                              t->layers[layer].count, GW_F32, NULL, NULL));
}

/* A committed pipeline, in whose syncs each layer has a tensor. */
static inline gw_pipeline *open_pipeline(gw_engine *engine, toy *t, const char *options,
                                         const char *sync_options)
{
    gw_pipeline *pipeline;

    assert_ok(gw_pipeline_create(engine, &t->model, options, sync_options, &pipeline));
    for (const gw_stage *s = NULL; (s = next_own(pipeline, s)) != NULL;)
        add_gradients(t, s);
    assert_ok(gw_pipeline_commit(pipeline));
    return pipeline;
}

static inline void close_pipeline(gw_pipeline *pipeline, toy *t)
{
    assert_ok(gw_pipeline_destroy(pipeline));
    toy_destroy(t);
}

/* Takes a step on the next batch, and returns the worst error among this rank's stages. */
static inline double step_error(gw_pipeline *pipeline, toy *t)
{
    const gw_stage *first = gw_pipeline_stage(pipeline, 0);
    int nonfinite = -1;
    double worst = 0;

    t->batch++;
    assert_ok(gw_pipeline_step(pipeline, &nonfinite));
    assert_int_equal(nonfinite, 0);
    toy *serial = toy_serial(t, first->microbatches, first->replicas);
    assert_non_null(next_own(pipeline, NULL));
    for (const gw_stage *s = NULL; (s = next_own(pipeline, s)) != NULL;) {
        const double error = toy_error(t, serial, s);
        assert_true(isfinite(error));
        worst = fmax(worst, error);
    }
    toy_destroy(serial);
    return worst;
}

#endif
