// The three matmuls of y = x W^T over all tokens, for an op that runs them in activations or in FP8.
#pragma once

#include "engine/ops/fp8.h"

typedef struct {
    Matrix matrix;
    Buf fp8; // from fp8_weights, and then every Operand is in FP8; or 0, and then none has a format
} Projection;

#define LABEL(projection, name) ((projection).fp8 ? name " fp8" : name)

// A node's value, or its complete gradient, as the projection takes it. In FP8 it lies both ways round: as its maker
// left it, or else quantised now. So these may launch a kernel.
Operand projected_value(Walk *w, Projection p, int node);
Operand projected_gradient(Walk *w, Projection p, const PlanNode *node);

// An x that the op has made itself: in FP8, one way round.
static inline Operand projected_own(Projection p, Buf x)
{
    return (Operand){x, .format = p.fp8 ? FP8_E4M3 : FP8_NONE};
}

// x W^T, and dy W, for the caller to give a result and launch.
MatmulArgs project(Walk *w, Projection p, Operand x);
MatmulArgs project_back(Walk *w, Projection p, Operand dy);

// The node's value = x W^T + its add_to. This and the next may leave their matmul to a norm (HeldMatmul), so the op
// must not touch the result afterwards.
void project_value(Walk *w, const PlanNode *node, Projection p, Operand x, const char *label);
// The gradient of the node's x += dy W.
void project_gradient(Walk *w, const PlanNode *node, Projection p, Operand dy, const char *label);
// dW += dy^T x. One of the two must come from the first two calls here.
void project_weights(Walk *w, Projection p, Operand dy, Operand x, const char *label);
