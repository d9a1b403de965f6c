// The main loop of the matmul kernels, built-in and generated, for a row-major a.
//
// Blocks are persistent. One thread streams tiles of a and b into a ring of stages; two warpgroups multiply, each
// taking half of the block's rows. The two blocks of a cluster lie one above the other and share each read of b.
// Tiles go along a row of c first, so a is read from memory once, and b stays in L2.
//
// A tile takes as long to leave the SM as a quarter of its matmuls at k = 512. So a finished tile is only packed
// into spare registers; its epilogue and its stores are spread over the next tile's matmuls.
#pragma once

#include "backends/cuda/hopper/matmul_grid.h"
#include "backends/cuda/hopper/pipeline.cuh"

constexpr int STEP_K = PANEL_COLS;
constexpr int MAX_FP8_DEPTH = 4096; // a longer sum would lose its small terms, which cuBLASLt's kernels keep
constexpr int B_PANEL_BYTES = 64 * PANEL_ROW_BYTES, OUT_PANEL_BYTES = 16 * PANEL_ROW_BYTES;

// A warp's part of a tile: four panels of 16 rows by 64 columns. In a wide tile they lie side by side; in a tall one,
// the last two lie 64 rows below the first two.
template <bool WIDE> struct Place {
    int first_row, first_col;
    DEVICE int row(int panel) const
    {
        return first_row + (WIDE ? 0 : panel / 2 * 64);
    }
    DEVICE int col(int panel) const
    {
        return first_col + PANEL_COLS * (WIDE ? panel : panel % 2);
    }
};

// Pair 16 panel + 2 c + h is row 8 h + lane / 4 of its panel, and column 8 c + 2 (lane % 4) and the next.
using Pairs = uint32_t[64];

template <bool WIDE> struct Tiles {
    static constexpr int ROWS = WIDE ? 128 : 256, COLS = WIDE ? 256 : 128;
    const TileGrid &p;
    int index = blockIdx.x / p.cluster, rank = blockIdx.x % p.cluster;

    DEVICE bool more() const
    {
        return index < p.tiles;
    }
    DEVICE void next()
    {
        index += gridDim.x / p.cluster;
    }
    DEVICE int row() const
    {
        return (index / p.tiles_across * p.cluster + rank) * ROWS;
    }
    DEVICE int col() const
    {
        return (index + p.turn * (index / p.tiles_across)) % p.tiles_across * COLS;
    }
};

// The 64 columns of b from n on, for one step.
template <Major B> DEVICE void load_b_panel(uint32_t to, const CUtensorMap *b, int n, int k, uint32_t full, int cluster)
{
    int row = B == K_MAJOR ? n : k, col = B == K_MAJOR ? k : n;
    if (cluster == 2)
        load_panel_for_pair(to, b, row, col, full);
    else
        load_panel(to, b, row, col, full);
}

// load_b(to, the tile's column, panel, k, barrier) asks for a panel of b.
template <bool WIDE, class Layout, class LoadB>
DEVICE void produce(const TileGrid &p, const CUtensorMap *a, Layout shared, LoadB load_b)
{
    Cursor<Layout::STAGES> ring;
    for (Tiles<WIDE> tile{p}; tile.more(); tile.next()) {
        int row = tile.row(), col = tile.col();
        for (int k = 0; k < p.steps * STEP_K; k += STEP_K, ring.advance()) {
            uint32_t to = shared.stage(ring.slot()), full = shared.full(ring.slot());
            barrier_wait(shared.empty(ring.slot()), ring.parity() ^ 1);
            barrier_expect(full, STAGE_BYTES);
            load_panel(to, a, row, k, full);
            to += tile.ROWS * PANEL_ROW_BYTES;
            for (int panel = tile.rank; panel < tile.COLS / 64; panel += p.cluster)
                load_b(to + panel * B_PANEL_BYTES, col, panel, k, full);
        }
    }
}

