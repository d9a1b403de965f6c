// What the two halves of matmul_norm.cu share: the problem, and the finished tile in shared memory.
//
// The blocks of a cluster lie side by side, and cover whole rows of c.
// A tile is 8 pieces of 16 rows. Each piece comes from one multiplying warp of each block, and goes to one row
// warp of one of them, which reads the other blocks' parts through the cluster.
#pragma once

#include "backends/cuda/common/vector.cuh"
#include "backends/cuda/hopper/pipeline.cuh"

constexpr int TILE_ROWS = 128, PIECE_ROWS = 16, PIECES = TILE_ROWS / PIECE_ROWS;
constexpr int MAX_FUSED_TERMS = 4, MAX_ACROSS = 3, MAX_FUSED_WIDTH = MAX_ACROSS * 256;

struct NormProblem {
    CUtensorMap a, b;
    // Forward, term 0 is c, and its x is the matmul's add. Backward, term 0 has the copy.
    MixArgs mix;
    void *c;
    float inverse_width;
    float *rstd;         // written forward, or NULL
    bool inverse_scales; // the terms' row_scales divide
    const Fp8Scale *a_scale, *b_scale;
    int rows, row_step; // of this launch: row r is token r * row_step
    int steps, cols, across, stages, stage_bytes;
    bool sampling;  // it writes `longest` alone: the greatest length that each row warp saw in the copied dx
    float *longest; // [longest_count]
    int longest_count;
    float *partials;        // [count, row warps], of the weights' gradients
    uint32_t shifter, mask; // 1 << 16, and its negative
};

__host__ __device__ inline bool is_plain_norm(const MixArgs &mix)
{
    const MixTerm &term = mix.terms[0];
    return mix.count == 1 && !term.weight && term.scale == 1 && !mix.sum && !(mix.dsum && term.dx_add);
}

// An odd multiple of 16, which keeps stmatrix's eight rows in different banks.
__host__ __device__ constexpr int tile_row_bytes(int cols)
{
    return 2 * cols | 16;
}

constexpr int MAX_NORM_STAGES = 4, NORM_BARRIER_BYTES = 16 * (MAX_NORM_STAGES + PIECES);

// Shared memory: the stages, the tile, and the barriers.
struct NormShared {
    uint32_t stages, tile, barriers;

    DEVICE NormShared(const NormProblem &p)
    {
        extern __shared__ __align__(1024) uint8_t dynamic_shared[];
        stages = shared_address(dynamic_shared);
        if (stages % 1024)
            __trap();
        tile = stages + p.stages * p.stage_bytes;
        barriers = tile + TILE_ROWS * tile_row_bytes(p.cols);
    }
    DEVICE uint32_t full(int stage) const
    {
        return barriers + 8 * stage;
    }
    DEVICE uint32_t empty(int stage) const
    {
        return full(MAX_NORM_STAGES + stage);
    }
    // In the block that has the piece's row warp.
    DEVICE uint32_t piece_full(int piece) const
    {
        return empty(MAX_NORM_STAGES + piece);
    }
    // In each block.
    DEVICE uint32_t piece_empty(int piece) const
    {
        return piece_full(PIECES + piece);
    }
};

// A block's place in its cluster, and the tiles that it goes through.
struct NormPlace {
    int rank, first_row, row_stride;

    DEVICE NormPlace(const NormProblem &p)
        : rank(blockIdx.x % p.across), first_row(blockIdx.x / p.across * TILE_ROWS),
          row_stride(gridDim.x / p.across * TILE_ROWS)
    {
    }
};

// Pieces go to the blocks in pairs, as 32 rows fill a sector of a transposed FP8 copy.
DEVICE int block_of_piece(int piece, int across)
{
    return piece / 2 % across;
}

// PIECES or more, if the warp has none.
DEVICE int piece_of_warp(int warp, int x, int across)
{
    return 2 * (x + warp / 2 * across) + warp % 2;
}
