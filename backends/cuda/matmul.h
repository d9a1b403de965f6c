// What the files of the matmuls share.
#pragma once

#include "backends/cuda/common/context.h"

enum { STAGING_BYTES = 64 << 20 };

// Elements from one row to the next; 0 if the matrix is dense.
typedef struct {
    int64_t a, b;
} Strides;

// For a matmul with no formula, and no transposed a in FP8.
void cuda_strided_matmul(Cuda *cuda, const MatmulArgs *args, Strides strides);
// Whether our mma kernels are among its choices, where Hopper's are not.
bool cuda_offers_mma(const Cuda *cuda, const MatmulArgs *args);

// A Hopper that is told to be portable stands in for Ampere and Ada, so it does not time a pass against our fused bf16
// kernels: the pass could only win by an instruction that they lack.
bool cuda_always_fuses(const Cuda *cuda, const MatmulArgs *args);

// STAGING_BYTES for the two below, made on first use.
void *cuda_staging(Cuda *cuda);
void cuda_staged_fp8_result(Cuda *cuda, const MatmulArgs *args);
void cuda_staged_weight_gradient(Cuda *cuda, const MatmulArgs *args);
