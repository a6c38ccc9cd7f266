/* The kept positions, one after another: top-k's from its code, and random-k's from its draws. */
#ifndef GW_CODELETS_CODECS_SPARSE_INDICES_H
#define GW_CODELETS_CODECS_SPARSE_INDICES_H

#include "codelets/codecs/draws.h"
#include "codelets/codecs/levels.h"

/* Writes index number `j`. The code's bit string must have started as zeros. */
static inline void gw_put_index(uint8_t *code, gw_topk_layout layout, size_t j, size_t index)
{
    code[layout.low + j] = (uint8_t)index;
    gw_put_level(code + layout.high, 1, (index >> 8) + j, 1);
}

typedef struct gw_index_walk {
    const uint8_t *low, *high;
    size_t words, next_word;
    uint64_t word;
    size_t taken;
} gw_index_walk;

static inline gw_index_walk gw_index_walk_of(const uint8_t *code, gw_topk_layout layout)
{
    return (gw_index_walk){code + layout.low, code + layout.high, (layout.end - layout.high) / 8};
}

static inline bool gw_index_is_left(gw_index_walk *walk)
{
    while (walk->word == 0 && walk->next_word < walk->words)
        walk->word = gw_get_word(walk->high, walk->next_word++);
    return walk->word != 0;
}

static inline size_t gw_next_index(gw_index_walk *walk)
{
    const size_t bit = 64 * (walk->next_word - 1) + (size_t)__builtin_ctzll(walk->word);
    const size_t j = walk->taken++;

    walk->word &= walk->word - 1;
    return (bit - j) << 8 | walk->low[j];
}

/* Whether there are exactly `kept` indices, ascending and below `count`. */
static inline bool gw_indices_are_valid(gw_index_walk walk, size_t kept, size_t count)
{
    for (size_t least = 0; gw_index_is_left(&walk);) {
        if (walk.taken == kept)
            return false;
        const size_t index = gw_next_index(&walk);
        if (index < least || index >= count)
            return false;
        least = index + 1;
    }
    return walk.taken == kept;
}

typedef struct gw_randk_walk {
    gw_randk_round round;
    uint64_t run;
    philox4x64_ctr_t starts;
} gw_randk_walk;

static inline size_t gw_randk_next(gw_randk_walk *walk)
{
    const uint64_t run = walk->run++;
    if (run % 4 == 0)
        walk->starts = gw_randk_starts(&walk->round, run / 4);
    return gw_randk_position(&walk->round, run, walk->starts.v[run % 4]);
}

#endif
