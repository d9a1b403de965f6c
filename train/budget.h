// The protocol's clock: how far a run has come, and when it ends. Every step is timed.
#pragma once

#include "plan/phases.h"
#include "train/protocol.h"

// What the steps so far have used. Start it as {0}.
typedef struct {
    int64_t steps, tokens;
    double seconds;
    int phase; // of the latest step
    struct {
        int64_t tokens;
        double seconds, flops;
        PhaseEnds ends;
    } earlier; // in the phases before that
} Spent;

// Before spending a step of `phase`.
void budget_enter(Spent *spent, const Plan *plan, int phase);
void budget_spend(Spent *spent, int step_tokens, double step_seconds);
// From 0 to 1, for the step that comes next.
double budget_progress(const Spent *spent, const Protocol *protocol);
// For the step after that, whose size must be chosen before this one has ended: exact with --steps, else a forecast.
double budget_next_progress(const Spent *spent, const Protocol *protocol, int step_tokens);
// Whether a step of this size would, at the latest phase's rate, end within the budget. The first always may run.
bool budget_allows(const Spent *spent, const Protocol *protocol, double step_tokens);
// How many times as long to expect a token of `phase` to take as one of the latest; never under 1. It errs high.
double budget_slowdown(const Spent *spent, const Plan *plan, int phase);
// True if a run has passed its budget by more than 2% and 1 s, and so has no score.
bool budget_is_overrun(const Spent *spent, const Protocol *protocol);
double budget_tokens_per_second(const Spent *spent);
double budget_flops_per_second(const Spent *spent, const Plan *plan);
double budget_seconds_left(const Spent *spent, const Protocol *protocol);
