// Stage s makes the arguments of the cuts that are s cuts deep. It has at most two passes: one over the matrix, then
// one over a single row for what does not differ by row. Nothing is stored only to be carried to a later stage, which
// computes it again. A new state is stored as soon as no later stage needs the old one, and is read from there on.
#include "formula/passes.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { NODES = FORMULA_MAX_NODES + 1, NOWHERE = 0 };

typedef struct {
    Rule *rule;
    RuleGraph *source;
    const FormulaNode *nodes;
    int stage, last_stage;
    bool needed[NODES];
    int depth[NODES];                 // the first stage that can compute it
    int home[NODES];                  // 1 + the array that holds it by now, or NOWHERE
    bool stored[RULE_MAX_STATES + 3]; // by output
} Cutter;

int rule_add_array(RuleGraph *graph, RuleArray array)
{
    graph->graph->full |= graph->array_count == RULE_MAX_ARRAYS;
    if (graph->graph->full)
        return 0;
    graph->arrays[graph->array_count] = array;
    return graph->array_count++;
}

static void measure(Cutter *c)
{
    const RuleGraph *source = c->source;
    for (int id = 1; id <= source->graph->count; id++) {
        const FormulaNode *node = &c->nodes[id];
        c->depth[id] = MAX(c->depth[node->a], MAX(c->depth[node->b], c->depth[node->c])) + (node->op == FORMULA_CALL);
    }
    for (const RuleOutput *output = source->outputs; output < source->outputs + source->output_count; output++) {
        c->needed[output->node] = true;
        c->last_stage = MAX(c->last_stage, c->depth[output->node]);
    }
    formula_mark_needed(source->graph, c->needed);
}

static bool is_cut_now(const Cutter *c, int id)
{
    return c->needed[id] && c->nodes[id].op == FORMULA_CALL && c->depth[id] == c->stage + 1;
}

static bool cut_takes_one_row(const Cutter *c, int id)
{
    return c->nodes[id].index == CUT_TOTAL && !(c->source->spans[c->nodes[id].a] & SPAN_ROW);
}

static bool output_takes_one_row(const Cutter *c, int i)
{
    return !(c->source->arrays[c->source->outputs[i].array].span & SPAN_ROW);
}

static void give_homes(int *home, const Cutter *c, const bool *chosen)
{
    for (int i = 0; i < c->source->output_count; i++) {
        const RuleOutput *output = &c->source->outputs[i];
        const RuleArray *array = &c->source->arrays[output->array];
        if (chosen[i] && array->kind != ARRAY_WORKING && array->span == c->source->spans[output->node] &&
            c->nodes[output->node].op != FORMULA_CONSTANT)
            home[output->node] = 1 + output->array;
    }
}

// Sets wanted[array] for each array whose old value a later stage reads, if this one stores the chosen outputs.
static void find_wanted(bool *wanted, const Cutter *c, const bool *chosen)
{
    bool later[NODES] = {0};
    int home[NODES];
    memcpy(home, c->home, sizeof home);
    give_homes(home, c, chosen);
    for (int i = 0; i < c->source->output_count; i++)
        later[c->source->outputs[i].node] |= !c->stored[i] && !chosen[i];
    for (int id = c->source->graph->count; id >= 1; id--) {
        const FormulaNode *node = &c->nodes[id];
        if (!later[id] || home[id] || is_cut_now(c, id))
            continue;
        later[node->a] = later[node->b] = later[node->c] = true;
        if (node->op == FORMULA_LOAD)
            wanted[node->index] = true;
    }
}

// Before the last stage, an output never causes a pass: it only joins one that a cut needs.
static void choose_outputs(bool *chosen, const Cutter *c)
{
    bool last = c->stage == c->last_stage, runs[2] = {last, last};
    for (int id = 1; id <= c->source->graph->count; id++)
        if (is_cut_now(c, id))
            runs[cut_takes_one_row(c, id)] = true;
    for (int i = 0; i < c->source->output_count; i++)
        chosen[i] =
            !c->stored[i] && c->depth[c->source->outputs[i].node] <= c->stage && runs[output_takes_one_row(c, i)];
    for (bool changed = true; changed;) {
        bool wanted[RULE_MAX_ARRAYS] = {0};
        find_wanted(wanted, c, chosen);
        changed = false;
        for (int i = 0; i < c->source->output_count; i++) {
            if (chosen[i] && wanted[c->source->outputs[i].array]) {
                chosen[i] = false;
                changed = true;
            }
        }
    }
}

typedef struct {
    const Cutter *cutter;
    RulePass *pass;
    ProgramDraft draft;
    int made[NODES];
} PassDraft;

