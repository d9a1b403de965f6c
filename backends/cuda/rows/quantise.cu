// A matrix in FP8, both ways round. One kernel finds the longest of the sampled rows, and the next converts tiles.
#include "backends/cuda/common/fp8.cuh"
#include "backends/cuda/common/transpose.cuh"
#include "backends/cuda/common/vector.cuh"

using Tile = ByteTile<2>;
constexpr int THREADS = Tile::THREADS;

// blockIdx.y chooses the matrix.
constexpr int MAX_MATRICES = 48;
struct Matrices {
    QuantiseArgs each[MAX_MATRICES];
};

// THREADS blocks; a warp takes a row at a time.
static __global__ void __launch_bounds__(THREADS) longest_kernel(const __grid_constant__ Matrices all, float *longest)
{
    const QuantiseArgs &a = all.each[blockIdx.y];
    int64_t step = fp8_row_step(a.rows);
    float most = 0;
    for (int64_t row = global_thread() / 32 * step; row < a.rows; row += THREADS * THREADS / 32 * step) {
        float squares = 0;
        for (int col = threadIdx.x % 32 * 8; col < a.cols; col += 32 * 8) {
            Vec x = load(a.x, row * a.cols + col);
            squares += dot(x, x);
        }
        most = fmaxf(most, warp_sum(squares));
    }
    most = block_max(most);
    if (threadIdx.x == 0)
        longest[blockIdx.y * THREADS + blockIdx.x] = sqrtf(most);
}

template <Fp8Format FORMAT>
static __global__ void __launch_bounds__(THREADS)
    convert_kernel(const __grid_constant__ Matrices all, const float *longest)
{
    const QuantiseArgs &a = all.each[blockIdx.y];
    const Tile tile(a.rows, a.cols);
    if (tile.first_row >= a.rows)
        return;
    uint4 raw[4];
#pragma unroll
    for (int r = 0; r < 4; r++)
        raw[r] = load_raw_if(tile.inside(), a.x, tile.element(r));
    Fp8Scale scale =
        longest ? fp8_scale(FORMAT, block_max(longest[blockIdx.y * THREADS + threadIdx.x])) : *a.y.fp8.scale;
    if (longest && global_thread() == 0)
        *a.y.fp8.scale = scale;

    uint32_t bytes[2][4];
#pragma unroll
    for (int r = 0; r < 4; r++) {
        Vec x = 1 / scale.unit * widen(raw[r]);
        bytes[0][r] = pack_fp8<FORMAT>(x[0], x[1], x[2], x[3]);
        bytes[1][r] = pack_fp8<FORMAT>(x[4], x[5], x[6], x[7]);
        if (tile.inside())
            *reinterpret_cast<uint2 *>(static_cast<char *>(a.y.bytes) + tile.element(r)) = {bytes[0][r], bytes[1][r]};
    }
    if (a.y.transposed)
        tile.store_transposed(a.y.transposed, bytes);
}

static __global__ void __launch_bounds__(THREADS) scale_kernel(Fp8 fp8, const float *longest, float headroom)
{
    float reach = headroom * block_max(longest[threadIdx.x]);
    if (threadIdx.x == 0)
        *fp8.scale = fp8_scale(fp8.format, reach);
}

void cuda_find_scale(Cuda *cuda, Fp8 fp8, const void *x, int64_t rows, int cols, float headroom)
{
    float *longest = static_cast<float *>(cuda->workspace);
    longest_kernel<<<THREADS, THREADS, 0, cuda->stream>>>(Matrices{{{rows, cols, x}}}, longest);
    scale_kernel<<<1, THREADS, 0, cuda->stream>>>(fp8, longest, headroom);
    CUDA_LAUNCHED(cuda);
}

static void convert(Cuda *cuda, const Matrices &all, int count, const float *longest)
{
    int64_t tiles = 0;
    for (const QuantiseArgs *a = all.each; a < all.each + count; a++)
        tiles = max(tiles, Tile::count(a->rows, a->cols));
    auto kernel = all.each->y.fp8.format == FP8_E4M3 ? convert_kernel<FP8_E4M3> : convert_kernel<FP8_E5M2>;
    kernel<<<dim3(tiles, count), THREADS, 0, cuda->stream>>>(all, longest);
    CUDA_LAUNCHED(cuda);
}

void cuda_convert_to_fp8(Cuda *cuda, const QuantiseArgs *args)
{
    convert(cuda, {{*args}}, 1, nullptr);
}

void cuda_quantise(Backend *self, const QuantiseArgs *args)
{
    Cuda *cuda = cuda_of(self);
    float *longest = static_cast<float *>(cuda->workspace);
    if (!args->y.bytes) {
        cuda_find_scale(cuda, args->y.fp8, args->x, args->rows, args->cols, DQKV_HEADROOM);
        return;
    }
    while (args) {
        Matrices all = {};
        int count = 0;
        for (; args && count < MAX_MATRICES; args = args->next)
            all.each[count++] = *args;
        longest_kernel<<<dim3(THREADS, count), THREADS, 0, cuda->stream>>>(all, longest);
        convert(cuda, all, count, longest);
    }
}
