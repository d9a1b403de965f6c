// Every element of a built-in task's outputs against float64. A right answer is compared as soon as it is known, and is
// kept nowhere. Each thread leaves one ErrorTally for each output. No thread needs another, and any grid of whole warps
// will do.
#include "kernel_search/task/device/tally.h"

enum { THREAD_SIDE = 8, ROW_LANES = PATCH_ROWS / THREAD_SIDE, COL_LANES = PATCH_COLS / THREAD_SIDE };
enum { KEYS_AT_ONCE = 16, MAX_HEAD_DIM = 128 };

static __device__ int64_t at_most(int64_t value, int64_t limit)
{
    return value < limit ? value : limit;
}

// The sums of 8 rows and 8 columns. Those past an edge repeat the last.
template <typename Stored> static __device__ void sum_patch(double *out, const MatmulCheck &p, int64_t row, int64_t col)
{
    const Stored *a[THREAD_SIDE], *b[THREAD_SIDE];
    double sums[THREAD_SIDE * THREAD_SIDE] = {};
#pragma unroll
    for (int i = 0; i < THREAD_SIDE; i++) {
        a[i] = (const Stored *)p.a + at_most(row + i * ROW_LANES, p.m - 1) * p.a_row_step;
        b[i] = (const Stored *)p.b + at_most(col + i * COL_LANES, p.n - 1) * p.b_col_step;
    }
#pragma unroll 1
    for (int64_t k = 0; k < p.k; k++) {
        double x[THREAD_SIDE], y[THREAD_SIDE];
#pragma unroll
        for (int i = 0; i < THREAD_SIDE; i++) {
            x[i] = sizeof(Stored) == 1 ? fp8_value(*a[i], p.a_type) : half_value(*a[i], p.a_type);
            y[i] = sizeof(Stored) == 1 ? fp8_value(*b[i], p.b_type) : half_value(*b[i], p.b_type);
            a[i] += p.a_k_step;
            b[i] += p.b_k_step;
        }
#pragma unroll
        for (int i = 0; i < THREAD_SIDE * THREAD_SIDE; i++)
            sums[i] += x[i / THREAD_SIDE] * y[i % THREAD_SIDE];
    }
#pragma unroll
    for (int i = 0; i < THREAD_SIDE * THREAD_SIDE; i++)
        out[i] = sums[i] * p.unit;
}

// Of all the values that round to this FP8 one, the nearest to `want`. The rounding is too coarse to count as error: it
// would hide every other.
static __device__ double unrounded(uint32_t stored, int type, double want)
{
    uint32_t bits = stored & 0x7fU;
    double sign = stored & 0x80U ? -1 : 1, size = fp8_value(bits, type);
    double low = (size + (bits ? fp8_value(bits - 1, type) : -fp8_value(1, type))) / 2;
    double high = bits < fp8_largest(type) ? (size + fp8_value(bits + 1, type)) / 2 : 1e300;
    return sign * fmin(fmax(sign * want, low), high);
}

static __device__ void check_element(ErrorTally *tally, const MatmulCheck &p, int64_t place, double sum)
{
    double other = p.other ? p.other_unit * stored_value(p.other, place, p.other_type) : 0;
    double want = sum + other, slope = 1; // of want, against the sum
    if (p.ending == ENDING_RELU2) {
        sum -= p.threshold;
        want = sum > 0 ? sum * sum : 0;
        slope = 2 * fabs(sum) + p.sum_error;
    } else if (p.ending == ENDING_RELU2_BACKWARD) {
        slope = 2 * sqrt(other);
        want = slope * sum;
    }
    double rounded = fabs(want) + (p.ending == ENDING_ADD ? fabs(sum) : 0);
    if (is_fp8(p.c_type)) {
        double got = p.c_unit * unrounded(((const uint8_t *)p.c)[place], p.c_type, want / p.c_unit);
        tally_add(tally, place, got, want, p.usual > 0 ? p.usual : slope * p.sum_rms,
                  p.rounding * rounded + slope * p.sum_error);
    } else {
        tally_add(tally, place, stored_value(p.c, place, p.c_type), want, p.usual,
                  p.rounding * rounded + fmax(slope, 1.0) * p.sum_error);
    }
}

