// c = epilogue(a b) in bf16 or FP8, for a row-major a. Places in FP8 matrices count pairs of columns.
//
// Blocks are persistent. One thread streams tiles of a and b into a ring of stages; two warpgroups multiply, each
// taking half of the block's rows. The two blocks of a cluster lie one above the other and share each read of b.
// Tiles go along a row of c first, so a is read from memory once, and b stays in L2.
//
// A tile takes as long to leave the SM as a quarter of its matmuls at k = 512. So a finished tile is only packed
// into spare registers; its epilogue and its stores are spread over the next tile's matmuls.
#include "backends/cuda/hopper/matmul.h"

#include "backends/cuda/hopper/matmul_epilogues.cuh"
#include "backends/cuda/hopper/pipeline.cuh"

struct Tiling {
    bool wide;   // 128 x 256, or else 256 x 128
    int cluster; // blocks: 1 or 2
};

// The tuner times them all for each shape. Calling later tiles into L2 ahead of time only slows them, and at width 640
// the tall tiling beats a wide one that ends each row with half a tile.
constexpr Tiling TILINGS[] = {{true, 2}, {true, 1}, {false, 2}};

constexpr int STEP_K = PANEL_COLS;
constexpr int B_PANEL_BYTES = 64 * PANEL_ROW_BYTES, OUT_PANEL_BYTES = 16 * PANEL_ROW_BYTES;
constexpr int MAX_FP8_DEPTH = 4096; // a longer sum would lose its small terms, which cuBLASLt's kernels keep

struct Problem {
    CUtensorMap a, b, c, other;
    MatmulArgs args;
    Tiling tiling;
    int steps, tiles_across, tiles; // a tile here is a whole cluster's
};

// Beside the stages: two panels for each warp's stores, the epilogue's floats, and a barrier for each warp.
constexpr int FLOATS_AT = CONSUMER_WARPS * 2 * OUT_PANEL_BYTES, BARRIERS_AT = FLOATS_AT + 4 * EPILOGUE_SHARED_FLOATS;
struct Layout : Pipeline<BARRIERS_AT + 8 * CONSUMER_WARPS> {
    DEVICE uint32_t out(int warp, int panel) const
    {
        return own((2 * warp + panel % 2) * OUT_PANEL_BYTES);
    }
    DEVICE float *floats() const
    {
        return static_cast<float *>(__cvta_shared_to_generic(own(FLOATS_AT)));
    }
    DEVICE uint32_t other_full(int warp) const
    {
        return own(BARRIERS_AT + 8 * warp);
    }
};

template <bool WIDE> struct Tiles {
    static constexpr int ROWS = WIDE ? 128 : 256, COLS = WIDE ? 256 : 128;
    const Problem &p;
    int index = blockIdx.x / p.tiling.cluster, rank = blockIdx.x % p.tiling.cluster;

    DEVICE bool more() const
    {
        return index < p.tiles;
    }
    DEVICE void next()
    {
        index += gridDim.x / p.tiling.cluster;
    }
    DEVICE int row() const
    {
        return (index / p.tiles_across * p.tiling.cluster + rank) * ROWS;
    }
    DEVICE int col() const
    {
        return index % p.tiles_across * COLS;
    }
};

template <bool WIDE, Major B, class Epi> static DEVICE void produce(const Problem &p, Layout shared)
{
    Cursor<STAGES> ring;
    for (Tiles<WIDE> tile{p}; tile.more(); tile.next()) {
        int row = tile.row(), col = tile.col();
        for (int k = 0; k < p.steps * STEP_K; k += STEP_K, ring.advance()) {
            uint32_t to = shared.stage(ring.slot()), full = shared.full(ring.slot());
            barrier_wait(shared.empty(ring.slot()), ring.parity() ^ 1);
            barrier_expect(full, STAGE_BYTES);
            load_panel(to, &p.a, row, k, full);
            to += tile.ROWS * PANEL_ROW_BYTES;
            for (int panel = tile.rank; panel < tile.COLS / 64; panel += p.tiling.cluster) {
                int n = col + 64 * panel, b_row = B == K_MAJOR ? n : k, b_col = B == K_MAJOR ? k : n;
                if (Epi::C)
                    load_dealt_panel(to + panel * B_PANEL_BYTES, &p.b, n, k, full, p.tiling.cluster == 2);
                else if (p.tiling.cluster == 2)
                    load_panel_for_pair(to + panel * B_PANEL_BYTES, &p.b, b_row, b_col, full);
                else
                    load_panel(to + panel * B_PANEL_BYTES, &p.b, b_row, b_col, full);
            }
        }
    }
}

