#include "formula/program.h"

#include "base/buffer.h"
#include "base/memory.h"
#include "formula/factor.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

int program_add_slot(ProgramDraft *draft, ProgramSlot slot)
{
    assert(slot.cols > 0 && draft->graph->width % slot.cols == 0 && !(slot.tiled && slot.per_row));
    if (draft->slot_count < PROGRAM_MAX_SLOTS)
        draft->slots[draft->slot_count] = slot;
    return draft->slot_count++;
}

int program_add_store(ProgramDraft *draft, ProgramSlot slot, int node)
{
    assert(slot.type == SLOT_FP32 || (slot.per_row && slot.type == SLOT_ACTIVATION));
    int number = program_add_slot(draft, slot);
    if (number < PROGRAM_MAX_SLOTS)
        draft->stores[draft->store_count++] = (ProgramStore){node, number};
    return number;
}

int program_add_gradient(ProgramDraft *draft, ProgramSlot operand, int shares, int so_far)
{
    FormulaGraph *graph = draft->graph;
    int value = shares ? shares : formula_constant(graph, 0);
    if (shares && operand.per_row && operand.cols < graph->width)
        value = formula_add(graph, (FormulaNode){FORMULA_SUM, shares, .groups = operand.cols});
    return program_add_store(draft, operand, so_far ? formula_apply(graph, FORMULA_ADD, value, so_far, 0) : value);
}

// Moves shifts down to the leaves, by making each node again for each distance at which it is wanted.
typedef struct {
    const ProgramDraft *draft;
    FormulaGraph *out;
    int count;
    struct {
        int id, shift, made;
    } known[2 * FORMULA_MAX_NODES];
} Lowering;

// NOLINTBEGIN(misc-no-recursion): bounded by the graph's size
static int lower(Lowering *l, int id, int shift);

static int lower_shift(Lowering *l, const FormulaNode *node, int shift)
{
    int value = lower(l, node->a, shift + node->shift);
    if (l->out->nodes[value].op == FORMULA_LOAD && l->out->nodes[value].shift == shift + node->shift)
        return value;
    int inside = formula_add(l->out, (FormulaNode){FORMULA_INSIDE, .shift = shift + node->shift});
    return formula_apply(l->out, FORMULA_WHERE, inside, value, formula_constant(l->out, 0));
}

static int lower_node(Lowering *l, FormulaNode node, int shift)
{
    assert(node.op != FORMULA_CALL);
    if (node.op == FORMULA_SHIFT)
        return lower_shift(l, &node, shift);
    if (node.op == FORMULA_POSITION || node.op == FORMULA_RANDOM ||
        (node.op == FORMULA_LOAD && l->draft->slots[node.index].per_row))
        node.shift = shift;
    node.a = lower(l, node.a, shift);
    node.b = lower(l, node.b, shift);
    node.c = lower(l, node.c, shift);
    if (node.op == FORMULA_STOP)
        return node.a;
    if (node.op == FORMULA_SUM && l->draft->factors_sums)
        return formula_factor_sum(l->out, l->draft->slots, node);
    return node.op >= FORMULA_FIRST_OPERATION ? formula_apply(l->out, node.op, node.a, node.b, node.c)
                                              : formula_add(l->out, node);
}

static int lower(Lowering *l, int id, int shift)
{
    l->out->full |= l->count == COUNT_OF(l->known);
    if (!id || l->out->full)
        return 0;
    for (int i = l->count - 1; i >= 0; i--)
        if (l->known[i].id == id && l->known[i].shift == shift)
            return l->known[i].made;
    int place = l->count++;
    l->known[place].id = id;
    l->known[place].shift = shift;
    return l->known[place].made = lower_node(l, l->draft->graph->nodes[id], shift);
}
// NOLINTEND(misc-no-recursion)

