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

// Triangular on (-2, 2) times 2^exponent, cut to the type's precision. Tiny values become 0, so none is subnormal.
VALUES_INLINE float value_at(uint64_t seed, int64_t index, int type, int exponent, int positive)
{
    uint64_t z = seed + (uint64_t)index * 0x9e3779b97f4a7c15ULL;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
    z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
    int32_t whole = (int32_t)(z >> 41) - (int32_t)(z >> 18 & 0x7fffff);
    float value = (float)whole / (float)(1 << (22 - exponent));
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
    return type == ELEMENT_F32 ? ((const float *)tensor)[i] : half_value(((const uint16_t *)tensor)[i], type);
}
