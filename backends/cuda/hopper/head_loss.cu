// All the tiles of a row of logits are in the card at once, each in its own block, which keeps to its 256 columns.
//
// The cap bounds z, so exp(z) needs no maximum. A warp turns its logits into exp(z) times the cap's slope, keeps those,
// and posts its rows' sums. One tile later it gathers the other blocks' sums, and stores the gradient.
// The two warpgroups run out of step, so that one multiplies while the other does that. If all of a block's weights fit
// in shared memory they stay there, and the warpgroups simply take turns.
#include "backends/cuda/hopper/head_loss.h"

#include "backends/cuda/common/fp8.cuh"
#include "backends/cuda/hopper/cluster.cuh"
#include "backends/cuda/hopper/divide.h"
#include "backends/cuda/hopper/fp8.cuh"
#include "backends/cuda/hopper/ring.cuh"

namespace
{

constexpr int GROUPS = 2, GROUP_ROWS = 64, ROWS = GROUPS * GROUP_ROWS, COLS = 256, THREADS = (GROUPS + 1) * WARPGROUP;
constexpr int X_SLOTS = 4, X_BYTES = GROUP_ROWS * PANEL_ROW_BYTES, WEIGHT_SLOTS = 5,
              WEIGHT_BYTES = COLS * PANEL_ROW_BYTES;
constexpr int LEAD = 3;           // steps, of the first warpgroup over the second, while the weights stream
constexpr float MAX_SOFTCAP = 32; // a row's total over its least term then fits in fp32
constexpr int MAX_DEPTH = 4096;   // as for any sum in FP8
constexpr float LOG2_E = 1.44269504F;
constexpr int NOT_POSTED = 0xfe; // four such bytes are -1.7e38, so a total that lacks a sum is negative

// The pairs of neighbouring columns that make a store of 16 bytes. The weights' rows are dealt out so that a thread has
// them.
template <bool FP8> constexpr int RUN = FP8 ? 8 : 4;

struct Problem {
    CUtensorMap x, weights;
    LossArgs loss;
    int cluster, steps, lead;
    int across, rows_at_once, rounds; // tiles in a row; the rows of a round of the whole grid
    bool resident;                    // the weights stay
    bool twice;                       // they stream for each warpgroup on its own
    float padding;                    // columns past the vocabulary
    const Fp8Scale *x_scale, *weight_scale;
    Fp8Scale scale;
    float inverse_cap, exponent, factor; // 1 / softcap, softcap log2(e), and gradient_scale in the gradient's unit
    float2 *sums;                        // [rows / 16, across, 8], of rows r and r + 8
};

struct Memory {
    uint8_t weights[WEIGHT_SLOTS][WEIGHT_BYTES], x[GROUPS][X_SLOTS][X_BYTES];
    Barriers<WEIGHT_SLOTS> weight_ring;
    Barriers<X_SLOTS> x_rings[GROUPS];
};
constexpr int SHARED_BYTES = sizeof(Memory) + 1024;
static_assert(SHARED_BYTES <= MAX_SHARED_BYTES);

// The blocks of a cluster lie one above the other, and share each read of the weights.
struct Block {
    uint32_t base;
    int rank, tile_col, first_row;