template <Major B, Fp8Format A, int PARTS, int EACH>
static DEVICE void multiply_stage(float (&sums)[PARTS][EACH], uint32_t stage, int group, bool accumulate)
{
    constexpr int PART_BYTES = 64 * PANEL_ROW_BYTES;
    uint64_t a = panel_descriptor(stage + group * PARTS * PART_BYTES);
    uint64_t b = panel_descriptor(stage + 2 * PARTS * PART_BYTES, B == K_MAJOR ? 16 : B_PANEL_BYTES);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < STEP_K / 16; k++) {
        uint64_t b_step = descriptor_plus(b, k * (B == K_MAJOR ? 32 : 16 * PANEL_ROW_BYTES));
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            uint64_t a_step = descriptor_plus(a, part * PART_BYTES + 32 * k);
            if constexpr (A == FP8_NONE)
                wgmma<K_MAJOR, B>(sums[part], a_step, b_step, accumulate || k);
            else
                wgmma_fp8<A>(sums[part], a_step, b_step, accumulate || k);
        }
    }
    wgmma_commit();
}

// A warp's finished tile, on its way out. A panel of the second input lands where the result then leaves from.
template <bool WIDE, class Epi> struct Outgoing {
    static constexpr int PANELS = Epi::C ? 2 : 4;
    const Problem &p;
    Layout shared;
    int warp, lane;
    Place<WIDE> place;
    Pairs pairs;

    DEVICE void request_other(Place<WIDE> of, int panel) const
    {
        barrier_expect(shared.other_full(warp), OUT_PANEL_BYTES);
        load_panel(shared.out(warp, panel), &p.other, of.row(panel), of.col(panel), shared.other_full(warp));
    }

    // Word i of a panel, in the order that store_matrices takes them.
    DEVICE uint32_t result(int panel, int i, uint32_t other, float factor) const
    {
        if constexpr (Epi::C != FP8_NONE)
            return Epi::combine(pairs[32 * panel + 2 * i - i % 2], pairs[32 * panel + 2 * i - i % 2 + 2], other,
                                factor);
        else if constexpr (Epi::A != FP8_NONE)
            return Epi::combine(pairs[16 * panel + i], other, factor);
        else
            return Epi::combine(pairs[16 * panel + i], other);
    }

    // `next` is the tile that follows, if has_next.
    DEVICE void store(int panel, Place<WIDE> next, bool has_next)
    {
        Epi::transform(p.args, shared.floats(), place, pairs, panel);
        if (Epi::READS) {
            barrier_wait(shared.other_full(warp), panel % 2);
            if (lane == 0 && (panel < PANELS - 1 || has_next)) {
                stores_wait_read<0>();
                request_other(panel < PANELS - 1 ? place : next, (panel + 1) % PANELS);
            }
        } else if (lane == 0) {
            stores_wait_read<1>();
        }
        __syncwarp();
        uint32_t out = shared.out(warp, panel);
        float factor = Epi::A ? *shared.floats() : 1;
#pragma unroll
        for (int j = 0; j < 4; j++) {
            uint32_t address = out + panel_offset(lane % 16, 2 * j + lane / 16), results[4] = {};
            if (Epi::READS)
                load_matrices(results, address);
#pragma unroll
            for (int i = 0; i < 4; i++)
                results[i] = result(panel, 4 * j + i, results[i], factor);
            store_matrices(address, results);
        }
        fence_shared_for_async();
        __syncwarp();
        if (lane == 0) {
            store_panel(&p.c, place.row(panel), place.col(panel), out);
            stores_commit();
        }
        __syncwarp();
    }
};

