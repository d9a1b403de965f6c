// Runs a matmul with its formula in the epilogue.
#pragma once

#include "backends/cuda/formula/modules.h"
#include "backends/kernels.h"

static inline int fused_variants(const FormulaCard *card)
{
    return card->hopper ? 2 : 1;
}

// Notes the kernel and gives NULL, or gives a constant text that says why the formula must be a pass of its own.
const char *fused_foresee(const Module **out, FormulaCard *card, const MatmulArgs *matmul);
// For a matmul that fused_foresee takes. The scale of its `narrowed` must be there.
int fused_launch(FormulaCard *card, const MatmulArgs *matmul, int variant, Error *err);