static ProgramSlot slot_for(const PassDraft *p, RuleArray array)
{
    bool is_activation =
        array.kind == ARRAY_WORKING || array.kind == ARRAY_NORMALISED || array.kind == ARRAY_ORTHOGONAL;
    return (ProgramSlot){.type = is_activation ? SLOT_ACTIVATION : SLOT_FP32,
                         .cols = array.span & SPAN_COLUMN ? p->draft.graph->width : 1,
                         .per_row = array.span & SPAN_ROW || (p->pass->one_row && array.kind == ARRAY_STATE)};
}

static int note_slot(PassDraft *p, int slot, RuleArray array)
{
    if (slot < PROGRAM_MAX_SLOTS)
        p->pass->slots[slot] = array;
    return slot;
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by the graph's size
static int copy_node(PassDraft *p, int id)
{
    const Cutter *c = p->cutter;
    FormulaNode node = c->nodes[id];
    if (!id || p->made[id] || p->draft.graph->full)
        return p->made[id];
    if (c->home[id] || node.op == FORMULA_LOAD) {
        RuleArray array = c->source->arrays[c->home[id] ? c->home[id] - 1 : node.index];
        int slot = note_slot(p, program_add_slot(&p->draft, slot_for(p, array)), array);
        return p->made[id] = formula_load(p->draft.graph, slot);
    }
    node.a = copy_node(p, node.a);
    node.b = copy_node(p, node.b);
    node.c = copy_node(p, node.c);
    return p->made[id] = formula_add(p->draft.graph, node);
}

static void store(PassDraft *p, RuleArray array, int id)
{
    int node = copy_node(p, id);
    note_slot(p, program_add_store(&p->draft, slot_for(p, array), node), array);
}

// Stores a cut's argument, and gives the array in which its result will be.
static RuleArray store_cut(PassDraft *p, Rule *rule, const FormulaNode *node)
{
    if (node->index == CUT_NEWTON_SCHULZ) {
        store(p, (RuleArray){ARRAY_NORMALISED, rule->orthogonal_count, SPAN_WEIGHT}, node->a);
        return (RuleArray){ARRAY_ORTHOGONAL, rule->orthogonal_count++, SPAN_WEIGHT};
    }
    RuleArray sum = {ARRAY_SUM, rule->sum_floats, node->index == CUT_TOTAL ? SPAN_TENSOR : SPAN_COLUMN};
    rule->sum_floats += (int)roundup(span_size(sum.span, 1, p->draft.graph->width), 8); // for aligned loads
    store(p, sum, node->a);
    return sum;
}

static int add_pass(Cutter *c, const bool *chosen, bool one_row, Error *err)
{
    RuleGraph *source = c->source;
    PassDraft *p = xcalloc(1, sizeof *p);
    p->cutter = c;
    p->pass = &c->rule->passes[c->rule->pass_count];
    p->pass->one_row = one_row;
    p->draft.graph = formula_graph_new(source->graph->width);
    for (int id = 1; id <= source->graph->count; id++)
        if (is_cut_now(c, id) && cut_takes_one_row(c, id) == one_row)
            c->home[id] = 1 + rule_add_array(source, store_cut(p, c->rule, &c->nodes[id]));
    for (int i = 0; i < source->output_count; i++)
        if (chosen[i] && output_takes_one_row(c, i) == one_row)
            store(p, source->arrays[source->outputs[i].array], source->outputs[i].node);
    int status = 0;
    if (source->graph->full || (p->draft.store_count && program_build(&p->pass->program, &p->draft, err) < 0))
        status = fail(err, "it is too large: a pass holds %d operations on %d arrays and numbers; shorten it",
                      PROGRAM_MAX_NODES, PROGRAM_MAX_SLOTS);
    c->rule->pass_count += p->pass->program != NULL;
    free(p->draft.graph);
    free(p);
    return status;
}

int rule_cut(Rule *rule, RuleGraph *graph, Error *err)
{
    Cutter *c = xcalloc(1, sizeof *c);
    c->rule = rule;
    c->source = graph;
    c->nodes = graph->graph->nodes;
    measure(c);
    int status = 0;
    if (c->last_stage >= RULE_MAX_STAGES)
        status = fail(err, "%d totals, column means and orthogonalisations each wait for the last; the most is %d",
                      c->last_stage, RULE_MAX_STAGES - 1);
    for (; status == 0 && c->stage <= c->last_stage; c->stage++) {
        bool chosen[COUNT_OF(c->stored)] = {0};
        choose_outputs(chosen, c);
        status = add_pass(c, chosen, false, err) < 0 ? -1 : add_pass(c, chosen, true, err);
        give_homes(c->home, c, chosen);
        for (int i = 0; i < graph->output_count; i++)
            c->stored[i] |= chosen[i];
    }
    free(c);
    if (status == 0 && rule->orthogonal_count > RULE_MAX_ORTHOGONAL)
        return fail(err, "it calls orthogonalise() %d times; the most is %d", rule->orthogonal_count,
                    RULE_MAX_ORTHOGONAL);
    return status;
}
