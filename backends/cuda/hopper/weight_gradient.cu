// c += a b in fp32, for a stored as [k, m], where k counts tokens. b is [k, n] in bf16, and [n, k] in FP8.
//
// A block takes a tile of 128 x COLS over a share of k, and the two blocks of a cluster share each read of b.
// The tensor cores read FP8 from shared memory only along k. Writing the wide operand out both ways round would cost
// what FP8 saves, so each warp transposes its part of a on the way to registers.
// COLS is 256, or in FP8 216 where that takes no more tiles, as at a width of 640.
#include "backends/cuda/hopper/weight_gradient.h"

#include "backends/cuda/hopper/fp8.cuh"
#include "backends/cuda/hopper/pipeline.cuh"

namespace
{

constexpr int ROWS = 128, A_BYTES = ROWS * PANEL_ROW_BYTES, SQUARE_BYTES = PANEL_COLS * PANEL_ROW_BYTES;
constexpr int NARROW_COLS = 216;
constexpr int BLOCK_STEPS = 10; // what a block's start and its stores cost

constexpr __host__ __device__ int step_tokens(Fp8Format format)
{
    return format ? 128 : 64;
}

// The rows of an FP8 b that each block of a cluster reads.
constexpr __host__ __device__ int half_of(int cols)
{
    return (cols + 15) / 16 * 8;
}

struct Problem {
    CUtensorMap a, b;
    MatmulArgs args;
    int steps, share_steps;
    float *partials; // [gridDim.z] of c's shape; or NULL, and the blocks add to c in any order
};

using Layout = Pipeline<0>;

DEVICE int first_row()
{
    return (blockIdx.y * 2 + blockIdx.x % 2) * ROWS;
}

template <Fp8Format A, int COLS> DEVICE void produce(const Problem &p, Layout shared, int first, int last)
{
    constexpr int HALF = half_of(COLS);
    Cursor<STAGES> ring;
    int half = blockIdx.x % 2 * HALF, col = blockIdx.x / 2 * COLS + half;
    for (int step = first; step < last; step++, ring.advance()) {
        uint32_t a = shared.stage(ring.slot()), b = a + A_BYTES + half * PANEL_ROW_BYTES,
                 full = shared.full(ring.slot());
        int token = step * step_tokens(A);
        barrier_wait(shared.empty(ring.slot()), (ring.parity() & 1) ^ 1);
        barrier_expect(full, A_BYTES + 2 * HALF * PANEL_ROW_BYTES);
        if constexpr (A != FP8_NONE) {
            load_panel(a, &p.a, token, first_row() / 2, full);
            load_panel_for_pair(b, &p.b, col, token / 2, full);
        } else {
            for (int i = 0; i < 2; i++) {
                load_panel(a + i * SQUARE_BYTES, &p.a, token, first_row() + i * PANEL_COLS, full);
                load_panel_for_pair(b + i * SQUARE_BYTES, &p.b, token, col + i * PANEL_COLS, full);
            }
        }
    }
}

DEVICE void release(Layout shared, int slot)
{
    if (threadIdx.x % 32 < 2)
        barrier_arrive_in(shared.empty(slot), threadIdx.x % 32);
    __syncwarp();
}

DEVICE void sum_bf16(float (&sums)[128], Layout shared, int steps, int warp)
{
    Cursor<STAGES> ring;
    pin(sums);
    for (int step = 0; step < steps; step++, ring.advance()) {
        uint64_t a = panel_descriptor(shared.stage(ring.slot()) + warp / WARPS * SQUARE_BYTES, SQUARE_BYTES);
        uint64_t b = panel_descriptor(shared.stage(ring.slot()) + A_BYTES, SQUARE_BYTES);
        barrier_wait(shared.full(ring.slot()), ring.parity());
        wgmma_fence();
#pragma unroll
        for (int at = 0; at < SQUARE_BYTES; at += 16 * PANEL_ROW_BYTES)
            wgmma<MN_MAJOR, MN_MAJOR>(sums, descriptor_plus(a, at), descriptor_plus(b, at), true);
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0)
            release(shared, (ring.slot() + STAGES - 1) % STAGES);
    }
    wgmma_wait<0>();
    pin(sums);
}

// Reads a warp's 16 channels of a step's tokens. Channel 2 g + h plays the part of row 8 h + g. The upper two of each
// four lanes take their tokens in the other order, which keeps the eight rows of a matrix in eight banks.
struct Transposer {
    uint32_t offset, even;

    // The shuffles keep the compiler from working these out again in each step.
    DEVICE Transposer(int warp, int lane)
    {
        int token = lane / 16 * 16 + lane % 8 / 2 * 4 + (lane / 8 % 2 ^ lane % 8 / 4) * 2 + lane % 2;
        offset = __shfl_sync(~0U, panel_offset(token, warp), lane);
        even = __shfl_sync(~0U, lane & 2 ? 0x2064 : 0x6420, lane);
    }

