// `train --diagnostics`: chooses the steps that the gauge reads, within a share of the budget, and reports them.
#pragma once

#include "engine/gauge.h"
#include "train/budget.h"
#include "train/reporter.h"
#include "train/stepper.h"

enum { DIAGNOSTIC_POINTS = 3 };

// As {0} it does nothing.
typedef struct {
    Gauge *gauge;                // the engine's
    int cadence;                 // the longest of any group
    int allowed, taken, routine; // readings on the clock
    int next_point, shown[DIAGNOSTIC_POINTS], shown_count;
    int64_t steps;                         // begun, so one that diverged counts
    double latest_progress, read_progress; // of the latest step, and of the latest that was read
    bool alarmed, has_news;
} Diagnostics;

// Before the clock starts. If they cannot be had it says so, and the training goes on without.
Diagnostics diagnostics_start(const Instance *instance, const Protocol *protocol, Reporter *reporter);
void diagnostics_before_step(Diagnostics *diagnostics, int64_t step, double progress);
// `smooth_loss` is that of the steps before.
int diagnostics_after_step(Diagnostics *diagnostics, double loss, double smooth_loss, Reporter *reporter, Error *err);
// Once the model has been saved and scored, as it leaves gradients behind. Later calls do nothing.
void diagnostics_report(Diagnostics *diagnostics, Stepper *stepper, const Spent *spent, bool diverged,
                        Reporter *reporter);
