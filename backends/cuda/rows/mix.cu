// A weighted sum of tensors and its norm in one pass, and their gradients in one pass. Either can leave a copy in FP8.
//
// A block takes a tile of rows, and each row of threads some neighbouring ones. The copy of a gradient needs its scale
// beforehand, so the same kernel first runs on the sampled rows alone, and stores only their greatest length.
#include "backends/cuda/rows/fp8_tile.cuh"
#include "backends/cuda/rows/mix.cuh"

#include <algorithm>

namespace
{

constexpr int SAMPLED_TILE = 8, MAX_SAMPLED_TILES = 8192 / SAMPLED_TILE;

struct Problem {
    MixArgs a;
    int tile;       // rows
    int64_t step;   // between them
    float *longest; // [sampled_tiles]
    int sampled_tiles;
    float *partials; // [count, tiles, blockDim.y], of the weights' gradients
};

// What a block looks up before it starts.
template <int TERMS> struct Tile {
    int rows[TERMS][TILE_ROWS]; // of each term's x
    float row_scales[TERMS][TILE_ROWS], own[TERMS], with_repeats[TERMS], reach;

    __device__ void fill(const Problem &p)
    {
        const MixArgs &a = p.a;
        for (int job = block_thread(); job < TERMS * p.tile; job += block_threads()) {
            int i = job / p.tile, r = job % p.tile;
            int64_t token = min(token_at(p, r), a.tokens - 1);
            rows[i][r] = a.terms[i].ids ? a.terms[i].ids[token] : token;
            row_scales[i][r] = a.terms[i].row_scales ? a.terms[i].row_scales[token] : 1;
        }
        if (int i = block_thread(); i < TERMS) {
            own[i] = coefficient(a.terms[i]);
            with_repeats[i] = coefficient_with_repeats(a.terms, i, TERMS);
        }
    }

    static __device__ int64_t token_at(const Problem &p, int r)
    {
        return (int64_t{blockIdx.x} * p.tile + r) * p.step;
    }

    __device__ void load(uint4 (&x)[TERMS], const MixArgs &a, bool active, int r) const
    {
#pragma unroll
        for (int i = 0; i < TERMS; i++)
            x[i] = load_raw_if(active, a.terms[i].x, int64_t{rows[i][r]} * a.width + 8 * threadIdx.x);
    }

    __device__ Vec sum(const uint4 (&x)[TERMS], int r) const
    {
        Vec total = {};
#pragma unroll
        for (int i = 0; i < TERMS; i++)
            total = total + own[i] * row_scales[i][r] * widen(x[i]);
        return total;
    }
};

// Several rows to a thread keep enough loads in flight when there are few terms.
template <int TERMS, bool COPIES>
__global__ void __launch_bounds__(512, TERMS > 4 ? 1 : 2) forward_kernel(const __grid_constant__ Problem p)
{
    constexpr int ROWS = TERMS == 1 ? 4 : TERMS <= 4 ? 2 : 1;
    __shared__ Tile<TERMS> tile;
    const MixArgs &a = p.a;
    tile.fill(p);
    __syncthreads();
    int column = 8 * threadIdx.x, each = p.tile / blockDim.y;
    Fp8Tile<FP8_E4M3> copy = {a.copy, a.tokens, a.width, p.tile};
    if (COPIES)
        copy.start(sqrtf(a.width));
    for (int first = threadIdx.y * each; first < (threadIdx.y + 1) * each; first += ROWS) {
        auto active = [&](int r) { return column < a.width && tile.token_at(p, first + r) < a.tokens; };
        auto at = [&](int r) { return tile.token_at(p, first + r) * a.width + column; };
        uint4 x[ROWS][TERMS];
        Vec sums[ROWS];
        float squares[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            tile.load(x[r], a, active(r), first + r);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            sums[r] = tile.sum(x[r], first + r);
            squares[r] = dot(sums[r], sums[r]);
            if (active(r) && a.sum)
                store(a.sum, at(r), sums[r]);
        }
        if (!a.normed && !COPIES)
            continue;
        row_sums(squares);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            Vec normed = inverse_rms(squares[r], a.width) * sums[r];
            if (active(r) && a.normed && (column < a.normed_channels || !a.normed_channels))
                store(a.normed, at(r), normed);
            if (COPIES)
                copy.put(normed, active(r), first + r, at(r));
        }
    }
    if (COPIES)
        copy.finish();
}

