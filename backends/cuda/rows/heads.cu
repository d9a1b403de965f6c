// Rope and QK norm as a pass of their own, each way: for where no matmul or attention kernel does them.
#include "backends/cuda/common/fp8.cuh"
#include "backends/cuda/common/vector.cuh"

constexpr int THREADS = 256, BLOCK_HEADS = 4;

static __device__ void store_dx(const HeadsArgs &h, int64_t element, Vec x)
{
    if (!h.dx8.format) {
        store(h.dx, element, x);
        return;
    }
    x = __fdividef(1, h.dx8.scale->unit) * x;
    static_cast<uint2 *>(h.dx)[element / 8] = {pack_fp8<FP8_E5M2>(x[0], x[1], x[2], x[3]),
                                               pack_fp8<FP8_E5M2>(x[4], x[5], x[6], x[7])};
}

// A token takes `lanes` threads, the first head_dim / 16 of which hold 8 channels of each half of a head.
// Backward, the block leaves its share of the gain's gradient at `partial`.
template <bool BACKWARD>
static __device__ void turn_head(const HeadsArgs &h, int lanes, int64_t token, int head, const Vec (&angles)[2],
                                 float *partial)
{
    int half = h.head_dim / 2, column = 8 * (threadIdx.x % lanes), channel = head * h.head_dim + column;
    int64_t in_x = token * h.x_stride + channel, in_y = token * h.y_stride + channel;
    int64_t in_rstd = token * h.rstd_stride + head;
    bool active = token < h.tokens && column < half;
    float gain = head < h.gained ? usable_gain(h.gains[head]) : 1;
    const void *from = BACKWARD ? h.dy : h.x;
    bool next = BACKWARD && 2 * column >= h.head_dim - h.offset;
    bool reads = active && !(next && unsigned(token + 1) % unsigned(h.seq) == 0);
    int64_t in_from = in_x + (next ? h.x_stride : 0);
    Vec a = widen(load_raw_if(reads, from, in_from)), b = widen(load_raw_if(reads, from, in_from + half));
    if (h.rstd && BACKWARD) {
        Vec ya = widen(load_raw_if(active, h.y, in_y)), yb = widen(load_raw_if(active, h.y, in_y + half));
        float rstd = active ? h.rstd[in_rstd] : 0, along = (dot(a, ya) + dot(b, yb)) / gain;
        float mean = warp_sum(along, lanes) / (h.head_dim * gain);
        if (head < h.gained)
            *partial = row_sum(along);
        a = rstd * (a + -mean * ya);
        b = rstd * (b + -mean * yb);
    } else if (h.rstd) { // a rotation keeps the norm, so it can come second
        float rstd = gain * inverse_rms(warp_sum(dot(a, a) + dot(b, b), lanes), h.head_dim);
        a = rstd * a;
        b = rstd * b;
        if (active && column == 0)
            h.rstd[in_rstd] = rstd;
    }
    if (!active)
        return;
    Vec first, second;
    FOR_8(i)
    {
        float cos = angles[i / 4][i % 4 * 2], sin = angles[i / 4][i % 4 * 2 + 1] * (BACKWARD ? -1 : 1);
        first[i] = a[i] * cos + b[i] * sin;
        second[i] = b[i] * cos - a[i] * sin;
    }
    if (BACKWARD) {
        int64_t in_dx = h.dx_stride ? token * h.dx_stride + channel : in_x;
        store_dx(h, in_dx, first);
        store_dx(h, in_dx + half, second);
    } else {
        store(h.y, in_y, first);
        store(h.y, in_y + half, second);
    }
}

// A block takes several heads of some tokens, as a head's angles are more bytes than its values. The last tokens come
// first: the kernel before has left them in L2.
template <bool BACKWARD> static __global__ void heads_kernel(HeadsArgs h, int lanes, float *partials)
{
    int groups = (h.heads + BLOCK_HEADS - 1) / BLOCK_HEADS, tile = (gridDim.x - 1 - blockIdx.x) / groups;
    int first = blockIdx.x % groups * BLOCK_HEADS, column = 8 * (threadIdx.x % lanes);
    int64_t token = int64_t{tile} * (THREADS / lanes) + threadIdx.x / lanes;
    const float *table = h.rope + unsigned(token) % unsigned(h.seq) * h.head_dim + 2 * column % h.head_dim;
    const Vec angles[2] = {load_floats(table), load_floats(table + 8)};
    for (int head = first; head < min(first + BLOCK_HEADS, h.heads); head++)
        turn_head<BACKWARD>(h, lanes, token, head, angles, partials + tile * h.heads + head);
}

template <bool BACKWARD> static void launch(Cuda *cuda, const HeadsArgs *args)
{
    int lanes = 1;
    while (16 * lanes < args->head_dim)
        lanes *= 2;
    int tiles = divide_up(args->tokens, THREADS / lanes);
    float *partials = static_cast<float *>(cuda->workspace);
    heads_kernel<BACKWARD>
        <<<tiles * divide_up(args->heads, BLOCK_HEADS), THREADS, 0, cuda->stream>>>(*args, lanes, partials);
    CUDA_LAUNCHED(cuda);
    if (BACKWARD && args->gained)
        cuda_sum_partials(cuda, args->dgains, partials, args->gained, tiles, args->heads);
}

void cuda_heads_forward(Backend *self, const HeadsArgs *args)
{
    launch<false>(cuda_of(self), args);
}

void cuda_heads_backward(Backend *self, const HeadsArgs *args)
{
    launch<true>(cuda_of(self), args);
}
