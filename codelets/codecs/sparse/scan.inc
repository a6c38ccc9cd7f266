/*
 * How the sparsifiers read their input: as marks on the few values that need a closer look.
 *
 * A value's key is the bits of its magnitude, so keys order as magnitudes do, with infinity and NaN
 * above all others. The includer defines mark_groups().
 */
#ifndef GW_CODELETS_SPARSE_SCAN_INC
#define GW_CODELETS_SPARSE_SCAN_INC
#define SCAN_TILE ((size_t)4096)
#endif

/* Sets bit i where the key of in[i] + residual[i] is at least `least`.
 * `residual` may be NULL; if not, `store` leaves the sums there. GROUP divides `n`. */
static void T(mark_groups)(size_t n, const real *in, real *residual, bool store, real_mask least,
                           uint8_t *marks);

INLINE real_mask T(key_of)(real x)
{
    const real magnitude = fabs(x);
    real_mask key;
    memcpy(&key, &magnitude, sizeof key);
    return key;
}

INLINE void T(mark_values)(size_t first, size_t end, const real *in, real *residual, bool store,
                           real_mask least, uint8_t *marks)
{
    for (size_t i = first; i < end; i++) {
        const real v = residual != NULL ? in[i] + residual[i] : in[i];
        gw_put_level(marks, 1, i, T(key_of)(v) >= least);
        if (store && residual != NULL)
            residual[i] = v;
    }
}

typedef struct {
    size_t count;
    const real *in;
    real *residual;
    bool store;
    real_mask least; /* may rise meanwhile; a tile that was marked earlier has extra marks */

    size_t next_word; /* of the marks of all values */
    uint64_t word;
    uint8_t marks[SCAN_TILE / 8];
} T(scan);

static void T(mark_tile)(T(scan) * scan, size_t first)
{
    const size_t n = GW_MIN(SCAN_TILE, scan->count - first);
    const size_t whole = n - n % GROUP;
    const real *in = scan->in + first;
    real *residual = scan->residual != NULL ? scan->residual + first : NULL;

    memset(scan->marks, 0, sizeof scan->marks);
    T(mark_groups)(whole, in, residual, scan->store, scan->least, scan->marks);
    T(mark_values)(whole, n, in, residual, scan->store, scan->least, scan->marks);
}

/* Gives the marked indices in order, and false once all values have been read. */
INLINE bool T(next_mark)(T(scan) * scan, size_t *index)
{
    while (scan->word == 0) {
        const size_t first = 64 * scan->next_word;
        if (first >= scan->count)
            return false;
        if (first % SCAN_TILE == 0)
            T(mark_tile)(scan, first);
        scan->word = gw_get_word(scan->marks, first % SCAN_TILE / 64);
        scan->next_word++;
    }
    *index = 64 * (scan->next_word - 1) + (size_t)__builtin_ctzll(scan->word);
    scan->word &= scan->word - 1;
    return true;
}

/* What is coded at `index`. A sum of finite values saturates, and so is always marked. */
INLINE real T(scanned_value)(const T(scan) * scan, size_t index)
{
    if (scan->residual == NULL)
        return scan->in[index];
    return T(saturate)(scan->store ? scan->residual[index]
                                   : scan->in[index] + scan->residual[index]);
}