    DEVICE void load(uint32_t (&a)[16], uint32_t stage) const
    {
#pragma unroll
        for (int k = 0; k < 4; k++) {
            uint32_t raw[4];
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(raw[0]), "=r"(raw[1]), "=r"(raw[2]), "=r"(raw[3])
                         : "r"(stage + 32 * k * PANEL_ROW_BYTES + offset)
                         : "memory");
#pragma unroll
            for (int i = 0; i < 4; i++)
                a[4 * k + i] = __byte_perm(raw[i & 2], raw[i | 1], even + i % 2 * 0x1111);
        }
        pin(a);
    }
};

// The leading bits of two sums. The second is the whole word, which saves masking it.
DEVICE float2 leading_bits(uint32_t word)
{
    return {__uint_as_float(word << 16), __uint_as_float(word)};
}

// Moves the leading bits of two sums out of the tensor cores' way, so that they do not swamp later terms.
DEVICE void carry(uint32_t &leading, float &x, float &y)
{
    x += leading_bits(leading).x;
    y += leading_bits(leading).y;
    leading = pack_bf16(x, y);
    x -= leading_bits(leading).x;
    y -= leading_bits(leading).y;
}

// The warpgroups take turns at the tensor cores, and each carries a quarter of its sums in the other's turn.
// With a carry every 16 steps, not 4, a sum of terms of one sign comes out 1% short.
template <Fp8Format A, int COUNT> DEVICE void sum_fp8(float (&sums)[COUNT], Layout shared, int steps, int warp)
{
    constexpr int PAIRS = COUNT / 2;
    int group = warp / WARPS;
    const Transposer transposer(warp, threadIdx.x % 32);
    uint32_t leading[PAIRS] = {}, a[2][16];
    barrier_wait(shared.full(0), 0);
    transposer.load(a[0], shared.stage(0));
    if (group == 1)
        named_arrive(1, 2 * WARPGROUP);
    for (int first = 0, parity = 0; first < steps; first += STAGES, parity ^= 1) {
#pragma unroll
        for (int slot = 0; slot < STAGES; slot++) {
            if (first + slot >= steps)
                break;
            bool more = first + slot + 1 < steps;
            int next = (slot + 1) % STAGES;
            pin(sums);
            named_sync(1 + group, 2 * WARPGROUP);
            wgmma_fence();
#pragma unroll
            for (int k = 0; k < 4; k++)
                wgmma_fp8<A>(sums, a[slot % 2] + 4 * k,
                             descriptor_plus(panel_descriptor(shared.stage(slot) + A_BYTES), 32 * k));
            wgmma_commit();
            if (group == 0 || more)
                named_arrive(2 - group, 2 * WARPGROUP);
            if (more)
                barrier_wait(shared.full(next), parity ^ (next == 0));
            transposer.load(a[next % 2], shared.stage(next));
            wgmma_wait<0>();
            pin(a[slot % 2]);
            pin(sums);
            release(shared, slot);
#pragma unroll
            for (int i = 0; i < PAIRS; i++)
                if (i * STAGES / PAIRS == slot)
                    carry(leading[i], sums[2 * i], sums[2 * i + 1]);
        }
    }
#pragma unroll
    for (int i = 0; i < PAIRS; i++) {
        sums[2 * i] += leading_bits(leading[i]).x;
        sums[2 * i + 1] += leading_bits(leading[i]).y;
    }
}

template <Fp8Format A, int COLS> DEVICE void store(const Problem &p, const float (&sums)[COLS / 2], int warp)
{
    constexpr int ROWS_APART = A ? 1 : 8;
    const MatmulArgs &args = p.args;
    int lane = threadIdx.x % 32, row = first_row() + 16 * warp + lane / 4 * (A ? 2 : 1);
    float *c = p.partials ? p.partials + blockIdx.z * args.m * args.n : static_cast<float *>(args.c);
    float unit = A ? args.a8.scale->unit * args.b8.scale->unit : 1;
    auto put = [&](int64_t element, float x, float y) {
        if (p.partials)
            *reinterpret_cast<float2 *>(c + element) = {unit * x, unit * y};
        else
            asm volatile("red.relaxed.gpu.global.add.v2.f32 [%0], {%1, %2};" ::"l"(c + element), "f"(unit * x),
                         "f"(unit * y));
    };
#pragma unroll
    for (int j = 0; j < COLS / 8; j++) {
        int col = blockIdx.x / 2 * COLS + 8 * j + lane % 4 * 2;
        if (row >= args.m || col >= args.n)
            break;
        if (A && args.c_transposed) {
            put(col * args.m + row, sums[4 * j], sums[4 * j + 2]);
            put((col + 1) * args.m + row, sums[4 * j + 1], sums[4 * j + 3]);
        } else {
            put(row * args.n + col, sums[4 * j], sums[4 * j + 1]);
            put((row + ROWS_APART) * args.n + col, sums[4 * j + 2], sums[4 * j + 3]);
        }
    }
}

