// Every bf16 product task on Hopper: the trainer's product, with its tile, stages and cluster left open.
// Blocks are persistent. One thread streams tiles into a ring of stages, and each warpgroup multiplies 64 rows.
// The two blocks of a cluster lie one above the other and share each read of b. Or, where there are too few tiles to
// fill the card, the SPLIT blocks of a cluster take one tile, each a share of k, and add up through shared memory.
// clang-format off
//@ tune TILE_M 128 64
//@ tune TILE_N 256 192 128 64
//@ tune STAGES 4 8
//@ tune CLUSTER 1 2
//@ tune SPLIT 1 2 4 8
//@ require SPLIT == 1 || (CLUSTER == 1 && STAGES == 4 && TILE_N <= 128)
//@ require !INPUT_F16 && N % 8 == 0
//@ let TILES = cdiv(M, TILE_M * CLUSTER) * cdiv(N, TILE_N)
//@ let BYTES = STAGES * (TILE_M + TILE_N) * 128 + TILE_M * 256 + 16 * STAGES + 1024
//@ map a_map of(a) box(A_TRANSPOSED ? 64 : TILE_M, 64) swizzle(128)
//@ map b_map of(b) box(64, 64) swizzle(128)
//@ map c_map of(c) box(16, OUTPUT_F32 ? 32 : 64) swizzle(128)
//@ launch product grid(SPLIT > 1 ? TILES * SPLIT : min(TILES, SMS / CLUSTER) * CLUSTER) block(2 * TILE_M + 32) cluster(CLUSTER * SPLIT) shared(BYTES) args(a_map, b_map, c_map, other, c, M, N, TILES, cdiv(N, TILE_N), cdiv(K, 64 * SPLIT))
// clang-format on
#include "backends/cuda/hopper/cluster.cuh"

constexpr int WARPS = TILE_M / 16, B_PANEL_BYTES = 64 * PANEL_ROW_BYTES, OUT_PANEL_BYTES = 16 * PANEL_ROW_BYTES;
constexpr int A_BYTES = TILE_M * PANEL_ROW_BYTES, STAGE_BYTES = A_BYTES + TILE_N * PANEL_ROW_BYTES;
constexpr Major A_MAJOR = A_TRANSPOSED ? MN_MAJOR : K_MAJOR, B_MAJOR = B_TRANSPOSED ? K_MAJOR : MN_MAJOR;

// Shared memory: the stages, two panels for each warp's results, and the barriers. `turn` counts steps of k.
struct Shared {
    uint32_t base;
    DEVICE uint32_t stage(unsigned turn) const
    {
        return base + turn % STAGES * STAGE_BYTES;
    }
    DEVICE uint32_t out(int warp, unsigned panel) const
    {
        return base + STAGES * STAGE_BYTES + (2 * warp + panel % 2) * OUT_PANEL_BYTES;
    }
    DEVICE uint32_t full(unsigned turn) const
    {
        return out(WARPS, 0) + 16 * (turn % STAGES);
    }
    DEVICE uint32_t empty(unsigned turn) const
    {
        return full(turn) + 8;
    }
};

DEVICE void load_stage(Shared shared, unsigned turn, const CUtensorMap *a, const CUtensorMap *b, int row, int col,
                       int k)
{
    uint32_t to = shared.stage(turn), full = shared.full(turn);
    barrier_wait(shared.empty(turn), turn / STAGES % 2 ^ 1);
    barrier_expect(full, STAGE_BYTES);
    if (!A_TRANSPOSED)
        load_panel(to, a, row, k, full);
    for (int panel = 0; A_TRANSPOSED && panel < TILE_M / 64; panel++)
        load_panel(to + panel * B_PANEL_BYTES, a, k, row + 64 * panel, full);
    for (int panel = blockIdx.x % CLUSTER; panel < TILE_N / 64; panel += CLUSTER) {
        int n = col + 64 * panel, b_row = B_TRANSPOSED ? n : k, b_col = B_TRANSPOSED ? k : n;
        if (CLUSTER == 2)
            load_panel_for_pair(to + A_BYTES + panel * B_PANEL_BYTES, b, b_row, b_col, full);
        else
            load_panel(to + A_BYTES + panel * B_PANEL_BYTES, b, b_row, b_col, full);
    }
}

