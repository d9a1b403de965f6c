// The head's matmul with the loss and its gradient as the epilogue, so that no logit reaches memory.
#pragma once

#include "backends/kernels.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

// How many variants can run these arguments, which have a head; 0 if the kernel cannot.
int hopper_head_loss_variants(const LossArgs *args, size_t workspace_bytes, int sms);
cudaError_t hopper_head_loss(const LossArgs *args, int variant, void *workspace, int sms, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
