// Our Hopper kernel for the matmul whose a is transposed, and which adds to fp32 c in place.
#pragma once

#include "backends/kernels.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

bool hopper_weight_gradient_supports(const MatmulArgs *args);
// With a workspace the order of the sum is fixed. With NULL the blocks add to c as they end, which is faster.
cudaError_t hopper_weight_gradient(const MatmulArgs *args, void *workspace, size_t bytes, int sms, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
