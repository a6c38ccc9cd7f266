/* Data-parallel training. Calls on a trainer are collective, and fail on all ranks or on none. */
#ifndef FASHION_TRAINER_H
#define FASHION_TRAINER_H

#include "job.h"
#include "model.h"
#include "settings.h"
#include "shuffle.h"

/* How far training has come, over all the runs that it took. */
typedef struct progress {
    int step;       /* So many are done. */
    int saves;      /* Checkpoints written. */
    double seconds; /* Of training: without loading, scoring and saving. */
} progress;

typedef struct trainer {
    int rank;
    int ranks;
    settings settings;
    dataset training_set;
    dataset test_set;
    shuffle *deck; /* Of the training images, the same on all ranks. */
    model *net;
    trial *tried; /* For look-ahead. */
    progress done;

    gw_engine *engine;
    gw_sync *sync;    /* With the tensors in the model's order. */
    bool local_steps; /* It has the weights, and otherwise the gradient. */
    bool looks_ahead;

    FILE *log;   /* On rank 0, if it was asked for. */
    double loss; /* This rank's since the last report, */
    int losses;  /* summed over so many steps. */
} trainer;

/* train.c */

bool trainer_connect(trainer *t, problem *why);
bool trainer_fit(trainer *t, problem *why);

/* checkpoint.c */

bool checkpoint_save(trainer *t, problem *why);

/* Changes nothing if the folder has no checkpoint yet. */
bool checkpoint_resume(trainer *t, problem *why);

/* report.c: rank 0 prints. */

bool report_start(trainer *t, problem *why);
bool report_progress(trainer *t, problem *why);

/* `start` is where this run began. */
bool report_end(trainer *t, progress start, problem *why);

#endif
