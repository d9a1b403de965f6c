// A weighted sum of tensors and its norm in one pass, and their gradients in one pass.
#include "backends/cuda/common/vector.cuh"

static __device__ float coefficient(const MixTerm &term)
{
    return term.weight ? term.scale * *term.weight : term.scale;
}

static __device__ int id_of(const MixArgs &a, int64_t row)
{
    return a.table && row < a.tokens ? a.ids[row] : 0;
}

// A thread's part of one row of each term.
template <int TERMS> struct Terms {
    uint4 raw[TERMS];
    float table_scale;

    __device__ void load(const MixArgs &a, bool active, int64_t row, int id)
    {
        table_scale = active && a.table ? a.row_scales[row] : 0;
        for (int i = 0; i < TERMS; i++)
            raw[i] =
                load_raw_if(active, a.terms[i].x, (a.terms[i].x == a.table ? id : row) * a.width + 8 * threadIdx.x);
    }
    __device__ float scale(const MixArgs &a, int i) const
    {
        return a.terms[i].x == a.table ? table_scale : 1;
    }
    __device__ Vec sum(const MixArgs &a, const float (&coefficients)[TERMS]) const
    {
        Vec total = {};
        for (int i = 0; i < TERMS; i++)
            total = total + coefficients[i] * scale(a, i) * widen(raw[i]);
        return total;
    }
};

// Two rows to a thread keep enough loads in flight when only one term comes from memory.
constexpr int ROWS = 2;

template <int TERMS> static __global__ void __launch_bounds__(512) forward_kernel(MixArgs a)
{
    int64_t first = (int64_t{blockIdx.x} * blockDim.y + threadIdx.y) * ROWS;
    int column = 8 * threadIdx.x, ids[ROWS];
    auto active = [&](int r) { return column < a.width && first + r < a.tokens; };
    float own[TERMS], squares[ROWS];
    Terms<TERMS> x[ROWS];
    Vec sums[ROWS];
    for (int r = 0; r < ROWS; r++)
        ids[r] = id_of(a, first + r);
    for (int i = 0; i < TERMS; i++)
        own[i] = coefficient(a.terms[i]);
    for (int r = 0; r < ROWS; r++)
        x[r].load(a, active(r), first + r, ids[r]);
    for (int r = 0; r < ROWS; r++) {
        sums[r] = x[r].sum(a, own);
        squares[r] = dot(sums[r], sums[r]);
        if (active(r) && a.sum)
            store(a.sum, (first + r) * a.width + column, sums[r]);
    }
    if (!a.normed)
        return;
    row_sums(squares);
    for (int r = 0; r < ROWS; r++)
        if (active(r))
            store(a.normed, (first + r) * a.width + column, inverse_rms(squares[r], a.width) * sums[r]);
}

// Each row of threads covers many rows, and leaves its share of the weights' gradients in partials[row, TERMS].
template <int TERMS>
static __global__ void __launch_bounds__(512, TERMS > 2 ? 1 : 2) backward_kernel(MixArgs a, float *partials)
{
    float own[TERMS], shared[TERMS] = {}, dweight[TERMS] = {};
    for (int i = 0; i < TERMS; i++)
        own[i] = coefficient(a.terms[i]);
    for (int i = 0; i < TERMS; i++)
        for (int j = 0; j < TERMS; j++)
            shared[i] += a.terms[j].x == a.terms[i].x ? own[j] : 0;

    for (int64_t first = int64_t{blockIdx.x} * blockDim.y; first < a.tokens; first += gridDim.x * blockDim.y) {
        int64_t row = first + threadIdx.y, at = row * a.width + 8 * threadIdx.x;
        bool active = 8 * threadIdx.x < a.width && row < a.tokens;
        Terms<TERMS> x;
        uint4 add[TERMS];
        uint4 raw_dsum = load_raw_if(active, a.dsum, at), raw_dnormed = load_raw_if(active, a.dnormed, at);
        x.load(a, active, row, id_of(a, row));
        for (int i = 0; i < TERMS; i++)
            add[i] = load_raw_if(active, a.terms[i].dx_add, at);
        Vec dsum = widen(raw_dsum);
        if (a.dnormed) {
            Vec sum = x.sum(a, own), dnormed = widen(raw_dnormed);
            float sums[2] = {dot(sum, sum), dot(sum, dnormed)};
            row_sums(sums);
            float rstd = inverse_rms(sums[0], a.width);
            dsum = dsum + rstd * (dnormed + -(sums[1] * rstd * rstd / a.width) * sum);
        }
        for (int i = 0; i < TERMS; i++) {
            dweight[i] += x.scale(a, i) * dot(dsum, widen(x.raw[i]));
            if (active && a.terms[i].dx)
                store(a.terms[i].dx, at, shared[i] * dsum + widen(add[i]));
        }
    }
    row_sums(dweight);
    for (int i = 0; i < TERMS; i++)
        if (threadIdx.x == 0)
            partials[(blockIdx.x * blockDim.y + threadIdx.y) * TERMS + i] = a.terms[i].scale * dweight[i];
}

void cuda_mix_forward(Backend *self, const MixArgs *args)
{
    static constexpr void (*kernels[])(MixArgs) = {forward_kernel<1>, forward_kernel<2>, forward_kernel<3>,
                                                   forward_kernel<4>};
    dim3 block = row_block(args->width);
    kernels[args->count - 1]<<<divide_up(args->tokens, block.y * ROWS), block, 0, cuda_of(self)->stream>>>(*args);
    CUDA_LAUNCHED(cuda_of(self));
}

void cuda_mix_backward(Backend *self, const MixArgs *args)
{
    static constexpr void (*kernels[])(MixArgs, float *) = {backward_kernel<1>, backward_kernel<2>, backward_kernel<3>,
                                                            backward_kernel<4>};
    Cuda *cuda = cuda_of(self);
    dim3 block = row_block(args->width);
    int resident = 1;
    CUDA_TRY(cuda,
             cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernels[args->count - 1], block.x * block.y, 0));
    int blocks = min(int64_t{cuda->sms} * resident, divide_up(args->tokens, block.y));
    float *partials = static_cast<float *>(cuda->workspace);
    kernels[args->count - 1]<<<blocks, block, 0, cuda->stream>>>(*args, partials);
    CUDA_LAUNCHED(cuda);
    for (int i = 0; i < args->count; i++)
        if (args->terms[i].dweight)
            cuda_add_partials(cuda, args->terms[i].dweight, partials + i, 1, blocks * block.y, args->count);
}
