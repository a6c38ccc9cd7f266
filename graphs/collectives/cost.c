/*
 * One chunk is walked through each stripe's trees. That gives the work of every rank, the bytes on
 * every host's link, and the longest path. A collective takes as long as the worst of the three,
 * plus the part of the work that a short pipeline cannot hide.
 */
#include "graphs/collectives/cost.h"

#include "base/dtype.h"
#include "codelets/codecs/codec.h"
#include "graphs/algorithms/algorithm.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Seconds, and seconds a byte. doc/algorithms.md says where they were measured. */
typedef struct medium {
    double latency;
    double send, receive;
    double send_byte, receive_byte;
} medium;

static const medium SHARED_MEMORY = {1e-6, 1e-6, 1e-6, 0.04e-9, 0.04e-9};
static const medium NETWORK = {15e-6, 10e-6, 6e-6, 0.30e-9, 0.25e-9};
static const double TASK = 3e-6;
static const double REDUCE_BYTE = 0.12e-9;
static const double ENCODE_BYTE = 0.13e-9;
static const double DECODE_BYTE = 0.06e-9;
static const double FRAMING = 1.012; /* headers and acknowledgements on a link */

/* A chunk and its residual should fit a core's cache. */
static const size_t CACHED_CHUNK = (size_t)1 << 20;
/* A longer message delays the handshakes of those going the other way; an eager one has none. */
static const double LONGEST_MESSAGE_SECONDS = 200e-6;
static const double EAGER_MESSAGE_BYTES = 63 << 10;

enum {
    /* Beyond so many hops, the stripes that were walked stand for the rest. */
    MOST_HOPS = 1 << 20
};

typedef struct hop {
    int from, to;
    bool exact;
} hop;

typedef struct walk {
    const gw_topology *topology;
    hop *hops;         /* of the tree being walked, in order */
    double raw, coded; /* bytes of a chunk; `coded` is 0 without a codec */
    double sum;        /* of a partial sum of it, which for halves is twice `raw` */
    gw_scheme scheme;
    bool sparse;
    bool decodes_pairs; /* the first two gathered codes, in one pass */
    bool is_whole;      /* the chunk is the whole tensor of a call */
    double encode_byte;
    double threads;

    double *work;            /* by rank */
    double *sent, *received; /* by host */
    double *clock;           /* by rank, for the stripe being walked */
    double *link_clock;      /* by host: outward, then inward */
} walk;

/* A codec's time to encode a byte, as a multiple of the quantizer's. */
static double encoding_effort(const gw_options *options)
{
    if (options->codec == GW_CODEC_TOPK)
        return 2.5;
    if (options->codec == GW_CODEC_BF16 || options->codec == GW_CODEC_FP16)
        return 0.8;
    return gw_codec_keeps_errors(options) ? 1.7 : 1;
}

/* Fills `w->hops` from one tree of a pair, and returns their end. */
static const hop *list_hops(const walk *w, gw_tree tree, bool down)
{
    tree.down = down;
    for (int rank = 0; rank < w->topology->ranks; rank++) {
        if (rank == tree.root)
            continue;
        const gw_edge e = gw_tree_edge(&tree, rank);
        w->hops[e.order] = down ? (hop){e.parent, rank} : (hop){rank, e.parent, e.exact};
    }
    return w->hops + w->topology->ranks - 1;
}

static void compute(const walk *w, int rank, double byte_seconds)
{
    w->work[rank] += TASK + w->sum * byte_seconds / w->threads;
    w->clock[rank] += TASK + w->sum * byte_seconds;
}

