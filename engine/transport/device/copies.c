#include "transport/device/copies.h"

#include "base/clock.h"

#include <sched.h>
#include <stdlib.h>

static const double DRAIN_SECONDS = 0.1;

gw_status gw_copy_start(gw_copy_stream **streams, const gw_message *message, void *other,
                        gw_copy *copy)
{
    const int gpu = message->space->gpu;
    const bool is_send = message->is_send;
    gw_copy_stream *s = *streams;

    while (s != NULL && (s->gpu != gpu || s->is_for_sends != is_send))
        s = s->next;
    if (s == NULL) {
        if ((s = malloc(sizeof *s)) == NULL)
            return gw_fail_memory("a GPU's stream");
        *s = (gw_copy_stream){gpu, is_send, .next = *streams};
        *streams = s;
    }
    if (s->stream == NULL)
        GW_TRY(gw_cuda.open_stream(gpu, &s->stream));
    GW_TRY(gw_cuda.copy(gpu, s->stream, is_send ? other : message->data,
                        is_send ? message->data : other, message->bytes));
    *copy = (gw_copy){s, ++s->queued};
    return GW_OK;
}

gw_status gw_copies_advance(gw_copy_stream *streams)
{
    for (gw_copy_stream *s = streams; s != NULL; s = s->next) {
        bool passed = true;
        if (s->done < s->recorded)
            GW_TRY(gw_cuda.query(s->gpu, s->event, &passed));
        if (!passed)
            continue;
        s->done = s->recorded;
        if (s->recorded < s->queued)
            GW_TRY(gw_cuda.record(s->gpu, s->stream, &s->event));
        s->recorded = s->queued;
    }
    return GW_OK;
}

bool gw_copies_drain(gw_copy_stream *streams)
{
    const double end = gw_now() + DRAIN_SECONDS;

    for (gw_copy_stream *s = streams; s != NULL; s = s->next)
        for (; s->done < s->queued; sched_yield())
            if (gw_now() > end || gw_copies_advance(s) != GW_OK)
                return false;
    return true;
}

void gw_copies_close(gw_copy_stream *streams)
{
    for (gw_copy_stream *s = streams, *next; s != NULL; s = next) {
        next = s->next;
        gw_cuda.close_event(s->gpu, s->event);
        gw_cuda.close_stream(s->gpu, s->stream);
        free(s);
    }
}
