// The arguments of every kernel, which are also its specification.
//
// Pointers are device memory. `void *` tensors hold the backend's activation type (fp32 on the CPU, bf16 on CUDA),
// row-major and dense unless a stride is given; sums are fp32. Widths are multiples of 8.
// A backward kernel writes dx = (its result) + dx_add, where dx_add may be NULL, so residual gradients cost no pass
// of their own. It adds to parameter gradients, which are fp32.
#pragma once

#include "backends/fp8_tensor.h"
#include "backends/lookup.h"
#include "backends/qr.h"
#include "formula/program.h"

#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define EITHER_SIDE __host__ __device__
#else
#define EITHER_SIDE
#endif

#define RMS_EPSILON 1.1920929e-7F

// A row of qkv is [heads] queries and [kv_heads] keys of head_dim channels, and then [kv_heads] values.
// Queries and keys are rotated, then normalised:  (a, b) = (x[j], x[j + head_dim/2]) -> (a cos + b sin, b cos - a sin).
typedef struct {
    int seq, heads, kv_heads, head_dim; // head_dim: a multiple of 16, at most 128
    const float *rope;                  // [seq, head_dim/2, (cos, sin)], of at most 1 radian times the position
    float *rstd;                        // [tokens, heads + kv_heads], 1/rms of each head; NULL for no QK norm
    int value_dim;                      // the channels of a value, within head_dim's limits; 0 is head_dim
    // [heads], or NULL; only with the norm. A query, and its rstd, are then multiplied by usable_gain() of its head's.
    const float *gains;
    float *dgains; // written by a backward kernel, and not added to
} HeadLayout;

// The way back divides by a gain. So small a one changes no score.
EITHER_SIDE static inline float usable_gain(float gain)
{
    return gain > -0x1p-30F && gain < 0x1p-30F ? 0x1p-30F : gain;
}

static inline int value_dim_of(const HeadLayout *layout)
{
    return layout->value_dim ? layout->value_dim : layout->head_dim;
}

static inline int qkv_width(const HeadLayout *layout)
{
    return (layout->heads + layout->kv_heads) * layout->head_dim + layout->kv_heads * value_dim_of(layout);
}

// A matrix [rows, cols] in FP8, and unless `transposed` is NULL, again as [cols, rows].
typedef struct {
    void *bytes, *transposed;
    Fp8 fp8;
} Fp8Copy;

// y = x. The reach is the length of the longest sampled row.
// With no y.bytes, it writes only the scale of a dqkv whose dout is x.
typedef struct QuantiseArgs {
    int64_t rows;
    int cols;
    const void *x;
    Fp8Copy y;
    const struct QuantiseArgs *next; // one more, to the same format; or NULL
} QuantiseArgs;

typedef enum {
    EPILOGUE_NONE,
    EPILOGUE_RELU2,          // c = relu(c - threshold)^2
    EPILOGUE_RELU2_BACKWARD, // c = c * 2 sqrt(activated)
    EPILOGUE_HEADS,          // rope and QK norm by `heads`, whose rstd is written
} Epilogue;

// c[m,n] = epilogue(scale * a[m,k] b[k,n] + add_scale * add[m,n]), for each of `batch` packed matrices.
// A matmul with an epilogue has scale 1, no add, no batch and no fp32 result.
// With FP8 operands, b is transposed, the scales are 1, there is no batch, and a matmul is one of:
//   a times E4M3 weights, into activations, with `add` or formulas or neither;
//   E4M3 a times E4M3 weights with EPILOGUE_HEADS, into activations;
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
    float threshold;
    const void *activated; // [m,n]
    HeadLayout heads;
    Fp8 a8, b8, c8, activated8;
    bool c_transposed; // stored as [n,m]; only for the last kind of FP8 matmul
    // These then run in turn, on m rows. Their arrays may lie in c, which must hold activations and have no batch.
    const FormulaArgs *formulas;
    int formula_count;
    bool c_is_scratch; // only the formulas read it, so a fused kernel need not write it
    // If it has a format, the formulas write all of its x, as scratch, and that is then quantised one way round. The
    // reach is FORMULA_HEADROOM times that of its fp8_first_rows(), which a fused kernel can work out beforehand.
    QuantiseArgs narrowed;
    // With EPILOGUE_HEADS, or NULL. It then adds to the values, which are head_dim wide: one table with one hash, no
    // signs, and a gate for each head.
    const LookupArgs *lookup;
} MatmulArgs;

