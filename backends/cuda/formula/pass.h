// Runs a program on a card, as a pass of its own.
#pragma once

#include "backends/cuda/formula/modules.h"
#include "backends/cuda/formula/row_layout.h"

// Notes the kernels that pass_launch would need.
void pass_foresee(FormulaCard *card, const FormulaArgs *args);
int pass_launch(FormulaCard *card, const FormulaArgs *args, Error *err);

// For any kernel that runs a program.
FormulaParams formula_params(const FormulaCard *card, const FormulaArgs *args);
void totals_foresee(FormulaCard *card, const Sums *sums);
// Adds up the parts that `blocks` blocks have left for each of `batch` matrices.
int totals_launch(FormulaCard *card, const FormulaParams *params, const Program *program, const Sums *sums, int blocks,
                  int batch, Error *err);
