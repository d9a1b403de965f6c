// Rows of tables, and the tables' gradients.
//
// Backward goes through the positions in order of id, so each run of one id is summed in registers and reaches its row
// once: no contention on frequent tokens, and the same bits every time. A block takes a span of that order, in a few
// chunks side by side. A run that began in an earlier span is left in `carries`, and a second kernel adds those up.
#include "backends/cuda/common/vector.cuh"

#include <cuda_fp16.h>

namespace
{

struct Lookups {
    LookupArgs each[MAX_LOOKUPS_AT_ONCE];
};

// Where a channel lies in a table.
struct Column {
    unsigned share, hash, within, group;
};

__device__ Column column_of(const LookupArgs &a, unsigned channel)
{
    unsigned share = a.width / (a.more_hashes + 1U), hash = channel / share;
    return {share, hash, channel - hash * share, channel * a.groups / a.width};
}

// An address in one instruction.
template <class T> __device__ T *row_at(T *first, unsigned row, unsigned row_bytes)
{
    return (T *)((const char *)first + uint64_t{row} * row_bytes);
}

__device__ Vec with_signs(Vec x, uint32_t negated)
{
    FOR_8(i) x[i] = negated >> i & 1 ? -x[i] : x[i];
    return x;
}

constexpr int FORWARD_THREADS = 160, FORWARD_RUN = 8; // each takes a run of neighbouring tokens

template <int COUNT, bool SIGNS>
__global__ void __launch_bounds__(512, 1) forward_kernel(const __grid_constant__ Lookups all)
{
    constexpr int BATCH = SIGNS || COUNT % 2 == 0 ? 2 : 4; // tokens whose loads are in flight together
    const LookupArgs &first = all.each[0];
    unsigned tokens = first.tokens, channel = 8 * threadIdx.x, y_bytes = first.stride * sizeof(bf16);
    unsigned begin = (blockIdx.x * blockDim.y + threadIdx.y) * FORWARD_RUN, end = min(begin + FORWARD_RUN, tokens);
    bf16 *y = static_cast<bf16 *>(first.y) + channel;
    Column at[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        at[i] = column_of(all.each[i], channel);
#pragma unroll 1
    for (unsigned top = begin; top < end; top += BATCH) {
        uint4 before[BATCH], rows[BATCH][COUNT];
        float gates[BATCH][COUNT];
#pragma unroll
        for (int t = 0; t < BATCH; t++) {
            unsigned token = min(top + t, end - 1);
            before[t] = load_raw_if(first.accumulate, row_at(y, token, y_bytes), 0);
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                const LookupArgs &a = all.each[i];
                unsigned id = __ldg(a.ids + (at[i].hash * tokens + token));
                rows[t][i] = __ldg(
                    row_at(static_cast<const uint4 *>(a.table) + at[i].within / 8, id, at[i].share * sizeof(bf16)));
                gates[t][i] = a.gates ? __ldg(a.gates + (token * a.groups + at[i].group)) : 1;
            }
        }
#pragma unroll
        for (int t = 0; t < BATCH; t++) {
            Vec sum = widen(before[t]);
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                Vec row = widen(rows[t][i]);
                if (SIGNS && all.each[i].signs)
                    row = with_signs(row, lookup_signs(all.each[i].signs[min(top + t, end - 1)], channel));
                sum = gates[t][i] * row + sum;
            }
            if (top + t < end)
                store(row_at(y, top + t, y_bytes), 0, sum);
        }
    }
}

// Backward, a thread has four channels in each half of a piece, so that a row of fp32 is reached in whole sectors.
// The second four are `gap` channels after the first.
__device__ uint4 load_halves(const bf16 *at, int gap)
{
    uint2 low = __ldg(reinterpret_cast<const uint2 *>(at)), high = __ldg(reinterpret_cast<const uint2 *>(at + gap));
    return {low.x, low.y, high.x, high.y};
}

__device__ uint2 load_halves(const uint8_t *at, int gap)
{
    return {__ldg(reinterpret_cast<const uint32_t *>(at)), __ldg(reinterpret_cast<const uint32_t *>(at + gap))};
}

