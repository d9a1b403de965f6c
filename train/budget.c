#include "train/budget.h"

#include <math.h>

void budget_spend(Spent *spent, int step_tokens, double step_seconds)
{
    spent->steps++;
    spent->tokens += step_tokens;
    spent->seconds += step_seconds;
}

static double seconds_for(const Spent *spent, double tokens)
{
    return spent->steps ? tokens / budget_tokens_per_second(spent) : 0;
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

bool budget_allows(const Spent *spent, const Protocol *protocol, int step_tokens)
{
    if (protocol->steps)
        return spent->steps < protocol->steps;
    return spent->seconds + seconds_for(spent, step_tokens) <= protocol->budget_seconds;
}

bool budget_is_overrun(const Spent *spent, const Protocol *protocol)
{
    return !protocol->steps && spent->seconds - protocol->budget_seconds > fmax(0.02 * protocol->budget_seconds, 1);
}

double budget_tokens_per_second(const Spent *spent)
{
    return (double)spent->tokens / fmax(spent->seconds, 1e-9);
}

double budget_seconds_left(const Spent *spent, const Protocol *protocol)
{
    if (protocol->steps)
        return (double)(protocol->steps - spent->steps) * spent->seconds / fmax((double)spent->steps, 1);
    return fmax(protocol->budget_seconds - spent->seconds, 0);
}