// Causal attention within each row of layout.seq tokens. Query head h uses key-value head h / (heads / kv_heads).
typedef struct {
    int64_t tokens;
    HeadLayout layout;
    int window;      // a query sees itself and this many keys before it; at most seq - 1
    float scale;     // of the scores
    const void *qkv; // after EPILOGUE_HEADS
    void *out;       // [tokens, heads * value_dim]
    float *lse;      // [tokens / seq, heads, seq], log-sum-exp of the scaled scores
    // Backward reads all of the above, and carries on through the QK norm and the rope.
    const void *dout;
    void *dqkv;
    void *scratch; // Backend.attention_scratch_bytes of it; forward needs it only with `documents`
    // With `documents`, a query sees no key before document_starts[its token]. That is a position within the row: the
    // token's own, or the same as the token's before it.
    bool documents;
    const int32_t *document_starts;
    const float *sinks; // [heads], or NULL: one more scaled score for each query, whose value is 0. lse counts it.
    float *dsinks;
    Fp8 dqkv8; // E5M2 or none, by attention_writes_fp8(). Its reach is DQKV_HEADROOM times that of dout, quantised.
    // If not NULL, [tokens, kv_heads * head_dim] that are read instead of qkv's keys. Their gradient then goes to
    // dkeys, and no further back, and what the keys' columns of dqkv hold means nothing.
    const void *keys;
    void *dkeys;
    // Or NULL: the sum of dout * out over each DOT_CHANNELS channels, which spares backward a pass over the two.
    const float *dots;
} AttentionArgs;

enum { DOT_CHANNELS = 64 };

static inline bool attention_writes_fp8(const HeadLayout *layout)
{
    return (layout->head_dim == 64 || layout->head_dim == 128) && value_dim_of(layout) == layout->head_dim &&
           layout->seq % 128 == 0;
}

// Rope and QK norm, as in HeadLayout, of `heads` neighbouring heads. Forward makes y from x, and backward dx from y and
// dy. Either may work in place.
typedef struct {
    int64_t tokens;
    int seq, heads, head_dim;
    const float *rope;
    float *rstd;                             // or NULL
    int64_t rstd_stride, x_stride, y_stride; // dy and dx have x's stride
    const void *x, *dy;
    void *y, *dx;
    int gained; // this many heads, from the first on, have gains
    const float *gains;
    float *dgains;
    int64_t dx_stride; // if it is not x's
    Fp8 dx8;           // E5M2 or none. Its scale is there already.
    // Backward, a multiple of 16, and then dx is not dy and there are no gains. The last half as many channels of each
    // half of a head take the next token's dy, or 0 at the end of a row.
    int offset;
} HeadsArgs;

// In place, for the queries and keys of rows of qkv. Forward needs no dqkv, and backward does not change qkv.
static inline HeadsArgs heads_in_place(const HeadLayout *layout, int64_t tokens, const void *qkv, void *dqkv)
{
    int heads = layout->heads + layout->kv_heads, stride = qkv_width(layout);
    HeadsArgs args = {.tokens = tokens,
                      .seq = layout->seq,
                      .heads = heads,
                      .head_dim = layout->head_dim,
                      .rope = layout->rope,
                      .rstd = layout->rstd,
                      .rstd_stride = heads,
                      .x_stride = stride,
                      .y_stride = stride,
                      .x = qkv,
                      .dy = dqkv,
                      .y = (void *)qkv,
                      .dx = dqkv};
    args.gained = layout->gains ? layout->heads : 0;
    args.gains = layout->gains;
    args.dgains = layout->dgains;
    return args;
}

