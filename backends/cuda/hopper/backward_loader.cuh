// The warp that takes jobs and fills the rings of q, k, v and dout.
#pragma once

#include "backends/cuda/hopper/backward_block.cuh"

namespace backward
{

// Waits until a slot is empty, then fills it with a tile.
template <int D, int UNIT = D, int SLOTS>
DEVICE void fill(bf16 (&tiles)[SLOTS][TILE * D], Barriers<SLOTS> &ring, Cursor<SLOTS> &at, const CUtensorMap &map,
                 int tile, int head, uint64_t policy)
{
    uint32_t full = shared_address(&ring.full[at.slot()]);
    barrier_wait(shared_address(&ring.empty[at.slot()]), at.parity() ^ 1);
    if (elect_one()) {
        barrier_expect(full, sizeof tiles[0]);
#pragma unroll
        for (int i = 0; i < D / PANEL_COLS; i++)
            asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                         " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(tiles[at.slot()]) + i * PANEL_BYTES),
                         "l"(&map), "r"(head * UNIT + i * PANEL_COLS), "r"(tile * TILE), "r"(full), "l"(policy)
                         : "memory");
    }
    at.advance();
}

// Takes the next job and hands it to the block's other warps.
template <class S> DEVICE Job take_job(const Problem &p, Cursor<JOB_SLOTS> &at)
{
    barrier_wait(AT(job_ring.empty[at.slot()]), at.parity() ^ 1);
    int index = warp_uniform(lane_index() == 0 ? atomicAdd(p.next_job, 1) : 0);
    Job job = job_at(p, index);
    if (S::DOCUMENTS && lane_index() == 0 && job.steps) {
        Span span = shared<S>().spans[at.slot()] = p.spans[job.tile / 2];
        job.steps = span.steps;
    }
    if (lane_index() == 0)
        shared<S>().jobs[at.slot()] = job;
    warp_arrive(AT(job_ring.full[at.slot()]));
    at.advance();
    return uniform_job(job);
}

// Brings into L2 what must wait for room in shared memory, and what the other warps will read with ordinary loads.
template <class S> DEVICE void prefetch_for(const Problem &p, const Job &job)
{
    if (!elect_one())
        return;
    int norms = p.heads + p.kv_heads;
#pragma unroll 1
    for (int tile = job.tile; tile < job.tile + 2; tile++) {
        prefetch_tile<S::D>(p.qkv_map, tile, job.kv_head * p.group);
        prefetch_tile<S::DV>(p.dout_map, tile, job.kv_head * p.group);
        prefetch_tile<S::D>(p.keys_map, tile, job.kv_head);
        prefetch_tile<S::DV, S::D>(p.qkv_map, tile, norms + job.kv_head * (S::DV / S::D));
    }
    if (p.layout.rstd)
        asm volatile(
            "cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(p.layout.rstd + (int64_t)job.tile * TILE * norms),
            "r"(2 * TILE * norms * 4));
}

template <class S> DEVICE void load_jobs(const Problem &p)
{
    Shared<S> &s = shared<S>();
    Cursor<JOB_SLOTS> job_at;
    Cursor<K_SLOTS> k_at;
    Cursor<2> v_at;
    Cursor<Q_SLOTS> q_at;
    Cursor<DOUT_SLOTS> dout_at;
    for (;;) {
        int job_slot = job_at.slot();
        Job job = take_job<S>(p, job_at);
        if (!job.steps)
            return;
        Span span = span_of<S>(job, job_slot);
        prefetch_for<S>(p, job);
        for (int member = 0; member < p.group; member++) {
            int head = job.kv_head * p.group + member;
#pragma unroll 1
            for (int step = 0; step < job.steps; step++) {
                int tile = job.tile + step, q_slot = q_at.slot();
                bool opens = member == 0 && step < 2, completes = completes_dq<S>(p, job, span, step);
                uint64_t policy = completes ? EVICT_FIRST : EVICT_NORMAL;
                fill<S::D>(s.q, s.q_ring, q_at, p.qkv_map, tile, head, policy);
                if (elect_one()) {
                    barrier_expect(AT(q_ring.full[q_slot]), sizeof(Stats<S>));
                    load_bytes(AT(stats[q_slot]), (Stats<S> *)p.stats + (head * p.tiles + tile), sizeof(Stats<S>),
                               AT(q_ring.full[q_slot]));
                    if (!completes) // the query warpgroup will not read this tile
                        barrier_arrive(AT(q_ring.empty[q_slot]), WARPS);
                }
                if (opens && step == 0)
                    fill<S::D>(s.k, s.k_ring, k_at, p.keys_map, tile, job.kv_head, EVICT_FIRST);
                fill<S::DV>(s.dout, s.dout_ring, dout_at, p.dout_map, tile, head, policy);
                if (opens && step == 1)
                    fill<S::D>(s.k, s.k_ring, k_at, p.keys_map, tile, job.kv_head, EVICT_FIRST);
                if (opens)
                    fill<S::DV, S::D>(s.v, s.v_ring, v_at, p.qkv_map, tile,
                                      p.heads + p.kv_heads + job.kv_head * (S::DV / S::D), EVICT_FIRST);
            }
        }
    }
}

} // namespace backward
