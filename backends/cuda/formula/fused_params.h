// What a matmul with a generated epilogue is launched with. The host and the kernel each define TensorMap first.
#pragma once

#include "backends/cuda/formula/params.h"
#include "backends/cuda/hopper/matmul_grid.h"

enum { FUSED_MAX_MAPS = 5 };

typedef struct {
    TensorMap a, b, inputs[FUSED_MAX_MAPS], outputs[FUSED_MAX_MAPS];
    TileGrid grid;
    FormulaParams formula;
} FusedParams;
