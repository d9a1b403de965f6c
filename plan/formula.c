#include "plan/formula.h"

#include "backends/kernels.h"
#include "formula/derive.h"
#include "plan/source.h"

#include <stdlib.h>
#include <string.h>

// As a variant's so_far: each gradient is added to, but for one that is all zeros, which is then stored.
#define LARGEST_VARIANT UINT32_MAX

typedef struct {
    const Plan *plan;
    const PlanFormula *formula;
    ProgramDraft draft;
    Bindings bindings;
    int leaves[MAX_FORMULA_VALUES]; // of the values that learn
    PlacedProgram *out;
} Placing;

static ProgramSlot row_slot(int cols, bool fp32)
{
    return (ProgramSlot){fp32 ? SLOT_FP32 : SLOT_ACTIVATION, cols, .per_row = true};
}

ProgramSlot operand_slot(const Plan *plan, const PlanOperand *operand)
{
    if (operand->tensor)
        return row_slot(plan->nodes[operand->tensor].width, plan->nodes[operand->tensor].op->narrow);
    return (ProgramSlot){SLOT_FP32, operand->param ? (int)plan_elements(plan, operand->param) : 1,
                         .tiled = operand->tiled};
}

static int load_new(Placing *p, int *number, ProgramSlot slot)
{
    *number = program_add_slot(&p->draft, slot);
    return formula_load(p->draft.graph, *number);
}

static int operand_node(Placing *p, int index)
{
    const PlanOperand *operands = p->formula->operands, *operand = &operands[index];
    if (!operand->tensor && !operand->param && !operand->schedule)
        return formula_constant(p->draft.graph, operand->number);
    for (int i = 0; i < index; i++)
        if (!operand->schedule && operands[i].tensor == operand->tensor && operands[i].param == operand->param &&
            operands[i].tiled == operand->tiled)
            return p->leaves[MAX_OWN_NAMES + i];
    int node = load_new(p, &p->out->values[MAX_OWN_NAMES + index], operand_slot(p->plan, operand));
    p->leaves[MAX_OWN_NAMES + index] = operand->schedule ? 0 : node;
    return node;
}

static int bind_names(Placing *p, Error *err)
{
    const FormulaPlace *place = &p->formula->place;
    for (int i = 0; i < MAX_OWN_NAMES && place->own[i].name; i++) {
        const OwnName *own = &place->own[i];
        p->leaves[i] = load_new(p, &p->out->values[i], row_slot(own->cols ? own->cols : place->width, own->fp32));
        if (bindings_add(&p->bindings, own->name, p->leaves[i], err) < 0)
            return -1;
    }
    for (int i = 0; i < p->formula->operand_count; i++)
        if (bindings_add(&p->bindings, p->formula->operands[i].name, operand_node(p, i), err) < 0)
            return -1;
    return 0;
}

// Unused parts would cost time, and make equal experiments look different.
static int check_all_used(Placing *p, Error *err)
{
    for (int i = 0; i < MAX_OWN_NAMES; i++)
        if (p->formula->place.own[i].needed && !p->bindings.items[i].used)
            return fail(err, "the formula never uses %s, which this place gives it", p->bindings.items[i].name);
    for (int i = 0; i < p->formula->operand_count; i++) {
        const PlanOperand *operand = &p->formula->operands[i];
        if ((operand->tensor || operand->param) && !bindings_find(&p->bindings, operand->name)->used)
            return fail(err, "the formula never uses its operand %s; use it or remove it", operand->name);
    }
    return 0;
}

// The result's whole gradient.
static int seed_of(Placing *p, int result, FormulaVariant variant)
{
    FormulaGraph *graph = p->draft.graph;
    ProgramSlot slot = row_slot(p->formula->place.width, p->formula->place.fp32);
    int seed = variant.only_normed ? formula_constant(graph, 0) : load_new(p, &p->out->dresult, slot);
    if (!variant.normed)
        return seed;
    return formula_expand(graph, "r = rsqrt(mean(a * a) + 1.1920929e-7); c + r * (b - a * (r * r * mean(a * b)))",
                          (int[5]){result, load_new(p, &p->out->dnormed, slot), seed});
}

