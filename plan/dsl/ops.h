// Everything that model.c can say. Calls describe the model; nothing is computed here, and the backward pass is
// derived. A Tensor is [tokens, channels]. Every op is causal. Options that are left out are 0.
// Widths are multiples of 8, and fastest as multiples of 128. Every tensor must lead to the loss.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <string.h>

typedef struct Model Model;
typedef struct {
    int id, width;
} Tensor;
typedef struct {
    int id;
} Param, Group, Schedule;

// model.c defines this.
void build(Model *m);
// Stops with this message unless the condition holds.
#define require(condition, ...) ((condition) ? (void)0 : refuse(__VA_ARGS__))
void refuse(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

// ---- The protocol, which is the user's ----

int sequence_length(const Model *m);
int vocabulary_size(const Model *m);

// ---- Schedules: multipliers or values over the run. Where one is left out, the multiplier is 1. ----

typedef enum { BY_TIME, BY_STEP } Axis; // time runs from 0 to 1 over the budget
typedef struct {
    double at, value;
} Point;
// Straight lines between the points, level outside them:  schedule(m, BY_TIME, {0.5, 1}, {1, 0})
#define schedule(m, axis, ...) \
    schedule_points(m, axis, (Point[]){__VA_ARGS__}, sizeof((Point[]){__VA_ARGS__}) / sizeof(Point))
Schedule schedule_points(Model *m, Axis axis, const Point *points, int count);
// Any curve over time, such as a cosine.
Schedule schedule_curve(Model *m, double (*value)(double time));

// ---- The run ----

typedef struct {
    long tokens_per_step;    // a multiple of the sequence length
    int max_rows;            // a micro-batch has the most rows, up to this, that divide tokens_per_step
    int depth;               // only reported
    Schedule batch_schedule; // multiplies tokens_per_step; from 1 to 64, and rounded to a whole number
    double clip;             // the most that the norm of all gradients may be, not counting n-gram tables; 0 is any
    // If given, the model is scored and saved as an average of its weights, n-gram tables aside. After each step,
    // average = keep * average + (1 - keep) * weights, where keep is this schedule's value.
    Schedule average;
    bool recompute; // the backward pass makes qkv and the MLPs' hidden layers again: less memory, more time
    bool fp8;       // train plain RELU2 MLPs and the head in FP8, where sizes are multiples of 16; Hopper cards only
} Training;
void training(Model *m, Training options);

// ---- Optimisers: each parameter belongs to one group ----

typedef struct {
    double lr, beta1, beta2, eps, decay; // decay is decoupled, and multiplied by the rate
    Schedule lr_schedule, decay_schedule;
} AdamW;
Group adamw(Model *m, const char *name, AdamW options);

// Nesterov momentum, orthogonalised by Newton-Schulz, scaled by a running variance of rows or columns (beta2), with
// decay only where it agrees with the update. For matrices only. The rate is multiplied by sqrt(max(1, rows/cols)).
typedef struct {
    double lr, beta2, decay;
    Schedule momentum; // the value itself
    Schedule lr_schedule, decay_schedule;
    int steps;                       // of Newton-Schulz, 1 to 12
    const double (*coefficients)[3]; // [steps] of (a, b, c):  X = a X + (b A + c A A) X, with A = X X^T
} Muon;
Group muon(Model *m, const char *name, Muon options);

// For n-gram tables only: no momentum (leave beta1 out), and one variance a row. Half AdamW's memory and time.
Group row_rmsprop(Model *m, const char *name, AdamW options);

// ---- Parameters ----

typedef enum { INIT_CONSTANT, INIT_NORMAL, INIT_UNIFORM } InitKind;
typedef struct {
    InitKind kind;
    double value;
} Init;
#define constant(value) ((Init){INIT_CONSTANT, value})
#define normal(deviation) ((Init){INIT_NORMAL, deviation})
#define uniform(bound) ((Init){INIT_UNIFORM, bound})

typedef struct {
    Group group;
    Init init;
} Weights;

// Prefixes the names of what follows; "" for none. A parameter is seeded from its name, and the same name is the
// same parameter, so entering a scope again reuses its layer. It must have the same shape, group and init each time.
void scope(Model *m, const char *format, ...);
Param scalar(Model *m, const char *name, Weights weights);
Param vector(Model *m, const char *name, int width, Weights weights); // one value for each channel
Param table(Model *m, const char *name, int width, Weights weights);  // one row for each token

// A table whose row is a hash of the last `order` tokens, back to the document's start. Each name hashes differently.
// It goes wherever a table does. Only the rows that a step uses are updated or decayed, so more rows cost memory
// (10 bytes a weight with row_rmsprop) but little time. constant(0) is the quickest to initialise.
typedef struct {
    int order; // 2 for bigrams, 3 for trigrams, up to 8
    int rows, width;
    Weights weights;
} Ngrams;
Param ngram_table(Model *m, const char *name, Ngrams options);

// ---- Ops. `name` tells two of a kind apart within a scope. `add_to` is added to the result at no cost. ----

// The table's row for each token.
Tensor embed(Model *m, Param table);

// x / rms(x). It is free straight after mix.
Tensor norm(Model *m, Tensor x);

// gain * x, and gain * norm(x), with a vector() for the gain
Tensor times(Model *m, Tensor x, Param gain);
Tensor norm_times(Model *m, Tensor x, Param gain);

// x as it was `by` tokens earlier, or 0 before the row's start
Tensor shift(Model *m, Tensor x, int by);

// 2 sigmoid(from[:inputs] W^T) * gain * shift(x) + add_to, in one pass. Zero weights give a gate of 1.
typedef struct {
    const char *name;
    Tensor from; // x, if left out
    int inputs;  // a multiple of 8 up to 128
    int groups;  // equal parts of x, each with its own gate; 0 is one
    Weights weights;
    Param gain; // a vector(), if any
    int shift;
    Tensor add_to;
} Gate;
Tensor gate(Model *m, Tensor x, Gate options);

// A weighted sum of tensors, such as earlier layers' results:  mix(m, {x, keep}, {x0, skip}, {y, .scale = -0.5})
typedef struct {
    Tensor x;
    Param weight; // a learned scalar, if any
    double scale; // a constant; 1 if left out
} Term;
#define mix(m, ...) mix_terms(m, (Term[]){__VA_ARGS__}, sizeof((Term[]){__VA_ARGS__}) / sizeof(Term))
Tensor mix_terms(Model *m, const Term *terms, int count);

// x W^T
typedef struct {
    const char *name;
    int width;
    Weights weights;
    Tensor add_to;
} Linear;
Tensor linear(Model *m, Tensor x, Linear options);

// Channel by channel. Each is a pass over memory of its own, so prefer an op that does the same on its way.
typedef enum { RELU2, GELU, SILU, RELU, SIGMOID, TANH } Activation; // RELU2 is relu(x)^2
Tensor unary(Model *m, Tensor x, Activation activation);
Tensor mul(Model *m, Tensor x, Tensor y);

// activation(x Wup^T) Wdown^T
typedef struct {
    const char *name;
    int hidden;
    Weights up, down;
    Tensor add_to;
    Activation activation; // RELU2, not gated, is the fastest
    bool gated;            // multiplies the activation by x Wlinear^T, which starts like `up`: SwiGLU, with SILU
} Mlp;
Tensor mlp(Model *m, Tensor x, Mlp options);

// v += 2 sigmoid(x[:gate_inputs] Wgate^T) * embed(table), with one gate for each key-value head
typedef struct {
    Param table; // of width kv_heads * head_dim
    int gate_inputs;
    Weights gate;
} ValueTable;

// Projects x to queries, keys and values, applies rope and then QK norm, attends, and projects back to x's width.
typedef struct {
    const char *name;
    int heads, kv_heads; // kv_heads divides heads; 0 is as many
    int head_dim;        // a multiple of 16 up to 128; 64 and 128 are the fast ones
    int window;          // a query sees itself and this many earlier keys; 0 is all
    double rope_base;    // 0 is no rope
    bool qk_norm;
    ValueTable values[4];
    Weights qkv, out;
    Tensor add_to;
    int rope_channels; // how many of a head's channels turn; 0 is all
    double qk_scale;   // multiplies the scores' usual 1 / sqrt(head_dim); 0 is 1
    // The rest each take extra passes over memory.
    Weights sharpness;   // if given, each head's scores are multiplied by exp of a learned value
    int key_offset;      // this many channels of a key, those that turn slowest, are the previous key's; by 16s
    int out_gate_inputs; // if not 0, each head's result is multiplied by 2 sigmoid(x[:out_gate_inputs] W^T)
    Weights out_gate;
} Attention;
Tensor attention(Model *m, Tensor x, Attention options);

// cross_entropy(softcap * tanh(x Whead^T / softcap), next token). It ends the model.
typedef struct {
    double softcap; // 0 is none
    Weights weights;
    Param tied; // a table() to use as Whead, in place of weights
} HeadLoss;
void head_loss(Model *m, Tensor x, HeadLoss options);
