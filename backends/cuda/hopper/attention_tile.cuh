// What a warpgroup does with a tile of 64 tokens by D channels of one head. In shared memory a tile is D / 64 panels;
// in registers it is wgmma's fragment, as floats or as bf16 pairs: pairs[2 c + h] is chunk c of the thread's row h.
#pragma once

#include "backends/cuda/hopper/ring.cuh"
#include "backends/kernels.h"

constexpr int TILE = 64;
constexpr int PANEL_BYTES = TILE * PANEL_ROW_BYTES;
constexpr float LOG2_E = 1.4426950408889634F;

using bf16 = __nv_bfloat16;

// What a kernel is compiled for: the channels of a query or key, those of a value, and whether documents are masked.
template <int QK_CHANNELS, int V_CHANNELS, bool MASKS> struct Variant {
    static constexpr int D = QK_CHANNELS, DV = V_CHANNELS;
    static constexpr bool DOCUMENTS = MASKS;
    static_assert(DV % D == 0); // so that places in a row of qkv can be counted in heads of D
};

// Gives call(variant) for the variant that runs these arguments.
template <bool MASKS, class Call> cudaError_t with_widths(const HeadLayout &layout, Call call)
{
    return layout.head_dim == 128        ? call(Variant<128, 128, MASKS>{})
           : value_dim_of(&layout) == 64 ? call(Variant<64, 64, MASKS>{})
                                         : call(Variant<64, 128, MASKS>{});
}

template <class Call> cudaError_t with_variant(const AttentionArgs *args, Call call)
{
    return args->documents ? with_widths<true>(args->layout, call) : with_widths<false>(args->layout, call);
}

// The keys' columns of a matrix like qkv, or `apart` if the keys have a matrix of their own.
inline cudaError_t encode_keys_map(CUtensorMap *map, const AttentionArgs *args, const void *packed, const void *apart,
                                   int box_rows)
{
    const HeadLayout &h = args->layout;
    int width = h.kv_heads * h.head_dim;
    return encode_panel_map(map, apart ? apart : (const bf16 *)packed + h.heads * h.head_dim, args->tokens, width,
                            apart ? width : qkv_width(&h), box_rows);
}

DEVICE int lane_index()
{
    return threadIdx.x % 32;
}

// The first of a thread's two rows in a fragment. The second is 8 further on.
DEVICE int fragment_row()
{
    return threadIdx.x % WARPGROUP / 32 * 16 + lane_index() / 4;
}

// This lane's address for load_matrices or store_matrices of columns 16 k to 16 k + 15 of its warp's rows.
DEVICE uint32_t fragment_address(uint32_t tile, int k)
{
    uint32_t first = tile + panel_offset(threadIdx.x % WARPGROUP / 32 * 16 + lane_index() % 16, lane_index() / 16);
    return (first ^ (k % 4 * 32)) + k / 4 * PANEL_BYTES;
}

// `tile` counts over all tokens, and `head` over all the heads of UNIT channels in a row of the matrix.
template <int D, int UNIT = D>
DEVICE void load_tile(uint32_t to, const CUtensorMap &map, int tile, int head, uint32_t barrier)
{
#pragma unroll
    for (int i = 0; i < D / PANEL_COLS; i++)
        load_panel(to + i * PANEL_BYTES, &map, tile * TILE, head * UNIT + i * PANEL_COLS, barrier);
}

// Starts bringing such a tile into L2.
template <int D, int UNIT = D> DEVICE void prefetch_tile(const CUtensorMap &map, int tile, int head)
{
#pragma unroll
    for (int i = 0; i < D / PANEL_COLS; i++)
        asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map),
                     "r"(head * UNIT + i * PANEL_COLS), "r"(tile * TILE));
}

DEVICE float fast_exp2(float x)
{
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

// The sum over the four lanes that share a row.
DEVICE float row_sum(float x)
{
    x += __shfl_xor_sync(~0U, x, 1);
    return x + __shfl_xor_sync(~0U, x, 2);
}

template <int COUNT> DEVICE void to_pairs(uint32_t (&pairs)[COUNT], const float (&x)[2 * COUNT])
{
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        pairs[i] = pack_bf16(x[2 * i], x[2 * i + 1]);
    pin(pairs);
}

// Each warp writes its own rows of the tile.
template <int COUNT> DEVICE void to_shared(uint32_t tile, const uint32_t (&pairs)[COUNT])
{
#pragma unroll
    for (int k = 0; k < COUNT / 4; k++)
        store_matrices(fragment_address(tile, k), pairs + 4 * k);
}

// A descriptor that is worked out where it is used. Hoisted out of a loop, each of its steps would hold registers.
DEVICE uint64_t fresh_descriptor(uint32_t tile)
{
    uint32_t low = tile / 16 + (PANEL_BYTES / 16 << 16);
    asm volatile("" : "+r"(low));
    return (panel_descriptor(0) & 0xffffffff00000000ULL) | low;
}

// Starts d = a b^T for two tiles in shared memory.
template <int D, int COUNT> DEVICE void start_dots(float (&d)[COUNT], uint32_t a, uint32_t b)
{
    uint64_t left = fresh_descriptor(a), right = fresh_descriptor(b);
#pragma unroll
    for (int k = 0; k < D / 16; k++) {
        int offset = k / 4 * PANEL_BYTES + k % 4 * 32;
        wgmma<K_MAJOR, K_MAJOR>(d, descriptor_plus(left, offset), descriptor_plus(right, offset), k > 0);
    }
    wgmma_commit();
}

// Starts d += weights[64, 64] tile.
template <int COUNT> DEVICE void start_weighted_sum(float (&d)[COUNT], const uint32_t (&weights)[16], uint32_t tile)
{
    uint64_t right = fresh_descriptor(tile);
#pragma unroll
    for (int k = 0; k < TILE / 16; k++)
        wgmma<MN_MAJOR>(d, weights + 4 * k, descriptor_plus(right, k * 16 * PANEL_ROW_BYTES), true);
    wgmma_commit();
}
