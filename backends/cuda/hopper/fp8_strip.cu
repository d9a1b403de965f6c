// c = relu(a b - threshold)^2, or c = 2 sqrt(activated) a b, all in FP8. Places in FP8 matrices count pairs of columns.
//
// A block keeps a strip of 256 columns of b in shared memory, and tiles of 64 rows of a stream past it. The two blocks
// of a cluster lie side by side and share each read of a. So L2 is read a quarter as much as by matmul.cu.
// The warpgroups take tiles in turn: one multiplies while the other stores, straight from its fp32 sums.
#include "backends/cuda/hopper/fp8_strip.h"

#include "backends/cuda/common/fp8.cuh"
#include "backends/cuda/hopper/divide.h"
#include "backends/cuda/hopper/fp8.cuh"
#include "backends/cuda/hopper/pipeline.cuh"

#include <algorithm>

namespace
{

constexpr int ROWS = 64, COLS = 256, HALF_COLS = COLS / 2, STEP_K = 128, MAX_STEPS = 5;
constexpr int A_BYTES = ROWS * PANEL_ROW_BYTES, B_BYTES = COLS * PANEL_ROW_BYTES, OUT_BYTES = 16 * PANEL_ROW_BYTES;
constexpr int RUN = 16;  // neighbouring pairs of columns that a thread has in each half of a row
constexpr int AHEAD = 3; // tiles of a that are called into L2, as the ring is short
enum { TURN_BARRIER = 1 };

struct Problem {
    CUtensorMap a, b, c, activated;
    MatmulArgs args;
    int across, down;
};

// Each epilogue gives a word of results from sums 0, 1, 4 and 5, and from the word of `activated` if it READS that.
struct Relu2 {
    static constexpr bool READS = false;
    static constexpr Fp8Format A = FP8_E4M3;
    float unit, shift; // take a sum to the root of the result

    DEVICE Relu2(const MatmulArgs &args, float sums_unit, float result_unit)
        : unit(sums_unit * rsqrtf(result_unit)), shift(-args.threshold * rsqrtf(result_unit))
    {
    }
    DEVICE void prepare(float (&)[128]) const
    {
    }
    // It keeps the sign, and the conversion drops what is negative.
    DEVICE float square(float sum) const
    {
        float root = fmaf(sum, unit, shift);
        return root * fabsf(root);
    }
    DEVICE uint32_t word(const float *sums, uint32_t) const
    {
        uint32_t out;
        asm("{.reg .b16 low, high; cvt.rn.satfinite.relu.e4m3x2.f32 low, %2, %1;\n"
            "cvt.rn.satfinite.relu.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high};}"
            : "=r"(out)
            : "f"(square(sums[0])), "f"(square(sums[1])), "f"(square(sums[4])), "f"(square(sums[5])));
        return out;
    }
};

// An E4M3's bits, moved up by four, are a bf16 of 2^-120 times its value. One multiplication in bf16 undoes that, and
// brings all the units under the root.
struct Relu2Backward {
    static constexpr bool READS = true;
    static constexpr Fp8Format A = FP8_E5M2;
    uint32_t factor; // a bf16 above a 0, so that its product with a pair is an fp32
    float rest;      // 1, unless the units are too far apart for `factor`

