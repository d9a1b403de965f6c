// Softcap, cross-entropy and its gradient in one pass: a block holds a row of logits in registers, so each is read
// once and written once.
#include "backends/cuda/common/fp8.cuh"
#include "backends/cuda/common/vector.cuh"

constexpr float LOG2_E = 1.44269504F;

// The one-instruction tanh is good to 2^-11, eight times finer than a bf16 logit. Scores use the exact one.
template <bool FAST> static __device__ float squash(float x)
{
    if (!FAST)
        return tanhf(x);
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

struct Capped {
    float value, slope;
};

template <bool FAST> static __device__ Capped cap(float logit, float softcap, float inverse)
{
    float t = squash<FAST>(logit * inverse);
    return softcap > 0 ? Capped{softcap * t, 1 - t * t} : Capped{logit, 1};
}

static __device__ float fast_exp2(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

template <int VECTORS, bool GRADIENT, bool FP8>
static __global__ void __launch_bounds__(1024, 1) loss_kernel(LossArgs a, Fp8Scale scale)
{
    bf16 *row = static_cast<bf16 *>(a.logits) + int64_t{blockIdx.x} * a.stride;
    auto column_of = [](int vector) { return 8 * int(vector * blockDim.x + threadIdx.x); };
    int target = a.targets[blockIdx.x];
    float inverse = a.softcap > 0 ? 1 / a.softcap : 0, largest = -INFINITY;
    Vec x[VECTORS];
#pragma unroll
    for (int v = 0; v < VECTORS; v++)
        x[v] = widen(load_raw_if(column_of(v) < a.stride, row, column_of(v)));
    Capped wanted = cap<GRADIENT>(__bfloat162float(row[target]), a.softcap, inverse);
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        if (column_of(v) + 8 > a.vocab)
            FOR_8(i) x[v][i] = column_of(v) + i < a.vocab ? x[v][i] : -INFINITY;
        FOR_8(i) largest = fmaxf(largest, x[v][i]);
    }
    float peak = cap<GRADIENT>(block_max(largest), a.softcap, inverse).value, total = 0;

#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        Vec weights;
        FOR_8(i)
        {
            Capped z = cap<GRADIENT>(x[v][i], a.softcap, inverse);
            weights[i] = fast_exp2(GRADIENT ? z.value * LOG2_E - peak * LOG2_E : (z.value - peak) * LOG2_E);
            x[v][i] = z.slope;
        }
        if (column_of(v) + 8 > a.vocab)
            FOR_8(i) weights[i] = column_of(v) + i < a.vocab ? weights[i] : 0;
        FOR_8(i)
        {
            total += weights[i];
            x[v][i] *= weights[i];
        }
    }
    total = row_sum(total);
    // In this order, as a huge peak would swallow the logarithm and make equal logits score 0.
    float loss = logf(total) + (peak - wanted.value);
    if (threadIdx.x == 0)
        a.losses[blockIdx.x] = loss;
    if (!GRADIENT)
        return;
    uint8_t *bytes = static_cast<uint8_t *>(a.gradient) + int64_t{blockIdx.x} * a.stride;
    float factor = FP8 ? a.gradient_scale / scale.unit : a.gradient_scale;
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
        Vec g = factor / total * x[v];
        if (FP8 && column_of(v) < a.stride)
            *reinterpret_cast<uint2 *>(bytes + column_of(v)) = {pack_fp8<FP8_E5M2>(g[0], g[1], g[2], g[3]),
                                                                pack_fp8<FP8_E5M2>(g[4], g[5], g[6], g[7])};
        else if (column_of(v) < a.stride)
            store(row, column_of(v), g);
    }
    // The thread that stored the target's vector now corrects it.
    if (threadIdx.x != target / 8 % blockDim.x)
        return;
    float corrected = factor * expm1f(-loss) * wanted.slope;
    if (FP8)
        bytes[target] = pack_fp8<FP8_E5M2>(corrected, 0, 0, 0);
    else
        row[target] = __float2bfloat16(corrected);
    if (FP8 && blockIdx.x == 0)
        *a.gradient8.scale = scale;
}

template <int VECTORS> static void launch(Cuda *cuda, const LossArgs *args)
{
    auto kernel = args->gradient              ? loss_kernel<VECTORS, true, true>
                  : args->gradient_scale != 0 ? loss_kernel<VECTORS, true, false>
                                              : loss_kernel<VECTORS, false, false>;
    kernel<<<args->tokens, 32 * divide_up(args->stride, 32 * 8 * VECTORS), 0, cuda->stream>>>(
        *args, fp8_scale(FP8_E5M2, args->gradient_scale));
    CUDA_LAUNCHED(cuda);
}

void cuda_loss_pass(Cuda *cuda, const LossArgs *args)
{
    if (args->stride <= 1024 * 8 * 4) {
        launch<4>(cuda, args);
    } else {
        cuda->backend.slow_path = "a row of more than 32,768 logits spills from the registers";
        launch<16>(cuda, args);
    }
}
