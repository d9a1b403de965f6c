// Muon either side of its matmuls. blockIdx.y is the matrix, and the blocks along x share its elements.
// Each half needs a norm of the whole matrix, and so is two kernels. A "line" is a row if rows >= cols, else a column.
#include "backends/cuda/common/vector.cuh"

#include <cassert>

constexpr int THREADS = 256;

static __host__ __device__ int lines_of(const MuonArgs &a)
{
    return a.rows > a.cols ? a.rows : a.cols;
}

static __device__ float *scratch_of(const MuonArgs &a)
{
    return a.scratch + int64_t{blockIdx.y} * 2 * lines_of(a);
}

static __device__ bf16 *x_of(const MuonArgs &a)
{
    return static_cast<bf16 *>(a.x) + int64_t{blockIdx.y} * a.padded_rows * a.cols;
}

#define FOR_OWN_VECTORS(at, count) for (int64_t at = 8 * global_thread(); at < (count); at += 8 * THREADS * gridDim.x)

// Leaves X in place of the gradient, and this block's share of |X|^2 in the scratch.
static __global__ void momentum_kernel(MuonArgs a)
{
    const ParamState state = a.states[blockIdx.y];
    float beta = a.values->beta1, share = (1 - beta) * a.values->gradient_scale, squares = 0;
    FOR_OWN_VECTORS(at, int64_t{a.rows} * a.cols)
    {
        Vec step = share * load_floats(state.gradient + at);
        Vec momentum = beta * load_floats(state.moment1 + at) + step, x = step + beta * momentum;
        store_floats(state.moment1 + at, momentum);
        store_floats(state.gradient + at, x);
        squares += dot(x, x);
    }
    squares = row_sum(squares);
    if (threadIdx.x == 0)
        scratch_of(a)[blockIdx.x] = squares;
}

static __global__ void normalise_kernel(MuonArgs a)
{
    float *gradient = a.states[blockIdx.y].gradient;
    float scale = 1 / (1.02F * sqrtf(row_sum(threadIdx.x < gridDim.x ? scratch_of(a)[threadIdx.x] : 0)) + 1e-6F);
    FOR_OWN_VECTORS(at, int64_t{a.padded_rows} * a.cols)
    {
        Vec x = {};
        if (at < int64_t{a.rows} * a.cols) {
            x = scale * load_floats(gradient + at);
            store_floats(gradient + at, {});
        }
        store(x_of(a), at, x);
    }
}

// Leaves the line's sum of squares in scratch[line], and 1/sqrt(V) in scratch[lines + line].
static __device__ void finish_line(const MuonArgs &a, int line, float squares)
{
    float *variance = a.states[blockIdx.y].moment2 + line, beta = a.values->beta2;
    *variance = beta * *variance + (1 - beta) * squares / min(a.rows, a.cols);
    scratch_of(a)[line] = squares;
    scratch_of(a)[lines_of(a) + line] = rsqrtf(fmaxf(*variance, 1e-10F));
}

static __global__ void row_variance_kernel(MuonArgs a)
{
    int row = global_thread() / 32;
    float squares = 0;
    for (int column = 8 * (threadIdx.x % 32); row < a.rows && column < a.cols; column += 8 * 32) {
        Vec x = load(x_of(a), int64_t{row} * a.cols + column);
        squares += dot(x, x);
    }
    squares = warp_sum(squares);
    if (row < a.rows && threadIdx.x % 32 == 0)
        finish_line(a, row, squares);
}

// A block takes 64 columns: 8 threads across, and 32 down.
static __global__ void column_variance_kernel(MuonArgs a)
{
    __shared__ float parts[THREADS / 8][64];
    int across = threadIdx.x % 8 * 8, column = 64 * blockIdx.x + across;
    Vec squares = {};
#pragma unroll 4
    for (int row = threadIdx.x / 8; row < a.rows; row += THREADS / 8) {
        Vec x = widen(load_raw_if(column < a.cols, x_of(a), int64_t{row} * a.cols + column));
        FOR_8(i) squares[i] += x[i] * x[i];
    }
    FOR_8(i) parts[threadIdx.x / 8][across + i] = squares[i];
    __syncthreads();
    int line = 64 * blockIdx.x + threadIdx.x;
    if (threadIdx.x >= 64 || line >= a.cols)
        return;
    float total = 0;
    for (int part = 0; part < THREADS / 8; part++)
        total += parts[part][threadIdx.x];
    finish_line(a, line, total);
}

static __global__ void update_kernel(MuonArgs a)
{
    const ParamState state = a.states[blockIdx.y];
    const float *squares = scratch_of(a), *scales = squares + lines_of(a);
    float norms[2] = {}; // |x|^2 and |Y|^2
    for (int line = threadIdx.x; line < lines_of(a); line += THREADS) {
        norms[0] += squares[line];
        norms[1] += squares[line] * scales[line] * scales[line];
    }
    row_sums(norms);
    float restore = sqrtf(norms[0]) / fmaxf(sqrtf(norms[1]), 1e-10F), decay = a.values->decay;
    float lr = a.values->lr * sqrtf(fmaxf(1, float(a.rows) / a.cols));
    FOR_OWN_VECTORS(at, int64_t{a.rows} * a.cols)
    {
        Vec x = load(x_of(a), at), w = load_floats(state.master + at);
        unsigned row = unsigned(at / 8) / unsigned(a.cols / 8), column = at - int64_t{row} * a.cols;
        FOR_8(i)
        {
            float y = x[i] * scales[a.rows >= a.cols ? row : column + i] * restore;
            w[i] -= lr * (y + (y * w[i] >= 0 ? decay * w[i] : 0));
        }
        store_floats(state.master + at, w);
        store(state.working, at, w);
    }
}

// At most one block for each thread of normalise_kernel, and for each place in the scratch.
static dim3 element_grid(const MuonArgs &a)
{
    assert(a.cols == a.padded_cols);
    int wanted = divide_up(int64_t{a.rows} * a.cols, 8 * THREADS * 4);
    return {unsigned(min(wanted, min(THREADS, lines_of(a)))), unsigned(a.count)};
}

void cuda_muon_begin(Backend *self, const MuonArgs *args)
{
    Cuda *cuda = cuda_of(self);
    momentum_kernel<<<element_grid(*args), THREADS, 0, cuda->stream>>>(*args);
    normalise_kernel<<<element_grid(*args), THREADS, 0, cuda->stream>>>(*args);
    CUDA_LAUNCHED(cuda);
}

void cuda_muon_end(Backend *self, const MuonArgs *args)
{
    Cuda *cuda = cuda_of(self);
    if (args->rows >= args->cols)
        row_variance_kernel<<<dim3(divide_up(args->rows, THREADS / 32), args->count), THREADS, 0, cuda->stream>>>(
            *args);
    else
        column_variance_kernel<<<dim3(divide_up(args->cols, 64), args->count), THREADS, 0, cuda->stream>>>(*args);
    update_kernel<<<element_grid(*args), THREADS, 0, cuda->stream>>>(*args);
    CUDA_LAUNCHED(cuda);
}
