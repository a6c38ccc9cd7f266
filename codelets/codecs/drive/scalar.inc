/* The scalar steps of DRIVE, which every instruction set and the GPU share. */

/* Whether no square has overflowed, and those that vanished do not matter. False for NaN. */
INLINE bool T(drive_is_ordinary)(real squares)
{
    return T(is_ordinary)(RULE_RMS, (T(sums)){.first = squares});
}

/* Whether a block decodes to its integers times `scale` and its units, and none overflows. */
INLINE bool T(drive_is_plain)(real scale, bool has_units)
{
    return scale > 0 && scale <= REAL_MAX * (real)(has_units ? 0x1p-87 : 0x1p-24);
}

/* Where level `index` starts, in a block whose squares have this root. */
INLINE real T(drive_threshold)(int bits, int index, real root)
{
    const int sum = gw_drive_level(bits, index - 1) + gw_drive_level(bits, index);
    return root * ((real)sum / (2 * GW_DRIVE_LEVEL_UNIT));
}

/* A negative scale is that of a tiny block, which was coded scaled by UP. */
INLINE real T(drive_value)(real scale, int level)
{
    if (scale == 0)
        return 0;
    if (!isfinite(scale))
        return NAN;
    return T(saturate)((real)level * fabs(scale)) * (scale < 0 ? DOWN : 1);
}

/* Of a block coded times `factor`. It never exceeds the RMS, so a huge block's fits the type. */
INLINE real T(drive_scale)(real squares, real products, real factor)
{
    const real scale = squares / products;
    return factor > 1 ? -scale : T(saturate)(scale / factor);
}

/*
 * A unit travels as the exponent and the first bit of a float, so its steps are about sqrt(2).
 * Bytes 1 to 255 stand for 1.5 * 2^-85 to 1.5 * 2^42, and 0 for 0.
 */
INLINE real T(drive_unit)(uint8_t byte)
{
    const uint32_t bits = byte != 0 ? (byte + 84U) << 22 : 0;
    float unit;
    memcpy(&unit, &bits, sizeof unit);
    return unit;
}

/*
 * A row's unit times a column's. A column's byte is never 1, so its unit is the float that has the
 * byte for its first bits, times 2^42: vectors need only a shift.
 */
INLINE real T(drive_unit_at)(real row, uint8_t column)
{
    const uint32_t bits = (uint32_t)column << 22;
    float part;
    memcpy(&part, &bits, sizeof part);
    return row * (real)0x1p42 * part;
}

/* The byte nearest to the mean of `count` magnitudes, within the bounds. NaN takes `most`. */
INLINE uint8_t T(drive_byte)(real sum, size_t count, int least, int most)
{
    const float mean = (float)(sum / (real)count);
    uint32_t bits;

    memcpy(&bits, &mean, sizeof bits);
    const int nearest = (int)(((bits & INT32_MAX) + (1U << 21)) >> 22) - 84;
    return (uint8_t)(sum == 0 ? 0 : GW_MIN(GW_MAX(nearest, least), most));
}

INLINE uint8_t T(drive_row_byte)(real sum, size_t count)
{
    return T(drive_byte)(sum, count, 1, 255);
}

/* From 2^-20 to 2^20, so that its product with a row's is a normal number. */
INLINE uint8_t T(drive_column_byte)(real sum, size_t count)
{
    return T(drive_byte)(sum, count, 130, 210);
}

/* What a row's magnitudes are multiplied by in the sums of the columns. */
INLINE real T(drive_row_weight)(uint8_t byte)
{
    return byte != 0 ? 1 / T(drive_unit)(byte) : 0;
}

INLINE real T(drive_in_units)(real x, real unit)
{
    return x / (unit > 0 ? unit : (real)INFINITY);
}

/* Adding zero turns -0 into 0. */
INLINE real T(drive_from_units)(real z, real unit)
{
    return T(saturate)(z * unit) + 0;
}

/* What 1 stands for in the kept errors of a block; 0 for a rare block, which has no feedback. */
INLINE real T(drive_error_step)(real squares, size_t count)
{
    return T(drive_is_ordinary)(squares) ? sqrt(squares / (real)count) / 32 : 0;
}

INLINE real T(drive_with_error)(real z, int8_t error, real step)
{
    return z + (real)error * ((real)0.4 * step);
}

/* To the nearest, and alike for both signs. */
INLINE int8_t T(drive_error)(real coded, real decoded, real per_step)
{
    const real steps = (coded - decoded) * per_step;
    const real size = fabs(steps) + (real)0.5;
    return (int8_t)(int)copysign(size < 127 ? size : 127, steps);
}
