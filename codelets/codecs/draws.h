/* The random signs of DRIVE and the positions of random-k, as functions of counters alone. */
#ifndef GW_CODELETS_CODECS_DRAWS_H
#define GW_CODELETS_CODECS_DRAWS_H

#include "codelets/codecs/drive/drive.h"
#include "codelets/codecs/sparse/sparse.h"

#define R123_USE_SSE 0 /* Philox needs none of the intrinsics that this would include. */
#ifdef __CUDACC__
#define R123_CUDA_DEVICE __host__ __device__
#endif
#include <Random123/philox.h>

/* Keeps apart the draws of different uses under one seed. */
typedef enum gw_draw_use {
    GW_DRAW_SIGNS = 1,
    GW_DRAW_SHIFT,
    GW_DRAW_STARTS
} gw_draw_use;

/* 256 bits. Seven rounds are the fewest with which Philox passes BigCrush. */
GW_ANYWHERE philox4x64_ctr_t gw_draw(gw_draw_use use, uint64_t seed, uint64_t a, uint64_t b,
                                     uint64_t c)
{
    const philox4x64_ctr_t counter = {{a, b, c, 0}};
    const philox4x64_key_t key = {{seed, (uint64_t)use}};
    return philox4x64_R(7, counter, key);
}

enum {
    GW_SIGN_TILE = 1024
};

/* Eight of a tile's words of signs, from 8 * draw on. */
GW_ANYWHERE void gw_drive_draw(const gw_drive *d, size_t tile, size_t draw, uint32_t words[8])
{
    const philox4x64_ctr_t bits = gw_draw(GW_DRAW_SIGNS, d->key, d->first_block, tile, draw);
    for (size_t i = 0; i < 4; i++) {
        words[2 * i] = (uint32_t)bits.v[i];
        words[2 * i + 1] = (uint32_t)(bits.v[i] >> 32);
    }
}

/* The signs of a tile of the first block: value i is negated if word i % 32 has bit 31 - i / 32. */
GW_ANYWHERE void gw_drive_signs(const gw_drive *d, size_t tile, uint32_t words[32])
{
    for (size_t draw = 0; draw < 4; draw++)
        gw_drive_draw(d, tile, draw, words + 8 * draw);
}

GW_ANYWHERE bool gw_drive_negates(const uint32_t words[32], size_t i)
{
    return words[i % 32] << i % GW_SIGN_TILE / 32 >> 31;
}

/*
 * Random-k cuts the values, shifted round at random, into k nearly equal runs, and keeps one of
 * each. From a random start, a run's choice moves on by one at each step, so a round of
 * ceil(count / k) steps visits every position. Each round draws anew.
 */
typedef struct gw_randk_round {
    uint64_t count, kept;
    uint64_t seed, stream, number;
    uint64_t phase, shift;
} gw_randk_round;

GW_ANYWHERE gw_randk_round gw_randk_round_of(const gw_sparsifier *s, size_t count)
{
    const uint64_t kept = gw_sparse_kept(s, count);
    const uint64_t steps = gw_divide_up(count, kept);
    const uint64_t number = s->step / steps;
    const uint64_t shift = gw_draw(GW_DRAW_SHIFT, s->seed, number, s->stream, 0).v[0] % count;
    return (gw_randk_round){count, kept, s->seed, s->stream, number, s->step % steps, shift};
}

/* The draws of runs 4 * quad to 4 * quad + 3. */
GW_ANYWHERE philox4x64_ctr_t gw_randk_starts(const gw_randk_round *r, uint64_t quad)
{
    return gw_draw(GW_DRAW_STARTS, r->seed, r->number, r->stream, quad);
}

GW_ANYWHERE size_t gw_randk_position(const gw_randk_round *r, uint64_t run, uint64_t draw)
{
    const uint64_t longer = r->count % r->kept; /* so many runs, the first, have one more value */
    const uint64_t least = r->count / r->kept;
    const uint64_t length = least + (run < longer);
    uint64_t at;

    mulhilo64(draw, length, &at);
    at += r->phase;
    at -= at >= length ? length : 0;
    at += run * least + GW_MIN(run, longer) + r->shift;
    return at >= r->count ? at - r->count : at;
}

#endif