    DEVICE Relu2Backward(const MatmulArgs &args, float sums_unit, float result_unit)
    {
        float outside = 2 * sums_unit / result_unit, inside = args.activated8.scale->unit;
        float whole = outside * outside * inside, held = fminf(fmaxf(whole, 0x1p-100F), 0x1p6F);
        factor = __float_as_uint(held * 0x1p120F);
        rest = held == whole ? 1 : outside * sqrtf(inside) * rsqrtf(held);
    }
    DEVICE void prepare(float (&sums)[128]) const
    {
        if (warp_uniform(rest != 1)) {
#pragma unroll
            for (float &sum : sums)
                sum *= rest;
        }
    }
    DEVICE float upper_root(uint32_t pair) const
    {
        float root;
        asm("{.reg .b32 x; mul.rn.bf16x2 x, %1, %2; sqrt.approx.ftz.f32 %0, x;}" : "=f"(root) : "r"(pair), "r"(factor));
        return root;
    }
    DEVICE float lower_root(uint32_t pair) const
    {
        asm("{.reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low};}" : "+r"(pair));
        return upper_root(pair);
    }
    DEVICE uint32_t word(const float *sums, uint32_t activated) const
    {
        uint32_t even = activated << 4 & 0x07f007f0, odd = activated >> 4 & 0x07f007f0;
        return pack_fp8<FP8_E5M2>(sums[0] * lower_root(even), sums[1] * lower_root(odd), sums[4] * upper_root(even),
                                  sums[5] * upper_root(odd));
    }
};

// A panel of `activated` lands where the result then leaves from, so that epilogue needs one for each half.
template <class Epi> struct Shared {
    static constexpr int PANELS = Epi::READS ? 2 : 1, STAGES = Epi::READS ? 4 : 6;
    uint8_t b[MAX_STEPS][B_BYTES], a[STAGES][A_BYTES];
    uint4 out[CONSUMER_WARPS][PANELS][OUT_BYTES / sizeof(uint4)];
    Barriers<STAGES> ring;
    uint64_t b_full, activated_full[CONSUMER_WARPS][2];
};

struct Place {
    int strip, first_row, stride;

