/*
 * The teams that hold a DRIVE block in their registers, a tile to a warp, and transform it.
 *
 * Both take the CPU's butterflies in the CPU's order, from stride 1 upward, and its order of sums.
 */
#ifndef GW_CODELETS_CODECS_DRIVE_HADAMARD_CUH
#define GW_CODELETS_CODECS_DRIVE_HADAMARD_CUH

#include "codelets/cuda/op.cuh"

namespace gw
{

/* The butterflies among a lane's own values. */
template <class real> GW_DEVICE void butterflies(real (&x)[ROWS])
{
    UNROLLED
    for (int stride = 1; stride < ROWS; stride *= 2) {
        UNROLLED
        for (int i = 0; i < ROWS; i++) {
            if ((i & stride) == 0) {
                const real a = x[i], b = x[i + stride];
                x[i] = a + b;
                x[i + stride] = a - b;
            }
        }
    }
}

/* A tile is always transformed whole. If zeros follow a narrower block, that repeats its result. */
template <class real> GW_DEVICE void clear_beyond(real (&x)[ROWS], int width)
{
    if (width >= TILE)
        return;
    UNROLLED
    for (int r = 1; r < ROWS; r++)
        x[r] = WARP * r < width ? x[r] : 0;
}

/* Calls mix(rows, first) for a slice of the rows at a time. The loop stays rolled, with the rows
 * moving round, since 16 warps of f64 have no registers for work on a whole column. */
template <int slice, class real, class Mix> GW_DEVICE void by_slices(real (&x)[ROWS], Mix mix)
{
#pragma unroll 1
    for (int first = 0; first < ROWS; first += slice) {
        real rows[slice];
        UNROLLED
        for (int r = 0; r < slice; r++)
            rows[r] = x[r];
        mix(rows, slice < ROWS ? first : 0);
        UNROLLED
        for (int r = 0; r < ROWS; r++)
            x[r] = r < ROWS - slice ? x[r + slice] : rows[r % slice];
    }
}

/* A warp for each block of at most a tile. */
template <class real> struct warp_team {
    static constexpr int MOST_WARPS = WARPS;
    static constexpr int RESIDENT = 16 / sizeof(real);
    static constexpr int SLICE = sizeof(real) == 4 ? ROWS : 8; /* rows that it works on at once */

    GW_ANYWHERE int warps(size_t)
    {
        return MOST_WARPS;
    }

    GW_ANYWHERE int blocks_per_cta()
    {
        return MOST_WARPS;
    }

    /* Which of the CTA's blocks a warp works on, and which tile of that. */
    static GW_DEVICE int block_of(int warp)
    {
        return warp;
    }

    static GW_DEVICE int tile_of(int)
    {
        return 0;
    }

    static GW_DEVICE real sum(const real (&x)[ROWS], sum_term term, int)
    {
        real sum = 0;

        UNROLLED
        for (int r = 0; r < ROWS; r++)
            sum += scalar<real>::term_of(term, x[r], 0);
        return fold<WARP>(sum);
    }

    /* The short strides run along the rows, so shared memory turns the tile for them. That takes 80
     * accesses where shuffles would take 160. The padding keeps both ways free of bank conflicts.
     */
    static GW_DEVICE void transform(real (&x)[ROWS], int)
    {
        constexpr int RUN = 16 / sizeof(real);
        __shared__ pack<real, RUN> tiles[MOST_WARPS][ROWS][WARP / RUN + 1];
        auto &tile = tiles[warp()];

        __syncwarp(); /* An earlier transform may still be reading it. */
        UNROLLED
        for (int r = 0; r < ROWS; r++)
            tile[r][lane() / RUN].at[lane() % RUN] = x[r];
        __syncwarp();
        UNROLLED
        for (int i = 0; i < WARP; i += RUN) {
            const pack<real, RUN> run = tile[lane()][i / RUN];
            UNROLLED
            for (int j = 0; j < RUN; j++)
                x[i + j] = run.at[j];
        }
        butterflies(x);
        UNROLLED
        for (int i = 0; i < WARP; i += RUN) {
            pack<real, RUN> run;
            UNROLLED
            for (int j = 0; j < RUN; j++)
                run.at[j] = x[i + j];
            tile[lane()][i / RUN] = run;
        }
        __syncwarp();
        UNROLLED
        for (int r = 0; r < ROWS; r++)
            x[r] = tile[r][lane() / RUN].at[lane() % RUN];
        butterflies(x);
    }
};

/* A CTA for each larger block. The warps beyond a short block's width mix only with each other. */
template <class real> struct cta_team {
    static constexpr int MOST_WARPS = GW_DRIVE_MAX_BLOCK / TILE;
    static constexpr int RESIDENT = 1;
    static constexpr int SLICE = 32 / sizeof(real);

    GW_ANYWHERE int warps(size_t block)
    {
        return int(block / TILE);
    }

    GW_ANYWHERE int blocks_per_cta()
    {
        return 1;
    }

    static GW_DEVICE int block_of(int)
    {
        return 0;
    }

    static GW_DEVICE int tile_of(int warp)
    {
        return warp;
    }

    /* The warps add their columns in turn. They do so from shared memory, or the compiler would
     * work out the terms before the loop, and have no registers for them. */
    static GW_DEVICE real sum(const real (&x)[ROWS], sum_term term, int width)
    {
        __shared__ real tile[ROWS][WARP], sums[WARP];

#pragma unroll 1
        for (int turn = 0; turn * TILE < width; turn++) {
            __syncthreads();
            if (turn != warp())
                continue;
            UNROLLED
            for (int r = 0; r < ROWS; r++)
                tile[r][lane()] = x[r];
            real sum = turn > 0 ? sums[lane()] : 0;
#pragma unroll 8
            for (int r = 0; r < ROWS; r++)
                sum += scalar<real>::term_of(term, tile[r][lane()], 0);
            sums[lane()] = sum;
        }
        __syncthreads();
        return fold<WARP>(sums[lane()]);
    }

    /* The product is exact, so this rounds as the sum or the difference does. */
    static GW_DEVICE real butterfly(real mine, real other, bool is_second)
    {
        return fma(mine, real(is_second ? -1 : 1), other);
    }

    static GW_DEVICE void mix_lanes(real (&rows)[SLICE])
    {
#pragma unroll 1
        for (int stride = 1; stride < WARP; stride *= 2) {
            UNROLLED
            for (real &x : rows)
                x = butterfly(x, __shfl_xor_sync(ALL, x, stride), lane() & stride);
        }
    }

    static GW_DEVICE void mix_warps(real (&rows)[SLICE], int width)
    {
        __shared__ real slices[MOST_WARPS][SLICE][WARP];

#pragma unroll 1
        for (int stride = 1; stride * TILE < width; stride *= 2) {
            __syncthreads();
            UNROLLED
            for (int r = 0; r < SLICE; r++)
                slices[warp()][r][lane()] = rows[r];
            __syncthreads();
            UNROLLED
            for (int r = 0; r < SLICE; r++)
                rows[r] = butterfly(rows[r], slices[warp() ^ stride][r][lane()], warp() & stride);
        }
    }

    static GW_DEVICE void transform(real (&x)[ROWS], int width)
    {
        by_slices<SLICE>(x, [](real(&rows)[SLICE], int) { mix_lanes(rows); });
        butterflies(x);
        by_slices<SLICE>(x, [=](real(&rows)[SLICE], int) { mix_warps(rows, width); });
    }
};

} // namespace gw

#endif
