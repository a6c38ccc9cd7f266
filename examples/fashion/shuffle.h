/* An endless draw of indices, in which each comes once an epoch. */
#ifndef FASHION_SHUFFLE_H
#define FASHION_SHUFFLE_H

#include "random.h"

#include <stddef.h>

typedef struct shuffle {
    random_stream random;
    size_t count;
    size_t drawn; /* In this epoch. */
    size_t order[];
} shuffle;

/* The bytes of a deck, which holds no pointers. */
size_t shuffle_size(size_t count);

/* NULL if memory ran out; else free() it. */
shuffle *shuffle_create(size_t count, random_stream random);

size_t shuffle_draw(shuffle *deck);

#endif