    DEVICE Place(const Problem &p)
        : strip(blockIdx.x % p.across), first_row(blockIdx.x / p.across * ROWS), stride(p.down * ROWS)
    {
    }
};

template <int STEPS, class Epi> DEVICE void produce(const Problem &p, Shared<Epi> &shared)
{
    const Place place(p);
    uint32_t b_full = shared_address(&shared.b_full);
    barrier_expect(b_full, STEPS * B_BYTES);
    for (int i = 0; i < 2 * STEPS; i++)
        load_dealt_panel(shared_address(shared.b) + i * B_BYTES / 2, &p.b, place.strip * COLS + i % 2 * HALF_COLS,
                         i / 2 * PANEL_COLS, b_full, false, RUN);
    // The blocks of a row each call a share of a later tile.
    int k = p.args.k, half = place.strip % 2 * ROWS / 2, share = (ROWS * k / 128 + p.across - 1) / p.across * 128;
    int called = min(share, ROWS * k - place.strip * share);
    Cursor<Shared<Epi>::STAGES> ring;
    for (int row = place.first_row; row < p.args.m; row += place.stride) {
        if (int64_t later = row + AHEAD * place.stride; called > 0 && later + ROWS <= p.args.m)
            prefetch_bytes(static_cast<const char *>(p.args.a) + later * k + place.strip * share, called);
        for (int step = 0; step < STEPS; step++, ring.advance()) {
            uint32_t full = shared_address(&shared.ring.full[ring.slot()]);
            barrier_wait(shared_address(&shared.ring.empty[ring.slot()]), ring.parity() ^ 1);
            barrier_expect(full, A_BYTES);
            load_panel_for_pair(shared_address(shared.a[ring.slot()]) + half * PANEL_ROW_BYTES, &p.a, row + half,
                                step * PANEL_COLS, full);
        }
    }
}

template <int STEPS, class Epi> struct Warp {
    static constexpr int STAGES = Shared<Epi>::STAGES;
    const Problem &p;
    Shared<Epi> &shared;
    Epi epilogue;
    int warp, group = warp / WARPS, lane = threadIdx.x % 32;
    Place place{p};
    Cursor<STAGES> ring;

    DEVICE int col(int half) const
    {
        return (place.strip * COLS + half * HALF_COLS) / 2;
    }

    // The same half of the tile before must have left the panel.
    template <int HALF> DEVICE void request_activated(int row) const
    {
        if (Epi::READS && elect_one()) {
            uint32_t full = shared_address(&shared.activated_full[warp][HALF]);
            stores_wait_read<1 - HALF>();
            barrier_expect(full, OUT_BYTES);
            load_panel(shared_address(shared.out[warp][HALF % shared.PANELS]), &p.activated, row, col(HALF), full);
        }
        __syncwarp();
    }

    // These two are predicated by hand, to keep branches from among the matmuls.
    DEVICE void release(int slot) const
    {
        asm volatile("{.reg .pred p; setp.lt.s32 p, %1, 2; @p mbarrier.arrive.shared::cluster.b64 _, [%0];}" ::"r"(
                         address_in(shared_address(shared.ring.empty), lane % 2) + 8 * slot),
                     "r"(lane)
                     : "memory");
    }

    DEVICE void pass_turn(bool wanted) const
    {
        asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p bar.arrive %0, %1;}" ::"r"(TURN_BARRIER + 1 - group),
                     "n"(2 * WARPGROUP), "r"(int{wanted})
                     : "memory");
    }

    DEVICE void wait_for_stage() const
    {
        barrier_wait(shared_address(&shared.ring.full[ring.slot()]), ring.parity());
    }

    // A turn starts once the other warpgroup has seen all its stages, so no parity can be mistaken for an earlier one.
    // In a ring longer than a tile, the first stage's last use is known to be over even before that.
    DEVICE void multiply(float (&sums)[128], int row, bool first, bool last)
    {
        request_activated<0>(row);
        constexpr bool EARLY = STAGES > STEPS;
        if (EARLY)
            wait_for_stage();
        if (!first)
            named_sync(TURN_BARRIER + group, 2 * WARPGROUP);
        int slot = 0;
#pragma unroll
        for (int step = 0; step < STEPS; step++, ring.advance()) {
            uint64_t a = panel_descriptor(shared_address(shared.a[ring.slot()]));
            uint64_t b = panel_descriptor(shared_address(shared.b[step]));
            if (step > 0 || !EARLY)
                wait_for_stage();
            wgmma_fence();
#pragma unroll
            for (int k = 0; k < STEP_K; k += 32) {
                if (step == STEPS - 1 && k == STEP_K / 2)
                    pass_turn(!last);
                wgmma_fp8<Epi::A>(sums, descriptor_plus(a, k), descriptor_plus(b, k), step || k);
            }
            wgmma_commit();
            if (step == 0) {
                request_activated<1>(row);
            } else {
                wgmma_wait<1>();
                release(slot);
            }
            slot = ring.slot();
        }
        wgmma_wait<0>();
        pin(sums);
        release(slot);
    }

    DEVICE void store(const float *sums, int row, int half, int parity) const
    {
        uint4 *panel = shared.out[warp][half % shared.PANELS], results[4];
        auto place_of = [&](int i) { return panel + panel_offset(lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2) / 16; };
        if (Epi::READS)
            barrier_wait(shared_address(&shared.activated_full[warp][half]), parity);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const float *from = sums + 64 * half + 32 * (i % 2) + 2 * (i / 2);
            uint4 y = Epi::READS ? *place_of(i) : uint4{};
            results[i] = {epilogue.word(from, y.x), epilogue.word(from + 8, y.y), epilogue.word(from + 16, y.z),
                          epilogue.word(from + 24, y.w)};
        }
        if (!Epi::READS) {
            pin(reinterpret_cast<uint32_t(&)[16]>(results));
            stores_wait_read<0>();
            __syncwarp();
        }
