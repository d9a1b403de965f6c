// The matmuls' epilogues as passes of their own, in place: the portable twins of those in hopper/matmul.cu.
#include "backends/cuda/common/vector.cuh"

template <bool BACKWARD> static __global__ void relu2_kernel(void *c, const void *activated, int64_t count)
{
    int64_t at = 8 * global_thread();
    if (at >= count)
        return;
    Vec x = load(c, at), y = BACKWARD ? load(activated, at) : Vec{};
    FOR_8(i) x[i] = BACKWARD ? 2 * x[i] * sqrtf(y[i]) : x[i] <= 0 ? 0 : x[i] * x[i];
    store(c, at, x);
}

// A head takes `lanes` threads, the first head_dim / 16 of which hold 8 channels of each half.
// Forward changes x from the raw projection to rope, then norm. Backward changes x from the gradient of that to the
// gradient of the raw projection, given the forward result.
template <bool BACKWARD>
static __global__ void heads_kernel(void *x, const void *result, HeadLayout h, int64_t tokens, int lanes)
{
    int turned = h.heads + h.kv_heads, half = h.head_dim / 2, column = 8 * (threadIdx.x % lanes);
    int64_t head = int64_t{blockIdx.x} * (blockDim.x / lanes) + threadIdx.x / lanes, token = head / turned;
    int64_t at = (head + token * h.kv_heads) * h.head_dim + column;
    bool active = token < tokens && column < half;
    Vec a = widen(load_raw_if(active, x, at)), b = widen(load_raw_if(active, x, at + half));
    if (h.rstd && BACKWARD) {
        Vec ya = widen(load_raw_if(active, result, at)), yb = widen(load_raw_if(active, result, at + half));
        float rstd = active ? h.rstd[head] : 0, mean = warp_sum(dot(a, ya) + dot(b, yb), lanes) / h.head_dim;
        a = rstd * (a + -mean * ya);
        b = rstd * (b + -mean * yb);
    } else if (h.rstd) { // a rotation keeps the norm, so it can come second
        float rstd = inverse_rms(warp_sum(dot(a, a) + dot(b, b), lanes), h.head_dim);
        a = rstd * a;
        b = rstd * b;
        if (active && column == 0)
            h.rstd[head] = rstd;
    }
    if (!active)
        return;
    const float *angles = h.rope + token % h.seq * h.head_dim + 2 * column;
    const Vec pairs[2] = {load_floats(angles), load_floats(angles + 8)};
    Vec first, second;
    FOR_8(i)
    {
        float cos = pairs[i / 4][i % 4 * 2], sin = pairs[i / 4][i % 4 * 2 + 1] * (BACKWARD ? -1 : 1);
        first[i] = a[i] * cos + b[i] * sin;
        second[i] = b[i] * cos - a[i] * sin;
    }
    store(x, at, first);
    store(x, at + half, second);
}

template <bool BACKWARD> static void launch_heads(Cuda *cuda, void *x, const void *result, HeadLayout h, int64_t tokens)
{
    int lanes = 1;
    while (16 * lanes < h.head_dim)
        lanes *= 2;
    int64_t threads = tokens * (h.heads + h.kv_heads) * lanes;
    heads_kernel<BACKWARD><<<divide_up(threads, 256), 256, 0, cuda->stream>>>(x, result, h, tokens, lanes);
}

void cuda_epilogue(Cuda *cuda, const MatmulArgs *args)
{
    int64_t count = args->m * args->n, blocks = divide_up(count, 8 * 256);
    if (args->epilogue == EPILOGUE_RELU2)
        relu2_kernel<false><<<blocks, 256, 0, cuda->stream>>>(args->c, nullptr, count);
    else if (args->epilogue == EPILOGUE_RELU2_BACKWARD)
        relu2_kernel<true><<<blocks, 256, 0, cuda->stream>>>(args->c, args->activated, count);
    else if (args->epilogue == EPILOGUE_HEADS)
        launch_heads<false>(cuda, args->c, nullptr, args->heads, args->m);
    CUDA_LAUNCHED(cuda);
}

void cuda_heads_backward(Cuda *cuda, const AttentionArgs *args)
{
    launch_heads<true>(cuda, args->dqkv, args->qkv, args->layout, args->tokens);
    CUDA_LAUNCHED(cuda);
}