DEVICE void release_stage(Shared shared, unsigned turn)
{
    int lane = threadIdx.x % 32;
    if (CLUSTER == 2 && lane < 2)
        barrier_arrive_in(shared.empty(turn), lane);
    if (CLUSTER == 1 && lane == 0)
        barrier_arrive(shared.empty(turn));
}

DEVICE void multiply_tile(float (&sums)[TILE_N / 2], Shared shared, unsigned &turn, int steps, int group)
{
    for (int step = 0; step < steps; step++, turn++) {
        barrier_wait(shared.full(turn), turn / STAGES % 2);
        uint64_t a = panel_descriptor(shared.stage(turn) + group * B_PANEL_BYTES, A_TRANSPOSED ? B_PANEL_BYTES : 16);
        uint64_t b = panel_descriptor(shared.stage(turn) + A_BYTES, B_TRANSPOSED ? 16 : B_PANEL_BYTES);
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < 4; k++)
            wgmma<A_MAJOR, B_MAJOR>(sums, descriptor_plus(a, k * (A_TRANSPOSED ? 16 * PANEL_ROW_BYTES : 32)),
                                    descriptor_plus(b, k * (B_TRANSPOSED ? 32 : 16 * PANEL_ROW_BYTES)), step || k);
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0)
            release_stage(shared, turn - 1);
    }
    wgmma_wait<0>();
    pin(sums);
    release_stage(shared, turn - 1);
}

DEVICE float ending(float sum, float other)
{
    return ENDING == 1 ? sum + other : ENDING == 2 ? fmaxf(sum, 0) * sum : ENDING == 3 ? 2 * sum * sqrtf(other) : sum;
}

// `other` may be c itself.
struct Result {
    const CUtensorMap *map;
    const void *other;
    void *c;
    int m, n;
};

// Calls one warp's 16 rows of `other` into L2, while the tile is multiplied.
DEVICE void prefetch_other(const Result &c, int row, int col)
{
    constexpr int SIZE = OUTPUT_F32 ? 4 : 2, LINE = 128 / SIZE;
    int lane = threadIdx.x % 32;
    row += lane % 16;
    for (int at = col + lane / 16 * LINE; row < c.m && at < min(c.n, col + TILE_N); at += 2 * LINE)
        asm volatile(
            "prefetch.global.L2 [%0];" ::"l"(static_cast<const char *>(c.other) + (int64_t{row} * c.n + at) * SIZE));
}

// 16 rows by 64 columns of one warp. fp32 goes straight from the registers, and bf16 through shared memory.
DEVICE void store_sums(const Result &c, const float *sums, uint32_t out, int row, int col)
{
    int lane = threadIdx.x % 32;
    int own_col = col + lane % 4 * 2;
    uint32_t pairs[16];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int own_row = row + 8 * half + lane / 4, inside = own_row < c.m ? (c.n - col) / 8 : 0;
        int64_t first = (int64_t{own_row} * c.n + own_col) / 2;
        float2 wide[8] = {};
        uint32_t narrow[8] = {};
#pragma unroll
        for (int j = 0; j < 8; j++) {
            if (ENDING % 2 && OUTPUT_F32 && j < inside)
                wide[j] = static_cast<const float2 *>(c.other)[first + 4 * j];
            if (ENDING % 2 && !OUTPUT_F32 && j < inside)
                narrow[j] = static_cast<const uint32_t *>(c.other)[first + 4 * j];
        }
#pragma unroll
        for (int j = 0; j < 8; j++) {
            const float *sum = sums + 4 * j + 2 * half;
            float2 other = OUTPUT_F32 ? wide[j] : unpack_bf16(narrow[j]);
            float2 result = {ending(sum[0], other.x), ending(sum[1], other.y)};
            pairs[2 * j + half] = pack_bf16(result.x, result.y);
            if (OUTPUT_F32 && j < inside)
                static_cast<float2 *>(c.c)[first + 4 * j] = result;
        }
        __syncwarp(); // keeps later loads from crowding the registers
    }
    if (OUTPUT_F32)
        return;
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

