// What a matmul kernel does to a finished tile, which it holds in bf16. Each warp works alone. The kernels of mma/ use
// these too, so they keep to the instructions of sm_80, and `start` to 128 threads.
//
// An epilogue may have `start`, once for the block; `transform`, before each panel is stored, which may also change
// later panels; and `combine`, on each pair of neighbouring values, with the pair at the same place of a second
// input if it READS one. It also takes the Factors that `start` left, and
// with an FP8 result two pairs, which go with one word of the second input.
#pragma once

#include "backends/cuda/common/fp8.cuh"
#include "backends/cuda/hopper/fp8.cuh"
#include "backends/cuda/hopper/matmul_loop.cuh"
#include "backends/cuda/hopper/rope.cuh"

struct Factors {
    float unit;         // of the sums of FP8 operands, or what takes them to an FP8 result's
    uint32_t threshold; // a pair, in the sums' unit
};

// What `start` works out for the block.
struct EpilogueShared {
    Factors factors;
    float turns[64], gains[MAX_GATES];
};

// The factor is rounded to bf16.
DEVICE uint32_t multiply_add(uint32_t pair, float factor, uint32_t other)
{
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(pack_bf16(factor, factor)), "r"(other));
    return pair;
}

struct Plain {
    static constexpr bool READS = false, LOOKS_UP = false; // see matmul_table.cuh for the second
    static constexpr Fp8Format A = FP8_NONE, C = FP8_NONE;
    static DEVICE void start(const MatmulArgs &, EpilogueShared &)
    {
    }
    template <class P> static DEVICE void transform(const MatmulArgs &, const EpilogueShared &, P, Pairs &, int)
    {
    }
    static DEVICE uint32_t combine(uint32_t pair, uint32_t, Factors)
    {
        return pair;
    }
};

struct Residual : Plain {
    static constexpr bool READS = true;
    static DEVICE uint32_t combine(uint32_t pair, uint32_t other, Factors)
    {
        return multiply_add(pair, 1, other);
    }
};

struct Relu2 : Plain {
    static DEVICE void start(const MatmulArgs &args, EpilogueShared &shared)
    {
        if (threadIdx.x == 0)
            shared.factors.threshold = pack_bf16(args.threshold, args.threshold);
    }
    static DEVICE uint32_t combine(uint32_t pair, uint32_t, Factors factors)
    {
        asm("fma.rn.relu.bf16x2 %0, %1, %2, %0; fma.rn.bf16x2 %0, %0, %0, %3;"
            : "+r"(pair)
            : "r"(factors.threshold), "r"(pack_bf16(-1, -1)), "r"(0));
        return pair;
    }
};

struct Relu2Backward : Plain {
    static constexpr bool READS = true;
    static DEVICE float twice_root(float x)
    {
        x *= 4;
        asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
        return x;
    }
    static DEVICE uint32_t combine(uint32_t pair, uint32_t other, Factors)
    {
        float2 dy = unpack_bf16(pair), y = unpack_bf16(other);
        return pack_bf16(dy.x * twice_root(y.x), dy.y * twice_root(y.y));
    }
};

DEVICE float sums_unit(const MatmulArgs &args)
{
    return args.a8.scale->unit * args.b8.scale->unit;
}

template <Fp8Format FORMAT, bool ADDS> struct Fp8Plain : Plain {
    static constexpr bool READS = ADDS;
    static constexpr Fp8Format A = FORMAT;
    static DEVICE void start(const MatmulArgs &args, EpilogueShared &shared)
    {
        if (threadIdx.x == 0)
            shared.factors.unit = sums_unit(args);
    }
    static DEVICE uint32_t combine(uint32_t pair, uint32_t other, Factors factors)
    {
        return multiply_add(pair, factors.unit, other);
    }
};

// Writes the result's scale, and gives what a stored matmul must be multiplied by to be in the result's units.
DEVICE float start_fp8_result(const MatmulArgs &args)
{
    Fp8Scale scale = fp8_result_scale(&args);
    if (blockIdx.x == 0)
        *args.c8.scale = scale;
    return sums_unit(args) / scale.unit;
}

struct Fp8Relu2 : Plain {
    static constexpr Fp8Format A = FP8_E4M3, C = FP8_E4M3;
    static DEVICE void start(const MatmulArgs &args, EpilogueShared &shared)
    {
        if (threadIdx.x != 0)
            return;
        float unit = sums_unit(args), threshold = args.threshold / unit;
        shared.factors = {start_fp8_result(args) * unit, pack_bf16(threshold, threshold)};
    }
    static DEVICE uint32_t combine(uint32_t first, uint32_t second, uint32_t, Factors factors)
    {
        float2 x = unpack_bf16(multiply_add(Relu2::combine(first, 0, factors), factors.unit, 0));
        float2 y = unpack_bf16(multiply_add(Relu2::combine(second, 0, factors), factors.unit, 0));
        return pack_fp8<C>(x.x, x.y, y.x, y.y);
    }
};

