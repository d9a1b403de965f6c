#include "backends/cuda/rows/result_scale.h"

#include "backends/cuda/common/context.h"
#include "backends/fp8.h"

static __global__ void result_scale_kernel(const MatmulArgs args)
{
    *args.c8.scale = fp8_result_scale(&args);
}

void cuda_write_result_scale(Backend *self, const MatmulArgs *args)
{
    Cuda *cuda = cuda_of(self);
    result_scale_kernel<<<1, 1, 0, cuda->stream>>>(*args);
    CUDA_LAUNCHED(cuda);
}
