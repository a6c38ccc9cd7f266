/* The op that takes a step for each value of up to three arrays. They may coincide. */
#ifndef GW_CODELETS_REDUCE_PASS_CUH
#define GW_CODELETS_REDUCE_PASS_CUH

#include "codelets/reduce/steps.cuh"

namespace gw
{

constexpr int QUAD = 4;

/* Where a lane's values are in a warp's run: four side by side in one access if the arrays are
 * aligned for that, and else a warp's width apart, which is coalesced too. */
template <int held> struct run {
    size_t first;
    int n;
    bool packed;

    template <class Value> GW_DEVICE pack<Value, held> load(const void *array) const
    {
        const Value *values = global<Value>(array) + first;
        pack<Value, held> x;

        if (packed) {
            pack<Value, QUAD> quads[held / QUAD];
            UNROLLED
            for (int k = 0; k < held / QUAD; k++)
                quads[k] = reinterpret_cast<const pack<Value, QUAD> *>(values)[WARP * k + lane()];
            memcpy(&x, quads, sizeof x);
        } else {
            load_columns(x.at, values, n);
        }
        return x;
    }

    template <class Value> GW_DEVICE void store(void *array, const pack<Value, held> &x) const
    {
        Value *values = global<Value>(array) + first;

        if (packed) {
            UNROLLED
            for (int k = 0; k < held; k += QUAD)
                reinterpret_cast<pack<Value, QUAD> *>(values + WARP * k)[lane()] = {
                    {x.at[k], x.at[k + 1], x.at[k + 2], x.at[k + 3]}};
        } else {
            UNROLLED
            for (int k = 0; k < held; k++)
                if (WARP * k < n - lane())
                    (values + lane())[WARP * k] = x.at[k];
        }
    }
};

/* It computes in `real`. With f32, any of the arrays may be of f16 or bf16. */
template <class real> struct pass {
    static constexpr int HELD = 32 / sizeof(real);
    using lanes = pack<real, HELD>;
    using halves = pack<uint16_t, HELD>;

    void *arrays[3];
    int *report;
    any<2> step;
    uint8_t types[3], read, written;

    GW_DEVICE bool is_half(int i) const
    {
        return sizeof(real) == 4 && types[i] != GW_F32;
    }

    GW_DEVICE bool is_aligned_at(size_t first) const
    {
        uintptr_t low_bits = 0;

        UNROLLED
        for (int i = 0; i < 3; i++)
            low_bits |= is_half(i) ? (uintptr_t(arrays[i]) + 2 * first) % 8
                                   : (uintptr_t(arrays[i]) + sizeof(real) * first) % 16;
        return low_bits == 0;
    }

    /* Halves are widened apart from this, so that all arrays' loads are in flight together. */
    GW_DEVICE void fetch(const run<HELD> &r, int i, lanes &x) const
    {
        if (is_half(i)) {
            const halves h = r.template load<uint16_t>(arrays[i]);
            memcpy(&x, &h, sizeof h);
        } else {
            x = r.template load<real>(arrays[i]);
        }
    }

    template <class To, class From, class Convert>
    static GW_DEVICE To converted(const From &from, Convert convert)
    {
        To to;
        UNROLLED
        for (int k = 0; k < HELD; k++)
            to.at[k] = convert(from.at[k]);
        return to;
    }

    GW_DEVICE void widen(int i, lanes &x) const
    {
        halves h;

        memcpy(&h, &x, sizeof h);
        x = types[i] == GW_F16 ? converted<lanes>(h, gw_f16_widen)
                               : converted<lanes>(h, gw_bf16_widen);
    }

    GW_DEVICE void operator()(const item &my) const
    {
        bool found = false;

        my.each_run(WARP * HELD, [&](size_t first, int n) {
            const run<HELD> r = {first, n, n == WARP * HELD && is_aligned_at(first)};
            lanes x[3] = {};
            bool changed = false;

            UNROLLED
            for (int i = 0; i < 3; i++)
                if (read >> i & 1)
                    fetch(r, i, x[i]);
            UNROLLED
            for (int i = 0; i < 3; i++)
                if (is_half(i))
                    widen(i, x[i]);
            steps::visit(step, [&](const auto &take) {
                UNROLLED
                for (int k = 0; k < HELD; k++)
                    changed |= take(x[0].at[k], x[1].at[k], x[2].at[k]);
            });
            found |= changed;

            /* No step writes the third array, nor the second unless it is of `real`. */
            if (changed && written & FIRST && is_half(0))
                r.store(arrays[0], types[0] == GW_F16 ? converted<halves>(x[0], gw_f16_narrow)
                                                      : converted<halves>(x[0], gw_bf16_narrow));
            else if (changed && written & FIRST)
                r.store(arrays[0], x[0]);
            if (changed && written & SECOND)
                r.store(arrays[1], x[1]);
        });
        if (written == 0)
            report_if(found, report);
    }
};

} // namespace gw

#endif
