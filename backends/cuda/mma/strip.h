// The variant of mma/matmul.h that keeps its weights in shared memory.
#pragma once

#include "backends/kernels.h"

#include <cuda_runtime_api.h>

namespace mma
{

inline int card_attribute(cudaDeviceAttr which)
{
    int device = 0, value = 0;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&value, which, device);
    return value;
}

// Both take only what mma_matmul() does.
bool strips_can_run(const MatmulArgs &args);
cudaError_t launch_strips(const MatmulArgs &args, cudaStream_t stream);

} // namespace mma
