// Whether a kernel leaves a model's results as they are: the losses and gradients of one micro-batch, without it and
// with it.
#pragma once

#include "train/stepper.h"

// In this order, each on a new engine with the same tokens. Only FP8 needs the nudged one.
typedef enum { CHECK_STANDARD, CHECK_NUDGED, CHECK_CANDIDATE } CheckPass;

// The losses of one micro-batch, or a parameter's gradient.
typedef struct {
    float *standard; // without the candidate
    double error, bound;
} Agreement;

typedef struct {
    const Plan *plan;
    Agreement *all;             // by parameter, with the losses at 0
    Agreement losses, gradient; // the candidate's; of the gradient that comes nearest to its bound
} StepCheck;

StepCheck step_check_new(const Plan *plan);
// It changes the engine's weights, and leaves it after an update.
int step_check_take(StepCheck *check, CheckPass pass, const Stepper *stepper, Error *err);
// After the candidate's pass.
bool step_check_passed(const StepCheck *check);
// `losses` and `gradient` keep their figures.
void step_check_free(StepCheck *check);
