/* Reductions of integers. They meet no codec, so the codecs' kernels do without these ops. */
#include "codelets/reduce/values.cuh"

#include "codelets/cuda/walk.cuh"

namespace gw
{
namespace
{

/* `Bits` is unsigned, so sums wrap. It serves the signed type of its width too. */
template <class Bits> struct combining {
    static constexpr int HELD = GW_MIN(32 / sizeof(Bits), 16);

    void *out;
    const void *a, *b;
    bool adds;
    Bits flipped; /* unless it adds, the result is the value that is greater with these flipped */

    GW_DEVICE Bits combine(Bits x, Bits y) const
    {
        return adds ? Bits(x + y) : (x ^ flipped) > (y ^ flipped) ? x : y;
    }

    GW_DEVICE void operator()(const item &my) const
    {
        my.each_run(WARP * HELD, [&](size_t first, int n) {
            const uintptr_t low_bits =
                uintptr_t(out) | uintptr_t(a) | uintptr_t(b) | first * sizeof(Bits);
            const bool is_packed = n == WARP * HELD && low_bits % alignof(pack<Bits, QUAD>) == 0;
            const run<HELD> r = {first, n, is_packed};
            pack<Bits, HELD> x = r.template load<Bits>(a);
            const pack<Bits, HELD> y = r.template load<Bits>(b);

            UNROLLED
            for (int k = 0; k < HELD; k++)
                x.at[k] = combine(x.at[k], y.at[k]);
            r.store(out, x);
        });
    }
};

using integers = family<WARPS, 6, combining<uint8_t>, combining<uint32_t>, combining<uint64_t>>;

template <class Bits>
int record_combining(const gw_cuda_queue *on, bool is_signed, gw_op op, size_t count, const void *a,
                     const void *b, void *out)
{
    constexpr size_t SIZE = sizeof(Bits);
    const Bits sign = Bits(Bits(is_signed) << (8 * SIZE - 1));
    const combining<Bits> what = {out, a, b, op == GW_OP_SUM, op == GW_OP_MAX ? sign : Bits(~sign)};
    /* An item has at least as many bytes as one of floats, since starting it costs the same. */
    const cover items = {nullptr, count, WARPS * TILE * gw_divide_up(sizeof(float), SIZE)};

    return record(on, integers::call_of(what), items,
                  {values(out, count, SIZE, WRITTEN), values(a, count, SIZE, READ),
                   values(b, count, SIZE, READ)});
}

} // namespace

int reduce_integers(const gw_cuda_queue *on, gw_dtype type, gw_op op, size_t count, const void *a,
                    const void *b, void *out)
{
    if (type == GW_I8 || type == GW_U8)
        return record_combining<uint8_t>(on, type == GW_I8, op, count, a, b, out);
    if (type == GW_I32 || type == GW_U32)
        return record_combining<uint32_t>(on, type == GW_I32, op, count, a, b, out);
    return record_combining<uint64_t>(on, type == GW_I64, op, count, a, b, out);
}

} // namespace gw
