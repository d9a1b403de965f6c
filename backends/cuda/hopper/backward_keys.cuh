// The two warpgroups that each own 64 keys, and sum their dk and dv in registers. Their scores are transposed: a row
// is a key, and a column is a query.
#pragma once

#include "backends/cuda/hopper/backward_results.cuh"

namespace backward
{

template <class S> struct Keys {
    float dk[S::D / 2], dv[S::DV / 2];
    int half;
    Cursor<K_SLOTS> k_at;
    Cursor<2> v_at;
    Cursor<Q_SLOTS> q_at;
    Cursor<DOUT_SLOTS> dout_at;
    Cursor<DS_SLOTS> ds_at;
};

template <bool DOCUMENTS> DEVICE int window_of(const Problem &p, const QueryStats<DOCUMENTS> &stats, int query)
{
    if constexpr (DOCUMENTS)
        return stats.window[query];
    else
        return p.window;
}

// `distance` is from the tile of keys to the tile of queries, in tiles.
template <bool DOCUMENTS>
DEVICE void to_probabilities(float (&scores)[32], const Problem &p, const QueryStats<DOCUMENTS> &stats, int distance)
{
    if (distance == 0 || distance * TILE + TILE - 1 > window_of(p, stats, TILE - 1)) {
        int first = distance * TILE + threadIdx.x % 4 * 2 - fragment_row();
#pragma unroll
        for (int i = 0; i < 32; i++)
            if ((unsigned)(first + i / 4 * 8 + i % 2 - i / 2 % 2 * 8) >
                (unsigned)window_of(p, stats, i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2))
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
                               const QueryStats<false> &stats)
{
#pragma unroll
    for (int i = 0; i < 16; i++) {
        float2 delta = ((const float2 *)stats.delta)[i / 2 * 4 + threadIdx.x % 4];
        uint32_t excess = pack_bf16(dp[2 * i] - delta.x, dp[2 * i + 1] - delta.y);
        asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(ds[i]) : "r"(probabilities[i]), "r"(excess));
    }
}

// Adds a step, whose dout has come, to dv, and leaves its ds both in registers and with the query warpgroup.
template <class S> DEVICE void value_phase(Keys<S> &w, uint32_t (&ds)[16], uint32_t (&probabilities)[16])
{
    float dp[32];
    pin(probabilities);
    wgmma_fence();
    start_dots<S::DV>(dp, AT(v[w.half]), AT(dout[w.dout_at.slot()]));
    start_weighted_sum(w.dv, probabilities, AT(dout[w.dout_at.slot()]));
    wgmma_wait<1>();
    pin(dp);
    to_score_gradients(ds, probabilities, dp, shared<S>().stats[w.q_at.slot()]);
    pin(ds);
    wgmma_wait<0>();
    warp_arrive(AT(dout_ring.empty[w.dout_at.slot()]));
    w.dout_at.advance();

    barrier_wait(AT(ds_ring[w.half].empty[w.ds_at.slot()]), w.ds_at.parity() ^ 1);
    to_shared(AT(ds[w.half][w.ds_at.slot()]), ds);
    fence_shared_for_async();
    warp_arrive(AT(ds_ring[w.half].full[w.ds_at.slot()]));
    w.ds_at.advance();
}

// Goes through one head's tiles of queries, from the keys' own to `last` tiles after it. Each run of arithmetic has a
// matmul in flight beside it: ds has dv's, and the next step's exponentials have dk's.
template <class S> DEVICE void sweep(const Problem &p, Keys<S> &w, int last)
{
    uint32_t probabilities[16], ds[16];
    {
        float scores[32];
        barrier_wait(AT(k_ring.full[w.k_at.slot()]), w.k_at.parity());
        barrier_wait(AT(q_ring.full[w.q_at.slot()]), w.q_at.parity());
        wgmma_fence();
        start_dots<S::D>(scores, AT(k[w.k_at.slot()]), AT(q[w.q_at.slot()]));
        wgmma_wait<0>();
        pin(scores);
        to_probabilities(scores, p, shared<S>().stats[w.q_at.slot()], 0);
        to_pairs(probabilities, scores);
        barrier_wait(AT(v_ring.full[w.half]), w.v_at.parity());
        barrier_wait(AT(dout_ring.full[w.dout_at.slot()]), w.dout_at.parity());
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
        start_dots<S::D>(scores, AT(k[w.k_at.slot()]), AT(q[w.q_at.slot()]));
        start_weighted_sum(w.dk, ds, AT(q[q_slot]));
        wgmma_wait<1>();
        pin(scores);
        to_probabilities(scores, p, shared<S>().stats[w.q_at.slot()], distance);
        pin(scores);
        // With no loop in between, ptxas would move the next wait to before the exponentials.
        barrier_wait(AT(dout_ring.full[w.dout_at.slot()]), w.dout_at.parity());
        wgmma_wait<0>();
        warp_arrive(AT(q_ring.empty[q_slot]));
        to_pairs(probabilities, scores);
    }
    wgmma_fence();
    start_weighted_sum(w.dk, ds, AT(q[w.q_at.slot()]));
    wgmma_wait<0>();
    warp_arrive(AT(q_ring.empty[w.q_at.slot()]));
    w.q_at.advance();
}

// Lets a step go by whose queries see none of this warpgroup's keys.
template <class S> DEVICE void skip_step(Keys<S> &w)
{
    barrier_wait(AT(q_ring.full[w.q_at.slot()]), w.q_at.parity());
    warp_arrive(AT(q_ring.empty[w.q_at.slot()]));
    w.q_at.advance();
    barrier_wait(AT(dout_ring.full[w.dout_at.slot()]), w.dout_at.parity());
    warp_arrive(AT(dout_ring.empty[w.dout_at.slot()]));
    w.dout_at.advance();
}

template <class S> DEVICE void sum_gradients(const Problem &p, Keys<S> &w, int steps, int job_slot)
{
#pragma unroll
    for (int i = 0; i < S::DV / 2; i++)
        w.dk[i % (S::D / 2)] = w.dv[i] = 0;
    pin(w.dk);
    pin(w.dv);
#pragma unroll 1
    for (int members = p.group; members > 0; members--) {
        if (w.half == 1)
            skip_step(w);
        if (S::DOCUMENTS) {
            const Span &span = shared<S>().spans[job_slot];
            sweep(p, w, w.half ? steps - 2 : warp_uniform(span.reach));
            for (int left = w.half ? 0 : warp_uniform(span.steps - 1 - span.reach); left > 0; left--)
                skip_step(w);
        } else {
            sweep(p, w, min(p.reach, steps - 1 - w.half));
            if (w.half == 0 && steps == p.reach + 2)
                skip_step(w);
        }
    }
}

// A warp starts copying its rows of a gradient to memory, by way of a tile that nothing reads any more.
template <int COUNT>
DEVICE void send_through(const CUtensorMap &map, bool narrow, uint32_t buffer, const float (&x)[COUNT], int tile,
                         int column)
{
    if (narrow) {
#pragma unroll
        for (int k = 0; k < COUNT / 8; k++)
            put_bytes<2 * COUNT>(buffer, x + 8 * k, k);
    } else {
#pragma unroll
        for (int k = 0; k < COUNT / 8; k++)
            put_pairs(buffer, x + 8 * k, k);
    }
    fence_shared_for_async();
    __syncwarp();
    int warp = warp_uniform(threadIdx.x / 32 % WARPS);
    if (elect_one())
        send_rows<2 * COUNT>(map, narrow, buffer, tile, column, warp);
}

// Frees that tile, once the copy has read it.
DEVICE void free_when_sent(uint32_t empty)
{
    if (elect_one()) {
        stores_wait_read<0>();
        barrier_arrive(empty);
    }
    __syncwarp();
}

template <class S> DEVICE Cursor<DS_SLOTS> last_ds(const Keys<S> &w)
{
    return {(w.ds_at.count - 1) % (2 * DS_SLOTS)};
}

template <int COUNT> DEVICE void scale_by(float (&x)[COUNT], float factor)
{
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        x[i] *= factor;
}

template <class S> DEVICE void send_values(const Problem &p, Keys<S> &w, const Job &job)
{
    pin(w.dv);
    if (p.unit)
        scale_by(w.dv, shared<S>().inverse_unit);
    barrier_wait(AT(ds_ring[w.half].full[last_ds(w).slot()]), last_ds(w).parity()); // all four warps have done with v
    send_through(p.dqkv_map, p.unit, AT(v[w.half]), w.dv, job.tile + w.half,
                 (p.heads + p.kv_heads) * S::D + job.kv_head * S::DV);
}

// Takes dk back through the norm and the rope, and frees v on the way.
template <class S> DEVICE void finish_keys(const Problem &p, Keys<S> &w, const Job &job, float2 rstd)
{
    uint32_t dk[S::D / 4], keys = AT(k[w.k_at.slot()]);
    float dot[2] = {};
#pragma unroll
    for (int k = 0; k < S::D / 16; k++)
        pack_and_dot(dk, dot, w.dk + 8 * k, keys, k);
    if (p.layout.rstd) {
        uint2 terms = norm_terms<S::D>(dot);
#pragma unroll
        for (int k = 0; k < S::D / 16; k++)
            norm_backward(dk, terms, keys, k);
    }
    pin(dk);
    free_when_sent(AT(v_ring.empty[w.half]));
    float2 factors = last_factors<S>(p, rstd);
#pragma unroll
    for (int k = 0; k < S::D / 32; k++)
        unrotate<S>(w.dk + 8 * k, w.dk + 8 * k + S::D / 4, dk, k, job.position + w.half, factors);
}

template <class S> DEVICE void send_keys(const Problem &p, Keys<S> &w, const Job &job, float2 rstd)
{
    uint32_t keys = AT(k[w.k_at.slot()]);
    pin(w.dk);
    if (p.keys_apart) {
        scale_by(w.dk, p.scale);
        pin(w.dk);
        free_when_sent(AT(v_ring.empty[w.half]));
    } else {
        finish_keys(p, w, job, rstd);
    }
    pin(w.dk);
    barrier_wait(AT(ds_ring[w.half].empty[last_ds(w).slot()]), last_ds(w).parity()); // the queries have done with k
    send_through(p.keys_apart ? p.dkeys_map : p.dqkv_map, p.unit && !p.keys_apart, keys, w.dk, job.tile + w.half,
                 ((p.keys_apart ? 0 : p.heads) + job.kv_head) * S::D);
}

template <class S> DEVICE void run_keys(const Problem &p, int half)
{
    Keys<S> w;
    w.half = half;
    w.k_at.count = half;
    for (Cursor<JOB_SLOTS> at; int steps = await_job<S>(at).steps;) {
        sum_gradients(p, w, steps, at.slot());
        Job job = uniform_job(shared<S>().jobs[at.slot()]);
        leave_job<S>(at);
        float2 rstd = load_rstd(p, job.tile + half, p.heads + job.kv_head);
        send_values(p, w, job);
        send_keys(p, w, job, rstd);
        free_when_sent(AT(k_ring.empty[w.k_at.slot()]));
        w.k_at.advance();
        w.k_at.advance();
        w.v_at.count ^= 2;
    }
}

} // namespace backward
