/* The scalar steps of DRIVE, which every instruction set and the GPU share. */

/* Whether no square has overflowed, and those that vanished do not matter. False for NaN. */
INLINE bool T(drive_is_ordinary)(real squares)
{
    return T(is_ordinary)(RULE_RMS, (T(sums)){.first = squares});
}

/* Whether a block decodes to its integers times `scale`, none of which overflows. */
INLINE bool T(drive_is_plain)(real scale)
{
    return scale > 0 && scale <= REAL_MAX / GW_DRIVE_MAX_BLOCK;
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
INLINE real T(drive_scale)(real squares, real distances, real factor)
{
    const real scale = squares / distances;
    return factor > 1 ? -scale : T(saturate)(scale / factor);
}