__device__ Vec load_halves(const float *at, int gap)
{
    float4 low = *reinterpret_cast<const float4 *>(at), high = *reinterpret_cast<const float4 *>(at + gap);
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

// Hopper's vector atomics serve only because nothing waits for them.
__device__ void put_halves(float *at, int gap, Vec x, bool adds, bool hopper)
{
    float4 *low = reinterpret_cast<float4 *>(at), *high = reinterpret_cast<float4 *>(at + gap);
#if __CUDA_ARCH__ >= 900
    if (adds && hopper) {
        atomicAdd(low, {x[0], x[1], x[2], x[3]});
        atomicAdd(high, {x[4], x[5], x[6], x[7]});
        return;
    }
#endif
    if (adds)
        x = x + load_halves(at, gap);
    *low = {x[0], x[1], x[2], x[3]};
    *high = {x[4], x[5], x[6], x[7]};
}

using ::widen;

// Eight values in E5M2, without their unit. Each is the upper byte of a half.
__device__ Vec widen(uint2 bytes)
{
    Vec x;
    FOR_8(i)
    {
        uint32_t halves = __byte_perm(i < 4 ? bytes.x : bytes.y, 0, i % 4 < 2 ? 0x1404 : 0x3424);
        __half2 pair = reinterpret_cast<__half2 &>(halves);
        x[i] = i % 2 ? __high2float(pair) : __low2float(pair);
    }
    return x;
}

constexpr int SPAN = 256, MAX_CHUNKS = 8, MAX_CHUNK_THREADS = 200; // of a block
constexpr int NO_PLACE = INT32_MAX;

struct Carries {
    int spans, chunks;
    float *sums;     // [lookups, spans, chunks, width]
    int32_t *places; // [lookups, MAX_LOOKUP_HASHES, spans]; NO_PLACE where the span starts a new run
};

struct alignas(16) Entry {
    int token, id, place, signs;
};

__device__ Entry entry_at(const LookupArgs &a, int hash, int position)
{
    int64_t first = hash * a.tokens;
    int within = max(0, min(position, int(a.tokens) - 1)), token = a.order[first + within], id = a.ids[first + token];
    int place = a.places ? a.places[first + token] : id;
    return {token, id, position == within ? place : NO_PLACE, a.signs ? a.signs[token] : 0};
}

// The grid is [lookups, spans]. USUAL is the largest piece and no signs.
template <class Dy, bool GATED, bool USUAL>
__global__ void __launch_bounds__(512, 1)
    backward_kernel(const __grid_constant__ Lookups all, Carries carries, bool hopper)
{
    constexpr int BATCH = GATED ? 4 : 8; // positions whose loads are in flight together
    extern __shared__ Entry entries[];   // [hashes, 1 + SPAN], from the position before the span
    const LookupArgs &a = all.each[blockIdx.x];
    for (int i = threadIdx.x; i < (a.more_hashes + 1) * (1 + SPAN); i += blockDim.x)
        entries[i] = entry_at(a, i / (1 + SPAN), blockIdx.y * SPAN + i % (1 + SPAN) - 1);
    __syncthreads();

    unsigned piece = USUAL ? MAX_LOOKUP_PIECE : lookup_piece(&a), lanes = piece / 8, gap = piece / 2;
    unsigned across = a.width / 8, thread = threadIdx.x % across, channel = thread / lanes * piece + thread % lanes * 4;
    int chunk = min(threadIdx.x / across, carries.chunks - 1), length = SPAN / carries.chunks;
    bool active = threadIdx.x < carries.chunks * across;
    Column at = column_of(a, channel);
    const Entry *own = entries + at.hash * (1 + SPAN) + 1 + chunk * length;
    const Dy *dy = static_cast<const Dy *>(a.dy) + channel;
    const bf16 *table = static_cast<const bf16 *>(a.table) + at.within;
    float unit = sizeof(Dy) == 1 ? a.dy8.scale->unit : 1;
    float *carry = carries.sums + channel +
                   ((int64_t{blockIdx.x} * carries.spans + blockIdx.y) * carries.chunks + chunk) * a.width;

    int place = own[0].place;
    bool carried = place == own[-1].place;
    if (threadIdx.x < across && at.within == 0)
        carries.places[(blockIdx.x * MAX_LOOKUP_HASHES + at.hash) * carries.spans + blockIdx.y] =
            carried ? place : NO_PLACE;
    Vec sum = {};
    auto end_run = [&] {
        float *row = row_at(a.dtable + at.within, lookup_row(place), at.share * sizeof(float));
        put_halves(carried ? carry : row, gap, sum, !carried && !(a.replaces && place < 0), hopper);
    };
#pragma unroll 1
    for (const Entry *batch = own; batch < own + length; batch += BATCH) {
        decltype(load_halves(dy, gap)) raw[BATCH];
        uint4 rows[BATCH];
        float gates[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            raw[i] = load_halves(row_at(dy, batch[i].token, a.stride * sizeof(Dy)), gap);
            if (GATED)
                rows[i] = load_halves(row_at(table, batch[i].id, at.share * sizeof(bf16)), gap);
            gates[i] = GATED ? __ldg(a.gates + (batch[i].token * a.groups + at.group)) : 1;
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            if (active && batch[i].place != place) {
                end_run();
                place = batch[i].place;
                carried = false;
                sum = {};
            }
            Vec values = widen(raw[i]);
            auto signs_from = [&](int first) { return lookup_signs(batch[i].signs, first & ~7) >> (first & 4) & 15; };
            if (!USUAL && a.signs)
                values = with_signs(values, signs_from(channel) | signs_from(channel + gap) << 4);
            sum = sum + unit * gates[i] * values;
            float dgate = GATED ? warp_sum(dot(values, widen(rows[i])), lanes) : 0;
            if (GATED && active && thread % lanes == 0)
                a.dgates[batch[i].token * (across / lanes) + thread / lanes] = unit * dgate;
        }
    }

    // A run that spans several chunks is ended by the first of them.
    bool ends = active && place != NO_PLACE, follows = carried && chunk;
    if (ends && follows)
        end_run();
    __syncthreads();
    if (!ends || follows)
        return;
    for (int later = 1; chunk + later < carries.chunks && own[later * length].place == place; later++)
        sum = sum + load_halves(carry + later * a.width, gap);
    end_run();
}

constexpr int CARRY_WARPS = 4;

// The first span that carries a place adds up all that do. A block takes 256 columns of a hash, and its warps take
// turns. The grid is [spans, such parts of a row, lookups].
__global__ void __launch_bounds__(32 * CARRY_WARPS) carries_kernel(const __grid_constant__ Lookups all, Carries carries)
{
    __shared__ Vec parts[CARRY_WARPS][32];
    const LookupArgs &a = all.each[blockIdx.z];
    int hashes = a.more_hashes + 1, share = a.width / hashes, hash = blockIdx.y % hashes;
    int first = blockIdx.x, within = 256 * (blockIdx.y / hashes);
    const int32_t *places = carries.places + (blockIdx.z * MAX_LOOKUP_HASHES + hash) * carries.spans;
    if (first == 0 || within >= share)
        return;
    int place = places[first], end = first, more;
    if (place == places[first - 1] || place == NO_PLACE)
        return;
    do {
        more = __syncthreads_count(end + block_thread() < carries.spans && places[end + block_thread()] == place);
        end += more;
    } while (more == block_threads());
    within += 8 * threadIdx.x;
    int64_t stride = carries.chunks * a.width;
    const float *sums = carries.sums + blockIdx.z * carries.spans * stride + hash * share + within;
    float *row = a.dtable + int64_t{lookup_row(place)} * share + within;
    Vec sum = threadIdx.y == 0 && within < share ? load_floats(row) : Vec{};
#pragma unroll 8
    for (int span = first + threadIdx.y; span < (within < share ? end : 0); span += CARRY_WARPS)
        sum = sum + load_floats(sums + span * stride);
    parts[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y > 0 || within >= share)
        return;
    for (int warp = 1; warp < CARRY_WARPS; warp++)
        sum = sum + parts[warp][threadIdx.x];
    store_floats(row, sum);
}

using BackwardKernel = void (*)(Lookups, Carries, bool);

template <class Dy> BackwardKernel backward_kernel_for(bool gated, bool usual)
{
    if (gated)
        return usual ? backward_kernel<Dy, true, true> : backward_kernel<Dy, true, false>;
    return usual ? backward_kernel<Dy, false, true> : backward_kernel<Dy, false, false>;
}

void launch_backward(Cuda *cuda, const Lookups &all, int count, Carries carries)
{
    const LookupArgs &first = all.each[0];
    int hashes = 1, parts = 1, threads = 32 * divide_up(carries.chunks * first.width / 8, 32);
    bool usual = true;
    for (const LookupArgs *a = all.each; a < all.each + count; a++) {
        usual &= !a->signs && lookup_piece(a) == MAX_LOOKUP_PIECE;
        hashes = max(hashes, a->more_hashes + 1);
        parts = max(parts, (a->more_hashes + 1) * int(divide_up(a->width / (a->more_hashes + 1), 256)));
    }
    BackwardKernel sum_runs =
        (first.dy8.format ? backward_kernel_for<uint8_t> : backward_kernel_for<bf16>)(first.gates, usual);
    sum_runs<<<dim3(count, carries.spans), threads, hashes *(1 + SPAN) * sizeof(Entry), cuda->stream>>>(all, carries,
                                                                                                        cuda->hopper);
    carries_kernel<<<dim3(carries.spans, parts, count), dim3(32, CARRY_WARPS), 0, cuda->stream>>>(all, carries);
    CUDA_LAUNCHED(cuda);
}

bool has_table(const Lookups &all, int count, const float *dtable)
{
    for (int i = 0; i < count; i++)
        if (all.each[i].dtable == dtable)
            return true;
    return false;
}

} // namespace

