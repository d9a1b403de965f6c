#include "train/budget.h"

#include <math.h>

static double flops_so_far(const Spent *spent, const Plan *plan)
{
    double latest = plan_flops_per_token(plan_phase(plan, spent->phase));
    return spent->earlier.flops + latest * (double)(spent->tokens - spent->earlier.tokens);
}

void budget_enter(Spent *spent, const Plan *plan, int phase)
{
    if (phase == spent->phase)
        return;
    spent->earlier.flops = flops_so_far(spent, plan);
    spent->earlier.tokens = spent->tokens;
    spent->earlier.seconds = spent->seconds;
    for (; spent->phase < phase; spent->phase++)
        spent->earlier.ends.steps[spent->phase] = spent->steps;
}

void budget_spend(Spent *spent, int step_tokens, double step_seconds)
{
    spent->steps++;
    spent->tokens += step_tokens;
    spent->seconds += step_seconds;
}

static double seconds_for(const Spent *spent, double tokens)
{
    double rate = (double)(spent->tokens - spent->earlier.tokens) / fmax(spent->seconds - spent->earlier.seconds, 1e-9);
    return spent->steps ? tokens / rate : 0;
}

double budget_progress(const Spent *spent, const Protocol *protocol)
{
    if (protocol->steps)
        return fmin((double)spent->steps / (double)protocol->steps, 1);
    return fmin(spent->seconds / protocol->budget_seconds, 1);
}

double budget_next_progress(const Spent *spent, const Protocol *protocol, int step_tokens)
{
    Spent after = *spent;
    budget_spend(&after, step_tokens, seconds_for(spent, step_tokens));
    return budget_progress(&after, protocol);
}

bool budget_allows(const Spent *spent, const Protocol *protocol, double step_tokens)
{
    if (protocol->steps)
        return spent->steps < protocol->steps;
    return spent->seconds + seconds_for(spent, step_tokens) <= protocol->budget_seconds;
}

double budget_slowdown(const Spent *spent, const Plan *plan, int phase)
{
    // For what neither count shows, such as recomputing, or the updates of a smaller batch.
    static const double MARGIN = 2;
    const Plan *latest = plan_phase(plan, spent->phase), *next = plan_phase(plan, phase);
    if (next == latest)
        return 1;
    double flops = plan_flops_per_token(next) / plan_flops_per_token(latest);
    return MARGIN * fmax(1, fmax(flops, (double)next->node_count / latest->node_count));
}

bool budget_is_overrun(const Spent *spent, const Protocol *protocol)
{
    return !protocol->steps && spent->seconds - protocol->budget_seconds > fmax(0.02 * protocol->budget_seconds, 1);
}

double budget_tokens_per_second(const Spent *spent)
{
    return (double)spent->tokens / fmax(spent->seconds, 1e-9);
}

double budget_flops_per_second(const Spent *spent, const Plan *plan)
{
    return flops_so_far(spent, plan) / fmax(spent->seconds, 1e-9);
}

double budget_seconds_left(const Spent *spent, const Protocol *protocol)
{
    if (protocol->steps)
        return (double)(protocol->steps - spent->steps) * spent->seconds / fmax((double)spent->steps, 1);
    return fmax(protocol->budget_seconds - spent->seconds, 0);
}