enum Mode { PLAIN, SAMPLING, COPYING };

template <int TERMS, Mode MODE>
__global__ void __launch_bounds__(512, TERMS > 2 ? 1 : 2) backward_kernel(const __grid_constant__ Problem p)
{
    constexpr bool FEW = TERMS <= 4; // there are registers to load every dx_add early
    __shared__ Tile<TERMS> tile;
    __shared__ float longest[8];
    const MixArgs &a = p.a;
    if (MODE == COPYING && block_thread() < 32)
        tile.reach = warp_greatest(p.longest, p.sampled_tiles);
    tile.fill(p);
    __syncthreads();
    int each = p.tile / blockDim.y;
    Fp8Tile<FP8_E5M2> copy = {a.copy, a.tokens, a.width, p.tile};
    if (MODE == COPYING)
        copy.start(tile.reach);
    float dweight[TERMS] = {}, most = 0;
#pragma unroll 1
    for (int r = threadIdx.y * each; r < (threadIdx.y + 1) * each; r++) {
        int64_t token = tile.token_at(p, r), at = token * a.width + 8 * threadIdx.x;
        bool active = 8 * threadIdx.x < a.width && token < a.tokens;
        uint4 x[TERMS], add[FEW ? TERMS : 1];
        uint4 raw_dsum = load_raw_if(active, a.dsum, at), raw_dnormed = load_raw_if(active, a.dnormed, at);
        uint4 raw_added = load_raw_if(active && 8 * threadIdx.x < a.added_channels, a.dnormed_add,
                                      token * a.added_channels + 8 * threadIdx.x);
        tile.load(x, a, active, r);
#pragma unroll
        for (int i = 0; FEW && i < TERMS; i++)
            add[i] = load_raw_if(active, a.terms[i].dx_add, at);
        Vec dsum = widen(raw_dsum);
        if (a.dnormed) {
            Vec sum = tile.sum(x, r), dnormed = widen(raw_dnormed) + widen(raw_added);
            float sums[2] = {dot(sum, sum), dot(sum, dnormed)};
            row_sums(sums);
            float rstd = inverse_rms(sums[0], a.width);
            dsum = dsum + rstd * (dnormed + -(sums[1] * rstd * rstd / a.width) * sum);
        }
#pragma unroll
        for (int i = 0; i < TERMS; i++) {
            dweight[i] += tile.row_scales[i][r] * dot(dsum, widen(x[i]));
            if (!a.terms[i].dx)
                continue;
            Vec dx = tile.with_repeats[i] * dsum +
                     widen(FEW ? add[FEW ? i : 0] : load_raw_if(active, a.terms[i].dx_add, at));
            if (MODE != SAMPLING && active)
                store(a.terms[i].dx, at, dx);
            if (MODE == SAMPLING && i == a.copied)
                most = fmaxf(most, row_sum(dot(dx, dx)));
            if (MODE == COPYING && i == a.copied)
                copy.put(dx, active, r, at);
        }
    }
    if (MODE == SAMPLING) {
        longest[threadIdx.y] = most;
        __syncthreads();
        for (int y = 0; y < blockDim.y; y++)
            most = fmaxf(most, longest[y]);
        p.longest[blockIdx.x] = sqrtf(most);
        return;
    }
    if (MODE == COPYING)
        copy.finish();
    if (!p.partials)
        return;
    row_sums(dweight);
#pragma unroll
    for (int i = 0; i < TERMS; i++)
        if (threadIdx.x == 0 && a.terms[i].dweight)
            p.partials[(int64_t{i} * gridDim.x + blockIdx.x) * blockDim.y + threadIdx.y] = dweight[i];
}

