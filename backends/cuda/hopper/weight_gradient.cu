// c += a b in fp32, for a stored as [k, m], where k counts tokens. b is [k, n] in bf16, and [n, k] in FP8.
//
// A block takes a tile of 128 x COLS over a share of k, and the two blocks of a cluster share each read of b.
// The tensor cores read FP8 from shared memory only along k. Writing the wide operand out both ways round would cost
// what FP8 saves, so each warp transposes its part of a on the way to registers.
// COLS is 256, or for a width such as 640 what wastes less: 216 in FP8, and 320 in bf16.
#include "backends/cuda/hopper/weight_gradient.h"

#include "backends/cuda/hopper/divide.h"
#include "backends/cuda/hopper/fp8.cuh"
#include "backends/cuda/hopper/pipeline.cuh"

#include <utility>

namespace
{

constexpr int ROWS = 128, A_BYTES = ROWS * PANEL_ROW_BYTES, SQUARE_BYTES = PANEL_COLS * PANEL_ROW_BYTES;
constexpr int NARROW_COLS = 216, WIDE_COLS = 320;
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
    int odd_row;     // a blockIdx.y, or -1
    float *partials; // [gridDim.z] of c's shape; or NULL, and the blocks add to c in any order
};

template <int COLS>
using Layout = Pipeline<0, STAGES, A_BYTES + 2 * half_of(COLS < 256 ? 256 : COLS) * PANEL_ROW_BYTES>;

// The blocks of a cluster lie one above the other. In an odd last row they may lie side by side, and share nothing.
template <int COLS> struct Corner {
    bool shares;
    int row, col;

    DEVICE Corner(const Problem &p)
        : shares(COLS != WIDE_COLS || blockIdx.y != p.odd_row),
          row((blockIdx.y * 2 + (shares && blockIdx.x % 2)) * ROWS), col(blockIdx.x / (1 + shares) * COLS)
    {
    }
};

template <Fp8Format A, int COLS> DEVICE void produce(const Problem &p, Layout<COLS> shared, int first, int last)
{
    constexpr int HALF = half_of(COLS);
    Cursor<STAGES> ring;
    auto [shares, row, col] = Corner<COLS>(p);
    int rank = blockIdx.x % 2;
    for (int step = first; step < last; step++, ring.advance()) {
        uint32_t a = shared.stage(ring.slot()), b = a + A_BYTES, full = shared.full(ring.slot());
        int token = step * step_tokens(A);
        barrier_wait(shared.empty(ring.slot()), (ring.parity() & 1) ^ 1);
        barrier_expect(full, A_BYTES + 2 * HALF * PANEL_ROW_BYTES);
        if constexpr (A != FP8_NONE) {
            load_panel(a, &p.a, token, row / 2, full);
            load_panel_for_pair(b + rank * HALF * PANEL_ROW_BYTES, &p.b, col + rank * HALF, token / 2, full);
        } else {
            for (int i = 0; i < 2; i++)
                load_panel(a + i * SQUARE_BYTES, &p.a, token, row + i * PANEL_COLS, full);
#pragma unroll 1
            for (int i = shares ? rank : 0; i < COLS / PANEL_COLS; i += 1 + shares)
                load_panel_for(shares ? 3 : 1 << rank, b + i * SQUARE_BYTES, &p.b, token, col + i * PANEL_COLS, full);
        }
    }
}

// A block that shares nothing tells itself twice.
template <class Shared> DEVICE void release(Shared shared, int slot, bool shares = true)
{
    if (threadIdx.x % 32 < 2)
        barrier_arrive_in(shared.empty(slot), shares ? threadIdx.x % 32 : blockIdx.x % 2);
    __syncwarp();
}

DEVICE void sum_bf16(float (&sums)[128], Layout<256> shared, int steps, int warp)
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

