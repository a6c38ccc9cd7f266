/* Makes the CPU's scalar arithmetic for one type the members of scalar<real>. */
#undef T
#define T(name) name

template <> struct gw::scalar<real> {
    using bits_type = real_bits;
    static constexpr gw_dtype type = REAL_TYPE;
    static constexpr real most = REAL_MAX, down = DOWN, up = UP;

#include "codelets/arithmetic.inc"
#include "codelets/drive_scalar.inc"
#include "codelets/half_group.inc"
#include "codelets/quantizer_scalar.inc"
#include "codelets/sparse_scalar.inc"
};
