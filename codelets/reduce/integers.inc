/*
 * Reductions of integers, as plain loops that the compiler vectorises for each instruction set.
 *
 * Sums are unsigned, so they wrap. In two's complement they have the bits of the signed sums too.
 */
#include "base/array.h"

#define ADD(a, b) ((a) + (b))

/* NOLINTBEGIN(bugprone-macro-parentheses): `integer` is a type. */
#define DEFINE_LOOP(name, integer, combine) \
    static void name(size_t count, const void *a, const void *b, void *out) \
    { \
        for (size_t i = 0; i < count; i++) \
            ((integer *)out)[i] = (integer)combine(((const integer *)a)[i], ((const integer *)b)[i]); \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

#define DEFINE_LOOPS(bits) \
    DEFINE_LOOP(sum_##bits, uint##bits##_t, ADD) \
    DEFINE_LOOP(max_i##bits, int##bits##_t, GW_MAX) \
    DEFINE_LOOP(min_i##bits, int##bits##_t, GW_MIN) \
    DEFINE_LOOP(max_u##bits, uint##bits##_t, GW_MAX) \
    DEFINE_LOOP(min_u##bits, uint##bits##_t, GW_MIN)

DEFINE_LOOPS(8)
DEFINE_LOOPS(32)
DEFINE_LOOPS(64)

static void reduce_integers(gw_dtype type, gw_op op, size_t count, const void *a, const void *b,
                            void *out)
{
    static void (*const loops[][3])(size_t, const void *, const void *, void *) = {
        [GW_I8] = {[GW_OP_SUM] = sum_8, [GW_OP_MAX] = max_i8, [GW_OP_MIN] = min_i8},
        [GW_U8] = {[GW_OP_SUM] = sum_8, [GW_OP_MAX] = max_u8, [GW_OP_MIN] = min_u8},
        [GW_I32] = {[GW_OP_SUM] = sum_32, [GW_OP_MAX] = max_i32, [GW_OP_MIN] = min_i32},
        [GW_U32] = {[GW_OP_SUM] = sum_32, [GW_OP_MAX] = max_u32, [GW_OP_MIN] = min_u32},
        [GW_I64] = {[GW_OP_SUM] = sum_64, [GW_OP_MAX] = max_i64, [GW_OP_MIN] = min_i64},
        [GW_U64] = {[GW_OP_SUM] = sum_64, [GW_OP_MAX] = max_u64, [GW_OP_MIN] = min_u64},
    };
    loops[type][op](count, a, b, out);
}
