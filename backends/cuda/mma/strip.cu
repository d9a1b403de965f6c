// c = epilogue(a b) in bf16, for so short a k that a strip of 128 columns of b fits in shared memory.
//
// A block keeps its strip to the end, which halves what tiles of 128 x 128 would fetch from L2. Each warp then works
// alone: it takes 32 rows of a from memory straight into registers, and stores their results from there. With no
// barrier, one warp's epilogue runs beside another's sums.
//
// The instruction multiplies b^T by a^T. As a sum may be taken in any order, 16 bytes of a row of a are then two of its
// operands as they stand. The strip is laid out to match, and so that a thread's results are two runs of 8 columns.
#include "backends/cuda/mma/strip.h"

#include "backends/cuda/hopper/matmul_epilogues.cuh"
#include "backends/cuda/mma/loop.cuh"

#include <algorithm>

namespace mma
{

constexpr int WARPS = 8, WARP_ROWS = 32, STRIP_COLS = 128;
constexpr int CHUNK = 32, CHUNK_BYTES = 2 * CHUNK * STRIP_COLS; // along k, and what that takes of the strip
constexpr int CHUNKS = 2, STEP_BYTES = 2 * CHUNK * CHUNKS;      // a step's, and what it takes of a row of a
constexpr int DEPTH_MULTIPLE = 2 * CHUNKS * CHUNK, OPERAND_BYTES = 32 * 16;

// A thread has 8 rows of 16 sums.
using Sums = float[8][4][4];

DEVICE float &sum_at(Sums &sums, int i, int c)
{
    return sums[c / 2][i / 2][c % 2 * 2 + i % 2];
}

// From the thread's first row, which is row 2 (lane % 4) of its warp's.
DEVICE int row_of(int i)
{
    return i / 2 * 8 + i % 2;
}

// A thread's runs lie GAP columns apart: in the two halves of a head, if there are heads.
template <int GAP> DEVICE int first_col()
{
    int own = threadIdx.x % 32 / 4 * 8;
    return blockIdx.x * STRIP_COLS + own / GAP * 2 * GAP + own % GAP;
}

// Where a thread finds its operand for sums[j] and half a chunk.
DEVICE uint32_t in_strip(int half, int j)
{
    return dynamic_shared_start() + (8 * half + j) * OPERAND_BYTES + threadIdx.x % 32 * 16;
}

template <int GAP> DEVICE void fill_strip(const MatmulArgs &p)
{
    static_assert(WARPS == 8);
    const uint16_t *b = static_cast<const uint16_t *>(p.b);
    int j = threadIdx.x / 32, col = first_col<GAP>() + j / 4 * GAP + j % 4 * 2;
#pragma unroll 4
    for (int chunk = 0; chunk < p.k / CHUNK; chunk++) {
        int k = chunk * CHUNK + threadIdx.x % 4 * 8;
        uint32_t words[8]; // a pair along k of one column, and then of the next
        if (p.b_transposed) {
            UNROLLED(c, 2)
            {
                uint4 x = *reinterpret_cast<const uint4 *>(b + (col + c) * p.k + k);
                words[c] = x.x, words[2 + c] = x.y, words[4 + c] = x.z, words[6 + c] = x.w;
            }
        } else {
            UNROLLED(i, 4)
            {
                const uint32_t *from = reinterpret_cast<const uint32_t *>(b + (k + 2 * i) * p.n + col);
                words[2 * i] = __byte_perm(from[0], from[p.n / 2], 0x5410);
                words[2 * i + 1] = __byte_perm(from[0], from[p.n / 2], 0x7632);
            }
        }
        UNROLLED(half, 2) store_chunk(in_strip(2 * chunk + half, j), words + 4 * half);
    }
}

// A thread's part of a warp's rows of a, for a step.
struct Rows {
    uint32_t words[CHUNKS][4][4];

    DEVICE void request(const char *from, int row_bytes)
    {
        UNROLLED(i, 4)
        UNROLLED(chunk, CHUNKS) fetch_chunk(words[chunk][i], from + 8 * i * row_bytes + 2 * CHUNK * chunk);
        __syncwarp(); // or the compiler puts the loads off
    }

    // Gives `from` once these words have come. A warp can only wait for all its loads, so the next must not start
    // sooner. The compiler must not know that `zero` is 0.
    DEVICE const char *once_here(const char *from, uint32_t zero) const
    {
        asm volatile("{.reg .b32 low, high; mov.b64 {low, high}, %0; lop3.b32 low, low, %1, %2, 0xf8;\n"
                     "mov.b64 %0, {low, high};}"
                     : "+l"(from)
                     : "r"(words[CHUNKS - 1][3][0]), "r"(zero));
        return from;
    }

