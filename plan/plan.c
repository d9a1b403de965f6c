// Questions about a validated plan.
#include "plan/plan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void plan_free(Plan *plan)
{
    if (!plan)
        return;
    free(plan->schedules);
    free(plan->groups);
    free(plan->params);
    free(plan->nodes);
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

static int64_t elements(const Plan *plan, int param)
{
    return (int64_t)plan->params[param].rows * plan->params[param].cols;
}

int64_t plan_parameters(const Plan *plan)
{
    int64_t total = 0;
    for (int id = 1; id <= plan->param_count; id++)
        total += elements(plan, id);
    return total;
}

static int64_t node_flops(const Plan *plan, const PlanNode *node)
{
    switch (node->op) {
    case OP_LINEAR:
    case OP_HEAD_LOSS:
        return 6 * elements(plan, node->weight);
    case OP_MLP:
        return 6 * ((1 + node->gated) * elements(plan, node->weight) + elements(plan, node->out_weight));
    case OP_SCALE:
        return 6 * elements(plan, node->gate);
    case OP_ATTENTION: {
        int64_t weights = elements(plan, node->out_weight) + elements(plan, node->gate);
        for (int i = 0; i < 3; i++)
            weights += elements(plan, node->weight + i);
        for (int i = 0; i < node->value_count; i++)
            weights += elements(plan, node->values[i].gate);
        int64_t window = node->window && node->window < plan->seq ? node->window : plan->seq;
        return 6 * weights + 12 * window * node->heads * node->head_dim;
    }
    default:
        return 0;
    }
}

double plan_flops_per_token(const Plan *plan)
{
    int64_t total = 0;
    for (int id = 1; id <= plan->node_count; id++)
        total += node_flops(plan, &plan->nodes[id]);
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

double plan_rate_at(const Plan *plan, int64_t step, double progress)
{
    return plan_schedule_at(plan, plan->groups[1].lr_schedule, step, progress);
}

bool plan_adjusts_heads(const PlanNode *node)
{
    return node->sharpness || node->key_offset;
}

int plan_node_inputs(const PlanNode *node, int inputs[MAX_NODE_INPUTS])
{
    int count = 0;
    if (node->x)
        inputs[count++] = node->x;
    if (node->add_to)
        inputs[count++] = node->add_to;
    if (node->other)
        inputs[count++] = node->other;
    for (int i = 0; i < node->term_count; i++)
        inputs[count++] = node->terms[i].x;
    return count;
}
