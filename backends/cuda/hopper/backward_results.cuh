// The way of a finished tile of dq, dk or dv into dqkv.
#pragma once

#include "backends/cuda/hopper/backward_block.cuh"
#include "backends/cuda/hopper/fp8.cuh"
#include "backends/cuda/hopper/rope.cuh"

namespace backward
{

// The 1/rms of a thread's two rows. `head` counts the queries' heads and then the keys'.
DEVICE float2 load_rstd(const Problem &p, int tile, int head)
{
    if (!p.layout.rstd)
        return {1, 1};
    int norms = p.layout.heads + p.layout.kv_heads;
    const float *rstd = p.layout.rstd + (int64_t)(tile * TILE + fragment_row()) * norms + head;
    return {__ldcg(rstd), __ldcg(rstd + 8 * norms)};
}

// Rounds 16 channels of dy, from 16 k on, to pairs, and adds their matmuls with the tile y to the rows' dots.
DEVICE void pack_and_dot(uint32_t *pairs, float (&dot)[2], const float *dy, uint32_t y, int k)
{
    uint32_t ys[4];
    load_matrices(ys, fragment_address(y, k));
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float2 value = unpack_bf16(ys[i]);
        dot[i % 2] = fmaf(dy[2 * i], value.x, fmaf(dy[2 * i + 1], value.y, dot[i % 2]));
        pairs[4 * k + i] = pack_bf16(dy[2 * i], dy[2 * i + 1]);
    }
}

// -mean(dy y) of a thread's two rows, each as a pair.
template <int D> DEVICE uint2 norm_terms(const float (&dot)[2])
{
    float upper = -row_sum(dot[0]) / D, lower = -row_sum(dot[1]) / D;
    return {pack_bf16(upper, upper), pack_bf16(lower, lower)};
}

// The way back through the QK norm for the same channels, but for its factor rstd: dy -= y mean(dy y).
DEVICE void norm_backward(uint32_t *dy, uint2 terms, uint32_t y, int k)
{
    uint32_t ys[4];
    load_matrices(ys, fragment_address(y, k));
#pragma unroll
    for (int i = 0; i < 4; i++)
        asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(dy[4 * k + i]) : "r"(ys[i]), "r"(i % 2 ? terms.y : terms.x));
}

// The factors that a thread's two rows of dq or dk still lack.
template <class S> DEVICE float2 last_factors(const Problem &p, float2 rstd)
{
    float factor = p.scale * shared<S>().inverse_unit;
    return {factor * rstd.x, factor * rstd.y};
}

// The way back through the rope for a tile at this position in its row: 16 channels of each half, from 16 k on.
template <class S>
DEVICE void unrotate(float *low, float *high, const uint32_t (&dy)[S::D / 4], int k, int position, float2 factors)
{
    const float2 *at = shared<S>().turns + 8 * k + threadIdx.x % 4;
    float turns[2][2] = {{at[0].x, at[0].y}, {at[4].x, at[4].y}}, first = position * TILE + fragment_row();
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float2 a = unpack_bf16(dy[4 * k + i]), b = unpack_bf16(dy[4 * k + i + S::D / 8]);
        float factor = i % 2 ? factors.y : factors.x;
        low[2 * i] = factor * a.x, low[2 * i + 1] = factor * a.y;
        high[2 * i] = factor * b.x, high[2 * i + 1] = factor * b.y;
    }
    if (__all_sync(~0U, turns[0][0] == 0 && turns[0][1] == 0 && turns[1][0] == 0 && turns[1][1] == 0))
        return;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        float rate = turns[i / 4][i % 2], radians = rope_radians(first, rate), a = low[i], b = high[i];
        radians = i / 2 % 2 ? fmaf(8 * FULL_TURN, rate, radians) : radians;
        low[i] = a * __cosf(radians) - b * __sinf(radians);
        high[i] = a * __sinf(radians) + b * __cosf(radians);
    }
}

// Leaves channels 16 k to 16 k + 15 of a warp's rows in its own part of a tile.
DEVICE void put_pairs(uint32_t tile, const float *x, int k)
{
    uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; i++)
        pairs[i] = pack_bf16(x[2 * i], x[2 * i + 1]);
    store_matrices(fragment_address(tile, k), pairs);
}

// The same in E5M2: in the last panel, in rows of D bytes that are swizzled as the copy engine would.
template <int D> DEVICE void put_bytes(uint32_t tile, const float *x, int k)
{
    tile += (D / PANEL_COLS - 1) * PANEL_BYTES;
    uint32_t start = lane_index() / 4 * D + threadIdx.x % 4 * 2;
    start = (start ^ start / PANEL_ROW_BYTES * 16) + tile + threadIdx.x / 32 % WARPS * WARP_ROWS * PANEL_ROW_BYTES;
#pragma unroll
    for (int i = 0; i < 4; i++)
        asm volatile("st.shared.b16 [%0], %1;" ::"r"((start ^ 16 * k) + i / 2 * 8 + i % 2 * 8 * D),
                     "h"(fp8_pair<FP8_E5M2>(x[2 * i], x[2 * i + 1]))
                     : "memory");
}

// One thread starts copying a warp's rows from there. Places in E5M2 count pairs of columns.
template <int D>
DEVICE void send_rows(const CUtensorMap &map, bool narrow, uint32_t buffer, int tile, int column, int warp)
{
#pragma unroll
    for (int i = 0; i < D / PANEL_COLS; i++)
        if (i == D / PANEL_COLS - 1 || !narrow)
            asm volatile(
                "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group.L2::cache_hint [%0, {%1, %2}], [%3], %4;" ::"l"(
                    &map),
                "r"(narrow ? column / 2 : column + i * PANEL_COLS), "r"(tile * TILE + WARP_ROWS * warp),
                "r"(buffer + i * PANEL_BYTES + WARP_ROWS * warp * PANEL_ROW_BYTES), "l"(EVICT_FIRST)
                : "memory");
    stores_commit();
}

} // namespace backward
