// The values of a task's inputs, as a function of a seed and a place. The card fills tensors with it, and the judge,
// in another process, works out the same bits. This file is both C and CUDA.
#pragma once

#include "backends/cuda/jit/element.h"

#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define VALUES_INLINE static __device__ inline
#else
#define VALUES_INLINE static inline
#endif

VALUES_INLINE int is_fp8(int type)
{
    return type == ELEMENT_E4M3 || type == ELEMENT_E5M2;
}

// The bits of the largest finite value.
VALUES_INLINE uint32_t fp8_largest(int type)
{
    return type == ELEMENT_E4M3 ? 0x7e : 0x7b;
}

// One that is not finite comes out as more than the largest.
VALUES_INLINE float fp8_value(uint32_t stored, int type)
{
    uint32_t bits = (stored & 0x80U) << 24 | (stored & 0x7fU) << (type == ELEMENT_E4M3 ? 20 : 21);
    float value;
    memcpy(&value, &bits, sizeof bits);
    return value * (type == ELEMENT_E4M3 ? 0x1p120F : 0x1p112F);
}

// Cuts towards 0. The value is within the type's range.
VALUES_INLINE uint32_t fp8_bits(float value, int type)
{
    uint32_t bits;
    value *= type == ELEMENT_E4M3 ? 0x1p-120F : 0x1p-112F;
    memcpy(&bits, &value, sizeof bits);
    return (bits >> 24 & 0x80U) | (bits >> (type == ELEMENT_E4M3 ? 20 : 21) & 0x7fU);
}

// Triangular on (-2, 2) times 2^exponent, cut to the type's precision. Tiny values become 0, so none is subnormal.
// FP8 has its subnormals. A positive FP8 tensor is like a ReLU's result: half are 0, and the rest have any bits.
VALUES_INLINE float value_at(uint64_t seed, int64_t index, int type, int exponent, int positive)
{
    uint64_t z = seed + (uint64_t)index * 0x9e3779b97f4a7c15ULL;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
    z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
    int32_t whole = (int32_t)(z >> 41) - (int32_t)(z >> 18 & 0x7fffff);
    float value = (float)whole / (float)(1 << (22 - exponent));
    if (is_fp8(type) && positive)
        return whole < 0 ? 0 : fp8_value((uint32_t)whole % (fp8_largest(type) + 1), type);
    if (is_fp8(type))
        return fp8_value(fp8_bits(value, type), type);
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= type == ELEMENT_BF16 ? 0xffff0000U : type == ELEMENT_F16 ? 0xffffe000U : 0xffffffffU;
    bits &= positive ? 0x7fffffffU : 0xffffffffU;
    bits = (bits & 0x7fffffffU) < 113U << 23 ? 0 : bits;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

// How such a value is stored.
VALUES_INLINE uint32_t value_bits(float value, int type)
{
    if (is_fp8(type))
        return fp8_bits(value, type);
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (type == ELEMENT_F16 && bits)
        return (bits >> 16 & 0x8000U) | (((bits & 0x7fffffffU) >> 13) - (112U << 10));
    return type == ELEMENT_BF16 ? bits >> 16 : bits;
}

// Of a bf16 or an f16. An f16 that is not finite comes out as 65,536 or more.
VALUES_INLINE float half_value(uint32_t stored, int type)
{
    uint32_t bits = type == ELEMENT_F16 ? (stored & 0x8000U) << 16 | (stored & 0x7fffU) << 13 : stored << 16;
    float value;
    memcpy(&value, &bits, sizeof bits);
    return type == ELEMENT_F16 ? value * 0x1p112F : value;
}

VALUES_INLINE float stored_value(const void *tensor, int64_t i, int type)
{
    if (is_fp8(type))
        return fp8_value(((const uint8_t *)tensor)[i], type);
    return type == ELEMENT_F32 ? ((const float *)tensor)[i] : half_value(((const uint16_t *)tensor)[i], type);
}
