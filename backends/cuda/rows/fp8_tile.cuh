// Writes a block's tile of rows as an Fp8Copy, for a kernel whose block is a row_block(). The bytes gather in dynamic
// shared memory too, so that they can leave transposed in whole sectors.
#pragma once

#include "backends/cuda/common/fp8.cuh"
#include "backends/cuda/common/transpose.cuh"
#include "backends/cuda/common/vector.cuh"

constexpr int TILE_ROWS = 32; // 64 is no faster on an H100

// Where a row starts in shared memory, in words. Each piece of 16 rows starts 16 banks after the one before.
__host__ __device__ inline int fp8_tile_words(int row, int across)
{
    return 2 * across * row + row / 16 * 16;
}

template <Fp8Format FORMAT> struct Fp8Tile {
    const Fp8Copy &to;
    int64_t tokens;
    int width, rows;
    float inverse_unit;

    static __device__ uint32_t *row_words(int row)
    {
        extern __shared__ __align__(8) uint32_t words[];
        return words + fp8_tile_words(row, blockDim.x);
    }

    __device__ void start(float reach)
    {
        Fp8Scale scale = fp8_scale(FORMAT, reach);
        inverse_unit = 1 / scale.unit;
        if (blockIdx.x == 0 && block_thread() == 0)
            *to.fp8.scale = scale;
    }

    // The thread's part of a row of the tile, which starts at `element` of the matrix.
    __device__ void put(Vec x, bool active, int row, int64_t element) const
    {
        x = inverse_unit * x;
        uint2 bytes = {pack_fp8<FORMAT>(x[0], x[1], x[2], x[3]), pack_fp8<FORMAT>(x[4], x[5], x[6], x[7])};
        if (active)
            *reinterpret_cast<uint2 *>(static_cast<char *>(to.bytes) + element) = bytes;
        reinterpret_cast<uint2 *>(row_words(row))[threadIdx.x] = bytes;
    }

    // The whole block must call it. A thread turns 4 columns of a piece at a time, and its neighbours the other pieces.
    __device__ void finish() const
    {
        __syncthreads();
        int pieces = rows / 16, piece = block_thread() % pieces;
        int64_t first = int64_t{blockIdx.x} * rows + 16 * piece;
#pragma unroll 1
        for (int word = block_thread() / pieces; word < width / 4 && first < tokens; word += block_threads() / pieces)
            store_turned(static_cast<char *>(to.transposed) + 4 * word * tokens + first, tokens,
                         [&](int r) { return row_words(16 * piece)[2 * r * blockDim.x + word]; });
    }
};
