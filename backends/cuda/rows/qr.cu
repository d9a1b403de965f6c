// Householder's QR in fp32. A warp keeps one column in its registers, and a block has a panel of eight columns.
// Row j of the scratch holds column j, and then its reflection I - v v^T as v. No sum depends on timing.
#include "backends/cuda/common/vector.cuh"

enum { PANEL = 8 };

// Lane l has rows l, l + 32, and so on; those past the side are 0.
template <int EACH> struct Column {
    float x[EACH];
    int side;

#define FOR_ROWS(i, row) _Pragma("unroll") for (int i = 0, row = threadIdx.x; i < EACH; i++, row += 32)

    __device__ void read(const float *from, int step)
    {
        FOR_ROWS(i, row) x[i] = row < side ? from[row * step] : 0;
    }

    __device__ void write(float *to, int step) const
    {
        FOR_ROWS(i, row) if (row < side) to[row * step] = x[i];
    }

    __device__ void reflect(const float *v)
    {
        float along = 0;
        FOR_ROWS(i, row) along += row < side ? x[i] * v[row] : 0;
        along = warp_sum(along);
        FOR_ROWS(i, row) x[i] -= row < side ? along * v[row] : 0;
    }

    // x becomes the v that takes x[from:] onto its first axis. Dividing by the largest value keeps squares in range.
    __device__ void make_reflection(int from)
    {
        float top = 0, squares = 0, first = 0;
        FOR_ROWS(i, row) top = fmaxf(top, row < from ? 0 : fabsf(x[i]));
        for (int step = 16; step > 0; step /= 2)
            top = fmaxf(top, __shfl_xor_sync(~0U, top, step));
        float shrink = top < QR_NEGLIGIBLE ? 0 : 1 / top;
        FOR_ROWS(i, row)
        {
            x[i] = row < from ? 0 : x[i] * shrink;
            squares += x[i] * x[i];
            first += row == from ? x[i] : 0;
        }
        first = warp_sum(first);
        float length = sqrtf(warp_sum(squares)), scale = shrink == 0 ? 0 : rsqrtf(length * (length + fabsf(first)));
        FOR_ROWS(i, row) x[i] = scale * (row == from ? first + copysignf(length, first) : x[i]);
    }
};

// The columns from `first` on take the reflections of the panel before them, and the first block makes the next ones.
template <int EACH> static __global__ void __launch_bounds__(32 * PANEL) factor_kernel(QrArgs a, int first)
{
    if (a.when && *a.when == 0)
        return;
    int64_t matrix = int64_t{blockIdx.y} * a.stride * a.stride;
    float *columns = a.scratch + matrix;
    int j = first + blockIdx.x * PANEL + threadIdx.y;
    Column<EACH> column;
    column.side = j < a.side ? a.side : 0;
    column.read(first ? columns + j * a.stride : a.a + matrix + j, first ? 1 : a.stride);
#pragma unroll 1
    for (int k = max(first - PANEL, 0); k < first; k++)
        column.reflect(columns + k * a.stride);
    if (blockIdx.x > 0) {
        column.write(columns + j * a.stride, 1);
        return;
    }
#pragma unroll 1
    for (int k = first; k < min(first + PANEL, a.side); k++) {
        if (j == k) {
            column.make_reflection(k);
            column.write(columns + k * a.stride, 1);
        }
        __syncthreads();
        if (j > k)
            column.reflect(columns + k * a.stride);
    }
}

// Column j of Q is axis j, with the sign of R's diagonal, taken back through the reflections.
template <int EACH> static __global__ void __launch_bounds__(32 * PANEL) basis_kernel(QrArgs a)
{
    int j = blockIdx.x * PANEL + threadIdx.y;
    if ((a.when && *a.when == 0) || j >= a.side)
        return;
    int64_t matrix = int64_t{blockIdx.y} * a.stride * a.stride;
    const float *columns = a.scratch + matrix;
    float sign = columns[j * a.stride + j] > 0 ? -1 : 1;
    Column<EACH> column;
    column.side = a.side;
    FOR_ROWS(i, row) column.x[i] = row == j ? sign : 0;
#pragma unroll 1
    for (int k = j; k >= 0; k--)
        column.reflect(columns + k * a.stride);
    column.write(a.a + matrix + j, a.stride);
}

template <int EACH> static void launch(const QrArgs &a, cudaStream_t stream)
{
    dim3 threads(32, PANEL);
    for (int first = 0; first < a.side; first += PANEL)
        factor_kernel<EACH><<<dim3(divide_up(a.side - first, PANEL), a.batch), threads, 0, stream>>>(a, first);
    basis_kernel<EACH><<<dim3(divide_up(a.side, PANEL), a.batch), threads, 0, stream>>>(a);
}

void cuda_qr(Backend *self, const QrArgs *args)
{
    auto run = args->side <= 512 ? launch<16> : args->side <= 2048 ? launch<64> : launch<QR_MAX_SIDE / 32>;
    run(*args, cuda_of(self)->stream);
}