// h[t] = a[t] h[t - 1] + b[t] for each channel, where h[t - 1] counts as 0 at the start of a row of `seq` tokens and at
// each of document_starts, which may be NULL. da is written before db_add is read, so the two may be one tensor.
typedef struct {
    int64_t tokens;
    int seq, width;
    const int32_t *document_starts;
    const void *a, *b; // b is forward only
    void *h;
    const void *dh, *da_add, *db_add;
    void *da, *db;
} ScanArgs;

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

enum { MAX_MIX_TERMS = 10 };
typedef struct {
    const void *x;       // backward, it may be NULL if there is no weight and no dnormed
    const float *weight; // one fp32 value; NULL stands for 1
    float scale;
    float *dweight; // NULL with no weight
    const void *dx_add;
    void *dx;    // or NULL
    int repeats; // 0, or 1 + the number of an earlier term, whose dx has this one's too
    // With ids, x is a table, and token t has row_scales[t] * x[ids[t],:]. Its dx still has a row for each token.
    const int32_t *ids;
    const float *row_scales; // NULL stands for 1
} MixTerm;

// sum = the total of scale * weight * x over the terms, and normed = norm(sum) in the same pass.
typedef struct {
    int64_t tokens;
    int width, count;
    MixTerm terms[MAX_MIX_TERMS];
    void *sum, *normed;         // forward; either may be NULL
    int normed_channels;        // if not 0, only this many of each row are written
    const void *dsum, *dnormed; // backward; either may be NULL. The sum is computed again from the terms.
    const void *dnormed_add;    // [tokens, added_channels], or NULL: added to dnormed's first channels
    int added_channels;
    // If it has bytes, both ways round. Forward: the norm in E4M3, with a reach of sqrt(width), even with no `normed`.
    // Backward: the dx of terms[copied] in E5M2, as if quantised.
    Fp8Copy copy;
    int copied;
} MixArgs;

// A matmul into activations, with no epilogue or formula, and then a norm, or else a mix with its norm. Forward, c is
// the norm's x or a term's. Backward, c is dy or dnormed, and is scratch; the matmul then has no add.
typedef struct {
    MatmulArgs matmul;
    const NormArgs *norm;
    const MixArgs *mix;
    bool backward;
} MatmulNormArgs;

// gates[t,g] = scale * sigmoid(x[t, :inputs] . weight[g,:]), or with a scale of 0 just the product
enum { MAX_GATE_INPUTS = 128, MAX_GATES = 64, MAX_GATES_AT_ONCE = 4 };
typedef struct GateArgs {
    int64_t tokens;
    int width, inputs, groups; // width is x's
    float scale;
    const void *x;
    const float *weight; // [groups, inputs]
    float *gates;        // [tokens, groups]
    const float *dgates; // [tokens, groups, parts], to be summed over the parts
    int parts;
    float *dweight;
    void *dx; // [tokens, dx_width]: its first `inputs` channels are added to in place, or with `replaces` written
    int dx_width;
    bool replaces;
    const struct GateArgs *next; // one more of the same tokens, with a dweight and channels of dx of its own; or NULL
} GateArgs;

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
    // NULL, or with a gradient_scale, the plain matmul that makes the logits first. It is in FP8 if the gradient is.
    const MatmulArgs *head;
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
    X(heads_forward, HeadsArgs)          \
    X(heads_backward, HeadsArgs)         \
    X(scan_forward, ScanArgs)            \
    X(scan_backward, ScanArgs)           \
    X(norm_forward, NormArgs)            \
    X(norm_backward, NormArgs)           \
    X(mix_forward, MixArgs)              \
    X(mix_backward, MixArgs)             \
    X(gate_forward, GateArgs)            \
    X(gate_backward, GateArgs)           \
    X(lookup_forward, LookupArgs)        \
    X(lookup_backward, LookupArgs)       \
    X(loss, LossArgs)                    \
    X(squares, ClipArgs)                 \
    X(clip, ClipArgs)                    \
    X(qr, QrArgs)                        \
    X(average, AverageArgs)              \
    X(convert, ConvertArgs)
