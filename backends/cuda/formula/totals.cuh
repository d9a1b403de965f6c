// The second stage of a formula's sums over rows, in a fixed order. The grid is [elements, sums, batch].
#include "backends/cuda/formula/values.cuh"

extern "C" __global__ void __launch_bounds__(TOTALS_THREADS) formula(const __grid_constant__ TotalsParams p)
{
    __shared__ float sums[TOTALS_THREADS];
    const Total total = p.totals[blockIdx.y];
    if ((int)blockIdx.x * total.across >= total.cols)
        return;
    const float *partials = p.formula.partials + (blockIdx.z * p.block_floats + total.offset) * p.blocks;
    const unsigned col = blockIdx.x * total.across + threadIdx.x % total.across, each = total.entries / total.cols;
    const unsigned count = col < total.cols ? p.blocks * total.parts * each : 0;
    float sum = 0;
#pragma unroll 8
    for (unsigned i = threadIdx.x / total.across; i < count; i += TOTALS_THREADS / total.across)
        sum += partials[total.tiled ? i * total.cols + col : i / each * total.entries + col * each + i % each];
    sums[threadIdx.x] = sum;
    for (int step = TOTALS_THREADS / 2; step >= total.across; step /= 2) {
        __syncthreads();
        if (threadIdx.x < step)
            sums[threadIdx.x] += sums[threadIdx.x + step];
    }
    void *const *arrays =
        p.formula.batch_arrays ? p.formula.batch_arrays + blockIdx.z * p.slot_count : p.formula.arrays;
    if (threadIdx.x < total.across && col < total.cols)
        ((float *)arrays[total.slot])[col] += sums[threadIdx.x];
}