    DEVICE explicit Block(const Problem &p)
    {
        extern __shared__ __align__(1024) uint8_t dynamic_shared[];
        base = warp_uniform((shared_address(dynamic_shared) + 1023) & ~1023U);
        rank = blockIdx.x % 2 * (p.cluster - 1);
        tile_col = blockIdx.y;
        first_row = blockIdx.x * ROWS;
    }
    DEVICE uint32_t weights(int slot) const
    {
        return base + slot * WEIGHT_BYTES;
    }
    DEVICE uint32_t x(int group, int slot) const
    {
        return base + offsetof(Memory, x) + (group * X_SLOTS + slot) * X_BYTES;
    }
    DEVICE uint32_t weights_full(int slot) const
    {
        return base + offsetof(Memory, weight_ring) + 8 * slot;
    }
    DEVICE uint32_t weights_empty(int slot) const
    {
        return weights_full(WEIGHT_SLOTS + slot);
    }
    DEVICE uint32_t x_full(int group, int slot) const
    {
        return base + offsetof(Memory, x_rings) + group * sizeof(Barriers<X_SLOTS>) + 8 * slot;
    }
    DEVICE uint32_t x_empty(int group, int slot) const
    {
        return x_full(group, X_SLOTS + slot);
    }
};

template <bool FP8> DEVICE void load_weights(const Problem &p, const Block &block)
{
    Cursor<WEIGHT_SLOTS> ring;
    for (int round = 0; round < (p.resident ? 1 : p.twice ? GROUPS * p.rounds : p.rounds); round++)
        for (int step = 0; step < p.steps; step++, ring.advance()) {
            uint32_t full = block.weights_full(ring.slot());
            barrier_wait(block.weights_empty(ring.slot()), ring.parity() ^ 1);
            barrier_expect(full, WEIGHT_BYTES);
            for (int row = 64 * block.rank; row < COLS; row += 64 * p.cluster)
                load_dealt_panel(block.weights(ring.slot()) + row * PANEL_ROW_BYTES, &p.weights,
                                 block.tile_col * COLS + row, step * PANEL_COLS, full, p.cluster == 2, RUN<FP8>);
        }
}

DEVICE void load_x(const Problem &p, const Block &block, int group)
{
    Cursor<X_SLOTS> ring;
    for (int round = 0; round < p.rounds; round++)
        for (int step = 0; step < p.steps; step++, ring.advance()) {
            uint32_t full = block.x_full(group, ring.slot());
            barrier_wait(block.x_empty(group, ring.slot()), ring.parity() ^ 1);
            barrier_expect(full, X_BYTES);
            load_panel(block.x(group, ring.slot()), &p.x, block.first_row + group * GROUP_ROWS + round * p.rows_at_once,
                       step * PANEL_COLS, full);
        }
}

struct Weight {
    float value, slope;
};

// `x` is a logit over the cap.
DEVICE Weight weigh(float x, float exponent)
{
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    float value = exponent * x;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return {value, 1 - x * x};
}

DEVICE float inverse(float x)
{
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c)
{
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

DEVICE float quad_sum(float x)
{
    x += __shfl_xor_sync(~0U, x, 1);
    return x + __shfl_xor_sync(~0U, x, 2);
}

// One of COUNT neighbouring sums of a row. Registers have no index, so the candidates are halved in turn.
template <int COUNT> DEVICE float pick(const float *sums, int index)
{
    if constexpr (COUNT == 1) {
        return *sums;
    } else {
        float low = pick<COUNT / 2>(sums, index), high = pick<COUNT / 2>(sums + (COUNT == 2 ? 1 : COUNT), index);
        return index & COUNT / 2 ? high : low;
    }
}

// What a thread keeps of a tile until its rows' totals are known. Members in twos are for its two rows, 8 apart.
template <bool FP8> struct Waiting {
    static constexpr int RUN_COLS = 2 * RUN<FP8>, BYTES = FP8 ? 1 : 2;
    static constexpr int PANELS = COLS / PANEL_COLS, RUNS = 8 / RUN<FP8>; // of a panel
    const Problem &p;
    int first_col;   // the thread's; its runs are 4 RUN_COLS apart
    int row;         // negative before the first tile
    int targets[2];  // from first_col
    float logits[2]; // the targets', if they are this thread's
    uint32_t pairs[2][32];

    DEVICE float2 *sums_of(int tile_col) const
    {
        return p.sums + ((row / 16U * p.across + tile_col) * 8 + row % 8U);
    }

    DEVICE bool has_row(int h) const
    {
        return unsigned(row + 8 * h) < unsigned(p.loss.tokens);
    }

    DEVICE char *gradient(int h) const
    {
        return static_cast<char *>(FP8 ? p.loss.gradient : p.loss.logits) +
               BYTES * (uint64_t{unsigned(row + 8 * h)} * unsigned(p.loss.stride) + first_col);
    }

    // A logit of minus infinity has no slope. `gather` takes its weight off again.
    DEVICE void mask_padding(float (&sums)[128]) const
    {
#pragma unroll
        for (int i = 0; i < 128; i++) {
            int index = i / 4 * 2 + i % 2, column = index / RUN_COLS * 4 * RUN_COLS + index % RUN_COLS;
            sums[i] = column < p.loss.vocab - first_col ? sums[i] : -INFINITY;
        }
    }

    // Every block adds a row's sums in the same order.
    DEVICE void gather(float (&totals)[2]) const
    {
        constexpr int AT_ONCE = 8;
        int quarter = threadIdx.x % 4;
        do {
            totals[0] = totals[1] = 0;
#pragma unroll 1
            for (int first = 0; first < p.across; first += 4 * AT_ONCE) {
                const float2 *from = sums_of(first + quarter);
                float2 sums[AT_ONCE] = {};
#pragma unroll
                for (int i = 0; i < AT_ONCE; i++)
                    if (4 * i < p.across - first - quarter)
                        asm volatile("ld.relaxed.gpu.global.v2.f32 {%0, %1}, [%2];"
                                     : "=f"(sums[i].x), "=f"(sums[i].y)
                                     : "l"(from + 4 * 8 * i)
                                     : "memory");
#pragma unroll
                for (float2 sum : sums)
                    totals[0] += sum.x, totals[1] += sum.y;
            }
        } while (__any_sync(~0U, totals[0] < 0 || totals[1] < 0));
        float padding = p.padding * weigh(-INFINITY, p.exponent).value;
#pragma unroll
        for (float &total : totals)
            total = quad_sum(total) - padding;
    }

    // In bf16 the factor is the sum of two, as its rounding would be the whole row's.
    DEVICE uint32_t word(int h, int index, float factor) const
    {
        if constexpr (FP8) {
            float2 x = unpack_bf16(pairs[h][2 * index]), y = unpack_bf16(pairs[h][2 * index + 1]);
            return pack_fp8<FP8_E5M2>(factor * x.x, factor * x.y, factor * y.x, factor * y.y);
        } else {
            uint32_t leading = pack_bf16(factor, factor), pair = pairs[h][index];
            float rest = factor - unpack_bf16(leading).x;
            return multiply_add_pairs(pair, leading, multiply_add_pairs(pair, pack_bf16(rest, rest), 0));
        }
    }

    DEVICE bool has_panel(int panel) const
    {
        return int(blockIdx.y) * COLS + PANEL_COLS * panel < p.loss.stride;
    }

    DEVICE void store_panel(int panel, const float (&totals)[2]) const
    {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float factor = p.factor * inverse(totals[h]);
#pragma unroll
            for (int run = RUNS * panel; run < RUNS * (panel + 1); run++)
                asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.b32 [%0], {%1, %2, %3, %4};}" ::"l"(
                                 gradient(h) + 64 * run),
                             "r"(word(h, 4 * run, factor)), "r"(word(h, 4 * run + 1, factor)),
                             "r"(word(h, 4 * run + 2, factor)), "r"(word(h, 4 * run + 3, factor)),
                             "r"(int{has_row(h) && has_panel(panel)}));
        }
    }

    // The losses, and the targets' gradients over those stored. A target's weight is the very one that went into the
    // total, so their difference is good where they are close.
    DEVICE void store_targets(const float (&totals)[2], float to_cap) const
    {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            bool own = has_row(h) && (targets[h] & ~(COLS - 4 * RUN_COLS) & -RUN_COLS) == 0;
            Weight weight = weigh(to_cap * logits[h], p.exponent);
            float value = p.factor * inverse(totals[h]) * weight.slope * (weight.value - totals[h]);
            asm volatile(
                "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.f32 [%1], %2; @p st.global.b%5 [%3], %4;}" ::"r"(
                    int{own}),
                "l"(p.loss.losses + row + 8 * h), "f"(__logf(totals[h] * inverse(weight.value))),
                "l"(gradient(h) + BYTES * targets[h]),
                "r"(FP8 ? pack_fp8<FP8_E5M2>(value, 0, 0, 0) : pack_bf16(value, 0)), "n"(8 * BYTES));
        }
    }

    // Stores the tile, and takes in the next. The branch of each panel keeps its stores beside its exponentials.
    DEVICE void exchange(const float (&totals)[2], const float (&sums)[128], float to_cap, const int (&next_targets)[2])
    {
        float posted[2] = {}, next_logits[2] = {};
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++) {
            if (panel > 0 && !has_panel(panel))
                break;
            store_panel(panel, totals);
#pragma unroll
            for (int i = 16 * panel; i < 16 * (panel + 1); i++) {
                Weight x = weigh(to_cap * sums[2 * i], p.exponent), y = weigh(to_cap * sums[2 * i + 1], p.exponent);
                posted[i % 2] += x.value + y.value;
                pairs[i % 2][i / 2] = pack_bf16(x.value * x.slope, y.value * y.slope);
            }
#pragma unroll
            for (int h = 0; h < 2; h++) {
                int target = next_targets[h] - first_col;
                float logit =
                    pick<16>(sums + 32 * panel + 2 * h, (target >> 2 & -RUN_COLS) | (target & (RUN_COLS - 1)));
                next_logits[h] = target >= PANEL_COLS * panel ? logit : next_logits[h];
            }
        }
        store_targets(totals, to_cap);
        row += p.rows_at_once;
        // The four lanes of a row store the same.
        asm volatile("st.relaxed.gpu.global.v2.f32 [%0], {%1, %2};" ::"l"(sums_of(blockIdx.y)),
                     "f"(quad_sum(posted[0])), "f"(quad_sum(posted[1]))
                     : "memory");
