#include "plan/formula_forms.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool training_program(PlacedProgram *out, const Plan *plan, const PlanFormula *formula)
{
    return formula_program(out, plan, formula, (FormulaVariant){.pass = FORMULA_TRAINING}, &(Error){0}) == 0;
}

static bool is_own(const PlacedProgram *placed, int id)
{
    const FormulaNode *node = &placed->program->nodes[id];
    return node->op == FORMULA_LOAD && node->index == placed->values[0] && !node->shift;
}

// Whether one of two arguments is a constant. *other is then the other.
static bool has_constant(const FormulaNode *nodes, int id, float *constant, int *other)
{
    bool first = nodes[nodes[id].a].op == FORMULA_CONSTANT;
    const FormulaNode *node = &nodes[first ? nodes[id].a : nodes[id].b];
    *constant = node->value;
    *other = first ? nodes[id].b : nodes[id].a;
    return node->op == FORMULA_CONSTANT;
}

static bool is_relu2(const PlacedProgram *placed, float *threshold)
{
    const FormulaNode *nodes = placed->program->nodes, *square = &nodes[placed->program->stores[0].node];
    float constant = 0;
    int inner = 0, x = 0;
    if (square->op != FORMULA_MULTIPLY || square->a != square->b || nodes[square->a].op != FORMULA_LARGER ||
        !has_constant(nodes, square->a, &constant, &inner) || constant != 0)
        return false;
    bool adds = nodes[inner].op == FORMULA_ADD, subtracts = nodes[inner].op == FORMULA_SUBTRACT;
    bool shifted = (adds || subtracts) && has_constant(nodes, inner, &constant, &x) && (adds || x == nodes[inner].a);
    *threshold = !shifted ? 0 : adds ? -constant : constant;
    return is_own(placed, shifted ? x : inner);
}

bool formula_is_relu2(const Plan *plan, const PlanFormula *formula, float *threshold)
{
    PlacedProgram placed;
    bool found = training_program(&placed, plan, formula) && is_relu2(&placed, threshold);
    free(placed.program);
    return found;
}

static bool is_gain(const PlacedProgram *placed, int groups)
{
    const Program *program = placed->program;
    for (int i = 0; i < program->slot_count; i++) {
        const ProgramSlot *slot = &program->slots[i];
        bool by_group = !slot->per_row && (slot->cols == 1 || (slot->cols == groups && !slot->tiled));
        if (!by_group && i != placed->values[0] && i != placed->result)
            return false;
    }
    for (int id = 1; id <= program->node_count; id++) {
        FormulaOp op = program->nodes[id].op;
        if (op != FORMULA_CONSTANT && op != FORMULA_LOAD && op < FORMULA_FIRST_OPERATION)
            return false;
    }
    bool by_row[PROGRAM_MAX_NODES + 1];
    program_find_varying(by_row, program);
    int id = program->stores[0].node;
    while (!is_own(placed, id)) {
        const FormulaNode *node = &program->nodes[id];
        if ((node->op == FORMULA_MULTIPLY || node->op == FORMULA_DIVIDE) && !by_row[node->b])
            id = node->a;
        else if (node->op == FORMULA_MULTIPLY && !by_row[node->a])
            id = node->b;
        else
            return false;
    }
    return true;
}

bool formula_is_gain(const Plan *plan, const PlanFormula *formula, PlanFormula *gains)
{
    int groups = formula->place.groups;
    *gains = *formula;
    gains->place = (FormulaPlace){groups, .own = {{formula->place.own[0].name, .fp32 = true}}, .no_tokens = true,
                                  .no_tensors = true, .fp32 = true};
    PlacedProgram wide = {0}, narrow = {0};
    // The two differ if the formula uses width().
    bool found = training_program(&wide, plan, formula) && is_gain(&wide, groups) &&
                 training_program(&narrow, plan, gains) && wide.program->node_count == narrow.program->node_count &&
                 memcmp(wide.program->nodes, narrow.program->nodes,
                        ((size_t)wide.program->node_count + 1) * sizeof(FormulaNode)) == 0;
    free(wide.program);
    free(narrow.program);
    return found;
}

int formula_key_offset(const PlanFormula *formula, int head_dim)
{
    for (int channels = 16; channels <= head_dim; channels += 16) {
        char text[128];
        snprintf(text, sizeof text, "channel() - %d * floor((channel() + 0.5) / %d) < %d ? k : prev(k)", head_dim / 2,
                 head_dim / 2, (head_dim - channels) / 2);
        if (strcmp(formula->text, text) == 0)
            return channels;
    }
    return 0;
}
