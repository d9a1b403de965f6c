// Gradient clipping. It reads the gradients once, and changes only the scale that the optimisers apply to them.
#include "backends/cuda/common/vector.cuh"

static __global__ void squares_kernel(ClipArgs a, float *partials)
{
    float sum = 0;
    for (int64_t at = 8 * global_thread(); at < a.count; at += 8 * gridDim.x * blockDim.x) {
        Vec x = load_floats(a.x + at);
        sum += dot(x, x);
    }
    sum = row_sum(sum);
    if (threadIdx.x == 0)
        partials[blockIdx.x] = sum;
}

static __global__ void clip_kernel(ClipArgs a)
{
    *a.scale *= fminf(1, *a.limit / (*a.scale * sqrtf(*a.total) + 1e-6F));
    *a.total = 0;
}

void cuda_squares(Backend *self, const ClipArgs *args)
{
    Cuda *cuda = cuda_of(self);
    int blocks = min(int64_t{1024}, divide_up(args->count, 8 * 256));
    float *partials = static_cast<float *>(cuda->workspace);
    squares_kernel<<<blocks, 256, 0, cuda->stream>>>(*args, partials);
    cuda_add_partials(cuda, args->total, partials, 1, blocks, 1);
}

void cuda_clip(Backend *self, const ClipArgs *args)
{
    clip_kernel<<<1, 1, 0, cuda_of(self)->stream>>>(*args);
    CUDA_LAUNCHED(cuda_of(self));
}
