// A sharpness for each query head and an offset for keys, in place in qkv. Forward moves only the channels that change.
// Backward is one pass over dq and dk, which also takes them through the QK norm and the rope.
#include "backends/cuda/common/vector.cuh"

constexpr int THREADS = 256;

// A query or key head takes `lanes` threads, the first head_dim / 16 of which hold 8 channels of each half.
struct Place {
    int token, head, column, half;
    bool active, is_sharpened, is_offset;
    int64_t in_qkv, in_keys, keys_width;
};

static __device__ Place locate(const AdjustArgs &a, int lanes)
{
    const HeadLayout &h = a.layout;
    int job = blockIdx.x * (THREADS / lanes) + threadIdx.x / lanes, turned = h.heads + h.kv_heads;
    Place p = {job / turned, job % turned, 8 * int(threadIdx.x % lanes), h.head_dim / 2};
    p.active = p.token < a.tokens && p.column < p.half;
    p.is_sharpened = p.active && p.head < h.heads && a.sharpness;
    p.is_offset = p.active && p.head >= h.heads && p.column >= p.half - a.offset / 2;
    p.keys_width = h.kv_heads * h.head_dim;
    p.in_qkv = int64_t{job} * h.head_dim + p.token * p.keys_width + p.column;
    p.in_keys = p.token * p.keys_width + (p.head - h.heads) * h.head_dim + p.column;
    return p;
}

struct Halves {
    Vec a, b;
};

static __device__ Halves load_halves(bool active, const void *tensor, int64_t at, int half)
{
    return {widen(load_raw_if(active, tensor, at)), widen(load_raw_if(active, tensor, at + half))};
}

static __global__ void forward_kernel(AdjustArgs a, int lanes)
{
    Place p = locate(a, lanes);
    if (!p.is_sharpened && !p.is_offset)
        return;
    Halves x = p.is_offset ? load_halves(p.token % a.layout.seq != 0, a.keys, p.in_keys - p.keys_width, p.half)
                           : load_halves(true, a.qkv, p.in_qkv, p.half);
    float factor = p.is_sharpened ? expf(a.sharpness[p.head]) : 1;
    store(a.qkv, p.in_qkv, factor * x.a);
    store(a.qkv, p.in_qkv + p.half, factor * x.b);
}

static __global__ void backward_kernel(AdjustArgs a, int lanes)
{
    const HeadLayout &h = a.layout;
    Place p = locate(a, lanes);
    bool has_next = (p.token + 1) % h.seq != 0;
    Halves y = load_halves(p.active, p.is_offset ? a.keys : a.qkv, p.is_offset ? p.in_keys : p.in_qkv, p.half);
    Halves dy = load_halves(p.active && (has_next || !p.is_offset), p.is_offset ? a.dkeys : a.dqkv,
                            p.is_offset ? p.in_keys + p.keys_width : p.in_qkv, p.half);
    // The sharpness divides y and multiplies dy, so their matmul is the same on both sides of it.
    float along = warp_sum(dot(y.a, dy.a) + dot(y.b, dy.b), lanes);
    if (!p.active)
        return;
    if (p.is_sharpened && p.column == 0)
        a.scratch[int64_t{p.token} * h.heads + p.head] = along;

    float factor = p.is_sharpened ? expf(a.sharpness[p.head]) : 1;
    float rstd = h.rstd ? h.rstd[int64_t{p.token} * (h.heads + h.kv_heads) + p.head] : 1;
    float mean = h.rstd ? along / (factor * h.head_dim) : 0;
    Vec da = rstd * (factor * dy.a + -mean * y.a), db = rstd * (factor * dy.b + -mean * y.b), first, second;
    const float *angles = h.rope + p.token % h.seq * h.head_dim + 2 * p.column;
    const Vec pairs[2] = {load_floats(angles), load_floats(angles + 8)};
    FOR_8(i)
    {
        float cos = pairs[i / 4][i % 4 * 2], sin = pairs[i / 4][i % 4 * 2 + 1];
        first[i] = da[i] * cos - db[i] * sin;
        second[i] = db[i] * cos + da[i] * sin;
    }
    store(a.dqkv, p.in_qkv, first);
    store(a.dqkv, p.in_qkv + p.half, second);
}

static void launch(Cuda *cuda, void (*kernel)(AdjustArgs, int), const AdjustArgs *args)
{
    int lanes = 1;
    while (16 * lanes < args->layout.head_dim)
        lanes *= 2;
    int64_t threads = args->tokens * (args->layout.heads + args->layout.kv_heads) * lanes;
    kernel<<<divide_up(threads, THREADS), THREADS, 0, cuda->stream>>>(*args, lanes);
    CUDA_LAUNCHED(cuda);
}

void cuda_adjust_forward(Backend *self, const AdjustArgs *args)
{
    launch(cuda_of(self), forward_kernel, args);
}

void cuda_adjust_backward(Backend *self, const AdjustArgs *args)
{
    int heads = args->layout.heads;
    launch(cuda_of(self), backward_kernel, args);
    if (args->sharpness)
        cuda_add_partials(cuda_of(self), args->dsharpness, args->scratch, heads, args->tokens, heads);
}