void cuda_lookup_forward(Backend *self, const LookupArgs *args)
{
    Lookups all = {};
    int count = 0;
    bool signs = false;
    for (const LookupArgs *a = args; a; a = a->next) {
        all.each[count++] = *a;
        signs |= a->signs != nullptr;
    }
    static constexpr void (*kernels[MAX_LOOKUPS_AT_ONCE][2])(Lookups) = {
        {forward_kernel<1, false>, forward_kernel<1, true>},
        {forward_kernel<2, false>, forward_kernel<2, true>},
        {forward_kernel<3, false>, forward_kernel<3, true>},
        {forward_kernel<4, false>, forward_kernel<4, true>}};
    dim3 block(args->width / 8, max(1, FORWARD_THREADS / (args->width / 8)));
    kernels[count - 1][signs]<<<divide_up(args->tokens, block.y * FORWARD_RUN), block, 0, cuda_of(self)->stream>>>(all);
    CUDA_LAUNCHED(cuda_of(self));
}

// One launch takes as many as the workspace has carries for, each with a table of its own.
void cuda_lookup_backward(Backend *self, const LookupArgs *args)
{
    Cuda *cuda = cuda_of(self);
    int spans = divide_up(args->tokens, SPAN), chunks = MAX_CHUNKS;
    while (chunks > 1 && chunks * args->width / 8 > MAX_CHUNK_THREADS)
        chunks /= 2;
    int64_t floats = int64_t{spans} * chunks * args->width;
    int room = min(WORKSPACE_BYTES / (4 * (floats + spans * MAX_LOOKUP_HASHES)), int64_t{MAX_LOOKUPS_AT_ONCE});
    float *sums = static_cast<float *>(cuda->workspace);
    if (!room)
        cuda_fail(cuda, "a micro-batch of %lld tokens is too large; lower DEVICE_BATCH_SIZE", (long long)args->tokens);
    while (room && args) {
        Lookups all = {};
        int count = 0;
        for (; args && count < room && !has_table(all, count, args->dtable); args = args->next)
            all.each[count++] = *args;
        launch_backward(cuda, all, count, {spans, chunks, sums, reinterpret_cast<int32_t *>(sums + count * floats)});
    }
}
