/* The decoder, fused with the sum and the mean; a part of vector.inc. */

#ifndef GW_CODELETS_SINK_MODES
#define GW_CODELETS_SINK_MODES
typedef enum sink_mode {
    SINK_STORE,
    SINK_STREAM,
    SINK_ADD
} sink_mode;
#endif

INLINE void T(deliver_vector)(const gw_sink *sink, sink_mode mode, T(divisor) by, size_t i, vec x)
{
    real *out = (real *)sink->out + i;

    if (mode == SINK_STREAM)
        stream_vector(out, &x);
    else if (mode == SINK_ADD)
        T(store)(out, T(over)(T(load)((const real *)sink->base + i) + x, by));
    else
        T(store)(out, x);
}

INLINE void T(get_levels)(const uint8_t *levels, int bits, T(grid) grid, size_t n, sink_mode mode,
                          gw_sink sink, T(divisor) by)
{
    const size_t whole = n - n % GROUP;
    const vec low = T(splat)(T(value_of)(&grid, 0));
    const vec high = T(splat)(T(value_of)(&grid, 1));
    const real *base = sink.base;
    real *out = sink.out;

    for (size_t i = 0; i < whole; i += GROUP) {
        level_vec group[GROUP_VECTORS];
        /* The base is the caller's tensor, still in memory. Integers, as this runs past its end. */
        for (size_t k = 0; mode == SINK_ADD && k < GROUP * sizeof(real); k += 64)
            __builtin_prefetch((const void *)((uintptr_t)(base + i) + 4096 + k), 0, 2);
        unpack_group(group, levels + i / 8 * (size_t)bits, bits);
        UNROLLED
        for (size_t k = 0; k < GROUP_VECTORS; k++) {
            const vec x =
                bits == 1
                    ? T(select)(__builtin_convertvector(group[k], mask), high, low)
                    : (__builtin_convertvector(group[k], vec) + (real)0.5) * grid.step + grid.lo;
            T(deliver_vector)(&sink, mode, by, i + k * LANES, x);
        }
    }
    for (size_t i = whole; i < n; i++) {
        const real x = T(value_of)(&grid, gw_get_level(levels, bits, i));
        out[i] = mode == SINK_ADD ? (base[i] + x) / by.by : x;
    }
}

INLINE void T(unquantize_blocks)(const gw_quantizer *q, int bits, size_t count, const uint8_t *code,
                                 sink_mode mode, const gw_sink *all)
{
    const size_t stride = gw_block_bytes(q, q->block);
    const T(divisor) by = T(divisor_of)(mode == SINK_ADD ? all->divisor : 1);

    for (size_t first = 0; first < count; first += q->block, code += stride) {
        const size_t n = GW_MIN(q->block, count - first);
        const gw_sink sink = T(sink_from)(all, first);
        T(bounds) bounds;

        memcpy(&bounds, code, HEADER_BYTES);
        if (bounds.lo <= bounds.hi && !T(is_tiny)(bits, bounds))
            T(get_levels)
            (code + HEADER_BYTES, bits, T(grid_of)(q, bits, bounds), n, mode, sink, by);
        else
            T(reference)()->unquantize(q, n, code, &sink);
    }
}

INLINE void T(unquantize_to)(const gw_quantizer *q, size_t count, const uint8_t *code,
                             sink_mode mode, const gw_sink *sink)
{
    if (q->bits == 1)
        T(unquantize_blocks)(q, 1, count, code, mode, sink);
    else if (q->bits == 2)
        T(unquantize_blocks)(q, 2, count, code, mode, sink);
    else if (q->bits == 4)
        T(unquantize_blocks)(q, 4, count, code, mode, sink);
    else if (q->bits == 8)
        T(unquantize_blocks)(q, 8, count, code, mode, sink);
    else if (q->bits == 16)
        T(unquantize_blocks)(q, 16, count, code, mode, sink);
    else
        T(reference)()->unquantize(q, count, code, sink);
}

static void T(unquantize)(const gw_quantizer *q, size_t count, const void *code,
                          const gw_sink *sink)
{
    if (sink->base != NULL) {
        T(unquantize_to)(q, count, code, SINK_ADD, sink);
    } else if (sink->stream && (uintptr_t)sink->out % 16 == 0 && q->block % GROUP == 0) {
        T(unquantize_to)(q, count, code, SINK_STREAM, sink);
        end_stream();
    } else {
        T(unquantize_to)(q, count, code, SINK_STORE, sink);
    }
}
