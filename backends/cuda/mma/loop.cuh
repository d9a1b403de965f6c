// The main loop of the matmuls for sm_80 and later, built-in and generated, for a row-major a.
//
// All of a block's threads copy a and b into a ring of stages, and all multiply. The epilogue then takes over the
// stages' memory. An SM holds two blocks, so one multiplies while the other sends out its tile and starts the next.
#pragma once

#include "backends/cuda/mma/matrix.h"
#include "backends/cuda/mma/ptx.cuh"

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

namespace mma
{

constexpr int TILE_COLS = 128;

// A step takes STEP_BYTES of each row of a.
template <int WARP_COUNT, int STEP, int STAGE_COUNT> struct Tiling {
    static constexpr int WARPS = WARP_COUNT, THREADS = 32 * WARPS, ROWS = 32 * WARPS;
    static constexpr int STEP_BYTES = STEP, STAGES = STAGE_COUNT;
    static constexpr int A_BYTES = ROWS * STEP, STAGE_BYTES = A_BYTES + TILE_COLS * STEP, BYTES = STAGES * STAGE_BYTES;
};

// Keeps the same chunk of eight neighbouring rows in different banks.
template <int ROW_BYTES> DEVICE uint32_t swizzled(int row, int chunk)
{
    return row * ROW_BYTES + ((chunk ^ (ROW_BYTES == 64 ? row / 2 % 4 : row % 8)) << 4);
}

// A thread's sums lie in twos, 8 columns apart, but FP8 results leave in fours. So each 16 rows of b are then dealt
// out: row 4 t + 2 c + e lands at 8 c + 2 t + e.
DEVICE int dealt_from(int row)
{
    return (row & ~14) | (row & 6) << 1 | (row & 8) >> 2;
}

// One thread's part in copying a box of a matrix to each stage in turn. The box moves along the rows, or DOWN them.
// The second half of its columns if it moves down, and else of its rows, lies `gap` further on.
template <int THREADS, int ROWS, int ROW_BYTES, bool DOWN> struct Copier {
    static constexpr int CHUNKS = ROW_BYTES / 16, ROWS_AT_ONCE = THREADS / CHUNKS;
    static_assert(ROWS_AT_ONCE % 8 == 0 && ROWS % ROWS_AT_ONCE == 0);
    const char *from;
    uint32_t to;
    int stride, gap, rows_left, bytes_left;

    DEVICE Copier(const ByteMatrix &m, int row, int byte, int half_gap, bool deals)
    {
        int own_row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
        to = swizzled<ROW_BYTES>(own_row, chunk);
        row += deals ? dealt_from(own_row) : own_row;
        byte += 16 * chunk + (DOWN && chunk >= CHUNKS / 2 ? half_gap : 0);
        stride = m.stride_bytes;
        gap = DOWN ? 0 : half_gap;
        from = m.start + (int64_t)row * stride + byte;
        rows_left = m.rows - row;
        bytes_left = m.row_bytes - byte;
    }

    DEVICE void request(uint32_t box, bool wanted)
    {
        UNROLLED(i, ROWS / ROWS_AT_ONCE)
        {
            int row = i * ROWS_AT_ONCE + (2 * i * ROWS_AT_ONCE >= ROWS ? gap : 0);
            copy_chunk(box + to + i * ROWS_AT_ONCE * ROW_BYTES, from + (int64_t)row * stride,
                       row < rows_left && bytes_left > 0, wanted);
        }
        from += DOWN ? (int64_t)ROWS * stride : ROW_BYTES;
        (DOWN ? rows_left : bytes_left) -= DOWN ? ROWS : ROW_BYTES;
    }
};

// A warp makes four panels of 16 rows by 64 columns, ACROSS of them side by side, and then those below.
template <int ACROSS> struct Place {
    int first_row, first_col;
    DEVICE int row(int panel) const
    {
        return first_row + panel / ACROSS * 16;
    }
    DEVICE int col(int panel) const
    {
        return first_col + panel % ACROSS * PANEL_COLS;
    }
};

// Within its block's tile.
template <int ACROSS> DEVICE Place<ACROSS> place_of_warp()
{
    int warp = threadIdx.x / 32;
    return ACROSS == 2 ? Place<ACROSS>{32 * warp, 0} : Place<ACROSS>{warp / 2 * 64, warp % 2 * PANEL_COLS};
}

// A warp's operands for a slice: 32 bytes along k.
template <class T, Major B, int ACROSS> struct Fragments {
    static constexpr int DOWN = 4 / ACROSS, B_ROW_BYTES = B == K_MAJOR ? T::STEP_BYTES : 2 * TILE_COLS;
    uint32_t a[DOWN][4], b[4 * ACROSS][4];

    DEVICE void load(uint32_t stage, int slice)
    {
        Place<ACROSS> own = place_of_warp<ACROSS>();
        int lane = threadIdx.x % 32;
        uint32_t in_a = swizzled<T::STEP_BYTES>(own.first_row + lane % 16, lane / 16);
        uint32_t in_b = B == K_MAJOR ? swizzled<B_ROW_BYTES>(own.first_col + lane / 16 * 8 + lane % 8, lane / 8 % 2)
                                     : swizzled<B_ROW_BYTES>(lane % 16, own.first_col / 8 + lane / 16);
        UNROLLED(i, DOWN) load_matrices(a[i], stage + (in_a ^ 32 * slice) + 16 * i * T::STEP_BYTES);
        stage += T::A_BYTES;
        UNROLLED(j, 4 * ACROSS)
        if constexpr (B == K_MAJOR)
            load_matrices(b[j], stage + (in_b ^ 32 * slice) + 16 * j * B_ROW_BYTES);
        else
            load_turned_matrices(b[j], stage + (in_b ^ 32 * (j % 4)) + j / 4 * 128 + 16 * slice * B_ROW_BYTES);
    }

    // It goes to and fro, so that each instruction shares an operand with the one before.
    template <Operands TYPES> DEVICE void add_to(float (&sums)[32][4]) const
    {
        UNROLLED(j, 8 * ACROSS)
        UNROLLED(turn, DOWN)
        {
            int i = j % 2 ? DOWN - 1 - turn : turn;
            multiply<TYPES>(sums[8 * ACROSS * i + j], a[i], b[j / 2] + j % 2 * 2);
        }
    }
};

// Which tile of a b to make. Its last 64 columns come from `gap` columns further on.
struct Corner {
    int row, col, gap;
};

// The whole block must call it, and may then use the stages as it likes. `pairs` gets the warp's panels in bf16: pair
// 16 panel + 2 c + h is row 8 h + lane / 4 of its panel, and column 8 c + 2 (lane % 4) and the next.
// `meanwhile` is called while the first copies are on their way.
template <class T, Operands TYPES, Major B, int ACROSS, bool DEALT, class Work>
DEVICE void multiply_tile(uint32_t (&pairs)[64], const ByteMatrix &a, const ByteMatrix &b, Corner corner,
                          Work meanwhile)
{
    constexpr int SLICES = T::STEP_BYTES / 32;
    constexpr bool TURNED = B == MN_MAJOR;
    Copier<T::THREADS, T::ROWS, T::STEP_BYTES, false> from_a(a, corner.row, 0, 0, false);
    Copier<T::THREADS, TURNED ? T::STEP_BYTES / 2 : TILE_COLS, TURNED ? 2 * TILE_COLS : T::STEP_BYTES, TURNED> from_b(
        b, TURNED ? 0 : corner.col, TURNED ? 2 * corner.col : 0, TURNED ? 2 * corner.gap : corner.gap, DEALT);
    const uint32_t ring = dynamic_shared_start();
    const int steps = (a.row_bytes + T::STEP_BYTES - 1) / T::STEP_BYTES;

    // A stage's copies are asked for in two goes, a's as soon as the stage is free and b's a slice later.
    uint32_t reading = ring, filling = ring + (T::STAGES - 1) * T::STAGE_BYTES;
    UNROLLED(s, T::STAGES - 1)
    {
        from_a.request(ring + s * T::STAGE_BYTES, s < steps);
        from_b.request(ring + s * T::STAGE_BYTES + T::A_BYTES, s < steps);
        copies_commit();
    }
    from_a.request(filling, T::STAGES - 1 < steps);
    meanwhile();
    float sums[32][4] = {};
    Fragments<T, B, ACROSS> operands[2];
    copies_wait<T::STAGES - 2>();
    __syncthreads();
    operands[0].load(reading, 0);
#pragma unroll 1
    for (int left = steps; left > 0; left--) {
        UNROLLED(slice, SLICES)
        {
            if (slice == SLICES - 1) {
                copies_wait<T::STAGES - 2>();
                __syncthreads();
                filling = reading;
                reading = reading == ring + T::BYTES - T::STAGE_BYTES ? ring : reading + T::STAGE_BYTES;
            }
            operands[(slice + 1) % 2].load(reading, (slice + 1) % SLICES);
            if (slice == 0) {
                from_b.request(filling + T::A_BYTES, left >= T::STAGES);
                copies_commit();
            } else if (slice == SLICES - 1) {
                from_a.request(filling, left > T::STAGES);
            }
            operands[slice % 2].template add_to<TYPES>(sums);
        }
    }
    __syncthreads();
    UNROLLED(i, 64) pairs[i] = pack_bf16(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
}

} // namespace mma
