/* What random-k does to a value that it keeps. The GPU does the same. */

typedef struct {
    real gain;  /* on this step's input */
    real share; /* of what earlier steps left in the residual */
} T(randk_rule);

/* Sending all of the residual beside a scaled input would pass each error on undamped. */
INLINE T(randk_rule) T(randk_rule_of)(const gw_sparsifier *s, size_t count)
{
    const double gain = s->unbiased ? (double)count / (double)gw_sparse_kept(s, count) : 1;
    return (T(randk_rule)){(real)gain, (real)GW_MAX(1 / gain, 0.25)};
}

/* The value to send. `owed`, which may be NULL, is its residual with `x` added already. */
INLINE real T(randk_take)(T(randk_rule) rule, real x, real *owed)
{
    if (owed == NULL)
        return T(saturate)(x * rule.gain);
    const real sent = T(saturate)((rule.gain - rule.share) * x + rule.share * *owed);
    *owed = T(saturate)(*owed - sent);
    return sent;
}
