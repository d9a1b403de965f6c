// The warpgroup that makes dq, a panel at a time for want of registers.
#pragma once

#include "backends/cuda/hopper/backward_results.cuh"

namespace backward
{

template <class S> struct Queries {
    Cursor<DS_SLOTS> ds_at[2];
    Cursor<Q_SLOTS> q_at;
    int k_slots[2] = {0, 1};
    Cursor<S::DQ_SLOTS> dq_at;
};

template <class S> DEVICE void start_half(float (&dq)[32], const Queries<S> &w, int half, int panel, bool accumulate)
{
    uint64_t ds = fresh_descriptor(AT(ds[half][w.ds_at[half].slot()]));
    uint64_t k = fresh_descriptor(AT(k[w.k_slots[half]]) + panel * PANEL_BYTES);
#pragma unroll
    for (int offset = 0; offset < PANEL_BYTES; offset += 16 * PANEL_ROW_BYTES)
        wgmma<MN_MAJOR, MN_MAJOR>(dq, descriptor_plus(ds, offset), descriptor_plus(k, offset), accumulate || offset);
}

template <class S, bool FIRST, bool SECOND> DEVICE void multiply(float (&dq)[32], const Queries<S> &w, int panel)
{
    wgmma_fence();
    if (FIRST)
        start_half<S>(dq, w, 0, panel, false);
    if (SECOND)
        start_half<S>(dq, w, 1, panel, FIRST);
    wgmma_commit();
    wgmma_wait<0>();
    pin(dq);
}

// One panel of dq = ds k, over those halves of the job's keys that the step's queries see.
template <class S> DEVICE void make_panel(float (&dq)[32], Queries<S> &w, const bool (&sees)[2], int panel)
{
#pragma unroll
    for (int half = 0; half < 2; half++)
        if (panel == 0 && sees[half])
            barrier_wait(AT(ds_ring[half].full[w.ds_at[half].slot()]), w.ds_at[half].parity());
    if (!sees[0])
        multiply<S, false, true>(dq, w, panel);
    else if (!sees[1])
        multiply<S, true, false>(dq, w, panel);
    else
        multiply<S, true, true>(dq, w, panel);
#pragma unroll
    for (int half = 0; half < 2; half++) {
        if (panel == S::D / PANEL_COLS - 1 && sees[half]) {
            warp_arrive(AT(ds_ring[half].empty[w.ds_at[half].slot()]));
            w.ds_at[half].advance();
        }
    }
    if (panel == 0)
        barrier_wait(AT(dq_ready[w.dq_at.slot()]), w.dq_at.parity());
}

// Where a thread keeps chunk c of its two rows as floats. As in a tile, a warp has 2 KB of every 8 to itself.
template <class S> DEVICE float4 &floats_at(int slot, int c)
{
    return (
        (float4 *)shared<S>().dq[slot])[(c / 4 * WARPS + threadIdx.x / 32 % WARPS) * 128 + c % 4 * 32 + lane_index()];
}

// Writes channels 16 k to 16 k + 15 of a term.
template <class S> DEVICE void put_term(const float *dq, int slot, int k)
{
    if constexpr (S::ROUNDS) {
        put_pairs(AT(dq[slot]), dq, k);
    } else {
        for (int c = 0; c < 2; c++)
            floats_at<S>(slot, 2 * k + c) = {dq[4 * c], dq[4 * c + 1], dq[4 * c + 2], dq[4 * c + 3]};
    }
}

// Adds the same channels of a sum.
template <class S> DEVICE void add_sum(float *dq, int slot, int k)
{
    float2 sums[4];
    if constexpr (S::ROUNDS) {
        uint32_t pairs[4];
        load_matrices(pairs, fragment_address(AT(dq[slot]), k));
        for (int i = 0; i < 4; i++)
            sums[i] = unpack_bf16(pairs[i]);
    } else {
        for (int c = 0; c < 2; c++) {
            float4 sum = floats_at<S>(slot, 2 * k + c);
            sums[2 * c] = {sum.x, sum.y};
            sums[2 * c + 1] = {sum.z, sum.w};
        }
    }
    for (int i = 0; i < 4; i++) {
        dq[2 * i] += sums[i].x;
        dq[2 * i + 1] += sums[i].y;
    }
}

// Leaves this job's term of dq in shared memory.
template <class S> DEVICE void hand_over_dq(Queries<S> &w, const bool (&sees)[2])
{
#pragma unroll
    for (int panel = 0; panel < S::D / PANEL_COLS; panel++) {
        float dq[32];
        make_panel<S>(dq, w, sees, panel);
#pragma unroll
        for (int k = 0; k < 4; k++)
            put_term<S>(dq + 8 * k, w.dq_at.slot(), 4 * panel + k);
    }
}

// For want of registers, the first of two panels of a whole dq waits in shared memory between its uses.
template <class S> DEVICE void park(const uint32_t (&dq)[S::D / 4], uint32_t buffer, int k)
{
    if (k < (S::D - PANEL_COLS) / 16)
        store_matrices(fragment_address(buffer, k), dq + 4 * k);
}

template <class S> DEVICE void unpark(uint32_t (&dq)[S::D / 4], uint32_t buffer, int k)
{
    if (k < (S::D - PANEL_COLS) / 16)
        load_matrices(dq + 4 * k, fragment_address(buffer, k));
}

// Adds this job's term of dq to the sum of the earlier ones, if there are any.
template <class S>
DEVICE void total_dq(uint32_t (&total)[S::D / 4], float (&dot)[2], Queries<S> &w, const bool (&sees)[2],
                     bool has_earlier)
{
#pragma unroll
    for (int panel = 0; panel < S::D / PANEL_COLS; panel++) {
        float dq[32];
        make_panel<S>(dq, w, sees, panel);
        if (has_earlier) {
#pragma unroll
            for (int k = 0; k < 4; k++)
                add_sum<S>(dq + 8 * k, w.dq_at.slot(), 4 * panel + k);
        }
        __syncwarp();
#pragma unroll
        for (int k = 0; k < 4; k++) {
            pack_and_dot(total, dot, dq + 8 * k, AT(q[w.q_at.slot()]), 4 * panel + k);
            park<S>(total, AT(dq[w.dq_at.slot()]), 4 * panel + k);
        }
    }
}

// Leaves the warp's share of the gain's gradient, and turns the dots into those that the norm's gradient needs.
DEVICE void gain_backward(const Problem &p, float (&dot)[2], float inverse, int tile, int head)
{
    float share = dot[0] + dot[1];
#pragma unroll
    for (int step = 16; step > 0; step /= 2)
        share += __shfl_xor_sync(~0U, share, step);
    if (lane_index() == 0)
        p.gain_shares[(tile * WARPS + threadIdx.x / 32 % WARPS) * p.heads + head] = p.scale * inverse * share;
    dot[0] *= inverse * inverse;
    dot[1] *= inverse * inverse;
}

// Makes the whole dq of a step's queries, and leaves it where their sum was.
template <class S>
DEVICE void finish_queries(const Problem &p, Queries<S> &w, const bool (&sees)[2], const Job &job, int head, int step,
                           float inverse_gain)
{
    uint32_t dq[S::D / 4], buffer = AT(dq[w.dq_at.slot()]);
    float dot[2] = {};
    total_dq<S>(dq, dot, w, sees, step >= 2);
    float2 rstd = load_rstd(p, job.tile + step, head);
    if (p.layout.gains)
        gain_backward(p, dot, inverse_gain, job.tile + step, head);
    if (p.layout.rstd) {
        uint2 terms = norm_terms<S::D>(dot);
#pragma unroll
        for (int k = 0; k < S::D / 16; k++) {
            unpark<S>(dq, buffer, k);
            norm_backward(dq, terms, AT(q[w.q_at.slot()]), k);
            park<S>(dq, buffer, k);
        }
    }
    warp_arrive(AT(q_ring.empty[w.q_at.slot()]));
    float2 factors = last_factors<S>(p, rstd);
#pragma unroll
    for (int k = 0; k < S::D / 32; k++) {
        float low[8], high[8];
        unpark<S>(dq, buffer, k);
        unrotate<S>(low, high, dq, k, job.position + step, factors);
        if (p.unit) {
            put_bytes<S::D>(buffer, low, k);
            put_bytes<S::D>(buffer, high, k + S::D / 32);
        } else {
            put_pairs(buffer, low, k);
            put_pairs(buffer, high, k + S::D / 32);
        }
    }
}

template <class S>
DEVICE void sweep_queries(const Problem &p, Queries<S> &w, const Job &job, const Span &span, int head)
{
    float inverse_gain = p.layout.gains ? __fdividef(1, usable_gain(__ldg(p.layout.gains + head))) : 1;
#pragma unroll 1
    for (int step = 0; step < job.steps; step++) {
        bool sees[] = {step <= reach_of<S>(p, span), step > 0};
        if (completes_dq<S>(p, job, span, step))
            finish_queries<S>(p, w, sees, job, head, step, inverse_gain);
        else
            hand_over_dq<S>(w, sees);
        fence_shared_for_async();
        warp_arrive(AT(dq_done[w.dq_at.slot()]));
        w.q_at.advance();
        w.dq_at.advance();
    }
}

template <class S> DEVICE void run_queries(const Problem &p)
{
    Queries<S> w;
    for (Cursor<JOB_SLOTS> at;; leave_job<S>(at)) {
        Job job = await_job<S>(at);
        if (!job.steps)
            return;
        Span span = span_of<S>(job, at.slot());
        for (int member = 0; member < p.group; member++)
            sweep_queries<S>(p, w, job, span, job.kv_head * p.group + member);
        for (int &slot : w.k_slots)
            slot = slot == 0 ? K_SLOTS - 1 : slot - 1; // two slots on
    }
}

} // namespace backward
