/*
 * The stages of the Walsh-Hadamard transform that pair whole vectors of the type STAGE_VECTOR.
 * STAGE() names this copy's functions.
 */

/* All stages among `count` vectors in registers. */
INLINE void STAGE(butterflies)(STAGE_VECTOR *v, size_t count)
{
    UNROLLED
    for (size_t stride = 1; stride < count; stride *= 2) {
        UNROLLED
        for (size_t i = 0; i < count; i++) {
            if ((i & stride) == 0) {
                const STAGE_VECTOR a = v[i];
                v[i] = a + v[i + stride];
                v[i + stride] = a - v[i + stride];
            }
        }
    }
}

INLINE void STAGE(stage_pass)(STAGE_VECTOR *x, size_t count, size_t stride, size_t radix)
{
    for (size_t first = 0; first < count; first += radix * stride) {
        for (size_t i = first; i < first + stride; i++) {
            STAGE_VECTOR v[8];
            UNROLLED
            for (size_t k = 0; k < radix; k++)
                v[k] = x[i + k * stride];
            STAGE(butterflies)(v, radix);
            UNROLLED
            for (size_t k = 0; k < radix; k++)
                x[i + k * stride] = v[k];
        }
    }
}

/* The stages from `stride` upward, among `count` vectors in memory. Four go best as two pairs. */
INLINE void STAGE(stages)(STAGE_VECTOR *x, size_t count, size_t stride)
{
    for (; 8 * stride <= count && 16 * stride != count; stride *= 8)
        STAGE(stage_pass)(x, count, stride, 8);
    for (; 4 * stride <= count; stride *= 4)
        STAGE(stage_pass)(x, count, stride, 4);
    if (2 * stride == count)
        STAGE(stage_pass)(x, count, stride, 2);
}

#undef STAGE
#undef STAGE_VECTOR
