// AdamW in one pass, which also refreshes the bf16 copy and clears the gradient: 34 bytes for each weight.
#include "backends/cuda/common/vector.cuh"

static __global__ void adam_kernel(AdamArgs a)
{
    int64_t at = global_thread();
    if (at >= a.count)
        return;
    const StepValues v = *a.values;
    float gradient = v.gradient_scale * a.state.gradient[at], weight = a.state.master[at];
    float moment1 = v.beta1 * a.state.moment1[at] + (1 - v.beta1) * gradient;
    float moment2 = v.beta2 * a.state.moment2[at] + (1 - v.beta2) * gradient * gradient;
    weight = weight * (1 - v.lr * v.decay) - v.lr * (moment1 / v.bias1) / (sqrtf(moment2 / v.bias2) + v.eps);
    a.state.gradient[at] = 0;
    a.state.moment1[at] = moment1;
    a.state.moment2[at] = moment2;
    a.state.master[at] = weight;
    static_cast<bf16 *>(a.state.working)[at] = __float2bfloat16(weight);
}

static __global__ void convert_kernel(ConvertArgs a)
{
    if (global_thread() < a.count)
        static_cast<bf16 *>(a.working)[global_thread()] = __float2bfloat16(a.master[global_thread()]);
}

void cuda_adam(Backend *self, const AdamArgs *args)
{
    adam_kernel<<<divide_up(args->count, 256), 256, 0, cuda_of(self)->stream>>>(*args);
    CUDA_LAUNCHED(cuda_of(self));
}

void cuda_convert(Backend *self, const ConvertArgs *args)
{
    convert_kernel<<<divide_up(args->count, 256), 256, 0, cuda_of(self)->stream>>>(*args);
    CUDA_LAUNCHED(cuda_of(self));
}
