// out = softmax(scale q k^T) v over each query's window, and lse. It reads qkv and writes out once.
//
// A block stays on its SM and takes jobs of 192 queries. One thread loads tiles of 64 keys and values into a ring, and
// three warpgroups, each with 64 queries, pass over those that they see, from the diagonal back. With only two to share
// a tile, L2 could not keep up.
#include "backends/cuda/hopper/attention.h"
#include "backends/cuda/hopper/attention_tile.cuh"

#include <algorithm>

namespace
{

constexpr int PARTS = 3, KV_SLOTS = 5;
constexpr float MAX_SUM = 0x1p40F; // of a thread's weights in a row, before the row's reference moves

struct Problem {
    CUtensorMap qkv_map, keys_map;
    bf16 *out;
    float *lse;
    int *jobs_taken; // after each block's first
    int row_tiles, row_jobs, heads, kv_heads, group, window, reach, jobs;
    float scale_log2;
    const int32_t *document_starts;
};

// Queries of one head. Each warpgroup has a tile of them as its part.
struct Job {
    int row, head;
    int position; // of the first tile, counted within the row. A warpgroup whose tile is before 0 has none.
    int steps;    // tiles of keys, from the last tile of queries back; 0 for no job
};

template <class S> struct Shared {
    bf16 q[PARTS][TILE * S::D], k[KV_SLOTS][TILE * S::D], v[KV_SLOTS][TILE * S::DV];
    Job jobs[PARTS];
    Barriers<PARTS> q_ring;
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

// A head's jobs go from its last queries to its first, so the shortest come last.
template <class S> DEVICE Job job_at(const Problem &p, unsigned index)
{
    unsigned unit = index / p.row_jobs;
    int position = p.row_tiles - PARTS - PARTS * (index % p.row_jobs), first = max(position, 0);
    return {(int)(unit / p.heads), (int)(unit % p.heads), position,
            index < p.jobs ? position + PARTS - first + tiles_seen<S>(p, unit / p.heads, first) : 0};
}

// Hands a warpgroup its queries and the job that they belong to.
template <class S> DEVICE void load_queries(const Problem &p, const Job &job, int part, int parity)
{
    bool exists = job.steps && job.position + part >= 0;
    barrier_wait(AT(q_ring.empty[part]), parity ^ 1);
    shared<S>().jobs[part] = job;
    barrier_expect(AT(q_ring.full[part]), exists ? sizeof(Shared<S>::q[0]) : 0);
    if (exists)
        load_tile<S::D>(AT(q[part]), p.qkv_map, job.row * p.row_tiles + job.position + part, job.head,
                        AT(q_ring.full[part]));
}

template <class S> DEVICE void load_keys(const Problem &p, int tile, int kv_head, Cursor<KV_SLOTS> &at)
{
    uint32_t full = AT(kv_ring.full[at.slot()]);
    barrier_wait(AT(kv_ring.empty[at.slot()]), at.parity() ^ 1);
    barrier_expect(full, sizeof(Shared<S>::k[0]) + sizeof(Shared<S>::v[0]));
    load_tile<S::D>(AT(k[at.slot()]), p.keys_map, tile, kv_head, full);
    load_tile<S::DV, S::D>(AT(v[at.slot()]), p.qkv_map, tile, p.heads + p.kv_heads + kv_head * (S::DV / S::D), full);
    at.advance();
}

// A warpgroup keeps its queries until its last scores, so the next are fetched into L2 and loaded as late as can be.
template <class S> DEVICE void load_jobs(const Problem &p)
{
    Cursor<KV_SLOTS> at;
    for (int index = blockIdx.x, parity = 0;; parity ^= 1) {
        Job job = job_at<S>(p, index);
        int last_tile = job.row * p.row_tiles + job.position + PARTS - 1, kv_head = job.head / p.group;
#pragma unroll 1
        for (int step = 0; step < min(job.steps, PARTS); step++)
            prefetch_tile<S::D>(p.qkv_map, last_tile - step, job.head);
#pragma unroll 1
        for (int step = 0; step < max(job.steps, PARTS); step++) {
            if (step < job.steps)
                load_keys<S>(p, last_tile - step, kv_head, at);
            if (step < PARTS)
                load_queries<S>(p, job, PARTS - 1 - step, parity);
            if (step == max(job.steps - 3, 0))
                index = atomicAdd(p.jobs_taken, 1);
        }
        if (!job.steps)
            return;
        index += gridDim.x;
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

DEVICE Windows windows_of(const Problem &p, const Job &job, int part)
{
    int position = (job.position + part) * TILE + fragment_row();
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

// Turns scores into weights, and gives the softmax that has them too.
DEVICE Softmax exponentiate(float (&scores)[32], Softmax softmax, float scale)
{
#pragma unroll
    for (int i = 0; i < 32; i++) {
        scores[i] = fast_exp2(scores[i] * scale - softmax.reference[i / 2 % 2]);
        softmax.sum[i / 2 % 2] += scores[i];
    }
    return softmax;
}

// Moves the references up to these scores, and scales what is summed so far to match.
template <int COUNT>
DEVICE void follow_maximum(Softmax &softmax, float (&out)[COUNT], const float (&scores)[32], float scale)
{
#pragma unroll
    for (int h = 0; h < 2; h++) {
        float reference = fmaxf(softmax.reference[h], row_maximum(own_maximum(scores, h)) * scale);
        float factor = fast_exp2(softmax.reference[h] - reference);
        softmax.reference[h] = reference;
        softmax.sum[h] *= factor;
#pragma unroll
        for (int i = 0; i < COUNT / 2; i++)
            out[i / 2 * 4 + 2 * h + i % 2] *= factor;
    }
}

// A warpgroup's queries. There are registers for their first panel alone.
struct Queries {
    int part;
    uint32_t pairs[PANEL_COLS / 4];
};

template <class S> DEVICE void start_scores(float (&scores)[32], const Queries &q, Cursor<KV_SLOTS> at)
{
    uint64_t keys = fresh_descriptor(AT(k[at.slot()])), queries = fresh_descriptor(AT(q[q.part]));
    barrier_wait(AT(kv_ring.full[at.slot()]), at.parity());
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < S::D / 16; k++) {
        int offset = k / 4 * PANEL_BYTES + k % 4 * 32;
        if (k < PANEL_COLS / 16)
            wgmma<K_MAJOR>(scores, q.pairs + 4 * k, descriptor_plus(keys, offset), k > 0);
        else
            wgmma<K_MAJOR, K_MAJOR>(scores, descriptor_plus(queries, offset), descriptor_plus(keys, offset), true);
    }
    wgmma_commit();
}

// The same scores again, by a warp on its own.
template <class S> DEVICE void repeat_scores(float (&scores)[32], const Queries &q, Cursor<KV_SLOTS> at)
{
    uint32_t keys = AT(k[at.slot()]) - threadIdx.x / 32 % WARPS * 16 * PANEL_ROW_BYTES; // for the first warp's rows
#pragma unroll
    for (float &score : scores)
        score = 0;
#pragma unroll 1
    for (int k = 0; k < S::D / 16; k++) {
        uint32_t a[4], b[4];
        load_matrices(a, fragment_address(AT(q[q.part]), k));
#pragma unroll
        for (int c = 0; c < 8; c++) {
            if (c % 2 == 0)
                load_matrices(b, fragment_address(keys + 8 * c * PANEL_ROW_BYTES, k));
            asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"
                " {%0, %1, %2, %3};"
                : "+f"(scores[4 * c]), "+f"(scores[4 * c + 1]), "+f"(scores[4 * c + 2]), "+f"(scores[4 * c + 3])
                : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[c % 2]), "r"(b[c % 2 + 2]));
        }
    }
}

// Goes through the tiles of keys from the queries' own to `last` tiles before it. A step's softmax runs beside the
// matmul of the step before with its values. The first step sets the references. The others look for no maximum, and
// are done again if their weights come out too large.
template <class S>
DEVICE Softmax sweep(const Problem &p, float (&out)[S::DV / 2], const Queries &q, Cursor<KV_SLOTS> &at, int last,
                     const Windows &windows)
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
    softmax = exponentiate(scores, softmax, p.scale_log2);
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
        Softmax next = exponentiate(scores, softmax, p.scale_log2);
        pin(scores);
        if (__any_sync(~0U, fmaxf(next.sum[0], next.sum[1]) > MAX_SUM)) {
            wgmma_wait<0>();
            pin(out);
            repeat_scores<S>(scores, q, at);
            mask(scores, distance, window(windows.upper), window(windows.lower));
            follow_maximum(softmax, out, scores, p.scale_log2);
            next = exponentiate(scores, softmax, p.scale_log2);
            pin(out);
        }
        softmax = next;
        wgmma_wait<0>();
        pin(out);
        warp_arrive(AT(kv_ring.empty[slot]));
        to_pairs(weights, scores);
    }
    warp_arrive(AT(q_ring.empty[q.part]));
    wgmma_fence();
    start_weighted_sum(out, weights, AT(v[at.slot()]));
    wgmma_wait<0>();
    pin(out);
    warp_arrive(AT(kv_ring.empty[at.slot()]));
    at.advance();
    return softmax;
}

