// c = a b, and a norm or a mix of c's rows, with no trip through memory between them.
//
// A norm needs whole rows, and a mix more tensors than the multiplying warps have registers for. So those warps only
// leave each finished tile in shared memory. A warpgroup of row warps (norm_rows.cuh) takes it from there while the
// next is multiplied. Places in FP8 matrices count pairs of columns.
#include "backends/cuda/hopper/matmul_norm.h"

#include "backends/cuda/hopper/matmul_loop.cuh"
#include "backends/cuda/hopper/narrow_wgmma.cuh"
#include "backends/cuda/hopper/norm_rows.cuh"

#include <utility>

namespace
{

constexpr int NORM_THREADS = 4 * WARPGROUP, HALF_ROWS = TILE_ROWS / 2, A_BYTES = TILE_ROWS * PANEL_ROW_BYTES;
constexpr int NARROW_COLS = 216; // three cover a width of 640, and leave room for a fourth stage

// A place in the ring of stages.
struct Ring {
    int slot = 0, parity = 0;

    DEVICE void advance(int stages)
    {
        parity ^= slot == stages - 1;
        slot = slot == stages - 1 ? 0 : slot + 1;
    }
};

// The first two blocks each read half of a, for all.
DEVICE void produce(const NormProblem &p, NormShared shared, bool b_transposed)
{
    NormPlace place(p);
    Ring ring;
    int n = place.rank * p.cols, half = place.rank * HALF_ROWS;
    for (int row = place.first_row; row < p.rows; row += place.row_stride) {
        for (int k = 0; k < p.steps * STEP_K; k += STEP_K, ring.advance(p.stages)) {
            uint32_t to = shared.stages + ring.slot * p.stage_bytes, full = shared.full(ring.slot);
            barrier_wait(shared.empty(ring.slot), ring.parity ^ 1);
            barrier_expect(full, p.stage_bytes);
            if (place.rank < 2)
                load_panel_for((1 << p.across) - 1, to + half * PANEL_ROW_BYTES, &p.a, row + half, k, full);
            if (b_transposed)
                load_panel(to + A_BYTES, &p.b, n, k, full);
            else
                EACH_OF(i, 4) load_panel(to + A_BYTES + i * B_PANEL_BYTES, &p.b, k, n + i * PANEL_COLS, full);
        }
    }
}

// A kernel of 512 threads starts with too few registers for an instruction of 256 columns, so there are two.
template <bool BACKWARD, bool FP8> struct Operands {
    static constexpr Major B_MAJOR = BACKWARD && !FP8 ? MN_MAJOR : K_MAJOR;
    template <int EACH> static DEVICE void multiply(float (&sums)[EACH], uint64_t a, uint64_t b, bool accumulate)
    {
        if constexpr (EACH > 64) {
            multiply(reinterpret_cast<float(&)[64]>(sums[0]), a, b, accumulate);
            multiply(reinterpret_cast<float(&)[EACH - 64]>(sums[64]), a, descriptor_plus(b, 2 * B_PANEL_BYTES),
                     accumulate);
        } else if constexpr (FP8) {
            wgmma_fp8<BACKWARD ? FP8_E5M2 : FP8_E4M3>(sums, a, b, accumulate);
        } else {
            wgmma<K_MAJOR, B_MAJOR>(sums, a, b, accumulate);
        }
    }
};

template <int COLS> DEVICE void leave_piece(uint32_t piece, const float (&sums)[COLS / 2])
{
    constexpr int ROW_BYTES = tile_row_bytes(COLS);
    int lane = threadIdx.x % 32;
    auto pair = [&](int i) { return pack_bf16(sums[2 * i], sums[2 * i + 1]); };
    EACH_OF(j, COLS / 16)
    {
        uint32_t pairs[] = {pair(4 * j), pair(4 * j + 1), pair(4 * j + 2), pair(4 * j + 3)};
        store_matrices(piece + lane % 16 * ROW_BYTES + 16 * (2 * j + lane / 16), pairs);
    }
    if constexpr (COLS % 16 != 0)
        asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(piece + lane % 16 * ROW_BYTES +
                                                                                      2 * (COLS - 8)),
                     "r"(pair(COLS / 4 - 2)), "r"(pair(COLS / 4 - 1))
                     : "memory");
}

