// gates = scale * sigmoid(x[:, :inputs] weight^T), and its gradients. It reads only the start of each row.
// One launch takes all the gates of a chain.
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

constexpr int64_t MAX_BLOCKS = 1024;
constexpr int WARPS = 4, SLAB = 32; // of a block; the inputs that it takes

// The gradient of a gate's sum, or 0 past the end.
__device__ float dsum_of(const GateArgs &a, int64_t token, int group)
{
    if (token >= a.tokens || group >= a.groups)
        return 0;
    int64_t at = token * a.groups + group;
    const float *parts = a.dgates + at * a.parts;
    float gate = __ldg(a.gates + at), dgate = __ldg(parts) + (a.parts > 1 ? __ldg(parts + 1) : 0);
#pragma unroll 1
    for (int part = 2; part < a.parts; part++)
        dgate += __ldg(parts + part);
    return a.scale != 0 ? dgate * gate * (1 - __fdividef(gate, a.scale)) : dgate;
}

// Gives lane 4 i + j the sum of x[i] over the lanes 4 n + j. Each step halves both.
__device__ float sum_over_quads(Vec x)
{
#pragma unroll
    for (int half = 4; half > 0; half /= 2) {
        bool upper = threadIdx.x & 4 * half;
#pragma unroll
        for (int i = 0; i < half; i++)
            x[i] = (upper ? x[half + i] : x[i]) + __shfl_xor_sync(~0U, upper ? x[i] : x[half + i], 4 * half);
    }
    return x[0];
}

// A warp takes 32 tokens at a time, and a lane 8 inputs of four of them. The grid is [gates, blocks, slabs], and each
// block leaves its share of dweight in partials[the gate, block, `weights`].
__global__ void __launch_bounds__(32 * WARPS)
    backward_kernel(const __grid_constant__ Gates all, float *partials, int weights)
{
    extern __shared__ float dweights[]; // [groups, WARPS, SLAB]
    const GateArgs &a = all.each[blockIdx.x];
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32, column = SLAB * blockIdx.z + lane % 4 * 8;
    float *own = dweights + warp * SLAB + lane % 4 * 8 + lane / 4;
    for (int group = 0; group < a.groups; group++)
        own[group * WARPS * SLAB] = 0;
    for (int64_t first = 32 * (blockIdx.y * WARPS + warp); first < a.tokens; first += 32 * WARPS * gridDim.y) {
        auto token = [&](int i) { return first + 8 * i + lane / 4; };
        auto active = [&](int i) { return column < a.inputs && token(i) < a.tokens; };
        uint4 x[4], before[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            x[i] = load_raw_if(active(i), a.x, token(i) * a.width + column);
            before[i] = load_raw_if(active(i) && !a.replaces, a.dx, token(i) * a.dx_width + column);
        }
        float next = dsum_of(a, first + lane, 0);
        Vec dx[4] = {widen(before[0]), widen(before[1]), widen(before[2]), widen(before[3])};
#pragma unroll 1
        for (int group = 0; group < a.groups; group++) {
            float dsums = next;
            Vec weight = load_floats(a.weight + group * a.inputs + min(column, a.inputs - 8)), dweight = {};
            next = dsum_of(a, first + lane, group + 1);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                float dsum = __shfl_sync(~0U, dsums, 8 * i + lane / 4);
                dx[i] = dx[i] + dsum * weight;
                dweight = dweight + dsum * widen(x[i]);
            }
            own[group * WARPS * SLAB] += sum_over_quads(dweight);
        }
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (active(i))
                store(a.dx, token(i) * a.dx_width + column, dx[i]);
    }
    __syncthreads();
    int input = SLAB * blockIdx.z + lane;
    for (int group = warp; group < a.groups && input < a.inputs; group += WARPS) {
        float sum = 0;
        for (int i = 0; i < WARPS; i++)
            sum += dweights[(group * WARPS + i) * SLAB + lane];
        partials[(blockIdx.x * gridDim.y + blockIdx.y) * weights + group * a.inputs + input] = sum;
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
    int64_t room = WORKSPACE_BYTES / sizeof(float) / (chain.count * weights);
    int blocks = min(min(room, MAX_BLOCKS), divide_up(args->tokens, 32 * WARPS));
    size_t shared_bytes = chain.groups * WARPS * SLAB * sizeof(float);
    float *partials = static_cast<float *>(cuda->workspace);
    backward_kernel<<<dim3(chain.count, blocks, divide_up(chain.inputs, SLAB)), 32 * WARPS, shared_bytes,
                      cuda->stream>>>(chain.all, partials, weights);
    weights_kernel<<<dim3(chain.count, weights / 8), THREADS, 0, cuda->stream>>>(chain.all, partials, weights, blocks);
    CUDA_LAUNCHED(cuda);
}
