#include "backends/cuda/rows/fp8_passes.h"

#include "backends/cuda/common/fp8.cuh"
#include "backends/cuda/common/transpose.cuh"
#include "backends/cuda/common/vector.cuh"

using Tile = ByteTile<4>;
constexpr int THREADS = Tile::THREADS;

template <Fp8Format FORMAT> static __device__ void store_fp8(void *tensor, int64_t element, const Vec &x)
{
    static_cast<uint2 *>(tensor)[element / 8] = {pack_fp8<FORMAT>(x[0], x[1], x[2], x[3]),
                                                 pack_fp8<FORMAT>(x[4], x[5], x[6], x[7])};
}

static __device__ Vec load_e4m3(const void *tensor, int64_t element)
{
    uint2 words = static_cast<const uint2 *>(tensor)[element / 8];
    Vec x;
    FOR_8(i) x[i] = __half2float(__nv_cvt_fp8_to_halfraw((i < 4 ? words.x : words.y) >> i % 4 * 8, __NV_E4M3));
    return x;
}

template <bool BACKWARD>
static __global__ void epilogue_kernel(const __grid_constant__ MatmulArgs p, const void *sums, int64_t first,
                                       int64_t count)
{
    int64_t at = 8 * global_thread();
    if (at >= count)
        return;
    Vec x = load(sums, at);
    Fp8Scale scale = fp8_result_scale(&p);
    if (first + at == 0)
        *p.c8.scale = scale;
    if (BACKWARD) {
        Vec y = p.activated8.scale->unit * load_e4m3(p.activated, first + at);
        FOR_8(i) x[i] *= 2 * sqrtf(y[i]);
    } else {
        FOR_8(i) x[i] = x[i] <= p.threshold ? 0 : (x[i] - p.threshold) * (x[i] - p.threshold);
    }
    store_fp8<BACKWARD ? FP8_E5M2 : FP8_E4M3>(p.c, first + at, 1 / scale.unit * x);
}

void cuda_fp8_epilogue(Cuda *cuda, const MatmulArgs *args, const void *sums, int64_t first_row, int64_t rows)
{
    int64_t count = rows * args->n;
    auto kernel = args->epilogue == EPILOGUE_RELU2 ? epilogue_kernel<false> : epilogue_kernel<true>;
    kernel<<<divide_up(count, 8 * THREADS), THREADS, 0, cuda->stream>>>(*args, sums, first_row * args->n, count);
    CUDA_LAUNCHED(cuda);
}

static __global__ void __launch_bounds__(THREADS) transpose_kernel(void *y, const char *x, int64_t rows, int64_t cols)
{
    const Tile tile(rows, cols);
    uint32_t words[4][4];
#pragma unroll
    for (int r = 0; r < 4; r++) {
        uint4 chunk = tile.inside() ? *reinterpret_cast<const uint4 *>(x + tile.element(r)) : uint4{};
        words[0][r] = chunk.x, words[1][r] = chunk.y, words[2][r] = chunk.z, words[3][r] = chunk.w;
    }
    tile.store_transposed(y, words);
}

void cuda_transpose_bytes(Cuda *cuda, void *y, const void *x, int64_t rows, int64_t cols)
{
    transpose_kernel<<<Tile::count(rows, cols), THREADS, 0, cuda->stream>>>(y, static_cast<const char *>(x), rows,
                                                                            cols);
    CUDA_LAUNCHED(cuda);
}
