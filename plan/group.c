#include "plan/group.h"

#include "base/memory.h"
#include "plan/formula.h"

#include <stdio.h>
#include <string.h>

// clang-format off
static const char *const spans[] = {"tensor", "row", "column", "weight", "line", "rows_by_rows", "cols_by_cols", NULL};

const Member state_members[] = {
    {"name", MEMBER_NAME, .offset = offsetof(PlanState, name)},
    WORD(PlanState, span, spans),
    INT(PlanState, identity, 0, 1),
    {0},
};

const Member group_members[] = {
    {"name", MEMBER_NAME, .offset = offsetof(PlanGroup, name)},
    FORMULA(PlanGroup, rule),
    NUMBER(PlanGroup, lr, 0, 1e4),
    ID(PlanGroup, lr_schedule),
    INT(PlanGroup, every, 0, MAX_CADENCE),
    INT(PlanGroup, block_rows, 0, 1 << 20),
    LIST(PlanGroup, states, MEMBER_OBJECTS, state_count, MAX_GROUP_STATES, state_members),
    LIST(PlanGroup, coefficients, MEMBER_NUMBERS, coefficient_count, 3 * MAX_SCHULZ_STEPS, NULL),
    {0},
};
// clang-format on

int group_block_rows(const PlanGroup *group, const PlanParam *param)
{
    return group->block_rows && group->block_rows < param->rows ? group->block_rows : param->rows;
}

bool group_steps_alike(const PlanParam *a, const PlanParam *b)
{
    return a->group == b->group && a->rows == b->rows && a->cols == b->cols && !a->ngram == !b->ngram &&
           a->by.bf16 == b->by.bf16;
}

int64_t group_state_size(const PlanGroup *group, const PlanParam *param, int state)
{
    int rows = group_block_rows(group, param);
    return state < group->state_count ? param->rows / rows * span_size(group->states[state].span, rows, param->cols)
                                      : 0;
}

int group_compile(Rule **out, const PlanGroup *group, const PlanParam *param, GroupPart part, bool has_working,
                  Error *err)
{
    const char *operands[MAX_FORMULA_OPERANDS];
    RuleState states[RULE_MAX_STATES];
    for (int i = 0; i < group->rule->operand_count; i++)
        operands[i] = group->rule->operands[i].name;
    for (int i = 0; i < group->state_count; i++)
        states[i] = (RuleState){group->states[i].name, group->states[i].span};
    RuleText text = {.text = group->rule->text,
                     .operands = operands,
                     .states = states,
                     .operand_count = group->rule->operand_count,
                     .state_count = group->state_count,
                     .rows = group_block_rows(group, param),
                     .cols = param->cols,
                     .has_working = has_working && !param->by.bf16,
                     .is_narrow = param->by.bf16,
                     .leaves_gradient = param->ngram && group->every <= 1};
    char preamble[96];
    snprintf(preamble, sizeof preamble, "g = (pending + g) * (1 / %d); pending = 0; waiting = waiting", group->every);
    if (group->every > 1)
        text.preamble = part == GROUP_GATHER ? "pending += g; waiting = 1" : preamble;
    if (part == GROUP_GATHER)
        text.text = NULL;
    return rule_compile(out, &text, err);
}

void group_numbers(float *numbers, const Rule *rule, const Plan *plan, const PlanParam *param, const PhaseEnds *ends,
                   int64_t step, double progress)
{
    const PlanGroup *group = &plan->groups[param->group];
    int every = group->every > 1 ? group->every : 1;
    int64_t own_step = step / every - phases_steps_missed(ends, param, every) + 1;
    double given[RULE_FIRST_OPERAND + MAX_FORMULA_OPERANDS] = {
        [RULE_LR] = group->lr * plan_schedule_at(plan, group->lr_schedule, step, progress),
        [RULE_STEP] = own_step > 1 ? (double)own_step : 1,
        [RULE_ROWS] = group_block_rows(group, param),
        [RULE_COLS] = param->cols,
    };
    for (int i = 0; i < group->rule->operand_count; i++) {
        const PlanOperand *operand = &group->rule->operands[i];
        given[RULE_FIRST_OPERAND + i] =
            operand->schedule ? plan_schedule_at(plan, operand->schedule, step, progress) : operand->number;
    }
    rule_numbers(numbers, rule, given);
}

// The usual names have the usual ranges, so that a slip is met with a message and not with a NaN.
static int check_value(const char *name, double value, const char *verb, Error *err)
{
    bool is_share = !strcmp(name, "beta1") || !strcmp(name, "beta2") || !strcmp(name, "momentum");
    if (is_share && (value < 0 || value >= 1))
        return fail(err, "its %s %s %g; keep it from 0 to under 1", name, verb, value);
    if (!strcmp(name, "eps") && value < 1e-30)
        return fail(err, "eps %s %g; use a positive one such as 1e-10", verb, value);
    if (!strcmp(name, "decay") && value < 0)
        return fail(err, "decay %s %g; use 0 or more", verb, value);
    return 0;
}