#pragma unroll
        for (int h = 0; h < 2; h++) {
            targets[h] = next_targets[h] - first_col;
            logits[h] = next_logits[h];
            pin(pairs[h]);
        }
        pin(logits);
    }
};

template <bool FP8> DEVICE void multiply(float (&sums)[128], uint32_t x, uint32_t weights, bool accumulate)
{
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < 4; k++) {
        uint64_t a = descriptor_plus(panel_descriptor(x), 32 * k),
                 b = descriptor_plus(panel_descriptor(weights), 32 * k);
        if constexpr (FP8)
            wgmma_fp8<FP8_E4M3>(sums, a, b, accumulate || k);
        else
            wgmma<K_MAJOR, K_MAJOR>(sums, a, b, accumulate || k);
    }
    wgmma_commit();
}

template <bool FP8> DEVICE void consume(const Problem &p, const Block &block, int warp)
{
    int group = warp / WARPS, lane = threadIdx.x % 32;
    float to_cap = FP8 ? p.inverse_cap * p.x_scale->unit * p.weight_scale->unit : p.inverse_cap;
    float sums[128];
    Waiting<FP8> waiting = {p, block.tile_col * COLS + lane % 4 * 2 * RUN<FP8>,
                            block.first_row + 16 * warp + lane / 4 - p.rows_at_once};
    Cursor<X_SLOTS> x_ring;
    Cursor<WEIGHT_SLOTS> weight_ring;
    int x_slot = 0, weight_slot = 0;
    auto release = [&] {
        if (lane == 0)
            barrier_arrive(block.x_empty(group, x_slot));
        if (lane < p.cluster && !p.resident)
            barrier_arrive_in(block.weights_empty(weight_slot), lane);
    };
    if (group == 1)
        named_arrive(1, GROUPS * WARPGROUP);
    for (int round = 0; round < p.rounds; round++) {
        int row = waiting.row + p.rows_at_once, targets[2];
#pragma unroll
        for (int h = 0; h < 2; h++)
            targets[h] = row + 8 * h < int(p.loss.tokens) ? __ldg(p.loss.targets + row + 8 * h) : -1;
        if (p.resident)
            weight_ring = {};
        else if (p.twice)
            weight_ring = {unsigned(GROUPS * round + group) * p.steps % (2 * WEIGHT_SLOTS)};
        named_sync(1 + group, GROUPS * WARPGROUP);
#pragma unroll 1
        for (int step = 0; step < p.steps; step++, x_ring.advance(), weight_ring.advance()) {
            barrier_wait(block.weights_full(weight_ring.slot()), weight_ring.parity());
            barrier_wait(block.x_full(group, x_ring.slot()), x_ring.parity());
            multiply<FP8>(sums, block.x(group, x_ring.slot()), block.weights(weight_ring.slot()), step > 0);
            if (step + 1 == p.lead && (group == 0 || round + 1 < p.rounds))
                named_arrive(2 - group, GROUPS * WARPGROUP);
            wgmma_wait<1>();
            if (step > 0)
                release();
            x_slot = x_ring.slot(), weight_slot = weight_ring.slot();
        }
        float totals[2] = {1, 1};
        if (round > 0)
            waiting.gather(totals);
        wgmma_wait<0>();
        pin(sums);
        release();
        if ((block.tile_col + 1) * COLS > p.loss.vocab)
            waiting.mask_padding(sums);
        waiting.exchange(totals, sums, to_cap, targets);
    }
    float totals[2];
    waiting.gather(totals);
#pragma unroll
    for (int panel = 0; panel < waiting.PANELS; panel++)
        waiting.store_panel(panel, totals);
    waiting.store_targets(totals, to_cap);
}

