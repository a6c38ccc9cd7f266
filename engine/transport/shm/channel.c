#include "transport/shm/channel.h"

#include <stdlib.h>
#include <string.h>

typedef enum record_kind {
    /* From the sender. */
    WHOLE,
    OFFER,
    PIECE, /* without a payload if the sender has put it in place */
    /* From the receiver, in answer to an offer. */
    TAKEN,
    WANTED
} record_kind;

typedef struct record {
    record_kind kind;
    int32_t tag;
    unsigned cancellations; /* of the writer, so far */
    uint64_t id;            /* of the offer */
    size_t bytes;
    size_t offset; /* of the writer's data in its region, or 0 */
} record;          /* and then any payload */

/* A WHOLE or an OFFER that came before its receive. */
struct gw_arrival {
    gw_arrival *next;
    size_t room;
    alignas(record) char record[];
};

/* Lists */

void gw_message_list_push(gw_message_list *list, gw_message *message)
{
    message->next = NULL;
    *(list->first != NULL ? &list->last->next : &list->first) = message;
    list->last = message;
}

static gw_message *remove_after(gw_message_list *list, gw_message *before)
{
    gw_message **link = before != NULL ? &before->next : &list->first;
    gw_message *message = *link;

    if (message != NULL && (*link = message->next) == NULL)
        list->last = before;
    return message;
}

gw_message *gw_message_list_pop(gw_message_list *list)
{
    return remove_after(list, NULL);
}

static bool concerns(const record *r, const gw_message *m)
{
    if (r->kind == WHOLE || r->kind == OFFER)
        return m->tag == r->tag;
    return m->id == r->id && m->is_send == (r->kind != PIECE);
}

/* Removes the oldest message that the record is about. NULL if there is none. */
static gw_message *take(gw_message_list *list, const record *r)
{
    gw_message *before = NULL;

    for (gw_message *m = list->first; m != NULL && !concerns(r, m); m = m->next)
        before = m;
    return remove_after(list, before);
}

/* Writing */

static bool write_record(gw_channel *c, record r, const void *payload)
{
    record *room = gw_ring_reserve(&c->out, sizeof r + (payload != NULL ? r.bytes : 0));
    if (room == NULL)
        return false;

    *room = r;
    room->cancellations = c->own->cancellations;
    if (payload != NULL)
        gw_copy_to_peer(&c->copier, room + 1, payload, r.bytes);
    gw_ring_commit(&c->out);
    return true;
}

/* announce(), answer() and deliver() return the message's next list; NULL if the ring is full. */

static gw_message_list *announce(gw_channel *c, gw_message *m)
{
    if (m->bytes <= GW_CHANNEL_SMALL_BYTES)
        return write_record(c, (record){WHOLE, m->tag, .bytes = m->bytes}, m->data) ? c->ended
                                                                                    : NULL;
    const record offer = {OFFER,         m->tag,   0,
                          c->offers + 1, m->bytes, gw_region_offset(c->own, m->data)};
    if (!write_record(c, offer, NULL))
        return NULL;
    m->id = ++c->offers;
    return &c->listening;
}

static gw_message_list *answer(gw_channel *c, const gw_message *m)
{
    const bool taken = m->moved == m->bytes;
    const record r = {taken ? TAKEN : WANTED, .id = m->id,
                      .offset = gw_region_offset(c->own, m->data)};

    if (!write_record(c, r, NULL))
        return NULL;
    return taken ? c->ended : &c->listening;
}

static gw_message_list *deliver(gw_channel *c, gw_message *m)
{
    do {
        const size_t bytes = GW_MIN(m->bytes - m->moved, c->out.capacity / 4 - GW_RING_LINE);
        if (!write_record(c, (record){PIECE, .id = m->id, .bytes = bytes},
                          (char *)m->data + m->moved))
            return NULL;
        m->moved += bytes;
    } while (m->moved < m->bytes);
    return c->ended;
}

static gw_message_list *write_next(gw_channel *c, gw_message *m)
{
    if (!m->is_send)
        return answer(c, m);
    return m->id == 0 ? announce(c, m) : deliver(c, m);
}

static void write_all(gw_channel *c)
{
    for (gw_message *m; (m = c->writing.first) != NULL;) {
        gw_message_list *next = write_next(c, m);
        if (next == NULL)
            return;
        gw_message_list_push(next, gw_message_list_pop(&c->writing));
    }
}

/* Reading */