DEVICE void meet()
{
    __syncwarp();
    if (CLUSTER == 2)
        cluster_sync();
    else
        __syncthreads();
}

// Warp w's rows are finished by block w % SPLIT. The other blocks write their sums over its stages, in the order of
// the threads that hold them. Every thread calls it, and it returns whether this warp has a total.
DEVICE bool add_shares(float (&sums)[TILE_N / 2], Shared shared, int warp)
{
    constexpr int QUADS = TILE_N / 8, SHARE_BYTES = QUADS * 32 * 16;
    static_assert(SPLIT == 1 || (WARPS + SPLIT - 1) / SPLIT * SPLIT * SHARE_BYTES <= STAGES * STAGE_BYTES);
    int rank = blockIdx.x % SPLIT, owner = warp % SPLIT;
    uint32_t shares = shared.base + warp / SPLIT * SPLIT * SHARE_BYTES + threadIdx.x % 32 * 16, remote;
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
    product(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
            const __grid_constant__ CUtensorMap c_map, const void *other, void *c, int m, int n, int tiles,
            int tiles_across, int steps)
{
    extern __shared__ char memory[];
    const Shared shared{(shared_address(memory) + 1023) & ~1023U};
    int warp = warp_uniform(threadIdx.x / 32), first = blockIdx.x / (CLUSTER * SPLIT),
        stride = gridDim.x / (CLUSTER * SPLIT);
    int first_step = blockIdx.x % SPLIT * steps; // a share past the end of k reads zeros
    auto row = [&](int tile) { return (tile / tiles_across * CLUSTER + (int)blockIdx.x % CLUSTER) * TILE_M; };
    auto col = [&](int tile) { return tile % tiles_across * TILE_N; };
    if (warp == WARPS && threadIdx.x % 32 < 3) // or the first load and the first store would each wait for a map
        asm volatile("prefetch.tensormap [%0];" ::"l"(threadIdx.x % 32 == 0   ? &a
                                                      : threadIdx.x % 32 == 1 ? &b
                                                                              : &c_map));
    if (threadIdx.x == 0) {
        for (int stage = 0; stage < STAGES; stage++) {
            barrier_init(shared.full(stage), 1);
            barrier_init(shared.empty(stage), WARPS * CLUSTER);
        }
        fence_shared_for_async();
    }
    meet();
    unsigned turn = 0, stored = 0;
    float sums[TILE_N / 2];
    const Result result = {&c_map, other, c, m, n};
    auto store_tile = [&](int tile) {
#pragma unroll
        for (int panel = 0; panel < TILE_N / 64; panel++)
            store_sums(result, sums + 32 * panel, shared.out(warp, stored++), row(tile) + 16 * warp,
                       col(tile) + 64 * panel);
    };
    if (warp == WARPS) {
        for (int tile = first; threadIdx.x % 32 == 0 && tile < tiles; tile += stride)
            for (int step = first_step; step < first_step + steps; step++)
                load_stage(shared, turn++, &a, &b, row(tile), col(tile), 64 * step);
    } else {
        for (int tile = first; tile < tiles; tile += stride) {
            if (ENDING % 2)
                prefetch_other(result, row(tile) + 16 * warp, col(tile));
            multiply_tile(sums, shared, turn, steps, warp / 4);
            if (SPLIT == 1)
                store_tile(tile);
        }
    }
    if (SPLIT > 1 && add_shares(sums, shared, warp))
        store_tile(first);
    if (threadIdx.x % 32 == 0)
        stores_wait<0>();
    meet(); // a block stays until its partner has stopped signalling it
}
