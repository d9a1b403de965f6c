// The judge's own kernels: they fill inputs before a call, and inspect memory after it. Any grid will do.
#include "kernel_search/task/device/values.h"

#define EACH(i, count) \
    for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (int64_t)gridDim.x * blockDim.x)

static __device__ uint32_t stored_bits(const void *tensor, int64_t i, int type)
{
    if (is_fp8(type))
        return ((const uint8_t *)tensor)[i];
    return type == ELEMENT_F32 ? ((const uint32_t *)tensor)[i] : ((const uint16_t *)tensor)[i];
}

extern "C" __global__ void harness_fill(void *tensor, int64_t count, int type, uint64_t seed, int exponent,
                                        int positive)
{
    EACH(i, count)
    {
        uint32_t bits = value_bits(value_at(seed, i, type, exponent, positive), type);
        if (type == ELEMENT_F32)
            ((uint32_t *)tensor)[i] = bits;
        else if (is_fp8(type))
            ((uint8_t *)tensor)[i] = (uint8_t)bits;
        else
            ((uint16_t *)tensor)[i] = (uint16_t)bits;
    }
}

extern "C" __global__ void harness_find_changed(const void *tensor, int64_t count, int type, uint64_t seed,
                                                int exponent, int positive, int64_t *found)
{
    EACH(i, count)
    {
        if (stored_bits(tensor, i, type) != value_bits(value_at(seed, i, type, exponent, positive), type))
            *found = i;
    }
}

extern "C" __global__ void harness_find_not_finite(const void *tensor, int64_t count, int type, int64_t *found)
{
    uint32_t exponent = type == ELEMENT_F32 ? 0x7f800000U : type == ELEMENT_F16 ? 0x7c00U : 0x7f80U;
    EACH(i, count)
    {
        uint32_t bits = stored_bits(tensor, i, type);
        if (is_fp8(type) ? (bits & 0x7fU) > fp8_largest(type) : (bits & exponent) == exponent)
            *found = i;
    }
}

// `before` and `after` are the guard bands of one tensor.
extern "C" __global__ void harness_find_touched(const uint8_t *before, int64_t count, const uint8_t *after,
                                                int64_t *found)
{
    EACH(i, count)
    {
        if ((before[i] & after[i]) != 0xff)
            *found = i;
    }
}

#include "kernel_search/task/device/check.cuh"
