// The table of kernel cases. A case names a driver, which makes the tensors and launches, and gives it a shape.
#pragma once

#include "tests/backends/trial.h"

typedef struct {
    int seq, heads, kv_heads, head_dim;
    bool no_norm;
    int value_dim;
    bool gains;
} HeadShape;

// Members that a driver has no use for are 0.
typedef struct Case {
    const char *name; // "kernel/what is special"
    void (*drive)(Trial *trial, const struct Case *shape);
    int tokens, width;
    enum { ADD_NONE, ADD_OTHER, ADD_IN_PLACE } add; // what the result, or dx, is added to

    // matmul
    const char *stored; // "nt": a as it is, b transposed
    int m, n, k, batch;
    bool fp32;
    float scale, add_scale;
    Epilogue epilogue;
    float threshold;
    bool gated;       // its formula, in `terms`, has two halves
    Fp8Format format; // of a, or of what is written or quantised

    // attention
    HeadShape heads;
    int rows, window, offset;
    int documents; // their mean length, also for a scan
    bool sinks, keys_apart;

    // mix: a letter for each term's x, in upper case if the term has a weight; t and u are tables of `vocab` rows
    const char *terms;
    bool sum, normed;
    int normed_channels;
    bool fp8_operands; // of the matmul before it

    // gate, lookup, loss
    int inputs, groups, stride, vocab;
    int more_tables; // or gates, in the same call
    int more_hashes; // each has `vocab` rows
    bool skewed, no_gradient, signs;
    float level; // if not 0, every logit
    float softcap;

    bool skipped; // a qr, the transposed copy of what is quantised, or the fusing of a formula
} Case;

extern const Case cases[];
extern const int case_count;

typedef void Driver(Trial *trial, const Case *shape);
Driver drive_matmul, drive_attention, drive_window_edge;
Driver drive_formula, drive_random_formula;
Driver drive_quantise, drive_fp8_matmul, drive_fp8_formula, drive_fp8_weight_gradient;
Driver drive_norm_forward, drive_norm_backward, drive_mix_forward, drive_mix_backward;
Driver drive_matmul_norm_forward, drive_matmul_norm_backward;
Driver drive_gate_forward, drive_gate_backward, drive_lookup_forward, drive_lookup_backward;
Driver drive_loss, drive_head_loss;
Driver drive_heads_forward, drive_heads_backward, drive_scan_forward, drive_scan_backward;
Driver drive_clip, drive_average, drive_convert, drive_qr;

// Random activations that must not change.
void *activations(Trial *trial, const char *name, int64_t count, float deviation);
// Random fp32 values that must not change.
float *floats(Trial *trial, const char *name, int64_t count, float low, float high);
// A parameter's gradient that already holds something, as after a first micro-batch.
float *gradient(Trial *trial, const char *name, int64_t count, double tolerance);
// A gradient that leans towards a tensor. Without that, the term of a norm's gradient that removes it is too small to
// see.
void *leaning_gradient(Trial *trial, const char *name, int64_t count, const float *towards);
int64_t elements(const Case *shape); // tokens * width
// Of `vocab` rows, one for each token. The caller frees them.
int32_t *random_ids(Trial *trial, const Case *shape);
// A result, and in *add what the shape adds to it: NULL, another tensor or the result itself.
void *result_with_add(Trial *trial, const Case *shape, const char *name, int64_t count, const void **add);

// With new gains if the shape has them.
HeadLayout head_layout(Trial *trial, HeadShape shape);
// The case's epilogue. One that makes heads also sets their layout, and n.
void take_epilogue(MatmulArgs *p, Trial *trial, const Case *shape);
// Once p has its c. Gives `room`, or NULL if the case has no `vocab`.
const LookupArgs *take_lookup(LookupArgs *room, const MatmulArgs *p, Trial *trial, const Case *shape);
float *rectified_bell(Trial *trial, int64_t count); // as a ReLU leaves them

// Runs a case. On success the caller releases *out with trial_free.
int case_run(Trial *out, const Case *shape, Backend *backend, Error *err);
// The kernel that a Hopper card must use for a case, when nothing is tuned; ROUTE_COUNT if there is only one.
Route case_route(const Case *shape);
// The same for other cards, in a build that has code for them.
Route case_portable_route(const Case *shape);
