// Matmuls with a bf16 result on Hopper, with the tile, stages and cluster left open. Blocks are persistent.
// The two blocks of a cluster lie one above the other and share each read of b. Or, where there are too few tiles to
// fill the card, the SPLIT blocks of a cluster take one tile, each a share of k, and add up through shared memory.
// clang-format off
//@ tune TILE_M 128 64
//@ tune TILE_N 256 192 128 64
//@ tune STAGES 4 8
//@ tune CLUSTER 1 2
//@ tune SPLIT 1 2 4 8
//@ require SPLIT == 1 || (CLUSTER == 1 && STAGES == 4 && TILE_N <= 128)
//@ require !OUTPUT_F32 && !INPUT_F16 && N % 8 == 0
//@ let TILES = cdiv(M, TILE_M * CLUSTER) * cdiv(N, TILE_N)
//@ let BYTES = STAGES * (TILE_M + TILE_N) * 128 + TILE_M * 256 + 2048
//@ map a_map of(a) box(A_TRANSPOSED ? 64 : TILE_M, 64) swizzle(128)
//@ map b_map of(b) box(64, 64) swizzle(128)
//@ map c_map of(c) box(16, 64) swizzle(128)
//@ launch matmul grid(SPLIT > 1 ? TILES * SPLIT : min(TILES, SMS / CLUSTER) * CLUSTER) block(2 * TILE_M + 32) cluster(CLUSTER * SPLIT) shared(BYTES) args(a_map, b_map, c_map, other, M, N, TILES, cdiv(N, TILE_N), cdiv(K, 64 * SPLIT))
// clang-format on
#include "kernels/device/product_ring.cuh"

using Ring = ProductRing<TILE_M, TILE_N, STAGES, CLUSTER == 2, A_TRANSPOSED, B_TRANSPOSED>;
constexpr int WARPS = Ring::WARPS, OUT_PANEL_BYTES = 16 * PANEL_ROW_BYTES; // two for each warp follow the stages

DEVICE float ending(float sum, float other)
{
    return ENDING == 1 ? sum + other : ENDING == 2 ? fmaxf(sum, 0) * sum : ENDING == 3 ? 2 * sum * sqrtf(other) : sum;
}

// `other` may be c itself.
struct Result {
    const CUtensorMap *map;
    const __nv_bfloat16 *other;
    int m, n;
};

// Calls one warp's 16 rows of `other` into L2, while the tile is multiplied.
DEVICE void prefetch_other(const Result &c, int row, int col)
{
    int lane = threadIdx.x % 32;
    row += lane % 16;
    for (int at = col + lane / 16 * 64; row < c.m && at < min(c.n, col + TILE_N); at += 128)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(c.other + int64_t{row} * c.n + at));
}

// 16 rows by 64 columns of one warp, by way of `out`.
DEVICE void store_sums(const Result &c, const float *sums, uint32_t out, int row, int col)
{
    int lane = threadIdx.x % 32;
    int own_col = col + lane % 4 * 2;
    uint32_t pairs[16];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int own_row = row + 8 * half + lane / 4, inside = own_row < c.m ? (c.n - col) / 8 : 0;
        auto *from = reinterpret_cast<const uint32_t *>(c.other + int64_t{own_row} * c.n + own_col);
        uint32_t others[8];
#pragma unroll
        for (int j = 0; j < 8; j++)
            others[j] = ENDING % 2 && j < inside ? from[4 * j] : 0;
#pragma unroll
        for (int j = 0; j < 8; j++) {
            const float *sum = sums + 4 * j + 2 * half;
            float2 other = unpack_bf16(others[j]);
            pairs[2 * j + half] = pack_bf16(ending(sum[0], other.x), ending(sum[1], other.y));
        }
        __syncwarp(); // keeps later loads from crowding the registers
    }
    if (lane == 0)
        stores_wait_read<1>();
    __syncwarp();
#pragma unroll
    for (int j = 0; j < 4; j++)
        store_matrices(out + panel_offset(lane % 16, 2 * j + lane / 16), pairs + 4 * j);
    fence_shared_for_async();
    __syncwarp();
    if (lane == 0) {
        store_panel(c.map, row, col, out);
        stores_commit();
    }
}

