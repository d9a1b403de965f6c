// gates = scale * sigmoid(x[:, :inputs] weight^T), and its gradients. It reads only the start of each row.
#include "backends/cuda/common/vector.cuh"

static __global__ void forward_kernel(GateArgs a)
{
    int64_t job = global_thread(), token = job / a.groups;
    if (token >= a.tokens)
        return;
    const float *weight = a.weight + job % a.groups * a.inputs;
    float sum = 0;
#pragma unroll 4
    for (int i = 0; i < a.inputs; i += 8)
        sum += dot(load(a.x, token * a.width + i), load_floats(weight + i));
    a.gates[job] = a.scale != 0 ? a.scale / (1 + __expf(-sum)) : sum;
}

constexpr int TILE = 64; // tokens

// Each block covers many tiles, and leaves its share of dweight in partials[block, groups, inputs].
static __global__ void backward_kernel(GateArgs a, float *partials)
{
    extern __shared__ uint4 memory[];
    bf16 *x = reinterpret_cast<bf16 *>(memory);                    // [TILE, inputs]
    float *dsums = reinterpret_cast<float *>(x + TILE * a.inputs); // [TILE, groups]
    float *dweight = partials + blockIdx.x * a.groups * a.inputs;
    int vectors = a.inputs / 8;
    for (int64_t first = int64_t{blockIdx.x} * TILE; first < a.tokens; first += gridDim.x * TILE) {
        int count = min(int64_t{TILE}, a.tokens - first);
        for (int job = threadIdx.x; job < count * vectors; job += blockDim.x)
            memory[job] = load_raw(a.x, (first + job / vectors) * a.width + job % vectors * 8);
        for (int job = threadIdx.x; job < count * a.groups; job += blockDim.x) {
            float gate = a.gates[first * a.groups + job];
            dsums[job] = a.dgates[first * a.groups + job] * (a.scale != 0 ? gate * (1 - gate / a.scale) : 1);
        }
        __syncthreads();
        for (int job = threadIdx.x; job < count * vectors; job += blockDim.x) {
            int token = job / vectors, column = job % vectors * 8;
            Vec dx = load(a.dx, (first + token) * a.dx_width + column);
            for (int group = 0; group < a.groups; group++)
                dx = dx + dsums[token * a.groups + group] * load_floats(a.weight + group * a.inputs + column);
            store(a.dx, (first + token) * a.dx_width + column, dx);
        }
        for (int job = threadIdx.x; job < a.groups * a.inputs; job += blockDim.x) {
            int group = job / a.inputs, column = job % a.inputs;
            float sum = first < gridDim.x * TILE ? 0 : dweight[job];
            for (int token = 0; token < count; token++)
                sum += dsums[token * a.groups + group] * __bfloat162float(x[token * a.inputs + column]);
            dweight[job] = sum;
        }
        __syncthreads();
    }
}

void cuda_gate_forward(Backend *self, const GateArgs *args)
{
    forward_kernel<<<divide_up(args->tokens * args->groups, 256), 256, 0, cuda_of(self)->stream>>>(*args);
    CUDA_LAUNCHED(cuda_of(self));
}

void cuda_gate_backward(Backend *self, const GateArgs *args)
{
    constexpr int64_t MAX_BLOCKS = 1024;
    static_assert(MAX_BLOCKS * MAX_GATES * MAX_GATE_INPUTS * sizeof(float) <= WORKSPACE_BYTES);
    Cuda *cuda = cuda_of(self);
    int blocks = min(MAX_BLOCKS, divide_up(args->tokens, TILE)), weights = args->groups * args->inputs;
    size_t shared_bytes = TILE * (args->inputs * sizeof(bf16) + args->groups * sizeof(float));
    float *partials = static_cast<float *>(cuda->workspace);
    backward_kernel<<<blocks, 256, shared_bytes, cuda->stream>>>(*args, partials);
    cuda_add_partials(cuda, args->dweight, partials, weights, blocks, weights);
}