template <class In, int COLS> DEVICE void multiply_tiles(const NormProblem &p, NormShared shared, int warp)
{
    NormPlace place(p);
    int lane = threadIdx.x % 32;
    Ring ring;
    float sums[1][COLS / 2];
    for (int row = place.first_row, parity = 1; row < p.rows; row += place.row_stride, parity ^= 1) {
#pragma unroll 1
        for (int step = 0; step < p.steps; step++, ring.advance(p.stages)) {
            barrier_wait(shared.full(ring.slot), ring.parity);
            multiply_stage<In>(sums, shared.stages + ring.slot * p.stage_bytes, warp / 4, step > 0);
            wgmma_wait<0>(); // the ring is short, and the other warpgroup keeps the tensor cores busy
            if (lane < p.across)
                barrier_arrive_in(shared.empty(ring.slot), lane);
            __syncwarp();
        }
        pin(sums[0]);
        barrier_wait(shared.piece_empty(warp), parity);
        leave_piece<COLS>(shared.tile + warp * PIECE_ROWS * tile_row_bytes(COLS), sums[0]);
        __syncwarp();
        if (lane == 0)
            barrier_release_in(shared.piece_full(warp), block_of_piece(warp, p.across));
        __syncwarp();
    }
}

template <class In> DEVICE void multiply(const NormProblem &p, NormShared shared, int warp)
{
    if (In::B_MAJOR == K_MAJOR && p.cols == NARROW_COLS)
        multiply_tiles<In, NARROW_COLS>(p, shared, warp);
    else
        multiply_tiles<In, 256>(p, shared, warp);
}

template <bool BACKWARD>
__global__ void __launch_bounds__(NORM_THREADS, 1) matmul_norm_kernel(const __grid_constant__ NormProblem p)
{
    const NormShared shared(p);
    int warp = warp_uniform(threadIdx.x / 32);
    if (threadIdx.x == 0) {
        for (int s = 0; s < MAX_NORM_STAGES; s++) {
            barrier_init(shared.full(s), 1);
            barrier_init(shared.empty(s), CONSUMER_WARPS * p.across);
        }
        for (int piece = 0; piece < PIECES; piece++) {
            barrier_init(shared.piece_full(piece), p.across);
            barrier_init(shared.piece_empty(piece), 1);
        }
        fence_shared_for_async();
    }
    __syncwarp();
    cluster_sync();
    if (warp < CONSUMER_WARPS) {
        registers_grow<160>();
        if (p.a_scale)
            multiply<Operands<BACKWARD, true>>(p, shared, warp);
        else
            multiply<Operands<BACKWARD, false>>(p, shared, warp);
    } else if (warp < CONSUMER_WARPS + WARPS) {
        registers_grow<168>();
        if (p.across == 2)
            run_row_warp<BACKWARD, 2, 256>(p, shared, warp - CONSUMER_WARPS);
        else if (p.cols == NARROW_COLS)
            run_row_warp<BACKWARD, MAX_ACROSS, NARROW_COLS>(p, shared, warp - CONSUMER_WARPS);
        else
            run_row_warp<BACKWARD, MAX_ACROSS, 256>(p, shared, warp - CONSUMER_WARPS);
    } else {
        registers_shrink<24>();
        if (threadIdx.x == NORM_THREADS - WARPGROUP)
            produce(p, shared, !BACKWARD || p.a_scale);
    }
    // A block stays until the others have stopped signalling it and reading its tile.
    __syncwarp();
    cluster_sync();
}

// The mix, or the norm as a mix of one term.
void describe_rows(NormProblem &p, const MatmulNormArgs &args)
{
    MixArgs &mix = p.mix;
    if (const NormArgs *norm = args.norm) {
        mix = {.tokens = norm->tokens, .width = norm->width, .count = 1, .normed = norm->y, .dsum = norm->dx_add};
        mix.terms[0] = {.x = args.backward ? norm->y : norm->x, .scale = 1, .dx = norm->dx};
        mix.terms[0].row_scales = args.backward ? norm->rstd : nullptr;
        p.inverse_scales = args.backward;
        p.rstd = norm->rstd;
    } else {
        mix = *args.mix;
    }
    for (int i = mix.count; i < MAX_MIX_TERMS; i++)
        mix.terms[i] = {};
    mix.normed_channels = !mix.normed ? 0 : mix.normed_channels ? mix.normed_channels : mix.width;
    MixTerm &first = mix.terms[0];
    if (args.backward && is_plain_norm(mix) && !mix.dsum)
        std::swap(mix.dsum, first.dx_add);
    // Which term comes first. A kernel of two terms adds only to the second's dx.
    int moved = !args.backward ? 0 : mix.copy.bytes ? mix.copied : mix.count == 2 && first.dx_add;
    while (!args.backward && mix.terms[moved].x != args.matmul.c)
        moved++;
    std::swap(first, mix.terms[moved]);
    for (MixTerm &term : mix.terms)
        term.repeats = term.repeats == 1 ? moved + 1 : term.repeats == moved + 1 ? 1 : term.repeats;
    if (!args.backward)
        first.x = args.matmul.add;
    p.inverse_width = 1.0F / mix.width;
}

