/*
 * Top-k and random-k for one type; a part of portable.inc and of vector.inc.
 *
 * An encoder makes two passes. The first only reads, so that NaN or infinity leaves the residual as
 * it was. The second, which the cache serves, adds the input to the residual.
 */
#include "codelets/codecs/draws.h"
#include "codelets/codecs/sparse/indices.h"
#include "codelets/codecs/sparse/scalar.inc"
#include "codelets/codecs/sparse/scan.inc"
#include "codelets/codecs/sparse/select.inc"

static void T(topk_encode)(const gw_sparsifier *s, size_t count, const void *in, void *residual,
                           void *code)
{
    const size_t k = gw_sparse_kept(s, count);
    const gw_topk_layout layout = gw_topk_layout_of(s, count);
    T(scan) scan = {.count = count, .in = in, .residual = residual};
    T(bracket) threshold;

    if (count == 0)
        return;
    memset((char *)code + layout.low, 0, layout.end - layout.low);
    if (!T(find_threshold)(&scan, k, &threshold)) {
        for (size_t j = 0; j < k; j++) {
            T(put_wire_value)(code, j, NAN);
            gw_put_index(code, layout, j, j);
        }
        return;
    }

    size_t ties = k - threshold.above;
    size_t kept = 0;
    scan.store = true;
    scan.least = threshold.lo;
    for (size_t i; T(next_mark)(&scan, &i);) {
        const real v = T(scanned_value)(&scan, i);
        bool keep = T(key_of)(v) > threshold.lo;

        if (!keep && ties > 0) {
            keep = true;
            scan.least += --ties == 0;
        }
        /* The limit matters only if the caller changes the input meanwhile. */
        if (keep && kept < k) {
            T(put_wire_value)(code, kept, v);
            gw_put_index(code, layout, kept++, i);
        }
        if (residual != NULL)
            scan.residual[i] = keep ? 0 : v;
    }
}

static void T(randk_encode)(const gw_sparsifier *s, size_t count, const void *in, void *residual,
                            void *code)
{
    const size_t k = gw_sparse_kept(s, count);
    T(scan) scan = {.count = count, .in = in, .least = T(key_of)(INFINITY)};
    size_t i;

    if (count == 0)
        return;
    if (T(next_mark)(&scan, &i)) {
        for (size_t j = 0; j < k; j++)
            T(put_wire_value)(code, j, NAN);
        return;
    }
    scan = (T(scan)){count, in, residual, .store = true, .least = T(key_of)(INFINITY)};
    while (residual != NULL && T(next_mark)(&scan, &i))
        scan.residual[i] = T(scanned_value)(&scan, i);

    const T(randk_rule) rule = T(randk_rule_of)(s, count);
    gw_randk_walk walk = {.round = gw_randk_round_of(s, count)};
    for (size_t j = 0; j < k; j++) {
        i = gw_randk_next(&walk);
        real *owed = residual != NULL ? scan.residual + i : NULL;
        T(put_wire_value)(code, j, T(randk_take)(rule, scan.in[i], owed));
    }
}

/* Gives the sink what the kept values are added to. False if the code is NaN, and all is done. */
static bool T(open_sink)(const gw_sink *sink, size_t count, const void *code)
{
    if (isnan(T(wire_value)(code, 0))) {
        for (size_t i = 0; i < count; i++)
            ((real *)sink->out)[i] = NAN;
        return false;
    }
    if (sink->base == NULL)
        memset(sink->out, 0, count * sizeof(real));
    else if (sink->base != sink->out)
        memcpy(sink->out, sink->base, count * sizeof(real));
    return true;
}

static void T(close_sink)(const gw_sink *sink, size_t count)
{
    if (sink->base != NULL && sink->divisor != 1)
        T(divide)(count, sink->divisor, sink->out);
}

static bool T(topk_decode)(const gw_sparsifier *s, size_t count, const void *code,
                           const gw_sink *sink)
{
    gw_index_walk walk = gw_index_walk_of(code, gw_topk_layout_of(s, count));

    if (!gw_indices_are_valid(walk, gw_sparse_kept(s, count), count))
        return false;
    if (count == 0 || !T(open_sink)(sink, count, code))
        return true;
    for (size_t j = 0; gw_index_is_left(&walk); j++)
        ((real *)sink->out)[gw_next_index(&walk)] += T(wire_value)(code, j);
    T(close_sink)(sink, count);
    return true;
}

static void T(randk_decode)(const gw_sparsifier *s, size_t count, const void *code,
                            const gw_sink *sink)
{
    if (count == 0 || !T(open_sink)(sink, count, code))
        return;
    gw_randk_walk walk = {.round = gw_randk_round_of(s, count)};
    for (size_t j = 0; j < walk.round.kept; j++)
        ((real *)sink->out)[gw_randk_next(&walk)] += T(wire_value)(code, j);
    T(close_sink)(sink, count);
}

static bool T(sparse_is_finite)(const gw_sparsifier *s, size_t count, const void *code)
{
    const size_t k = gw_sparse_kept(s, count);
    bool finite = true;

    for (size_t j = 0; j < k; j++)
        finite &= isfinite(T(wire_value)(code, j)) != 0;
    return finite;
}
