// The kernels of a mix also serve a norm that writes FP8, as a sum of one term.
#pragma once

#include "engine/walk.h"

extern const Op op_mix;

void mix_norm_forward(Walk *w, const PlanNode *norm);
void mix_norm_backward(Walk *w, const PlanNode *norm);
// Whether the node's one reader is a mix, which can then read it from its table.
bool read_by_one_mix(const Walk *w, const NodeState *state);
