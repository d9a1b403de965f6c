// Which of the kernels of matmul.cuh are built, and for what. The variants are its two tilings, and then strip.cu.
#include "backends/cuda/mma/matmul.h"

#include "backends/cuda/mma/matmul.cuh"
#include "backends/cuda/mma/strip.h"

namespace mma
{

// Two blocks of the first fit the 100 KB that an SM of sm_86, sm_89 or sm_120 has. On an H100 the second is 4 to 6%
// faster, and tiles of 256 rows, with one block to an SM, are slower than either.
using Small = Tiling<4, 64, 3>;
using Large = Tiling<4, 128, 3>;

constexpr int MAX_FP8_DEPTH = 4096; // a longer sum would lose its small terms, which cuBLASLt's kernels keep

template <class Epi, int ACROSS = 1> constexpr Kernel FP8_KERNEL = mma_kernel<Small, K_MAJOR, Epi, ACROSS>;

static Kernel find_fp8_kernel(const MatmulArgs &a)
{
    using Forward = Fp8Plain<FP8_E4M3, false>;
    // Code that was built for an earlier card has no FP8 instructions.
    cudaFuncAttributes built = {};
    if (CUDART_VERSION < 12040 || cudaFuncGetAttributes(&built, FP8_KERNEL<Forward>) != cudaSuccess ||
        built.ptxVersion < 89 || a.k > MAX_FP8_DEPTH)
        return nullptr;
    if (a.c8.format)
        return a.epilogue == EPILOGUE_RELU2 ? FP8_KERNEL<Fp8Relu2, 2> : FP8_KERNEL<Fp8Relu2Backward, 2>;
    if (a.epilogue == EPILOGUE_HEADS && a.heads.head_dim == 128)
        return FP8_KERNEL<Heads<128, Forward>, 2>;
    if (a.epilogue == EPILOGUE_HEADS)
        return a.heads.head_dim == 64 ? FP8_KERNEL<Heads<64, Forward>> : nullptr;
    if (a.a8.format == FP8_E4M3)
        return a.add ? FP8_KERNEL<Fp8Plain<FP8_E4M3, true>> : FP8_KERNEL<Forward>;
    return a.add ? FP8_KERNEL<Fp8Plain<FP8_E5M2, true>> : FP8_KERNEL<Fp8Plain<FP8_E5M2, false>>;
}

// Forward matmuls have b transposed, and input gradients do not; only those pairs are built.
template <class T> static Kernel find_kernel(const MatmulArgs &a)
{
    if (a.a8.format)
        return find_fp8_kernel(a);
    bool forward = a.b_transposed;
    if (a.epilogue == EPILOGUE_NONE && a.add)
        return forward ? mma_kernel<T, K_MAJOR, Residual, 1> : mma_kernel<T, MN_MAJOR, Residual, 1>;
    if (a.epilogue == EPILOGUE_NONE)
        return forward ? mma_kernel<T, K_MAJOR, Plain, 1> : mma_kernel<T, MN_MAJOR, Plain, 1>;
    if (a.epilogue == EPILOGUE_RELU2 && forward)
        return mma_kernel<T, K_MAJOR, Relu2, 1>;
    if (a.epilogue == EPILOGUE_RELU2_BACKWARD && !forward)
        return mma_kernel<T, MN_MAJOR, Relu2Backward, 1>;
    if (a.epilogue == EPILOGUE_HEADS && forward && a.heads.head_dim == 128)
        return mma_kernel<T, K_MAJOR, Heads<128>, 2>;
    if (a.epilogue == EPILOGUE_HEADS && forward && a.heads.head_dim == 64)
        return mma_kernel<T, K_MAJOR, Heads<64>, 1>;
    return nullptr;
}

template <class T> static bool fits_card()
{
    return T::BYTES + sizeof(EpilogueShared) <= size_t(card_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
}

} // namespace mma

int mma_matmul_variants(const MatmulArgs *a)
{
    using namespace mma;
    bool simple = a->batch == 1 && !a->a_transposed && !a->c_fp32 && a->scale == 1 && (!a->add || a->add_scale == 1);
    if (!simple || a->n % 8 || a->k % 8 || !find_kernel<Small>(*a))
        return 0;
    return a->a8.format || !fits_card<Large>() ? 1 : 2 + strips_can_run(*a);
}

cudaError_t mma_matmul(const MatmulArgs *a, int variant, cudaStream_t stream)
{
    using namespace mma;
    if (variant == 2)
        return launch_strips(*a, stream);
    return variant == 0 ? launch<Small>(find_kernel<Small>(*a), *a, stream)
                        : launch<Large>(find_kernel<Large>(*a), *a, stream);
}
