// The forms of a checked formula that an op's own kernels can compute. The first two are told by the formula's program,
// so its spelling and its names do not count.
#pragma once

#include "plan/formula.h"

// Whether it is relu(its own value - a constant)^2.
bool formula_is_relu2(const Plan *plan, const PlanFormula *formula, float *threshold);

// Whether it only multiplies each group of its own value by a number that is the same for all tokens. If so, *gains is
// the same formula over one fp32 value for each group. It shares the text.
bool formula_is_gain(const Plan *plan, const PlanFormula *formula, PlanFormula *gains);

// If it is the DSL's key_offset alone, of a multiple of 16 channels, that many; else 0.
int formula_key_offset(const PlanFormula *formula, int head_dim);
