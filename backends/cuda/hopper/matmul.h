// Our Hopper products: tall activations times a weight matrix, with the epilogue in registers; FP8 weight gradients.
#pragma once

#include "backends/kernels.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

// How many tilings can run these arguments; 0 if the kernel cannot.
int hopper_product_variants(const ProductArgs *args);
cudaError_t hopper_product(const ProductArgs *args, int variant, int sms, cudaStream_t stream);
// The FP8 product whose a is transposed.
cudaError_t hopper_weight_gradient(const ProductArgs *args, void *workspace, size_t bytes, int sms,
                                   cudaStream_t stream);

#ifdef __cplusplus
}
#endif
