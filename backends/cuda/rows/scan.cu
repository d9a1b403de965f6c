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
    uint32_t pairs[BACKWARD ? 5 : 2][STAGE][CHANNELS / 2];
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
                    __pipeline_memcpy_async(&stage.pairs[k][i][channel / 2],
                                            static_cast<const bf16 *>(from[k]) + place(t - (k == H), channel), 16);
        }
        int step = first_step + threadIdx.x;
        if (s.document_starts && threadIdx.x < STAGE && step < s.seq)
            __pipeline_memcpy_async(&stage.starts[threadIdx.x], s.document_starts + first_token + position(step), 4);
        __pipeline_commit();
    }

    // `carry` is h, or backward the next token's a g. The stores come last, as their branches would keep the tokens'
    // arithmetic from overlapping.
    __device__ void walk(const Stage<BACKWARD> &stage, int first_step, float2 &carry) const
    {
        uint32_t results[STAGE], db[STAGE];
        bool is_one_gradient = s.db_add == s.da;
#pragma unroll
        for (int i = 0; i < STAGE; i++) {
            auto read = [&](bool wanted, int k) {
                uint32_t pair = stage.pairs[k][i][threadIdx.x] & (wanted ? ~0U : 0);
                return float2{__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
            };
            bool continues = position(first_step + i) != (stage.starts[i] & (s.document_starts ? ~0 : 0));
            float2 a = read(continues, A), b = read(true, B);
            if constexpr (BACKWARD) {
                float2 g = {b.x + carry.x, b.y + carry.y}, h = read(continues, H);
                float2 da_add = read(s.da_add, DA_ADD), db_add = read(s.db_add, DB_ADD);
                float2 da = {g.x * h.x + da_add.x, g.y * h.y + da_add.y};
                results[i] = narrow(da.x, da.y);
                db[i] = narrow(g.x + (is_one_gradient ? da.x : db_add.x), g.y + (is_one_gradient ? da.y : db_add.y));
                carry = {a.x * g.x, a.y * g.y};
            } else {
                carry = {a.x * carry.x + b.x, a.y * carry.y + b.y};
                results[i] = narrow(carry.x, carry.y);
            }
        }
        int steps = first_channel + 2 * int(threadIdx.x) < s.width ? s.seq - first_step : 0;
        int64_t at = place(position(first_step), 2 * threadIdx.x) / 2;
#pragma unroll
        for (int i = 0; i < STAGE; i++, at += BACKWARD ? -s.width / 2 : s.width / 2) {
            if (i >= steps)
                break;
            static_cast<uint32_t *>(BACKWARD ? s.da : s.h)[at] = results[i];
            if (BACKWARD)
                static_cast<uint32_t *>(s.db)[at] = db[i];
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
