/* DRIVE's kernels. Each reads its input once, and writes its output once. */
#include "codelets/codecs/drive/hadamard.cuh"
#include "codelets/codecs/message.cuh"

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

struct rotation {
    uint64_t seed;
    int block;
};

/* A warp's tile of a block. */
template <class Team, class real> struct part {
    int n, width;        /* of the block */
    int skipped, length; /* the block's values before the tile, and in it */
    size_t first, code_offset;

    GW_DEVICE part(const cta_work &my, int block)
    {
        const size_t number = size_t{my.cta} * Team::blocks_per_cta() + Team::block_of(warp());

        n = share(my.count, number * block, block);
        width = n == block ? block : int(gw_drive_width(n));
        skipped = Team::tile_of(warp()) * TILE;
        length = GW_MIN(n - skipped, TILE);
        first = my.first + number * block + skipped;
        code_offset = my.code_offset + number * (sizeof(real) + GW_MAX(block / 8U, sizeof(real)));
    }

    /* The lane's word of the block's bits. */
    GW_DEVICE int word() const
    {
        return int(sizeof(real)) / 4 + skipped / 32 + lane();
    }

    /* Whether the block has that word, be it padding. */
    GW_DEVICE bool has_word() const
    {
        return skipped + 32 * lane() < GW_MAX(width, 8 * int(sizeof(real)));
    }
};

/* The lane's word of signs. A tile needs four draws, so the first threads make all of the CTA's. */
template <class Team, class Key>
GW_DEVICE uint32_t draw_signs(const cta_work &my, uint64_t seed, Key key)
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

template <class Team, class real>
__global__ void __launch_bounds__(Team::MOST_WARPS *WARP, Team::RESIDENT)
    rotate(GW_TABLE table, rotation by, gw_key key, const real *in, uint8_t *code)
{
    using S = scalar<real>;
    const cta_work my = table.mine();
    const part<Team, real> p(my, by.block);
    real *header = reinterpret_cast<real *>(code + p.code_offset);
    real x[ROWS];

    load_columns(x, in + p.first, p.length);
    const uint32_t signs = draw_signs<Team>(my, by.seed, [&] { return key; });
    put_key(code, key);
    if (p.n < GW_DRIVE_MIN_BLOCK) {
        if (lane() < p.length)
            header[lane()] = x[0];
        return;
    }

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
    real scale = isfinite(squares) ? 0 : NAN;
    uint32_t column = 0;
    if (squares > 0 && isfinite(squares)) {
        UNROLLED
        for (int r = 0; r < ROWS; r++)
            x[r] = flipped(x[r], signs << r);
        Team::transform(x, p.width);
        clear_beyond(x, p.width);
        UNROLLED
        for (int r = 0; r < ROWS; r++)
            column |= x[r] < 0 ? 1U << r : 0;
        scale = S::drive_scale(squares, Team::sum(x, TERM_DISTANCE, p.width), factor);
    }
    const uint32_t word = transpose_bits(column);
    if (p.has_word())
        reinterpret_cast<uint32_t *>(header)[p.word()] = word;
    if (p.skipped == 0 && lane() == 0)
        *header = scale;
}

template <class Team, class real>
__global__ void __launch_bounds__(Team::MOST_WARPS *WARP, sizeof(real) == 4 ? Team::RESIDENT : 1)
    unrotate(GW_TABLE table, rotation by, const uint8_t *code, gw_sink sink)
{
    using S = scalar<real>;
    const cta_work my = table.mine();
    const part<Team, real> p(my, by.block);
    const real *header = reinterpret_cast<const real *>(code + p.code_offset);
    const bool is_raw = p.n < GW_DRIVE_MIN_BLOCK;
    const real scale = is_raw ? 0 : *header;
    const uint32_t word =
        !is_raw && p.has_word() ? reinterpret_cast<const uint32_t *>(header)[p.word()] : 0;
    const uint32_t signs = draw_signs<Team>(my, by.seed, [&] { return get_key(code); });

    sink = S::sink_from(&sink, p.first);
    if (is_raw) {
        if (lane() < p.length)
            S::deliver(&sink, lane(), header[lane()]);
        return;
    }

    /* The levels are integers of 15 bits, which f32 adds exactly, and faster than integers. */
    const uint32_t column = transpose_bits(word);
    float levels[ROWS];
    UNROLLED
    for (int r = 0; r < ROWS; r++)
        levels[r] = flipped(1.0F, column << (31 - r));
    clear_beyond(levels, p.width);
    Team::transform(levels, p.width);

    UNROLLED
    for (int first = 0; first < ROWS; first += POURED) {
        real x[POURED];
        UNROLLED
        for (int k = 0; k < POURED; k++)
            x[k] = flipped(levels[first + k], signs << (first + k));
        if (S::drive_is_plain(scale)) {
            UNROLLED
            for (int k = 0; k < POURED; k++)
                x[k] = fma(x[k], scale, real(0)); /* the product, but never -0 */
        } else {
            UNROLLED
            for (int k = 0; k < POURED; k++)
                x[k] = S::drive_value(scale, int(x[k]));
        }
        pour<1>(sink, WARP * first, p.length, x);
    }
}

template <class Team, class Job, class Kernel, class... Arguments>
int launch_teams(const Job &job, Kernel kernel, const Arguments &...arguments)
{
    const size_t block = job.codec->block;
    const rotation by = {job.codec->seed, int(block)};

    return for_tables(
        job.codec, job.count,
        [&](size_t n) { return gw_divide_up(n, block * Team::blocks_per_cta()); },
        [&](const piece_table &table) {
            return launch(job.on->stream, kernel, table.ctas(), Team::warps(block) * WARP, table,
                          by, arguments...);
        });
}

template <class real> int encode(const encoding &job)
{
    using narrow = warp_team<real>;
    using wide = cta_team<real>;
    const real *in = static_cast<const real *>(job.in);

    return job.codec->block <= TILE
               ? launch_teams<narrow>(job, rotate<narrow, real>, job.key, in, job.code)
               : launch_teams<wide>(job, rotate<wide, real>, job.key, in, job.code);
}

template <class real> int decode(const decoding &job)
{
    using narrow = warp_team<float>;
    using wide = cta_team<float>;

    return job.codec->block <= TILE
               ? launch_teams<narrow>(job, unrotate<narrow, real>, job.code, job.sink)
               : launch_teams<wide>(job, unrotate<wide, real>, job.code, job.sink);
}

} // namespace

const coders drive_coders = {{encode<float>, decode<float>}, {encode<double>, decode<double>}};

} // namespace gw
