// Passes that the attention kernels leave to others.
#pragma once

#include "backends/cuda/common/context.h"

#ifdef __cplusplus
extern "C" {
#endif

// Changes the out and lse of an attention without sinks into those with them.
void cuda_sinks_forward(Cuda *cuda, const AttentionArgs *args);
// Adds to dsinks.
void cuda_sinks_backward(Cuda *cuda, const AttentionArgs *args);
// bias[token, key] = -infinity before the token's document, else 0. `stride` is a multiple of 8.
void cuda_document_bias(Cuda *cuda, const AttentionArgs *args, void *bias, int stride);

#ifdef __cplusplus
}
#endif