static void transfer(const walk *w, hop h, double bytes)
{
    const int from = w->topology->host_of[h.from];
    const int to = w->topology->host_of[h.to];
    const medium *m = from == to ? &SHARED_MEMORY : &NETWORK;
    const double sending = m->send + bytes * m->send_byte;
    const double receiving = m->receive + bytes * m->receive_byte;
    double arrival = w->clock[h.from] + sending;

    if (from != to) {
        const double wire = bytes * FRAMING / w->topology->link_rate;
        double *outward = &w->link_clock[from];
        double *inward = &w->link_clock[w->topology->hosts + to];
        w->sent[from] += wire;
        w->received[to] += wire;
        *outward = *inward = GW_MAX(w->clock[h.from], GW_MAX(*outward, *inward)) + wire;
        arrival = GW_MAX(arrival, *inward);
    }
    w->work[h.from] += sending;
    w->work[h.to] += receiving;
    w->clock[h.from] += sending;
    /* A rank that shares its core also waits for its turn on it. */
    arrival += m->latency / GW_MIN(w->topology->cores, 1);
    w->clock[h.to] = GW_MAX(w->clock[h.to], arrival) + receiving;
}

/* A rank's clock is 0 until it has been given something, so until then it holds only its input. */
static void add_exactly(const walk *w, hop h)
{
    transfer(w, h, w->clock[h.from] > 0 ? w->sum : w->raw);
    compute(w, h.to, REDUCE_BYTE);
}

static void walk_up(const walk *w, gw_tree tree)
{
    for (int rank = 0; w->scheme == GW_MERGED && rank < w->topology->ranks; rank++)
        compute(w, rank, w->encode_byte);
    for (const hop *h = w->hops, *end = list_hops(w, tree, false); h < end; h++) {
        if (w->scheme == GW_MERGED) {
            transfer(w, *h, w->coded);
            compute(w, h->to, REDUCE_BYTE * w->coded / fmax(w->sum, 1));
        } else if (w->coded == 0 || h->exact) {
            add_exactly(w, *h);
        } else if (w->scheme == GW_RECODED) {
            compute(w, h->from, w->encode_byte);
            transfer(w, *h, w->coded);
            compute(w, h->to, DECODE_BYTE);
        }
    }
}

static void walk_down(const walk *w, gw_tree tree)
{
    if (w->coded > 0 && w->scheme == GW_RECODED)
        compute(w, tree.root, w->encode_byte);
    for (const hop *h = w->hops, *end = list_hops(w, tree, true); h < end; h++)
        transfer(w, *h, w->coded > 0 ? w->coded : w->raw);
    for (int rank = 0; w->coded > 0 && rank < w->topology->ranks; rank++)
        compute(w, rank, DECODE_BYTE);
}

/* The first code fills the chunk. A later one of a sparsifier touches only what it holds. */
static double collecting_byte(const walk *w, int nth)
{
    if (nth == 1 && w->decodes_pairs)
        return DECODE_BYTE / 3;
    return nth > 0 && w->sparse ? 8 * REDUCE_BYTE * w->coded / fmax(w->sum, 1) : DECODE_BYTE;
}

/* The code of every rank, or of one on each host, goes down a tree of its own. */
static void walk_gathering(const walk *w, const gw_collective *c, gw_tree tree)
{
    const gw_topology *t = w->topology;
    const int root = tree.root;
    const bool by_host = tree.algo == GW_ALGO_HIERARCHICAL;
    const bool to_all = c->kind == GW_ALLREDUCE;

    for (int i = 0; i < (by_host ? t->hosts : t->ranks); i++) {
        const int on_host = by_host ? t->host_start[i + 1] - t->host_start[i] : 0;
        const int source = by_host ? t->ring[t->host_start[i] + root % on_host] : i;
        compute(w, source, w->encode_byte);
        tree.root = source;
        if (to_all)
            for (const hop *h = w->hops, *end = list_hops(w, tree, true); h < end; h++)
                transfer(w, *h, w->coded);
        else if (source != root)
            transfer(w, (hop){source, root}, w->coded);
        for (int rank = 0; rank < t->ranks; rank++)
            if (to_all || rank == root)
                compute(w, rank, collecting_byte(w, i));
    }
}

