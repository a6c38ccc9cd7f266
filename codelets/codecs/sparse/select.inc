/*
 * The key of the k-th largest value, in linear time and fixed memory; a part of kernels.inc.
 *
 * A sample brackets the key. One pass then counts the values above the bracket and collects those
 * inside, among which a radix selection ends the search. If they are too many, their histogram
 * narrows the bracket for another pass. The sample decides how long this takes, never the result.
 */
#ifndef GW_CODELETS_SPARSE_SELECT_INC
#define GW_CODELETS_SPARSE_SELECT_INC
#define POOL_KEYS ((size_t)8192)
#define BIN_BITS 8
#define SAMPLES_AHEAD 32
#endif

/* The keys from lo to hi, and how many values lie above them. */
typedef struct {
    real_mask lo, hi;
    size_t above;
} T(bracket);

typedef struct {
    size_t count; /* may exceed POOL_KEYS; the bins count all */
    size_t bins[1 << BIN_BITS];
    real_mask keys[POOL_KEYS];
} T(pool);

INLINE int T(bin_shift)(T(bracket) b)
{
    const int bits = 64 - __builtin_clzll((uint64_t)(b.hi - b.lo) | 1);
    return GW_MAX(bits - BIN_BITS, 0);
}

/* The bin of `b` that holds the key of rank `k`, counted from 1 at the largest. */
static T(bracket) T(narrow)(T(bracket) b, const size_t *bins, size_t k)
{
    const int shift = T(bin_shift)(b);
    real_mask bin = (b.hi - b.lo) >> shift;

    while (bin > 0 && b.above + bins[bin] < k)
        b.above += bins[bin--];
    b.lo += bin << shift;
    b.hi = b.lo + GW_MIN(b.hi - b.lo, ((real_mask)1 << shift) - 1);
    return b;
}

/* Narrows `b`, which holds all `count` keys, to the one of rank `k`. Reorders the keys. */
static T(bracket) T(select_key)(T(bracket) b, real_mask *keys, size_t count, size_t k)
{
    while (b.lo < b.hi) {
        const int shift = T(bin_shift)(b);
        size_t bins[1 << BIN_BITS] = {0};
        size_t left = 0;

        for (size_t i = 0; i < count; i++)
            bins[(keys[i] - b.lo) >> shift]++;
        b = T(narrow)(b, bins, k);
        for (size_t i = 0; i < count; i++) {
            const real_mask key = keys[i];
            if ((uint64_t)(key - b.lo) <= (uint64_t)(b.hi - b.lo)) {
                keys[i] = keys[left];
                keys[left++] = key;
            }
        }
        count = left;
    }
    return b;
}

static T(bracket) T(guess_bracket)(const T(scan) * scan, size_t k, real_mask keys[POOL_KEYS])
{
    const T(bracket) all = {0, T(key_of)(REAL_MAX), 0};
    /* Odd, so that the sample does not follow the columns of a matrix. */
    const size_t stride = GW_MAX(scan->count / POOL_KEYS + 1, 60) | 1;
    const size_t n = scan->count / stride;
    const double rank = (double)k / (double)stride;
    const double margin = 3 * sqrt(rank) + 2;
    T(bracket) b = all;

    for (size_t i = 0; i < n; i++) {
        /* The sample is the first to touch the values, at a stride that no processor follows. */
        const size_t ahead = GW_MIN(i + SAMPLES_AHEAD, n - 1) * stride;
        __builtin_prefetch(scan->in + ahead, 0, 2);
        if (scan->residual != NULL)
            __builtin_prefetch(scan->residual + ahead, 0, 2);
        keys[i] = GW_MIN(T(key_of)(T(scanned_value)(scan, i * stride)), all.hi);
    }
    if (rank + margin <= (double)n)
        b.lo = T(select_key)(all, keys, n, (size_t)(rank + margin)).lo;
    if (rank - margin >= 1)
        b.hi = T(select_key)(all, keys, n, (size_t)(rank - margin)).lo;

    /* Zeros may be most of the values, and need no count: they are what is left. */
    b.lo = GW_MAX(b.lo, 1);
    b.hi = GW_MAX(b.hi, 1);
    return b;
}

/* Counts the values above `b` and pools those inside. False if an input is not finite. */
static bool T(fill_pool)(T(scan) scan, T(bracket) * b, T(pool) * pool)
{
    const int shift = T(bin_shift)(*b);
    const real_mask hi = b->hi;
    size_t above = 0;
    size_t inside = 0;

    memset(pool->bins, 0, sizeof pool->bins);
    scan.least = b->lo;
    for (size_t i; T(next_mark)(&scan, &i);) {
        if (!isfinite(scan.in[i]))
            return false;
        const real_mask key = T(key_of)(T(scanned_value)(&scan, i));
        const bool is_inside = key <= hi;

        /* Without branches, which would be guessed wrong half the time. */
        pool->bins[(GW_MIN(key, hi) - scan.least) >> shift] += is_inside;
        pool->keys[inside % POOL_KEYS] = key;
        inside += is_inside;
        above += !is_inside;
    }
    b->above = above;
    pool->count = inside;
    return true;
}

/* Finds the bracket of the one key of rank `k`. False if an input is not finite. */
static bool T(find_threshold)(const T(scan) * scan, size_t k, T(bracket) * found)
{
    T(pool) pool;
    T(bracket) b = T(guess_bracket)(scan, k, pool.keys);

    for (;;) {
        if (!T(fill_pool)(*scan, &b, &pool))
            return false;
        if (b.above >= k) {
            b = (T(bracket)){b.hi + 1, T(key_of)(REAL_MAX), 0};
        } else if (b.above + pool.count >= k) {
            b = pool.count < POOL_KEYS ? T(select_key)(b, pool.keys, pool.count, k)
                                       : T(narrow)(b, pool.bins, k);
            if (b.lo == b.hi)
                break;
        } else if (b.lo > 1) {
            b = (T(bracket)){1, b.lo - 1, 0};
        } else {
            b = (T(bracket)){0, 0, b.above + pool.count};
            break;
        }
    }
    *found = b;
    return true;
}
