#include "engine/formula.h"

#include "base/memory.h"

#include <assert.h>
#include <stdlib.h>

struct KeptProgram {
    const PlanFormula *formula;
    FormulaVariant variant;
    PlacedProgram placed;
    struct KeptProgram *next;
};

struct KeptCopy {
    PlanFormula formula;
    struct KeptCopy *next;
};

const PlacedProgram *formula_placed(Walk *w, const PlanFormula *formula, FormulaVariant variant)
{
    struct KeptProgram **list = &w->programs->lists[(size_t)formula->number % COUNT_OF(w->programs->lists)];
    for (const struct KeptProgram *kept = *list; kept; kept = kept->next)
        if (kept->formula == formula && kept->variant.pass == variant.pass && kept->variant.so_far == variant.so_far &&
            kept->variant.sharing == variant.sharing && kept->variant.adds == variant.adds &&
            kept->variant.normed == variant.normed && kept->variant.only_normed == variant.only_normed &&
            kept->variant.dots == variant.dots)
            return &kept->placed;
    struct KeptProgram *kept = xmalloc(sizeof *kept);
    *kept = (struct KeptProgram){formula, variant, .next = *list};
    int status = formula_program(&kept->placed, w->plan, formula, variant, &(Error){0});
    assert(status == 0);
    *list = kept;
    return &kept->placed;
}

void programs_free(Programs *programs)
{
    for (struct KeptCopy *copy; (copy = programs->copies); free(copy))
        programs->copies = copy->next;
    for (size_t i = 0; i < COUNT_OF(programs->lists); i++) {
        for (struct KeptProgram *kept; (kept = programs->lists[i]); free(kept)) {
            programs->lists[i] = kept->next;
            free(kept->placed.program);
        }
    }
}

static void bind_view(Walk *w, FormulaLaunch *launch, int slot, View view, bool is_store)
{
    const Program *program = launch->args.program;
    if (slot == NO_SLOT || !view.buffer || (!is_store && !program_loads(program, slot)))
        return;
    size_t each = program->slots[slot].type == SLOT_ACTIVATION ? w->traits.activation_bytes : sizeof(float);
    launch->args.arrays[slot] = advance(at(w, view.buffer), view.first, each);
    launch->args.strides[slot] = view.stride;
    launch->bytes += (double)launch->args.rows * program->slots[slot].cols * (double)each;
}

static FormulaLaunch bind_values(Walk *w, const PlanFormula *formula, const FormulaSite *site, FormulaVariant variant)
{
    const PlacedProgram *placed = formula_placed(w, formula, variant);
    int64_t rows = site->rows ? site->rows : w->tokens;
    assert(rows == w->tokens || (formula->place.no_tokens && formula->place.no_tensors));
    FormulaLaunch launch = {{placed->program, rows, w->plan->seq, .seeds = w->moment->seeds}, .slots = placed};
    for (int i = 0; i < MAX_OWN_NAMES; i++)
        bind_view(w, &launch, placed->values[i], site->own[i], false);
    for (int i = 0; i < formula->operand_count; i++) {
        const PlanOperand *operand = &formula->operands[i];
        int slot = placed->values[MAX_OWN_NAMES + i];
        if (operand->tensor)
            bind_view(w, &launch, slot, (View){.buffer = w->nodes[operand->tensor].value}, false);
        else if (slot != NO_SLOT)
            launch.args.arrays[slot] = operand->param ? w->params->states[operand->param].master
                                                      : advance(w->moment->schedules, operand->schedule, sizeof(float));
    }
    return launch;
}

FormulaLaunch formula_forward_launch(Walk *w, const PlanFormula *formula, const FormulaSite *site)
{
    FormulaVariant variant = {w->backward ? FORMULA_TRAINING : FORMULA_SCORING, .adds = site->add.buffer != 0};
    variant.normed = site->normed.buffer != 0;
    variant.only_normed = variant.normed && !site->result.buffer;
    FormulaLaunch launch = bind_values(w, formula, site, variant);
    bind_view(w, &launch, launch.slots->add, site->add, false);
    bind_view(w, &launch, launch.slots->result, site->result, true);
    bind_view(w, &launch, launch.slots->normed, site->normed, true);
    return launch;
}