static gw_status match(gw_channel *c, gw_message *m, const record *r)
{
    if (r->bytes > m->bytes)
        return gw_fail(GW_ERR_SYSTEM, "a message of %zu bytes came for a receive of %zu", r->bytes,
                       m->bytes);
    m->bytes = r->bytes;
    m->id = r->id;
    if (r->kind == WHOLE) {
        if (r->bytes > 0)
            memcpy(m->data, r + 1, r->bytes);
        gw_message_list_push(c->ended, m);
        return GW_OK;
    }
    /* A long copy is better left to the sender, whose data then stays in its own cache alone. */
    if (r->offset != 0 && (r->bytes < GW_LONG_COPY || gw_region_offset(c->own, m->data) == 0)) {
        memcpy(m->data, (char *)c->theirs + r->offset, r->bytes);
        atomic_thread_fence(memory_order_acquire);
        /* After a cancellation the data may be anything, so the receive is left to wait. */
        m->moved = c->theirs->cancellations == r->cancellations ? r->bytes : 0;
    }
    gw_message_list_push(&c->writing, m);
    return GW_OK;
}

static bool keep_early(gw_channel *c, const record *r)
{
    const size_t bytes = sizeof *r + (r->kind == WHOLE ? r->bytes : 0);
    gw_arrival *arrival = c->spare;

    if (arrival != NULL)
        c->spare = arrival->next;
    if (arrival == NULL || arrival->room < bytes) {
        free(arrival);
        if ((arrival = malloc(sizeof *arrival + bytes)) == NULL)
            return false;
        arrival->room = bytes;
    }
    memcpy(arrival->record, r, bytes);
    arrival->next = NULL;
    *(c->early != NULL ? &c->last_early->next : &c->early) = arrival;
    c->last_early = arrival;
    return true;
}

/* Removes the oldest early record with the tag, which lasts until the next is kept. */
static const record *take_early(gw_channel *c, int tag, bool only_whole)
{
    gw_arrival *before = NULL;
    gw_arrival *arrival = c->early;

    for (; arrival != NULL && ((record *)arrival->record)->tag != tag; arrival = arrival->next)
        before = arrival;
    if (arrival == NULL || (only_whole && ((record *)arrival->record)->kind != WHOLE))
        return NULL;
    if ((*(before != NULL ? &before->next : &c->early) = arrival->next) == NULL)
        c->last_early = before;
    arrival->next = c->spare;
    c->spare = arrival;
    return (record *)arrival->record;
}

/* Takes an offered message one step further. */
static void carry_on(gw_channel *c, gw_message *m, const record *r)
{
    if (r->kind == WANTED && r->offset != 0)
        gw_copy_to_peer(&c->copier, (char *)c->theirs + r->offset, m->data, m->moved = m->bytes);
    if (r->kind == PIECE) {
        memcpy((char *)m->data + m->moved, r + 1, r->bytes);
        m->moved = r->bytes > 0 ? m->moved + r->bytes : m->bytes;
    }
    if (r->kind == WANTED)
        gw_message_list_push(&c->writing, m);
    else
        gw_message_list_push(r->kind == TAKEN || m->moved == m->bytes ? c->ended : &c->listening,
                             m);
}

gw_status gw_channel_advance(gw_channel *channel)
{
    gw_status status = GW_OK;

    write_all(channel);
    for (const record *r; status == GW_OK && (r = gw_ring_peek(&channel->in)) != NULL;) {
        const bool is_new = r->kind == WHOLE || r->kind == OFFER;
        gw_message *m = take(is_new ? &channel->unmatched : &channel->listening, r);

        /* Without memory, the record stays in the ring. Its receive may well come first. */
        if (is_new && m == NULL && !keep_early(channel, r))
            break;
        if (is_new && m != NULL)
            status = match(channel, m, r);
        else if (m != NULL) /* or else it was cancelled */
            carry_on(channel, m, r);
        gw_ring_pop(&channel->in);
        write_all(channel);
    }
    return status;
}

gw_status gw_channel_start(gw_channel *channel, gw_message *message)
{
    const record *early = message->is_send ? NULL : take_early(channel, message->tag, false);

    message->id = message->moved = 0;
    if (early != NULL)
        GW_TRY(match(channel, message, early));
    else
        gw_message_list_push(message->is_send ? &channel->writing : &channel->unmatched, message);
    write_all(channel);
    return GW_OK;
}

bool gw_channel_try_receive(gw_channel *channel, gw_message *message)
{
    const record *r = take_early(channel, message->tag, true);
    if (r == NULL || r->bytes > message->bytes)
        return false;

    memcpy(message->data, r + 1, message->bytes = r->bytes);
    message->peer = channel->peer;
    return true;
}

void gw_channel_cancel(gw_channel *channel)
{
    channel->unmatched = channel->writing = channel->listening = (gw_message_list){0};
}

static void free_arrivals(gw_arrival *arrival)
{
    for (gw_arrival *next; arrival != NULL; arrival = next) {
        next = arrival->next;
        free(arrival);
    }
}

void gw_channel_close(gw_channel *channel)
{
    free_arrivals(channel->early);
    free_arrivals(channel->spare);
    gw_region_unmap(channel->theirs);
}
