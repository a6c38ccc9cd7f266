/* What a pass does with each value: reductions, conversions and the functions of values.h. */
#ifndef GW_CODELETS_REDUCE_STEPS_CUH
#define GW_CODELETS_REDUCE_STEPS_CUH

#include "codelets/cuda/op.cuh"

namespace gw
{

enum operand : unsigned {
    FIRST = 1,
    SECOND = 2,
    THIRD = 4
};

/* A step is called with a value of each array. It returns whether its results need storing, or,
 * if it writes no array, whether it has a finding to report. */
template <unsigned read, unsigned written> struct step {
    static constexpr unsigned READ = read, WRITTEN = written;
};

struct converting : step<SECOND, FIRST> {
    template <class real> GW_DEVICE bool operator()(real &out, real in, real) const
    {
        out = in;
        return true;
    }
};

struct reducing : step<SECOND | THIRD, FIRST> {
    gw_op op;
    double divisor;

    template <class real> GW_DEVICE bool operator()(real &out, real a, real b) const
    {
        out = scalar<real>::combine(op, a, b);
        if (divisor != 1)
            out /= real(divisor);
        return true;
    }
};

struct dividing : step<FIRST, FIRST> {
    double divisor;

    template <class real> GW_DEVICE bool operator()(real &value, real, real) const
    {
        value /= real(divisor);
        return true;
    }
};

struct filling : step<0, FIRST> {
    double with;

    template <class real> GW_DEVICE bool operator()(real &value, real, real) const
    {
        value = real(with);
        return true;
    }
};

struct scaling : step<FIRST, FIRST> {
    double factor;

    template <class real> GW_DEVICE bool operator()(real &value, real, real) const
    {
        value = real(value * factor);
        return true;
    }
};

struct adding : step<FIRST | SECOND, FIRST> {
    double factor;

    template <class real> GW_DEVICE bool operator()(real &value, real addend, real) const
    {
        value = addend != 0 ? value + addend * real(factor) : value;
        return addend != 0;
    }
};

struct accelerating : step<SECOND | THIRD, FIRST | SECOND> {
    double factor;

    template <class real> GW_DEVICE bool operator()(real &out, real &velocity, real in) const
    {
        out = real(factor) * velocity + in;
        velocity = isfinite(out) ? out : velocity;
        return true;
    }
};

struct inspecting : step<FIRST, 0> {
    template <class real> GW_DEVICE bool operator()(real value, real, real) const
    {
        return !isfinite(value);
    }
};

struct spoiling : step<FIRST, FIRST> {
    template <class real> GW_DEVICE bool operator()(real &value, real, real) const
    {
        const bool is_infinite = isinf(value);
        value = is_infinite ? real(NAN) : value;
        return is_infinite;
    }
};

struct comparing : step<FIRST, 0> {
    double limit;

    template <class real> GW_DEVICE bool operator()(real value, real, real) const
    {
        return !(fabs(value) <= real(limit));
    }
};

template <class real> GW_DEVICE real clamped(real value, real limit)
{
    return fabs(value) > limit ? copysign(limit, value) : value;
}

struct clamping : step<FIRST, FIRST | SECOND> {
    double limit;

    template <class real> GW_DEVICE bool operator()(real &state, real &backup, real) const
    {
        backup = state;
        state = clamped(state, real(limit));
        return true;
    }
};

struct unclamping : step<FIRST | SECOND, FIRST> {
    double limit;

    template <class real> GW_DEVICE bool operator()(real &state, real backup, real) const
    {
        const bool is_beyond = fabs(backup) > real(limit);
        if (is_beyond)
            state = scalar<real>::saturate(state + (backup - clamped(backup, real(limit))));
        return is_beyond;
    }
};

struct weighing : step<SECOND | THIRD, FIRST> {
    double factor_a, factor_b;

    template <class real> GW_DEVICE bool operator()(real &out, real a, real b) const
    {
        out = factor_a == 1 && factor_b == 1 ? a + b : real(a * factor_a) + real(b * factor_b);
        return true;
    }
};

using steps = one_of<converting, reducing, dividing, filling, scaling, adding, accelerating,
                     inspecting, spoiling, comparing, clamping, unclamping, weighing>;

} // namespace gw

#endif
