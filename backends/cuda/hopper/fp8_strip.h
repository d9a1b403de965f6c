// Our Hopper kernel for an MLP's two matmuls with FP8 results, where k is short.
#pragma once

#include "backends/kernels.h"

#include <cuda_runtime_api.h>

bool fp8_strip_supports(const MatmulArgs &args);
cudaError_t fp8_strip_matmul(const MatmulArgs &args, int sms, cudaStream_t stream);