// Lets steps go by whose keys none of this warpgroup's queries see.
template <class S> DEVICE void skip_steps(Cursor<KV_SLOTS> &at, int count)
{
#pragma unroll 1
    for (; count > 0; count--, at.advance()) {
        barrier_wait(AT(kv_ring.full[at.slot()]), at.parity());
        warp_arrive(AT(kv_ring.empty[at.slot()]));
    }
}

DEVICE void swap_between_lanes(uint32_t &low, uint32_t &high, int bit)
{
    bool upper = threadIdx.x & bit;
    uint32_t received = __shfl_xor_sync(~0U, upper ? low : high, bit);
    low = upper ? received : low;
    high = upper ? high : received;
}

// The four lanes of a row trade their pairs of four chunks, from `first` on, so that each has one whole chunk.
template <int COUNT> DEVICE uint4 whole_chunk(const uint32_t (&pairs)[COUNT], int first, int h)
{
    uint4 x = {pairs[2 * first + h], pairs[2 * first + 2 + h], pairs[2 * first + 4 + h], pairs[2 * first + 6 + h]};
    swap_between_lanes(x.x, x.y, 1);
    swap_between_lanes(x.z, x.w, 1);
    swap_between_lanes(x.x, x.z, 2);
    swap_between_lanes(x.y, x.w, 2);
    return x;
}

