// Arithmetic as a graph. Nodes have ids from 1, and come after their arguments; id 0 is none. Equal nodes are made
// once, and constants are folded. Past FORMULA_MAX_NODES the graph is `full` and makes only id 0, so that callers check
// once.
#pragma once

#include "formula/operations.h"

#include <stdbool.h>
#include <stdint.h>

enum { FORMULA_MAX_NODES = 2048 };

typedef struct {
    FormulaOp op;
    int a, b, c;
    int index, groups, shift;
    float value;
} FormulaNode;

typedef struct {
    int width, count;
    bool full;
    FormulaNode nodes[FORMULA_MAX_NODES + 1];
    uint16_t by_hash[2 * FORMULA_MAX_NODES];
} FormulaGraph;

// The caller frees it.
FormulaGraph *formula_graph_new(int width);
int formula_add(FormulaGraph *graph, FormulaNode node);
int formula_constant(FormulaGraph *graph, double value);
int formula_load(FormulaGraph *graph, int slot);
// One of FORMULA_OPERATIONS; arguments that it does not take are 0.
int formula_apply(FormulaGraph *graph, FormulaOp op, int a, int b, int c);
// Its value; NaN for any other op.
float formula_fold(FormulaOp op, float a, float b, float c);
bool formula_is_constant(const FormulaGraph *graph, int id, float *value);
// Sets needed[id] for all that the nodes already marked there depend on. It has count + 1 entries.
void formula_mark_needed(const FormulaGraph *graph, bool *needed);
