// What the CPU backend's files share. backends/kernels.h says what each kernel computes.
#pragma once

#include "backends/backend.h"
#include "backends/cpu/vector.h"

#define CPU_KERNEL(name, Args) void cpu_##name(Backend *self, const Args *args);
BACKEND_KERNELS(CPU_KERNEL)
#undef CPU_KERNEL

// Rope and QK norm over rows of qkv, in place; and the way back, from their result to the projection's gradient.
void cpu_heads_forward(const HeadLayout *layout, int64_t tokens, float *qkv);
void cpu_heads_backward(const HeadLayout *layout, int64_t tokens, const float *qkv, float *dqkv);

void cpu_matmul_fp8(Backend *self, const MatmulArgs *args);
void cpu_to_fp8(uint8_t *out, Fp8 fp8, const float *values, int64_t count);

static inline int qkv_width(const HeadLayout *layout)
{
    return (layout->heads + 2 * layout->kv_heads) * layout->head_dim;
}

// Row `index` of a matrix; NULL if the matrix is.
static inline float *row_of(const void *matrix, int64_t index, int64_t stride)
{
    return matrix ? (float *)matrix + index * stride : NULL;
}
