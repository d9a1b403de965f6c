// Blocks of one cluster working together: sm_90a wrappers beside those of ptx.cuh.
#pragma once

#include "backends/cuda/hopper/ptx.cuh"

// Every thread of every block in the cluster calls it.
DEVICE void cluster_sync()
{
    asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
}

// The same place in the shared memory of block `rank` of the cluster.
DEVICE uint32_t address_in(uint32_t address, int rank)
{
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

// Arrives at the barrier with this address in block `rank` of the cluster.
DEVICE void barrier_arrive_in(uint32_t barrier, int rank)
{
    asm volatile("{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;\n"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(barrier),
                 "r"(rank)
                 : "memory");
}

// The same, for a block that will read what this warp has written to shared memory, after barrier_wait_for_cluster.
// Later toolkits can fence shared memory alone, which waits for no store to global memory.
DEVICE void barrier_release_in(uint32_t barrier, int rank)
{
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
#else
    asm volatile("fence.acq_rel.cluster;" ::: "memory");
#endif
    asm volatile("mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [%0];" ::"r"(address_in(barrier, rank))
                 : "memory");
}

DEVICE void barrier_wait_for_cluster(uint32_t barrier, int parity)
{
    asm volatile("{.reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again;}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

DEVICE uint4 load_from_cluster(uint32_t address)
{
    uint4 x;
    asm volatile("ld.shared::cluster.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                 : "r"(address)
                 : "memory");
    return x;
}

// One read that lands at the same address, and signals the same barrier, in each block that has a bit in `blocks`.
DEVICE void load_panel_for(uint16_t blocks, uint32_t to, const CUtensorMap *map, int row, int col, uint32_t barrier)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
                 "l"(map), "r"(col), "r"(row), "r"(barrier), "h"(blocks)
                 : "memory");
}

DEVICE void load_panel_for_pair(uint32_t to, const CUtensorMap *map, int row, int col, uint32_t barrier)
{
    load_panel_for(3, to, map, row, col, barrier);
}

DEVICE void prefetch_bytes(const void *from, int bytes)
{
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}
