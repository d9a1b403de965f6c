// A warp's finished tile, as a generated epilogue sees it in either matmul.
//
// A generated epilogue E has the constants of FusedLayout (fused_layout.h), and three functions for each warp: `start`,
// `apply` for each part, and `finish`. A part is 16 rows of SPAN panels. With two HALVES, a tile takes its panels in
// turn from the left and the right half of the matmul's columns, so that a thread holds the same channel of both.
// Outputs in FP8 go from the registers straight to memory.
#pragma once

#include "backends/cuda/formula/values.cuh"
#include "backends/cuda/hopper/fp8.cuh"

constexpr int V = 2;

// A part is made of blocks of 16 x 16, of which a thread has four words: word i is at row(part, i) and col(part, block,
// i).
template <class E, class Place> struct FusedTile {
    static constexpr int PARTS = 4 / (E::HALVES * E::SPAN);
    int warp, lane;
    Place place;
    uint32_t pairs[64];

    DEVICE int row(int part, int i) const
    {
        return (E::TILE_ROWS == 256 ? place.row(part * E::SPAN) : place.first_row) + lane / 4 + i % 2 * 8;
    }
    DEVICE int col(int part, int block, int i) const
    {
        return place.col(part * E::SPAN) + 2 * (lane % 4) + 16 * block + i / 2 * 8;
    }
    DEVICE uint32_t &result(int part, int half, int block, int i)
    {
        return pairs[16 * ((part * E::SPAN + block / 4) * E::HALVES + half) + 4 * (block % 4) + i];
    }

    // There are no registers to keep what one sweep over the part has worked out for the next. ptxas would try, and
    // spill, unless the values change: so they get a 0 that it cannot see through.
    DEVICE void forget(int part)
    {
        UNROLLED(i, 64 / PARTS) pairs[64 / PARTS * part + i] += (unsigned)place.first_row >> 31;
    }

    // Adds a block's four sums over this thread's rows, with those of the other rows, to the warp's own floats. Always
    // the same lane adds to a float, so the order is fixed; the instruction is atomic only so that it need not wait.
    DEVICE void add_columns(float *floats, int part, int block, const float (&sums)[2][V]) const
    {
        bool right = lane & 16, odd = lane & 8;
        float kept[V];
        EACH kept[e] = (right ? sums[1][e] : sums[0][e]) + __shfl_xor_sync(~0U, right ? sums[0][e] : sums[1][e], 16);
        float sum = (odd ? kept[1] : kept[0]) + __shfl_xor_sync(~0U, odd ? kept[0] : kept[1], 8);
        sum += __shfl_xor_sync(~0U, sum, 4);
        int at = col(part, block, 0) + 8 * right + odd;
        if (!(lane & 4) && at < E::WIDTH)
            atomicAdd(floats + at, sum);
    }

    // By a power of two.
    DEVICE void scale_by(float unit)
    {
        UNROLLED(i, 64) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pairs[i]) : "r"(round_pair(unit, unit)), "r"(0));
    }

    // Takes a block's four pairs of an output in FP8. After each second block, the four lanes of a row trade `words`,
    // so that each has the 16 bytes of one row of one block.
    DEVICE void put_bytes(char *to, int rows, uint32_t (&words)[4], const uint16_t (&bytes)[4], int part,
                          int block) const
    {
        UNROLLED(h, 2) words[block % 2 * 2 + h] = __byte_perm(bytes[h], bytes[2 + h], 0x5410);
        if (block % 2 == 0)
            return;
        UNROLLED(i, 4)
        {
            int bit = 1 + i / 2, low = i / 2 ? i % 2 : 2 * i;
            bool upper = lane & bit;
            uint32_t received = __shfl_xor_sync(~0U, upper ? words[low] : words[low + bit], bit);
            words[low] = upper ? received : words[low];
            words[low + bit] = upper ? words[low + bit] : received;
        }
        int first = place.col(part * E::SPAN) + 16 * (block - 1 + lane % 4 / 2);
        if (row(part, lane) < rows && first < E::WIDTH)
            *(uint4 *)(to + (int64_t)row(part, lane) * E::NARROWED * E::WIDTH +
                       first) = {__byte_perm(words[0], words[1], 0x5410), __byte_perm(words[2], words[3], 0x5410),
                                 __byte_perm(words[0], words[1], 0x7632), __byte_perm(words[2], words[3], 0x7632)};
    }
};
