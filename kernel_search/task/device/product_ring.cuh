// The inner loop of a bf16 product on Hopper. One thread streams steps of 64 of k into a ring of stages, and each
// warpgroup multiplies 64 of the tile's rows. A PAIRED block shares each read of b with its neighbour in x, which takes
// other rows.
#pragma once

#include "backends/cuda/hopper/cluster.cuh"

// It takes 2048 bytes of dynamic shared memory beside the stages. The maps have a swizzle of 128 and boxes of 64 x 64,
// but ROWS x 64 for an a that is not transposed.
template <int ROWS, int COLS, int DEPTH, bool PAIRED, bool A_TURNED, bool B_TURNED> struct ProductRing {
    static constexpr int WARPS = ROWS / 16, BLOCKS = PAIRED ? 2 : 1, BOX_BYTES = 64 * PANEL_ROW_BYTES;
    static constexpr int A_BYTES = ROWS * PANEL_ROW_BYTES, STAGE_BYTES = A_BYTES + COLS * PANEL_ROW_BYTES;
    static constexpr int BYTES = DEPTH * STAGE_BYTES;
    uint32_t base;     // of the stages, with the barriers below it
    unsigned turn = 0; // the steps that this thread has loaded, or multiplied

    // Every thread of the cluster calls it.
    DEVICE ProductRing()
    {
        extern __shared__ char memory[];
        base = (shared_address(memory) + 2047) & ~1023U;
        if (threadIdx.x == 0) {
            for (int stage = 0; stage < DEPTH; stage++) {
                barrier_init(full(stage), 1);
                barrier_init(empty(stage), WARPS * BLOCKS);
            }
            fence_shared_for_async();
        }
        meet();
    }

    // Call it before leaving, too: a block must stay until its neighbour has stopped signalling it.
    DEVICE void meet() const
    {
        __syncwarp();
        if (PAIRED)
            cluster_sync();
        else
            __syncthreads();
    }

    DEVICE void load(const CUtensorMap *a, const CUtensorMap *b, int row, int col, int k)
    {
        uint32_t to = stage(turn), landed = full(turn);
        barrier_wait(empty(turn), turn / DEPTH % 2 ^ 1);
        barrier_expect(landed, STAGE_BYTES);
        if (!A_TURNED)
            load_panel(to, a, row, k, landed);
        for (int panel = 0; A_TURNED && panel < ROWS / 64; panel++)
            load_panel(to + panel * BOX_BYTES, a, k, row + 64 * panel, landed);
        for (int panel = blockIdx.x % BLOCKS; panel < COLS / 64; panel += BLOCKS) {
            int n = col + 64 * panel, b_row = B_TURNED ? n : k, b_col = B_TURNED ? k : n;
            if (PAIRED)
                load_panel_for_pair(to + A_BYTES + panel * BOX_BYTES, b, b_row, b_col, landed);
            else
                load_panel(to + A_BYTES + panel * BOX_BYTES, b, b_row, b_col, landed);
        }
        turn++;
    }

    // Sets the sums of warpgroup `group` to the product of the next `steps`, of which there is at least one.
    DEVICE void multiply(float (&sums)[COLS / 2], int steps, int group)
    {
        constexpr Major A = A_TURNED ? MN_MAJOR : K_MAJOR, B = B_TURNED ? K_MAJOR : MN_MAJOR;
        for (int step = 0; step < steps; step++, turn++) {
            barrier_wait(full(turn), turn / DEPTH % 2);
            uint64_t a = panel_descriptor(stage(turn) + group * BOX_BYTES, A_TURNED ? BOX_BYTES : 16);
            uint64_t b = panel_descriptor(stage(turn) + A_BYTES, B_TURNED ? 16 : BOX_BYTES);
            wgmma_fence();
#pragma unroll
            for (int k = 0; k < 4; k++)
                wgmma<A, B>(sums, descriptor_plus(a, k * (A_TURNED ? 16 * PANEL_ROW_BYTES : 32)),
                            descriptor_plus(b, k * (B_TURNED ? 32 : 16 * PANEL_ROW_BYTES)), step || k);
            wgmma_commit();
            wgmma_wait<1>();
            if (step > 0)
                release(turn - 1);
        }
        wgmma_wait<0>();
        pin(sums);
        release(turn - 1);
    }

  private:
    DEVICE uint32_t stage(unsigned at) const
    {
        return base + at % DEPTH * STAGE_BYTES;
    }
    DEVICE uint32_t full(unsigned at) const
    {
        return base - 1024 + 16 * (at % DEPTH);
    }
    DEVICE uint32_t empty(unsigned at) const
    {
        return full(at) + 8;
    }
    DEVICE void release(unsigned at) const
    {
        int lane = threadIdx.x % 32;
        if (PAIRED && lane < 2)
            barrier_arrive_in(empty(at), lane);
        if (!PAIRED && lane == 0)
            barrier_arrive(empty(at));
    }
};
