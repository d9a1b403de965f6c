// The matmul for sm_80 and later with a generated epilogue, in tiles of 128 x 128.
//
// A warp's parts lie one below another. A part's inputs land in shared memory while the part before is worked on, and
// its outputs leave from the same place.
#pragma once

#include "backends/cuda/mma/panels.cuh"

union TensorMap {
    ByteMatrix matrix;
    char bytes[128];
};
#include "backends/cuda/formula/fused_params.h"
#include "backends/cuda/formula/fused_tile.cuh"

template <class E> struct FusedOutgoing : FusedTile<E, mma::Place<1>> {
    using Tiling = mma::Tiling<E::WARPS, 64, E::STAGES>;
    static constexpr int ACROSS = E::HALVES * E::SPAN, PARTS = 4 / ACROSS;
    static_assert(Tiling::BYTES == E::SHARED_BYTES && E::WARPS * E::PANELS * mma::PANEL_BYTES <= Tiling::BYTES);
    const FusedParams &p;

    DEVICE float inverse_unit() const
    {
        return __fdividef(1, *p.narrowed_unit);
    }
    DEVICE uint32_t panel(int part, int index) const
    {
        index += this->warp * E::PANELS + part % E::SETS * (E::PANELS / E::SETS);
        return mma::dynamic_shared_start() + index * mma::PANEL_BYTES;
    }
    DEVICE mma::Block address(int part, int array, int block) const
    {
        return {panel(part, array * E::SPAN + block / 4), block % 4};
    }
    DEVICE int first_col(int index) const
    {
        return this->place.first_col + index % E::SPAN * PANEL_COLS;
    }

    DEVICE void foresee() const
    {
        UNROLLED(i, E::INPUTS * E::SPAN)
        UNROLLED(half, PARTS / 2)
        mma::foresee_rows(p.inputs[i / E::SPAN].matrix, this->place.first_row + 32 * half, first_col(i));
    }

    DEVICE void request(int part, int row) const
    {
        UNROLLED(i, E::INPUTS * E::SPAN)
        if (part < PARTS)
            mma::request_panel(panel(part, i), p.inputs[i / E::SPAN].matrix, row, first_col(i));
        mma::copies_commit();
    }

    DEVICE void store(E &epilogue)
    {
        int &row = this->place.first_row;
        request(0, row);
        UNROLLED(part, PARTS)
        {
            request(part + 1, row + 16);
            mma::copies_wait<1>();
            __syncwarp();
            epilogue.apply(p.formula, *this, part);
            __syncwarp();
            UNROLLED(i, E::OUTPUTS * E::SPAN)
            mma::send_panel(panel(part, i), p.outputs[i / E::SPAN].matrix, row, first_col(i));
            __syncwarp();
            row += 16;
        }
    }
};

template <class E> DEVICE void fused_matmul(const FusedParams &p)
{
    using Out = FusedOutgoing<E>;
    E epilogue = {};
    epilogue.start(p.formula);
    Out out = {{int(threadIdx.x / 32), int(threadIdx.x % 32)}, p};
    for (int tile = blockIdx.x; tile < p.grid.tiles; tile += gridDim.x) {
        mma::Corner corner = {tile / p.grid.tiles_across * Out::Tiling::ROWS,
                              tile % p.grid.tiles_across * mma::TILE_COLS / E::HALVES,
                              E::HALVES == 2 ? E::WIDTH - PANEL_COLS : 0};
        auto own = mma::place_of_warp<Out::ACROSS>();
        out.place = {corner.row + own.first_row, corner.col + own.first_col};
        mma::multiply_tile<typename Out::Tiling, mma::Operands(E::A_FORMAT), E::B_TRANSPOSED ? K_MAJOR : MN_MAJOR,
                           Out::ACROSS, false>(out.pairs, p.a.matrix, p.b.matrix, corner, [&] { out.foresee(); });
        if (E::A_FORMAT)
            out.scale_by(*p.a_unit * *p.b_unit);
        out.store(epilogue);
        __syncthreads();
    }
    epilogue.finish(p.formula, out.warp);
}
