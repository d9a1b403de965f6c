// The bf16 copy of fp32 weights: 6 bytes for each.
#include "backends/cuda/common/vector.cuh"

static __global__ void convert_kernel(ConvertArgs a)
{
    if (global_thread() < a.count)
        static_cast<bf16 *>(a.working)[global_thread()] = __float2bfloat16(a.master[global_thread()]);
}

void cuda_convert(Backend *self, const ConvertArgs *args)
{
    convert_kernel<<<divide_up(args->count, 256), 256, 0, cuda_of(self)->stream>>>(*args);
    CUDA_LAUNCHED(cuda_of(self));
}