/* Whether an input of the chunk's size travels with the agreement that precedes the call. */
static bool rides_on_agreement(const walk *w)
{
    const gw_topology *t = w->topology;
    return w->is_whole && w->coded == 0 && t->ranks <= 8 &&
           w->raw <= (t->hosts == t->ranks ? 32 << 10 : 4 << 10);
}

static double moving_seconds(const medium *m, double bytes, bool rides)
{
    return (rides ? 0 : m->send + m->receive) + bytes * (m->send_byte + m->receive_byte);
}

/* All ranks send at once, so each is walked as if it were alone, and the slowest counts. */
static void walk_oneshot(const walk *w, int rank)
{
    const gw_topology *t = w->topology;
    const double bytes = w->coded > 0 ? w->coded : w->raw;
    const int host = t->host_of[rank];
    const int near = gw_host_size(t, host) - 1;
    const int far = t->ranks - 1 - near;
    const double wire = far * bytes * FRAMING / t->link_rate;
    const bool rides = rides_on_agreement(w);
    const double latency = rides ? 0 : (far > 0 ? NETWORK : SHARED_MEMORY).latency;
    const double moving = near * moving_seconds(&SHARED_MEMORY, bytes, rides) +
                          far * moving_seconds(&NETWORK, bytes, rides);

    if (w->coded > 0)
        compute(w, rank, w->encode_byte);
    w->work[rank] += moving;
    w->sent[host] += wire;
    w->received[host] += wire;
    w->clock[rank] += fmax(moving, (near + 1) * wire) + latency / GW_MIN(t->cores, 1);
    for (int term = w->coded == 0; term < t->ranks; term++)
        compute(w, rank, w->coded == 0 ? REDUCE_BYTE : collecting_byte(w, term));
}

static double largest(const double *values, int count)
{
    double most = 0;
    for (int i = 0; i < count; i++)
        most = GW_MAX(most, values[i]);
    return most;
}

static double mean(const double *values, int count)
{
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += values[i];
    return sum / count;
}

/* Returns the time that the stripe's chunk takes alone. */
static double walk_stripe(const walk *w, const gw_collective *c, gw_tree tree)
{
    const gw_topology *topology = w->topology;

    memset(w->clock, 0, (size_t)topology->ranks * sizeof *w->clock);
    memset(w->link_clock, 0, 2 * (size_t)topology->hosts * sizeof *w->link_clock);
    if (tree.algo == GW_ALGO_ONESHOT && c->kind == GW_ALLREDUCE) {
        for (int rank = 0; rank < topology->ranks; rank++)
            walk_oneshot(w, rank);
        return largest(w->clock, topology->ranks);
    }
    if (gw_collective_reduces(c))
        walk_up(w, tree);
    if (w->scheme == GW_GATHERED)
        walk_gathering(w, c, tree);
    else if (gw_collective_spreads(c))
        walk_down(w, tree);
    return largest(w->clock, topology->ranks);
}

/* The agreement that precedes every call: rounds of small messages with up to seven peers. */
static double agreement_seconds(const gw_topology *topology)
{
    const medium *m = topology->hosts > 1 ? &NETWORK : &SHARED_MEMORY;
    double seconds = TASK;

    for (int64_t stride = 1; stride < topology->ranks; stride *= 8)
        seconds += m->latency + fmin(floor((double)(topology->ranks - 1) / (double)stride), 7) *
                                    (m->send + m->receive) / 2;
    return seconds / fmin(topology->cores, 1);
}

static gw_cost combine(const walk *w, double path, double rounds, double share_walked)
{
    const gw_topology *t = w->topology;
    /* A sample of the roots shows the mean load, but not the greatest. */
    double (*const load)(const double *, int) = share_walked < 1 ? mean : largest;
    const double scale = rounds / share_walked;
    const double work =
        scale * fmax(load(w->work, t->ranks), mean(w->work, t->ranks) / fmin(t->cores, 1));
    const double wire = scale * fmax(load(w->sent, t->hosts), load(w->received, t->hosts));
    const double steady = fmax(work, wire) + fmin(work, wire) / rounds;

    return (gw_cost){agreement_seconds(t) + fmax(steady, path) + fmin(steady, path) / (2 * rounds),
                     work};
}

