// Thin wrappers for the sm_90a instructions that the Hopper kernels share: barriers, the copy engine (TMA) and
// warpgroup matmuls (wgmma). Shared memory is named by its 32-bit address, from shared_address().
//
// Every bf16 tile in shared memory is made of panels. A panel has rows of 64 values (128 bytes) and starts at a
// multiple of 1024 bytes; the 16-byte chunk c of row r is stored at chunk c ^ (r % 8).
#pragma once

#include <cuda.h> // for types alone: libcuda is never linked
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <stdint.h>

constexpr int WARPGROUP = 128; // threads
constexpr int PANEL_COLS = 64;
constexpr int PANEL_ROW_BYTES = 128;
constexpr int MAX_SHARED_BYTES = 227 * 1024;

#ifndef __CUDACC_RTC__
// A bf16 tensor of up to 5 dimensions, innermost first. Strides are in bytes, and start with the second dimension's.
inline cudaError_t encode_map(CUtensorMap *map, const void *tensor, int rank, const cuuint64_t *sizes,
                              const cuuint64_t *strides, const cuuint32_t *box,
                              CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_128B)
{
    static const auto encode = [] {
        void *function = nullptr;
        cudaDriverEntryPointQueryResult found;
#if CUDART_VERSION >= 12050
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault, &found);
#else
        cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault, &found);
