// The short kernels that run first, and gather what the jobs need to know of each query.
#pragma once

#include "backends/cuda/hopper/backward_block.cuh"

namespace backward
{

constexpr int PREPARING_THREADS = 2 * TILE;

DEVICE float dot_pairs(uint32_t a, uint32_t b)
{
    float2 x = unpack_bf16(a), y = unpack_bf16(b);
    return x.x * y.x + x.y * y.y;
}

// AttentionArgs.dots, for a caller that has none. A thread takes 8 channels.
static __global__ void __launch_bounds__(PREPARING_THREADS) find_dots(float *dots, const uint4 *out, const uint4 *dout)
{
    constexpr int LANES = DOT_CHANNELS / 8;
    int64_t i = int64_t{blockIdx.x} * PREPARING_THREADS + threadIdx.x;
    uint4 a = __ldg(out + i), b = __ldg(dout + i);
    float dot = dot_pairs(a.x, b.x) + dot_pairs(a.y, b.y) + dot_pairs(a.z, b.z) + dot_pairs(a.w, b.w);
#pragma unroll
    for (int step = 1; step < LANES; step *= 2)
        dot += __shfl_xor_sync(~0U, dot, step);
    if (i % LANES == 0)
        dots[i / LANES] = dot;
}

// A warp finds the span of the keys that start at a tile. Later queries never see further back than earlier ones.
DEVICE Span find_span(const Problem &p, int tile)
{
    int position = tile % p.row_tiles, most = min(p.reach + 2, p.row_tiles - position);
    Span span = {0, -1, 0};
    for (int step = lane_index(); step - lane_index() < most; step += 32) {
        int first_seen = INT32_MAX; // tile of keys, counted from the job's
        if (step < most)
            first_seen =
                max(step - p.reach, __ldg(p.document_starts + (int64_t)(tile + step) * TILE) / TILE - position);
        span.steps += __popc(__ballot_sync(~0U, first_seen <= 1));
        span.reach += __popc(__ballot_sync(~0U, first_seen <= 0));
        span.completes += __popc(__ballot_sync(~0U, first_seen < 0));
    }
    return span;
}

// Writes the stats and the spans, and resets the counters. A block takes two tiles, and blockIdx.y is the head.
template <class S> __global__ void __launch_bounds__(PREPARING_THREADS) prepare(const __grid_constant__ Problem p)
{
    constexpr int DOTS = S::DV / DOT_CHANNELS;
    int token = blockIdx.x * PREPARING_THREADS + threadIdx.x, head = blockIdx.y, query = token % TILE;
    int seq = p.layout.seq, position = token % seq, head_tile = head * p.tiles + token / TILE;
    float lse = p.lse[(token - position) * p.heads + head * seq + position], delta = 0;
#pragma unroll
    for (int i = 0; i < DOTS; i++)
        delta += p.dots[(int64_t)(token * p.heads + head) * DOTS + i];
    Stats<S> &stats = ((Stats<S> *)p.stats)[head_tile];
    if constexpr (S::DOCUMENTS)
        stats.window[query] = min(p.window, position - p.document_starts[token]);
    stats.lse[query] = lse * LOG2_E;
    stats.delta[query] = delta;
    if (query == 0)
        p.dq_terms[head_tile] = 0;
    if (token == 0 && head == 0)
        *p.next_job = 0;
    if (S::DOCUMENTS && head == 0 && threadIdx.x < 32)
        p.spans[blockIdx.x] = find_span(p, 2 * blockIdx.x);
}

} // namespace backward