template <class Out, int PARTS, int EACH>
DEVICE void multiply_stage(float (&sums)[PARTS][EACH], uint32_t stage, int group, bool accumulate)
{
    constexpr Major B = Out::B_MAJOR;
    constexpr int PART_BYTES = 64 * PANEL_ROW_BYTES;
    uint64_t a = panel_descriptor(stage + group * PARTS * PART_BYTES);
    uint64_t b = panel_descriptor(stage + 2 * PARTS * PART_BYTES, B == K_MAJOR ? 16 : B_PANEL_BYTES);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < STEP_K / 16; k++) {
        uint64_t b_step = descriptor_plus(b, k * (B == K_MAJOR ? 32 : 16 * PANEL_ROW_BYTES));
#pragma unroll
        for (int part = 0; part < PARTS; part++)
            Out::multiply(sums[part], descriptor_plus(a, part * PART_BYTES + 32 * k), b_step, accumulate || k);
    }
    wgmma_commit();
}

struct Unchanged {
    DEVICE void operator()(float (&)[128]) const
    {
    }
};

// `last` takes each finished tile in its `place` and `pairs`, and sends it out in PARTS calls of `store`. A tile's
// result has 1 / NARROWING of its columns. If it READS other inputs, it is asked to request the very first of them.
// If it COPIES, each part also leaves unchanged, by `copy`, at a step when the other warpgroup stores.
// If it SCALES, its `scale` is called on each finished tile. `transform` may change the sums before that.
template <bool WIDE, class Layout, class Out, class Transform = Unchanged>
DEVICE void consume(const TileGrid &p, Layout shared, int warp, Out &last, Transform transform = {})
{
    constexpr int WGMMAS = WIDE ? 1 : 2, EACH = 128 / WGMMAS;
    int group = warp / 4, lane = threadIdx.x % 32;
    int delay = p.steps >= 2 * Out::PARTS ? group : 0; // the two warpgroups store at different steps
    auto release = [&](int stage) {
        if (lane < p.cluster)
            barrier_arrive_in(shared.empty(stage), lane);
    };
    Cursor<Layout::STAGES> ring;
    float sums[WGMMAS][EACH];
    bool has_last = false;
    for (Tiles<WIDE> tile{p}; tile.more(); tile.next(), has_last = true) {
        Place<WIDE> place = {tile.row() + group * tile.ROWS / 2 + warp % 4 * 16, tile.col() / Out::NARROWING};
        if (Out::READS && !has_last && lane == 0)
            last.request_other(place, 0);
        __syncwarp();
        int last_stage = 0;
        for (int step = 0; step < p.steps; step++, ring.advance()) {
            barrier_wait(shared.full(ring.slot()), ring.parity());
            multiply_stage<Out>(sums, shared.stage(ring.slot()), group, step > 0);
            wgmma_wait<1>();
            if (step > 0)
                release(last_stage);
            last_stage = ring.slot();
#pragma unroll
            for (int part = 0; part < Out::PARTS; part++)
                if (has_last && step == part * p.steps / Out::PARTS + delay)
                    last.store(part, place, true);
#pragma unroll
            for (int part = 0; part < Out::PARTS; part++)
                if constexpr (Out::COPIES)
                    if (has_last && step == part * p.steps / Out::PARTS + (p.steps >= 2 * Out::PARTS) - delay)
                        last.copy(part);
        }
        wgmma_wait<0>();
        for (auto &each : sums)
            pin(each);
        release(last_stage);
        last.place = place;
        transform(reinterpret_cast<float(&)[128]>(sums));
#pragma unroll
        for (int i = 0; i < 128; i += 2)
            last.pairs[i / 2] = pack_bf16(sums[i / EACH][i % EACH], sums[i / EACH][i % EACH + 1]);
        if constexpr (Out::SCALES)
            last.scale();
        pin(last.pairs);
    }
#pragma unroll
    for (int part = 0; part < Out::PARTS; part++) {
        if constexpr (Out::COPIES)
            last.drain();
        last.store(part, last.place, false);
        if constexpr (Out::COPIES)
            last.copy(part);
    }
    if (lane == 0)
        stores_wait<0>();
}
