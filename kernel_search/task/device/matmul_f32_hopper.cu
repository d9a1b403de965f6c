// Matmuls of bf16 with an fp32 result on Hopper, made for weight gradients: few tiles, and a long k.
// k is cut into as many shares as fill the card. A block multiplies one share of one tile, and has the copy engine add
// that to c, so the order of the sum varies. The blocks of a share run together, and so read it from L2.
// Several waves of blocks gain nothing, and nor do uneven shares that spread the adding over time.
// clang-format off
//@ tune TILE_M 128 192 64
//@ tune TILE_N 256 192 128 64
//@ tune CLUSTER 1 2
//@ require OUTPUT_F32 && !INPUT_F16 && N % 8 == 0 && TILE_M + TILE_N <= 384
//@ let DOWN = cdiv(M, TILE_M * CLUSTER) * CLUSTER
//@ let ACROSS = cdiv(N, TILE_N)
//@ let SHARES = max(1, min(SMS / (DOWN * ACROSS), K / 256))
//@ map a_map of(a) box(A_TRANSPOSED ? 64 : TILE_M, 64) swizzle(128)
//@ map b_map of(b) box(64, 64) swizzle(128)
//@ map c_map of(c) box(16, 32) swizzle(128)
//@ launch start grid(SMS) block(512) args(c, other, M * N / 4)
//@ launch add_share grid(DOWN, ACROSS, SHARES) block(2 * TILE_M + 32) cluster(CLUSTER) shared(226 * 1024) args(a_map, b_map, c_map, cdiv(K, 64))
// clang-format on
#include "kernels/device/product_ring.cuh"

constexpr int DEPTH = 224 * 1024 / ((TILE_M + TILE_N) * PANEL_ROW_BYTES), OUT_PANEL_BYTES = 16 * PANEL_ROW_BYTES;
using Ring = ProductRing<TILE_M, TILE_N, DEPTH, CLUSTER == 2, A_TRANSPOSED, B_TRANSPOSED>;

// In the trainer `other` is c itself, which leaves nothing to do.
extern "C" __global__ void start(float4 *c, const float4 *other, int64_t count)
{
    for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; c != other && i < count; i += gridDim.x * blockDim.x)
        c[i] = other ? other[i] : float4{};
}

// 16 rows by 32 columns of one warp, by way of `out`.
DEVICE void add_panel(const CUtensorMap *c, const float *sums, uint32_t out, int row, int col)
{
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        uint32_t to = out + panel_offset(i % 2 * 8 + lane / 4, i / 2 * 2 + lane % 4 / 2) + lane % 2 * 8;
        asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(to), "f"(sums[2 * i]), "f"(sums[2 * i + 1]) : "memory");
    }
    fence_shared_for_async();
    __syncwarp();
    if (lane == 0)
        asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%1, %2}], [%3];" ::"l"(c),
                     "r"(col), "r"(row), "r"(out)
                     : "memory");
}

extern "C" __global__ void __launch_bounds__(2 * TILE_M + 32, 1)
    add_share(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
              const __grid_constant__ CUtensorMap c, int steps)
{
    constexpr int PANELS = TILE_N / 32;
    static_assert(Ring::WARPS * PANELS * OUT_PANEL_BYTES <= Ring::BYTES);
    Ring ring;
    int warp = warp_uniform(threadIdx.x / 32), row = blockIdx.x * TILE_M, col = blockIdx.y * TILE_N;
    int first = steps * blockIdx.z / gridDim.z, last = steps * (blockIdx.z + 1) / gridDim.z;
    if (warp == Ring::WARPS) {
        for (int step = first; threadIdx.x % 32 == 0 && step < last; step++)
            ring.load(&a, &b, row, col, 64 * step);
    } else {
        float sums[TILE_N / 2];
        ring.multiply(sums, last - first, warp / 4);
        named_sync(1, 32 * Ring::WARPS); // the stages are free, and now take the sums
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++)
            add_panel(&c, sums + 16 * panel, ring.base + (warp * PANELS + panel) * OUT_PANEL_BYTES, row + 16 * warp,
                      col + 32 * panel);
        stores_commit();
        stores_wait<0>();
    }
    ring.meet();
}
