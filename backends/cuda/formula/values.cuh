// What every generated kernel is written with: operations, loads and stores of a thread's channels, and reductions.
#pragma once

#include "backends/cuda/formula/params.h"
#include "formula/operations.h"
#include "formula/random.h"

#define DEVICE __device__ __forceinline__
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define EACH UNROLLED(e, V) // V is the number of neighbouring channels that a thread holds

#define DEFINE_OPERATION(enumerator, name, arguments, value)        \
    DEVICE float op_##enumerator(float a, float b = 0, float c = 0) \
    {                                                               \
        return value;                                               \
    }
FORMULA_OPERATIONS(DEFINE_OPERATION)
DEVICE FORMULA_RANDOM_FUNCTION;

// ---- Approximations, for results that are rounded to bf16

#ifdef __CUDACC_RTC__
#define DEFINE_APPROXIMATION(name, instruction, exact) \
    DEVICE float name(float a)                         \
    {                                                  \
        asm(instruction " %0, %0;" : "+f"(a));         \
        return a;                                      \
    }
DEVICE float fast_LARGER(float a, float b)
{
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
DEVICE float fast_SMALLER(float a, float b)
{
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
DEVICE uint32_t round_pair(float low, float high)
{
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
#endif
DEFINE_APPROXIMATION(fast_exp2, "ex2.approx.ftz.f32", exp2f(a))
DEFINE_APPROXIMATION(fast_log2, "lg2.approx.f32", log2f(a))
DEFINE_APPROXIMATION(fast_inverse, "rcp.approx.ftz.f32", 1 / a)
DEFINE_APPROXIMATION(fast_SQRT, "sqrt.approx.ftz.f32", sqrtf(a))
DEFINE_APPROXIMATION(fast_RSQRT, "rsqrt.approx.f32", 1 / sqrtf(a))
DEFINE_APPROXIMATION(fast_TANH, "tanh.approx.f32", tanhf(a))

// So that 0 times it is 0.
DEVICE float finite_factor(float a)
{
    return fmaxf(fminf(a, 3e38F), -3e38F);
}

DEVICE float fast_DIVIDE(float a, float b)
{
    return __fdividef(a, b);
}

DEVICE float fast_EXP(float a)
{
    return fast_exp2(1.44269504F * a);
}

DEVICE float fast_EXPM1(float a)
{
    float far = fast_EXP(a) - 1;
    return fabsf(a) < 0x1p-9F ? a : far;
}

DEVICE float fast_LOG(float a)
{
    return 0.693147181F * fast_log2(a);
}

DEVICE float fast_LOG1P(float a)
{
    float far = fast_LOG(1 + a);
    return fabsf(a) < 0x1p-9F ? a : far;
}

DEVICE float fast_SIGMOID(float a)
{
    return fast_inverse(1 + fast_EXP(-a));
}

// Abramowitz and Stegun, 7.1.26.
DEVICE float fast_ERF(float a)
{
    float t = fast_inverse(1 + 0.3275911F * fabsf(a));
    float tail = t * (0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F))));
    float far = copysignf(1 - tail * fast_EXP(-a * a), a);
    return fabsf(a) < 0x1p-7F ? 1.12837917F * a : far;
}

// ---- Arrays

struct Bf16 {
    uint16_t bits;
};

// Tells the compiler where a pointer that was read from memory leads.
template <class T> DEVICE T *global(T *pointer)
{
    return (T *)__cvta_global_to_generic(__cvta_generic_to_global(pointer));
}

// N values of type T, as they lie in memory.
template <class T, int N> struct Raw {
    static constexpr int BYTES = N * sizeof(T), WORDS = (BYTES + 3) / 4;
    uint32_t words[WORDS];

    DEVICE float get(int e) const
    {
        return widen(e, (T *)nullptr);
    }
    DEVICE float widen(int e, Bf16 *) const
    {
        return __uint_as_float(e % 2 ? words[e / 2] & 0xffff0000U : words[e / 2] << 16);
    }
    DEVICE float widen(int e, float *) const
    {
        return __uint_as_float(words[e]);
    }
    DEVICE float widen(int e, int *) const
    {
        return (float)(int)words[e];
    }
};

