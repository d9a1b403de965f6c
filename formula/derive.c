#include "formula/derive.h"

#include "base/memory.h"
#include "formula/parse.h"

#include <assert.h>
#include <stdlib.h>

// The gradient of each argument a, b and c, from the result y and its gradient g. NULL is none. Where a formula chooses
// between branches, _chain keeps an infinity in the one not taken out of the gradient.
static const char *const rules[FORMULA_OP_COUNT][3] = {
    [FORMULA_ADD] = {"g", "g"},
    [FORMULA_SUBTRACT] = {"g", "-g"},
    [FORMULA_MULTIPLY] = {"_chain(g, b)", "_chain(g, a)"},
    [FORMULA_DIVIDE] = {"_chain(g, 1 / b)", "_chain(g, -y / b)"},
    [FORMULA_WHERE] = {NULL, "a ? g : 0", "a ? 0 : g"},
    [FORMULA_SMALLER] = {"a < b ? g : 0", "a < b ? 0 : g"},
    [FORMULA_LARGER] = {"b < a ? g : 0", "b < a ? 0 : g"},
    [FORMULA_POWER] = {"a == 0 && b < 1 ? 0 : _chain(g, b * pow(a, b - 1))", "a > 0 ? _chain(g, y * log(a)) : 0"},
    [FORMULA_EXP] = {"_chain(g, y)"},
    [FORMULA_EXPM1] = {"_chain(g, exp(a))"},
    [FORMULA_LOG] = {"_chain(g, 1 / a)"},
    [FORMULA_LOG1P] = {"_chain(g, 1 / (1 + a))"},
    [FORMULA_SQRT] = {"y == 0 ? 0 : _chain(g, 0.5 / y)"},
    [FORMULA_RSQRT] = {"_chain(g, -0.5 * y * y * y)"},
    [FORMULA_TANH] = {"_chain(g, 1 - y * y)"},
    [FORMULA_SIGMOID] = {"_chain(g, y * (1 - y))"},
    [FORMULA_ERF] = {"_chain(g, 1.12837916710 * exp(-a * a))"},
    [FORMULA_SIN] = {"_chain(g, cos(a))"},
    [FORMULA_COS] = {"_chain(g, -sin(a))"},
    [FORMULA_ABS] = {"_chain(g, sign(a))"},
    // Here b is the number of groups. Channels that tie for the highest share its gradient.
    [FORMULA_SUM] = {"sum(g, b)"},
    [FORMULA_HIGHEST] = {"a == y ? sum(g, b) / sum(a == y, b) : 0"},
};

static bool passes_gradient(const FormulaNode *node, int argument)
{
    return rules[node->op][argument] || (node->op == FORMULA_SHIFT && argument == 0);
}

static int argument_gradient(FormulaGraph *graph, int id, int argument, int gradient)
{
    FormulaNode node = graph->nodes[id];
    if (node.op == FORMULA_SHIFT)
        return formula_add(graph, (FormulaNode){FORMULA_SHIFT, gradient, .shift = -node.shift});
    int b = node.groups ? formula_constant(graph, node.groups) : node.b;
    return formula_expand(graph, rules[node.op][argument], (int[5]){node.a, b, node.c, id, gradient});
}

// Outside branches there is nothing to keep out, and a plain product is cheaper.
static void drop_guards(FormulaGraph *graph, int first)
{
    for (int id = first; id <= graph->count; id++)
        if (graph->nodes[id].op == FORMULA_CHAIN)
            graph->nodes[id].op = FORMULA_MULTIPLY;
}

void formula_derive(int *gradients, FormulaGraph *graph, int result, int seed, const int *leaves, int leaf_count)
{
    int count = graph->count, *of = xcalloc((size_t)count + 1, sizeof *of);
    bool *learns = xcalloc((size_t)count + 1, sizeof *learns),
         *in_branch = xcalloc((size_t)count + 1, sizeof *in_branch);
    for (int i = 0; i < leaf_count; i++)
        learns[leaves[i]] = leaves[i] != 0;
    for (int id = 1; id <= result; id++) {
        const FormulaNode *node = &graph->nodes[id];
        assert(node->op != FORMULA_CALL);
        learns[id] |= (learns[node->a] && passes_gradient(node, 0)) || (learns[node->b] && passes_gradient(node, 1)) ||
                      (learns[node->c] && passes_gradient(node, 2));
    }
    of[result] = seed;
    for (int id = result; id >= 1; id--) {
        const FormulaNode *node = &graph->nodes[id];
        const int arguments[] = {node->a, node->b, node->c};
        for (int i = 0; i < 3 && of[id]; i++) {
            int argument = arguments[i];
            if (!learns[argument] || !passes_gradient(node, i))
                continue;
            int first = graph->count + 1, part = argument_gradient(graph, id, i, of[id]);
            if (!in_branch[id])
                drop_guards(graph, first);
            in_branch[argument] |= in_branch[id] || node->op == FORMULA_WHERE || node->op == FORMULA_SHIFT;
            of[argument] = of[argument] ? formula_apply(graph, FORMULA_ADD, of[argument], part, 0) : part;
        }
    }
    for (int i = 0; i < leaf_count; i++)
        gradients[i] = of[leaves[i]];
    free(learns);
    free(in_branch);
    free(of);
}
