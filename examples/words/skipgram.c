#include "skipgram.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    WINDOW = 5,
    NEGATIVES = 5, /* for each neighbour */
    DRAWN = 10,    /* for each centre, which stand for those of all its neighbours */
    LANES = 8
};

/* Words that are more frequent than this share are thinned out. */
static const double COMMON = 1e-4;

static size_t below(unsigned short random[3], size_t limit)
{
    return (size_t)(erand48(random) * (double)limit);
}

/* Moves on through the text to the next word that is kept. */
static uint64_t next_key(const corpus *c, unsigned short random[3], size_t *place)
{
    for (;;) {
        const uint64_t key = c->keys[(*place)++ % c->length];
        const double share = (double)corpus_word(c, key)->count / (double)c->length;
        const double chance = erand48(random);
        /* A short text has nothing but frequent words. */
        if (chance * chance * share < fmax(COMMON, 1 / (double)c->distinct))
            return key;
    }
}

void skipgram_draw(const corpus *c, unsigned short random[3], uint64_t *keys)
{
    size_t place = 0;

    for (size_t i = 0; i < CONTEXTS; i++) {
        if (i % PASSAGE == 0 || i >= CENTRES)
            place = below(random, c->length);
        keys[i] = next_key(c, random, &place);
    }
}

float dot(const float *a, const float *b)
{
    float sums[LANES] = {0};
    float total = 0;

    for (size_t i = 0; i < DIM; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    for (size_t lane = 0; lane < LANES; lane++)
        total += sums[lane];
    return total;
}

void add(float *restrict to, float factor, const float *restrict row)
{
    for (size_t i = 0; i < DIM; i++)
        to[i] += factor * row[i];
}

/* Logistic regression on whether the two are neighbours. Returns the loss. */
static float learn(const vectors *rows, size_t centre, size_t context, bool are_neighbours,
                   float weight, vectors *grads)
{
    const float sign = are_neighbours ? -1 : 1;
    const float odds = expf(fminf(sign * dot(rows->centres[centre], rows->contexts[context]), 30));
    const float slope = weight * sign * odds / (1 + odds);

    add(grads->centres[centre], slope, rows->contexts[context]);
    add(grads->contexts[context], slope, rows->centres[centre]);
    return weight * logf(1 + odds);
}

double skipgram_gradients(const vectors *rows, unsigned short random[3], vectors *grads)
{
    double loss = 0;
    size_t pairs = 0;

    memset(grads, 0, sizeof *grads);
    for (size_t centre = 0; centre < CENTRES; centre++) {
        const size_t reach = 1 + below(random, WINDOW);
        const size_t before = centre % PASSAGE, after = PASSAGE - 1 - before;
        const size_t first = centre - (reach < before ? reach : before);
        const size_t last = centre + (reach < after ? reach : after);

        for (size_t other = first; other <= last; other++)
            if (other != centre)
                loss += learn(rows, centre, other, true, 1, grads);
        for (int i = 0; i < DRAWN; i++)
            loss += learn(rows, centre, CENTRES + below(random, CONTEXTS - CENTRES), false,
                          (float)(last - first) * NEGATIVES / DRAWN, grads);
        pairs += last - first;
    }
    return loss / (double)pairs;
}
