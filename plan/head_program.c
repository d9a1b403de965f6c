#include "plan/head_program.h"

#include "base/memory.h"
#include "formula/derive.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_LEAVES = 1 + HEAD_FORMULAS * MAX_FORMULA_OPERANDS };

// Over the final logits a and a target's number b, which is negative for none. The largest logit is taken off first,
// as a huge one would swallow the logarithm and make equal logits score 0.
#define SOFTMAX_PARTS "s = a - stop_gradient(amax(a)); e = exp(s); hit = channel() == b; "
static const char cross_entropy[] = SOFTMAX_PARTS "b < 0 ? 0 : log(sum(e)) - sum(hit ? s : 0)";
static const char its_gradient[] = SOFTMAX_PARTS "(e * (1 / sum(e)) - hit) * c";

typedef struct {
    const Plan *plan;
    ProgramDraft draft;
    int leaves[MAX_LEAVES]; // the logits, and then each of out->operands that learns
    HeadProgram *out;
} HeadDraft;

static int expand(HeadDraft *d, const char *text, int a, int b, int c)
{
    return formula_expand(d->draft.graph, text, (int[5]){a, b, c});
}

static int target_node(HeadDraft *d, int later)
{
    if (d->out->targets[later] == NO_SLOT)
        d->out->targets[later] = program_add_slot(&d->draft, (ProgramSlot){SLOT_INT32, 1, .per_row = true});
    return formula_load(d->draft.graph, d->out->targets[later]);
}

static int operand_node(HeadDraft *d, const PlanOperand *operand)
{
    HeadProgram *out = d->out;
    if (!operand->param && !operand->schedule)
        return formula_constant(d->draft.graph, operand->number);
    for (int i = 0; i < out->operand_count; i++) {
        const PlanOperand *known = out->operands[i].is;
        if (known->param == operand->param && known->schedule == operand->schedule && known->tiled == operand->tiled)
            return formula_load(d->draft.graph, out->operands[i].value);
    }
    int i = out->operand_count++;
    out->operands[i].is = operand;
    out->operands[i].value = program_add_slot(&d->draft, operand_slot(d->plan, operand));
    out->operands[i].gradient = NO_SLOT;
    int node = formula_load(d->draft.graph, out->operands[i].value);
    d->leaves[1 + i] = operand->param ? node : 0;
    return node;
}

// `names` holds those that the place gives.
static int parse(int *result, HeadDraft *d, const PlanFormula *formula, Bindings *names, Error *err)
{
    const PlanOperand *first = formula->operands, *end = first + formula->operand_count;
    for (const PlanOperand *operand = first; operand < end; operand++)
        if (bindings_add(names, operand->name, operand_node(d, operand), err) < 0)
            return formula_fail_at(formula, err);
    if (formula_parse(result, d->draft.graph, names, &(Dialect){0}, formula->text, err) < 0)
        return formula_fail_at(formula, err);
    for (const PlanOperand *operand = first; operand < end; operand++) {
        if (operand->param && !bindings_find(names, operand->name)->used) {
            error_set(err, "the formula never uses its operand %s; use it or remove it", operand->name);
            return formula_fail_at(formula, err);
        }
    }
    return 0;
}

static int parse_logits(int *z, HeadDraft *d, const PlanFormula *formula, Error *err)
{
    Bindings names = {0};
    return bindings_add(&names, "z", *z, err) < 0 ? -1 : parse(z, d, formula, &names, err);
}

static int parse_objective(int *result, HeadDraft *d, const PlanFormula *formula, int z, Error *err)
{
    Bindings names = {0};
    bindings_add(&names, "z", z, err);
    bindings_add(&names, "target", expand(d, "channel() == a", target_node(d, 0), 0, 0), err);
    for (int later = 0; later < MAX_TOKENS_AHEAD; later++) {
        char name[FORMULA_NAME_SIZE] = "loss";
        if (later)
            snprintf(name, sizeof name, "loss%d", later + 1);
        bindings_add(&names, name, expand(d, cross_entropy, z, target_node(d, later), 0), err);
    }
    return parse(result, d, formula, &names, err);
}

