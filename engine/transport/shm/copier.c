#include "transport/shm/copier.h"

#include "base/array.h"
#include "base/clock.h"

#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum {
    LINE = 64,
    TRIAL_PERIOD = 32 /* one copy in so many takes the way that has been slower */
};

/* What is streamed also costs the reader more, since it comes from memory. */
static const double STREAMING_MARGIN = 1.1;
/* One copy that was interrupted must not decide the next ones. */
static const double STEEPEST_RISE = 1.25;

static void stream(char *to, const char *from, size_t bytes)
{
    size_t done = 0;

#ifdef __SSE2__
    memcpy(to, from, done = -(uintptr_t)to % LINE);
    for (; done + LINE <= bytes; done += LINE) {
        __m128i line[LINE / sizeof(__m128i)];
        memcpy(line, from + done, sizeof line);
        for (size_t i = 0; i < GW_LENGTH(line); i++)
            _mm_stream_si128((__m128i *)(to + done) + i, line[i]);
    }
    _mm_sfence();
#endif
    memcpy(to + done, from + done, bytes - done);
}

void gw_copy_to_peer(gw_copier *copier, void *to, const void *from, size_t bytes)
{
    if (bytes < GW_LONG_COPY) {
        memcpy(to, from, bytes);
        return;
    }
    const bool is_trial = ++copier->copies % TRIAL_PERIOD == 0;
    const bool streams = (copier->cached > STREAMING_MARGIN * copier->streamed) != is_trial;
    double *pace = streams ? &copier->streamed : &copier->cached;
    const double start = gw_now();

    if (streams)
        stream(to, from, bytes);
    else
        memcpy(to, from, bytes);
    const double seen = (gw_now() - start) / (double)bytes;
    *pace = *pace > 0 ? GW_MIN(seen, STEEPEST_RISE * *pace) : seen;
}