static int check_rule_operand(const Plan *plan, const PlanOperand *operand, Error *err)
{
    if (operand->param || operand->tiled || operand->schedule > plan->schedule_count ||
        (operand->schedule && operand->number != 0))
        return fail(err, "its operand %s must be one number or schedule", operand->name);
    if (!operand->schedule)
        return check_value(operand->name, operand->number, "is", err);
    const PlanSchedule *schedule = &plan->schedules[operand->schedule];
    for (int i = 0; i < schedule->count; i++)
        if (check_value(operand->name, schedule->values[i], "reaches", err) < 0)
            return -1;
    return 0;
}

static int check_group(const Plan *plan, PlanGroup *group, Error *err)
{
    if (!group->rule)
        return fail(err, "it has no rule; give it one such as formula(\"w -= lr * g\")");
    if (group->lr_schedule > plan->schedule_count)
        return fail(err, "it names a schedule that does not exist");
    if (group->coefficient_count % 3)
        return fail(err, "it has %d coefficients; Newton-Schulz needs three for each step", group->coefficient_count);
    if (group->block_rows % 8)
        return fail(err, "block_rows is %d; use a multiple of 8, such as a head's size", group->block_rows);
    for (int i = 0; i < group->rule->operand_count; i++)
        if (check_rule_operand(plan, &group->rule->operands[i], err) < 0)
            return -1;
    for (const PlanState *state = group->states; state < group->states + group->state_count; state++)
        if (!strcmp(state->name, "latest") || !strcmp(state->name, "pending") || !strcmp(state->name, "waiting"))
            return fail(err, "checkpoints use the name %s; give the state another", state->name);
    for (const PlanState *state = group->states; state < group->states + group->state_count; state++)
        if (state->identity && !span_is_square(state->span))
            return fail(err, "%s cannot start as the identity; only a rows_by_rows or cols_by_cols state can",
                        state->name);
    if (group->every > 1) {
        group->states[group->state_count++] = (PlanState){"pending", .span = SPAN_WEIGHT};
        group->states[group->state_count++] = (PlanState){"waiting", .span = SPAN_ROW};
    }
    return 0;
}

static int check_fit(const Rule *rule, const PlanGroup *group, const PlanParam *param, Error *err)
{
    if (param->ngram && rule->product_count)
        return fail(err, "an n-gram table's rule cannot call matmul() or qr(); use a row_rmsprop() or adamw() group");
    bool shares_state = false;
    for (int i = 0; i < group->state_count; i++)
        shares_state |= span_is_square(group->states[i].span) ||
                        !(span_of_shape(group->states[i].span, param->rows, param->cols) & SPAN_ROW);
    if (param->ngram && (rule->pass_count > 1 || shares_state || group->block_rows))
        return fail(err, "an n-gram table needs a row_rmsprop() or adamw() group, or a rule that keeps to each row: "
                         "with no total(), column_mean(), orthogonalise(), blocks, or state that rows share");
    if (param->by.bf16 && group->every > 1)
        return fail(err, "a bf16 table cannot gather gradients over steps; leave out .bf16, or its group's .every");
    if (rule->orthogonal_count && (param->cols == 1 || group_block_rows(group, param) > MAX_HIDDEN))
        return fail(err, "Muon and orthogonalise() cannot take a [%d, %d] tensor; use an adamw() group", param->rows,
                    param->cols);
    if (rule->orthogonal_count && !group->coefficient_count)
        return fail(err, "its group's rule calls orthogonalise(), and so needs .steps and .coefficients");
    return 0;
}

static int check_stepping(const Plan *plan, const PlanParam *param, int *operations, Error *err)
{
    const PlanGroup *group = &plan->groups[param->group];
    int rows = group_block_rows(group, param);
    if (param->rows % rows || param->rows / rows > MAX_BLOCKS_OF_ROWS)
        return fail(err, "its group's block_rows is %d; it must divide the %d rows into at most %d blocks", rows,
                    param->rows, MAX_BLOCKS_OF_ROWS);
    Rule *rule = NULL;
    if (group_compile(&rule, group, param, GROUP_STEP, true, err) < 0) {
        formula_fail_at(group->rule, err);
        return fail_within(err, "group %s", group->name);
    }
    int status = check_fit(rule, group, param, err);
    for (int i = 0; i < rule->pass_count; i++)
        *operations += rule->passes[i].program->node_count;
    rule_free(rule);
    return status;
}

int check_groups(Plan *plan, Error *err)
{
    for (int id = 1; id <= plan->group_count; id++)
        if (check_group(plan, &plan->groups[id], err) < 0)
            return fail_within(err, "group %s", plan->groups[id].name);
    const PlanParam *checked[MAX_STEPPED_SHAPES];
    int count = 0, operations = 0;
    for (const PlanParam *param = plan->params + 1; param <= plan->params + plan->param_count; param++) {
        int like = 0;
        while (like < count && !group_steps_alike(checked[like], param))
            like++;
        if (like < count)
            continue;
        if (param->group < 1 || param->group > plan->group_count)
            return fail(err, "%s: it has no optimiser; give its Weights a group from adamw() or muon()", param->name);
        if (count == MAX_STEPPED_SHAPES || operations > PLAN_MAX_OPERATIONS)
            return fail(err, "the groups step more than %d shapes, or their rules have more than %d operations in all",
                        MAX_STEPPED_SHAPES, PLAN_MAX_OPERATIONS);
        if (check_stepping(plan, param, &operations, err) < 0)
            return fail_within(err, "%s", param->name);
        checked[count++] = param;
    }
    return 0;
}