static void store_gradients(Placing *p, int result, FormulaVariant variant)
{
    const FormulaPlace *place = &p->formula->place;
    PlacedProgram *out = p->out;
    int shares[MAX_FORMULA_VALUES], seed = seed_of(p, result, variant);
    formula_derive(shares, p->draft.graph, result, seed, p->leaves, MAX_FORMULA_VALUES);
    for (int i = 0; i < MAX_FORMULA_VALUES; i++) {
        if (!p->leaves[i])
            continue;
        ProgramSlot slot = p->draft.slots[out->values[i]];
        bool adds = slot.per_row && variant.so_far >> i & 1;
        adds &= shares[i] || i < MAX_OWN_NAMES || variant.so_far != LARGEST_VARIANT;
        if (variant.sharing >> i & 1 && !variant.normed && !adds && shares[i] == seed && slot.per_row &&
            slot.cols == place->width && slot.type == p->draft.slots[out->dresult].type)
            out->shared |= 1U << i;
        else if (shares[i] || i < MAX_OWN_NAMES || (slot.per_row && !adds))
            out->gradients[i] =
                program_add_gradient(&p->draft, slot, shares[i], adds ? load_new(p, &out->so_far[i], slot) : 0);
    }
    if (!variant.dots)
        return;
    int products = shares[0] ? formula_apply(p->draft.graph, FORMULA_MULTIPLY, p->leaves[0], shares[0], 0) : 0;
    out->dots = program_add_gradient(&p->draft, row_slot(place->width / DOT_CHANNELS, true), products, 0);
}

static void store_result(Placing *p, int result, FormulaVariant variant)
{
    ProgramSlot slot = row_slot(p->formula->place.width, p->formula->place.fp32);
    if (variant.adds)
        result = formula_apply(p->draft.graph, FORMULA_ADD, result, load_new(p, &p->out->add, slot), 0);
    if (!variant.only_normed)
        p->out->result = program_add_store(&p->draft, slot, result);
    if (variant.normed)
        p->out->normed =
            program_add_store(&p->draft, slot, formula_expand(p->draft.graph, "norm(a)", (int[5]){result}));
}

int formula_program(PlacedProgram *out, const Plan *plan, const PlanFormula *formula, FormulaVariant variant,
                    Error *err)
{
    *out =
        (PlacedProgram){.result = NO_SLOT, .add = NO_SLOT, .dresult = NO_SLOT, .normed = NO_SLOT, .dnormed = NO_SLOT};
    out->dots = NO_SLOT;
    for (int i = 0; i < MAX_FORMULA_VALUES; i++)
        out->values[i] = out->gradients[i] = out->so_far[i] = NO_SLOT;
    Placing p = {plan, formula, {formula_graph_new(formula->place.width), .factors_sums = variant.dots}, .out = out};
    Dialect dialect = {formula->place.groups, !formula->place.no_tokens, variant.pass != FORMULA_SCORING,
                       .first_stream = formula->number * FORMULA_MAX_BYTES};
    int result = 0, status = -1;
    if (bind_names(&p, err) == 0 &&
        formula_parse(&result, p.draft.graph, &p.bindings, &dialect, formula->text, err) == 0 &&
        check_all_used(&p, err) == 0) {
        (variant.pass == FORMULA_BACKWARD ? store_gradients : store_result)(&p, result, variant);
        status = program_build(&out->program, &p.draft, err);
    }
    out->operations = p.draft.graph->count + (out->program ? out->program->node_count + (int)strlen(formula->text) : 0);
    free(p.draft.graph);
    return status;
}

bool formula_can_be_normed(const Plan *plan, const PlanFormula *formula)
{
    bool can = true;
    for (FormulaPass pass = FORMULA_SCORING; can && pass <= FORMULA_BACKWARD; pass++) {
        PlacedProgram placed;
        can = formula_program(&placed, plan, formula, (FormulaVariant){pass, LARGEST_VARIANT, .normed = true},
                              &(Error){0}) == 0;
        for (int id = 1; can && id <= placed.program->node_count; id++)
            can = !placed.program->nodes[id].shift; // each distance would make the norm again
        free(placed.program);
    }
    return can;
}

bool formula_can_store_dots(const Plan *plan, const PlanFormula *formula)
{
    PlacedProgram placed = {0};
    FormulaVariant largest = {FORMULA_BACKWARD, LARGEST_VARIANT, .dots = true};
    bool can =
        formula->place.width % DOT_CHANNELS == 0 && formula_program(&placed, plan, formula, largest, &(Error){0}) == 0;
    free(placed.program);
    return can;
}

