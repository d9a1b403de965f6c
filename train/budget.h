// The protocol's clock: how far a run has come, and when it ends. Every step is timed.
#pragma once

#include "train/protocol.h"

// What the steps so far have used. Start it as {0}.
typedef struct {
    int64_t steps, tokens;
    double seconds;
} Spent;

void budget_spend(Spent *spent, int step_tokens, double step_seconds);
// From 0 to 1, for the step that comes next.
double budget_progress(const Spent *spent, const Protocol *protocol);
// For the step after that, whose size must be chosen before this one has ended: exact with --steps, else a forecast.
double budget_next_progress(const Spent *spent, const Protocol *protocol, int step_tokens);
// Whether a step of this size would, at the rate so far, end within the budget. The first always may run.
bool budget_allows(const Spent *spent, const Protocol *protocol, int step_tokens);
// True if a run has passed its budget by more than 2% and 1 s, and so has no score.
bool budget_is_overrun(const Spent *spent, const Protocol *protocol);
double budget_tokens_per_second(const Spent *spent);
double budget_seconds_left(const Spent *spent, const Protocol *protocol);
