#include "tests/transport/conformance.h"

#include <sched.h>

typedef struct conformance_case {
    void (*run)(gw_transport *t);
    bool leaves_strays;
} conformance_case;

enum {
    TAG = CONTROL_TAG + 1,
    BARRIER_TAG = CONTROL_TAG,
    LARGE = 1 << 20 /* beyond any eager limit */
};

static int next_rank(const gw_transport *t)
{
    return (t->rank + 1) % t->size;
}

static int previous_rank(const gw_transport *t)
{
    return (t->rank + t->size - 1) % t->size;
}

static void note_end(gw_message *message, gw_status status, void *context)
{
    endings *e = context;

    assert_true(e->count < (int)LENGTH(e->messages));
    e->messages[e->count] = message;
    e->statuses[e->count++] = status;
}

endings finish_messages(gw_transport *t)
{
    endings e = {0};

    for (; t->started.count > 0; sched_yield())
        assert_ok(t->ops->test(t, note_end, &e));
    return e;
}

static void start_all(gw_transport *t, gw_message *messages, int count)
{
    for (int i = 0; i < count; i++)
        assert_ok(t->ops->start(t, &messages[i]));
}

static void assert_each_ended_once(const endings *e, const gw_message *messages, int count)
{
    uint64_t seen = 0;

    assert_int_equal(e->count, count);
    for (int i = 0; i < count; i++) {
        assert_int_equal(e->statuses[i], GW_OK);
        seen |= UINT64_C(1) << (e->messages[i] - messages);
    }
    assert_int_equal(seen, (UINT64_C(1) << count) - 1);
}

static void exchange(gw_transport *t, gw_message *messages, int count)
{
    start_all(t, messages, count);
    const endings e = finish_messages(t);
    assert_each_ended_once(&e, messages, count);
}

static void barrier(gw_transport *t)
{
    for (int round = 1; round < t->size; round++)
        exchange(t,
                 (gw_message[]){{true, next_rank(t), BARRIER_TAG},
                                {false, previous_rank(t), BARRIER_TAG}},
                 2);
}

static void await_message(gw_transport *t, gw_message *message)
{
    while (!t->ops->try_receive(t, message))
        sched_yield();
}

static void a_message_of_any_size_arrives_whole_and_says_its_size(gw_transport *t)
{
    static const size_t sizes[] = {0, 1, 4097, LARGE};
    unsigned char *out = malloc(LARGE);
    unsigned char *in = malloc(LARGE + 1);

    for (size_t s = 0; s < LENGTH(sizes); s++) {
        gw_message m[] = {{true, next_rank(t), t->last_tag, out, sizes[s]},
                          {false, previous_rank(t), t->last_tag, in, LARGE + 1}};
        for (size_t i = 0; i < sizes[s]; i++)
            out[i] = (unsigned char)(i % 251 + (size_t)t->rank);
        memset(in, 0xee, LARGE + 1);
        exchange(t, m, 2);

        size_t wrong = in[sizes[s]] != 0xee;
        for (size_t i = 0; i < sizes[s]; i++)
            wrong += in[i] != (unsigned char)(i % 251 + (size_t)previous_rank(t));
        assert_int_equal(m[1].bytes, sizes[s]);
        assert_int_equal(wrong, 0);
    }
    free(out);
    free(in);
}

/* The receives start in another order than the sends, except within one peer and tag. */
static void messages_match_by_peer_and_tag_and_then_in_order(gw_transport *t)
{
    enum {
        EACH = 12
    };
    const int peers[] = {next_rank(t), previous_rank(t)};
    int out[EACH], in[2][EACH];
    gw_message m[4 * EACH];
    int count = 0;

    for (int i = 0; i < 2 * EACH; i++) {
        out[i / 2] = 100 * t->rank + i / 2;
        m[count++] =
            (gw_message){true, peers[i % 2], PAYLOAD_TAG + i / 2 % 3, &out[i / 2], sizeof(int)};
    }
    for (int tag = 2; tag >= 0; tag--)
        for (int p = 0; p < 2; p++)
            for (int i = tag; i < EACH; i += 3)
                m[count++] =
                    (gw_message){false, peers[p], PAYLOAD_TAG + tag, &in[p][i], sizeof(int)};
    exchange(t, m, count);
    for (int i = 0; i < 2 * EACH; i++)
        assert_int_equal(in[i % 2][i / 2], 100 * peers[i % 2] + i / 2);
}

