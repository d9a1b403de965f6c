// Conversions to FP8, which round to nearest even and saturate.
#pragma once

#include "backends/fp8.h"

#include <cuda_fp8.h>

// `a` goes to the lowest byte.
template <Fp8Format FORMAT> __device__ __forceinline__ uint32_t pack_fp8(float a, float b, float c, float d)
{
    constexpr auto KIND = FORMAT == FP8_E4M3 ? __NV_E4M3 : __NV_E5M2;
    return __nv_cvt_float2_to_fp8x2({a, b}, __NV_SATFINITE, KIND) |
           uint32_t{__nv_cvt_float2_to_fp8x2({c, d}, __NV_SATFINITE, KIND)} << 16;
}
