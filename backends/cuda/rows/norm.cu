// y = x / rms(x), and its gradient. Forward moves the row twice; backward three times, or four with dx_add.
#include "backends/cuda/common/vector.cuh"

// Two rows to a thread keep enough loads in flight with only one input.
constexpr int ROWS = 2;

static __global__ void __launch_bounds__(512) forward_kernel(NormArgs a)
{
    int64_t first = (int64_t{blockIdx.x} * blockDim.y + threadIdx.y) * ROWS;
    int column = 8 * threadIdx.x;
    uint4 raw[ROWS];
    float squares[ROWS];
    for (int r = 0; r < ROWS; r++)
        raw[r] = load_raw_if(column < a.width && first + r < a.tokens, a.x, (first + r) * a.width + column);
    for (int r = 0; r < ROWS; r++)
        squares[r] = dot(widen(raw[r]), widen(raw[r]));
    row_sums(squares);
    for (int r = 0; r < ROWS; r++) {
        if (column >= a.width || first + r >= a.tokens)
            continue;
        float rstd = inverse_rms(squares[r], a.width);
        store(a.y, (first + r) * a.width + column, rstd * widen(raw[r]));
        if (column == 0)
            a.rstd[first + r] = rstd;
    }
}

// dx = rstd (dy - y mean(dy y)) + dx_add
static __global__ void __launch_bounds__(512) backward_kernel(NormArgs a)
{
    int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y, at = row * a.width + 8 * threadIdx.x;
    bool active = 8 * threadIdx.x < a.width && row < a.tokens;
    uint4 add = load_raw_if(active, a.dx_add, at);
    float rstd = active ? a.rstd[row] : 0;
    Vec y = widen(load_raw_if(active, a.y, at)), dy = widen(load_raw_if(active, a.dy, at));
    float mean = row_sum(dot(y, dy)) / a.width;
    if (active)
        store(a.dx, at, rstd * (dy + -mean * y) + widen(add));
}

void cuda_norm_forward(Backend *self, const NormArgs *args)
{
    dim3 block = row_block(args->width);
    forward_kernel<<<divide_up(args->tokens, block.y * ROWS), block, 0, cuda_of(self)->stream>>>(*args);
    CUDA_LAUNCHED(cuda_of(self));
}

void cuda_norm_backward(Backend *self, const NormArgs *args)
{
    dim3 block = row_block(args->width);
    backward_kernel<<<divide_up(args->tokens, block.y), block, 0, cuda_of(self)->stream>>>(*args);
    CUDA_LAUNCHED(cuda_of(self));
}
