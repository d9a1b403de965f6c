// Training also minimises the mean of a formula over tokens and channels. Only its gradient is ever computed.
#include "engine/formula.h"

#include <assert.h>
#include <stdlib.h>

typedef struct {
    int channels;
    PlanFormula *formula;
} PenaltyNode;

static const Member members[] = {INT(PenaltyNode, channels, 8, MAX_WIDTH), FORMULA(PenaltyNode, formula), {0}};

static int check(const Checker *c, const PlanNode *node)
{
    const PenaltyNode *a = node->attributes;
    if (!a->formula || a->channels % 8)
        return fail(c->err, "it needs a formula, and a multiple of 8 channels");
    return check_formula(c, a->formula, (FormulaPlace){.width = a->channels});
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    (void)w, (void)node, (void)state;
}

static Buf filled(Walk *w, int width, double value)
{
    ProgramDraft draft = {.graph = formula_graph_new(width)};
    ProgramSlot slot = {SLOT_ACTIVATION, width, .per_row = true};
    program_add_store(&draft, slot, formula_constant(draft.graph, value));
    Program *program = NULL;
    int status = program_build(&program, &draft, &(Error){0});
    assert(status == 0);
    Buf buffer = new_activation(w, width);
    FormulaArgs args = {program, w->tokens, w->plan->seq, .arrays = {at(w, buffer)}};
    LAUNCH(w->launcher, formula, args, row_cost(w, "penalty", width));
    free(program);
    free(draft.graph);
    return buffer;
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    (void)state;
    const PenaltyNode *a = node->attributes;
    FormulaSite site = {.dresult.buffer = filled(w, a->channels, 1 / ((double)w->tokens * a->channels))};
    formula_backward(w, a->formula, &site, "penalty");
}

const Op op_penalty = {
    "penalty", members, sizeof(PenaltyNode), .is_loss = true, .check = check, .forward = forward, .backward = backward};
