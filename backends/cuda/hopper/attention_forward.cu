// out = softmax(scale q k^T) v over each query's window, and lse. It reads qkv and writes out once.
//
// A block stays on its SM and takes jobs of 128 queries. One thread loads tiles of 64 keys and values into a ring, and
// two warpgroups, each with 64 queries in registers, pass over those that they see, from the diagonal back.
#include "backends/cuda/hopper/attention.h"
#include "backends/cuda/hopper/attention_tile.cuh"

#include <algorithm>

namespace
{

constexpr int KV_SLOTS = 6;
constexpr float MAX_EXCESS = 8; // in base 2: how far a score may pass its row's reference before that moves

struct Problem {
    CUtensorMap qkv_map;
    bf16 *out;
    float *lse;
    int row_tiles, heads, kv_heads, group, window, reach, jobs;
    float scale_log2;
    const int32_t *document_starts;
};

// 128 queries of one head.
struct Job {
    int row, head;
    int position; // the first of its two tiles, counted within the row
    int steps;    // tiles of keys, from the second tile of queries back; 0 for no job
};

template <class S> struct Shared {
    bf16 q[2][TILE * S::D], k[KV_SLOTS][TILE * S::D], v[KV_SLOTS][TILE * S::DV];
    Job jobs[2];
    Barriers<2> q_ring;
    Barriers<KV_SLOTS> kv_ring;
};
static_assert(sizeof(Shared<Variant<128, 128, true>>) <= MAX_SHARED_BYTES);

template <class S> DEVICE Shared<S> &shared()
{
    return *(Shared<S> *)__cvta_shared_to_generic(SHARED_BASE);
}

#define AT(member) SHARED_ADDRESS(Shared<S>, member)

// How many earlier keys a query sees. `position` is within the row.
DEVICE int document_window(const Problem &p, int row, int position)
{
    return min(p.window, position - __ldg(p.document_starts + (int64_t)row * p.row_tiles * TILE + position));
}

// How many tiles of keys before its own a tile of queries sees. Its first query sees furthest back.
template <class S> DEVICE int tiles_seen(const Problem &p, int row, int position)
{
    if constexpr (S::DOCUMENTS)
        return (document_window(p, row, position * TILE) + TILE - 1) / TILE;
    else
        return min(p.reach, position);
}

// Blocks take jobs in turn. Long and short jobs are evened out by starting each head at a different position, or, if
// the rounds are too few for that, by going through the blocks backwards in every other round.
template <class S> DEVICE Job job_in_round(const Problem &p, int round)
{
    bool rotates = p.jobs >= 40 * gridDim.x;
    unsigned index = round * gridDim.x + (!rotates && round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    unsigned row_jobs = p.row_tiles / 2, unit = index / row_jobs;
    int position = p.row_tiles - 2 - 2 * ((rotates ? index + unit : index) % row_jobs);
    return {(int)(unit / p.heads), (int)(unit % p.heads), position,
            index < p.jobs ? tiles_seen<S>(p, unit / p.heads, position) + 2 : 0};
}

// Hands a warpgroup its queries and the job that they belong to.
template <class S> DEVICE void load_queries(const Problem &p, const Job &job, int half, int round)
{
    barrier_wait(AT(q_ring.empty[half]), ~round & 1);
    shared<S>().jobs[half] = job;
    barrier_expect(AT(q_ring.full[half]), job.steps ? sizeof(Shared<S>::q[0]) : 0);
    if (job.steps)
        load_tile<S::D>(AT(q[half]), p.qkv_map, job.row * p.row_tiles + job.position + half, job.head,
                        AT(q_ring.full[half]));
}

template <class S> DEVICE void load_jobs(const Problem &p)
{
    Cursor<KV_SLOTS> at;
    for (int round = 0;; round++) {
        Job job = job_in_round<S>(p, round);
        load_queries<S>(p, job, 1, round);
        load_queries<S>(p, job, 0, round);
        if (!job.steps)
            return;
        int k_head = p.heads + job.head / p.group;
#pragma unroll 1
        for (int step = 0; step < job.steps; step++, at.advance()) {
            int tile = job.row * p.row_tiles + job.position + 1 - step;
            uint32_t full = AT(kv_ring.full[at.slot()]);
            barrier_wait(AT(kv_ring.empty[at.slot()]), at.parity() ^ 1);
            barrier_expect(full, sizeof(Shared<S>::k[0]) + sizeof(Shared<S>::v[0]));
            load_tile<S::D>(AT(k[at.slot()]), p.qkv_map, tile, k_head, full);
            load_tile<S::DV, S::D>(AT(v[at.slot()]), p.qkv_map, tile,
                                   k_head + p.kv_heads + (k_head - p.heads) * (S::DV / S::D - 1), full);
        }
    }
}

// The softmax so far of a thread's two rows.
struct Softmax {
    float reference[2]; // in base 2; weights are relative to it, and it need only be near the row's maximum
    float sum[2];       // of this thread's weights alone
};

// With documents: how many earlier keys are seen from each of a thread's two rows, and from the last row of its warp.
struct Windows {
    int upper, lower, last;
};

DEVICE Windows windows_of(const Problem &p, const Job &job, int half)
{
    int position = (job.position + half) * TILE + fragment_row();
    int upper = document_window(p, job.row, position), lower = document_window(p, job.row, position + 8);
    return {upper, lower, __shfl_sync(~0U, lower, 31)};
}

// `distance` is from the tile of keys to the tile of queries, in tiles.
DEVICE void mask(float (&scores)[32], int distance, int upper_window, int lower_window)
{
    int first = distance * TILE + fragment_row() - threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < 32; i++)
        if ((unsigned)(first + i / 2 % 2 * 8 - i / 4 * 8 - i % 2) > (unsigned)(i / 2 % 2 ? lower_window : upper_window))
            scores[i] = -INFINITY;
}

DEVICE float own_maximum(const float (&scores)[32], int h)
{
    float even = scores[2 * h], odd = scores[2 * h + 1];
#pragma unroll
    for (int c = 1; c < 8; c++) {
        even = fmaxf(even, scores[4 * c + 2 * h]);
        odd = fmaxf(odd, scores[4 * c + 2 * h + 1]);
    }
    return fmaxf(even, odd);
}

DEVICE float row_maximum(float x)
{
    x = fmaxf(x, __shfl_xor_sync(~0U, x, 1));
    return fmaxf(x, __shfl_xor_sync(~0U, x, 2));
}

// Moves the references up if any in the warp has been left far behind, and gives the factors for what is summed so far.
DEVICE bool follow_maximum(Softmax &softmax, float (&factors)[2], const float (&scores)[32], float scale)
{
    float top[] = {own_maximum(scores, 0) * scale, own_maximum(scores, 1) * scale};
    if (!__any_sync(~0U, fmaxf(top[0] - softmax.reference[0], top[1] - softmax.reference[1]) > MAX_EXCESS))
        return false;
#pragma unroll
    for (int h = 0; h < 2; h++) {
        float reference = fmaxf(softmax.reference[h], row_maximum(top[h]));
        factors[h] = fast_exp2(softmax.reference[h] - reference);
        softmax.reference[h] = reference;
        softmax.sum[h] *= factors[h];
    }
    return true;
}

DEVICE void exponentiate(float (&scores)[32], Softmax &softmax, float scale)
{
#pragma unroll
    for (int i = 0; i < 32; i++) {
        scores[i] = fast_exp2(scores[i] * scale - softmax.reference[i / 2 % 2]);
        softmax.sum[i / 2 % 2] += scores[i];
    }
}

template <class S> DEVICE void start_scores(float (&scores)[32], const uint32_t (&q)[S::D / 4], Cursor<KV_SLOTS> at)
{
    uint64_t keys = fresh_descriptor(AT(k[at.slot()]));
    barrier_wait(AT(kv_ring.full[at.slot()]), at.parity());
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < S::D / 16; k++)
        wgmma<K_MAJOR>(scores, q + 4 * k, descriptor_plus(keys, k / 4 * PANEL_BYTES + k % 4 * 32), k > 0);
    wgmma_commit();
}

