// What the matmul kernel does to a finished tile, which it holds in bf16. Each warp works alone.
//
// An epilogue may have `start`, once for the block; `transform`, before each panel is stored, which may also change
// later panels; and `combine`, on each pair of neighbouring values, with the pair at the same place of a second
// input if it READS one. With FP8 operands, `combine` also takes the factor that `start` left in the first float, and
// with an FP8 result it takes two pairs, which go with one word of the second input.
#pragma once

#include "backends/cuda/hopper/fp8.cuh"
#include "backends/cuda/hopper/matmul_loop.cuh"
#include "backends/cuda/hopper/rope.cuh"

constexpr int EPILOGUE_SHARED_FLOATS = 64;

struct Plain {
    static constexpr bool READS = false;
    static constexpr Fp8Format A = FP8_NONE, C = FP8_NONE;
    static DEVICE void start(const MatmulArgs &, float *)
    {
    }
    template <class P> static DEVICE void transform(const MatmulArgs &, const float *, P, Pairs &, int)
    {
    }
    static DEVICE uint32_t combine(uint32_t pair, uint32_t)
    {
        return pair;
    }
};

struct Residual : Plain {
    static constexpr bool READS = true;
    static DEVICE uint32_t combine(uint32_t pair, uint32_t other)
    {
        asm("add.rn.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(other));
        return pair;
    }
};

struct Relu2 : Plain {
    // x |x| keeps the sign, so the instruction's own relu finishes the job.
    static DEVICE uint32_t combine(uint32_t pair, uint32_t)
    {
        asm("fma.rn.relu.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(pair & 0x7fff7fffU), "r"(0));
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
    static DEVICE uint32_t combine(uint32_t pair, uint32_t other)
    {
        float2 dy = unpack_bf16(pair), y = unpack_bf16(other);
        return pack_bf16(dy.x * twice_root(y.x), dy.y * twice_root(y.y));
    }
};

DEVICE uint32_t multiply_add(uint32_t pair, float power_of_two, uint32_t other)
{
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(pack_bf16(power_of_two, power_of_two)), "r"(other));
    return pair;
}

template <Fp8Format FORMAT, bool ADDS> struct Fp8Plain : Plain {
    static constexpr bool READS = ADDS;
    static constexpr Fp8Format A = FORMAT;
    static DEVICE void start(const MatmulArgs &args, float *factor)
    {
        if (threadIdx.x == 0)
            *factor = args.a8.scale->unit * args.b8.scale->unit;
    }
    static DEVICE uint32_t combine(uint32_t pair, uint32_t other, float factor)
    {
        return multiply_add(pair, factor, other);
    }
};

// Writes the result's scale, and gives what a stored matmul must be multiplied by to be in the result's units.
DEVICE float start_fp8_result(const MatmulArgs &args)
{
    Fp8Scale scale = fp8_result_scale(&args);
    if (blockIdx.x == 0)
        *args.c8.scale = scale;
    return args.a8.scale->unit * args.b8.scale->unit / scale.unit;
}

struct Fp8Relu2 : Plain {
    static constexpr Fp8Format A = FP8_E4M3, C = FP8_E4M3;
    static DEVICE void start(const MatmulArgs &args, float *factor)
    {
        if (threadIdx.x == 0)
            *factor = start_fp8_result(args) * args.a8.scale->unit * args.b8.scale->unit;
    }
    static DEVICE uint32_t combine(uint32_t first, uint32_t second, uint32_t, float factor)
    {
        float2 x = unpack_bf16(multiply_add(Relu2::combine(first, 0), factor, 0));
        float2 y = unpack_bf16(multiply_add(Relu2::combine(second, 0), factor, 0));
        return pack_fp8<C>(x.x, x.y, y.x, y.y);
    }
};

struct Fp8Relu2Backward : Plain {
    static constexpr bool READS = true;
    static constexpr Fp8Format A = FP8_E5M2, C = FP8_E5M2;
    static DEVICE void start(const MatmulArgs &args, float *factor)
    {
        if (threadIdx.x == 0)
            *factor = start_fp8_result(args) * 2 * sqrtf(args.activated8.scale->unit);
    }
    static DEVICE float2 times_root(uint32_t pair, uint16_t activated, float factor)
    {
        float2 dy = unpack_bf16(pair), y = __half22float2(__nv_cvt_fp8x2_to_halfraw2(activated, __NV_E4M3));
        asm("sqrt.approx.ftz.f32 %0, %0; sqrt.approx.ftz.f32 %1, %1;" : "+f"(y.x), "+f"(y.y));
        return {factor * dy.x * y.x, factor * dy.y * y.y};
    }
    static DEVICE uint32_t combine(uint32_t first, uint32_t second, uint32_t other, float factor)
    {
        float2 x = times_root(first, other, factor), y = times_root(second, other >> 16, factor);
        return pack_fp8<C>(x.x, x.y, y.x, y.y);
    }
};

// A thread holds both channels of each of its rope pairs, and four threads hold a row of a head.
template <int HEAD_DIM> struct Heads : Plain {
    static constexpr int PAIRS = HEAD_DIM / 4; // of a head, in one thread
    static_assert(HEAD_DIM / 2 <= EPILOGUE_SHARED_FLOATS);

    static DEVICE void start(const MatmulArgs &args, float *turns)
    {
        if (threadIdx.x < HEAD_DIM / 2)
            turns[threadIdx.x] = rope_turns(args.heads, threadIdx.x);
    }

    static DEVICE float inverse_rms(const uint32_t *row)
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
        return rsqrtf(total / HEAD_DIM + RMS_EPSILON);
    }

    template <class P>
    static DEVICE void transform(const MatmulArgs &args, const float *turns, P place, Pairs &pairs, int panel)
    {
        int turned = args.heads.heads + args.heads.kv_heads, lane = threadIdx.x % 32,
            head = place.col(panel) / HEAD_DIM;
        if (panel % (HEAD_DIM / PANEL_COLS) || head >= turned)
            return;
#pragma unroll
        for (int h = 0; h < 2; h++) {
            uint32_t *values = pairs + 16 * panel + h;
            unsigned row = place.row(panel) + 8 * h + lane / 4;
            float position = row % unsigned(args.heads.seq), rstd = args.heads.rstd ? inverse_rms(values) : 1;
            if (args.heads.rstd && lane % 4 == 0 && row < args.m)
                args.heads.rstd[int64_t{row} * turned + head] = rstd;
#pragma unroll
            for (int i = 0; i < PAIRS / 2; i += 2) {
                float2 rate; // volatile: there are no registers to keep it for the other row
                asm volatile("ld.volatile.shared.v2.f32 {%0, %1}, [%2];"
                             : "=f"(rate.x), "=f"(rate.y)
                             : "r"(shared_address(turns + 4 * i + 2 * (lane % 4))));
                float2 a = unpack_bf16(values[i]), b = unpack_bf16(values[i + PAIRS / 2]);
                Angle x = rope_angle(position, rate.x), y = rope_angle(position, rate.y);
                values[i] = pack_bf16(rstd * (a.x * x.cos + b.x * x.sin), rstd * (a.y * y.cos + b.y * y.sin));
                values[i + PAIRS / 2] =
                    pack_bf16(rstd * (b.x * x.cos - a.x * x.sin), rstd * (b.y * y.cos - a.y * y.sin));
            }
        }
    }
};
