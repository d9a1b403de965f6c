// Matmuls with ReLU² or its derivative as cuDNN's graphs. It compiles a kernel for each, with the card's own fastest
// instruction, which on a B200 is not that of our mma kernels.
#pragma once

#include "backends/cuda/common/context.h"

// On an H100, the sixth of its guesses can be the fastest.
enum { CUDNN_MATMUL_VARIANTS = 6 };

typedef struct CudnnMatmul CudnnMatmul;

// It loads cuDNN, and gives 0 without it.
int cudnn_matmul_variants(const MatmulArgs *args);
// It takes up to a second, and threads may call it side by side. If cuDNN refuses, running the result fails.
CudnnMatmul *cudnn_matmul_build(const Cuda *cuda, const MatmulArgs *args, int variant);
// Why cuDNN refused, or NULL.
const char *cudnn_matmul_refusal(const CudnnMatmul *matmul);
void cudnn_matmul_run(Cuda *cuda, CudnnMatmul *matmul, const MatmulArgs *args);
void cudnn_matmul_free(CudnnMatmul *matmul);
