// The arguments of every kernel, which are also its specification.
//
// Pointers are device memory. `void *` tensors hold the backend's activation type (fp32 on the CPU, bf16 on CUDA),
// row-major and dense unless a stride is given; sums are fp32. Widths are multiples of 8.
// A backward kernel writes dx = (its result) + dx_add, where dx_add may be NULL, so residual gradients cost no pass
// of their own. It adds to parameter gradients, which are fp32.
#pragma once

#include "backends/lookup.h"
#include "formula/program.h"

#include <stdbool.h>
#include <stdint.h>

#define RMS_EPSILON 1.1920929e-7F

// A row of qkv is [heads] queries, [kv_heads] keys and [kv_heads] values, each of head_dim channels.
// Queries and keys are rotated, then normalised:  (a, b) = (x[j], x[j + head_dim/2]) -> (a cos + b sin, b cos - a sin).
typedef struct {
    int seq, heads, kv_heads, head_dim; // head_dim: a multiple of 16, at most 128
    const float *rope;                  // [seq, head_dim/2, (cos, sin)], of at most 1 radian times the position
    float *rstd;                        // [tokens, heads + kv_heads], 1/rms of each head; NULL for no QK norm
} HeadLayout;

// A tensor with an Fp8 whose format is not FP8_NONE holds bytes, and its sizes are multiples of 16.
// The kernel that writes the tensor writes its scale too, as backends/fp8.h says.
typedef enum { FP8_NONE, FP8_E4M3, FP8_E5M2 } Fp8Format;
typedef struct {
    float unit;  // what a stored 1 stands for: a power of two. It comes first, as cuBLASLt wants it aligned.
    float reach; // about the largest value that there could be
} Fp8Scale;
typedef struct {
    Fp8Format format;
    Fp8Scale *scale;
} Fp8;

// y = x, and `transposed` is y as [cols, rows]. The reach is the length of the longest sampled row.
typedef struct {
    int64_t rows;
    int cols;
    const void *x;
    void *y, *transposed;
    Fp8 fp8;
} QuantiseArgs;

typedef enum {
    EPILOGUE_NONE,
    EPILOGUE_RELU2,          // c = relu(c)^2
    EPILOGUE_RELU2_BACKWARD, // c = c * 2 sqrt(activated)
    EPILOGUE_HEADS,          // rope and QK norm by `heads`, whose rstd is written
} Epilogue;

// c[m,n] = epilogue(scale * a[m,k] b[k,n] + add_scale * add[m,n]), for each of `batch` packed matrices.
// A matmul with an epilogue has scale 1, no add, no batch and no fp32 result.
// With FP8 operands, b is transposed, the scales are 1, there is no batch, and a matmul is one of:
//   a times E4M3 weights, into activations, with or without `add`;
//   E4M3 a times E4M3 weights with EPILOGUE_RELU2, into E4M3;
//   E5M2 a times E4M3 weights with EPILOGUE_RELU2_BACKWARD of E4M3 `activated`, into E5M2;
//   transposed a times b of the other format, added to fp32 c in place.
typedef struct {
    int64_t m, n, k;
    int batch; // at least 1
    const void *a, *b;
    bool a_transposed, b_transposed; // stored as [k,m]; as [n,k]
    void *c;
    bool c_fp32;     // and so is `add`
    const void *add; // may be NULL, or c itself
    float scale, add_scale;
    Epilogue epilogue;
    const void *activated; // [m,n]
    HeadLayout heads;
    Fp8 a8, b8, c8, activated8;
    bool c_transposed; // stored as [n,m]; only for the last kind of FP8 matmul
    // These then run in turn, on m rows. Their arrays may lie in c, which must hold activations and have no batch.
    const FormulaArgs *formulas;
    int formula_count;
    bool c_is_scratch; // only the formulas read it, so a fused kernel need not write it
} MatmulArgs;

// Causal attention within each row of layout.seq tokens. Query head h uses key-value head h / (heads / kv_heads).
typedef struct {
    int64_t tokens;
    HeadLayout layout;
    int window;      // a query sees itself and this many keys before it; at most seq - 1
    float scale;     // of the scores
    const void *qkv; // after EPILOGUE_HEADS
    void *out;       // [tokens, heads * head_dim]
    float *lse;      // [tokens / seq, heads, seq], log-sum-exp of the scaled scores
    // Backward reads all of the above, and carries on through the QK norm and the rope.
    const void *dout;
    void *dqkv;
    void *scratch; // Backend.attention_scratch_bytes of it
} AttentionArgs;

// y = x * rstd, with rstd = 1 / sqrt(mean(x^2) + eps) over each row.
typedef struct {
    int64_t tokens;
    int width;
    const void *x; // forward only
    void *y;
    float *rstd; // [tokens]
    const void *dy, *dx_add;
    void *dx;
} NormArgs;

enum { MAX_MIX_TERMS = 4 };
typedef struct {
    const void *x;
    const float *weight; // one fp32 value; NULL stands for 1
    float scale;
    float *dweight; // NULL with no weight
    const void *dx_add;
    void *dx; // where terms share an x, the first has the dx of them all, and the others NULL
} MixTerm;