template <bool FP8> __global__ void __launch_bounds__(THREADS, 1) head_loss_kernel(const __grid_constant__ Problem p)
{
    const Block block(p);
    int warp = warp_uniform(threadIdx.x / 32);
    if (threadIdx.x == 0) {
        Memory &memory = *static_cast<Memory *>(__cvta_shared_to_generic(block.base));
        init_ring(memory.weight_ring, 1, (p.twice ? 1 : GROUPS) * WARPS * p.cluster);
        for (auto &ring : memory.x_rings)
            init_ring(ring, 1, WARPS);
        fence_shared_for_async();
        if (FP8 && blockIdx.x + blockIdx.y == 0)
            *p.loss.gradient8.scale = p.scale;
    }
    __syncwarp();
    cluster_sync();
    if (warp >= GROUPS * WARPS) {
        registers_shrink<24>();
        if (threadIdx.x % 32 == 0 && warp % WARPS < GROUPS)
            load_x(p, block, warp % WARPS);
        else if (threadIdx.x == THREADS - 32)
            load_weights<FP8>(p, block);
    } else {
        registers_grow<240>();
        consume<FP8>(p, block, warp);
    }
    // A block stays until its partner has stopped signalling it.
    __syncwarp();
    cluster_sync();
}

// The blocks take as many whole rows of tiles at once as the card has room for.
Problem lay_out(const LossArgs &args, int variant, int sms)
{
    const MatmulArgs &head = *args.head;
    Problem p = {.loss = args, .steps = divide_up(head.k, args.gradient ? 2 * PANEL_COLS : PANEL_COLS)};
    p.resident = p.steps <= WEIGHT_SLOTS;
    p.twice = !p.resident && variant == 0;
    p.lead = p.resident || p.twice ? p.steps : LEAD;
    p.across = divide_up(head.n, COLS);
    int down = min(max(sms / p.across, 1), divide_up(head.m, ROWS));
    p.cluster = p.resident || down % 2 ? 1 : 2;
    p.rows_at_once = down * ROWS;
    p.rounds = divide_up(head.m, p.rows_at_once);
    return p;
}

