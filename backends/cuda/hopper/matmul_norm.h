// A matmul and the norm or the mix that follows it, as one Hopper kernel.
#pragma once

#include "backends/cuda/common/context.h"

#ifdef __cplusplus
extern "C" {
#endif

bool hopper_matmul_norm_supports(const MatmulNormArgs *args);
void hopper_matmul_norm(Cuda *cuda, const MatmulNormArgs *args);

#ifdef __cplusplus
}
#endif