static void store_gradients(HeadDraft *d, int result, int seed)
{
    HeadProgram *out = d->out;
    int shares[MAX_LEAVES];
    formula_derive(shares, d->draft.graph, result, seed, d->leaves, MAX_LEAVES);
    out->result = program_add_gradient(&d->draft, d->draft.slots[out->logits], shares[0], 0);
    for (int i = 0; i < out->operand_count; i++)
        if (shares[1 + i])
            out->operands[i].gradient =
                program_add_gradient(&d->draft, operand_slot(d->plan, out->operands[i].is), shares[1 + i], 0);
}

static int draft_pass(HeadDraft *d, const PlanHead *head, HeadPass pass, int64_t tokens, Error *err)
{
    FormulaGraph *graph = d->draft.graph;
    ProgramSlot logits = {SLOT_ACTIVATION, graph->width, .per_row = true};
    int z = d->leaves[0] = formula_load(graph, d->out->logits = program_add_slot(&d->draft, logits));
    if (head->on_logits && parse_logits(&z, d, head->on_logits, err) < 0)
        return -1;
    if (pass == HEAD_LOGITS) {
        d->out->result = program_add_store(&d->draft, logits, z);
        return 0;
    }
    if (head->softcap != 0)
        z = expand(d, "b * tanh(a * (1 / b))", z, formula_constant(graph, head->softcap), 0);
    // The min() makes a compiler round each logit, where it could have fused the last product with a subtraction.
    int final = expand(d, "min(a, 3e38)", z, 0, 0), next = target_node(d, 0), objective = 0;
    if (!head->extra)
        d->out->losses = program_add_store(&d->draft, (ProgramSlot){SLOT_FP32, 1, .per_row = true},
                                           expand(d, cross_entropy, final, next, 0));
    if (pass == HEAD_SCORING)
        return 0;
    if (!head->objective) {
        store_gradients(d, z, expand(d, its_gradient, final, next, formula_constant(graph, 1 / (double)tokens)));
        return 0;
    }
    if (parse_objective(&objective, d, head->objective, final, err) < 0)
        return -1;
    store_gradients(d, objective, formula_constant(graph, 1 / ((double)tokens * graph->width)));
    return 0;
}

static int build(HeadProgram *out, const Plan *plan, const PlanHead *head, HeadPass pass, int64_t tokens, Error *err)
{
    *out = (HeadProgram){.result = NO_SLOT, .losses = NO_SLOT};
    for (int i = 0; i < MAX_TOKENS_AHEAD; i++)
        out->targets[i] = NO_SLOT;
    HeadDraft d = {plan, {.graph = formula_graph_new(plan->vocab)}, .out = out};
    int status = draft_pass(&d, head, pass, tokens, err) < 0 ? -1 : program_build(&out->program, &d.draft, err);
    free(d.draft.graph);
    for (int i = 0; status == 0 && i < MAX_TOKENS_AHEAD; i++)
        if (!program_loads(out->program, out->targets[i]))
            out->targets[i] = NO_SLOT;
    return status;
}

bool head_is_scored(const PlanNode *node)
{
    return strcmp(node->op->name, "head_loss") == 0 && !((const PlanHead *)node->attributes)->extra;
}

int head_program_check(const Checker *c, const PlanHead *head)
{
    Plan *plan = c->plan;
    FormulaPlace place = {plan->vocab, .no_tokens = true, .no_tensors = true};
    if ((head->on_logits && check_formula_operands(c, head->on_logits, place) < 0) ||
        (head->objective && check_formula_operands(c, head->objective, place) < 0))
        return -1;
    for (HeadPass pass = HEAD_LOGITS; pass <= HEAD_TRAINING; pass++) {
        HeadProgram built;
        if (build(&built, plan, head, pass, (int64_t)plan->rows * plan->seq, c->err) < 0)
            return -1;
        for (int later = plan->later_targets; later < MAX_TOKENS_AHEAD; later++)
            plan->later_targets = built.targets[later] == NO_SLOT ? plan->later_targets : later;
        plan->operations += built.program->node_count;
        free(built.program);
    }
    return 0;
}

HeadProgram head_program(const Plan *plan, const PlanHead *head, HeadPass pass, int64_t tokens)
{
    HeadProgram built;
    int status = build(&built, plan, head, pass, tokens, &(Error){0});
    assert(status == 0);
    return built;
}