static unsigned char byte_at(size_t i, int sender, int tag)
{
    return (unsigned char)(i % 251 + 16 * (size_t)sender + (size_t)tag);
}

/* Each rank has an order of its own, and advances its messages between their starts. */
static void messages_may_start_in_any_order(gw_transport *t)
{
    enum {
        COUNT = 32,
        ROOM = 300 << 10
    };
    unsigned char *data = calloc(COUNT, ROOM);
    rng random = rng_seeded((uint32_t)t->rank);
    gw_message m[COUNT];
    endings e = {0};

    assert_non_null(data);
    for (int i = 0; i < COUNT; i++) {
        const size_t other = rng_below(&random, (size_t)i + 1);
        const gw_message fresh = {i % 2, i / 2 % 2 ? next_rank(t) : previous_rank(t),
                                  PAYLOAD_TAG + i / 4, data + (size_t)i * ROOM, ROOM >> i / 4 * 2};
        for (size_t b = 0; fresh.is_send && b < fresh.bytes; b++)
            data[(size_t)i * ROOM + b] = byte_at(b, t->rank, fresh.tag);
        m[i] = fresh;
        m[i] = m[other];
        m[other] = fresh;
    }
    for (int i = 0; i < COUNT; i++) {
        start_all(t, &m[i], 1);
        for (size_t polls = rng_below(&random, 4); polls > 0; polls--, sched_yield())
            assert_ok(t->ops->test(t, note_end, &e));
    }
    for (; t->started.count > 0; sched_yield())
        assert_ok(t->ops->test(t, note_end, &e));
    assert_each_ended_once(&e, m, COUNT);

    size_t wrong = 0;
    for (const gw_message *its = m; its < m + COUNT; its++)
        for (size_t b = 0; !its->is_send && b < its->bytes; b++)
            wrong += ((unsigned char *)its->data)[b] != byte_at(b, its->peer, its->tag);
    assert_int_equal(wrong, 0);
    free(data);
}

static void trying_takes_only_a_message_that_is_there(gw_transport *t)
{
    int in[2] = {-1, -1};
    gw_message send = {true, next_rank(t), TAG, &t->rank, sizeof t->rank};
    gw_message m = {false, previous_rank(t), TAG, in, sizeof in};

    assert_false(t->ops->try_receive(t, &m));
    barrier(t);
    start_all(t, &send, 1);
    await_message(t, &m);
    assert_true(m.bytes == sizeof(int) && in[0] == previous_rank(t) && in[1] == -1);
    assert_int_equal(finish_messages(t).count, 1);
    assert_false(t->ops->try_receive(t, &(gw_message){false, GW_ANY_PEER, TAG, in, sizeof in}));
}

static void a_notice_to_one_rank_waits_there_unreceived(gw_transport *t)
{
    int in = -1;

    if (t->rank == 0)
        t->ops->notify(t, 1, TAG, &t->size, sizeof t->size);
    while (t->rank == 1 && !t->ops->has_unreceived(t))
        sched_yield();
    if (t->rank == 1) {
        assert_true(t->ops->try_receive(t, &(gw_message){false, 0, TAG, &in, sizeof in}));
        assert_int_equal(in, t->size);
        assert_false(t->ops->has_unreceived(t));
        t->ops->notify(t, GW_ANY_PEER, TAG + 1, &in, sizeof in);
    } else {
        await_message(t, &(gw_message){false, 1, TAG + 1, &in, sizeof in});
    }
    barrier(t);
    assert_false(t->ops->try_receive(t, &(gw_message){false, 0, TAG, &in, sizeof in}));
}

