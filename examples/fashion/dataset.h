/* Labelled images from a folder of IDX files. */
#ifndef FASHION_DATASET_H
#define FASHION_DATASET_H

#include "idx.h"

enum {
    SIDE = 28,
    PIXELS = SIDE * SIDE,
    CLASSES = 10
};

typedef struct dataset {
    idx_array images;
    idx_array labels;
} dataset;

/* `part` is "train" or "t10k". Call dataset_free() after a failure too. */
bool dataset_load(const char *folder, const char *part, dataset *set, problem *why);

void dataset_free(dataset *set);

#endif
