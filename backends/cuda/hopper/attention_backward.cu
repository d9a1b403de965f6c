// With p = exp(scale q k^T - lse) and ds = p (dout v^T - dout . out):  dv = p^T dout,  dk = scale ds^T q,
// dq = scale ds k;  dq and dk then go back through the QK norm and the rope. Given the dots, it is one pass over
// memory.
//
// A block stays on its SM and takes jobs of 128 keys. A step of a job is one tile of 64 queries that see them.
//   backward_stats.cuh    short kernels before it gather what it needs of each query
//   backward_loader.cuh   one warp brings the tiles into shared memory
//   backward_keys.cuh     two warpgroups make ds, dk and dv
//   backward_queries.cuh  one warpgroup makes the job's term of dq
//   backward_sums.cuh     two warps add that to a sum in L2
// A head's jobs are handed out from its last keys to its first, and add to each sum in that order, so the result is
// deterministic. The first term is stored, so nothing is zeroed; the job with the last term reads the sum back and
// finishes dq. A job waits only for jobs that were handed out before it, so blocks cannot deadlock.
// With documents, a job ends with the last tile of queries that shares one with its keys.
#include "backends/cuda/hopper/attention.h"
#include "backends/cuda/hopper/backward_keys.cuh"
#include "backends/cuda/hopper/backward_loader.cuh"
#include "backends/cuda/hopper/backward_queries.cuh"
#include "backends/cuda/hopper/backward_stats.cuh"
#include "backends/cuda/hopper/backward_sums.cuh"

#include <algorithm>

using namespace backward;

namespace
{

constexpr int MAX_ROUNDED_REACH = 32;
// Heads in a band. With longer windows, the tiles of fewer stay in L2.
constexpr int WIDE_BAND = 24, MAX_WIDE_REACH = 4, NARROW_BAND = 6;

template <class S> DEVICE void init_barriers()
{
    Shared<S> &s = shared<S>();
    init_ring(s.job_ring, 1, 3 * WARPS + 2);
    init_ring(s.k_ring, 1, WARPS);
    init_ring(s.v_ring, 1, WARPS);
    init_ring(s.q_ring, 2, 3 * WARPS);
    init_ring(s.dout_ring, 1, 2 * WARPS);
    for (auto &ring : s.ds_ring)
        init_ring(ring, WARPS, WARPS);
    for (int i = 0; i < S::DQ_SLOTS; i++) {
        barrier_init(AT(dq_ready[i]), 1);
        barrier_init(AT(dq_done[i]), WARPS);
        barrier_init(AT(dq_free[i]), 1);
    }
    fence_shared_for_async();
}

template <class S>
__global__ void __launch_bounds__(4 * WARPGROUP, 1) attention_backward(const __grid_constant__ Problem p)
{
    check_shared_base();
    if (threadIdx.x == 0)
        init_barriers<S>();
    if (threadIdx.x == 32)
        shared<S>().inverse_unit = p.unit ? 1 / *p.unit : 1;
    if (int j = threadIdx.x - WARPGROUP; j >= 0 && j < S::D / 2)
        ((float *)shared<S>().turns)[j] = rope_turns(p.layout, j);
    __syncthreads();
    int warp = warp_uniform(threadIdx.x / 32);
    if (warp < 2 * WARPS) {
        registers_grow<208>();
        run_keys<S>(p, warp / WARPS);
    } else if (warp < 3 * WARPS) {
        registers_shrink<72>();
        run_queries<S>(p);
    } else {
        registers_shrink<24>();
        if (warp % WARPS < 2)
            move_dq<S>(p, warp % WARPS);
        else if (warp % WARPS == 2)
            load_jobs<S>(p);
    }
}

template <class S> cudaError_t launch(const Problem &p, int blocks, cudaStream_t stream)
{
    static_assert(sizeof(Shared<S>) <= MAX_SHARED_BYTES);
    cudaError_t status =
        cudaFuncSetAttribute(attention_backward<S>, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared<S>));
    if (status != cudaSuccess)
        return status;
    prepare<S><<<dim3(p.tiles / 2, p.heads), PREPARING_THREADS, 0, stream>>>(p);
    attention_backward<S><<<blocks, 4 * WARPGROUP, sizeof(Shared<S>), stream>>>(p);
    return cudaGetLastError();
}

// Summing dq in bf16 halves its traffic, and rounds it once for each job. Over more terms that would show.
template <class V> cudaError_t launch_variant(const Problem &p, int blocks, cudaStream_t stream)
{
    if constexpr (V::D == 128)
        if (p.reach <= MAX_ROUNDED_REACH)
            return launch<Summing<V, bf16>>(p, blocks, stream);
    return launch<Summing<V, float>>(p, blocks, stream);
}