// Goes through the tiles of keys from the queries' own to `last` tiles before it. A step's softmax runs beside the
// matmul of the step before with its values.
template <class S>
DEVICE Softmax sweep(const Problem &p, float (&out)[S::DV / 2], const uint32_t (&q)[S::D / 4], Cursor<KV_SLOTS> &at,
                     int last, const Windows &windows)
{
    auto window = [&](int in_document) { return S::DOCUMENTS ? in_document : p.window; };
    float scores[32];
    uint32_t weights[16];
    start_scores<S>(scores, q, at);
    wgmma_wait<0>();
    pin(scores);
    mask(scores, 0, window(windows.upper), window(windows.lower));
    Softmax softmax = {};
    for (int h = 0; h < 2; h++)
        softmax.reference[h] = row_maximum(own_maximum(scores, h)) * p.scale_log2;
    exponentiate(scores, softmax, p.scale_log2);
    to_pairs(weights, scores);
#pragma unroll 1
    for (int distance = 1; distance <= last; distance++) {
        int slot = at.slot();
        at.advance();
        start_scores<S>(scores, q, at);
        start_weighted_sum(out, weights, AT(v[slot]));
        wgmma_wait<1>();
        pin(scores);
        if (distance * TILE + TILE - 1 > window(windows.last))
            mask(scores, distance, window(windows.upper), window(windows.lower));
        float factors[2];
        bool moved = follow_maximum(softmax, factors, scores, p.scale_log2);
        exponentiate(scores, softmax, p.scale_log2);
        pin(scores);
        if (moved) {
            wgmma_wait<0>();
            pin(out);
#pragma unroll
            for (int i = 0; i < S::DV / 2; i++)
                out[i] *= factors[i / 2 % 2];
            pin(out);
        }
        wgmma_wait<0>();
        pin(out);
        warp_arrive(AT(kv_ring.empty[slot]));
        to_pairs(weights, scores);
    }
    wgmma_fence();
    start_weighted_sum(out, weights, AT(v[at.slot()]));
    wgmma_wait<0>();
    pin(out);
    warp_arrive(AT(kv_ring.empty[at.slot()]));
    at.advance();
    return softmax;
}

