// How a program lies in the epilogue of fused.cuh, or of fused_mma.cuh.
#pragma once

#include "backends/cuda/formula/row_layout.h"
#include "backends/kernels.h"

enum { FUSED_MAX_ARRAYS = 5 };

typedef struct {
    Placement placement;
    int hopper;
    int threads, warps, tile_rows, tile_cols, blocks_per_sm; // the warps are those that hold results
    int b_transposed, a_format;
    int halves; // 2 if the matmul's result is twice as wide as the program
    int span;   // panels of 64 channels in a part: enough for any reduction
    int sets;   // of panels, which the parts take in turn
    int copies; // the last outputs are the plain result, and leave at steps of their own
    int panels, stages, shared_bytes;
    int half_of[PROGRAM_MAX_SLOTS]; // which half of the matmul's result a slot is, or -1
    // What the copy engine moves. An input is a slot. An output is a store's number, or -1 - half for the plain result.
    int input_count, output_count, inputs[FUSED_MAX_ARRAYS], outputs[FUSED_MAX_ARRAYS];
    int narrowed_format, narrowed_count, narrowed[2]; // the stores that fill MatmulArgs.narrowed, from the left
    Sums sums;
} FusedLayout;

// NULL, or a constant text that says why the matmul's formula must be a pass of its own.
const char *fused_layout_choose(FusedLayout *out, const MatmulArgs *matmul, bool hopper);

// The kernel's source, which the caller frees.
char *fused_source(const Program *program, const FusedLayout *layout);
