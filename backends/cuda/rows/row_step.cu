// An optimiser step on the touched rows of a table: 18 bytes for each of their weights, or 34 with AdamW.
// A warp reads the flags of a few rows together, and then takes the touched ones in turn.
#include "backends/cuda/common/vector.cuh"

constexpr int WARP_ROWS = 8, THREADS = 128;

static __device__ void apply(const ParamState &s, const StepValues &v, int64_t at, const Vec &direction)
{
    Vec weight = (1 - v.lr * v.decay) * load_floats(s.master + at) + -v.lr * direction;
    store_floats(s.master + at, weight);
    store(s.working, at, weight);
    store_floats(s.gradient + at, {});
}

static __device__ void adam_row(const RowStepArgs &a, const StepValues &v, int64_t row, int lane)
{
    const ParamState &s = a.state;
    for (int64_t at = row * a.width + 8 * lane; at < (row + 1) * a.width; at += 256) {
        Vec g = v.gradient_scale * load_floats(s.gradient + at), direction;
        Vec moment1 = v.beta1 * load_floats(s.moment1 + at) + (1 - v.beta1) * g;
        Vec moment2 = v.beta2 * load_floats(s.moment2 + at) + (1 - v.beta2) * (g * g);
        FOR_8(i) direction[i] = moment1[i] / v.bias1 / (sqrtf(moment2[i] / v.bias2) + v.eps);
        apply(s, v, at, direction);
        store_floats(s.moment1 + at, moment1);
        store_floats(s.moment2 + at, moment2);
    }
}

// The second reading of the gradient comes from the cache.
static __device__ void rmsprop_row(const RowStepArgs &a, const StepValues &v, int64_t row, int lane)
{
    const ParamState &s = a.state;
    int64_t first = row * a.width + 8 * lane, end = (row + 1) * a.width;
    float variance = s.moment2[row], squares = 0;
#pragma unroll 4
    for (int64_t at = first; at < end; at += 256) {
        Vec g = v.gradient_scale * load_floats(s.gradient + at);
        squares += dot(g, g);
    }
    variance = v.beta2 * variance + (1 - v.beta2) * warp_sum(squares) / a.width;
    __syncwarp();
    if (lane == 0)
        s.moment2[row] = variance;
    float scale = v.gradient_scale / (sqrtf(variance / v.bias2) + v.eps);
    for (int64_t at = first; at < end; at += 256)
        apply(s, v, at, scale * load_floats(s.gradient + at));
}

template <bool ADAM> static __global__ void __launch_bounds__(THREADS) kernel(RowStepArgs a)
{
    int lane = threadIdx.x % 32;
    int64_t first = global_thread() / 32 * WARP_ROWS;
    bool touched = lane < WARP_ROWS && first + lane < a.rows && a.touched[first + lane] != 0;
    if (touched)
        a.touched[first + lane] = 0;
    const StepValues v = *a.values;
    for (unsigned left = __ballot_sync(~0U, touched); left; left &= left - 1) {
        if (ADAM)
            adam_row(a, v, first + __ffs(left) - 1, lane);
        else
            rmsprop_row(a, v, first + __ffs(left) - 1, lane);
    }
}

void cuda_row_step(Backend *self, const RowStepArgs *args)
{
    void (*chosen)(RowStepArgs) = args->state.moment1 ? kernel<true> : kernel<false>;
    chosen<<<divide_up(args->rows, THREADS / 32 * WARP_ROWS), THREADS, 0, cuda_of(self)->stream>>>(*args);
    CUDA_LAUNCHED(cuda_of(self));
}
