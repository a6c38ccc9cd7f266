#include "shuffle.h"

size_t shuffle_size(size_t count)
{
    return sizeof(shuffle) + count * sizeof(size_t);
}

shuffle *shuffle_create(size_t count, random_stream random)
{
    shuffle *deck = calloc(1, shuffle_size(count));
    if (deck == NULL)
        return NULL;

    deck->random = random;
    deck->count = count;
    for (size_t i = 0; i < count; i++)
        deck->order[i] = i;
    return deck;
}

/* One round of Fisher and Yates. */
size_t shuffle_draw(shuffle *deck)
{
    const size_t next = deck->drawn;
    const size_t other =
        next + (size_t)(random_uniform(&deck->random) * (double)(deck->count - next));
    const size_t index = deck->order[other];

    deck->order[other] = deck->order[next];
    deck->order[next] = index;
    deck->drawn = (next + 1) % deck->count;
    return index;
}
