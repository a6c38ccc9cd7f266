/* The kernels of `drive` that code and decode its blocks. */
#include "codelets/codecs/drive/hadamard.cuh"
#include "codelets/codecs/drive/units.cuh"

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

/* The kernels take a gw_drive whose key is the seed, and which has no rows. */

/* A warp's tile of a block. It is in shared memory, so that it takes no registers. */
template <class Team, class real> struct part {
    int n, width;        /* of the block */
    int skipped, length; /* the block's values before the tile, and in it */
    size_t first, code_offset;
    tile_units<real> units;

    static GW_DEVICE const part &of(const cta_work &my, const gw_drive &d, const uint8_t *code)
    {
        __shared__ part parts[Team::MOST_WARPS];
        part &p = parts[warp()];
        const int block = int(d.block);
        const size_t number = size_t{my.cta} * Team::blocks_per_cta() + Team::block_of(warp());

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

/* Calls visit(x[r], r). */
template <class real, class Visit> GW_DEVICE void each_row(real (&x)[ROWS], Visit visit)
{
    int r = 0;
    by_slices(x, [&](real(&rows)[SLICE]) {
        UNROLLED
        for (real &value : rows)
            visit(value, r++);
    });
}

/* Calls visit(x[r], i) for each of the lane's values whose index i is below `length`. */
template <class real, class Visit>
GW_DEVICE void each_value(real (&x)[ROWS], int length, Visit visit)
{
    each_row(x, [&](real &value, int r) {
        if (WARP * r + lane() < length)
            visit(value, WARP * r + lane());
    });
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

    /* Calls use(x[r], r, its level). Lane i holds level i, for the others to fetch. */
    template <class real, class Use>
    GW_DEVICE void with_levels(int bits, real (&x)[ROWS], Use use) const
    {
        const float level = float(gw_drive_level(bits, lane() & ((1 << (bits - 1)) - 1)));

        each_row(x, [&](real &value, int r) {
            const int index = (of[1] >> r & 1) | (of[2] >> r & 1) << 1 | (of[3] >> r & 1) << 2;
            use(value, r, __shfl_sync(ALL, level, index));
        });
    }
};

/* The lane's word of signs. A tile needs four draws, so the first threads make all of the CTA's. */
template <class Team, class Key>
GW_DEVICE const uint32_t &draw_signs(const cta_work &my, uint64_t seed, Key key)
{
    __shared__ uint32_t words[Team::MOST_WARPS * WARP];

    if (threadIdx.x < blockDim.x / 8) {
        const int owner = int(threadIdx.x / 4);
        gw_drive d = {};
        d.key = hash_of(seed, key_of(my, key()));
        d.first_block = size_t{my.cta} * Team::blocks_per_cta() + Team::block_of(owner);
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

/* Gives D H q. The levels are integers so small that f32 adds them exactly too. */
template <class Team, class real, class Part>
GW_DEVICE void unrotate_levels(real (&x)[ROWS], int bits, const Part &p, const uint32_t &signs,
                               const uint8_t *code)
{
    planes q;

    q.load(bits, p, code + p.code_offset);
    q.with_levels(bits, x, [&](real &value, int r, float level) {
        value = flipped(level, q.of[0] << (31 - r));
    });
    clear_beyond(x, p.width);
    Team::transform(x, p.width);
    UNROLLED
    for (int r = 0; r < ROWS; r++)
        x[r] = flipped(x[r], signs << r);
}

template <class real> GW_DEVICE real scaled(real level, real scale)
{
    /* The product, but never -0. */
    return scalar<real>::drive_is_plain(scale, false)
               ? fma(level, scale, real(0))
               : scalar<real>::drive_value(scale, int(level));
}

/* Stores the planes of the block, which it overwrites, and returns its scale. */
template <class Team, class real>
GW_DEVICE real rotate_block(real (&x)[ROWS], int bits, const part<Team, real> &p,
                            const uint32_t &signs, uint8_t *code)
{
    using S = scalar<real>;
    real squares = Team::sum(x, TERM_SQUARE, p.width);
    real factor = 1;
    planes q;

    if (!S::drive_is_ordinary(squares)) {
        factor = squares < 1 ? S::up : S::down;
        UNROLLED
        for (int r = 0; r < ROWS; r++)
            x[r] *= factor;
        squares = Team::sum(x, TERM_SQUARE, p.width);
    }
    /* Scaled down, only NaN or infinity makes the squares so. */
    if (squares == 0 || !isfinite(squares)) {
        q.store(bits, p, code + p.code_offset);
        return isfinite(squares) ? 0 : NAN;
    }

    UNROLLED
    for (int r = 0; r < ROWS; r++)
        x[r] = flipped(x[r], signs << r);
    Team::transform(x, p.width);
    clear_beyond(x, p.width);
    q.quantize(bits, x, sqrt(squares));
    q.store(bits, p, code + p.code_offset);
    q.with_levels(bits, x, [](real &value, int, float level) { value = fabs(value) * level; });
    return S::drive_scale(squares, Team::sum(x, TERM_VALUE, p.width), factor);
}

template <class Team, class real>
__global__ void __launch_bounds__(Team::MOST_WARPS *WARP, Team::RESIDENT)
    rotate(GW_TABLE table, gw_drive d, gw_key key, const real *in, int8_t *errors, uint8_t *code)
{
    using S = scalar<real>;
    const cta_work my = table.mine();
    const auto &p = part<Team, real>::of(my, d, code);
    const auto header = [&] { return reinterpret_cast<real *>(code + p.code_offset); };
    const uint32_t &signs = draw_signs<Team>(my, d.key, [&] { return key; });

    put_key(code, key);
    if (p.n < GW_DRIVE_MIN_BLOCK) {
        if (lane() < p.length)
            header()[lane()] = in[p.first + lane()];
        return;
    }

    real x[ROWS];
    load_columns(x, in + p.first, p.length);
    if (p.units.exist())
        each_value(x, p.length,
                   [&](real &value, int i) { value = S::drive_in_units(value, p.units.at(i)); });

    const real step =
        errors != nullptr ? S::drive_error_step(Team::sum(x, TERM_SQUARE, p.width), p.n) : 0;
    if (step != 0)
        each_value(x, p.length, [&](real &value, int i) {
            value = S::drive_with_error(value, errors[p.first + i], step);
        });

    const real scale = rotate_block(x, d.bits, p, signs, code);
    if (p.skipped == 0 && lane() == 0) {
        *header() = scale;
        if (p.word(d.bits) % (sizeof(real) / 4) != 0)
            reinterpret_cast<uint32_t *>(header())[p.word(d.bits)] = 0; /* the padding */
    }
    if (step == 0)
        return;

    /* The values come from the cache again, since there are no registers to keep them in. */
    unrotate_levels<Team>(x, d.bits, p, signs, code);
    each_value(x, p.length, [&](real level, int i) {
        const real z =
            p.units.exist() ? S::drive_in_units(in[p.first + i], p.units.at(i)) : in[p.first + i];
        errors[p.first + i] = S::drive_error(S::drive_with_error(z, errors[p.first + i], step),
                                             scaled(level, scale), 1 / step);
    });
}

template <class Team, class real>
__global__ void __launch_bounds__(Team::MOST_WARPS *WARP, sizeof(real) == 4 ? Team::RESIDENT : 1)
    unrotate(GW_TABLE table, gw_drive d, const uint8_t *code, gw_sink sink)
{
    using S = scalar<real>;
    const cta_work my = table.mine();
    const auto &p = part<Team, real>::of(my, d, code);
    const real *header = reinterpret_cast<const real *>(code + p.code_offset);
    const uint32_t &signs = draw_signs<Team>(my, d.key, [&] { return get_key(code); });

    sink = S::sink_from(&sink, p.first);
    if (p.n < GW_DRIVE_MIN_BLOCK) {
        if (lane() < p.length)
            S::deliver(&sink, lane(), header[lane()]);
        return;
    }

    float levels[ROWS] = {};
    unrotate_levels<Team>(levels, d.bits, p, signs, code);

    const real scale = *header;
    UNROLLED
    for (int first = 0; first < ROWS; first += POURED) {
        real x[POURED];
        UNROLLED
        for (int k = 0, i = WARP * first + lane(); k < POURED; k++, i += WARP) {
            x[k] = scaled(real(levels[first + k]), scale);
            if (p.units.exist() && i < p.length)
                x[k] = S::drive_from_units(x[k], p.units.at(i));
        }
        pour<1>(sink, WARP * first, p.length, x);
    }
}

gw_drive drive_of(const gw_codec *codec)
{
    return {codec->type, codec->block, codec->bits, codec->seed};
}

/* Calls use(table) with a team for each block. */
template <class Team, class Job, class Use> int for_teams(const Job &job, Use use)
{
    const size_t values = job.codec->block * Team::blocks_per_cta();
    return for_tables(
        job.codec, job.count, [&](size_t n) { return gw_divide_up(n, values); }, use);
}

template <class Team, class real> int encode_by(const encoding &job)
{
    const gw_drive d = drive_of(job.codec);
    const real *in = static_cast<const real *>(job.in);

    return for_teams<Team>(job, [&](const piece_table &table) {
        sequence s = {job.on->stream};
        measure_units(s, table, d, in, job.code);
        s.then(rotate<Team, real>, table.ctas(), Team::warps(d.block) * WARP, table, d, job.key, in,
               static_cast<int8_t *>(job.residual), job.code);
        return s.error;
    });
}

template <class Team, class real> int decode_by(const decoding &job)
{
    const gw_drive d = drive_of(job.codec);

    return for_teams<Team>(job, [&](const piece_table &table) {
        return launch(job.on->stream, unrotate<Team, real>, table.ctas(),
                      Team::warps(d.block) * WARP, table, d, job.code, job.sink);
    });
}

template <class real> int encode(const encoding &job)
{
    return job.codec->block <= TILE ? encode_by<warp_team<real>, real>(job)
                                    : encode_by<cta_team<real>, real>(job);
}

template <class real> int decode(const decoding &job)
{
    return job.codec->block <= TILE ? decode_by<warp_team<float>, real>(job)
                                    : decode_by<cta_team<float>, real>(job);
}

} // namespace

const coders drive_coders = {{encode<float>, decode<float>}, {encode<double>, decode<double>}};

} // namespace gw
