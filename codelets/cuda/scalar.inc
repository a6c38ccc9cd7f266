/* Makes the CPU's scalar arithmetic for one type the members of scalar<real>. */
#undef T
#define T(name) name

template <> struct gw::scalar<real> {
    using bits_type = real_bits;
    static constexpr gw_dtype type = REAL_TYPE;
    static constexpr real most = REAL_MAX, down = DOWN, up = UP;

#include "codelets/simd/arithmetic.inc"

#include "codelets/codecs/drive/scalar.inc"
#include "codelets/codecs/half/scalar.inc"
#include "codelets/codecs/quantizer/scalar.inc"
#include "codelets/codecs/sparse/scalar.inc"
};
