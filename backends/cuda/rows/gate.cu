// gates = scale * sigmoid(x[:, :inputs] weight^T), and its gradients. It reads only the start of each row.
// The grids are [the gates of a chain, tiles of tokens].
#include "backends/cuda/common/vector.cuh"

namespace
{

constexpr int THREADS = 256;

struct Gates {
    GateArgs each[MAX_GATES_AT_ONCE];
};

// A thread takes a token, and so a warp reads one weight at a time.
__global__ void __launch_bounds__(THREADS) forward_kernel(const __grid_constant__ Gates all, int count)
{
    constexpr int GROUPS = 8, VECTORS = 4; // at a time
    extern __shared__ float4 weights[];
    const GateArgs &a = all.each[blockIdx.x % count];
    for (int i = threadIdx.x; i < a.groups * a.inputs / 4; i += THREADS)
        weights[i] = reinterpret_cast<const float4 *>(a.weight)[i];
    __syncthreads();
    int64_t token = int64_t{blockIdx.x / count} * THREADS + threadIdx.x;
    for (int group = 0; group < a.groups && token < a.tokens; group += GROUPS) {
        float sums[GROUPS] = {};
        for (int first = 0; first < a.inputs; first += 8 * VECTORS) {
            uint4 x[VECTORS];
#pragma unroll
            for (int v = 0; v < VECTORS; v++)
                x[v] = load_raw_if(first + 8 * v < a.inputs, a.x, token * a.width + first + 8 * v);
#pragma unroll
            for (int v = 0; v < VECTORS; v++)
#pragma unroll
                for (int g = 0; g < GROUPS; g++)
                    if (first + 8 * v < a.inputs && group + g < a.groups)
                        sums[g] +=
                            dot(widen(x[v]), load_floats(&weights[((group + g) * a.inputs + first) / 4 + 2 * v].x));
        }
#pragma unroll
        for (int g = 0; g < GROUPS; g++)
            if (group + g < a.groups)
                a.gates[token * a.groups + group + g] = a.scale != 0 ? a.scale / (1 + __expf(-sums[g])) : sums[g];
    }
}

constexpr int TILE = 64;                          // tokens
constexpr int SLICES = 8, SUMS_STRIDE = TILE + 8; // neighbouring lanes share out a tile's tokens for dweight

// Each block covers several tiles, and leaves its share of dweight in partials[the gate, block, `weights`].
__global__ void __launch_bounds__(THREADS)
    backward_kernel(const __grid_constant__ Gates all, float *partials, int weights)
{
    extern __shared__ uint4 x[]; // [TILE, vectors | 1]
    const GateArgs &a = all.each[blockIdx.x];
    int vectors = a.inputs / 8, stride = vectors | 1;
    float *dsums = reinterpret_cast<float *>(x + TILE * stride); // [groups, SUMS_STRIDE]
    float *dweight = partials + (blockIdx.x * gridDim.y + blockIdx.y) * weights;
    for (int64_t first = int64_t{blockIdx.y} * TILE; first < a.tokens; first += gridDim.y * TILE) {
        auto element = [&](int job, int width) { return (first + job / vectors) * width + job % vectors * 8; };
        int count = min(int64_t{TILE}, a.tokens - first);
        uint4 first_x = load_raw_if(threadIdx.x < count * vectors, a.x, element(threadIdx.x, a.width));
        uint4 first_dx =
            load_raw_if(threadIdx.x < count * vectors && !a.replaces, a.dx, element(threadIdx.x, a.dx_width));
#pragma unroll 2
        for (int job = threadIdx.x; job < TILE * a.groups; job += THREADS) {
            int64_t at = first * a.groups + min(job, count * a.groups - 1);
            float gate = a.gates[at], dgate = 0;
#pragma unroll 2
            for (int part = 0; part < a.parts; part++)
                dgate += a.dgates[at * a.parts + part];
            dgate *= a.scale != 0 ? gate * (1 - gate / a.scale) : 1;
            dsums[job % a.groups * SUMS_STRIDE + job / a.groups] = job < count * a.groups ? dgate : 0;
        }
        for (int job = threadIdx.x; job < TILE * vectors; job += THREADS)
            x[job / vectors * stride + job % vectors] =
                job < THREADS ? first_x : load_raw_if(job < count * vectors, a.x, element(job, a.width));
        __syncthreads();
        for (int job = threadIdx.x; job < count * vectors; job += THREADS) {
            Vec dx = widen(job < THREADS ? first_dx : load_raw_if(!a.replaces, a.dx, element(job, a.dx_width)));
            for (int group = 0; group < a.groups; group++)
                dx = dx + dsums[group * SUMS_STRIDE + job / vectors] *
                              load_floats(a.weight + group * a.inputs + job % vectors * 8);
            store(a.dx, element(job, a.dx_width), dx);
        }
        for (int top = threadIdx.x / 32 * 32; top < a.groups * vectors * SLICES; top += THREADS) {
            int job = (top + threadIdx.x % 32) / SLICES, slice = threadIdx.x % SLICES;
            int group = min(job / vectors, a.groups - 1);
            Vec sum = {};
#pragma unroll
            for (int token = 0; token < TILE; token += SLICES)
                sum = sum +
                      dsums[group * SUMS_STRIDE + token + slice] * widen(x[(token + slice) * stride + job % vectors]);
                // Each step halves the lanes to add, and the columns that a lane keeps.
#pragma unroll
            for (int half = 4; half > 0; half /= 2)
#pragma unroll
                for (int i = 0; i < half; i++)
                    sum[i] = (slice & half ? sum[half + i] : sum[i]) +
                             __shfl_xor_sync(~0U, slice & half ? sum[i] : sum[half + i], half);
            if (job < a.groups * vectors)
                dweight[8 * job + slice] = sum[0] + (first < gridDim.y * TILE ? 0 : dweight[8 * job + slice]);
        }
        __syncthreads();
    }
}

// A block takes 8 weights of a gate. The grid is [the gates, their weights / 8].
__global__ void __launch_bounds__(THREADS)
    weights_kernel(const __grid_constant__ Gates all, const float *partials, int weights, int blocks)
{
    const GateArgs &a = all.each[blockIdx.x];
    int first = 8 * blockIdx.y;
    if (first >= a.groups * a.inputs)
        return;
    Vec sum = {};
#pragma unroll 4
    for (int block = threadIdx.x; block < blocks; block += THREADS)
        sum = sum + load_floats(partials + (blockIdx.x * blocks + block) * weights + first);
    row_sums(sum.v);
    if (threadIdx.x == 0)
        store_floats(a.dweight + first, load_floats(a.dweight + first) + sum);
}

struct Chain {
    Gates all = {};
    int count = 0, groups = 0, inputs = 0; // the most of any

