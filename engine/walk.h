// One pass over a plan's nodes, forward and then in reverse, which launches each op's kernels.
//
// The same pass first runs with no backend. That records when each buffer is used, from which the arena is planned.
// So an op must call at() for every launch that touches a buffer, and never keep the pointer for a later one.
// A gradient buffer is never changed once another op can see it, so a residual path just shares it.
#pragma once

#include "engine/constants.h"
#include "engine/exchange.h"
#include "engine/inputs.h"
#include "engine/launch.h"
#include "engine/moment.h"
#include "engine/params.h"
#include "plan/op.h"

typedef int Buf; // an arena id; 0 is none

// A matmul that is left for the norm or the mix that reads its result to launch, so that one kernel can do both.
typedef struct {
    const char *label; // NULL for none
    MatmulArgs matmul;
    Buf buffers[4]; // all that it uses
} HeldMatmul;

struct NodeState {
    Buf value, gradient;
    bool owns_gradient;                 // no other node shares the buffer
    Buf value8, gradient8, weights8[2]; // copies in FP8 (engine/ops/fp8.h), or 0
    Buf kept[16];                       // what the op's forward pass leaves for its backward
    int readers, first_reader;          // how many inputs name this node, and the first node with one
    int channels_read;                  // of `value`, from the first on. Its op need not write the others.
    bool wants_value8, wants_gradient8;
    bool is_scored;                       // it leads to the scored head; scoring runs no other node
    int normed;                           // of a mix or a compute: the norm node that it computes too
    bool by_mix;                          // of a norm: the kernels of a mix compute it
    int gate_channels, first_wide_reader; // how many of its channels gates read, and the first node that reads more
    Buf gates_gradient;                   // see gradient_for_gates
    HeldMatmul held;                      // it writes `value`, or in the backward pass `gradient`
};

// The programs of formulas (engine/formula.h). Start it as {0}.
typedef struct {
    struct KeptProgram *lists[256];
    struct KeptCopy *copies;
} Programs;

struct Walk {
    const Plan *plan;
    const Params *params;
    const Inputs *inputs;
    const Moment *moment;
    Constants *constants;
    Programs *programs;
    BackendTraits traits;
    BackendOptions options;
    Launcher *launcher;
    Arena *arena;
    char *base; // of the arena; NULL while planning
    bool backward;
    Reduction *reduction; // if not NULL, it hears of each node whose backward pass is queued
    Gauge *gauge;         // if not NULL, it is shown each node's value
    // If not NULL, the raw logits of this position are copied here.
    void *peek;
    int64_t peek_position;

    // The rest is walk_run's.
    int64_t tokens;
    int buffer_count;
    NodeState *nodes;
    bool has_weights8;
};

void walk_run(Walk *w);

// ---- For the ops ----

Buf new_bytes(Walk *w, size_t bytes);
Buf new_activation(Walk *w, int64_t width); // [tokens, width]
Buf new_floats(Walk *w, int64_t width);     // [tokens, width], fp32
void *at(Walk *w, Buf buffer);              // NULL for none
// From element number `first` of an activation.
void *at_element(Walk *w, Buf buffer, int64_t first);

// Starts a node's next gradient buffer. The kernel must write `sum` = its own part + `so_far`.
typedef struct {
    Buf sum, so_far;
} Gradient;
Gradient next_gradient(Walk *w, int node);
// Adds a finished buffer to a node's gradient, which is free if it is the first.
void pass_gradient(Walk *w, int node, Buf part);
// A node's gradient so far, in a buffer that a kernel may add to in place. That can cost a copy.
Buf own_gradient(Walk *w, int node);

// Where gates add to the gradient of a node's first channels. If they add to a narrow buffer of their own, which the
// kernel of a mix takes in, the matmul that makes the rest of a norm's gradient can be held.
typedef struct {
    Buf buffer;
    int width;
    bool is_new; // the caller writes it, as its `channels` are all that there are
} GatesGradient;
GatesGradient gradient_for_gates(Walk *w, int node, int channels);
bool gates_add_apart(const NodeState *state);

// Launches the node's held matmul, if it has one, and then the norm or the mix of `args`.
void launch_after_held(Walk *w, int node, MatmulNormArgs args, Cost cost);

// The cost of moving this many activation elements for each token.
Cost row_cost(const Walk *w, const char *label, int64_t elements);

// The three matmuls of y = x W^T, where W is `rows` rows from the start of a parameter.
typedef struct {
    int param, rows, cols;
} Matrix;

// What an op needs in one pass. Those that make its tensors can then write them so, which saves a pass.
struct Needs {
    int channels;       // of x as activations, from the first on
    bool x_fp8, dy_fp8; // x, and the node's own gradient, in FP8 both ways round
    Matrix fp8_weights[2];
    int gate_channels; // of x as activations, that only gates read
};

Matrix matrix_of(const Walk *w, int param);
// Each gives the arguments, for the caller to add an epilogue to and launch.
MatmulArgs matmul_forward(Walk *w, Matrix matrix, Buf x, Buf y, Buf add);
MatmulArgs matmul_input_gradient(Walk *w, Matrix matrix, Buf dy, Gradient dx);
MatmulArgs matmul_weight_gradient(Walk *w, Matrix matrix, Buf dy, Buf x);
