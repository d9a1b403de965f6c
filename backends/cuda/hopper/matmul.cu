// c = epilogue(a b) in bf16 or FP8, for a row-major a. Places in FP8 matrices count pairs of columns.
#include "backends/cuda/hopper/matmul.h"

#include "backends/cuda/hopper/divide.h"
#include "backends/cuda/hopper/fp8_strip.h"
#include "backends/cuda/hopper/matmul_table.cuh"

struct Tiling {
    bool wide;   // 128 x 256, or else 256 x 128
    int cluster; // blocks: 1 or 2
};

// The tuner times them all for each shape. Calling later tiles into L2 ahead of time only slows them, and at width 640
// the tall tiling beats a wide one that ends each row with half a tile.
constexpr Tiling TILINGS[] = {{true, 2}, {true, 1}, {false, 2}};

struct Problem {
    CUtensorMap a, b, c, other;
    MatmulArgs args;
    TileGrid grid;
    ValueTable table;
};

// Beside the stages: two panels for each warp's stores, the epilogue's own, and a barrier for each warp.
constexpr int EPILOGUE_AT = CONSUMER_WARPS * 2 * OUT_PANEL_BYTES, BARRIERS_AT = EPILOGUE_AT + sizeof(EpilogueShared);
struct Layout : Pipeline<BARRIERS_AT + 8 * CONSUMER_WARPS> {
    DEVICE uint32_t out(int warp, int panel) const
    {
        return own((2 * warp + panel % 2) * OUT_PANEL_BYTES);
    }
    DEVICE EpilogueShared &epilogue() const
    {
        return *static_cast<EpilogueShared *>(__cvta_shared_to_generic(own(EPILOGUE_AT)));
    }
    DEVICE uint32_t other_full(int warp) const
    {
        return own(BARRIERS_AT + 8 * warp);
    }
};