#endif
        return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
    }();
    if (!encode)
        return cudaErrorSymbolNotFound;
    const cuuint32_t steps[] = {1, 1, 1, 1, 1};
    CUresult result = encode(map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, rank, const_cast<void *>(tensor), sizes, strides,
                             box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

// Describes a row-major bf16 matrix to the copy engine, which then moves it in panels of box_rows (at most 256) rows.
// stride is in elements and a multiple of 8. Loads past an edge give 0, and stores past it are dropped.
inline cudaError_t encode_panel_map(CUtensorMap *map, const void *matrix, int64_t rows, int64_t cols, int64_t stride,
                                    int box_rows)
{
    const cuuint64_t sizes[] = {(cuuint64_t)cols, (cuuint64_t)rows};
    const cuuint64_t row_bytes[] = {(cuuint64_t)stride * sizeof(__nv_bfloat16)};
    const cuuint32_t box[] = {PANEL_COLS, (cuuint32_t)box_rows};
    return encode_map(map, matrix, 2, sizes, row_bytes, box);
}
#endif

#define DEVICE __device__ __forceinline__

// ---- Threads and registers

DEVICE uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

// Tells the compiler that the whole warp holds this value, so that it can live in a uniform register.
DEVICE int warp_uniform(int value)
{
    return __shfl_sync(~0U, value, 0);
}

// True in one lane of a converged warp, and always the same one.
DEVICE bool elect_one()
{
    uint32_t elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
    return elected;
}

// A whole warpgroup changes its registers a thread, to a multiple of 8. The block's total stays as launched.
template <int COUNT> DEVICE void registers_grow()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT> DEVICE void registers_shrink()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// id is 1 to 15; `threads` counts those that sync and those that only arrive.
DEVICE void named_sync(int id, int threads)
{
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

DEVICE void named_arrive(int id, int threads)
{
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// ---- Barriers of 8 bytes in shared memory

// Follow the last of these with fence_shared_for_async() and __syncthreads().
DEVICE void barrier_init(uint32_t barrier, int arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void barrier_arrive(uint32_t barrier, int arrivals = 1)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// One arrival, after which the phase also waits for this many bytes from the copy engine.
DEVICE void barrier_expect(uint32_t barrier, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Waits for the end of the phase with this parity. On a new barrier, parity 1 passes at once.
DEVICE void barrier_wait(uint32_t barrier, int parity)
{
    asm volatile("{.reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again;}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// Each thread that wrote shared memory calls this before it signals a reader that is wgmma or the copy engine.
DEVICE void fence_shared_for_async()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// ---- The copy engine. One thread issues a copy; `map` is a __grid_constant__ parameter.

DEVICE void load_panel(uint32_t to, const CUtensorMap *map, int row, int col, uint32_t barrier)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
                 "l"(map), "r"(col), "r"(row), "r"(barrier)
                 : "memory");
}

DEVICE void store_panel(const CUtensorMap *map, int row, int col, uint32_t from)
{
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(map), "r"(col),
                 "r"(row), "r"(from)
                 : "memory");
}

// Plain runs of bytes: addresses and sizes are multiples of 16.
DEVICE void load_bytes(uint32_t to, const void *from, int bytes, uint32_t barrier)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
}

DEVICE void store_bytes(void *to, uint32_t from, int bytes)
{
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(from), "r"(bytes)
                 : "memory");
}

DEVICE void add_floats(float *to, uint32_t from, int bytes)
{
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(to), "r"(from),
                 "r"(bytes)
                 : "memory");
}

// Closes this thread's group of stores. The waits leave at most PENDING groups reading shared memory, or unfinished.
DEVICE void stores_commit()
{
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

template <int PENDING> DEVICE void stores_wait_read()
{
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

template <int PENDING> DEVICE void stores_wait()
{
    asm volatile("cp.async.bulk.wait_group %0;" ::"n"(PENDING) : "memory");
}

// ---- Fragments

DEVICE uint32_t panel_offset(int row, int chunk)
{
    return row * PANEL_ROW_BYTES + ((chunk ^ (row & 7)) << 4);
}

DEVICE uint32_t pack_bf16(float low, float high)
{
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE float2 unpack_bf16(uint32_t pair)
{
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
}

// Four 8 x 8 matrices. Lane l gives the address of row l % 8 of matrix l / 8, and its pairs[i] is row l / 4,
// columns 2 (l % 4) and the next, of matrix i.
DEVICE void store_matrices(uint32_t address, const uint32_t *pairs)
{
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(pairs[0]),
                 "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
}

DEVICE void load_matrices(uint32_t *pairs, uint32_t address)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
}

// As load_matrices, with each matrix transposed.
DEVICE void load_turned_matrices(uint32_t *pairs, uint32_t address)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
}

// ---- Warpgroup matmuls: d[64, N] = a[64, 16] b[16, N], plus d if `accumulate`, for N of 64, 128 or 256.
//
// A thread holds N / 2 values: d[4 c + 2 h + e] is row 16 warp + 8 h + lane / 4, column 8 c + 2 (lane % 4) + e.
// Packing d[8 k] to d[8 k + 7] in pairs gives the four registers of `a` for columns 16 k to 16 k + 15.

// Which index of an operand runs along its panels' rows.
enum Major {
    K_MAJOR,  // the next 16 of k are 32 bytes on, and in the next panel after four such steps
    MN_MAJOR, // the next 16 of k are 16 rows on; the next 64 of n are panel_bytes on
};

DEVICE uint64_t panel_descriptor(uint32_t address, uint32_t panel_bytes = 16)
{
    constexpr uint64_t SWIZZLE_128 = 1ULL << 62, EIGHT_ROWS = (8ULL * PANEL_ROW_BYTES >> 4) << 32;
    return SWIZZLE_128 | EIGHT_ROWS | ((panel_bytes >> 4 << 16) + ((address & 0x3ffff) >> 4));
}

DEVICE uint64_t descriptor_plus(uint64_t descriptor, uint32_t bytes)
{
    return (descriptor & 0xffffffff00000000ULL) | ((uint32_t)descriptor + (bytes >> 4));
}

// Comes before the first matmul of a run, and after any ordinary write to registers that a matmul will use.
DEVICE void wgmma_fence()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> DEVICE void wgmma_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of these registers across the wait or the fence beside it.
template <int COUNT> DEVICE void pin(float (&values)[COUNT])
{
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        asm volatile("" : "+f"(values[i])::"memory");
}

template <int COUNT> DEVICE void pin(uint32_t (&values)[COUNT])
{
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        asm volatile("" : "+r"(values[i])::"memory");
}

// clang-format off
#define WGMMA_TEN(t) "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9,"
#define WGMMA_30 WGMMA_TEN() WGMMA_TEN(1) WGMMA_TEN(2)
#define WGMMA_60 WGMMA_30 WGMMA_TEN(3) WGMMA_TEN(4) WGMMA_TEN(5)
#define WGMMA_90 WGMMA_60 WGMMA_TEN(6) WGMMA_TEN(7) WGMMA_TEN(8)
#define WGMMA_120 WGMMA_90 WGMMA_TEN(9) WGMMA_TEN(10) WGMMA_TEN(11)
#define WGMMA_D4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define WGMMA_D16(i) WGMMA_D4(i), WGMMA_D4((i) + 4), WGMMA_D4((i) + 8), WGMMA_D4((i) + 12)
#define WGMMA_D32(i) WGMMA_D16(i), WGMMA_D16((i) + 16)
#define WGMMA_D64(i) WGMMA_D32(i), WGMMA_D32((i) + 32)
#define WGMMA_D96(i) WGMMA_D64(i), WGMMA_D32((i) + 64)
#define WGMMA_D128(i) WGMMA_D64(i), WGMMA_D64((i) + 64)

// Defines wgmma() with `a` in shared memory and with `a` in registers. i0 to i6 number the operands after d.
#define WGMMA_DEFINE(N, D_NAMES, D_OPERANDS, i0, i1, i2, i3, i4, i5, i6)                                   \
    template <Major A, Major B> DEVICE void wgmma(float (&d)[N / 2], uint64_t a, uint64_t b, bool accumulate) \
    {                                                                                                      \
        asm volatile("{.reg .pred p; setp.ne.b32 p, %" #i2 ", 0;\n"                                        \
                     "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" D_NAMES "}, %" #i0       \
                     ", %" #i1 ", p, 1, 1, %" #i3 ", %" #i4 ";}"                                           \
                     : D_OPERANDS(0) : "l"(a), "l"(b), "r"((int)accumulate), "n"((int)A), "n"((int)B));    \
    }                                                                                                      \
    template <Major B> DEVICE void wgmma(float (&d)[N / 2], const uint32_t *a, uint64_t b, bool accumulate) \
    {                                                                                                      \
        asm volatile("{.reg .pred p; setp.ne.b32 p, %" #i5 ", 0;\n"                                        \
                     "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" D_NAMES "}, {%" #i0      \
                     ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4 ", p, 1, 1, %" #i6 ";}"                      \
                     : D_OPERANDS(0)                                                                       \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"((int)accumulate), "n"((int)B)); \
    }

WGMMA_DEFINE(64, WGMMA_30 "%30,%31", WGMMA_D32, 32, 33, 34, 35, 36, 37, 38)
WGMMA_DEFINE(128, WGMMA_60 "%60,%61,%62,%63", WGMMA_D64, 64, 65, 66, 67, 68, 69, 70)
WGMMA_DEFINE(192, WGMMA_90 "%90,%91,%92,%93,%94,%95", WGMMA_D96, 96, 97, 98, 99, 100, 101, 102)
WGMMA_DEFINE(256, WGMMA_120 "%120,%121,%122,%123,%124,%125,%126,%127", WGMMA_D128, 128, 129, 130, 131, 132, 133, 134)
// clang-format on
