// Questions about a validated plan.
#include "plan/formula.h"
#include "plan/group.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void free_phase(Plan *phase)
{
    for (int id = 1; phase->nodes && id <= phase->node_count; id++)
        free(phase->nodes[id].attributes);
    free(phase->nodes);
    free(phase->params);
}

void plan_free(Plan *plan)
{
    if (!plan)
        return;
    for (int i = 1; i <= plan->earlier_count; i++)
        free_phase(&plan->earlier[i]);
    free(plan->earlier);
    free_phase(plan);
    for (int i = 0; i < plan->formula_count; i++) {
        free(plan->formulas[i]->text);
        free(plan->formulas[i]);
    }
    free(plan->formulas);
    free(plan->schedules);
    free(plan->groups);
    free(plan->text);
    free(plan);
}

int plan_find_param(const Plan *plan, const char *name)
{
    for (int id = 1; id <= plan->param_count; id++)
        if (strcmp(plan->params[id].name, name) == 0)
            return id;
    return 0;
}

bool plan_averages(const Plan *plan, int param)
{
    return plan->average_schedule && !plan->params[param].ngram;
}

int64_t plan_elements(const Plan *plan, int param)
{
    return (int64_t)plan->params[param].rows * plan->params[param].cols;
}

int64_t plan_parameters(const Plan *plan)
{
    int64_t total = 0;
    for (int id = 1; id <= plan->param_count; id++)
        total += plan_elements(plan, id);
    return total;
}

double plan_flops_per_token(const Plan *plan)
{
    int64_t total = 0;
    for (int id = 1; id <= plan->node_count; id++)
        total += plan->nodes[id].op->flops ? plan->nodes[id].op->flops(plan, &plan->nodes[id]) : 0;
    return (double)total;
}

double plan_schedule_at(const Plan *plan, int schedule, int64_t step, double progress)
{
    if (!schedule)
        return 1;
    const PlanSchedule *s = &plan->schedules[schedule];
    double at = s->axis == AXIS_STEP ? (double)step : progress;
    // Where two points share a place, the later one holds from there on.
    int next = 0;
    while (next < s->count && s->at[next] <= at)
        next++;
    if (next == 0 || next == s->count)
        return s->values[next ? next - 1 : 0];
    double along = (at - s->at[next - 1]) / (s->at[next] - s->at[next - 1]);
    return s->values[next - 1] + along * (s->values[next] - s->values[next - 1]);
}

int plan_tokens_at(const Plan *plan, int64_t step, double progress)
{
    return plan->tokens_per_step * (int)lround(plan_schedule_at(plan, plan->batch_schedule, step, progress));
}

double plan_clip_at(const Plan *plan, int64_t step, double progress)
{
    return plan->clip * plan_schedule_at(plan, plan->clip_schedule, step, progress);
}

double plan_rate_at(const Plan *plan, int64_t step, double progress)
{
    return plan_schedule_at(plan, plan->groups[1].lr_schedule, step, progress);
}
