// The warpgroup matmuls of ptx.cuh and fp8.cuh for the two parts of a tile of 216 or 256 columns.
#pragma once

#include "backends/cuda/hopper/fp8.cuh"

// clang-format off
#define WGMMA_44 WGMMA_30 WGMMA_TEN(3) "%40,%41,%42,%43"
#define WGMMA_D44(i) WGMMA_D32(i), WGMMA_D4((i) + 32), WGMMA_D4((i) + 36), WGMMA_D4((i) + 40)
WGMMA_DEFINE(88, WGMMA_44, WGMMA_D44, 44, 45, 46, 47, 48, 49, 50)

#define WGMMA_FP8_OF(TYPES, N, D_NAMES, D_OPERANDS, i0, i1, i2)                                              \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %" #i2 ", 0;\n"                                              \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k32.f32." TYPES " {" D_NAMES "}, %" #i0 ", %" #i1   \
                 ", p, 1, 1;}" : D_OPERANDS(0) : "l"(a), "l"(b), "r"((int)accumulate))
#define WGMMA_FP8_DEFINE(N, ...)                                                                             \
    template <Fp8Format A> DEVICE void wgmma_fp8(float (&d)[N / 2], uint64_t a, uint64_t b, bool accumulate) \
    {                                                                                                        \
        if constexpr (A == FP8_E4M3)                                                                         \
            WGMMA_FP8_OF("e4m3.e4m3", N, __VA_ARGS__);                                                       \
        else                                                                                                 \
            WGMMA_FP8_OF("e5m2.e4m3", N, __VA_ARGS__);                                                       \
    }
WGMMA_FP8_DEFINE(88, WGMMA_44, WGMMA_D44, 44, 45, 46)
WGMMA_FP8_DEFINE(128, WGMMA_60 "%60,%61,%62,%63", WGMMA_D64, 64, 65, 66)
// clang-format on