struct Fp8Relu2Backward : Plain {
    static constexpr bool READS = true;
    static constexpr Fp8Format A = FP8_E5M2, C = FP8_E5M2;
    static DEVICE void start(const MatmulArgs &args, EpilogueShared &shared)
    {
        if (threadIdx.x == 0)
            shared.factors.unit = start_fp8_result(args) * 2 * sqrtf(args.activated8.scale->unit);
    }
    static DEVICE float2 times_root(uint32_t pair, uint16_t activated, float factor)
    {
        float2 dy = unpack_bf16(pair), y = __half22float2(__nv_cvt_fp8x2_to_halfraw2(activated, __NV_E4M3));
        asm("sqrt.approx.ftz.f32 %0, %0; sqrt.approx.ftz.f32 %1, %1;" : "+f"(y.x), "+f"(y.y));
        return {factor * dy.x * y.x, factor * dy.y * y.y};
    }
    static DEVICE uint32_t combine(uint32_t first, uint32_t second, uint32_t other, Factors factors)
    {
        float2 x = times_root(first, other, factors.unit), y = times_root(second, other >> 16, factors.unit);
        return pack_fp8<C>(x.x, x.y, y.x, y.y);
    }
};

// A thread holds both channels of each of its rope pairs, and four threads hold a row of a head.
// With FP8 operands a head stays in the sums' unit until Base combines it.
template <int HEAD_DIM, class Base = Plain> struct Heads : Base {
    static constexpr int PAIRS = HEAD_DIM / 4; // of a head, in one thread
    static_assert(HEAD_DIM / 2 <= sizeof EpilogueShared::turns / sizeof(float));

    static DEVICE void start(const MatmulArgs &args, EpilogueShared &shared)
    {
        Base::start(args, shared);
        if (threadIdx.x < HEAD_DIM / 2)
            shared.turns[threadIdx.x] = rope_turns(args.heads, threadIdx.x);
        if (threadIdx.x < args.heads.heads)
            shared.gains[threadIdx.x] = args.heads.gains ? usable_gain(args.heads.gains[threadIdx.x]) : 1;
    }

    static DEVICE float inverse_rms(const uint32_t *row, const EpilogueShared &shared)
    {
        float2 squares = {};
#pragma unroll
        for (int i = 0; i < PAIRS; i += 2) {
            float2 x = unpack_bf16(row[i]);
            squares = {squares.x + x.x * x.x, squares.y + x.y * x.y};
        }
        float total = squares.x + squares.y;
        total += __shfl_xor_sync(~0U, total, 1);
        total += __shfl_xor_sync(~0U, total, 2);
        if (Base::A)
            total = total * shared.factors.unit * shared.factors.unit;
        return rsqrtf(total / HEAD_DIM + RMS_EPSILON);
    }

    template <class P>
    static DEVICE void transform(const MatmulArgs &args, const EpilogueShared &shared, P place, Pairs &pairs, int panel)
    {
        int turned = args.heads.heads + args.heads.kv_heads, lane = threadIdx.x % 32,
            head = place.col(panel) / HEAD_DIM;
        if (panel % (HEAD_DIM / PANEL_COLS) || head >= turned)
            return;
#pragma unroll
        for (int h = 0; h < 2; h++) {
            uint32_t *values = pairs + 16 * panel + h;
            unsigned row = place.row(panel) + 8 * h + lane / 4;
            float position = row % unsigned(args.heads.seq), rstd = args.heads.rstd ? inverse_rms(values, shared) : 1;
            if (head < args.heads.heads)
                rstd *= shared.gains[head];
            if (args.heads.rstd && lane % 4 == 0 && row < args.m)
                args.heads.rstd[int64_t{row} * turned + head] = rstd;
#pragma unroll
            for (int i = 0; i < PAIRS / 2; i += 2) {
                float2 rate; // volatile: there are no registers to keep it for the other row
                asm volatile("ld.volatile.shared.v2.f32 {%0, %1}, [%2];"
                             : "=f"(rate.x), "=f"(rate.y)
                             : "r"(shared_address(shared.turns + 4 * i + 2 * (lane % 4))));
                float2 a = unpack_bf16(values[i]), b = unpack_bf16(values[i + PAIRS / 2]);
                Angle x = rope_angle(position, rate.x), y = rope_angle(position, rate.y);
                values[i] = pack_bf16(rstd * (a.x * x.cos + b.x * x.sin), rstd * (a.y * y.cos + b.y * y.sin));
                values[i + PAIRS / 2] =
                    pack_bf16(rstd * (b.x * x.cos - a.x * x.sin), rstd * (b.y * y.cos - a.y * y.sin));
            }
        }
    }
};

// Word i of a panel of the result, in the order that store_matrices takes them.
template <class Epi>
DEVICE uint32_t finished_word(const Pairs &pairs, int panel, int i, uint32_t other, Factors factors)
{
    if constexpr (Epi::C != FP8_NONE)
        return Epi::combine(pairs[32 * panel + 2 * i - i % 2], pairs[32 * panel + 2 * i - i % 2 + 2], other, factors);
    else
        return Epi::combine(pairs[16 * panel + i], other, factors);
}