// A warp's finished tile, on its way out. A panel of the second input lands where the result then leaves from.
template <bool WIDE, Major B, class Epi> struct Outgoing {
    static constexpr int NARROWING = Epi::C ? 2 : 1, PARTS = 4 / NARROWING; // a part is a panel
    static constexpr bool READS = Epi::READS, COPIES = false, SCALES = false;
    static constexpr Major B_MAJOR = B;
    const Problem &p;
    Layout shared;
    int warp, lane;
    Place<WIDE> place;
    Pairs pairs;
    Gatherer<WIDE> gatherer;

    template <int EACH> static DEVICE void multiply(float (&sums)[EACH], uint64_t a, uint64_t b, bool accumulate)
    {
        if constexpr (Epi::A == FP8_NONE)
            wgmma<K_MAJOR, B>(sums, a, b, accumulate);
        else
            wgmma_fp8<Epi::A>(sums, a, b, accumulate);
    }

    DEVICE void request_other(Place<WIDE> of, int panel) const
    {
        barrier_expect(shared.other_full(warp), OUT_PANEL_BYTES);
        load_panel(shared.out(warp, panel), &p.other, of.row(panel), of.col(panel), shared.other_full(warp));
    }

    // `next` is the tile that follows, if has_next.
    DEVICE void store(int panel, Place<WIDE> next, bool has_next)
    {
        if (Epi::READS) {
            barrier_wait(shared.other_full(warp), panel % 2);
            if (lane == 0 && (panel < PARTS - 1 || has_next)) {
                stores_wait_read<0>();
                request_other(panel < PARTS - 1 ? place : next, (panel + 1) % PARTS);
            }
        } else if (lane == 0) {
            stores_wait_read<1>();
        }
        float2 gates = {};
        if constexpr (Epi::LOOKS_UP)
            gates = gatherer.advance(p.table, place, panel, next, has_next, [&](int i) { return shared.out(warp, i); });
        bool has_rows = Epi::LOOKS_UP && gatherer.holds_values(p.table, place, panel);
        __syncwarp();
        uint32_t out = shared.out(warp, panel);
        Factors factors = shared.epilogue().factors;
#pragma unroll
        for (int j = 0; j < 4; j++) {
            uint32_t address = out + panel_offset(lane % 16, 2 * j + lane / 16), results[4] = {};
            if (Epi::READS)
                load_matrices(results, address);
#pragma unroll
            for (int i = 0; i < 4; i++)
                results[i] = finished_word<Epi>(pairs, panel, 4 * j + i, results[i], factors);
            if (has_rows) {
                uint32_t rows[4];
                load_matrices(rows, address);
#pragma unroll
                for (int i = 0; i < 4; i++)
                    results[i] = multiply_add(rows[i], i % 2 ? gates.y : gates.x, results[i]);
            }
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

template <bool WIDE, Major B, class Epi>
static __global__ void __launch_bounds__(THREADS, 1) matmul_kernel(const __grid_constant__ Problem p)
{
    const Layout shared;
    Epi::start(p.args, shared.epilogue());
    for (int warp = 0; threadIdx.x == 0 && warp < CONSUMER_WARPS; warp++)
        barrier_init(shared.other_full(warp), 1);
    auto load_b = [&](uint32_t to, int col, int panel, int k, uint32_t full) {
        if (Epi::C)
            load_dealt_panel(to, &p.b, col + 64 * panel, k, full, p.grid.cluster == 2);
        else
            load_b_panel<B>(to, &p.b, col + 64 * panel, k, full, p.grid.cluster);
    };
    shared.run(
        p.grid.cluster, [&] { produce<WIDE>(p.grid, &p.a, shared, load_b); },
        [&](int warp) {
            Outgoing<WIDE, B, Epi> last = {p, shared, warp, int(threadIdx.x % 32)};
            consume<WIDE>(p.grid, shared, warp, last,
                          [&](float(&sums)[128]) { Epi::transform(p.args, shared.epilogue(), last.place, sums); });
        });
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
    if (a.epilogue == EPILOGUE_HEADS) {
        using Base = Fp8Plain<FP8_E4M3, false>;
        int size = a.heads.head_dim;
        if (a.lookup)
            return size == 128  ? fp8_kernel_of<WithTable<Heads<128, Base>>>()
                   : size == 64 ? fp8_kernel_of<WithTable<Heads<64, Base>>>()
                                : Kernel{};
        return size == 128  ? fp8_kernel_of<Heads<128, Base>>()
               : size == 64 ? fp8_kernel_of<Heads<64, Base>>()
                            : Kernel{};
    }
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
        return a.lookup ? kernel_of<K_MAJOR, WithTable<Heads<128>>>() : kernel_of<K_MAJOR, Heads<128>>();
    if (a.epilogue == EPILOGUE_HEADS && forward && a.heads.head_dim == 64)
        return a.lookup ? kernel_of<K_MAJOR, WithTable<Heads<64>>>() : kernel_of<K_MAJOR, Heads<64>>();
    return {};
}

int hopper_matmul_variants(const MatmulArgs *a)
{
    bool simple = a->batch == 1 && !a->a_transposed && !a->c_fp32 && a->scale == 1 && (!a->add || a->add_scale == 1);
    bool runs = simple && a->n % 8 == 0 && a->k % 8 == 0 && find_kernel(*a).wide;
    return runs ? fp8_strip_supports(*a) + sizeof TILINGS / sizeof(Tiling) : 0;
}

cudaError_t hopper_matmul(const MatmulArgs *a, int variant, int sms, cudaStream_t stream)
{
    if (fp8_strip_supports(*a) && variant-- == 0)
        return fp8_strip_matmul(*a, sms, stream);
    int64_t k = a->a8.format ? a->k / 2 : a->k, n = a->c8.format ? a->n / 2 : a->n;
    Problem p = {.args = *a, .grid = {TILINGS[variant].cluster, divide_up(k, STEP_K)}};
    p.table = value_table_of(*a);
    bool wide = TILINGS[variant].wide || a->a8.format != FP8_NONE;
    int rows = wide ? 128 : 256;
    p.grid.turn = a->epilogue == EPILOGUE_HEADS; // tiles of v take less time
    p.grid.tiles_across = divide_up(a->n, wide ? 256 : 128);
    p.grid.tiles = p.grid.tiles_across * divide_up(a->m, rows * p.grid.cluster);

    Kernel kernels = find_kernel(*a);
    auto kernel = wide ? kernels.wide : kernels.tall;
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
    cluster.val.clusterDim = {unsigned(p.grid.cluster), 1, 1};
    int blocks = min(sms / p.grid.cluster, p.grid.tiles) * p.grid.cluster;
    cudaLaunchConfig_t config = {dim3(blocks), dim3(THREADS), Layout::BYTES, stream, &cluster, 1};
    return cudaLaunchKernelEx(&config, kernel, p);
}
