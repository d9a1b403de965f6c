// A moving average of the weights and its bf16 copy, in one pass: 14 bytes for each weight.
#include "backends/cuda/common/vector.cuh"

static __global__ void average_kernel(AverageArgs a)
{
    int64_t at = 8 * global_thread();
    if (at >= a.count)
        return;
    Vec average = a.keep * load_floats(a.average + at) + (1 - a.keep) * load_floats(a.master + at);
    store_floats(a.average + at, average);
    store(a.working, at, average);
}

void cuda_average(Backend *self, const AverageArgs *args)
{
    average_kernel<<<divide_up(args->count, 8 * 256), 256, 0, cuda_of(self)->stream>>>(*args);
    CUDA_LAUNCHED(cuda_of(self));
}
