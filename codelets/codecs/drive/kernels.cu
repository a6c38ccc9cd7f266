/* The ops of `drive` that code and decode its blocks. */
#include "codelets/codecs/drive/hadamard.cuh"
#include "codelets/codecs/drive/units.cuh"
#include "codelets/cuda/walk.cuh"

#include "codelets/codecs/draws.h"

namespace gw
{
namespace
{

/* gw_hash() of a key, which is XXH3's case for 9 to 16 bytes. A decoder finds the key in device
 * memory, and xxHash has no functions for a GPU. */
GW_DEVICE uint64_t hash_of(uint64_t seed, gw_key key)
{
    const uint64_t low = key.step ^ (0x6782737bea4239b9 + seed);
    const uint64_t high = key.stream ^ (0xaf56bc3b0996523a - seed);
    uint64_t swapped = 0, upper;

    UNROLLED
    for (int bit = 0; bit < 64; bit += 8)
        swapped = swapped << 8 | (low >> bit & 0xff);
    const uint64_t lower = mulhilo64(low, high, &upper);
    uint64_t hash = sizeof key + swapped + high + (lower ^ upper);
    hash = (hash ^ hash >> 37) * 0x165667919e3779f9;
    return hash ^ hash >> 32;
}

/* A warp's tile of a block. It is in shared memory, so that it takes no registers. */
template <class Team, class real> struct part {
    int n, width;        /* of the block */
    int skipped, length; /* the block's values before the tile, and in it */
    size_t first, code_offset;
    tile_units<real> units;

    static GW_DEVICE const part &of(const item &my, drive_options options, const uint8_t *code)
    {
        const gw_drive d = options.of(scalar<real>::type, my);
        __shared__ part parts[Team::MOST_WARPS];
        part &p = parts[warp()];
        const int block = int(d.block);
        const size_t number = my.number * Team::blocks_per_cta() + Team::block_of(warp());

        if (lane() == 0) {
            p.n = share(my.count, number * block, block);
            p.width = p.n == block ? block : int(gw_drive_width(p.n));
            p.skipped = Team::tile_of(warp()) * TILE;
            p.length = GW_MIN(p.n - p.skipped, TILE);
            p.first = my.first + number * block + p.skipped;
            p.code_offset = my.code_offset + number * gw_drive_block_bytes(&d, block);
            p.units = tile_units<real>::of(d, my, number * block + p.skipped, code);
        }
        __syncwarp();
        return p;
    }

    /* Whether the lane has a value in that row of the tile. */
    GW_DEVICE bool has(int row) const
    {
        return WARP * row < length - lane();
    }

    /* The lane's word of a plane, from the start of the block. */
    GW_DEVICE int word(int plane) const
    {
        return int(sizeof(real)) / 4 + (plane * width + skipped) / 32 + lane();
    }

    GW_DEVICE bool has_word() const
    {
        return skipped + 32 * lane() < width;
    }
};

/* Sets x[r] to use(x[r], fetch(r), r). A slice's fetches come first, so that their loads overlap.
 */
template <class Team, class real, class Fetch, class Use>
GW_DEVICE void each_row(real (&x)[ROWS], Fetch fetch, Use use)
{
    by_slices<Team::SLICE>(x, [&](real(&rows)[Team::SLICE], int first) {
        decltype(fetch(0)) fetched[Team::SLICE];
        UNROLLED
        for (int k = 0; k < Team::SLICE; k++)
            fetched[k] = fetch(first + k);
        UNROLLED
        for (int k = 0; k < Team::SLICE; k++)
            rows[k] = use(rows[k], fetched[k], first + k);
    });
}

/* Sets each of the lane's values to convert(value, its unit), if the tile has units. */
template <class Team, class real, class Convert>
GW_DEVICE void with_units(real (&x)[ROWS], const part<Team, real> &p, Convert convert)
{
    if (!p.units.exist())
        return;
    auto at = p.units.first();
    each_row<Team>(
        x, [&](int) { return p.units.next(at); },
        [&](real value, real unit, int) { return convert(value, unit); });
}

/* A lane's column of each plane: bit r belongs to its value in row r. */
struct planes {
    uint32_t of[GW_DRIVE_MAX_BITS] = {};