// `count` is a warp's threads for each patch.
extern "C" __global__ void harness_check_matmul(ErrorTally *tallies, int64_t count, const MatmulCheck *check)
{
    const MatmulCheck p = *check;
    const int64_t across = (p.n + PATCH_COLS - 1) / PATCH_COLS;
    ErrorTally tally = {};
    EACH(i, count)
    {
        int64_t patch = i / WARP_THREADS, lane = i % WARP_THREADS;
        int64_t row = patch / across * PATCH_ROWS + lane / COL_LANES,
                col = patch % across * PATCH_COLS + lane % COL_LANES;
        double sums[THREAD_SIDE * THREAD_SIDE];
        if (is_fp8(p.a_type))
            sum_patch<uint8_t>(sums, p, row, col);
        else
            sum_patch<uint16_t>(sums, p, row, col);
#pragma unroll 1
        for (int j = 0; j < THREAD_SIDE * THREAD_SIDE; j++) {
            int64_t r = row + j / THREAD_SIDE * ROW_LANES, c = col + j % THREAD_SIDE * COL_LANES;
            if (r < p.m && c < p.n)
                check_element(&tally, p, r * p.c_row_step + c * p.c_col_step, sums[j]);
        }
    }
    tallies[blockIdx.x * blockDim.x + threadIdx.x] = tally;
}

typedef struct {
    double sums[MAX_HEAD_DIM], total, squares; // of weight x value, of the weights, and of their squares
} Attended;

// `head` is its first query. Scores are bounded by the inputs' range, far within what exp can take in float64.
static __device__ void attend(Attended *out, const AttentionCheck &p, const uint16_t *head, int64_t position)
{
    const int64_t width = p.heads * p.dim, oldest = position - p.window;
    const double scale = 1 / sqrt((double)p.dim);
    float query[MAX_HEAD_DIM];
    out->total = out->squares = 0;
    for (int c = 0; c < p.dim; c++) {
        query[c] = half_value(head[3 * position * width + c], ELEMENT_BF16);
        out->sums[c] = 0;
    }
    // A warp's threads start at the same key, so that they share each load. S is a multiple of a warp.
    int64_t start = oldest - position % WARP_THREADS;
    for (int64_t first = start > 0 ? start / KEYS_AT_ONCE * KEYS_AT_ONCE : 0; first <= position;
         first += KEYS_AT_ONCE) {
        const uint16_t *keys = head + (3 * first + 1) * width, *values = keys + width;
        double weights[KEYS_AT_ONCE] = {};
#pragma unroll 1
        for (int c = 0; c < p.dim; c++) {
            double q = query[c];
#pragma unroll
            for (int j = 0; j < KEYS_AT_ONCE; j++)
                weights[j] += q * half_value(keys[3 * j * width + c], ELEMENT_BF16);
        }
#pragma unroll
        for (int j = 0; j < KEYS_AT_ONCE; j++) {
            weights[j] = first + j >= oldest && first + j <= position ? exp(scale * weights[j]) : 0;
            out->total += weights[j];
            out->squares += weights[j] * weights[j];
        }
#pragma unroll 1
        for (int c = 0; c < p.dim; c++) {
            double sum = out->sums[c];
#pragma unroll
            for (int j = 0; j < KEYS_AT_ONCE; j++)
                sum += weights[j] * half_value(values[3 * j * width + c], ELEMENT_BF16);
            out->sums[c] = sum;
        }
    }
}

// `count` is the number of queries, which are in the order of lse.
extern "C" __global__ void harness_check_attention(ErrorTally *tallies, int64_t count, const AttentionCheck *check)
{
    const AttentionCheck p = *check;
    const int64_t width = p.heads * p.dim;
    ErrorTally of_out = {}, of_lse = {};
    EACH(i, count)
    {
        int64_t position = i % p.seq, first_token = i / p.seq / p.heads * p.seq, channel = i / p.seq % p.heads * p.dim;
        Attended found;
        attend(&found, p, (const uint16_t *)p.qkv + 3 * first_token * width + channel, position);
        double usual = p.spread * sqrt(found.squares) / found.total; // of a mean with these weights
#pragma unroll 1
        for (int c = 0; c < p.dim; c++) {
            int64_t place = (first_token + position) * width + channel + c;
            tally_add(&of_out, place, stored_value(p.out, place, ELEMENT_BF16), found.sums[c] / found.total, usual, 0);
        }
        tally_add(&of_lse, i, stored_value(p.lse, i, ELEMENT_F32), log(found.total), p.spread * p.spread, 0);
    }
    tallies[2 * (blockIdx.x * blockDim.x + threadIdx.x)] = of_out;
    tallies[2 * (blockIdx.x * blockDim.x + threadIdx.x) + 1] = of_lse;
}
