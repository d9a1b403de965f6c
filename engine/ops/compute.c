// y = a formula of other tensors, in one pass each way.
#include "engine/formula.h"

typedef struct {
    PlanFormula *formula;
} ComputeNode;

static const Member members[] = {FORMULA(ComputeNode, formula), {0}};

static int check(const Checker *c, const PlanNode *node)
{
    const ComputeNode *a = node->attributes;
    if (!a->formula || node->width < 8 || node->width % 8)
        return fail(c->err, "it needs a formula, and a width that is a multiple of 8");
    return check_formula(c, a->formula, (FormulaPlace){.width = node->width});
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const ComputeNode *a = node->attributes;
    state->value = new_activation(w, node->width);
    formula_forward(w, a->formula, &(FormulaSite){.result.buffer = state->value}, "compute");
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const ComputeNode *a = node->attributes;
    FormulaSite site = {.dresult.buffer = state->gradient, .shares_dresult = true};
    formula_backward(w, a->formula, &site, "compute backward");
}

const Op op_compute = {"compute",           members, sizeof(ComputeNode), .check = check, .forward = forward,
                       .backward = backward};
