/* The sparsifiers' one pass over all values; a part of vector.inc. */

INLINE void T(mark_from)(T(source) s, bool store, real_mask least, uint8_t *marks)
{
    for (size_t i = 0; i < s.n; i += GROUP) {
        level_vec group[GROUP_VECTORS];
        if (!store)
            T(prefetch_group)(s, i);
        UNROLLED
        for (size_t k = 0; k < GROUP_VECTORS; k++) {
            const vec v = T(vector_at)(s, i + k * LANES);
            group[k] = __builtin_convertvector((mask)T(magnitude)(v) > least - 1, level_vec);
            if (store)
                T(store)(s.residual + i + k * LANES, v);
        }
        pack_group(marks + i / 8, group, 1);
    }
}

static void T(mark_groups)(size_t n, const real *in, real *residual, bool store, real_mask least,
                           uint8_t *marks)
{
    if (residual == NULL)
        T(mark_from)((T(source)){in, NULL, n, false}, false, least, marks);
    else if (store)
        T(mark_from)((T(source)){in, residual, n, true}, true, least, marks);
    else
        T(mark_from)((T(source)){in, residual, n, true}, false, least, marks);
}
