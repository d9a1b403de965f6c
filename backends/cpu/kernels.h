// What the CPU backend's files share. backends/kernels.h says what each kernel computes.
#pragma once

#include "backends/backend.h"
#include "backends/cpu/vector.h"

#define CPU_KERNEL(name, Args) void cpu_##name(Backend *self, const Args *args);
BACKEND_KERNELS(CPU_KERNEL)
#undef CPU_KERNEL

// Forward, for the queries of one row from this one on. `out` and `lse` hold those alone.
void cpu_attention_from(const AttentionArgs *args, int first_query);
// Writes args->keys, if there are any, over the keys of these rows. The call above reads only qkv.
void cpu_insert_keys(float *qkv, const AttentionArgs *args);
// A matmul but for its rope and its formulas.
void cpu_multiply(const MatmulArgs *args);
void cpu_multiply_fp8(const MatmulArgs *args);
void cpu_to_fp8(uint8_t *out, Fp8 fp8, const float *values, int64_t count);
void cpu_from_fp8(float *out, Fp8 fp8, const uint8_t *bytes, int64_t count);
// The length of the longest sampled row.
float cpu_reach(const float *x, int64_t rows, int cols);
// Writes the scale of `reach` too.
void cpu_copy_to_fp8(Fp8Copy to, const float *x, int64_t rows, int cols, float reach);

// Row `index` of a matrix; NULL if the matrix is.
static inline float *row_of(const void *matrix, int64_t index, int64_t stride)
{
    return matrix ? (float *)matrix + index * stride : NULL;
}