gw_status gw_cost_predict(const gw_topology *topology, const gw_collective *c,
                          const gw_options *options, gw_method method, gw_cost *cost)
{
    const size_t ranks = (size_t)topology->ranks;
    const size_t hosts = (size_t)topology->hosts;
    const size_t size = gw_dtype_size(c->type);
    const size_t block = gw_codec_grain(options);
    const size_t blocks = GW_MAX(gw_divide_up(c->count, block), 1);
    const int stripes = gw_method_stripes(method, c, topology, options);
    const size_t filled = GW_MIN((size_t)stripes, blocks);
    const size_t rounds =
        gw_divide_up(gw_divide_up(blocks, filled), GW_MAX(method.chunk / size / block, 1));
    const size_t values = gw_divide_up(c->count, filled * rounds);

    double *numbers = gw_zeroed(2 * ranks + 4 * hosts, sizeof *numbers);
    hop *hops = gw_zeroed(ranks, sizeof *hops);
    if (numbers == NULL || hops == NULL) {
        free(numbers);
        free(hops);
        return gw_fail_memory("the cost model");
    }
    walk w = {.topology = topology,
              .hops = hops,
              .raw = (double)(values * size),
              .sum = (double)(values * (gw_collective_reduces(c)
                                            ? gw_dtype_size(gw_dtype_working(c->type))
                                            : size)),
              .is_whole = values == c->count && c->bucket == NULL,
              .threads = fmax(topology->cores, 1),
              .work = numbers,
              .clock = numbers + ranks,
              .sent = numbers + 2 * ranks,
              .received = numbers + 2 * ranks + hosts,
              .link_clock = numbers + 2 * ranks + 2 * hosts};
    if (gw_method_codes(method, topology, options)) {
        const gw_codec codec = gw_codec_make(options, c->type);
        w.coded = (double)gw_codec_bytes(&codec, values);
        w.encode_byte = ENCODE_BYTE * encoding_effort(options);
        w.decodes_pairs = codec.kind->decode_pair != NULL;
        w.sparse = codec.kind->scheme != GW_RECODED;
    }
    if (w.coded > 0 || method.algo == GW_ALGO_ONESHOT)
        w.scheme = gw_method_scheme(method, c, topology, options);

    const size_t hops_a_stripe = w.scheme == GW_GATHERED ? ranks * ranks : ranks;
    const size_t walked = GW_MIN(filled, GW_MAX(MOST_HOPS / hops_a_stripe, 1));
    gw_tree tree = {topology, method.algo,
                    .longest_arc = gw_codec_class_of(options->codec)->longest_arc};
    double path = 0;
    for (size_t i = 0; i < walked; i++) {
        tree.root = gw_method_root(method, c, topology, (int)(i * filled / walked), stripes);
        path = fmax(path, walk_stripe(&w, c, tree));
    }
    *cost = combine(&w, path, (double)rounds, (double)walked / (double)filled);
    free(numbers);
    free(hops);
    return GW_OK;
}

size_t gw_cost_largest_chunk(const gw_topology *topology, const gw_collective *c,
                             const gw_options *options)
{
    if (topology->hosts == 1)
        return CACHED_CHUNK;

    double bytes = fmax(topology->link_rate * LONGEST_MESSAGE_SECONDS, EAGER_MESSAGE_BYTES);
    if (options->codec != GW_CODEC_NONE) {
        const gw_codec codec = gw_codec_make(options, c->type);
        const size_t values = gw_round_up(1 << 16, codec.block);
        bytes *= (double)(values * gw_dtype_size(c->type)) / (double)gw_codec_bytes(&codec, values);
    }
    /* A codec's messages are short, so half as many save more than the cache would. */
    return (size_t)fmin(bytes, (double)CACHED_CHUNK * (options->codec != GW_CODEC_NONE ? 2 : 1));
}
