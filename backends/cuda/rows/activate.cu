// y = activation(x) * factor, and its gradients, each in one pass: GELU and SwiGLU between the MLP's matmuls.
#include "backends/cuda/common/vector.cuh"

#include "backends/activation.h"

template <ActivationKind KIND, bool BACKWARD> static __global__ void kernel(ActivateArgs a)
{
    int64_t token = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
    int column = 8 * (blockIdx.y * blockDim.x + threadIdx.x);
    if (token >= a.tokens || column >= a.width)
        return;
    int64_t strided = token * a.stride + column, dense = token * a.width + column;
    uint4 raw_factor = load_raw_if(true, a.factor, strided);
    uint4 raw_dy = load_raw_if(BACKWARD, a.dy, dense), add = load_raw_if(BACKWARD, a.dx_add, strided);
    Vec x = load(a.x, strided), value, slope;
    FOR_8(i)
    {
        Activated y = activate(KIND, x[i]);
        value[i] = y.value;
        slope[i] = y.slope;
    }
    if (!BACKWARD) {
        store(a.y, dense, a.factor ? value * widen(raw_factor) : value);
        return;
    }
    Vec dy = widen(raw_dy);
    store(a.dx, strided, dy * (a.factor ? slope * widen(raw_factor) : slope) + widen(add));
    if (a.dfactor)
        store(a.dfactor, strided, dy * value);
}

template <bool BACKWARD> static void launch(Cuda *cuda, const ActivateArgs *args)
{
    static constexpr void (*kernels[])(ActivateArgs) = {
        kernel<ACTIVATION_RELU2, BACKWARD>,   kernel<ACTIVATION_GELU, BACKWARD>,    kernel<ACTIVATION_SILU, BACKWARD>,
        kernel<ACTIVATION_RELU, BACKWARD>,    kernel<ACTIVATION_SIGMOID, BACKWARD>, kernel<ACTIVATION_TANH, BACKWARD>,
        kernel<ACTIVATION_IDENTITY, BACKWARD>};
    static_assert(sizeof kernels / sizeof *kernels == ACTIVATION_COUNT);
    dim3 block(32, 8), grid(divide_up(args->tokens, block.y), divide_up(args->width, 8 * block.x));
    kernels[args->activation]<<<grid, block, 0, cuda->stream>>>(*args);
    CUDA_LAUNCHED(cuda);
}

void cuda_activate_forward(Backend *self, const ActivateArgs *args)
{
    launch<false>(cuda_of(self), args);
}

void cuda_activate_backward(Backend *self, const ActivateArgs *args)
{
    launch<true>(cuda_of(self), args);
}
