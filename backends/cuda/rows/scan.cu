// h = a h + b along each row. Backward runs from the row's end: g = dh + the next token's a g, and then db = g and
// da = g times the previous h. Each tensor is moved once.
//
// A warp walks 64 channels of one row, a token at a time. That is so little arithmetic that a few warps to an SM keep
// up with memory, as long as they copy their inputs into shared memory several stages ahead.
#include "backends/cuda/common/vector.cuh"

#include <cuda_pipeline.h>

constexpr int CHANNELS = 64, STAGE = 16; // tokens

enum { A, B, DH = B, H, DA_ADD, DB_ADD };

template <bool BACKWARD> struct alignas(16) Stage {
    __nv_bfloat162 tensors[BACKWARD ? 5 : 2][STAGE][CHANNELS / 2];
    int starts[STAGE];
};

template <bool BACKWARD> struct Strip {
    const ScanArgs &s;
    int64_t first_token;
    int first_channel;

    // Steps count the tokens in the order in which they are walked.
    __device__ int position(int step) const
    {
        return BACKWARD ? s.seq - 1 - step : step;
    }

    __device__ int64_t place(int t, int channel) const
    {
        return (first_token + t) * s.width + first_channel + channel;
    }

    __device__ void fetch(Stage<BACKWARD> &stage, int first_step) const
    {
        const void *from[] = {s.a, BACKWARD ? s.dh : s.b, s.h, s.da_add, s.db_add == s.da ? nullptr : s.db_add};
        int channel = threadIdx.x % 8 * 8;
#pragma unroll
        for (int part = 0; part < STAGE; part += 4) {
            int i = part + threadIdx.x / 8, t = position(first_step + i);
            bool exists = first_step + i < s.seq && first_channel + channel < s.width;
#pragma unroll
            for (int k = 0; k < (BACKWARD ? 5 : 2); k++)
                if (exists && from[k] && (k != H || t > 0))
                    __pipeline_memcpy_async(&stage.tensors[k][i][channel / 2],
                                            static_cast<const bf16 *>(from[k]) + place(t - (k == H), channel), 16);
        }
        int step = first_step + threadIdx.x;
        if (s.document_starts && threadIdx.x < STAGE && step < s.seq)
            __pipeline_memcpy_async(&stage.starts[threadIdx.x], s.document_starts + first_token + position(step), 4);
        __pipeline_commit();
    }

    // `carry` is h, or backward the next token's a g.
    __device__ void walk(const Stage<BACKWARD> &stage, int first_step, float2 &carry) const
    {
        int steps = first_channel + 2 * int(threadIdx.x) < s.width ? s.seq - first_step : 0;
        int64_t at = place(position(first_step), 2 * threadIdx.x) / 2;
#pragma unroll
        for (int i = 0; i < STAGE; i++, at += BACKWARD ? -s.width / 2 : s.width / 2) {
            auto read = [&](bool wanted, int k) {
                float2 value = __bfloat1622float2(stage.tensors[k][i][threadIdx.x]);
                return wanted ? value : float2{};
            };
            auto write = [&](void *tensor, float2 value) {
                if (i < steps)
                    static_cast<uint32_t *>(tensor)[at] = narrow(value.x, value.y);
            };
            bool continues = position(first_step + i) != (s.document_starts ? stage.starts[i] : 0);
            float2 a = read(continues, A), b = read(true, B);
            if constexpr (BACKWARD) {
                float2 g = {b.x + carry.x, b.y + carry.y}, h = read(continues, H), add = read(s.da_add, DA_ADD);
                float2 da = {g.x * h.x + add.x, g.y * h.y + add.y};
                add = s.db_add == s.da ? da : read(s.db_add, DB_ADD);
                write(s.da, da);
                write(s.db, {g.x + add.x, g.y + add.y});
                carry = {a.x * g.x, a.y * g.y};
            } else {
                carry = {a.x * carry.x + b.x, a.y * carry.y + b.y};
                write(s.h, carry);
            }
        }
    }
};

template <bool BACKWARD> static __global__ void __launch_bounds__(32) scan_kernel(ScanArgs s, int strips)
{
    constexpr int STAGES = BACKWARD ? 4 : 8;
    __shared__ Stage<BACKWARD> stages[STAGES];
    Strip<BACKWARD> strip = {s, int64_t{blockIdx.x / strips} * s.seq, int(blockIdx.x % strips) * CHANNELS};
    float2 carry = {};
    for (int i = 1 - STAGES; i * STAGE < s.seq; i++) {
        strip.fetch(stages[(i + STAGES - 1) % STAGES], (i + STAGES - 1) * STAGE);
        __pipeline_wait_prior(STAGES - 1);
        __syncwarp();
        if (i >= 0)
            strip.walk(stages[i % STAGES], i * STAGE, carry);
        __syncwarp();
    }
}

template <bool BACKWARD> static void launch(Cuda *cuda, const ScanArgs *args)
{
    int strips = divide_up(args->width, CHANNELS);
    scan_kernel<BACKWARD><<<args->tokens / args->seq * strips, 32, 0, cuda->stream>>>(*args, strips);
    CUDA_LAUNCHED(cuda);
}

void cuda_scan_forward(Backend *self, const ScanArgs *args)
{
    launch<false>(cuda_of(self), args);
}

void cuda_scan_backward(Backend *self, const ScanArgs *args)
{
    launch<true>(cuda_of(self), args);
}