static void a_cancelled_receive_is_left_alone(gw_transport *t)
{
    int in[] = {-1, -1};
    gw_message m[] = {{false, previous_rank(t), PAYLOAD_TAG, &in[0], sizeof(int)},
                      {false, previous_rank(t), PAYLOAD_TAG, &in[1], sizeof(int)},
                      {true, next_rank(t), PAYLOAD_TAG, &t->rank, sizeof(int)}};
    endings e = {0};

    start_all(t, m, 1);
    assert_true(t->ops->cancel(t, note_end, &e));
    assert_each_ended_once(&e, m, 1);
    barrier(t);
    exchange(t, m + 1, 2);
    assert_true(in[0] == -1 && in[1] == previous_rank(t));
}

static void all_hear_a_rank_that_has_cancelled_a_large_send(gw_transport *t)
{
    static char never_received[LARGE];
    gw_message send = {true, next_rank(t), PAYLOAD_TAG, never_received, LARGE};
    endings e = {0};
    int heard = 0;

    start_all(t, &send, 1);
    t->ops->cancel(t, note_end, &e);
    assert_each_ended_once(&e, &send, 1);
    assert_int_equal(t->started.count, 0);

    int value = t->rank;
    t->ops->notify(t, GW_ANY_PEER, TAG, &value, sizeof value);
    for (int i = 1; i < t->size; i++) {
        gw_message m = {false, GW_ANY_PEER, TAG, &value, sizeof value};
        value = -1;
        await_message(t, &m);
        assert_int_equal(value, m.peer);
        heard |= 1 << m.peer;
    }
    assert_int_equal(heard | 1 << t->rank, (1 << t->size) - 1);
    barrier(t);
}

static void connect_ranks(gw_transport *t)
{
    assert_ok(t->ops->check());
    for (bool connected = false; !connected; sched_yield())
        assert_ok(t->ops->connect(t, &connected));
}

/* The last rank and the first make one group, in that order, and each of the others its own. */
static void a_split_renumbers_its_ranks_and_keeps_their_messages_apart(gw_transport *t)
{
    const bool paired = t->rank == 0 || t->rank == t->size - 1;
    const int ranks[] = {paired ? t->size - 1 : t->rank, 0};
    gw_transport *part = NULL;

    assert_ok(t->ops->split(t, ranks, paired ? 2 : 1, &part));
    connect_ranks(part);
    assert_int_equal(part->size, paired ? 2 : 1);
    assert_int_equal(part->rank, t->rank == 0);
    if (paired) {
        int out[] = {1, 2}, in[] = {0, 0};
        const int other = t->size - 1 - t->rank;
        start_all(t, &(gw_message){true, other, PAYLOAD_TAG, &out[0], sizeof(int)}, 1);
        exchange(part,
                 (gw_message[]){{true, !part->rank, PAYLOAD_TAG, &out[1], sizeof(int)},
                                {false, !part->rank, PAYLOAD_TAG, &in[1], sizeof(int)}},
                 2);
        start_all(t, &(gw_message){false, other, PAYLOAD_TAG, &in[0], sizeof(int)}, 1);
        assert_int_equal(finish_messages(t).count, 2);
        assert_memory_equal(in, out, sizeof in);
    }
    part->ops->close(part, true);
}

void run_case(gw_transport *transport, void *which)
{
    const conformance_case *c = which;

    connect_ranks(transport);
    c->run(transport);
    transport->ops->close(transport, !c->leaves_strays);
}

#define CASE(name, strays)                               \
    {                                                    \
#name, run, .initial_state = &(conformance_case) \
        {                                                \
            name, strays                                 \
        }                                                \
    }

int run_conformance(CMUnitTestFunction run)
{
    const struct CMUnitTest conformance[] = {
        CASE(a_message_of_any_size_arrives_whole_and_says_its_size, false),
        CASE(messages_match_by_peer_and_tag_and_then_in_order, false),
        CASE(messages_may_start_in_any_order, false),
        CASE(trying_takes_only_a_message_that_is_there, false),
        CASE(a_notice_to_one_rank_waits_there_unreceived, false),
        CASE(a_cancelled_receive_is_left_alone, false),
        CASE(all_hear_a_rank_that_has_cancelled_a_large_send, true),
        CASE(a_split_renumbers_its_ranks_and_keeps_their_messages_apart, false),
    };
    return cmocka_run_group_tests(conformance, NULL, NULL);
}