size_t sums_bytes(const Problem &p)
{
    return sizeof(float) * p.rounds * p.rows_at_once * p.across;
}

} // namespace

// Where the weights stream, the first variant reads them twice, so that the warpgroups can still take turns.
int hopper_head_loss_variants(const LossArgs *args, size_t workspace_bytes, int sms)
{
    Problem p = lay_out(*args, 0, sms);
    bool fits =
        p.across <= sms && sums_bytes(p) <= workspace_bytes && args->stride % 64 == 0 && args->head->k <= MAX_DEPTH;
    return fits && args->softcap > 0 && args->softcap <= MAX_SOFTCAP ? 2 - p.resident : 0;
}

cudaError_t hopper_head_loss(const LossArgs *args, int variant, void *workspace, int sms, cudaStream_t stream)
{
    const MatmulArgs &head = *args->head;
    bool fp8 = args->gradient;
    Problem p = lay_out(*args, variant, sms);
    p.x_scale = head.a8.scale;
    p.weight_scale = head.b8.scale;
    p.scale = fp8_scale(FP8_E5M2, args->gradient_scale);
    p.inverse_cap = 1 / args->softcap;
    p.exponent = args->softcap * LOG2_E;
    p.factor = args->gradient_scale / (fp8 ? p.scale.unit : 1);
    p.sums = static_cast<float2 *>(workspace);
    p.padding = args->stride - args->vocab;
    int64_t k = fp8 ? head.k / 2 : head.k;
    auto kernel = fp8 ? head_loss_kernel<true> : head_loss_kernel<false>;
    for (cudaError_t status : {encode_panel_map(&p.x, head.a, head.m, k, k, GROUP_ROWS),
                               encode_dealt_map(&p.weights, head.b, head.n, 2 * k, fp8 ? RUN<true> : RUN<false>),
                               cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES),
                               cudaMemsetAsync(p.sums, NOT_POSTED, sums_bytes(p), stream)})
        if (status != cudaSuccess)
            return status;

    // The blocks wait for each other, so they must all run at once.
    cudaLaunchAttribute attributes[] = {{.id = cudaLaunchAttributeClusterDimension},
                                        {.id = cudaLaunchAttributeCooperative}};
    attributes[0].val.clusterDim = {unsigned(p.cluster), 1, 1};
    attributes[1].val.cooperative = 1;
    cudaLaunchConfig_t config = {
        dim3(p.rows_at_once / ROWS, p.across), dim3(THREADS), SHARED_BYTES, stream, attributes, 2};
    return cudaLaunchKernelEx(&config, kernel, p);
}
