/* A small generated data set in IDX files: each class is a bright band across a noisy image. */
#ifndef GW_TESTS_SAMPLE_H
#define GW_TESTS_SAMPLE_H

#include "examples/fashion/dataset.h"

enum {
    SAMPLE_COUNT = 1501 /* More than one read of the file, and no multiple of the batch. */
};

/* The contents of the two files, each with a spare byte. Sizes are big-endian. */
typedef struct sample {
    struct {
        uint32_t magic, count, rows, columns;
        uint8_t pixels[SAMPLE_COUNT * PIXELS + 1];
    } images;
    struct {
        uint32_t magic, count;
        uint8_t classes[SAMPLE_COUNT + 1];
    } labels;
    size_t images_size;
    size_t labels_size;
} sample;

/* The caller frees it. */
sample *sample_create(uint32_t seed);

/* Makes the folder if need be. `separator` comes before "idx" in the names. */
void sample_write(const sample *s, const char *folder, const char *part, char separator,
                  bool gzipped);

#endif
