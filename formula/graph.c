#include "formula/graph.h"

#include "base/memory.h"

#include <string.h>

FormulaGraph *formula_graph_new(int width)
{
    FormulaGraph *graph = xcalloc(1, sizeof *graph);
    graph->width = width;
    return graph;
}

int formula_add(FormulaGraph *graph, FormulaNode node)
{
    uint32_t words[sizeof node / 4], other[sizeof node / 4], hash = 0;
    memcpy(words, &node, sizeof node);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        hash = (hash ^ words[i]) * 0x9e3779b1U + (hash >> 15);
    size_t at = (hash >> 16) % COUNT_OF(graph->by_hash);
    for (; graph->by_hash[at]; at = (at + 1) % COUNT_OF(graph->by_hash)) {
        memcpy(other, &graph->nodes[graph->by_hash[at]], sizeof node);
        if (memcmp(words, other, sizeof words) == 0)
            return graph->by_hash[at];
    }
    graph->full |= graph->count == FORMULA_MAX_NODES;
    if (graph->full)
        return 0;
    graph->nodes[++graph->count] = node;
    graph->by_hash[at] = (uint16_t)graph->count;
    return graph->count;
}

int formula_constant(FormulaGraph *graph, double value)
{
    return formula_add(graph, (FormulaNode){FORMULA_CONSTANT, .value = (float)value});
}

int formula_load(FormulaGraph *graph, int slot)
{
    return formula_add(graph, (FormulaNode){FORMULA_LOAD, .index = slot});
}

bool formula_is_constant(const FormulaGraph *graph, int id, float *value)
{
    *value = graph->nodes[id].value;
    return graph->nodes[id].op == FORMULA_CONSTANT;
}

float formula_fold(FormulaOp op, float a, float b, float c)
{
    switch (op) {
#define FOLD(enumerator, name, arguments, value) \
    case FORMULA_##enumerator:                   \
        return value;
        FORMULA_OPERATIONS(FOLD)
#undef FOLD
    default:
        return NAN;
    }
}

static bool is(const FormulaGraph *graph, int id, float wanted)
{
    float value = 0;
    return formula_is_constant(graph, id, &value) && value == wanted;
}

// By squaring, which is exact for negative bases and far cheaper than powf.
static int whole_power(FormulaGraph *graph, int base, int exponent)
{
    int result = formula_constant(graph, 1);
    for (; exponent; exponent /= 2) {
        if (exponent % 2)
            result = formula_apply(graph, FORMULA_MULTIPLY, result, base, 0);
        if (exponent > 1)
            base = formula_apply(graph, FORMULA_MULTIPLY, base, base, 0);
    }
    return result;
}

int formula_apply(FormulaGraph *graph, FormulaOp op, int a, int b, int c)
{
    float x = 0, y = 0, z = 0;
    bool knows_a = formula_is_constant(graph, a, &x), knows_b = formula_is_constant(graph, b, &y);
    if (knows_a && (!b || knows_b) && (!c || formula_is_constant(graph, c, &z)))
        return formula_constant(graph, formula_fold(op, x, y, z));
    if (op == FORMULA_WHERE && knows_a)
        return x != 0 ? b : c;
    if (op == FORMULA_CHAIN && knows_b && isfinite(y))
        op = FORMULA_MULTIPLY;
    if ((op == FORMULA_ADD && is(graph, a, 0)) || (op == FORMULA_MULTIPLY && is(graph, a, 1)))
        return b;
    if (((op == FORMULA_ADD || op == FORMULA_SUBTRACT) && is(graph, b, 0)) ||
        ((op == FORMULA_MULTIPLY || op == FORMULA_DIVIDE) && is(graph, b, 1)))
        return a;
    if (op == FORMULA_POWER && knows_b && y >= 0 && y <= 16 && y == floorf(y))
        return whole_power(graph, a, (int)y);
    bool swaps = (op == FORMULA_ADD || op == FORMULA_MULTIPLY) && a > b;
    return formula_add(graph, (FormulaNode){op, swaps ? b : a, swaps ? a : b, .c = c});
}

void formula_mark_needed(const FormulaGraph *graph, bool *needed)
{
    for (int id = graph->count; id >= 1; id--) {
        const FormulaNode *node = &graph->nodes[id];
        if (needed[id])
            needed[node->a] = needed[node->b] = needed[node->c] = true;
    }
}
