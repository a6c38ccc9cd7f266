/* Skip-gram with negative sampling (Mikolov and others, 2013), on batches of pulled rows. */
#ifndef WORDS_SKIPGRAM_H
#define WORDS_SKIPGRAM_H

#include "corpus.h"

enum {
    DIM = 64,
    PASSAGE = 32,             /* words in a row */
    CENTRES = 128 * PASSAGE,  /* words in a batch */
    CONTEXTS = CENTRES + 1024 /* the same words, and then random ones */
};

/* Each word has two vectors: as the centre of a window, and as part of another word's. */
typedef struct vectors {
    float centres[CENTRES][DIM];
    float contexts[CONTEXTS][DIM];
} vectors;

/* Fills CONTEXTS keys from random places of the text. `random` is a state of erand48(). */
void skipgram_draw(const corpus *c, unsigned short random[3], uint64_t *keys);

/* Returns the mean loss of a pair of neighbours. */
double skipgram_gradients(const vectors *rows, unsigned short random[3], vectors *grads);

float dot(const float *a, const float *b);
void add(float *restrict to, float factor, const float *restrict row);

#endif