// Gives the number of row warps.
int launch(Cuda *cuda, NormProblem p, const MatmulNormArgs &args)
{
    const MatmulArgs &m = args.matmul;
    auto kernel = args.backward ? matmul_norm_kernel<true> : matmul_norm_kernel<false>;
    int64_t k = m.a8.format ? m.k / 2 : m.k;
    p.rows = divide_up(m.m, p.row_step);
    p.steps = divide_up(k, STEP_K);
    p.stage_bytes = A_BYTES + p.cols * PANEL_ROW_BYTES;
    int others = TILE_ROWS * tile_row_bytes(p.cols) + NORM_BARRIER_BYTES;
    p.stages = (MAX_SHARED_BYTES - others) / p.stage_bytes;
    cudaLaunchAttribute cluster = {.id = cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {unsigned(p.across), 1, 1};
    cudaLaunchConfig_t config = {dim3(p.across), dim3(NORM_THREADS), MAX_SHARED_BYTES, cuda->stream, &cluster, 1};
    int at_once = 0; // a cluster lies within one group of multiprocessors, so some may be left over
    if (!CUDA_TRY(cuda, encode_panel_map(&p.a, m.a, p.rows, k, k * p.row_step, HALF_ROWS)) ||
        !CUDA_TRY(cuda, m.b_transposed ? encode_panel_map(&p.b, m.b, m.n, k, k, p.cols)
                                       : encode_panel_map(&p.b, m.b, k, m.n, m.n, STEP_K)) ||
        !CUDA_TRY(cuda, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, MAX_SHARED_BYTES)) ||
        !CUDA_TRY(cuda, cudaOccupancyMaxActiveClusters(&at_once, kernel, &config)))
        return 0;
    config.gridDim = min(int64_t{at_once}, divide_up(p.rows, TILE_ROWS)) * p.across;
    CUDA_TRY(cuda, cudaLaunchKernelEx(&config, kernel, p));
    return config.gridDim.x * WARPS;
}

} // namespace

bool hopper_matmul_norm_supports(const MatmulNormArgs *args)
{
    const MatmulArgs &m = args->matmul;
    const MixArgs *mix = args->mix;
    Fp8Format format = m.a8.format;
    if (m.n > MAX_FUSED_WIDTH || m.k % 8 || m.b_transposed != (format || !args->backward) ||
        (format && (m.k > MAX_FP8_DEPTH || (format == FP8_E5M2) != args->backward)))
        return false;
    // Three blocks have only eight row warps. On the way back two kernels are then faster, except in this case.
    if (args->backward && m.n > 2 * 256 && !(format && (!mix || is_plain_norm(*mix))))
        return false;
    int uses = 0;
    for (int i = 0; mix && i < mix->count; i++)
        uses += mix->terms[i].x == m.c;
    return !mix || (mix->count <= MAX_FUSED_TERMS && uses <= 1 && mix->added_channels <= NARROW_COLS);
}

void hopper_matmul_norm(Cuda *cuda, const MatmulNormArgs *args)
{
    const MatmulArgs &m = args->matmul;
    NormProblem p = {.c = m.c, .row_step = 1, .across = m.n > 2 * 256 ? MAX_ACROSS : 2};
    p.shifter = 1U << 16;
    p.mask = -p.shifter;
    p.cols = p.across == MAX_ACROSS && m.n <= MAX_ACROSS * NARROW_COLS ? NARROW_COLS : 256;
    if (m.a8.format) {
        p.a_scale = m.a8.scale;
        p.b_scale = m.b8.scale;
    }
    describe_rows(p, *args);
    p.longest = static_cast<float *>(cuda->workspace);
    if (args->backward && p.mix.copy.bytes) {
        NormProblem sample = p;
        sample.sampling = true;
        sample.row_step = fp8_row_step(m.m);
        p.longest_count = launch(cuda, sample, *args);
    }
    p.partials = p.longest + p.longest_count;
    int parts = launch(cuda, p, *args);
    if (args->backward && !cuda->failed)
        cuda_add_mix_weights(cuda, &p.mix, p.partials, parts);
}