static int check_operand(const Checker *c, const PlanOperand *operand, const FormulaPlace *place)
{
    const Plan *plan = c->plan;
    if ((operand->tensor != 0) + (operand->param != 0) + (operand->schedule != 0) + (operand->number != 0) > 1 ||
        (operand->tiled && !operand->param) || operand->schedule > plan->schedule_count)
        return fail(c->err, "it must be one tensor, parameter, schedule or number");
    for (int i = 0; i < MAX_OWN_NAMES && place->own[i].name; i++)
        if (strcmp(operand->name, place->own[i].name) == 0)
            return fail(c->err, "this place gives the formula that name; leave it out, or rename yours with named()");
    if (operand->tensor && place->no_tensors)
        return fail(c->err, "it is a tensor; here a formula takes only parameters, schedules and numbers");
    if (operand->tensor >= c->id || (operand->tensor && !plan->nodes[operand->tensor].width))
        return fail(c->err, "it is not a tensor made before this op");
    if (operand->param && check_weight(c, "parameter", operand->param, ANY, ANY) < 0)
        return -1;
    const PlanParam *param = &plan->params[operand->param];
    if (param->rows > 1 && param->cols > 1)
        return fail(c->err, "%s is [%d, %d]; use a scalar() or a vector(), or embed() for a table", param->name,
                    param->rows, param->cols);
    int cols = operand_slot(plan, operand).cols, width = place->width;
    if (cols == 1 || cols == width || (width % cols == 0 && (operand->tiled ? cols : width / cols) % 8 == 0))
        return 0;
    return fail(c->err,
                operand->tiled
                    ? "it has %d values; to be tiled over %d channels it needs a multiple of 8 that divides them"
                    : "it has %d values, and the formula %d channels; give it as many, or 1, or one for each "
                      "of some equal groups of a multiple of 8 channels",
                cols, width);
}

static int check_in_place(const PlacedProgram *placed, const FormulaPlace *place, Error *err)
{
    for (int id = 1; place->in_place && id <= placed->program->node_count; id++) {
        const FormulaNode *node = &placed->program->nodes[id];
        bool is_own = node->index == placed->dresult;
        for (int i = 0; i < MAX_OWN_NAMES; i++)
            is_own |= node->index == placed->values[i];
        if (node->op == FORMULA_LOAD && node->shift && is_own)
            return fail(err, "prev() cannot be used at this place; use it in a compute() before or after");
    }
    return 0;
}

// These are the largest of each pass.
static int check_programs(const Checker *c, const PlanFormula *formula)
{
    static const FormulaVariant variants[] = {{FORMULA_SCORING, .adds = true},
                                              {FORMULA_TRAINING, .adds = true},
                                              {FORMULA_BACKWARD, .so_far = LARGEST_VARIANT}};
    int most = 0;
    for (size_t i = 0; i < sizeof variants / sizeof *variants; i++) {
        PlacedProgram placed;
        if (formula_program(&placed, c->plan, formula, variants[i], c->err) < 0)
            return -1;
        int status = check_in_place(&placed, &formula->place, c->err);
        free(placed.program);
        if (status < 0)
            return -1;
        most = placed.operations > most ? placed.operations : most;
    }
    c->plan->operations += most;
    if (c->plan->operations > PLAN_MAX_OPERATIONS)
        return fail(c->err, "the model's formulas, with their gradients, have more than %d bytes and operations in all",
                    PLAN_MAX_OPERATIONS);
    return 0;
}

int formula_fail_at(const PlanFormula *formula, Error *err)
{
    if (!formula->line && !formula->config_line)
        return -1;
    return fail_within(err, "the formula at %s:%d", formula->line ? SOURCE_MODEL_PATH : SOURCE_CONFIG_PATH,
                       formula->line ? formula->line : formula->config_line);
}

int check_formula_operands(const Checker *c, PlanFormula *formula, FormulaPlace place)
{
    formula->place = place;
    for (int i = 0; i < formula->operand_count; i++) {
        if (check_operand(c, &formula->operands[i], &place) < 0) {
            error_prefix(c->err, "operand %s", formula->operands[i].name);
            return formula_fail_at(formula, c->err);
        }
    }
    return 0;
}

int check_formula(const Checker *c, PlanFormula *formula, FormulaPlace place)
{
    if (!formula)
        return 0;
    if (check_formula_operands(c, formula, place) < 0)
        return -1;
    return check_programs(c, formula) < 0 ? formula_fail_at(formula, c->err) : 0;
}
