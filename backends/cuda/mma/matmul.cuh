// c = epilogue(a b) in bf16 or FP8 by mma.sync, with the epilogues of the Hopper matmul. A block makes one tile.
#pragma once

#include "backends/cuda/hopper/matmul_epilogues.cuh"
#include "backends/cuda/mma/panels.cuh"

namespace mma
{

struct Problem {
    ByteMatrix a, b, c, other;
    MatmulArgs args;
    int tiles_across;
};

template <class T, Major B, class Epi, int ACROSS> DEVICE void make_tile(const Problem &p, EpilogueShared &shared)
{
    // An FP8 panel is made of two of bf16, which lie side by side.
    constexpr int NARROWING = Epi::C ? 2 : 1, PARTS = 4 / NARROWING;
    static_assert(ACROSS >= NARROWING && T::WARPS * PARTS * PANEL_BYTES <= T::BYTES);
    Corner corner = {int(blockIdx.x / p.tiles_across * T::ROWS), int(blockIdx.x % p.tiles_across * TILE_COLS)};
    Place<ACROSS> own = place_of_warp<ACROSS>();
    Place<ACROSS / NARROWING> place = {corner.row + own.first_row, (corner.col + own.first_col) / NARROWING};
    Pairs pairs;
    multiply_tile<T, Operands(Epi::A), B, ACROSS, NARROWING == 2>(pairs, p.a, p.b, corner, [&] {
        Epi::start(p.args, shared);
        constexpr int SIDE = ACROSS / NARROWING;
        UNROLLED(i, Epi::READS ? PARTS / 2 : 0) foresee_rows(p.other, place.first_row + i / SIDE * 32, place.col(i));
    });

    float sums[128];
    UNROLLED(i, 64) sums[2 * i] = unpack_bf16(pairs[i]).x, sums[2 * i + 1] = unpack_bf16(pairs[i]).y;
    Epi::transform(p.args, shared, place, sums);
    if constexpr (Epi::TRANSFORMS)
        UNROLLED(i, 64) pairs[i] = pack_bf16(sums[2 * i], sums[2 * i + 1]);

    uint32_t panels = dynamic_shared_start() + threadIdx.x / 32 * PARTS * PANEL_BYTES;
    if (Epi::READS) {
        UNROLLED(part, PARTS) request_panel(panels + part * PANEL_BYTES, p.other, place.row(part), place.col(part));
        copies_commit();
        copies_wait<0>();
        __syncwarp();
    }
    Factors factors = shared.factors;
    UNROLLED(part, PARTS)
    {
        UNROLLED(j, 4)
        {
            Block block = {panels + part * PANEL_BYTES, j};
            uint32_t words[4] = {};
            if (Epi::READS)
                load_matrices(words, block);
            UNROLLED(i, 4) words[i] = finished_word<Epi>(pairs, part, 4 * j + i, words[i], factors);
            store_matrices(block, words);
        }
        __syncwarp();
        send_panel(panels + part * PANEL_BYTES, p.c, place.row(part), place.col(part));
    }
}

#if __CUDA_ARCH__ >= 890 && CUDART_VERSION >= 12040
constexpr bool HAS_FP8 = true;
#else
constexpr bool HAS_FP8 = false;
#endif

template <class T, Major B, class Epi, int ACROSS>
static __global__ void __launch_bounds__(T::THREADS) mma_kernel(const __grid_constant__ Problem p)
{
    __shared__ EpilogueShared shared;
    if constexpr (Epi::A == FP8_NONE || HAS_FP8)
        make_tile<T, B, Epi, ACROSS>(p, shared);
    else
        __trap();
}

inline ByteMatrix dense(const void *start, int64_t rows, int64_t cols, Fp8 fp8)
{
    int row_bytes = int(fp8.format ? cols : 2 * cols);
    return {static_cast<char *>(const_cast<void *>(start)), int(rows), row_bytes, row_bytes};
}

using Kernel = void (*)(Problem);

template <class T> cudaError_t launch(Kernel kernel, const MatmulArgs &a, cudaStream_t stream)
{
    Problem p = {dense(a.a, a.m, a.k, a.a8),
                 a.b_transposed ? dense(a.b, a.n, a.k, a.b8) : dense(a.b, a.k, a.n, a.b8),
                 dense(a.c, a.m, a.n, a.c8),
                 dense(a.add ? a.add : a.activated, a.m, a.n, a.c8),
                 a,
                 int((a.n + TILE_COLS - 1) / TILE_COLS)};
    for (cudaError_t status :
         {cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, T::BYTES),
          cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared)})
        if (status != cudaSuccess)
            return status;
    kernel<<<p.tiles_across *((a.m + T::ROWS - 1) / T::ROWS), T::THREADS, T::BYTES, stream>>>(p);
    return cudaGetLastError();
}

} // namespace mma
