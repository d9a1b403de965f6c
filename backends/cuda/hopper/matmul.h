// Our Hopper matmuls: tall activations times a weight matrix, with the epilogue in registers.
#pragma once

#include "backends/kernels.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

// How many tilings can run these arguments; 0 if the kernel cannot.
int hopper_matmul_variants(const MatmulArgs *args);
cudaError_t hopper_matmul(const MatmulArgs *args, int variant, int sms, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
