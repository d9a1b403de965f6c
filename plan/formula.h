// A formula in a plan: its text, its operands, and the programs that it becomes at its place in an op.
#pragma once

#include "formula/parse.h"
#include "formula/program.h"
#include "plan/op.h"

enum {
    MAX_FORMULA_OPERANDS = 16,
    MAX_OWN_NAMES = 4,
    MAX_FORMULA_VALUES = MAX_OWN_NAMES + MAX_FORMULA_OPERANDS,
    PLAN_MAX_FORMULAS = 4096,
    PLAN_MAX_OPERATIONS = 1 << 18, // in all of its formulas with their gradients; a byte of text counts as one too
};

// With none of the three ids, it is the number.
typedef struct {
    char name[PLAN_NAME_SIZE];
    int tensor, param, schedule, tiled;
    double number;
} PlanOperand;

// A value that the op gives the formula, with a row for each token.
typedef struct {
    const char *name; // NULL ends the list
    int cols;         // 0 is the place's width
    bool fp32;        // else it is an activation
    bool needed;      // a formula that does not use it is refused
} OwnName;

typedef struct {
    int width;
    int groups; // that reductions run over unless they name their own, such as heads; 0 is 1
    OwnName own[MAX_OWN_NAMES];
    bool in_place;   // a result overwrites one of `own`, or its gradient dresult, so prev() cannot reach those
    bool no_tokens;  // it runs on any run of rows, so there is no prev(), position(), mask() or noise()
    bool no_tensors; // among its operands
    bool fp32;       // of the result and its gradient
} FormulaPlace;

struct PlanFormula {
    char *text;
    int line, config_line; // in model.c or in config.h; both 0 in a definition of the DSL's
    int operand_count;
    PlanOperand operands[MAX_FORMULA_OPERANDS];
    int number;         // in the plan, from 0
    FormulaPlace place; // from check_formula
};

// Checks the operands and the text at that place, and that every program of it can be built. NULL is fine.
int check_formula(const Checker *c, PlanFormula *formula, FormulaPlace place);
// For an op that makes programs of its own: the first half of that, and the shape of an operand that is no number.
int check_formula_operands(const Checker *c, PlanFormula *formula, FormulaPlace place);
ProgramSlot operand_slot(const Plan *plan, const PlanOperand *operand);
// Puts the formula's file and line before the message, if it has them. It gives -1.
int formula_fail_at(const PlanFormula *formula, Error *err);

// A formula's values are its place's own names, and from MAX_OWN_NAMES on its operands.
typedef enum { FORMULA_SCORING, FORMULA_TRAINING, FORMULA_BACKWARD } FormulaPass;
typedef struct {
    FormulaPass pass;
    uint32_t so_far;  // backward, a bit for each value: there is a gradient already, to add to
    uint32_t sharing; // the same: its gradient need not be stored if it is just the result's
    bool adds;        // forward: another tensor is added to the result
    bool normed;      // the result's norm is stored too, or has a gradient
    bool only_normed; // and the result itself is not, or has none
    bool dots;        // backward: the first value times its gradient is stored too, summed as in AttentionArgs.dots
} FormulaVariant;

// A program, with the slot of each of its arrays, or NO_SLOT. Of operands that are the same thing, the first has them.
enum { NO_SLOT = -1 };
typedef struct {
    Program *program;
    int values[MAX_FORMULA_VALUES], gradients[MAX_FORMULA_VALUES], so_far[MAX_FORMULA_VALUES];
    int result, add, dresult, normed, dnormed, dots;
    uint32_t shared; // the values whose gradient is dresult itself
    int operations;  // that it took to make, and bytes of its text
} PlacedProgram;

// Whether the variants that are `normed` can be built, and cost no more than two passes would.
bool formula_can_be_normed(const Plan *plan, const PlanFormula *formula);
bool formula_can_store_dots(const Plan *plan, const PlanFormula *formula);
// It cannot fail for a formula that has been checked. The caller frees out->program.
int formula_program(PlacedProgram *out, const Plan *plan, const PlanFormula *formula, FormulaVariant variant,
                    Error *err);
