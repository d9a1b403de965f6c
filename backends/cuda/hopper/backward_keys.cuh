// The two warpgroups that each own 64 keys, and sum their dk and dv in registers. Their scores are transposed: a row
// is a key, and a column is a query.
#pragma once

#include "backends/cuda/hopper/backward_stats.cuh"

namespace backward
{

template <int D> struct Keys {
    float dk[D / 2], dv[D / 2];
    int half;
    Cursor<K_SLOTS> k_at;
    Cursor<2> v_at;
    Cursor<Q_SLOTS> q_at;
    Cursor<DOUT_SLOTS> dout_at;
    Cursor<DS_SLOTS> ds_at;
};

// `distance` is from the tile of keys to the tile of queries, in tiles.
DEVICE void to_probabilities(float (&scores)[32], const Problem &p, const Stats &stats, int distance)
{
    if (distance == 0 || distance * TILE + TILE - 1 > p.window) {
        int first = distance * TILE + threadIdx.x % 4 * 2 - fragment_row();
#pragma unroll
        for (int i = 0; i < 32; i++)
            if ((unsigned)(first + i / 4 * 8 + i % 2 - i / 2 % 2 * 8) > (unsigned)p.window)
                scores[i] = -INFINITY;
    }
#pragma unroll
    for (int i = 0; i < 16; i++) {
        float2 lse = ((const float2 *)stats.lse)[i / 2 * 4 + threadIdx.x % 4];
        scores[2 * i] = fast_exp2(scores[2 * i] * p.scale_log2 - lse.x);
        scores[2 * i + 1] = fast_exp2(scores[2 * i + 1] * p.scale_log2 - lse.y);
    }
}

DEVICE void to_score_gradients(uint32_t (&ds)[16], const uint32_t (&probabilities)[16], const float (&dp)[32],
                               const Stats &stats)
{
#pragma unroll
    for (int i = 0; i < 16; i++) {
        float2 delta = ((const float2 *)stats.delta)[i / 2 * 4 + threadIdx.x % 4];
        float2 probability = unpack_bf16(probabilities[i]);
        ds[i] = pack_bf16(probability.x * (dp[2 * i] - delta.x), probability.y * (dp[2 * i + 1] - delta.y));
    }
}

// Adds a step to dv, and leaves its ds both in registers and with the query warpgroup.
template <int D> DEVICE void value_phase(Keys<D> &w, uint32_t (&ds)[16], uint32_t (&probabilities)[16])
{
    float dp[32];
    barrier_wait(AT(dout_ring.full[w.dout_at.slot()]), w.dout_at.parity());
    pin(probabilities);
    wgmma_fence();
    start_dots<D>(dp, AT(v[w.half]), AT(dout[w.dout_at.slot()]));
    start_weighted_sum(w.dv, probabilities, AT(dout[w.dout_at.slot()]));
    wgmma_wait<1>();
    pin(dp);
    to_score_gradients(ds, probabilities, dp, shared<D>().stats[w.q_at.slot()]);
    pin(ds);
    wgmma_wait<0>();
    warp_arrive(AT(dout_ring.empty[w.dout_at.slot()]));
    w.dout_at.advance();

    barrier_wait(AT(ds_ring[w.half].empty[w.ds_at.slot()]), w.ds_at.parity() ^ 1);
#pragma unroll
    for (int k = 0; k < TILE / 16; k++)
        store_matrices(fragment_address(AT(ds[w.half][w.ds_at.slot()]), k), ds + 4 * k);
    fence_shared_for_async();
    warp_arrive(AT(ds_ring[w.half].full[w.ds_at.slot()]));
    w.ds_at.advance();
}

// Goes through one head's tiles of queries, from the keys' own to `last` tiles after it. Each run of arithmetic has a
// matmul in flight beside it: ds has dv's, and the next step's exponentials have dk's.
template <int D> DEVICE void sweep(const Problem &p, Keys<D> &w, int last, bool frees_v)
{
    uint32_t probabilities[16], ds[16];
    {
        float scores[32];
        barrier_wait(AT(k_ring.full[w.k_at.slot()]), w.k_at.parity());
        barrier_wait(AT(q_ring.full[w.q_at.slot()]), w.q_at.parity());
        wgmma_fence();
        start_dots<D>(scores, AT(k[w.k_at.slot()]), AT(q[w.q_at.slot()]));
        wgmma_wait<0>();
        pin(scores);
        to_probabilities(scores, p, shared<D>().stats[w.q_at.slot()], 0);
        to_pairs(probabilities, scores);
        barrier_wait(AT(v_ring.full[w.half]), w.v_at.parity());
    }
#pragma unroll 1
    for (int distance = 1;; distance++) {
        value_phase(w, ds, probabilities);
        if (distance > last)
            break;
        float scores[32];
        int q_slot = w.q_at.slot();
        w.q_at.advance();
        barrier_wait(AT(q_ring.full[w.q_at.slot()]), w.q_at.parity());
        wgmma_fence();
        start_dots<D>(scores, AT(k[w.k_at.slot()]), AT(q[w.q_at.slot()]));
        start_weighted_sum(w.dk, ds, AT(q[q_slot]));
        wgmma_wait<1>();
        pin(scores);
        to_probabilities(scores, p, shared<D>().stats[w.q_at.slot()], distance);
        pin(scores);
        wgmma_wait<0>();
        warp_arrive(AT(q_ring.empty[q_slot]));
        to_pairs(probabilities, scores);
    }
    if (frees_v)
        warp_arrive(AT(v_ring.empty[w.half]));
    wgmma_fence();
    start_weighted_sum(w.dk, ds, AT(q[w.q_at.slot()]));
    wgmma_wait<0>();
    warp_arrive(AT(q_ring.empty[w.q_at.slot()]));
    w.q_at.advance();
}

// Lets a step go by whose queries see none of this warpgroup's keys.
template <int D> DEVICE void skip_step(Keys<D> &w)
{
    barrier_wait(AT(q_ring.full[w.q_at.slot()]), w.q_at.parity());
    warp_arrive(AT(q_ring.empty[w.q_at.slot()]));
    w.q_at.advance();
    barrier_wait(AT(dout_ring.full[w.dout_at.slot()]), w.dout_at.parity());
    warp_arrive(AT(dout_ring.empty[w.dout_at.slot()]));
    w.dout_at.advance();
}

template <int D> DEVICE void store_keys(const Problem &p, Keys<D> &w, const Job &job)
{
    int tile = job.tile + w.half, head = p.heads + job.kv_head;
    uint32_t dk[D / 4];
    pin(w.dk);
    pin(w.dv);
    float dot[2] = {};
#pragma unroll
    for (int k = 0; k < D / 16; k++)
        pack_and_dot(dk, dot, w.dk + 8 * k, AT(k[w.k_at.slot()]), k);
    if (p.rstd)
        norm_backward<D>(dk, dot, AT(k[w.k_at.slot()]));
    pin(dk);
    warp_arrive(AT(k_ring.empty[w.k_at.slot()]));
    float rstd[] = {load_rstd(p, tile, head, 0), load_rstd(p, tile, head, 1)};
    Angles angles[D / 32];
#pragma unroll
    for (int i = 0; i < D / 32; i++)
        angles[i] = load_angles<D>(rope_row<D>(p, job.position + w.half), i);
#pragma unroll
    for (int h = 0; h < 2; h++)
        store_row(gradient_row<D>(p, tile, head + p.kv_heads, h), w.dv, h, 1.0F);
#pragma unroll
    for (int i = 0; i < D / 32; i++) {
        int h = i / (D / 64);
        uint32_t part[8];
        take_part<D>(part, dk, i);
        store_unrotated<D>(gradient_row<D>(p, tile, head, h) + i % (D / 64) * 32, part, angles[i], p.scale * rstd[h]);
    }
}

template <int D> DEVICE void run_keys(const Problem &p, int half)
{
    Keys<D> w;
    w.half = half;
    w.k_at.count = half;
    for (Cursor<JOB_SLOTS> at;; leave_job<D>(at)) {
        int steps = await_job<D>(at).steps;
        if (!steps)
            return;
        Job later = uniform_job(shared<D>().later_jobs[at.slot()]);
        if (later.steps)
            write_stats<D>(p, later, half);
        warp_arrive(AT(stats_written[at.slot()]));
#pragma unroll
        for (int i = 0; i < D / 2; i++)
            w.dk[i] = w.dv[i] = 0;
        pin(w.dk);
        pin(w.dv);
#pragma unroll 1
        for (int members = p.group; members > 0; members--) {
            if (half == 1)
                skip_step(w);
            sweep(p, w, min(p.reach, steps - 1 - half), members == 1);
            if (half == 0 && steps == p.reach + 2)
                skip_step(w);
        }
        store_keys(p, w, uniform_job(shared<D>().jobs[at.slot()]));
        w.k_at.advance();
        w.k_at.advance();
        w.v_at.count ^= 2;
    }
}

} // namespace backward