    // `ahead` has the first operands at `strip`, and is left with those at `next`.
    DEVICE void add_to(Sums &sums, uint4 (&ahead)[2], uint32_t strip, uint32_t next) const
    {
        constexpr int COUNT = 16 * CHUNKS;
        UNROLLED(at, COUNT)
        {
            const uint32_t weights[] = {ahead[at % 2].x, ahead[at % 2].y, ahead[at % 2].z, ahead[at % 2].w};
            ahead[at % 2] = load_chunk((at + 2 < COUNT ? strip : next) + (at + 2) % COUNT * OPERAND_BYTES);
            UNROLLED(i, 4) multiply<BF16>(sums[at % 8][i], weights, words[at / 16][i] + at / 8 % 2 * 2);
        }
    }
};

template <class Epi> struct Pointwise : Epi {
    static constexpr int GAP = STRIP_COLS / 2;
    static DEVICE void change(const MatmulArgs &, const EpilogueShared &, Sums &, int, int)
    {
    }
};

template <int HEAD_DIM> struct Rotation : Heads<HEAD_DIM> {
    static constexpr int GAP = HEAD_DIM / 2;

    // Rope and QK norm. A strip's second head may be a value, which is turned by 0 and multiplied by 1.
    static DEVICE void change(const MatmulArgs &p, const EpilogueShared &shared, Sums &sums, int row, int col)
    {
        int head = col / HEAD_DIM, turned = p.heads.heads + p.heads.kv_heads;
        if (blockIdx.x * (STRIP_COLS / HEAD_DIM) >= turned)
            return;
        float rstd[8], gain = head < p.heads.heads ? shared.gains[head] : 1;
        UNROLLED(i, 8)
        {
            float squares = 0;
            UNROLLED(c, 16) squares += sum_at(sums, i, c) * sum_at(sums, i, c);
            for (int lanes = 4; lanes < GAP / 2; lanes *= 2)
                squares += __shfl_xor_sync(~0U, squares, lanes);
            bool normed = p.heads.rstd && head < turned;
            rstd[i] = normed ? gain * rsqrtf(squares / HEAD_DIM + RMS_EPSILON) : 1;
            if (normed && col % HEAD_DIM == 0)
                p.heads.rstd[int64_t{row + row_of(i)} * turned + head] = rstd[i];
        }
        float position = unsigned(row) % unsigned(p.heads.seq);
        UNROLLED(c, 8)
        {
            float turns = head < turned ? shared.turns[col % GAP + c] : 0;
            float first = FULL_TURN * fmaf(position, turns, -rintf(position * turns));
            UNROLLED(i, 8)
            {
                float radians = fmaf(row_of(i), FULL_TURN * turns, first);
                float cos = rstd[i] * __cosf(radians), sin = rstd[i] * __sinf(radians);
                float a = sum_at(sums, i, c), b = sum_at(sums, i, 8 + c);
                sum_at(sums, i, c) = a * cos + b * sin;
                sum_at(sums, i, 8 + c) = b * cos - a * sin;
            }
        }
    }
};

DEVICE const char *second_input(const MatmulArgs &p)
{
    return static_cast<const char *>(p.add ? p.add : p.activated);
}

template <class Epi> DEVICE void send_rows(const MatmulArgs &p, Factors factors, Sums &sums, int row, int col)
{
    const int row_bytes = 2 * int(p.n);
    const int64_t first = int64_t{row} * row_bytes + 2 * col;
    auto offset = [&](int run) { return row_of(run / 2) * row_bytes + run % 2 * 2 * Epi::GAP; };
    uint32_t pairs[16][4];
    uint4 others[16] = {};
    UNROLLED(run, 16)
    {
        UNROLLED(j, 4)
        pairs[run][j] =
            pack_bf16(sum_at(sums, run / 2, run % 2 * 8 + 2 * j), sum_at(sums, run / 2, run % 2 * 8 + 2 * j + 1));
        if (Epi::READS)
            others[run] = __ldcs(reinterpret_cast<const uint4 *>(second_input(p) + first + offset(run)));
    }
    UNROLLED(run, 16)
    {
        auto done = [&](int j, uint32_t other) { return Epi::combine(pairs[run][j], other, factors); };
        uint4 out = {done(0, others[run].x), done(1, others[run].y), done(2, others[run].z), done(3, others[run].w)};
        __stcs(reinterpret_cast<uint4 *>(static_cast<char *>(p.c) + first + offset(run)), out);
    }
}

// Fetches into L2 the second input at `row`, and a at `next_row`.
// The blocks of all strips go down the rows together, so a comes from memory once, and each calls for a share of it.
template <class Epi> DEVICE void foresee(const MatmulArgs &p, int row, int next_row)
{
    int lane = threadIdx.x % 32, row_bytes = 2 * int(p.k);
#pragma unroll 1
    for (int byte = 128 * blockIdx.x; byte < row_bytes; byte += 128 * gridDim.x)
        call_into_l2(static_cast<const char *>(p.a) + int64_t{next_row + lane} * row_bytes + byte);
    UNROLLED(half, Epi::READS ? 2 : 0)
    call_into_l2(second_input(p) + 2 * (int64_t{row + lane} * int(p.n) + blockIdx.x * STRIP_COLS + 64 * half));
}

template <class Epi>
static __global__ void __launch_bounds__(32 * WARPS, 1) strip_kernel(const __grid_constant__ MatmulArgs p)
{
    __shared__ EpilogueShared shared;
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    const int rows = int(p.m), row_bytes = 2 * int(p.k), stride = gridDim.y * WARPS * WARP_ROWS;
    Epi::start(p, shared);
    fill_strip<Epi::GAP>(p);
    __syncthreads();
    int row = (warp * gridDim.y + blockIdx.y) * WARP_ROWS;
    if (row >= rows)
        return;
    const char *from = static_cast<const char *>(p.a) + int64_t{row + lane / 4} * row_bytes + lane % 4 * 16;
    uint32_t strip = in_strip(0, 0);
    uint4 ahead[] = {load_chunk(strip), load_chunk(strip + OPERAND_BYTES)};
    Rows even, odd;
    even.request(from, row_bytes);
    for (; row < rows; row += stride) {
        Sums sums = {};
#pragma unroll 1
        for (int left = row_bytes - 2 * STEP_BYTES; left >= 0; left -= 2 * STEP_BYTES) {
            uint32_t middle = strip + CHUNKS * CHUNK_BYTES;
            odd.request(even.once_here(from, p.batch - 1) + STEP_BYTES, row_bytes);
            even.add_to(sums, ahead, strip, middle);
            strip = middle + CHUNKS * CHUNK_BYTES;
            if (left == 0) { // on to the warp's next rows; its last are asked for again, in vain
                from += ((row + stride < rows ? stride : 0) - 1) * row_bytes;
                strip = in_strip(0, 0);
                foresee<Epi>(p, min(row + stride, rows - WARP_ROWS), min(row + 2 * stride, rows - WARP_ROWS));
            }
            from = odd.once_here(from, p.batch - 1) + 2 * STEP_BYTES;
            even.request(from, row_bytes);
            odd.add_to(sums, ahead, middle, strip);
        }
        Epi::change(p, shared, sums, row + lane % 4 * 2, first_col<Epi::GAP>());
        send_rows<Epi>(p, shared.factors, sums, row + lane % 4 * 2, first_col<Epi::GAP>());
    }
}

using StripKernel = void (*)(MatmulArgs);

static StripKernel find_strip_kernel(const MatmulArgs &a)
{
    if (a.epilogue == EPILOGUE_HEADS)
        return a.heads.head_dim == 128 ? strip_kernel<Rotation<128>> : strip_kernel<Rotation<64>>;
    if (a.epilogue == EPILOGUE_RELU2)
        return strip_kernel<Pointwise<Relu2>>;
    if (a.epilogue == EPILOGUE_RELU2_BACKWARD)
        return strip_kernel<Pointwise<Relu2Backward>>;
    return a.add ? strip_kernel<Pointwise<Residual>> : strip_kernel<Pointwise<Plain>>;
}

bool strips_can_run(const MatmulArgs &a)
{
    size_t bytes = a.k / CHUNK * CHUNK_BYTES + sizeof(EpilogueShared);
    bool whole = a.m % WARP_ROWS == 0 && a.n % STRIP_COLS == 0 && a.k % DEPTH_MULTIPLE == 0 &&
                 (a.epilogue != EPILOGUE_HEADS || a.heads.seq % WARP_ROWS == 0);
    return !a.a8.format && whole && bytes <= size_t(card_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
}

cudaError_t launch_strips(const MatmulArgs &a, cudaStream_t stream)
{
    StripKernel kernel = find_strip_kernel(a);
    int bytes = int(a.k / CHUNK * CHUNK_BYTES), strips = int(a.n / STRIP_COLS);
    int64_t most = (a.m + WARPS * WARP_ROWS - 1) / (WARPS * WARP_ROWS);
    int down = int(std::clamp<int64_t>(card_attribute(cudaDevAttrMultiProcessorCount) / strips, 1, most));
    if (cudaError_t status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes))
        return status;
    kernel<<<dim3(strips, down), 32 * WARPS, bytes, stream>>>(a);
    return cudaGetLastError();
}

} // namespace mma
