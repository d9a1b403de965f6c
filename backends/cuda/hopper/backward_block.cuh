// What the warps of the attention backward kernel share: the problem, its jobs, and the shared memory of a block.
#pragma once

#include "backends/cuda/hopper/attention_tile.cuh"

namespace backward
{

constexpr int JOB_SLOTS = 3, K_SLOTS = 3, Q_SLOTS = 3, DOUT_SLOTS = 2, DS_SLOTS = 2;
constexpr int WARP_ROWS = TILE / WARPS;

// L2's policies. What has had its last use goes first, which leaves room for what the next jobs share.
constexpr uint64_t EVICT_NORMAL = 0x1000000000000000, EVICT_FIRST = 0x12F0000000000000;

// A variant of the kernel, and the type in which its jobs sum dq.
template <class Variant, class Sum> struct Summing : Variant {
    static constexpr bool ROUNDS = sizeof(Sum) < sizeof(float);
    static constexpr int DQ_BYTES = TILE * Variant::D * sizeof(Sum), DQ_SLOTS = DQ_BYTES > 2 * PANEL_BYTES ? 1 : 2;
};

// For each query of a tile of one head: lse in base 2, and delta = dout . out.
template <bool DOCUMENTS> struct QueryStats {
    float lse[TILE], delta[TILE];
};
template <> struct QueryStats<true> : QueryStats<false> {
    int window[TILE]; // how many earlier keys it sees
};
template <class S> using Stats = QueryStats<S::DOCUMENTS>;

// 128 keys of one key-value head, and the tiles of queries that see them.
struct alignas(16) Job {
    int tile;     // the first of its two, counted over all tokens
    int position; // the same tile, counted within its row
    int kv_head;
    int steps; // tiles of queries, from `tile` on; 0 for no job
};

// Where a job's work ends, in steps. Without documents, the window alone decides.
struct alignas(16) Span {
    int steps;
    int reach;     // the last step that sees the first tile of keys
    int completes; // the first step that sees no keys before the job's
};

struct Problem {
    CUtensorMap qkv_map, keys_map, dout_map;
    CUtensorMap dqkv_map, dkeys_map; // in panels of WARP_ROWS
    HeadLayout layout;
    const float *lse, *dots;
    const float *unit; // of dqkv if it holds E5M2; else NULL
    bool keys_apart;
    float *gain_shares; // [tiles, WARPS, heads]
    uint8_t *dq_sums;   // [heads, tiles, DQ_BYTES], each tile as it lies in shared memory
    void *stats;        // [heads, tiles]
    int *dq_terms;      // [heads, tiles], how many jobs have added to dq_sums
    int *next_job;
    int tiles, row_tiles, heads, kv_heads, group, width, window;
    int reach; // how many tiles after its own see a tile of keys
    int jobs;
    unsigned all_heads, band; // of keys
    float scale, scale_log2;
    const int32_t *document_starts;
    Span *spans; // [tiles / 2], with documents
};

template <class S> struct Shared {
    bf16 k[K_SLOTS][TILE * S::D], v[2][TILE * S::DV], q[Q_SLOTS][TILE * S::D], dout[DOUT_SLOTS][TILE * S::DV];
    bf16 ds[2][DS_SLOTS][TILE * TILE];
    uint8_t dq[S::DQ_SLOTS][S::DQ_BYTES];
    float2 turns[S::D / 4];
    Stats<S> stats[Q_SLOTS];
    Job jobs[JOB_SLOTS];
    Barriers<JOB_SLOTS> job_ring;
    Barriers<K_SLOTS> k_ring;
    Barriers<2> v_ring;
    Barriers<Q_SLOTS> q_ring;
    Barriers<DOUT_SLOTS> dout_ring;
    Barriers<DS_SLOTS> ds_ring[2];
    uint64_t dq_ready[S::DQ_SLOTS], dq_done[S::DQ_SLOTS], dq_free[S::DQ_SLOTS];
    float inverse_unit; // what dqkv is multiplied by as it is stored
    Span spans[JOB_SLOTS];
};

template <class S> DEVICE Shared<S> &shared()
{
    return *(Shared<S> *)__cvta_shared_to_generic(SHARED_BASE);
}

#define AT(member) SHARED_ADDRESS(Shared<S>, member)

// Heads, counted over all rows, go in bands. A band's jobs for the same keys are handed out together: they read the
// same pages of memory, and leave more time between the jobs of one head, each of which waits for the one before.
DEVICE Job job_at(const Problem &p, int index)
{
    bool exists = index < p.jobs;
    index = exists ? index : 0;
    unsigned row_jobs = p.row_tiles / 2, first = index / (row_jobs * p.band) * p.band;
    unsigned within = index - first * row_jobs, band = min(p.band, p.all_heads - first), unit = first + within % band;
    int position = p.row_tiles - 2 - 2 * (within / band);
    return {(int)(unit / p.kv_heads) * p.row_tiles + position, position, (int)(unit % p.kv_heads),
            exists ? min(p.reach + 2, p.row_tiles - position) : 0};
}

DEVICE Job uniform_job(const Job &job)
{
    return {warp_uniform(job.tile), warp_uniform(job.position), warp_uniform(job.kv_head), warp_uniform(job.steps)};
}

template <class S> DEVICE Job await_job(Cursor<JOB_SLOTS> at)
{
    barrier_wait(AT(job_ring.full[at.slot()]), at.parity());
    return uniform_job(shared<S>().jobs[at.slot()]);
}

// Of a job that await_job has given. It is read only with documents.
template <class S> DEVICE Span span_of(const Job &job, int slot)
{
    const Span &span = shared<S>().spans[slot];
    return S::DOCUMENTS ? Span{job.steps, warp_uniform(span.reach), warp_uniform(span.completes)} : Span{};
}

template <class S> DEVICE int reach_of(const Problem &p, const Span &span)
{
    return S::DOCUMENTS ? span.reach : p.reach;
}

template <class S> DEVICE void leave_job(Cursor<JOB_SLOTS> &at)
{
    warp_arrive(AT(job_ring.empty[at.slot()]));
    at.advance();
}

// No job after this one has keys that the queries of this step see.
template <class S> DEVICE bool completes_dq(const Problem &p, const Job &job, const Span &span, int step)
{
    return job.position == 0 || step >= (S::DOCUMENTS ? span.completes : p.reach);
}

} // namespace backward
