// h = a h + b along each row. Backward is the same scan from the row's end: g = dh + the next token's a g, and then
// db = g and da = g times the previous h. Each tensor is moved once.
//
// A block takes 64 channels of one row, 128 tokens at a time. A thread joins its four tokens into one step of the same
// form, the steps are joined across the block, and the thread then goes through its tokens from the right value.
#include "backends/cuda/common/vector.cuh"

constexpr int LANES = 8, WARPS = 8, EACH = 4; // threads across the channels; tokens of a thread
constexpr int CHUNK = 32 * WARPS / LANES * EACH;

// h -> a h + b
struct Step {
    Vec a, b;
};

static __device__ Vec apply(const Step &step, const Vec &h)
{
    return step.a * h + step.b;
}

static __device__ Step after(const Step &second, const Step &first)
{
    return {second.a * first.a, apply(second, first.b)};
}

static __device__ Vec from_earlier(Vec x, int threads)
{
    FOR_8(i) x[i] = __shfl_up_sync(~0U, x[i], threads);
    return x;
}

// Widens a value afresh, where the compiler would keep the wide one in twice the registers.
static __device__ Vec widen_again(uint4 raw)
{
    asm volatile("" : "+r"(raw.x), "+r"(raw.y), "+r"(raw.z), "+r"(raw.w));
    return widen(raw);
}

// Gives h before this thread's step, and takes `carry` past the steps of the whole block.
static __device__ Vec scan_block(Step step, Vec &carry, Step (&of_warps)[WARPS][LANES])
{
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
    for (int back = LANES; back < 32; back *= 2) {
        Step earlier = {from_earlier(step.a, back), from_earlier(step.b, back)};
        if (lane >= back)
            step = after(step, earlier);
    }
    if (lane >= 32 - LANES)
        of_warps[warp][lane % LANES] = step;
    __syncthreads();
    Vec before_warp = carry;
#pragma unroll 2
    for (int i = 0; i < WARPS; i++) {
        if (i == warp)
            before_warp = carry;
        carry = apply(of_warps[i][lane % LANES], carry);
    }
    Vec before = from_earlier(apply(step, before_warp), LANES);
    return lane < LANES ? before_warp : before;
}

template <bool BACKWARD> static __global__ void __launch_bounds__(32 * WARPS, 2) scan_kernel(ScanArgs s, int columns)
{
    __shared__ __align__(16) Step of_warps[2][WARPS][LANES]; // used in turn, so that a chunk needs one barrier
    int64_t row = int64_t{blockIdx.x / columns} * s.seq;
    int channel = 8 * (blockIdx.x % columns * LANES + threadIdx.x % LANES), direction = BACKWARD ? -1 : 1;
    auto place = [&](int t) { return (row + t) * s.width + channel; };
    auto exists = [&](int t) { return t >= 0 && t < s.seq && channel < s.width; };
    auto continues = [&](int t) { return exists(t) && t != (s.document_starts ? s.document_starts[row + t] : 0); };
    Vec carry = {};
    for (int done = 0; done < s.seq; done += CHUNK) {
        int offset = done + threadIdx.x / LANES * EACH, first = BACKWARD ? s.seq - 1 - offset : offset;
        uint4 a[EACH], b[EACH], earlier[EACH];
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            int t = first + direction * i;
            b[i] = load_raw_if(exists(t), BACKWARD ? s.dh : s.b, place(t));
            a[i] = load_raw_if(exists(t + BACKWARD), s.a, place(t + BACKWARD));
            earlier[i] = load_raw_if(BACKWARD && exists(t) && t > 0, s.h, place(t - 1));
        }
        Step step;
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            if (!continues(first + direction * i + BACKWARD))
                a[i] = uint4{};
            Step own = {widen(a[i]), widen(b[i])};
            step = i ? after(own, step) : own;
        }
        Vec h = scan_block(step, carry, of_warps[done / CHUNK % 2]);
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            int t = first + direction * i;
            h = apply({widen_again(a[i]), widen_again(b[i])}, h);
            if (!exists(t))
                continue;
            if (BACKWARD) {
                Vec da = continues(t) ? h * widen(earlier[i]) : Vec{};
                store(s.da, place(t), da + widen(load_raw_if(true, s.da_add, place(t))));
                store(s.db, place(t), h + widen(load_raw_if(true, s.db_add, place(t))));
            } else {
                store(s.h, place(t), h);
            }
        }
    }
}

template <bool BACKWARD> static void launch(Cuda *cuda, const ScanArgs *args)
{
    int columns = divide_up(args->width, 8 * LANES);
    scan_kernel<BACKWARD><<<args->tokens / args->seq * columns, 32 * WARPS, 0, cuda->stream>>>(*args, columns);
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
