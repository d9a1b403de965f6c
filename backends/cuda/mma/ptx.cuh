// The instructions of sm_80 that the mma kernels use. Panels and fragments are laid out as on Hopper, whose plain
// helpers serve here too.
#pragma once

#include "backends/cuda/hopper/ptx.cuh"

namespace mma
{

// In the order of Fp8Format.
enum Operands { BF16, E4M3_BY_E4M3, E5M2_BY_E4M3 };

DEVICE uint32_t dynamic_shared_start()
{
    extern __shared__ __align__(128) uint8_t stages[];
    return shared_address(stages);
}

// If `wanted`, starts to copy 16 bytes, or to write as many zeros if they are not `inside` their matrix.
DEVICE void copy_chunk(uint32_t to, const char *from, bool inside, bool wanted)
{
    asm volatile("{.reg .pred outside, wanted; setp.eq.b32 outside, %2, 0; setp.ne.b32 wanted, %3, 0;\n"
                 "@wanted cp.async.cg.shared.global.L2::128B [%0], [%1], 16, outside;}" ::"r"(to),
                 "l"(from), "r"((int)inside), "r"((int)wanted)
                 : "memory");
}

// Closes this thread's group of copies. The wait leaves at most PENDING groups unfinished.
DEVICE void copies_commit()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int PENDING> DEVICE void copies_wait()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

DEVICE void call_into_l2(const char *at)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

DEVICE void store_word(uint32_t to, uint32_t word)
{
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(word) : "memory");
}

DEVICE uint4 load_chunk(uint32_t from)
{
    uint4 x;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                 : "r"(from)
                 : "memory");
    return x;
}

DEVICE void store_chunk(uint32_t to, const uint32_t *words)
{
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                 "r"(words[3])
                 : "memory");
}

// From global memory.
DEVICE void fetch_chunk(uint32_t (&words)[4], const char *from)
{
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(from)
                 : "memory");
}

// d[16, 8] += a[16, 32 bytes] b[32 bytes, 8]. d[2 h + e] is row 8 h + lane / 4, column 2 (lane % 4) + e.
template <Operands TYPES> DEVICE void multiply(float (&d)[4], const uint32_t *a, const uint32_t *b)
{
#define MMA(kind)                                                                                                \
    asm volatile("mma.sync.aligned." kind ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (TYPES == BF16)
        MMA("m16n8k16.row.col.f32.bf16.bf16");
    else if constexpr (TYPES == E4M3_BY_E4M3)
        MMA("m16n8k32.row.col.f32.e4m3.e4m3");
    else
        MMA("m16n8k32.row.col.f32.e5m2.e4m3");
#undef MMA
}

} // namespace mma
