// Reverse-mode differentiation, from one table of rules, into more nodes of the same graph.
#pragma once

#include "formula/graph.h"

// `seed` is the gradient of `result`. gradients[i] becomes that of leaves[i], or 0 if none reaches it. It has a share
// for every row and channel, so that the gradient of a stretched operand is the sum of its shares (formula/program.h).
void formula_derive(int *gradients, FormulaGraph *graph, int result, int seed, const int *leaves, int leaf_count);