#pragma unroll
        for (int i = 0; i < 4; i++)
            *place_of(i) = results[i];
        fence_shared_for_async();
        __syncwarp();
        if (elect_one()) {
            store_panel(&p.c, row, col(half), shared_address(panel));
            stores_commit();
        }
        __syncwarp();
    }

    DEVICE void skip_a_tile()
    {
        ring.count = (ring.count + STEPS) % (2 * STAGES);
    }

    DEVICE void run()
    {
        float sums[128];
        if (group == 1)
            skip_a_tile();
        barrier_wait(shared_address(&shared.b_full), 0);
        for (int top = place.first_row + group * place.stride, parity = 0; top < p.args.m;
             top += 2 * place.stride, parity ^= 1) {
            int row = top + warp % WARPS * 16;
            multiply(sums, row, top == place.first_row, top + place.stride >= p.args.m);
            skip_a_tile();
            epilogue.prepare(sums);
            store(sums, row, 0, parity);
            store(sums, row, 1, parity);
        }
        stores_wait<0>();
    }
};

template <int STEPS, class Epi>
__global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(THREADS, 1) strip_kernel(const __grid_constant__ Problem p)
{
    extern __shared__ __align__(1024) uint8_t dynamic_shared[];
    auto &shared = *reinterpret_cast<Shared<Epi> *>(dynamic_shared);
    if (shared_address(dynamic_shared) % 1024)
        __trap();
    int warp = warp_uniform(threadIdx.x / 32);
    if (threadIdx.x == 0) {
        init_ring(shared.ring, 1, 2 * WARPS);
        barrier_init(shared_address(&shared.b_full), 1);
        for (int i = 0; i < 2 * CONSUMER_WARPS; i++)
            barrier_init(shared_address(&shared.activated_full[i / 2][i % 2]), 1);
        fence_shared_for_async();
    }
    __syncwarp();
    cluster_sync();
    if (warp >= CONSUMER_WARPS) {
        registers_shrink<40>();
        if (threadIdx.x == 32 * CONSUMER_WARPS)
            produce<STEPS>(p, shared);
    } else {
        registers_grow<232>();
        Fp8Scale scale = fp8_result_scale(&p.args);
        if (blockIdx.x == 0 && threadIdx.x == 0)
            *p.args.c8.scale = scale;
        Warp<STEPS, Epi>{p, shared, {p.args, p.args.a8.scale->unit * p.args.b8.scale->unit, scale.unit}, warp}.run();
    }
    // A block stays until its partner has stopped signalling it.
    __syncwarp();
    cluster_sync();
}

template <class Epi, int STEPS = MAX_STEPS> cudaError_t launch(const Problem &p, cudaStream_t stream)
{
    if constexpr (STEPS > 1)
        if (p.args.k <= (STEPS - 1) * STEP_K)
            return launch<Epi, STEPS - 1>(p, stream);
    constexpr int BYTES = sizeof(Shared<Epi>);
    static_assert(BYTES <= MAX_SHARED_BYTES);
    cudaError_t status =
        cudaFuncSetAttribute(strip_kernel<STEPS, Epi>, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES);
    if (status != cudaSuccess)
        return status;
    strip_kernel<STEPS, Epi><<<p.across * p.down, THREADS, BYTES, stream>>>(p);
    return cudaGetLastError();
}

} // namespace

bool fp8_strip_supports(const MatmulArgs &args)
{
    return args.c8.format && args.k <= MAX_STEPS * STEP_K && args.n % HALF_COLS == 0;
}

cudaError_t fp8_strip_matmul(const MatmulArgs &args, int sms, cudaStream_t stream)
{
    Problem p = {.args = args, .across = 2 * divide_up(args.n, 2 * COLS)};
    p.down = std::clamp(sms / p.across, 1, divide_up(args.m, ROWS));
    int64_t k = args.k / 2, n = args.n / 2;
    for (cudaError_t status :
         {encode_panel_map(&p.a, args.a, args.m, k, k, ROWS / 2), encode_dealt_map(&p.b, args.b, args.n, args.k, RUN),
          encode_panel_map(&p.c, args.c, args.m, n, n, 16),
          encode_panel_map(&p.activated, args.activated ? args.activated : args.c, args.m, n, n, 16)})
        if (status != cudaSuccess)
            return status;
    return args.epilogue == EPILOGUE_RELU2 ? launch<Relu2>(p, stream) : launch<Relu2Backward>(p, stream);
}
