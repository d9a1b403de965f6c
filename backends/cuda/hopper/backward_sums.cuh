// The two warps that move dq between shared memory and L2, taking steps in turn.
#pragma once

#include "backends/cuda/hopper/backward_results.cuh"

namespace backward
{

// One tile of one head's dq. `earlier` jobs come before this one in its sum.
struct DqTile {
    int head, tile, earlier;
};

template <class S> DEVICE uint8_t *sum_of(const Problem &p, const DqTile &t)
{
    return p.dq_sums + (int64_t)(t.head * p.tiles + t.tile) * S::DQ_BYTES;
}

DEVICE int *terms_of(const Problem &p, const DqTile &t)
{
    return p.dq_terms + (t.head * p.tiles + t.tile);
}

DEVICE void await_count(const int *counter, int least)
{
    int count;
    do {
        asm volatile("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
    } while (count < least);
    asm volatile("fence.proxy.async.global;" ::: "memory");
}

DEVICE void raise_count(int *counter)
{
    asm volatile("fence.proxy.async.global;" ::: "memory");
    asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(counter) : "memory");
}

DEVICE void add_pairs(void *to, uint32_t from, int bytes)
{
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.noftz.bf16 [%0], [%1], %2;" ::"l"(to),
                 "r"(from), "r"(bytes)
                 : "memory");
}

// Adds the job's term to the sum.
template <class S> DEVICE void send_term(const Problem &p, const DqTile &t, Cursor<S::DQ_SLOTS> at)
{
    barrier_wait(AT(dq_free[at.slot()]), at.parity() ^ 1);
    barrier_arrive(AT(dq_ready[at.slot()]));
    if (t.earlier)
        await_count(terms_of(p, t), t.earlier);
    barrier_wait(AT(dq_done[at.slot()]), at.parity());
    if (!t.earlier)
        store_bytes(sum_of<S>(p, t), AT(dq[at.slot()]), S::DQ_BYTES);
    else if (S::ROUNDS)
        add_pairs(sum_of<S>(p, t), AT(dq[at.slot()]), S::DQ_BYTES);
    else
        add_floats((float *)sum_of<S>(p, t), AT(dq[at.slot()]), S::DQ_BYTES);
    stores_commit();
    stores_wait_read<0>();
    barrier_arrive(AT(dq_free[at.slot()]));
    stores_wait<0>();
    raise_count(terms_of(p, t));
}

// Brings the sum for the job with the last term, and sends the result on to dqkv.
template <class S> DEVICE void send_total(const Problem &p, const DqTile &t, Cursor<S::DQ_SLOTS> at)
{
    if (t.earlier)
        await_count(terms_of(p, t), t.earlier);
    barrier_wait(AT(dq_free[at.slot()]), at.parity() ^ 1);
    barrier_expect(AT(dq_ready[at.slot()]), t.earlier ? S::DQ_BYTES : 0);
    if (t.earlier)
        load_bytes(AT(dq[at.slot()]), sum_of<S>(p, t), S::DQ_BYTES, AT(dq_ready[at.slot()]));
    barrier_wait(AT(dq_done[at.slot()]), at.parity());
#pragma unroll 1
    for (int warp = 0; warp < WARPS; warp++)
        send_rows<S::D>(p.dqkv_map, p.unit, AT(dq[at.slot()]), t.tile, t.head * S::D, warp);
    stores_wait_read<0>();
    barrier_arrive(AT(dq_free[at.slot()]));
}

// A sum that has been read is dropped from L2, and so never written to memory.
template <class S> DEVICE void discard_sum(const Problem &p, const DqTile &t)
{
    const uint8_t *line = sum_of<S>(p, t) + lane_index() * 128;
#pragma unroll
    for (int i = 0; i < S::DQ_BYTES; i += 32 * 128)
        asm volatile("discard.global.L2 [%0], 128;" ::"l"(line + i) : "memory");
}

template <class S> DEVICE void move_dq(const Problem &p, int mover)
{
    Cursor<2> turn;
    for (Cursor<JOB_SLOTS> at;; leave_job<S>(at)) {
        Job job = await_job<S>(at);
        if (!job.steps)
            return;
        Span span = span_of<S>(job, at.slot());
        for (int member = 0; member < p.group; member++) {
#pragma unroll 1
            for (int step = 0; step < job.steps; step++, turn.advance()) {
                if (turn.slot() != mover)
                    continue;
                DqTile t = {job.kv_head * p.group + member, job.tile + step, step / 2};
                Cursor<S::DQ_SLOTS> dq_at = {turn.count % (2 * S::DQ_SLOTS)};
                bool completes = completes_dq<S>(p, job, span, step);
                if (elect_one()) {
                    if (completes)
                        send_total<S>(p, t, dq_at);
                    else
                        send_term<S>(p, t, dq_at);
                }
                __syncwarp();
                if (completes && t.earlier)
                    discard_sum<S>(p, t);
            }
        }
    }
}

} // namespace backward