static Digest key_of(const Program *program)
{
    Buffer text = {0};
    buffer_printf(&text, "%d", program->width);
    for (const ProgramSlot *slot = program->slots; slot < program->slots + program->slot_count; slot++)
        buffer_printf(&text, " %d,%d,%d,%d", slot->type, slot->cols, slot->per_row, slot->tiled);
    for (int i = 0; i < program->store_count; i++)
        buffer_printf(&text, " %d>%d", program->stores[i].node, program->stores[i].slot);
    buffer_append(&text, program->nodes, ((size_t)program->node_count + 1) * sizeof(FormulaNode));
    Digest key = sha256_of(text.data, text.size);
    buffer_free(&text);
    return key;
}

// With only the nodes that the stores need.
static Program *gather(const ProgramDraft *draft, const FormulaGraph *graph, const int *stored)
{
    bool needed[FORMULA_MAX_NODES + 1] = {0};
    int renumbered[FORMULA_MAX_NODES + 1] = {0};
    for (int i = 0; i < draft->store_count; i++)
        needed[stored[i]] = true;
    formula_mark_needed(graph, needed);
    Program *program = xcalloc(1, sizeof *program + ((size_t)graph->count + 1) * sizeof(FormulaNode));
    *program = (Program){graph->width, .slot_count = draft->slot_count, .store_count = draft->store_count};
    for (int id = 1; id <= graph->count; id++) {
        if (!needed[id])
            continue;
        FormulaNode *node = &program->nodes[renumbered[id] = ++program->node_count];
        *node = graph->nodes[id];
        node->a = renumbered[node->a];
        node->b = renumbered[node->b];
        node->c = renumbered[node->c];
    }
    memcpy(program->slots, draft->slots, sizeof draft->slots);
    for (int i = 0; i < draft->store_count; i++)
        program->stores[i] = (ProgramStore){renumbered[stored[i]], draft->stores[i].slot};
    program->key = key_of(program);
    return program;
}

int program_build(Program **out, const ProgramDraft *draft, Error *err)
{
    if (draft->slot_count > PROGRAM_MAX_SLOTS)
        return fail(err, "with its gradients it reads and writes %d arrays, and the most is %d; split it in two",
                    draft->slot_count, PROGRAM_MAX_SLOTS);
    Lowering *l = xcalloc(1, sizeof *l);
    l->draft = draft;
    l->out = formula_graph_new(draft->graph->width);
    l->out->full = draft->graph->full;
    int stored[PROGRAM_MAX_SLOTS];
    for (int i = 0; i < draft->store_count; i++) {
        stored[i] = lower(l, draft->stores[i].node, 0);
        if (!draft->slots[draft->stores[i].slot].per_row)
            stored[i] = formula_gather_factors(l->out, draft->slots, stored[i]);
    }
    Program *program = l->out->full ? NULL : gather(draft, l->out, stored);
    free(l->out);
    free(l);
    if (!program || program->node_count > PROGRAM_MAX_NODES) {
        free(program);
        return fail(err,
                    "with its gradients, and a copy of all that stands inside each prev(), it has more than %d "
                    "operations; split it in two",
                    PROGRAM_MAX_NODES);
    }
    *out = program;
    return 0;
}

bool program_loads(const Program *program, int slot)
{
    for (int id = 1; id <= program->node_count; id++)
        if (program->nodes[id].op == FORMULA_LOAD && program->nodes[id].index == slot)
            return true;
    return false;
}

void program_find_varying(bool *by_row, const Program *program)
{
    by_row[0] = false;
    for (int id = 1; id <= program->node_count; id++) {
        const FormulaNode *node = &program->nodes[id];
        by_row[id] = node->op == FORMULA_POSITION || node->op == FORMULA_INSIDE || node->op == FORMULA_RANDOM ||
                     (node->op == FORMULA_LOAD && program->slots[node->index].per_row) || by_row[node->a] ||
                     by_row[node->b] || by_row[node->c];
    }
}