static FormulaVariant backward_variant(const Walk *w, const PlanFormula *formula, const FormulaSite *site)
{
    FormulaVariant variant = {.pass = FORMULA_BACKWARD, .normed = site->dnormed.buffer != 0};
    variant.only_normed = variant.normed && !site->dresult.buffer;
    variant.dots = site->dots.buffer != 0;
    variant.sharing = variant.dots && !site->down[0].buffer;
    for (int i = 0; i < MAX_OWN_NAMES; i++)
        variant.so_far |= (uint32_t)(site->down_add[i].buffer != 0) << i;
    for (int i = 0; i < formula->operand_count; i++) {
        int tensor = formula->operands[i].tensor;
        variant.so_far |= (uint32_t)(tensor && w->nodes[tensor].gradient) << (MAX_OWN_NAMES + i);
        variant.sharing |= (uint32_t)(tensor && site->shares_dresult) << (MAX_OWN_NAMES + i);
    }
    return variant;
}

FormulaLaunch formula_backward_launch(Walk *w, const PlanFormula *formula, const FormulaSite *site)
{
    FormulaLaunch launch = bind_values(w, formula, site, backward_variant(w, formula, site));
    const PlacedProgram *placed = launch.slots;
    bind_view(w, &launch, placed->dresult, site->dresult, false);
    bind_view(w, &launch, placed->dnormed, site->dnormed, false);
    bind_view(w, &launch, placed->dots, site->dots, true);
    for (int i = 0; i < MAX_OWN_NAMES; i++) {
        bind_view(w, &launch, placed->so_far[i], site->down_add[i], false);
        bind_view(w, &launch, placed->gradients[i], site->down[i], true);
    }
    for (int value = MAX_OWN_NAMES; value < MAX_OWN_NAMES + formula->operand_count; value++) {
        const PlanOperand *operand = &formula->operands[value - MAX_OWN_NAMES];
        int slot = placed->gradients[value];
        if (placed->shared >> value & 1)
            pass_gradient(w, operand->tensor, site->dresult.buffer); // the first, so it launches nothing
        if (slot != NO_SLOT && operand->param)
            launch.args.arrays[slot] = w->params->states[operand->param].gradient;
        if (slot != NO_SLOT && operand->tensor) {
            Gradient gradient = next_gradient(w, operand->tensor);
            bind_view(w, &launch, placed->so_far[value], (View){.buffer = gradient.so_far}, false);
            bind_view(w, &launch, slot, (View){.buffer = gradient.sum}, true);
        }
    }
    return launch;
}

static void launch_alone(Walk *w, FormulaLaunch launch, const char *label)
{
    if (launch.args.program->store_count)
        LAUNCH(w->launcher, formula, launch.args, ((Cost){label, .bytes = launch.bytes}));
}

void formula_forward(Walk *w, const PlanFormula *formula, const FormulaSite *site, const char *label)
{
    launch_alone(w, formula_forward_launch(w, formula, site), label);
}

void formula_backward(Walk *w, const PlanFormula *formula, const FormulaSite *site, const char *label)
{
    launch_alone(w, formula_backward_launch(w, formula, site), label);
}

const PlanFormula *formula_identity(Walk *w, int width)
{
    struct KeptCopy *copy = w->programs->copies;
    while (copy && copy->formula.place.width != width)
        copy = copy->next;
    if (!copy) {
        copy = xmalloc(sizeof *copy);
        *copy = (struct KeptCopy){{"x", .place = {width, .own = {{.name = "x"}}}}, w->programs->copies};
        w->programs->copies = copy;
    }
    return &copy->formula;
}

void copy_columns(Walk *w, int width, View to, View from, View add, const char *label)
{
    formula_forward(w, formula_identity(w, width), &(FormulaSite){{from}, .result = to, .add = add}, label);
}