template <Fp8Format A, int COLS>
__global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(THREADS, 1)
    weight_gradient_kernel(const __grid_constant__ Problem p)
{
    Layout shared;
    shared.base = warp_uniform(shared.base);
    int first = p.share_steps * blockIdx.z, last = min(first + p.share_steps, p.steps);
    shared.run(
        2, [&] { produce<A, COLS>(p, shared, first, last); },
        [&](int warp) {
            float sums[COLS / 2] = {};
            if constexpr (A != FP8_NONE)
                sum_fp8<A>(sums, shared, last - first, warp);
            else
                sum_bf16(sums, shared, last - first, warp);
            store<A, COLS>(p, sums, warp);
        });
}

__global__ void add_shares_kernel(float4 *c, const float4 *partials, int64_t count, int shares)
{
    int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (i >= count)
        return;
    float4 sum = c[i];
#pragma unroll 8
    for (int share = 0; share < shares; share++) {
        float4 x = partials[share * count + i];
        sum = {sum.x + x.x, sum.y + x.y, sum.z + x.z, sum.w + x.w};
    }
    c[i] = sum;
}

int divide_up(int64_t count, int each)
{
    return (count + each - 1) / each;
}

// The steps of a share, for about the earliest end. The last share is what is left. Its blocks start last, and so can
// run, one after another, in the places that the whole shares leave empty.
int choose_share(int steps, int tiles, int places, int64_t most_shares)
{
    int best = steps;
    int64_t least = INT64_MAX;
    for (int each = steps; each >= STAGES && divide_up(steps, each) <= most_shares; each--) {
        int whole = steps / each * tiles, rest = steps % each, waves = divide_up(whole, places);
        int64_t time = int64_t{waves} * (each + BLOCK_STEPS);
        int beside = (waves * places - whole) * ((each + BLOCK_STEPS) / (rest + BLOCK_STEPS));
        if (rest && beside < tiles)
            time += divide_up(tiles - beside, places) * (rest + BLOCK_STEPS);
        if (time < 0.98 * least) {
            least = time;
            best = each;
        }
    }
    return best;
}

template <int COLS> auto fp8_kernel_of(Fp8Format a)
{
    return a == FP8_E4M3 ? weight_gradient_kernel<FP8_E4M3, COLS> : weight_gradient_kernel<FP8_E5M2, COLS>;
}

} // namespace

bool hopper_weight_gradient_supports(const MatmulArgs *a)
{
    bool adds_in_place = a->c_fp32 && a->add == a->c && a->scale == 1 && a->add_scale == 1 && a->batch == 1;
    return adds_in_place && a->a_transposed && a->b_transposed == (a->a8.format != FP8_NONE) && a->m % 16 == 0 &&
           a->n % 8 == 0;
}

cudaError_t hopper_weight_gradient(const MatmulArgs *a, void *workspace, size_t bytes, int sms, cudaStream_t stream)
{
    Fp8Format format = a->a8.format;
    Problem p = {.args = *a, .steps = divide_up(a->k, step_tokens(format))};
    int across = divide_up(a->n, 256), down = divide_up(a->m, 2 * ROWS);
    int64_t count = a->m * a->n;
    p.share_steps = choose_share(p.steps, across * down, sms / 2, workspace ? bytes / (count * sizeof(float)) : sms);
    dim3 grid(2 * across, down, divide_up(p.steps, p.share_steps));
    p.partials = grid.z > 1 ? static_cast<float *>(workspace) : nullptr;
    bool narrow = across * NARROW_COLS >= a->n;
    auto kernel = !format  ? weight_gradient_kernel<FP8_NONE, 256>
                  : narrow ? fp8_kernel_of<NARROW_COLS>(format)
                           : fp8_kernel_of<256>(format);
    int64_t m = format ? a->m / 2 : a->m;
    for (cudaError_t status :
         {encode_panel_map(&p.a, a->a, a->k, m, m, step_tokens(format)),
          format ? encode_panel_map(&p.b, a->b, a->n, a->k / 2, a->k / 2, half_of(narrow ? NARROW_COLS : 256))
                 : encode_panel_map(&p.b, a->b, a->k, a->n, a->n, step_tokens(format)),
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, Layout::BYTES)})
        if (status != cudaSuccess)
            return status;
    kernel<<<grid, THREADS, Layout::BYTES, stream>>>(p);
    if (p.partials)
        add_shares_kernel<<<divide_up(count / 4, 256), 256, 0, stream>>>(
            static_cast<float4 *>(a->c), static_cast<float4 *>(workspace), count / 4, grid.z);
    return cudaGetLastError();
}
