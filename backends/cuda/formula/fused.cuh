// The Hopper matmul with a generated epilogue, in tiles of 128 x 256 or 256 x 128.
//
// A warp sends its share of a tile out in parts of SPAN panels. A part's inputs land in shared memory while the part
// before is worked on, and its outputs leave from the same place.
#pragma once

#include "backends/cuda/hopper/fp8.cuh"
#include "backends/cuda/hopper/matmul_loop.cuh"

using TensorMap = CUtensorMap;
#include "backends/cuda/formula/fused_params.h"
#include "backends/cuda/formula/fused_tile.cuh"

template <class E> struct FusedShared : Pipeline<CONSUMER_WARPS *(E::PANELS *OUT_PANEL_BYTES + 8) + 8, E::STAGES> {
    static_assert(FusedShared::BYTES == E::SHARED_BYTES && THREADS == E::THREADS && CONSUMER_WARPS == E::WARPS);

    DEVICE uint32_t panel(int warp, int part, int array, int panel) const
    {
        int index = part % E::SETS * (E::PANELS / E::SETS) + array * E::SPAN + panel;
        return this->own((warp * E::PANELS + index) * OUT_PANEL_BYTES);
    }
    DEVICE uint32_t inputs_full(int warp) const
    {
        return this->own(CONSUMER_WARPS * E::PANELS * OUT_PANEL_BYTES + 8 * warp);
    }
    // The sums' unit, and the inverse of that of the outputs in FP8.
    DEVICE volatile float *factors() const
    {
        return static_cast<float *>(__cvta_shared_to_generic(inputs_full(CONSUMER_WARPS)));
    }
};

template <class E, bool WIDE> struct FusedOutgoing : FusedTile<E, Place<WIDE>> {
    using Tile = FusedTile<E, Place<WIDE>>;
    using Tile::PARTS, Tile::warp, Tile::lane, Tile::place, Tile::result;
    static constexpr int NARROWING = E::HALVES;
    static constexpr bool READS = E::INPUTS > 0, COPIES = E::COPIES, SCALES = E::A_FORMAT != FP8_NONE;
    static constexpr Major B_MAJOR = E::B_TRANSPOSED ? K_MAJOR : MN_MAJOR;
    const FusedParams &p;
    FusedShared<E> shared;
    E epilogue;

    static DEVICE void multiply(float (&sums)[WIDE ? 128 : 64], uint64_t a, uint64_t b, bool accumulate)
    {
        if constexpr (SCALES)
            wgmma_fp8<Fp8Format(E::A_FORMAT)>(sums, a, b, accumulate);
        else
            wgmma<K_MAJOR, B_MAJOR>(sums, a, b, accumulate);
    }

    DEVICE void scale()
    {
        this->scale_by(shared.factors()[0]);
    }
    DEVICE float inverse_unit() const
    {
        return shared.factors()[1];
    }

    DEVICE uint32_t address(int part, int array, int block) const
    {
        return shared.panel(warp, part, array, block / 4) + panel_offset(lane % 16, 2 * (block % 4) + lane / 16);
    }

    DEVICE void request_other(Place<WIDE> of, int part) const
    {
        barrier_expect(shared.inputs_full(warp), E::INPUTS * E::SPAN * OUT_PANEL_BYTES);
        UNROLLED(i, E::INPUTS * E::SPAN)
        load_panel(shared.panel(warp, part, i / E::SPAN, i % E::SPAN), &p.inputs[i / E::SPAN], of.row(part * E::SPAN),
                   of.col(part * E::SPAN + i % E::SPAN), shared.inputs_full(warp));
    }

    DEVICE void drain() const
    {
        if (lane == 0)
            stores_wait_read<0>();
    }

    // The matmul's own result has the panels and the maps after the outputs'. Copies and stores take turns, so one
    // of them may still be on its way when the other starts.
    DEVICE void copy(int part)
    {
        if (lane == 0)
            stores_wait_read<1>();
        __syncwarp();
        UNROLLED(half, E::HALVES)
        UNROLLED(block, 4) store_matrices(address(part, E::OUTPUTS + half, block), &result(part, half, block, 0));
        fence_shared_for_async();
        __syncwarp();
        if (lane == 0) {
            UNROLLED(half, E::HALVES)
            store_panel(&p.outputs[E::OUTPUTS + half], place.row(part), place.col(part),
                        shared.panel(warp, part, E::OUTPUTS + half, 0));
            stores_commit();
        }
        __syncwarp();
    }

    // `next` is the tile that follows, if has_next.
    DEVICE void store(int part, Place<WIDE> next, bool has_next)
    {
        if (READS) {
            barrier_wait(shared.inputs_full(warp), part % 2);
            __syncwarp();
            if (lane == 0) {
                stores_wait_read<0>();
                if (part < PARTS - 1 || has_next)
                    request_other(part < PARTS - 1 ? place : next, (part + 1) % PARTS);
            }
        } else if (lane == 0) {
            stores_wait_read<(E::SETS > 1 || COPIES)>();
        }
        __syncwarp();
        if (E::WIDTH % (E::TILE_COLS / E::HALVES) == 0 || place.col(part * E::SPAN) < E::WIDTH)
            epilogue.apply(p.formula, *this, part);
        fence_shared_for_async();
        __syncwarp();
        if (lane == 0) {
            UNROLLED(i, E::OUTPUTS * E::SPAN)
            store_panel(&p.outputs[i / E::SPAN], place.row(part * E::SPAN), place.col(part * E::SPAN + i % E::SPAN),
                        shared.panel(warp, part, i / E::SPAN, i % E::SPAN));
            stores_commit();
        }
        __syncwarp();
    }
};

template <class E> DEVICE void fused_matmul(const FusedParams &p)
{
    constexpr bool WIDE = E::TILE_COLS == 256;
    const FusedShared<E> shared;
    for (int warp = 0; threadIdx.x == 0 && warp < CONSUMER_WARPS; warp++)
        barrier_init(shared.inputs_full(warp), 1);
    if (E::A_FORMAT && threadIdx.x == 0)
        shared.factors()[0] = *p.a_unit * *p.b_unit;
    if (E::NARROWED && threadIdx.x == 0)
        shared.factors()[1] = __fdividef(1, *p.narrowed_unit);
    auto load_b = [&](uint32_t to, int col, int panel, int k, uint32_t full) {
        int n = col / E::HALVES + panel / E::HALVES * PANEL_COLS + panel % E::HALVES * E::WIDTH;
        load_b_panel<FusedOutgoing<E, WIDE>::B_MAJOR>(to, &p.b, n, k, full, p.grid.cluster);
    };
    shared.run(
        p.grid.cluster, [&] { produce<WIDE>(p.grid, &p.a, shared, load_b); },
        [&](int warp) {
            FusedOutgoing<E, WIDE> last = {{warp, int(threadIdx.x % 32)}, p, shared};
            last.epilogue.start(p.formula);
            consume<WIDE>(p.grid, shared, warp, last);
            last.epilogue.finish(p.formula, warp);
        });
}