// A wide tile takes two instructions. They find a in registers, so that it is read once.
DEVICE void sum_wide(float (&sums)[WIDE_COLS / 2], Layout<WIDE_COLS> shared, int steps, int warp, bool shares)
{
    auto &left = reinterpret_cast<float(&)[96]>(sums[0]);
    auto &right = reinterpret_cast<float(&)[64]>(sums[96]);
    int lane = threadIdx.x % 32, token = lane / 16 * 8 + lane % 8;
    uint32_t a[16], offset = warp / WARPS * SQUARE_BYTES + panel_offset(token, warp % WARPS * 2 + lane / 8 % 2);
    Cursor<STAGES> ring;
    pin(sums);
    for (int step = 0; step < steps; step++, ring.advance()) {
        uint64_t b = panel_descriptor(shared.stage(ring.slot()) + A_BYTES, SQUARE_BYTES);
        barrier_wait(shared.full(ring.slot()), ring.parity());
#pragma unroll
        for (int k = 0; k < 4; k++)
            load_turned_matrices(a + 4 * k, shared.stage(ring.slot()) + 16 * k * PANEL_ROW_BYTES + offset);
        pin(a);
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < 4; k++) {
            wgmma<MN_MAJOR>(left, a + 4 * k, descriptor_plus(b, 16 * k * PANEL_ROW_BYTES), true);
            wgmma<MN_MAJOR>(right, a + 4 * k, descriptor_plus(b, 16 * k * PANEL_ROW_BYTES + 3 * SQUARE_BYTES), true);
        }
        wgmma_commit();
        wgmma_wait<0>(); // the other warpgroup keeps the tensor cores busy
        pin(a);
        release(shared, ring.slot(), shares);
    }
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
            load_turned_matrices(raw, stage + 32 * k * PANEL_ROW_BYTES + offset);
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
template <Fp8Format A, int COUNT>
DEVICE void sum_fp8(float (&sums)[COUNT], Layout<2 * COUNT> shared, int steps, int warp)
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
    const Corner<COLS> corner(p);
    int lane = threadIdx.x % 32, row = corner.row + 16 * warp + lane / 4 * (A ? 2 : 1);
    float *c = p.partials ? p.partials + blockIdx.z * args.m * args.n : static_cast<float *>(args.c);
    float unit = A ? args.a8.scale->unit * args.b8.scale->unit : 1;
    auto put = [&](int64_t element, float x, float y) {
        if (p.partials)
            *reinterpret_cast<float2 *>(c + element) = {unit * x, unit * y};
        else
            asm volatile("red.relaxed.gpu.global.add.v2.f32 [%0], {%1, %2};" ::"l"(c + element), "f"(unit * x),
                         "f"(unit * y));
    };
    auto put_one = [&](int64_t element, float x) {
        if (p.partials)
            c[element] = x;
        else
            asm volatile("red.relaxed.gpu.global.add.f32 [%0], %1;" ::"l"(c + element), "f"(x));
    };