// Block i adds up term i's parts, and those of later terms with the same weight.
__global__ void __launch_bounds__(1024)
    weights_kernel(const __grid_constant__ MixArgs a, const float *partials, int parts)
{
    const MixTerm *terms = a.terms;
    float *dweight = terms[blockIdx.x].dweight, sum = 0;
    for (int i = 0; i < a.count; i++) {
        if (!dweight || (i < blockIdx.x && terms[i].dweight == dweight))
            return;
#pragma unroll 8
        for (int part = threadIdx.x; terms[i].dweight == dweight && part < parts; part += blockDim.x)
            sum += terms[i].scale * partials[int64_t{i} * parts + part];
    }
    sum = row_sum(sum);
    if (threadIdx.x == 0)
        *dweight += sum;
}

using Kernel = void (*)(Problem);
struct Kernels {
    Kernel forward[2], backward[3];
};

template <int TERMS> constexpr Kernels kernels_of()
{
    return {{forward_kernel<TERMS, false>, forward_kernel<TERMS, true>},
            {backward_kernel<TERMS, PLAIN>, backward_kernel<TERMS, SAMPLING>, backward_kernel<TERMS, COPYING>}};
}

Kernels kernels_for(int count)
{
    static constexpr Kernels few[] = {kernels_of<1>(), kernels_of<2>(), kernels_of<3>(), kernels_of<4>()};
    return count <= 4 ? few[count - 1] : kernels_of<MAX_MIX_TERMS>();
}

Problem problem_of(const MixArgs *args)
{
    Problem p = {*args, TILE_ROWS, 1};
    for (int i = args->count; i < MAX_MIX_TERMS; i++)
        p.a.terms[i] = {};
    return p;
}

void launch(Cuda *cuda, Kernel kernel, const Problem &p, bool copies)
{
    dim3 block = row_block(p.a.width);
    size_t bytes = copies ? 4 * fp8_tile_words(p.tile, block.x) : 0;
    if (copies)
        CUDA_TRY(cuda, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    kernel<<<divide_up(p.a.tokens, p.tile * p.step), block, bytes, cuda->stream>>>(p);
    CUDA_LAUNCHED(cuda);
}

} // namespace

void cuda_add_mix_weights(Cuda *cuda, const MixArgs *args, const float *partials, int parts)
{
    if (std::any_of(args->terms, args->terms + args->count, [](const MixTerm &term) { return term.dweight; }))
        weights_kernel<<<args->count, 1024, 0, cuda->stream>>>(*args, partials, parts);
    CUDA_LAUNCHED(cuda);
}

void cuda_mix_forward(Backend *self, const MixArgs *args)
{
    bool copies = args->copy.bytes;
    launch(cuda_of(self), kernels_for(args->count).forward[copies], problem_of(args), copies);
}

void cuda_mix_backward(Backend *self, const MixArgs *args)
{
    Cuda *cuda = cuda_of(self);
    Kernels kernels = kernels_for(args->count);
    Problem p = problem_of(args);
    p.longest = static_cast<float *>(cuda->workspace);
    bool copies = args->copy.bytes;
    if (copies) {
        Problem sample = {p.a, SAMPLED_TILE, fp8_row_step(args->tokens), p.longest};
        launch(cuda, kernels.backward[SAMPLING], sample, false);
        p.sampled_tiles = divide_up(args->tokens, SAMPLED_TILE * sample.step);
    }
    for (int i = 0; i < args->count; i++)
        if (args->terms[i].dweight)
            p.partials = p.longest + MAX_SAMPLED_TILES;
    int64_t parts = divide_up(args->tokens, p.tile) * row_block(args->width).y;
    if ((MAX_SAMPLED_TILES + parts * args->count) * sizeof(float) > WORKSPACE_BYTES) {
        cuda_fail(cuda, "a micro-batch of %lld tokens is too large; lower DEVICE_BATCH_SIZE", (long long)args->tokens);
        return;
    }
    launch(cuda, kernels.backward[copies ? COPYING : PLAIN], p, copies);
    cuda_add_mix_weights(cuda, args, p.partials, parts);
}
