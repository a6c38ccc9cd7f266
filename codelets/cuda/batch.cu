/*
 * Recording ops, so that one launch has the effect of all of them in order.
 *
 * An op that needs only the same values of the op before it joins that op's chain, which a CTA
 * performs on its item while that is in the cache. Any other conflict puts it in a later stage.
 */
#include "codelets/cuda/hazards.cuh"
#include "codelets/cuda/writer.cuh"

#include <stdlib.h>

namespace gw
{

struct part {
    piece of;
    size_t items;
};

struct chain {
    size_t first_op, ops;
    size_t first_part, parts;
    size_t count, span;
    bool is_plain; /* all its ops take any span of any piece */
    int stage;
};

} // namespace gw

struct gw_cuda_recording {
    gw::kernel needs;
    GW_ARRAY(gw::op) ops;
    GW_ARRAY(gw::part) parts;
    GW_ARRAY(gw::chain) chains;
    GW_ARRAY(gw::access) accesses; /* of the last chain, which has no stage yet */
    gw::hazards hazards;
};

namespace gw
{
namespace
{

using recording = gw_cuda_recording;

bool add_part(recording &r, const cover &c, const piece &p)
{
    const size_t items = c.items != nullptr ? c.items(c.codec, p) : gw_divide_up(p.count, c.span);
    return items == 0 || gw_array_push(&r.parts, part{p, items});
}

bool add_parts(recording &r, const cover &c)
{
    if (c.codec == nullptr)
        return add_part(r, c, {0, c.count});
    for (gw_piece p = {}; gw_codec_next_piece(c.codec, c.count, &p);)
        if (!add_part(r, c, piece_of(c.codec, p)))
            return false;
    return true;
}

bool have_same_items(const recording &r, const chain &a, const chain &b)
{
    const part *parts = r.parts.at;

    if (a.count != b.count || a.is_plain || b.is_plain)
        return a.count == b.count;
    return a.span == b.span && a.parts == b.parts &&
           memcmp(&parts[a.first_part], &parts[b.first_part], a.parts * sizeof(part)) == 0;
}

bool conflict(const access &a, const access &b)
{
    return (a.writes || b.writes) && uintptr_t(a.at) < uintptr_t(b.at) + b.bytes &&
           uintptr_t(b.at) < uintptr_t(a.at) + a.bytes;
}

/* Whether the accesses from `fresh` on conflict with the earlier ones, but only value by value. */
bool follows_by_value(const recording &r, size_t fresh)
{
    bool follows = false;

    for (const access *a = r.accesses.at; a < r.accesses.at + fresh; a++) {
        for (const access *b = r.accesses.at + fresh; b < r.accesses.at + r.accesses.count; b++) {
            if (!conflict(*a, *b))
                continue;
            if (!a->by_value || !b->by_value || a->at != b->at || a->bytes != b->bytes)
                return false;
            follows = true;
        }
    }
    return follows;
}

/* Gives the last chain, whose accesses are the first `count`, its stage. */
bool close_chain(recording &r, size_t count)
{
    if (r.chains.count == 0)
        return true;
    const int stage = r.chains.at[r.chains.count - 1].stage = r.hazards.place(r.accesses.at, count);

    r.accesses.count -= count;
    memmove(r.accesses.at, r.accesses.at + count, r.accesses.count * sizeof(access));
    return stage >= 0;
}

/* False if memory runs out. */
bool add(recording &r, const op &what, const cover &c, std::initializer_list<access> accesses)
{
    const size_t fresh = r.accesses.count;
    chain next = {r.ops.count, 1, r.parts.count, 0, c.count, c.span, !c.codec && !c.items};

    if (!add_parts(r, c) || !gw_array_reserve(&r.accesses, accesses.size()))
        return false;
    next.parts = r.parts.count - next.first_part;
    if (next.parts == 0)
        return true;
    if (!gw_array_push(&r.ops, what))
        return false;
    for (const access &a : accesses)
        if (a.at != nullptr)
            r.accesses.at[r.accesses.count++] = a;

    chain *last = r.chains.count > 0 ? &r.chains.at[r.chains.count - 1] : nullptr;
    if (last == nullptr || last->ops == LONGEST_CHAIN || !have_same_items(r, *last, next) ||
        !follows_by_value(r, fresh))
        return close_chain(r, fresh) && gw_array_push(&r.chains, next);
    if (last->is_plain) /* It takes the new op's items. */
        *last = {last->first_op, last->ops, next.first_part, next.parts,
                 next.count,     next.span, next.is_plain};
    last->ops++;
    return true;
}

/* Any order would do within a stage. The reverse of the calls' shows tests a missed conflict. */
int by_stage(const void *left, const void *right)
{
    const chain &a = *static_cast<const chain *>(left), &b = *static_cast<const chain *>(right);
    return a.stage != b.stage ? a.stage - b.stage
                              : (a.first_op < b.first_op) - (a.first_op > b.first_op);
}

int launch_all(const gw_cuda_queue *on, recording &r)
{
    chain *const end = r.chains.at + r.chains.count;
    size_t tasks = 0;

    if (!close_chain(r, r.accesses.count))
        return cudaErrorMemoryAllocation;
    qsort(r.chains.at, r.chains.count, sizeof(chain), by_stage);
    for (const chain *c = r.chains.at; c < end; c++)
        tasks += c->parts;

    worklist_writer list(on, r.needs, tasks, r.ops.count, end[-1].stage > 0);
    for (const chain *c = r.chains.at; c < end; c++)
        for (size_t i = c->first_part; i < c->first_part + c->parts; i++)
            list.add(c->stage, &r.ops.at[c->first_op], c->ops, r.parts.at[i].of, c->span,
                     r.parts.at[i].items);
    return list.finish();
}

bool differ(const kernel &a, const kernel &b)
{
    return a.function != nullptr && b.function != nullptr &&
           (a.function != b.function || a.warps != b.warps);
}

} // namespace

int record(const gw_cuda_queue *on, const call &next, const cover &c,
           std::initializer_list<access> accesses)
{
    if (on->batch == nullptr) {
        gw_cuda_batch lone = {};
        const gw_cuda_queue own = {on->stream, on->workspace, on->report, &lone};
        const int error = record(&own, next, c, accesses);
        return error != cudaSuccess ? error : flush(&own);
    }

    recording *&r = on->batch->recording;
    if (r != nullptr && differ(r->needs, next.needs))
        if (const int error = flush(on))
            return error;
    if (r == nullptr)
        r = static_cast<recording *>(gw_zeroed(1, sizeof *r));
    if (r == nullptr || !add(*r, next.what, c, accesses)) {
        discard(on->batch);
        return cudaErrorMemoryAllocation;
    }
    if (next.needs.function != nullptr)
        r->needs = next.needs;
    return cudaSuccess;
}

int flush(const gw_cuda_queue *on)
{
    recording *r = on->batch != nullptr ? on->batch->recording : nullptr;

    if (r == nullptr)
        return cudaSuccess;
    const int error = r->chains.count > 0 ? launch_all(on, *r) : cudaSuccess;
    discard(on->batch);
    return error;
}

void discard(gw_cuda_batch *batch)
{
    recording *r = batch->recording;

    if (r == nullptr)
        return;
    free(r->ops.at);
    free(r->parts.at);
    free(r->chains.at);
    free(r->accesses.at);
    free(r->hazards.regions.at);
    free(r);
    batch->recording = nullptr;
}

} // namespace gw