template <bool WIDE, Major B, class Epi> static DEVICE void consume(const Problem &p, Layout shared, int warp)
{
    constexpr int PARTS = WIDE ? 1 : 2, EACH = 128 / PARTS; // a part is one wgmma
    int group = warp / 4, lane = threadIdx.x % 32;
    int delay = p.steps >= (Epi::C ? 4 : 8) ? group : 0; // the two warpgroups store at different steps
    auto release = [&](int stage) {
        if (lane < p.tiling.cluster)
            barrier_arrive_in(shared.empty(stage), lane);
    };
    Cursor<STAGES> ring;
    float sums[PARTS][EACH];
    Outgoing<WIDE, Epi> last = {p, shared, warp, lane};
    bool has_last = false;
    for (Tiles<WIDE> tile{p}; tile.more(); tile.next(), has_last = true) {
        Place<WIDE> place = {tile.row() + group * tile.ROWS / 2 + warp % 4 * 16, tile.col() / (Epi::C ? 2 : 1)};
        if (Epi::READS && !has_last && lane == 0)
            last.request_other(place, 0);
        __syncwarp();
        int last_stage = 0;
        for (int step = 0; step < p.steps; step++, ring.advance()) {
            barrier_wait(shared.full(ring.slot()), ring.parity());
            multiply_stage<B, Epi::A>(sums, shared.stage(ring.slot()), group, step > 0);
            wgmma_wait<1>();
            if (step > 0)
                release(last_stage);
            last_stage = ring.slot();
#pragma unroll
            for (int panel = 0; panel < last.PANELS; panel++)
                if (has_last && step == panel * p.steps / last.PANELS + delay)
                    last.store(panel, place, true);
        }
        wgmma_wait<0>();
        for (auto &part : sums)
            pin(part);
        release(last_stage);
        last.place = place;
#pragma unroll
        for (int i = 0; i < 128; i += 2)
            last.pairs[i / 2] = pack_bf16(sums[i / EACH][i % EACH], sums[i / EACH][i % EACH + 1]);
        pin(last.pairs);
    }
#pragma unroll
    for (int panel = 0; panel < last.PANELS; panel++)
        last.store(panel, last.place, false);
    if (lane == 0)
        stores_wait<0>();
}

template <bool WIDE, Major B, class Epi>
static __global__ void __launch_bounds__(THREADS, 1) matmul_kernel(const __grid_constant__ Problem p)
{
    const Layout shared;
    Epi::start(p.args, shared.floats());
    for (int warp = 0; threadIdx.x == 0 && warp < CONSUMER_WARPS; warp++)
        barrier_init(shared.other_full(warp), 1);
    shared.run(
        p.tiling.cluster, [&] { produce<WIDE, B, Epi>(p, shared); },
        [&](int warp) { consume<WIDE, B, Epi>(p, shared, warp); });
}

struct Kernel {
    void (*wide)(Problem), (*tall)(Problem);
};

template <Major B, class Epi> static Kernel kernel_of()
{
    return {matmul_kernel<true, B, Epi>, matmul_kernel<false, B, Epi>};
}

template <class Epi> static Kernel fp8_kernel_of()
{
    return {matmul_kernel<true, K_MAJOR, Epi>, matmul_kernel<true, K_MAJOR, Epi>};
}

static Kernel find_fp8_kernel(const MatmulArgs &a)
{
    if (a.c8.format)
        return a.epilogue == EPILOGUE_RELU2 ? fp8_kernel_of<Fp8Relu2>() : fp8_kernel_of<Fp8Relu2Backward>();
    if (a.k > MAX_FP8_DEPTH)
        return {};
    if (a.a8.format == FP8_E4M3)
        return a.add ? fp8_kernel_of<Fp8Plain<FP8_E4M3, true>>() : fp8_kernel_of<Fp8Plain<FP8_E4M3, false>>();
    return a.add ? fp8_kernel_of<Fp8Plain<FP8_E5M2, true>>() : fp8_kernel_of<Fp8Plain<FP8_E5M2, false>>();
}