    template <class real> GW_DEVICE void quantize(int bits, const real (&y)[ROWS], real root)
    {
        UNROLLED
        for (int r = 0; r < ROWS; r++)
            of[0] |= y[r] < 0 ? 1U << r : 0;
        for (int next = 1; next < 1 << (bits - 1); next++) {
            const real threshold = scalar<real>::drive_threshold(bits, next, root);
            uint32_t above = 0;
            UNROLLED
            for (int r = 0; r < ROWS; r++)
                above |= fabs(y[r]) > threshold ? 1U << r : 0;
            /* Counting up to `next` flips these bits of the index. */
            UNROLLED
            for (int bit = 0; bit < GW_DRIVE_MAX_BITS - 1; bit++)
                of[1 + bit] ^= next % (1 << bit) == 0 ? above : 0;
        }
    }

    /* `block` is the start of the block's code. */
    template <class Part> GW_DEVICE void store(int bits, const Part &p, void *block) const
    {
        UNROLLED
        for (int plane = 0; plane < GW_DRIVE_MAX_BITS; plane++) {
            const uint32_t word = plane < bits ? transpose_bits(of[plane]) : 0;
            if (plane < bits && p.has_word())
                static_cast<uint32_t *>(block)[p.word(plane)] = word;
        }
    }

    template <class Part> GW_DEVICE void load(int bits, const Part &p, const void *block)
    {
        const uint32_t *words = static_cast<const uint32_t *>(block);

        UNROLLED
        for (int plane = 0; plane < GW_DRIVE_MAX_BITS; plane++)
            if (plane < bits)
                of[plane] = transpose_bits(p.has_word() ? words[p.word(plane)] : 0);
    }