    explicit Chain(const GateArgs *args)
    {
        for (; args; args = args->next) {
            all.each[count++] = *args;
            groups = max(groups, args->groups);
            inputs = max(inputs, args->inputs);
        }
    }
};

} // namespace

void cuda_gate_forward(Backend *self, const GateArgs *args)
{
    Chain chain(args);
    size_t shared_bytes = chain.groups * chain.inputs * sizeof(float);
    forward_kernel<<<chain.count * divide_up(args->tokens, THREADS), THREADS, shared_bytes, cuda_of(self)->stream>>>(
        chain.all, chain.count);
    CUDA_LAUNCHED(cuda_of(self));
}

void cuda_gate_backward(Backend *self, const GateArgs *args)
{
    Cuda *cuda = cuda_of(self);
    Chain chain(args);
    int weights = chain.groups * chain.inputs;
    int blocks = min(int64_t(WORKSPACE_BYTES / sizeof(float) / (chain.count * weights)),
                     min(int64_t{1056}, divide_up(args->tokens, TILE)));
    size_t shared_bytes = TILE * (chain.inputs / 8 | 1) * sizeof(uint4) + chain.groups * SUMS_STRIDE * sizeof(float);
    float *partials = static_cast<float *>(cuda->workspace);
    backward_kernel<<<dim3(chain.count, blocks), THREADS, shared_bytes, cuda->stream>>>(chain.all, partials, weights);
    weights_kernel<<<dim3(chain.count, weights / 8), THREADS, 0, cuda->stream>>>(chain.all, partials, weights, blocks);
    CUDA_LAUNCHED(cuda);
}
