#include "formula/factor.h"

#include "base/memory.h"

#include <stdlib.h>

// A node that differs from row to row is its base times a factor that does not.
typedef struct {
    bool by_row, needed;
    int base, factor;
} Term;

static bool is_zero(const FormulaGraph *graph, int id)
{
    float value = 0;
    return formula_is_constant(graph, id, &value) && value == 0;
}

// The base of two values that are added or chosen between, or 0 if they have none in common.
static int common_base(const FormulaGraph *graph, const Term *terms, int a, int b)
{
    if (is_zero(graph, a) || is_zero(graph, b))
        return terms[a].base + terms[b].base;
    return terms[a].base == terms[b].base ? terms[a].base : 0;
}

static int base_of(const FormulaGraph *graph, const Term *terms, const FormulaNode *node)
{
    switch (node->op) {
    case FORMULA_MULTIPLY:
        return terms[node->a].by_row && terms[node->b].by_row ? 0 : terms[node->a].base + terms[node->b].base;
    case FORMULA_CHAIN:
        return terms[node->b].by_row ? 0 : terms[node->a].base;
    case FORMULA_ADD:
    case FORMULA_SUBTRACT:
        return common_base(graph, terms, node->a, node->b);
    case FORMULA_WHERE:
        return terms[node->a].by_row ? 0 : common_base(graph, terms, node->b, node->c);
    default:
        return 0;
    }
}

int formula_gather_factors(FormulaGraph *graph, const ProgramSlot *slots, int id)
{
    Term *terms = xcalloc((size_t)id + 1, sizeof *terms);
    for (int i = 1; i <= id; i++) {
        const FormulaNode *node = &graph->nodes[i];
        terms[i].by_row = node->op == FORMULA_POSITION || node->op == FORMULA_INSIDE || node->op == FORMULA_RANDOM ||
                          (node->op == FORMULA_LOAD && slots[node->index].per_row) || terms[node->a].by_row ||
                          terms[node->b].by_row || terms[node->c].by_row;
        int base = base_of(graph, terms, node);
        terms[i].base = base || !terms[i].by_row ? base : i;
    }
    int base = terms[id].base, steps = 0;
    terms[id].needed = base != 0;
    for (int i = id; i > base; i--)
        if (terms[i].needed && terms[i].by_row) {
            const FormulaNode *node = &graph->nodes[i];
            terms[node->a].needed = terms[node->b].needed = terms[node->c].needed = true;
            steps++;
        }
    // The factor is what the same steps make of 1.
    FormulaOp product = FORMULA_MULTIPLY;
    for (int i = 1; steps > 1 && i <= id; i++) {
        FormulaNode node = graph->nodes[i];
        if (!terms[i].by_row || i == base) {
            terms[i].factor = i == base ? formula_constant(graph, 1) : i;
        } else if (terms[i].needed) {
            terms[i].factor =
                formula_apply(graph, node.op, terms[node.a].factor, terms[node.b].factor, terms[node.c].factor);
            product = node.op == FORMULA_CHAIN ? FORMULA_CHAIN : product;
        }
    }
    int result = steps > 1 ? formula_apply(graph, product, base, terms[id].factor, 0) : id;
    free(terms);
    return result;
}
