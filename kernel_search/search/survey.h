// The trainer's own kernels as tasks: runs a plan, and times each matmul and attention that a task can describe.
#pragma once

#include "kernel_search/task/task.h"
#include "plan/plan.h"

typedef struct {
    char task[TASK_NAME_SIZE];
    int calls;                     // in one micro-batch
    double seconds, limit_seconds; // of them all; the limit is 0 if the hardware's peaks are unknown
} SurveyRow;

// Most time above the limit first. The caller frees *rows.
int survey_plan(SurveyRow **rows, size_t *count, const Plan *plan, const Hardware *hardware, Error *err);