// Warp w's rows are finished by block w % SPLIT. The other blocks write their sums over its stages, in the order of
// the threads that hold them. Every thread calls it, and it returns whether this warp has a total.
DEVICE bool add_shares(float (&sums)[TILE_N / 2], uint32_t stages, int warp)
{
    constexpr int QUADS = TILE_N / 8, SHARE_BYTES = QUADS * 32 * 16;
    static_assert(SPLIT == 1 || (WARPS + SPLIT - 1) / SPLIT * SPLIT * SHARE_BYTES <= Ring::BYTES);
    int rank = blockIdx.x % SPLIT, owner = warp % SPLIT;
    uint32_t shares = stages + warp / SPLIT * SPLIT * SHARE_BYTES + threadIdx.x % 32 * 16, remote;
    __syncwarp();
    cluster_sync(); // every block is done with its stages
    if (warp < WARPS && owner != rank) {
        asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(shares + rank * SHARE_BYTES), "r"(owner));
#pragma unroll
        for (int i = 0; i < QUADS; i++)
            asm volatile("st.shared::cluster.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(remote + 512 * i), "f"(sums[4 * i]),
                         "f"(sums[4 * i + 1]), "f"(sums[4 * i + 2]), "f"(sums[4 * i + 3])
                         : "memory");
    }
    cluster_sync();
    if (warp == WARPS || owner != rank)
        return false;
    for (int other = 1; other < SPLIT; other++) {
        auto *share =
            static_cast<const float4 *>(__cvta_shared_to_generic(shares + (rank + other) % SPLIT * SHARE_BYTES));
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            float4 part = share[32 * i];
            sums[4 * i] += part.x;
            sums[4 * i + 1] += part.y;
            sums[4 * i + 2] += part.z;
            sums[4 * i + 3] += part.w;
        }
    }
    return true;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS + 32, 1)
    matmul(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
           const __grid_constant__ CUtensorMap c_map, const __nv_bfloat16 *other, int m, int n, int tiles,
           int tiles_across, int steps)
{
    int warp = warp_uniform(threadIdx.x / 32), first = blockIdx.x / (CLUSTER * SPLIT),
        stride = gridDim.x / (CLUSTER * SPLIT);
    int first_step = blockIdx.x % SPLIT * steps; // a share past the end of k reads zeros
    auto row = [&](int tile) { return (tile / tiles_across * CLUSTER + (int)blockIdx.x % CLUSTER) * TILE_M; };
    auto col = [&](int tile) { return tile % tiles_across * TILE_N; };
    if (warp == WARPS) // or the first load and the first store would each wait for a map
        for (const CUtensorMap *map : {&a, &b, &c_map})
            asm volatile("prefetch.tensormap [%0];" ::"l"(map));
    Ring ring;
    unsigned stored = 0;
    float sums[TILE_N / 2];
    const Result result = {&c_map, other, m, n};
    auto store_tile = [&](int tile) {
#pragma unroll
        for (int panel = 0; panel < TILE_N / 64; panel++)
            store_sums(result, sums + 32 * panel, ring.base + Ring::BYTES + (2 * warp + stored++ % 2) * OUT_PANEL_BYTES,
                       row(tile) + 16 * warp, col(tile) + 64 * panel);
    };
    if (warp == WARPS) {
        for (int tile = first; threadIdx.x % 32 == 0 && tile < tiles; tile += stride)
            for (int step = first_step; step < first_step + steps; step++)
                ring.load(&a, &b, row(tile), col(tile), 64 * step);
    } else {
        for (int tile = first; tile < tiles; tile += stride) {
            if (ENDING % 2)
                prefetch_other(result, row(tile) + 16 * warp, col(tile));
            ring.multiply(sums, steps, warp / 4);
            if (SPLIT == 1)
                store_tile(tile);
        }
    }
    if (SPLIT > 1 && add_shares(sums, ring.base, warp))
        store_tile(first);
    if (threadIdx.x % 32 == 0)
        stores_wait<0>();
    ring.meet();
}
