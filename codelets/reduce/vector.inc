/* Element-wise reductions; a part of vector.inc. */

INLINE vec T(combine_vectors)(gw_op op, vec a, vec b)
{
    if (op == GW_OP_SUM)
        return a + b;
    const mask is_nan = a != a; /* NOLINT(misc-redundant-expression) */
    return T(select)((op == GW_OP_MAX ? a > b : a < b) | is_nan, a, b);
}

INLINE void T(reduce_by)(gw_op op, size_t count, const real *a, const real *b, double divisor,
                         real *out)
{
    const T(divisor) by = T(divisor_of)(divisor);
    const size_t whole = count - count % LANES;

    for (size_t i = 0; i < whole; i += LANES)
        T(store)(out + i, T(over)(T(combine_vectors)(op, T(load)(a + i), T(load)(b + i)), by));
    for (size_t i = whole; i < count; i++)
        out[i] = T(combine)(op, a[i], b[i]) / by.by;
}

static void T(reduce)(gw_op op, size_t count, const void *a, const void *b, double divisor,
                      void *out)
{
    if (op == GW_OP_SUM)
        T(reduce_by)(GW_OP_SUM, count, a, b, divisor, out);
    else if (op == GW_OP_MAX)
        T(reduce_by)(GW_OP_MAX, count, a, b, divisor, out);
    else
        T(reduce_by)(GW_OP_MIN, count, a, b, divisor, out);
}

static void T(divide)(size_t count, double divisor, void *values)
{
    const T(divisor) by = T(divisor_of)(divisor);
    const size_t whole = count - count % LANES;
    real *x = values;

    for (size_t i = 0; i < whole; i += LANES)
        T(store)(x + i, T(over)(T(load)(x + i), by));
    for (size_t i = whole; i < count; i++)
        x[i] /= by.by;
}

/* deliver() of the GROUP of values from `i`. A sink that streams must be aligned to 16 bytes. */
INLINE void T(deliver_row)(const gw_sink *sink, bool adds, T(divisor) by, size_t i,
                           vec row[GROUP_VECTORS])
{
    real *out = (real *)sink->out + i;

    if (adds) {
        T(prefetch_group)((T(source)){.in = sink->base}, i);
        EACH_VECTOR (k)
            row[k] = T(load)((const real *)sink->base + i + k * LANES) + row[k];
        if (__builtin_expect(by.exact, true))
            EACH_VECTOR (k)
                row[k] *= by.inverse;
        else
            EACH_VECTOR (k)
                row[k] /= by.by;
    }
    if (sink->stream)
        EACH_VECTOR (k)
            stream_vector(out + k * LANES, &row[k]);
    else
        EACH_VECTOR (k)
            T(store)(out + k * LANES, row[k]);
}

static void T(pour)(size_t count, const void *values, const gw_sink *to)
{
    const gw_sink sink = *to;
    const T(divisor) by = T(divisor_of)(sink.base != NULL ? sink.divisor : 1);
    /* Streaming starts at a cache line. */
    const size_t head = sink.stream ? GW_MIN(-(uintptr_t)sink.out % 64 / sizeof(real), count) : 0;
    const real *x = values;
    size_t i = 0;

    for (; i < head; i++)
        T(deliver)(&sink, i, x[i]);
    for (; i + GROUP <= count; i += GROUP) {
        vec row[GROUP_VECTORS];
        EACH_VECTOR (k)
            row[k] = T(load)(x + i + k * LANES);
        T(deliver_row)(&sink, sink.base != NULL, by, i, row);
    }
    for (; i < count; i++)
        T(deliver)(&sink, i, x[i]);
}