    /* Sets x[r] to use(x[r], its level, r). Lane i holds level i, for the others to fetch. */
    template <class Team, class real, class Use>
    GW_DEVICE void with_levels(int bits, real (&x)[ROWS], Use use) const
    {
        if (Team::SLICE == ROWS && bits == 1) {
            UNROLLED
            for (int r = 0; r < ROWS; r++)
                x[r] = use(x[r], float(gw_drive_level(1, 0)), r);
            return;
        }
        const float level = float(gw_drive_level(bits, lane() & ((1 << (bits - 1)) - 1)));
        const auto level_in = [&](int r) {
            const int index = (of[1] >> r & 1) | (of[2] >> r & 1) << 1 | (of[3] >> r & 1) << 2;
            return __shfl_sync(ALL, level, index);
        };
        each_row<Team>(x, level_in, use);
    }
};

/* The lane's word of signs. A tile needs four draws, so the first threads make all of the CTA's. */
template <class Team, class Key>
GW_DEVICE const uint32_t &draw_signs(const item &my, uint64_t seed, Key key)
{
    __shared__ uint32_t words[Team::MOST_WARPS * WARP];

    if (threadIdx.x < blockDim.x / 8) {
        const int owner = int(threadIdx.x / 4);
        gw_drive d = {};
        d.key = hash_of(seed, key_of(my, key()));
        d.first_block = my.number * Team::blocks_per_cta() + Team::block_of(owner);
        gw_drive_draw(&d, Team::tile_of(owner), threadIdx.x % 4, words + 8 * threadIdx.x);
    }
    __syncthreads();
    return words[threadIdx.x];
}

/* Negates x if the word's top bit is set. */
template <class real> GW_DEVICE real flipped(real x, uint32_t word)
{
    using bits = typename scalar<real>::bits_type;
    return bit_cast<real>(bit_cast<bits>(x) ^ bits(word & 1U << 31) << (8 * sizeof x - 32));
}

/* Gives s D H q. The levels are integers so small that f32 adds them exactly too. */
template <class Team, class real>
GW_DEVICE void unrotate_block(real (&x)[ROWS], int bits, int width, const planes &q,
                              const uint32_t &signs, real scale)
{
    using S = scalar<real>;

    q.with_levels<Team>(
        bits, x, [&](real, float level, int r) { return flipped(level, q.of[0] << (31 - r)); });
    clear_beyond(x, width);
    Team::transform(x, width);
    UNROLLED
    for (int r = 0; r < ROWS; r++)
        x[r] = flipped(x[r], signs << r);
    if (S::drive_is_plain(scale, false)) {
        UNROLLED
        for (real &level : x)
            level = fma(level, scale, real(0)); /* The product, but never -0. */
    } else {
        by_slices<1>(x, [&](real(&level)[1], int) { *level = S::drive_value(scale, int(*level)); });
    }
}

/* Finds the planes of the block, which it overwrites, and returns its scale. */
template <class Team, class real>
GW_DEVICE real rotate_block(real (&x)[ROWS], int bits, const part<Team, real> &p,
                            const uint32_t &signs, planes &q)
{
    using S = scalar<real>;
    real squares = Team::sum(x, TERM_SQUARE, p.width);
    real factor = 1;

    if (!S::drive_is_ordinary(squares)) {
        factor = squares < 1 ? S::up : S::down;
        UNROLLED
        for (int r = 0; r < ROWS; r++)
            x[r] *= factor;
        squares = Team::sum(x, TERM_SQUARE, p.width);
    }
    /* Scaled down, only NaN or infinity makes the squares so. */
    if (squares == 0 || !isfinite(squares))
        return isfinite(squares) ? 0 : NAN;

    UNROLLED
    for (int r = 0; r < ROWS; r++)
        x[r] = flipped(x[r], signs << r);
    Team::transform(x, p.width);
    clear_beyond(x, p.width);
    q.quantize(bits, x, sqrt(squares));
    q.with_levels<Team>(bits, x, [](real value, float level, int) { return fabs(value) * level; });
    return S::drive_scale(squares, Team::sum(x, TERM_VALUE, p.width), factor);
}

template <class Team, class real>
GW_DEVICE void rotate(const item &my, const drive_options &d, const gw_key &key, const real *in,
                      int8_t *errors, uint8_t *code)
{
    using S = scalar<real>;
    constexpr bool KEEPS = Team::SLICE == ROWS; /* what it codes; else the cache gives it again */
    const auto &p = part<Team, real>::of(my, d, code);
    const auto header = [&] { return reinterpret_cast<real *>(code + p.code_offset); };
    const auto error_in = [&](int r) -> int8_t {
        return p.has(r) ? (errors + p.first + lane())[WARP * r] : 0;
    };
    real x[ROWS], kept[ROWS];
    planes q;

    load_columns(x, in + p.first, p.length);
    const uint32_t &signs = draw_signs<Team>(my, d.seed, [&] { return key; });
    if (my.first == 0 && my.number == 0)
        put_key(code, key);
    if (p.n < GW_DRIVE_MIN_BLOCK) {
        if (p.has(0))
            header()[lane()] = x[0];
        return;
    }

    with_units(x, p, [](real value, real unit) { return S::drive_in_units(value, unit); });
    const real step =
        errors != nullptr ? S::drive_error_step(Team::sum(x, TERM_SQUARE, p.width), p.n) : 0;
    if (step != 0)
        each_row<Team>(x, error_in, [&](real z, int8_t error, int) {
            return S::drive_with_error(z, error, step);
        });
    if constexpr (KEEPS)
        memcpy(kept, x, sizeof x);

    const real scale = rotate_block(x, d.bits, p, signs, q);
    q.store(d.bits, p, header());
    if (p.skipped == 0 && lane() == 0) {
        *header() = scale;
        if (p.word(d.bits) % (sizeof(real) / 4) != 0)
            reinterpret_cast<uint32_t *>(header())[p.word(d.bits)] = 0; /* the padding */
    }
    if (step == 0)
        return;

    unrotate_block<Team>(x, d.bits, p.width, q, signs, scale);
    auto at = !KEEPS && p.units.exist() ? p.units.first() : p.units.start;
    const auto coded_in = [&](int r) {
        if constexpr (KEEPS) {
            return kept[r];
        } else {
            const real value = p.has(r) ? (in + p.first + lane())[WARP * r] : 0;
            const real z = p.units.exist() ? S::drive_in_units(value, p.units.next(at)) : value;
            return S::drive_with_error(z, error_in(r), step);
        }
    };
    each_row<Team>(x, coded_in, [&, per_step = 1 / step](real decoded, real coded, int r) {
        const int8_t error = S::drive_error(coded, decoded, per_step);
        if (p.has(r))
            (errors + p.first + lane())[WARP * r] = error;
        return decoded;
    });
}

template <class Team, class real>
GW_DEVICE void unrotate(const item &my, const drive_options &d, const uint8_t *code,
                        const gw_sink &of_message)
{
    using S = scalar<real>;
    const auto &p = part<Team, real>::of(my, d, code);
    const real *header = reinterpret_cast<const real *>(code + p.code_offset);
    const bool is_coded = p.n >= GW_DRIVE_MIN_BLOCK;
    const real scale = is_coded ? *header : 0;
    real x[ROWS] = {};
    planes q;

    if (is_coded)
        q.load(d.bits, p, header);
    const uint32_t &signs = draw_signs<Team>(my, d.seed, [&] { return get_key(code); });
    if (is_coded) {
        unrotate_block<Team>(x, d.bits, p.width, q, signs, scale);
        with_units(x, p, [](real z, real unit) { return S::drive_from_units(z, unit); });
    } else if (p.has(0)) {
        x[0] = header[lane()];
    }

    const gw_sink sink = S::sink_from(&of_message, p.first);
    by_slices<Team::SLICE>(x, [&](real(&rows)[Team::SLICE], int first) {
        pour<1>(sink, WARP * first, p.length, rows);
    });
}

template <class Team, class real> struct ops {
    struct encoder {
        drive_options options;
        gw_key key;
        const void *in;
        void *errors;
        uint8_t *code;

        GW_DEVICE void operator()(const item &my) const
        {
            rotate<Team>(my, options, key, global<real>(in), global<int8_t>(errors),
                         global<uint8_t>(code));
        }
    };

    struct decoder {
        drive_options options;
        const uint8_t *code;
        gw_sink sink;

        GW_DEVICE void operator()(const item &my) const
        {
            unrotate<Team, real>(my, options, global<uint8_t>(code), sink);
        }
    };

    using all = family<Team::MOST_WARPS, Team::RESIDENT, encoder, decoder, measuring_rows<real>,
                       measuring_columns<real>>;

    template <class Op> static call call_of(const Op &op)
    {
        return all::call_of(op, Team::warps(op.options.block));
    }

    template <class Op> static int measure(const encoding &job)
    {
        return gw::record(job.on, call_of(Op{drive_options(job.codec), job.in, job.code}),
                          {job.codec, job.count, 0, Op::items},
                          {{job.in, job.count * sizeof(real), READ}, job.its_code(WRITTEN)});
    }

    static int record(const encoding &job)
    {
        const encoder op = {drive_options(job.codec), job.key, job.in, job.residual, job.code};

        if (const int error = measure<measuring_rows<real>>(job))
            return error;
        if (const int error = measure<measuring_columns<real>>(job))
            return error;
        return job.by<real>(call_of(op), job.codec->block * Team::blocks_per_cta(), 1);
    }

    static int record(const decoding &job)
    {
        return job.by<real>(call_of(decoder{drive_options(job.codec), job.code, job.sink}),
                            job.codec->block * Team::blocks_per_cta());
    }
};

template <class real, class Job> int code(const Job &job)
{
    return job.codec->block <= TILE ? ops<warp_team<real>, real>::record(job)
                                    : ops<cta_team<real>, real>::record(job);
}

} // namespace

const coders drive_coders = {{code<float>, code<float>}, {code<double>, code<double>}};

} // namespace gw
