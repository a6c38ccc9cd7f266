/* The passes of values.c, for one type. */

#include "codelets/reduce/finite.inc"

static bool T(within)(size_t count, const real *values, real limit)
{
    real_mask others = 0;

    for (size_t i = 0; i < count; i++)
        others |= fabs(values[i]) <= limit ? 0 : 1;
    return others == 0;
}

static bool T(zero)(size_t count, const real *values)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] != 0)
            return false;
    return true;
}

static void T(fill)(size_t count, real *values, double value)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (real)value;
}

static void T(scale)(size_t count, real *values, double factor)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (real)(values[i] * factor);
}

static void T(add)(size_t count, real *values, const real *addends, double factor)
{
    for (size_t i = 0; i < count; i++)
        values[i] = addends[i] != 0 ? values[i] + addends[i] * (real)factor : values[i];
}

static inline real T(clamped)(real value, real limit)
{
    const real capped = value > limit ? limit : value;
    return capped < -limit ? -limit : capped;
}

static void T(add_carry)(size_t count, real *values, real *carry, real limit)
{
    for (size_t i = 0; i < count; i++) {
        const real owed = T(clamped)(carry[i], REAL_MAX);
        const real sum = owed != 0 ? values[i] + owed : values[i];
        const real paid = T(clamped)(sum, limit);
        carry[i] = fabs(sum) > limit ? owed - (paid - values[i]) : 0;
        values[i] = paid;
    }
}

static void T(clamp)(size_t count, real *state, real *backup, real limit)
{
    for (size_t i = 0; i < count; i++) {
        const real value = state[i];
        backup[i] = value;
        state[i] = T(clamped)(value, limit);
    }
}

static void T(unclamp)(size_t count, real *state, const real *backup, real limit)
{
    if (T(within)(count, backup, limit))
        return;
    for (size_t i = 0; i < count; i++)
        if (fabs(backup[i]) > limit)
            state[i] = T(clamped)(state[i] + (backup[i] - T(clamped)(backup[i], limit)), REAL_MAX);
}

static void T(momentum)(size_t count, real *out, real *velocity, const real *in, double factor)
{
    for (size_t i = 0; i < count; i++) {
        const real old = velocity[i];
        out[i] = (real)factor * old + in[i];
        velocity[i] = T(is_finite)(out[i]) ? out[i] : old;
    }
}

static gw_squares T(squares)(size_t count, const real *in, const real *decoded,
                             const real *residual)
{
    gw_squares sums = {0};

    for (size_t i = 0; i < count; i++) {
        const double lost = residual != NULL ? residual[i] : (double)in[i] - decoded[i];
        const double coded = decoded[i] + lost;
        sums.in += (double)in[i] * in[i];
        sums.coded += coded * coded;
        sums.lost += lost * lost;
    }
    return sums;
}
