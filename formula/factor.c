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

// Sets same[id] for the nodes up to `last`: whether the value is the same in all channels of each group.
static void find_same_in_groups(bool *same, const FormulaGraph *graph, const ProgramSlot *slots, int last, int groups)
{
    same[0] = true;
    for (int id = 1; id <= last; id++) {
        const FormulaNode *node = &graph->nodes[id];
        if (node->op == FORMULA_LOAD)
            same[id] = !slots[node->index].tiled && groups % slots[node->index].cols == 0;
        else if (node->op == FORMULA_SUM || node->op == FORMULA_HIGHEST)
            same[id] = groups % node->groups == 0;
        else if (node->op >= FORMULA_FIRST_OPERATION)
            same[id] = same[node->a] && same[node->b] && same[node->c];
        else
            same[id] = node->op == FORMULA_CONSTANT;
    }
}

static int by_number(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

int formula_factor_sum(FormulaGraph *graph, const ProgramSlot *slots, FormulaNode sum)
{
    enum { MAX_FACTORS = 16 };
    bool same[FORMULA_MAX_NODES + 1];
    find_same_in_groups(same, graph, slots, sum.a, sum.groups);
    int factors[MAX_FACTORS] = {sum.a}, count = 1;
    for (int i = 0; i < count; i++) {
        while (count < MAX_FACTORS && !same[factors[i]] && graph->nodes[factors[i]].op == FORMULA_MULTIPLY) {
            factors[count++] = graph->nodes[factors[i]].b;
            factors[i] = graph->nodes[factors[i]].a;
        }
    }
    qsort(factors, (size_t)count, sizeof *factors, by_number); // so that equal products become one node
    int one = formula_constant(graph, 1), inside = one, outside = one;
    for (int i = 0; i < count; i++) {
        int *product = same[factors[i]] ? &outside : &inside;
        *product = formula_apply(graph, FORMULA_MULTIPLY, *product, factors[i], 0);
    }
    if (inside == one || outside == one)
        return formula_add(graph, sum);
    sum.a = inside;
    return formula_apply(graph, FORMULA_MULTIPLY, formula_add(graph, sum), outside, 0);
}
