// Takes factors that are the same in every row out of a value that is summed over rows. The gradient of a parameter
// inside softplus(p), say, then costs one multiplication for each element, and not the whole chain rule.
#pragma once

#include "formula/program.h"

// Gives a node with the value of `id`, to rounding. The graph has shifts only in its leaves, which load `slots`.
int formula_gather_factors(FormulaGraph *graph, const ProgramSlot *slots, int id);

// Adds a sum over groups of channels, as the factors that a group's channels share times the sum of the rest. Sums then
// need not wait for each other, and some become one.
int formula_factor_sum(FormulaGraph *graph, const ProgramSlot *slots, FormulaNode sum);