template <class S>
DEVICE void store_results(const Problem &p, const Job &job, int part, const float (&out)[S::DV / 2],
                          const Softmax &softmax)
{
    int64_t seq = p.row_tiles * TILE;
#pragma unroll
    for (int h = 0; h < 2; h++) {
        int position = (job.position + part) * TILE + fragment_row() + 8 * h;
        float sum = row_sum(softmax.sum[h]), inverse = __fdividef(1, sum);
        uint4 *row = (uint4 *)(p.out + ((job.row * seq + position) * p.heads + job.head) * S::DV);
        uint32_t pairs[S::DV / 4];
#pragma unroll
        for (int c = 0; c < S::DV / 8; c++)
            pairs[2 * c + h] = pack_bf16(inverse * out[4 * c + 2 * h], inverse * out[4 * c + 2 * h + 1]);
#pragma unroll
        for (int first = 0; first < S::DV / 8; first += 4)
            __stcg(row + first + threadIdx.x % 4, whole_chunk(pairs, first, h));
        if (threadIdx.x % 4 == 0)
            p.lse[(job.row * p.heads + job.head) * seq + position] =
                (softmax.reference[h] + __log2f(sum)) * (1 / LOG2_E);
    }
}

template <class S> DEVICE void run_queries(const Problem &p, int part)
{
    Cursor<KV_SLOTS> at;
    for (int parity = 0;; parity ^= 1) {
        barrier_wait(AT(q_ring.full[part]), parity);
        const Job &given = shared<S>().jobs[part];
        Job job = {warp_uniform(given.row), warp_uniform(given.head), warp_uniform(given.position),
                   warp_uniform(given.steps)};
        if (!job.steps)
            return;
        if (job.position + part < 0) {
            warp_arrive(AT(q_ring.empty[part]));
            skip_steps<S>(at, job.steps);
            continue;
        }
        Windows windows = S::DOCUMENTS ? windows_of(p, job, part) : Windows{};
        Queries q = {part};
#pragma unroll
        for (int k = 0; k < PANEL_COLS / 16; k++)
            load_matrices(q.pairs + 4 * k, fragment_address(AT(q[part]), k));
        pin(q.pairs);
        float out[S::DV / 2] = {};
        pin(out);
        int before = PARTS - 1 - part, last = tiles_seen<S>(p, job.row, job.position + part);
        skip_steps<S>(at, before);
        Softmax softmax = sweep<S>(p, out, q, at, last, windows);
        skip_steps<S>(at, job.steps - before - last - 1);
        store_results<S>(p, job, part, out, softmax);
    }
}

template <class S>
__global__ void __launch_bounds__((PARTS + 1) * WARPGROUP, 1) attention_forward(const __grid_constant__ Problem p)
{
    check_shared_base();
    if (threadIdx.x == 0) {
        init_ring(shared<S>().q_ring, 1, WARPS);
        init_ring(shared<S>().kv_ring, 1, PARTS * WARPS);
        fence_shared_for_async();
    }
    __syncthreads();
    int warp = warp_uniform(threadIdx.x / 32);
    if (warp < PARTS * WARPS) {
        registers_grow<160>();
        run_queries<S>(p, warp / WARPS);
    } else {
        registers_shrink<32>();
        if (warp == PARTS * WARPS && elect_one())
            load_jobs<S>(p);
    }
}

template <class S> cudaError_t launch(const Problem &p, int blocks, cudaStream_t stream)
{
    cudaError_t status =
        cudaFuncSetAttribute(attention_forward<S>, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared<S>));
    if (status != cudaSuccess)
        return status;
    attention_forward<S><<<blocks, (PARTS + 1) * WARPGROUP, sizeof(Shared<S>), stream>>>(p);
    return cudaGetLastError();
}

} // namespace

cudaError_t hopper_attention_forward(const AttentionArgs *args, int *counter, cudaStream_t stream)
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
    p.row_jobs = (p.row_tiles + PARTS - 1) / PARTS;
    p.jobs = args->tokens / layout.seq * p.heads * p.row_jobs;
    p.jobs_taken = counter;
    p.scale_log2 = args->scale * LOG2_E;
    p.document_starts = args->document_starts;
    cudaError_t status;
    if ((status = cudaGetDevice(&device)) ||
        (status = cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device)) ||
        (status = encode_panel_map(&p.qkv_map, args->qkv, args->tokens, width, width, TILE)) ||
        (status = encode_keys_map(&p.keys_map, args, args->qkv, args->keys, TILE)) ||
        (status = cudaMemsetAsync(counter, 0, sizeof *counter, stream)))
        return status;
    int blocks = std::min(p.jobs, processors);
    return with_variant(args, [&](auto variant) { return launch<decltype(variant)>(p, blocks, stream); });
}
