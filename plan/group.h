// A group of parameters, and the rule that steps them.
#pragma once

#include "formula/rule.h"
#include "plan/phases.h"

enum {
    MAX_GROUP_STATES = RULE_MAX_STATES - 2, // a cadence adds two
    MAX_SCHULZ_STEPS = 12,
    MAX_CADENCE = 64,
    MAX_BLOCKS_OF_ROWS = 1024,
    MAX_STEPPED_SHAPES = 256,
};

typedef struct {
    char name[PLAN_NAME_SIZE];
    RuleSpan span;
    int identity; // it starts so, and not as 0
} PlanState;

struct PlanGroup {
    char name[PLAN_NAME_SIZE];
    PlanFormula *rule;
    double lr;
    int lr_schedule;
    int every, block_rows;
    // With a cadence the checks add `pending`, the sum of the gradients since the last step, and last of all `waiting`,
    // which marks the rows that have any.
    int state_count;
    PlanState states[RULE_MAX_STATES];
    int coefficient_count;
    double coefficients[3 * MAX_SCHULZ_STEPS];
};

int check_groups(Plan *plan, Error *err);

// Each block of so many rows is stepped as a matrix of its own.
int group_block_rows(const PlanGroup *group, const PlanParam *param);
bool group_steps_alike(const PlanParam *a, const PlanParam *b);
int64_t group_state_size(const PlanGroup *group, const PlanParam *param, int state); // 0 past the last

// Between the steps of a group with a cadence, its gradients are gathered.
typedef enum { GROUP_STEP, GROUP_GATHER, GROUP_PARTS } GroupPart;
// It cannot fail in a checked plan. The caller releases *out with rule_free.
int group_compile(Rule **out, const PlanGroup *group, const PlanParam *param, GroupPart part, bool has_working,
                  Error *err);
// Fills numbers[rule->number_count] for the run's step `step`, which counts from 0.
void group_numbers(float *numbers, const Rule *rule, const Plan *plan, const PlanParam *param, const PhaseEnds *ends,
                   int64_t step, double progress);