#pragma unroll
    for (int j = 0; j < COLS / 8; j++) {
        int col = corner.col + 8 * j + lane % 4 * 2;
        if (row >= args.m || col >= args.n)
            break;
        if (A && args.c_transposed) {
            put(col * args.m + row, sums[4 * j], sums[4 * j + 2]);
            put((col + 1) * args.m + row, sums[4 * j + 1], sums[4 * j + 3]);
        } else if (args.c_transposed) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                put_one((col + i % 2) * args.m + row + i / 2 * ROWS_APART, sums[4 * j + i]);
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
    if (Corner<COLS>(p).col >= p.args.n)
        return;
    Layout<COLS> shared;
    shared.base = warp_uniform(shared.base);
    int first = p.share_steps * blockIdx.z, last = min(first + p.share_steps, p.steps);
    shared.run(
        2, [&] { produce<A, COLS>(p, shared, first, last); },
        [&](int warp) {
            float sums[COLS / 2] = {};
            if constexpr (A != FP8_NONE)
                sum_fp8<A>(sums, shared, last - first, warp);
            else if constexpr (COLS == WIDE_COLS)
                sum_wide(sums, shared, last - first, warp, Corner<COLS>(p).shares);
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

struct Kernel {
    void (*function)(Problem);
    int cols, shared_bytes;
};

template <Fp8Format A, int COLS> Kernel kernel_of()
{
    return {weight_gradient_kernel<A, COLS>, COLS, Layout<COLS>::BYTES};
}

// Of the tiles that cover c.
int64_t area(int64_t m, int64_t n, int cols)
{
    return int64_t{divide_up(m, 2 * ROWS)} * divide_up(n, cols) * cols;
}

int64_t bf16_area(int64_t m, int64_t n)
{
    return min(area(m, n, 256), area(m, n, WIDE_COLS));
}

template <Fp8Format A> Kernel fp8_kernel_for(int64_t n)
{
    return divide_up(n, 256) * NARROW_COLS >= n ? kernel_of<A, NARROW_COLS>() : kernel_of<A, 256>();
}

Kernel kernel_for(const MatmulArgs &a)
{
    if (a.a8.format)
        return a.a8.format == FP8_E4M3 ? fp8_kernel_for<FP8_E4M3>(a.n) : fp8_kernel_for<FP8_E5M2>(a.n);
    return area(a.m, a.n, WIDE_COLS) < area(a.m, a.n, 256) ? kernel_of<FP8_NONE, WIDE_COLS>()
                                                           : kernel_of<FP8_NONE, 256>();
}

// In bf16 a and b are stored alike, so they trade places if the tiles then fit better.
MatmulArgs best_way_round(MatmulArgs a)
{
    if (!a.a8.format && a.n % 16 == 0 && bf16_area(a.n, a.m) < bf16_area(a.m, a.n)) {
        std::swap(a.a, a.b);
        std::swap(a.m, a.n);
        a.c_transposed = true;
    }
    return a;
}

} // namespace

bool hopper_weight_gradient_supports(const MatmulArgs *a)
{
    bool adds_in_place = a->c_fp32 && a->add == a->c && a->scale == 1 && a->add_scale == 1 && a->batch == 1;
    return adds_in_place && a->a_transposed && a->b_transposed == (a->a8.format != FP8_NONE) && a->m % 16 == 0 &&
           a->n % 8 == 0;
}

cudaError_t hopper_weight_gradient(const MatmulArgs *args, void *workspace, size_t bytes, int sms, cudaStream_t stream)
{
    Fp8Format format = args->a8.format;
    Problem p = {.args = best_way_round(*args), .steps = divide_up(args->k, step_tokens(format))};
    const MatmulArgs *a = &p.args;
    Kernel kernel = kernel_for(*a);
    int across = divide_up(a->n, kernel.cols), down = divide_up(a->m, 2 * ROWS);
    int64_t count = a->m * a->n;
    bool has_odd_row = kernel.cols == WIDE_COLS && across % 2 == 0 && divide_up(a->m, ROWS) % 2;
    p.odd_row = has_odd_row ? down - 1 : -1;
    p.share_steps = choose_share(p.steps, across * down - has_odd_row * across / 2, sms / 2,
                                 workspace ? bytes / (count * sizeof(float)) : sms);
    dim3 grid(2 * across, down, divide_up(p.steps, p.share_steps));
    p.partials = grid.z > 1 ? static_cast<float *>(workspace) : nullptr;
    int64_t m = format ? a->m / 2 : a->m;
    for (cudaError_t status :
         {encode_panel_map(&p.a, a->a, a->k, m, m, step_tokens(format)),
          format ? encode_panel_map(&p.b, a->b, a->n, a->k / 2, a->k / 2, half_of(kernel.cols))
                 : encode_panel_map(&p.b, a->b, a->k, a->n, a->n, step_tokens(format)),
          cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize, kernel.shared_bytes)})
        if (status != cudaSuccess)
            return status;
    kernel.function<<<grid, THREADS, kernel.shared_bytes, stream>>>(p);
    if (p.partials)
        add_shares_kernel<<<divide_up(count / 4, 256), 256, 0, stream>>>(
            static_cast<float4 *>(a->c), static_cast<float4 *>(workspace), count / 4, grid.z);
    return cudaGetLastError();
}
