// What the kernels that compute a mix share.
#pragma once

#include "backends/cuda/common/vector.cuh"

__device__ inline float coefficient(const MixTerm &term)
{
    return term.weight ? term.scale * *term.weight : term.scale;
}

// What the sum's gradient is multiplied by for the dx of term i.
__device__ inline float coefficient_with_repeats(const MixTerm *terms, int i, int count)
{
    float total = coefficient(terms[i]);
    for (int j = 0; j < count; j++)
        total += terms[j].repeats == i + 1 ? coefficient(terms[j]) : 0;
    return total;
}

// Of values that are not negative. The whole warp must call it.
__device__ inline float warp_greatest(const float *values, int count)
{
    float most = 0;
#pragma unroll 16
    for (int i = threadIdx.x % 32; i < count; i += 32)
        most = fmaxf(most, values[i]);
    return warp_max(most);
}

// Adds each term's partials[count, parts], in a fixed order and times its scale, to its dweight.
void cuda_add_mix_weights(Cuda *cuda, const MixArgs *args, const float *partials, int parts);
