// An experiment's loss curve, in a bounded number of points, and its file (docs/formats.md).
#pragma once

#include "agent/judge/early_stop.h"

#include <stdint.h>

enum { LOSS_CURVE_POINTS = 200 };

typedef struct {
    int64_t step;    // the last that the point covers
    double progress; // at that step
    double loss;     // the mean since the point before
} LossPoint;

// Start as {0}.
typedef struct {
    LossPoint points[LOSS_CURVE_POINTS];
    int count;
    int steps_in_last;
    Curve brief;
} LossCurve;

// Steps come in order, with progress from 0 to 1.
void loss_curve_add(LossCurve *curve, LossPoint step, double rate_multiplier);
// `dir` is a dataset's folder.
int loss_curve_save(const LossCurve *curve, const char *dir, int experiment, Error *err);
// On failure *out is empty.
int loss_curve_load(LossCurve *out, const char *dir, int experiment, Error *err);
