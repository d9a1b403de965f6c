// y = gates * gain * f(x[t - shift]) + add in one pass, and all its gradients in one pass.
#include "backends/cuda/common/vector.cuh"

static __device__ Vec gain_at(const ScaleArgs &a, int column)
{
    return a.gain && column < a.width ? load_floats(a.gain + column) : Vec{{1, 1, 1, 1, 1, 1, 1, 1}};
}

static __device__ float gate_at(const ScaleArgs &a, bool active, int token, int column)
{
    return a.gates && active ? a.gates[int64_t{token} * a.groups + column / (a.width / a.groups)] : 1;
}

static __global__ void __launch_bounds__(512) forward_kernel(ScaleArgs a)
{
    int token = blockIdx.x * blockDim.y + threadIdx.y, column = 8 * threadIdx.x;
    int64_t at = int64_t{token} * a.width + column;
    bool active = column < a.width && token < a.tokens;
    uint4 add = load_raw_if(active, a.add, at);
    Vec x = widen(load_raw_if(active && token % a.seq >= a.shift, a.x, (token - a.shift) * a.stride + column));
    float factor = gate_at(a, active, token, column);
    if (a.normalise)
        factor *= inverse_rms(row_sum(dot(x, x)), a.width);
    if (active)
        store(a.y, at, factor * (gain_at(a, column) * x) + widen(add));
}

// Adds up each group's threads. The whole block must call it.
static __device__ void write_dgates(const ScaleArgs &a, int token, float part)
{
    __shared__ float parts[512];
    float *row = parts + threadIdx.y * blockDim.x;
    int threads = a.width / a.groups / 8;
    __syncthreads(); // an earlier call may still be reading
    row[threadIdx.x] = part;
    __syncthreads();
    if (threadIdx.x >= a.groups || token >= a.tokens)
        return;
    float sum = 0;
#pragma unroll 8
    for (int i = 0; i < threads; i++)
        sum += row[threadIdx.x * threads + i];
    a.dgates[int64_t{token} * a.groups + threadIdx.x] = sum;
}

// Each row of threads covers many tokens of x, and leaves its share of dgain in partials[row, width].
// The last tokens of a row, which nothing reads, stand in for the first, whose dgates are 0.
static __global__ void __launch_bounds__(512) backward_kernel(ScaleArgs a, float *partials)
{
    int column = 8 * threadIdx.x;
    Vec gain = gain_at(a, column), dgain = {};
    for (int first = blockIdx.x * blockDim.y; first < a.tokens; first += gridDim.x * blockDim.y) {
        int source = first + threadIdx.y, position = source % a.seq;
        int reader = source - position + (position + a.shift) % a.seq;
        int64_t at = int64_t{source} * a.width + column;
        bool active = column < a.width && source < a.tokens, is_read = active && position + a.shift < a.seq;
        uint4 add = load_raw_if(active, a.dx_add, at), raw_x = load_raw_if(active, a.x, at);
        Vec dy = widen(load_raw_if(is_read, a.dy, int64_t{reader} * a.width + column)), x = widen(raw_x);
        float gate = gate_at(a, is_read, reader, column), rstd = 1;

        Vec dx = gate * (gain * dy);
        if (a.normalise) {
            float sums[2] = {dot(x, x), dot(x, dx)};
            row_sums(sums);
            rstd = inverse_rms(sums[0], a.width);
            dx = rstd * (dx + -(sums[1] * rstd * rstd / a.width) * x);
        }
        if (active)
            store(a.dx, at, dx + widen(add));
        dgain = dgain + gate * rstd * (dy * x);
        if (a.gates)
            write_dgates(a, reader, rstd * dot(gain * dy, x));
    }
    if (a.gain && column < a.width)
        store_floats(partials + (blockIdx.x * blockDim.y + threadIdx.y) * a.width + column, dgain);
}

void cuda_scale_forward(Backend *self, const ScaleArgs *args)
{
    dim3 block = row_block(args->width);
    forward_kernel<<<divide_up(args->tokens, block.y), block, 0, cuda_of(self)->stream>>>(*args);
    CUDA_LAUNCHED(cuda_of(self));
}

void cuda_scale_backward(Backend *self, const ScaleArgs *args)
{
    Cuda *cuda = cuda_of(self);
    dim3 block = row_block(args->width);
    int resident = 1; // so the partials are 32 bytes for each thread that the card holds, far less than the workspace
    CUDA_TRY(cuda, cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, backward_kernel, block.x * block.y, 0));
    int blocks = min(int64_t{cuda->sms} * resident, divide_up(args->tokens, block.y));
    float *partials = static_cast<float *>(cuda->workspace);
    backward_kernel<<<blocks, block, 0, cuda->stream>>>(*args, partials);
    CUDA_LAUNCHED(cuda);
    if (args->gain)
        cuda_add_partials(cuda, args->dgain, partials, args->width, blocks * block.y, args->width);
}
