/* Data-parallel training. Both calls are collective, and rank 0 prints what they find. */
#ifndef FASHION_TRAIN_H
#define FASHION_TRAIN_H

#include "model.h"
#include "settings.h"
#include "shuffle.h"

#include <gradweave.h>

typedef struct trainer {
    int rank;
    int ranks;
    settings settings;
    dataset training_set;
    dataset test_set;
    shuffle *deck; /* Of the training images, the same on all ranks. */
    model *net;
    gw_engine *engine;
} trainer;

gw_status trainer_fit(const trainer *t);

void trainer_score(const trainer *t);

#endif
