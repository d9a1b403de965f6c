// A head's formulas, its cross-entropy and their gradients, as one pass over the logits.
//
// The program is as wide as the vocabulary, so nothing in it can reach the padding of a row. The targets enter only
// after the logits are final, and the stored loss is made from those two alone.
#pragma once

#include "plan/formula.h"

enum { MAX_TOKENS_AHEAD = 8, HEAD_FORMULAS = 2 };

typedef struct {
    int weight, extra; // an extra head is never scored
    double softcap;
    PlanFormula *on_logits, *objective; // either may be NULL
} PlanHead;

typedef enum {
    HEAD_LOGITS,   // overwrites the logits with those of on_logits, before the soft cap
    HEAD_SCORING,  // stores the loss
    HEAD_TRAINING, // the same unless the head is extra, and overwrites the logits with their gradient
} HeadPass;

// The slots of its arrays, or NO_SLOT.
typedef struct {
    Program *program;
    int logits, result, losses;
    int targets[MAX_TOKENS_AHEAD]; // from the next token on
    int operand_count;             // of those that are parameters or schedules, each of them once
    struct {
        const PlanOperand *is;
        int value, gradient;
    } operands[HEAD_FORMULAS * MAX_FORMULA_OPERANDS];
} HeadProgram;

// Whether it is the head_loss that is scored.
bool head_is_scored(const PlanNode *node);
// Checks a head that has a formula, and notes in the plan which targets it needs.
int head_program_check(const Checker *c, const PlanHead *head);
// For a head that has been checked. Gradients are those of the mean over `tokens`. The caller frees the program.
HeadProgram head_program(const Plan *plan, const PlanHead *head, HeadPass pass, int64_t tokens);
