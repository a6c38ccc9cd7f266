/*
 * An op is a launcher's work as data: a function object, which a CTA calls for one item of it.
 * Launchers record ops in a batch, and one kernel performs them all (walk.cuh).
 */
#ifndef GW_CODELETS_CUDA_OP_CUH
#define GW_CODELETS_CUDA_OP_CUH

#include "codelets/cuda/warp.cuh"

#include <initializer_list>
#include <type_traits>

namespace gw
{

/* Of a CTA. Only drive's larger blocks take another number, which the plain ops follow. */
constexpr int WARPS = 4;

/* The values of one tensor, among those of a message or an array. */
struct piece {
    size_t first, count; /* in values */
    size_t code_offset;  /* from the start of the message */
    gw_row_layout rows;
};

inline piece piece_of(const gw_codec *codec, const gw_piece &p)
{
    return {p.first, p.count, gw_codec_key_bytes(codec) + p.code_offset, p.codec.rows};
}

/* A CTA's part of a piece. */
struct item : piece {
    size_t span, number;

    /* Shares the values of its span among the warps, and calls visit(first, n) for each run. */
    template <class Visit> GW_DEVICE void each_run(int length, Visit visit) const
    {
        const size_t end = first + GW_MIN((number + 1) * span, count);

#pragma unroll 1
        for (size_t at = first + number * span + warp() * length; at < end; at += warps() * length)
            visit(at, share(end, at, length));
    }
};

/* An object of one of several types, which one_of<> lists. */
template <int words> struct any {
    uint64_t kind, body[words];
};

template <class... Kinds> struct one_of {
    template <class Any, class Kind> static Any wrap(const Kind &object)
    {
        static_assert((std::is_same_v<Kind, Kinds> || ...) && sizeof object <= sizeof(Any::body));
        Any wrapped = {};

        (void)((std::is_same_v<Kind, Kinds> || (wrapped.kind++, false)) || ...);
        memcpy(wrapped.body, &object, sizeof object);
        return wrapped;
    }

    template <class Any, class Visit> static GW_DEVICE void visit(const Any &wrapped, Visit use)
    {
        const int kind = int(wrapped.kind);
        int i = 0;

        (void)((kind == i++ && (use(*reinterpret_cast<const Kinds *>(wrapped.body)), true)) || ...);
    }
};

using op = any<9>;

struct worklist;

/* The kernel that an op needs. It is null for a plain op, which every kernel has. */
struct kernel {
    void (*function)(worklist);
    int warps;
};

struct call {
    kernel needs;
    op what;
};

/* How an op's values are cut into items. */
struct cover {
    const gw_codec *codec; /* whose pieces they are; null for a plain array */
    size_t count;
    size_t span = WARPS * TILE;                       /* values of an item */
    size_t (*items)(const gw_codec *, const piece &); /* null if they are the piece's spans */
};

/* Memory that an op uses. None if `at` is null. */
struct access {
    const void *at;
    size_t bytes;
    bool writes;
    bool by_value; /* it has an element for each value, and an item touches only its own */
};

inline access values(const void *at, size_t count, size_t size, bool writes)
{
    return {at, count * size, writes, true};
}

constexpr bool READ = false, WRITTEN = true;

/* Adds the op to the queue's batch, or launches it if there is none. */
int record(const gw_cuda_queue *on, const call &, const cover &, std::initializer_list<access>);

/* As the launchers of these names. */
int flush(const gw_cuda_queue *on);
void discard(gw_cuda_batch *batch);

} // namespace gw

#endif