// Lets a step go by whose keys none of this warpgroup's queries see.
template <class S> DEVICE void skip_step(Cursor<KV_SLOTS> &at)
{
    barrier_wait(AT(kv_ring.full[at.slot()]), at.parity());
    warp_arrive(AT(kv_ring.empty[at.slot()]));
    at.advance();
}

template <class S>
DEVICE void store_results(const Problem &p, const Job &job, int half, const float (&out)[S::DV / 2],
                          const Softmax &softmax)
{
    int64_t seq = p.row_tiles * TILE;
#pragma unroll
    for (int h = 0; h < 2; h++) {
        int position = (job.position + half) * TILE + fragment_row() + 8 * h;
        float sum = row_sum(softmax.sum[h]);
        store_row(p.out + ((job.row * seq + position) * p.heads + job.head) * S::DV, out, h, __fdividef(1, sum));
        if (threadIdx.x % 4 == 0)
            p.lse[(job.row * p.heads + job.head) * seq + position] =
                (softmax.reference[h] + __log2f(sum)) * (1 / LOG2_E);
    }
}

template <class S> DEVICE void run_queries(const Problem &p, int half)
{
    Cursor<KV_SLOTS> at;
    for (int parity = 0;; parity ^= 1) {
        barrier_wait(AT(q_ring.full[half]), parity);
        Job job = shared<S>().jobs[half];
        if (!job.steps)
            return;
        Windows windows = S::DOCUMENTS ? windows_of(p, job, half) : Windows{};
        uint32_t q[S::D / 4];
#pragma unroll
        for (int k = 0; k < S::D / 16; k++)
            load_matrices(q + 4 * k, fragment_address(AT(q[half]), k));
        pin(q);
        warp_arrive(AT(q_ring.empty[half]));
        float out[S::DV / 2] = {};
        pin(out);
        if (half == 0)
            skip_step<S>(at);
        int last = tiles_seen<S>(p, job.row, job.position + half);
        Softmax softmax = sweep<S>(p, out, q, at, last, windows);
        if (S::DOCUMENTS) {
            for (int step = last + 2 - half; step < job.steps; step++)
                skip_step<S>(at);
        } else if (half == 1 && job.position >= p.reach) {
            skip_step<S>(at);
        }
        store_results<S>(p, job, half, out, softmax);
    }
}

template <class S>
__global__ void __launch_bounds__(3 * WARPGROUP, 1) attention_forward(const __grid_constant__ Problem p)
{
    check_shared_base();
    if (threadIdx.x == 0) {
        init_ring(shared<S>().q_ring, 1, WARPS);
        init_ring(shared<S>().kv_ring, 1, 2 * WARPS);
        fence_shared_for_async();
    }
    __syncthreads();
    int warp = warp_uniform(threadIdx.x / 32);
    if (warp < 2 * WARPS) {
        registers_grow<232>();
        run_queries<S>(p, warp / WARPS);
    } else {
        registers_shrink<40>();
        if (warp == 2 * WARPS && elect_one())
            load_jobs<S>(p);
    }
}

template <class S> cudaError_t launch(const Problem &p, int blocks, cudaStream_t stream)
{
    cudaError_t status =
        cudaFuncSetAttribute(attention_forward<S>, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared<S>));
    if (status != cudaSuccess)
        return status;
    attention_forward<S><<<blocks, 3 * WARPGROUP, sizeof(Shared<S>), stream>>>(p);
    return cudaGetLastError();
}

} // namespace

cudaError_t hopper_attention_forward(const AttentionArgs *args, cudaStream_t stream)
{
    const HeadLayout &layout = args->layout;
    int device, processors, width = qkv_width(&layout);
    Problem p;
    p.out = (bf16 *)args->out;
    p.lse = args->lse;
    p.row_tiles = layout.seq / TILE;
    p.heads = layout.heads;
    p.kv_heads = layout.kv_heads;
    p.group = layout.heads / layout.kv_heads;
    p.window = args->window;
    p.reach = (args->window + TILE - 1) / TILE;
    p.jobs = args->tokens / (2 * TILE) * p.heads;
    p.scale_log2 = args->scale * LOG2_E;
    p.document_starts = args->document_starts;
    cudaError_t status;
    if ((status = cudaGetDevice(&device)) ||
        (status = cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device)) ||
        (status = encode_panel_map(&p.qkv_map, args->qkv, args->tokens, width, width, TILE)))
        return status;
    int blocks = std::min(p.jobs, processors);
    return with_variant(args, [&](auto variant) { return launch<decltype(variant)>(p, blocks, stream); });
}
