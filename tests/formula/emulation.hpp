// As much of CUDA as generated row kernels use, in C++ on the CPU. A block's threads are coroutines, each of which runs
// until it must wait for others, so that a missing barrier shows as a stale value. A misaligned access traps.
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <ucontext.h>

#define __device__
#define __forceinline__ inline
#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static
#define __cvta_generic_to_global(pointer) (pointer)
#define __cvta_global_to_generic(pointer) (pointer)
#define __fadd_rn(a, b) ((a) + (b))
#define __fsub_rn(a, b) ((a) - (b))
#define __fmul_rn(a, b) ((a) * (b))
#define fast_LARGER op_LARGER
#define fast_SMALLER op_SMALLER
#define __fdividef(a, b) ((a) / (b))
#define DEFINE_APPROXIMATION(name, instruction, exact) \
    inline float name(float a)                         \
    {                                                  \
        return exact;                                  \
    }

struct alignas(8) uint2 {
    uint32_t x, y;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
static struct {
    unsigned x, y, z;
} threadIdx, blockIdx, gridDim;

inline float __uint_as_float(uint32_t bits)
{
    return __builtin_bit_cast(float, bits);
}

inline uint32_t __float_as_uint(float value)
{
    return __builtin_bit_cast(uint32_t, value);
}

inline uint32_t round_pair(float low, float high)
{
    auto round = [](uint32_t bits) { return (bits + 0x7fff + (bits >> 16 & 1)) >> 16; };
    return round(__float_as_uint(low)) | round(__float_as_uint(high)) << 16;
}

enum { MAX_THREADS = 1024, STACK_BYTES = 128 << 10 };
static struct {
    void *place[5];
    bool started, finished;
} threads[MAX_THREADS];
static void *scheduler[5];
static unsigned thread_count;
static bool progressed;

// The compiler's own jumps make no system call, and sanitizers do not take them for a return up one stack.
__attribute__((noinline)) static void jump(void **place)
{
    __builtin_longjmp(place, 1);
}

// Every member leaves a value, and gets those of all.
static struct Meeting {
    unsigned arrived, round;
    float values[2][MAX_THREADS];

    const float *meet(unsigned members, float value)
    {
        unsigned mine = round;
        values[mine % 2][threadIdx.x % members] = value;
        progressed = true;
        if (++arrived == members)
            arrived = 0, round++;
        while (round == mine)
            if (!__builtin_setjmp(threads[threadIdx.x].place))
                jump(scheduler);
        return values[mine % 2];
    }

    bool any(unsigned members, bool value)
    {
        const float *all = meet(members, value);
        while (members && !all[members - 1])
            members--;
        return members;
    }
} block_meeting, warp_meetings[MAX_THREADS / 32];

#define __syncthreads() block_meeting.meet(thread_count, 0)
#define __syncthreads_or(value) block_meeting.any(thread_count, value)
#define __syncwarp() warp_meetings[threadIdx.x / 32].meet(32, 0)
#define __any_sync(mask, value) warp_meetings[threadIdx.x / 32].any(32, value)
#define __shfl_xor_sync(mask, value, step) warp_meetings[threadIdx.x / 32].meet(32, value)[threadIdx.x % 32 ^ (step)]

static void (*run_kernel)();

static void run_thread()
{
    run_kernel();
    threads[threadIdx.x].finished = progressed = true;
    jump(scheduler);
}

// False if the threads wait for each other for ever.
static bool run_block(char *stacks)
{
    static ucontext_t start;
    getcontext(&start);
    memset(threads, 0, thread_count * sizeof *threads);
    do {
        progressed = false;
        for (threadIdx.x = 0; threadIdx.x < thread_count; threadIdx.x++) {
            if (threads[threadIdx.x].finished || __builtin_setjmp(scheduler))
                continue;
            if (threads[threadIdx.x].started)
                jump(threads[threadIdx.x].place);
            threads[threadIdx.x].started = true;
            start.uc_stack = {stacks + threadIdx.x * STACK_BYTES, 0, STACK_BYTES};
            makecontext(&start, run_thread, 0);
            setcontext(&start);
        }
    } while (progressed);
    for (unsigned i = 0; i < thread_count; i++)
        if (!threads[i].finished)
            return false;
    return true;
}

template <class Params> static bool run_grid(void (*kernel)(Params), const unsigned *grid, unsigned block, void *params)
{
    static void (*function)(Params);
    static Params *arguments;
    function = kernel, arguments = (Params *)params;
    run_kernel = [] { function(*arguments); };
    gridDim = {grid[0], grid[1], grid[2]};
    thread_count = block;
    char *stacks = (char *)malloc((size_t)block * STACK_BYTES);
    bool ended = block % 32 == 0;
    for (blockIdx.z = 0; blockIdx.z < grid[2]; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < grid[1]; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < grid[0]; blockIdx.x++)
                ended = ended && run_block(stacks);
    free(stacks);
    return ended;
}

// It follows the kernel's source.
#define EMULATE_KERNEL                                                          \
    extern "C" bool emulate(const unsigned *grid, unsigned block, void *params) \
    {                                                                           \
        return run_grid(formula, grid, block, params);                          \
    }
