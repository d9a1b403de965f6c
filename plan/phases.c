#include "plan/phases.h"

#include "base/memory.h"

#include <string.h>
#include <sys/param.h>

int plan_phase_count(const Plan *plan)
{
    return plan->earlier_count + (plan_phase_start(plan, plan->earlier_count) < 1);
}

const Plan *plan_phase(const Plan *plan, int phase)
{
    return phase < plan->earlier_count ? &plan->earlier[phase + 1] : plan;
}

double plan_phase_start(const Plan *plan, int phase)
{
    return phase ? plan_phase(plan, phase - 1)->until : 0;
}

int plan_phase_at(const Plan *plan, double progress, int reached)
{
    while (reached + 1 < plan_phase_count(plan) && plan_phase_start(plan, reached + 1) <= progress + 1e-12)
        reached++;
    return reached;
}

int plan_first_phase(const Plan *plan, int param)
{
    int phase = 0;
    while (phase < plan->earlier_count && !plan_phase(plan, phase)->params[param].first_node)
        phase++;
    return phase;
}

double plan_mean_flops_per_token(const Plan *plan)
{
    double flops = (1 - plan_phase_start(plan, plan->earlier_count)) * plan_flops_per_token(plan);
    for (int i = 0; i < plan->earlier_count; i++)
        flops +=
            (plan_phase_start(plan, i + 1) - plan_phase_start(plan, i)) * plan_flops_per_token(plan_phase(plan, i));
    return flops;
}

int plan_most_rows(const Plan *plan)
{
    int rows = plan->rows;
    for (int phase = 0; phase < plan->earlier_count; phase++)
        rows = MAX(rows, plan_phase(plan, phase)->rows);
    return rows;
}

int64_t phases_steps_missed(const PhaseEnds *ends, const PlanParam *param, int every)
{
    int64_t missed = 0;
    for (int i = 0; i < MAX_PHASES; i++)
        if (ends->steps[i] && param->rests >> i & 1)
            missed += ends->steps[i] / every - (i ? ends->steps[i - 1] / every : 0);
    return missed;
}

int phases_share(Plan *plan, Error *err)
{
    if (plan_phase_count(plan) > MAX_PHASES)
        return fail(err, "there are %d phases; the most is %d", plan_phase_count(plan), MAX_PHASES);
    for (int i = 0; i < plan->earlier_count; i++) {
        Plan *phase = &plan->earlier[i + 1];
        if (phase->until <= plan_phase_start(plan, i))
            return fail(err, "phase %d ends at %g, which is not after its start", i, phase->until);
        if (plan->seq % phase->seq)
            return fail(err, "training: its row_length is %d; it must divide the sequence length, %d", phase->seq,
                        plan->seq);
        phase->vocab = plan->vocab;
        phase->average_schedule = plan->average_schedule;
        phase->schedule_count = plan->schedule_count;
        phase->schedules = plan->schedules;
        phase->group_count = plan->group_count;
        phase->groups = plan->groups;
        phase->formula_count = plan->formula_count;
        phase->formulas = plan->formulas;
        size_t bytes = ((size_t)plan->param_count + 1) * sizeof(PlanParam);
        phase->param_count = plan->param_count;
        phase->params = memcpy(xmalloc(bytes), plan->params, bytes);
    }
    return 0;
}

static int check_copy(const Plan *plan, int id, Error *err)
{
    const PlanParam *copy = &plan->params[id];
    if (copy->copy_of > plan->param_count)
        return fail(err, "it is a copy of a parameter that does not exist");
    const PlanParam *source = &plan->params[copy->copy_of];
    if (source->rows != copy->rows || source->cols != copy->cols)
        return fail(err, "it is [%d, %d], and cannot be a copy of %s, which is [%d, %d]", copy->rows, copy->cols,
                    source->name, source->rows, source->cols);
    if (source->ngram || copy->ngram)
        return fail(err, "n-gram tables cannot be copied, as each name hashes differently");
    if (plan_first_phase(plan, copy->copy_of) >= plan_first_phase(plan, id))
        return fail(err, "it is a copy of %s, so its first phase must come after one that uses %s; see phase_number()",
                    source->name, source->name);
    return 0;
}

// All phases store a parameter alike.
static int check_shared_param(Plan *plan, int id, Error *err)
{
    PlanParam *param = &plan->params[id];
    for (int i = 1; i <= plan->earlier_count; i++) {
        param->joined |= plan->earlier[i].params[id].joined;
        param->is_head |= plan->earlier[i].params[id].is_head;
    }
    for (int i = 1; i <= plan->earlier_count; i++)
        plan->earlier[i].params[id].is_head = param->is_head;
    if (!plan_phase(plan, plan_first_phase(plan, id))->params[id].first_node)
        return fail(err, "this parameter is never used; use it or remove it");
    return param->copy_of ? check_copy(plan, id, err) : 0;
}

// A copy in its source's group takes over its state, and so its past.
static bool rests_in(const Plan *plan, int id, int phase)
{
    const PlanParam *params = plan->params;
    while (params[id].copy_of && params[params[id].copy_of].group == params[id].group &&
           phase < plan_first_phase(plan, id))
        id = params[id].copy_of;
    return !plan_phase(plan, phase)->params[id].first_node;
}

static void note_rests(Plan *plan, int id)
{
    for (int i = 0; i < plan->earlier_count; i++)
        plan->params[id].rests |= (unsigned)rests_in(plan, id, i) << i;
    for (int i = 1; i <= plan->earlier_count; i++)
        plan->earlier[i].params[id].rests = plan->params[id].rests;
}

int phases_check(Plan *plan, Error *err)
{
    for (int id = 1; id <= plan->param_count; id++) {
        const PlanParam *param = &plan->params[id];
        if (check_shared_param(plan, id, err) < 0)
            return fail_within(err, "%s", param->name);
        if (param->is_head && param->joined) // a head is stored with padding
            return fail(err, "the head cannot be tied to %s; tie it to a table()", param->name);
    }
    for (int id = 1; id <= plan->param_count; id++)
        note_rests(plan, id);
    return 0;
}
