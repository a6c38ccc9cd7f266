/* The passes of values.c, for one type. */

/* On the bits, so that the loop is vectorised and raises no floating-point exception. */
static bool T(finite)(size_t count, const void *values)
{
    const real infinity = INFINITY;
    real_mask exponent;
    real_mask carries = 0;

    memcpy(&exponent, &infinity, sizeof exponent);
    for (size_t i = 0; i < count; i++) {
        real_mask bits;
        memcpy(&bits, (const char *)values + i * sizeof bits, sizeof bits);
        carries |= (exponent - 1) - (bits & exponent);
    }
    return carries >= 0;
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