// Zeros unless `wanted`. Channel c has element c / STRETCH % COLS.
template <int N, int STRETCH, int COLS, class T> DEVICE Raw<T, N> gather(const T *row, unsigned col, bool wanted)
{
    Raw<T, N> raw = {};
    UNROLLED(e, N)
    if (wanted) {
        const T *at = row + (col + e) / STRETCH % COLS;
        if constexpr (sizeof(T) == 2)
            raw.words[e / 2] |= (uint32_t)at->bits << e % 2 * 16;
        else
            raw.words[e] = *(const uint32_t *)at;
    }
    return raw;
}

// The address is a multiple of the N values' size, or of 16 bytes. N is at least 2.
template <int N, class T> DEVICE Raw<T, N> load(const T *at, bool wanted)
{
    constexpr int WORDS = Raw<T, N>::WORDS;
    Raw<T, N> raw = {};
    if (!wanted)
        return raw;
    if constexpr (WORDS == 1) {
        raw.words[0] = *(const uint32_t *)at;
    } else if constexpr (WORDS == 2) {
        uint2 x = *(const uint2 *)at;
        raw.words[0] = x.x, raw.words[1] = x.y;
    } else {
        UNROLLED(i, WORDS / 4)
        {
            uint4 x = ((const uint4 *)at)[i];
            raw.words[4 * i] = x.x, raw.words[4 * i + 1] = x.y, raw.words[4 * i + 2] = x.z, raw.words[4 * i + 3] = x.w;
        }
    }
    return raw;
}

DEVICE void store_one(float *at, float x)
{
    *(uint32_t *)at = __float_as_uint(x);
}

DEVICE void store_one(Bf16 *at, float x)
{
    at->bits = (uint16_t)round_pair(x, 0);
}

// As `load`.
template <int N, class T> DEVICE void store(T *at, const float (&x)[N])
{
    constexpr int WORDS = Raw<T, N>::WORDS;
    uint32_t words[WORDS];
    UNROLLED(i, WORDS)
    if constexpr (sizeof(T) == 2)
        words[i] = round_pair(x[2 * i], x[2 * i + 1]);
    else
        words[i] = __float_as_uint(x[i]);
    if constexpr (WORDS == 1)
        *(uint32_t *)at = words[0];
    else if constexpr (WORDS == 2)
        *(uint2 *)at = {words[0], words[1]};
    else
        UNROLLED(i, WORDS / 4)((uint4 *)at)[i] = {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
}

// ---- Reductions

struct Sum {
    static DEVICE float none()
    {
        return -0.0F;
    }
    static DEVICE float of(float a, float b)
    {
        return a + b;
    }
};

struct Highest {
    static DEVICE float none()
    {
        return __uint_as_float(0xff800000U);
    }
    static DEVICE float of(float a, float b)
    {
        return fmaxf(a, b);
    }
};

// Over each aligned group of LANES lanes, a power of two. The whole warp must call it.
template <class Op, int LANES> DEVICE float across_lanes(float x)
{
#pragma unroll
    for (int step = LANES / 2; step > 0; step /= 2)
        x = Op::of(x, __shfl_xor_sync(~0U, x, step));
    return x;
}

// Two halves of shared memory take turns, so that a reduction needs one barrier. Idle threads may read past the block.
template <int THREADS> struct Exchange {
    int turn = 0;

    // Over RUNS groups of LANES threads, from thread `first` on. The whole block must call it.
    template <class Op, int LANES, int RUNS> DEVICE float across(float x, float (*shared)[2 * THREADS], int first)
    {
        x = across_lanes<Op, LANES>(x);
        float *parts = shared[turn ^= 1];
        if (threadIdx.x % LANES == 0)
            parts[threadIdx.x / LANES] = x;
        __syncthreads();
        x = parts[first / LANES];
#pragma unroll 16
        for (int run = 1; run < RUNS; run++)
            x = Op::of(x, parts[first / LANES + run]);
        return x;
    }
};
