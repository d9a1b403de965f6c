// Warpgroup matmuls of FP8 operands: d[64, 256] = a[64, 32] b[32, 256], with d laid out as in ptx.cuh.
//
// A panel's row holds 128 values, always along k. So the copy engine is told of a bf16 matrix of half the columns.
// The tensor cores keep only about 14 bits of a sum of FP8 matmuls.
#pragma once

#include "backends/cuda/hopper/ptx.cuh"
#include "backends/fp8_tensor.h"

// clang-format off
#define WGMMA_FP8(types, a_names) \
    "{.reg .pred p; setp.ne.b32 p, %128, 0;\n" \
    "wgmma.mma_async.sync.aligned.m64n256k32.f32." types " {" WGMMA_120 "%120,%121,%122,%123,%124,%125,%126,%127}, " \
    a_names ", %129, p, 1, 1;}"

// b is E4M3.
template <Fp8Format A> DEVICE void wgmma_fp8(float (&d)[128], uint64_t a, uint64_t b, bool accumulate)
{
    if constexpr (A == FP8_E4M3)
        asm volatile(WGMMA_FP8("e4m3.e4m3", "%130") : WGMMA_D128(0) : "r"((int)accumulate), "l"(b), "l"(a));
    else
        asm volatile(WGMMA_FP8("e5m2.e4m3", "%130") : WGMMA_D128(0) : "r"((int)accumulate), "l"(b), "l"(a));
}

// Adds to d; b has the other format. a[2 j + h] is row 16 warp + 8 h + lane / 4, and k from 16 j + 4 (lane % 4).
template <Fp8Format A> DEVICE void wgmma_fp8(float (&d)[128], const uint32_t *a, uint64_t b)
{
    if constexpr (A == FP8_E4M3)
        asm volatile(WGMMA_FP8("e4m3.e5m2", "{%130, %131, %132, %133}")
                     : WGMMA_D128(0) : "r"(1), "l"(b), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));
    else
        asm volatile(WGMMA_FP8("e5m2.e4m3", "{%130, %131, %132, %133}")
                     : WGMMA_D128(0) : "r"(1), "l"(b), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));
}

// The same for 216 columns.
#define WGMMA_FP8_216(types) \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %108, 0;\n" \
                 "wgmma.mma_async.sync.aligned.m64n216k32.f32." types " {" WGMMA_90 WGMMA_TEN(9) \
                 "%100,%101,%102,%103,%104,%105,%106,%107}, {%110, %111, %112, %113}, %109, p, 1, 1;}" \
                 : WGMMA_D96(0), WGMMA_D4(96), WGMMA_D4(100), WGMMA_D4(104) \
                 : "r"(1), "l"(b), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))
template <Fp8Format A> DEVICE void wgmma_fp8(float (&d)[108], const uint32_t *a, uint64_t b)
{
    if constexpr (A == FP8_E4M3)
        WGMMA_FP8_216("e4m3.e5m2");
    else
        WGMMA_FP8_216("e5m2.e4m3");
}
// clang-format on

// Rounds to nearest even, and saturates. `low` goes to the lower byte.
template <Fp8Format FORMAT> DEVICE uint16_t fp8_pair(float low, float high)
{
    uint16_t pair;
    if constexpr (FORMAT == FP8_E4M3)
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}

// A thread's sums lie in twos, 8 columns apart, but FP8 results leave in fours, or more. So b, a matrix whose rows have
// `row_bytes`, is read in panels of 64 rows, or 8 run if that is more. They are dealt out for a thread to have `run`
// neighbouring twos: of each 8 run rows, row 2 run t + 2 c + e lands at 8 c + 2 t + e.
#ifndef __CUDACC_RTC__
inline cudaError_t encode_dealt_map(CUtensorMap *map, const void *matrix, int64_t rows, int64_t row_bytes,
                                    unsigned run = 2)
{
    cuuint64_t row = row_bytes;
    const cuuint64_t sizes[] = {row / 2, 2, 4, run, (cuuint64_t)rows / 8 / run};
    const cuuint64_t strides[] = {row, row * 2 * run, row * 2, row * 8 * run};
    const cuuint32_t box[] = {PANEL_COLS, 2, 4, run, run < 8 ? 8 / run : 1};
    return encode_map(map, matrix, 5, sizes, strides, box);
}
#endif

// As load_panel, or with `for_pair` as load_panel_for_pair.
DEVICE void load_dealt_panel(uint32_t to, const CUtensorMap *map, int row, int col, uint32_t barrier, bool for_pair,
                             int run = 2)
{
    if (for_pair)
        asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                     " [%0], [%1, {%2, %3, %3, %3, %4}], [%5], %6;" ::"r"(to),
                     "l"(map), "r"(col), "r"(0), "r"(row / 8 / run), "r"(barrier), "h"(uint16_t{3})
                     : "memory");
    else
        asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3, %3, %3, %4}], [%5];" ::"r"(to),
                     "l"(map), "r"(col), "r"(0), "r"(row / 8 / run), "r"(barrier)
                     : "memory");
}