// sum = the total of scale * weight * x over the terms, and normed = norm(sum) in the same pass.
typedef struct {
    int64_t tokens;
    int width, count;
    MixTerm terms[MAX_MIX_TERMS];
    void *sum, *normed;         // forward; either may be NULL
    const void *dsum, *dnormed; // backward; either may be NULL. The sum is computed again from the terms.
    // A term whose x is `table` has row_scales[t] * table[ids[t],:] for token t. Its dx still has a row for each token.
    const void *table; // or NULL
    const int32_t *ids;
    const float *row_scales;
} MixArgs;

// gates[t,g] = scale * sigmoid(x[t, :inputs] . weight[g,:]), or with a scale of 0 just the product
enum { MAX_GATE_INPUTS = 128, MAX_GATES = 64 };
typedef struct {
    int64_t tokens;
    int width, inputs, groups; // width is x's
    float scale;
    const void *x;
    const float *weight; // [groups, inputs]
    float *gates;        // [tokens, groups]
    const float *dgates;
    float *dweight;
    void *dx; // added to in place, in its first `inputs` channels
} GateArgs;

// y[t,c] = gates[t, group of c] * gain[c] * f(x[t - shift])[c] + add[t,c], where f is the norm or nothing.
// Before the start of a row of `seq` tokens, x is 0. Each of gates, gain and add may be NULL.
typedef struct {
    int64_t tokens;
    int seq, shift;
    int width, groups; // groups counts only with gates; width / groups is a multiple of 8
    int64_t stride;    // of x; backward, it is the width
    bool normalise;
    const void *x, *add;
    const float *gates, *gain;
    void *y;
    const void *dy, *dx_add;
    void *dx;
    float *dgates, *dgain; // the first is written
} ScaleArgs;

// Changes qkv in place, after EPILOGUE_HEADS. Query head h is multiplied by exp(sharpness[h]). The last offset / 2
// channels of each half of a key become those of the key before it, or 0 at the start of a row.
// Backward changes dqkv in place, and carries on through the QK norm and the rope, so attention_backward must not.
typedef struct {
    int64_t tokens;
    HeadLayout layout;
    const float *sharpness; // [heads], or NULL
    int offset;             // a multiple of 16
    void *qkv, *dqkv;
    const void *keys,
        *dkeys; // with an offset: copies of qkv's keys before the forward pass, and dqkv's before backward
    float *dsharpness;
    float *scratch; // [tokens, heads], with sharpness
} AdjustArgs;

// losses[t] = cross_entropy(softcap * tanh(logits[t, :vocab] / softcap), targets[t]); a softcap of 0 is none.
// If gradient_scale is not 0, logits are overwritten with gradient_scale * dloss/dlogits, and 0 past `vocab`.
// With `gradient`, that goes there instead, in E5M2, and the logits are spoilt.
typedef struct {
    int64_t tokens;
    int vocab, stride;
    float softcap, gradient_scale;
    void *logits; // [tokens, stride]
    const int32_t *targets;
    float *losses;
    void *gradient;
    Fp8 gradient8;
} LossArgs;

// squares:  *total += the sum of x^2
// clip:     multiplies *scale, the gradients' factor s, by min(1, *limit / (s sqrt(*total) + 1e-6)), and clears *total
typedef struct {
    int64_t count; // of x, a multiple of 8
    const float *x;
    float *total;
    const float *limit;
    float *scale;
} ClipArgs;

// average = keep * average + (1 - keep) * master, and working = average, converted.
typedef struct {
    int64_t count; // a multiple of 8
    float keep;
    const float *master;
    float *average;
    void *working; // on the CPU, the same memory as average
} AverageArgs;

// working = master, converted.
typedef struct {
    int64_t count;
    const float *master;
    void *working;
} ConvertArgs;

// X(name, type of its arguments)
#define BACKEND_KERNELS(X)               \
    X(matmul, MatmulArgs)                \
    X(formula, FormulaArgs)              \
    X(quantise, QuantiseArgs)            \
    X(attention_forward, AttentionArgs)  \
    X(attention_backward, AttentionArgs) \
    X(norm_forward, NormArgs)            \
    X(norm_backward, NormArgs)           \
    X(mix_forward, MixArgs)              \
    X(mix_backward, MixArgs)             \
    X(gate_forward, GateArgs)            \
    X(gate_backward, GateArgs)           \
    X(lookup_forward, LookupArgs)        \
    X(lookup_backward, LookupArgs)       \
    X(scale_forward, ScaleArgs)          \
    X(scale_backward, ScaleArgs)         \
    X(adjust_forward, AdjustArgs)        \
    X(adjust_backward, AdjustArgs)       \
    X(loss, LossArgs)                    \
    X(squares, ClipArgs)                 \
    X(clip, ClipArgs)                    \
    X(average, AverageArgs)              \
    X(convert, ConvertArgs)
