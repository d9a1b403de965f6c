// The frame of the matmul kernels: one thread fills a ring of stages, which two warpgroups of each block in the
// cluster empty.
#pragma once

#include "backends/cuda/hopper/cluster.cuh"
#include "backends/cuda/hopper/ring.cuh"

constexpr int STAGES = 4, STAGE_BYTES = (128 + 256) * PANEL_ROW_BYTES, CONSUMER_WARPS = 8, THREADS = 3 * WARPGROUP;

// Shared memory: the stages, OWN_BYTES that the kernel uses as it likes, and the stages' barriers.
template <int OWN_BYTES, int STAGE_COUNT = STAGES, int EACH_BYTES = STAGE_BYTES> struct Pipeline {
    static constexpr int STAGES = STAGE_COUNT;
    static constexpr int BYTES = STAGES * (EACH_BYTES + 16) + OWN_BYTES + 1024;
    static_assert(BYTES <= MAX_SHARED_BYTES && OWN_BYTES % 8 == 0);

    uint32_t base;
    DEVICE Pipeline()
    {
        extern __shared__ __align__(1024) uint8_t dynamic_shared[];
        base = (shared_address(dynamic_shared) + 1023) & ~1023U;
    }
    DEVICE uint32_t stage(int s) const
    {
        return base + s * EACH_BYTES;
    }
    DEVICE uint32_t own(int offset) const
    {
        return stage(STAGES) + offset;
    }
    DEVICE uint32_t full(int s) const
    {
        return own(OWN_BYTES) + 8 * s;
    }
    DEVICE uint32_t empty(int s) const
    {
        return full(STAGES + s);
    }

    // Every thread calls it. Thread 0 may have set up barriers of the kernel's own beforehand.
    template <class Producer, class Consumer> DEVICE void run(int cluster, Producer produce, Consumer consume) const
    {
        int warp = warp_uniform(threadIdx.x / 32);
        if (threadIdx.x == 0) {
            for (int s = 0; s < STAGES; s++) {
                barrier_init(full(s), 1);
                barrier_init(empty(s), CONSUMER_WARPS * cluster);
            }
            fence_shared_for_async();
        }
        __syncwarp();
        cluster_sync();
        if (warp >= CONSUMER_WARPS) {
            registers_shrink<24>();
            if (threadIdx.x == 32 * CONSUMER_WARPS)
                produce();
        } else {
            registers_grow<240>();
            consume(warp);
        }
        // A block stays until its partner has stopped signalling it.
        __syncwarp();
        cluster_sync();
    }
};