// Forward matmuls have b transposed, and input gradients do not; only those pairs are built.
static Kernel find_kernel(const MatmulArgs &a)
{
    if (a.a8.format)
        return find_fp8_kernel(a);
    bool forward = a.b_transposed;
    if (a.epilogue == EPILOGUE_NONE && a.add)
        return forward ? kernel_of<K_MAJOR, Residual>() : kernel_of<MN_MAJOR, Residual>();
    if (a.epilogue == EPILOGUE_NONE)
        return forward ? kernel_of<K_MAJOR, Plain>() : kernel_of<MN_MAJOR, Plain>();
    if (a.epilogue == EPILOGUE_RELU2 && forward)
        return kernel_of<K_MAJOR, Relu2>();
    if (a.epilogue == EPILOGUE_RELU2_BACKWARD && !forward)
        return kernel_of<MN_MAJOR, Relu2Backward>();
    if (a.epilogue == EPILOGUE_HEADS && forward && a.heads.head_dim == 128)
        return kernel_of<K_MAJOR, Heads<128>>();
    if (a.epilogue == EPILOGUE_HEADS && forward && a.heads.head_dim == 64)
        return kernel_of<K_MAJOR, Heads<64>>();
    return {};
}

int hopper_matmul_variants(const MatmulArgs *a)
{
    bool simple = a->batch == 1 && !a->a_transposed && !a->c_fp32 && a->scale == 1 && (!a->add || a->add_scale == 1);
    return simple && a->n % 8 == 0 && a->k % 8 == 0 && find_kernel(*a).wide ? sizeof TILINGS / sizeof(Tiling) : 0;
}

static int divide_up(int64_t count, int each)
{
    return (count + each - 1) / each;
}

cudaError_t hopper_matmul(const MatmulArgs *a, int variant, int sms, cudaStream_t stream)
{
    int64_t k = a->a8.format ? a->k / 2 : a->k, n = a->c8.format ? a->n / 2 : a->n;
    Problem p = {.args = *a, .tiling = TILINGS[variant], .steps = divide_up(k, STEP_K)};
    p.tiling.wide |= a->a8.format != FP8_NONE;
    int rows = p.tiling.wide ? 128 : 256;
    p.tiles_across = divide_up(a->n, p.tiling.wide ? 256 : 128);
    p.tiles = p.tiles_across * divide_up(a->m, rows * p.tiling.cluster);

    Kernel kernels = find_kernel(*a);
    auto kernel = p.tiling.wide ? kernels.wide : kernels.tall;
    const void *other = a->add ? a->add : a->activated ? a->activated : a->c;
    int64_t b_rows = a->b_transposed ? a->n : k, b_cols = a->b_transposed ? k : a->n;
    for (cudaError_t status :
         {encode_panel_map(&p.a, a->a, a->m, k, k, rows),
          a->c8.format ? encode_dealt_map(&p.b, a->b, a->n, a->k)
                       : encode_panel_map(&p.b, a->b, b_rows, b_cols, b_cols, 64),
          encode_panel_map(&p.c, a->c, a->m, n, n, 16), encode_panel_map(&p.other, other, a->m, n, n, 16),
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, Layout::BYTES)})
        if (status != cudaSuccess)
            return status;

    cudaLaunchAttribute cluster = {.id = cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {unsigned(p.tiling.cluster), 1, 1};
    int blocks = min(sms / p.tiling.cluster, p.tiles) * p.tiling.cluster;
    cudaLaunchConfig_t config = {dim3(blocks), dim3(THREADS), Layout::BYTES, stream, &cluster, 1};
    return cudaLaunchKernelEx(&config, kernel, p);
}
