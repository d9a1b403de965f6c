// A run's phases. Each is a Plan of its own: its ops, rows and batch, over the schedules, groups, formulas and
// parameters of the whole. The whole plan is itself the model that is scored, and the last phase unless an earlier one
// lasts to the end. Phases count from 0.
#pragma once

#include "plan/plan.h"

int plan_phase_count(const Plan *plan);
const Plan *plan_phase(const Plan *plan, int phase);
// The phase that holds at this progress, but none before `reached`: a run never goes back.
int plan_phase_at(const Plan *plan, double progress, int reached);
double plan_phase_start(const Plan *plan, int phase);
// The first phase that uses a parameter, or plan->earlier_count if no earlier one does.
int plan_first_phase(const Plan *plan, int param);
// Over the phases, each by its share of the run.
double plan_mean_flops_per_token(const Plan *plan);
// The largest `rows` of any phase.
int plan_most_rows(const Plan *plan);

// The number of steps done when each phase ended; 0 for one that has not.
typedef struct {
    int64_t steps[MAX_PHASES];
} PhaseEnds;
// How many of a group's steps, which come once in `every`, a parameter has sat out in those phases.
int64_t phases_steps_missed(const PhaseEnds *ends, const PlanParam *param, int every);

// For plan_check. Before any node is checked, the first gives each earlier phase what it shares with the whole. After
// all are, the second checks what ties the phases together.
int phases_share(Plan *plan, Error *err);
int phases_check(Plan *plan, Error *err);