// In E5M2, a box's row is one head.
cudaError_t encode_dqkv_map(CUtensorMap *map, const AttentionArgs *args)
{
    int width = qkv_width(&args->layout), head_dim = args->layout.head_dim;
    if (!args->dqkv8.format)
        return encode_panel_map(map, args->dqkv, args->tokens, width, width, WARP_ROWS);
    const cuuint64_t sizes[] = {(cuuint64_t)width / 2, (cuuint64_t)args->tokens}, row_bytes[] = {(cuuint64_t)width};
    const cuuint32_t box[] = {(cuuint32_t)head_dim / 2, WARP_ROWS};
    return encode_map(map, args->dqkv, 2, sizes, row_bytes, box,
                      head_dim == PANEL_ROW_BYTES ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B);
}

} // namespace

bool hopper_attention_supports(const AttentionArgs *args)
{
    const HeadLayout &layout = args->layout;
    int qk = layout.head_dim, v = value_dim_of(&layout);
    return (qk == 64 || qk == 128) && (v == qk || v == 128) && layout.seq % (2 * TILE) == 0 &&
           args->tokens * layout.heads <= INT32_MAX;
}

static size_t stats_bytes(const AttentionArgs *args)
{
    return args->documents ? sizeof(QueryStats<true>) + sizeof(Span) : sizeof(QueryStats<false>);
}

size_t hopper_attention_scratch_bytes(const AttentionArgs *args)
{
    size_t head_tiles = args->tokens / TILE * args->layout.heads;
    return head_tiles * (TILE * args->layout.head_dim * sizeof(float) + stats_bytes(args) + 2 * sizeof(int));
}

cudaError_t hopper_attention_backward(const AttentionArgs *args, float *gain_shares, cudaStream_t stream)
{
    const HeadLayout &layout = args->layout;
    int device, processors, out_width = layout.heads * value_dim_of(&layout);
    Problem p;
    p.lse = args->lse;
    p.layout = layout;
    p.keys_apart = args->keys;
    p.unit = args->dqkv8.format ? &args->dqkv8.scale->unit : nullptr;
    p.gain_shares = gain_shares;
    p.tiles = args->tokens / TILE;
    p.row_tiles = layout.seq / TILE;
    p.heads = layout.heads;
    p.kv_heads = layout.kv_heads;
    p.group = layout.heads / layout.kv_heads;
    p.width = qkv_width(&layout);
    p.window = args->window;
    p.reach = (args->window + TILE - 1) / TILE;
    p.jobs = p.tiles / 2 * p.kv_heads;
    p.all_heads = args->tokens / layout.seq * p.kv_heads;
    p.band = std::max((p.reach <= MAX_WIDE_REACH ? WIDE_BAND : NARROW_BAND) / p.group, 1);
    p.scale = args->scale;
    p.scale_log2 = args->scale * LOG2_E;
    p.document_starts = args->document_starts;
    size_t head_tiles = (size_t)p.tiles * p.heads;
    p.dq_sums = (uint8_t *)args->scratch;
    p.stats = p.dq_sums + head_tiles * TILE * layout.head_dim * sizeof(float);
    p.spans = (Span *)((QueryStats<true> *)p.stats + head_tiles);
    p.dq_terms = (int *)((char *)p.stats + head_tiles * stats_bytes(args));
    p.next_job = p.dq_terms + head_tiles;
    float *own_dots = (float *)p.dq_sums; // they have been read before the first sum is written
    p.dots = args->dots ? args->dots : own_dots;

    cudaError_t status;
    if ((status = cudaGetDevice(&device)) ||
        (status = cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device)) ||
        (status = encode_panel_map(&p.qkv_map, args->qkv, args->tokens, p.width, p.width, TILE)) ||
        (status = encode_keys_map(&p.keys_map, args, args->qkv, args->keys, TILE)) ||
        (status = encode_panel_map(&p.dout_map, args->dout, args->tokens, out_width, out_width, TILE)) ||
        (status = encode_dqkv_map(&p.dqkv_map, args)) ||
        (args->keys && (status = encode_keys_map(&p.dkeys_map, args, args->dqkv, args->dkeys, WARP_ROWS))))
        return status;
    if (!args->dots)
        find_dots<<<args->tokens * out_width / (8 * PREPARING_THREADS), PREPARING_THREADS, 0, stream>>>(
            own_dots, (const uint4 *)args->out, (const uint4 *)args->dout);
    int blocks = std::min(p.jobs, processors);
    return with_variant(args, [&](auto variant) { return launch_variant<decltype(variant)>(p, blocks, stream); });
}
