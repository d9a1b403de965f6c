// How far an output is from float64, gathered element by element. This file is both C and CUDA.
#pragma once

#include "kernel_search/task/device/values.h"

#include <math.h>

typedef struct {
    double share, got, want;
    int64_t place;
} Miss;

// Start as {0}.
typedef struct {
    int64_t count;
    double want_squares, miss_squares, max_difference;
    Miss relative;    // the largest |got - want| / (|want| + the size that such an element usually has)
    Miss unexplained; // the largest |got - want| over what rounding and a sum in fp32 can explain at that element
} ErrorTally;

// A built-in task's call, for the kernels of kernel_search/task/device/check.cuh. A warp checks a patch of a matmul.
enum { PATCH_ROWS = 32, PATCH_COLS = 64, WARP_THREADS = 32 };
typedef struct {
    const void *a, *b, *other, *c;
    int64_t m, n, k, a_row_step, a_k_step, b_col_step, b_k_step, c_row_step, c_col_step;
    int a_type, b_type, other_type, c_type, ending;
    double unit, other_unit, c_unit; // what a stored 1 stands for in a times b, in other and in c
    double threshold;
    double sum_rms;
    double usual;     // the RMS of c, or 0 where that depends too much on `other`
    double rounding;  // the share of an element that roundings may change
    double sum_error; // what summing in fp32 may change in a sum
} MatmulCheck;

typedef struct {
    const void *qkv, *out, *lse;
    int64_t heads, seq, window, dim;
    double spread; // the RMS of qkv
} AttentionCheck;

// `allowance` is what can be explained at this element, or 0 if that is not known.
VALUES_INLINE void tally_add(ErrorTally *tally, int64_t place, double got, double want, double usual, double allowance)
{
    double miss = fabs(got - want) < 1e38 ? fabs(got - want) : 1e38, size = fabs(want) + usual;
    tally->count++;
    tally->want_squares += want * want;
    tally->miss_squares += miss * miss;
    tally->max_difference = fmax(tally->max_difference, miss);
    if (miss > tally->relative.share * size) {
        Miss worst = {miss / size, got, want, place};
        tally->relative = worst;
    }
    if (allowance > 0 && miss > tally->unexplained.share * allowance) {
        Miss worst = {miss / allowance, got, want, place};
        tally->unexplained = worst;
    }
}
