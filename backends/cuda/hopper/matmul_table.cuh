// Adds the gated rows of MatmulArgs.lookup to the values of a qkv matmul, as they leave. A warp gathers a panel's rows
// into the place that it will leave from, one panel ahead; and reads their ids two ahead.
#pragma once

#include "backends/cuda/hopper/matmul_epilogues.cuh"

template <class Base> struct WithTable : Base {
    static constexpr bool LOOKS_UP = true;
};

struct ValueTable {
    const int32_t *ids;
    const float *gates;
    const uint16_t *rows;
    unsigned tokens, first_col, width, heads, head_bits;
};

inline ValueTable value_table_of(const MatmulArgs &args)
{
    const LookupArgs *a = args.lookup;
    if (!a)
        return {};
    return {a->ids,
            a->gates,
            static_cast<const uint16_t *>(a->table),
            unsigned(args.m),
            unsigned(args.n - a->width),
            unsigned(a->width),
            unsigned(a->groups),
            args.heads.head_dim == 128 ? 7U : 6U};
}

// Two neighbouring lanes serve a row of the panel.
template <bool WIDE> struct Gatherer {
    int id = -1;    // for the panel after the one that is on its way; negative before the first tile
    float gate = 0; // for the one on its way

    static DEVICE bool holds_values(const ValueTable &table, Place<WIDE> place, int panel)
    {
        return place.col(panel) - table.first_col < table.width;
    }

    static DEVICE unsigned token_of(const ValueTable &table, Place<WIDE> place, int panel)
    {
        return min(place.row(panel) + threadIdx.x % 32 / 2, table.tokens - 1);
    }

    DEVICE void request(const ValueTable &table, Place<WIDE> place, int panel, uint32_t to)
    {
        if (!holds_values(table, place, panel))
            return;
        unsigned lane = threadIdx.x % 32, col = place.col(panel) - table.first_col;
        const uint16_t *from = table.rows + uint64_t{unsigned(id)} * table.width + (col + 8 * (lane % 2));
        if (lane == 0)
            stores_wait_read<0>();
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 4; i++)
            asm volatile(
                "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + panel_offset(lane / 2, 2 * i + lane % 2)),
                "l"(from + 16 * i)
                : "memory");
        gate = __ldg(table.gates + (token_of(table, place, panel) * table.heads + (col >> table.head_bits)));
    }

    // Waits for this panel's rows, and asks for the next's. Gives the gates of the thread's two rows.
    template <class Out>
    DEVICE float2 advance(const ValueTable &table, Place<WIDE> place, int panel, Place<WIDE> next, bool has_next,
                          Out out)
    {
        if (panel == 0 && id < 0) {
            id = __ldg(table.ids + token_of(table, place, 0));
            request(table, place, 0, out(0));
            id = __ldg(table.ids + token_of(table, place, 1));
        }
        asm volatile("cp.async.wait_all;" ::: "memory");
        int lane = threadIdx.x % 32 / 4 * 2;
        float2 gates = {__shfl_sync(~0U, gate, lane), __shfl_sync(~0U, gate, lane + 16)};
        if (panel < 3 || has_next)
            request(table, panel < 3 ? place : next, (panel + 1) % 4, out(panel + 1));
        id = __ldg(table.ids + token_of(table, panel < 2 ? place : next, (panel + 2) % 4));
        return gates;
    }
};
