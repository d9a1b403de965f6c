// Passes that give attention kernels what they lack: sinks, and for cuDNN the document mask.
//
// With lse' = logaddexp(lse, sink) and out' = out exp(lse - lse'), the usual backward pass on out' and lse' is exact,
// and dsink = -sum(exp(sink - lse') dout . out').
#include "backends/cuda/common/vector.cuh"
#include "backends/cuda/rows/around_attention.h"

constexpr int LANES = 16, THREADS = 256; // a head of up to 128 channels takes LANES threads
constexpr int EACH = 4;                  // tokens to a thread, to keep that many loads in flight
constexpr int BLOCK_TOKENS = EACH * THREADS / LANES;

struct Query {
    bool active;
    int64_t in_out, in_lse;
};

// blockIdx.y is the head.
static __device__ Query locate(const AttentionArgs &a, int size, int64_t first, int i)
{
    const HeadLayout &h = a.layout;
    int64_t token = first + i * (THREADS / LANES) + threadIdx.x / LANES, row = unsigned(token) / unsigned(h.seq);
    int column = threadIdx.x % LANES * 8;
    return {token < a.tokens && column < size, (token * h.heads + blockIdx.y) * size + column,
            (row * (h.heads - 1) + blockIdx.y) * h.seq + token};
}

static __global__ void sink_forward_kernel(AttentionArgs a, int size)
{
    Query at[EACH];
    uint4 out[EACH];
    float lse[EACH], sink = a.sinks[blockIdx.y];
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        at[i] = locate(a, size, int64_t{blockIdx.x} * BLOCK_TOKENS, i);
        out[i] = load_raw_if(at[i].active, a.out, at[i].in_out);
        lse[i] = at[i].active ? a.lse[at[i].in_lse] : 0;
    }
    __syncwarp(); // lse has been read
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        float total = fmaxf(lse[i], sink) + __logf(1 + __expf(-fabsf(lse[i] - sink)));
        if (at[i].active)
            store(a.out, at[i].in_out, __expf(lse[i] - total) * widen(out[i]));
        if (at[i].active && threadIdx.x % LANES == 0)
            a.lse[at[i].in_lse] = total;
    }
}

// Leaves each block's share of dsinks in partials[block, heads].
static __global__ void sink_backward_kernel(AttentionArgs a, int size, float *partials)
{
    float sum = 0, sink = a.sinks[blockIdx.y];
    for (int64_t first = int64_t{blockIdx.x} * BLOCK_TOKENS; first < a.tokens; first += gridDim.x * BLOCK_TOKENS) {
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            Query at = locate(a, size, first, i);
            uint4 out = load_raw_if(at.active, a.out, at.in_out), dout = load_raw_if(at.active, a.dout, at.in_out);
            sum -= __expf(sink - (at.active ? a.lse[at.in_lse] : sink)) * dot(widen(out), widen(dout));
        }
    }
    sum = row_sum(sum);
    if (threadIdx.x == 0)
        partials[blockIdx.x * gridDim.y + blockIdx.y] = sum;
}

void cuda_sinks_forward(Cuda *cuda, const AttentionArgs *args)
{
    dim3 blocks(divide_up(args->tokens, BLOCK_TOKENS), args->layout.heads);
    sink_forward_kernel<<<blocks, THREADS, 0, cuda->stream>>>(*args, value_dim_of(&args->layout));
    CUDA_LAUNCHED(cuda);
}

void cuda_sinks_backward(Cuda *cuda, const AttentionArgs *args)
{
    constexpr int64_t MAX_BLOCKS = 1024;
    int heads = args->layout.heads, parts = min(MAX_BLOCKS, divide_up(args->tokens, BLOCK_TOKENS));
    float *partials = static_cast<float *>(cuda->workspace);
    sink_backward_kernel<<<dim3(parts, heads), THREADS, 0, cuda->stream>>>(*args, value_dim_of(&args->layout),
                                                                           partials);
    cuda_add_partials(cuda, args->dsinks, partials, heads, parts, heads);
}

static __global__ void bias_kernel(void *bias, const int32_t *document_starts, int stride)
{
    int start = document_starts[blockIdx.x];
    for (int key = 8 * threadIdx.x; key < stride; key += 8 * blockDim.x) {
        Vec x;
        FOR_8(i) x[i] = key + i < start ? -INFINITY : 0;
        store(bias, int64_t{blockIdx.x} * stride + key, x);
    }
}

void cuda_document_bias(Cuda *cuda, const AttentionArgs *args, void *bias, int stride)
{
    bias_kernel<<<args->tokens, 128, 0, cuda->stream>>>(bias, args->document_starts, stride);
    CUDA_LAUNCHED(cuda);
}
