// Runs a checked formula (plan/formula.h) at its place in an op, with gradients to all of its operands.
#pragma once

#include "engine/walk.h"
#include "plan/formula.h"

// Some columns of a buffer. Both numbers are in elements.
typedef struct {
    Buf buffer;
    int64_t first, stride; // a stride of 0 is dense
} View;

// Where the op has the place's own values, in the place's order.
typedef struct {
    View own[MAX_OWN_NAMES];
    View result, add; // forward: result = the formula + add, if there is one
    // Backward: down = the formula's gradient + down_add, if there is one. Every own value needs a `down`.
    View dresult, down[MAX_OWN_NAMES], down_add[MAX_OWN_NAMES];
    View normed, dnormed; // the result's norm and its gradient, if wanted. The result's own may then have no buffer.
    bool shares_dresult;  // it is a whole buffer that nothing will change, so an operand may take it as its gradient
    View dots;            // backward, for FormulaVariant.dots. If down[0] would just be dresult, it needs no buffer.
    int64_t rows;         // 0 is all tokens. Fewer suit only a place with no_tokens and no_tensors.
} FormulaSite;

void formula_forward(Walk *w, const PlanFormula *formula, const FormulaSite *site, const char *label);
// It computes the formula again, and adds to the gradients of the operands.
void formula_backward(Walk *w, const PlanFormula *formula, const FormulaSite *site, const char *label);

// The same in two steps, for an op that runs the program inside another kernel, which must be the next launch.
// Only the buffers that the program loads or stores count as used, and views with no buffer give NULL.
typedef struct {
    FormulaArgs args;
    const PlacedProgram *slots;
    double bytes; // that it moves
} FormulaLaunch;
FormulaLaunch formula_forward_launch(Walk *w, const PlanFormula *formula, const FormulaSite *site);
FormulaLaunch formula_backward_launch(Walk *w, const PlanFormula *formula, const FormulaSite *site);

// The formula that gives its own value.
const PlanFormula *formula_identity(Walk *w, int width);
// to = from + add, if there is one, over `width` columns of activations. `add` may be `to`.
void copy_columns(Walk *w, int width, View to, View from, View add, const char *label);

// Built once, and kept in w->programs.
const PlacedProgram *formula_placed(Walk *w, const PlanFormula *formula, FormulaVariant variant);
void programs_free(Programs *programs);
