// What a matmul kernel does to a finished tile, which it holds in bf16. Each warp works alone. The kernels of mma/ use
// these too, so they keep to the instructions of sm_80, and `start` to 128 threads.
//
// An epilogue may have `start`, once for the block; `transform`, on the fp32 sums, laid out as Pairs, before they are
// rounded; and `combine`, on each pair of neighbouring values, with the pair at the same place of a second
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
    static constexpr bool TRANSFORMS = false, READS = false, LOOKS_UP = false; // see matmul_table.cuh for the last
    static constexpr Fp8Format A = FP8_NONE, C = FP8_NONE;
    static DEVICE void start(const MatmulArgs &, EpilogueShared &)
    {
    }
    template <class P> static DEVICE void transform(const MatmulArgs &, const EpilogueShared &, P, float (&)[128])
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
// Arithmetic is slow beside running matmuls, so it is all done at once, between two tiles.
// With FP8 operands a head stays in the sums' unit until Base combines it.
template <int HEAD_DIM, class Base = Plain> struct Heads : Base {
    static constexpr bool TRANSFORMS = true;
    static constexpr int SPAN = HEAD_DIM / PANEL_COLS, HEADS = 4 / SPAN; // the panels of a head; the heads of a warp
    static constexpr int EACH = 128 / HEADS;                             // sums of a head, in one thread
    static_assert(HEAD_DIM / 2 <= sizeof EpilogueShared::turns / sizeof(float));

    static DEVICE void start(const MatmulArgs &args, EpilogueShared &shared)
    {
        Base::start(args, shared);
        if (threadIdx.x < HEAD_DIM / 2)
            shared.turns[threadIdx.x] = rope_turns(args.heads, threadIdx.x);
        if (threadIdx.x < args.heads.heads)
            shared.gains[threadIdx.x] = args.heads.gains ? usable_gain(args.heads.gains[threadIdx.x]) : 1;
    }

    static DEVICE float inverse_rms(const float *row, const EpilogueShared &shared)
    {
        float2 squares = {};
#pragma unroll
        for (int i = 0; i < EACH; i += 4)
            squares = {squares.x + row[i] * row[i], squares.y + row[i + 1] * row[i + 1]};
        float total = squares.x + squares.y;
        total += __shfl_xor_sync(~0U, total, 1);
        total += __shfl_xor_sync(~0U, total, 2);
        if (Base::A)
            total = total * shared.factors.unit * shared.factors.unit;
        return rsqrtf(total / HEAD_DIM + RMS_EPSILON);
    }

    template <class P>
    static DEVICE void transform(const MatmulArgs &args, const EpilogueShared &shared, P place, float (&sums)[128])
    {
        int turned = args.heads.heads + args.heads.kv_heads, lane = threadIdx.x % 32;
        if (place.col(0) >= turned * HEAD_DIM)
            return;
        float rstds[HEADS][2], positions[HEADS][2];
#pragma unroll
        for (int i = 0; i < 2 * HEADS; i++) {
            int own = i / 2, h = i % 2, head = place.col(own * SPAN) / HEAD_DIM;
            unsigned row = place.row(own * SPAN) + 8 * h + lane / 4;
            float rstd = inverse_rms(sums + EACH * own + 2 * h, shared);
            rstds[own][h] = (args.heads.rstd ? rstd : 1) * (head < args.heads.heads ? shared.gains[head] : 1);
            positions[own][h] = row % unsigned(args.heads.seq);
            if (args.heads.rstd && lane % 4 == 0 && row < args.m && head < turned)
                args.heads.rstd[int64_t{row} * turned + head] = rstds[own][h];
        }
        // Heads in the same rows share their angles.
#pragma unroll
        for (int i = 0; i < EACH / 2; i++) {
            float turns = shared.turns[i / 4 * 8 + 2 * (lane % 4) + i % 2];
#pragma unroll
            for (int own = 0, h = i / 2 % 2; own < HEADS; own++) {
                Angle angle = rope_angle(positions[own][h], turns);
                float &a = sums[EACH * own + i], &b = sums[EACH * own + i + EACH / 2], rstd = rstds[own][h];
                float2 both = {a * angle.cos + b * angle.sin, b * angle.cos - a * angle.sin};
                if (own == 0 || place.col(own * SPAN) < turned * HEAD_DIM) {
                    a = rstd * both.x;
                    b = rstd * both.y;
                }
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
