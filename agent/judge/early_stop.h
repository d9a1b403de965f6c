// Loss curves in brief, and the rule that gives up on a run.
#pragma once

#include "base/json.h"

enum { CURVE_POINTS = 20 };

// Point i is the mean training loss of the steps that ended with progress in (i / 20, (i + 1) / 20]. Start as {0}.
typedef struct {
    float loss[CURVE_POINTS];
    float rate[CURVE_POINTS]; // mean learning-rate multiplier
    int steps[CURVE_POINTS];  // 0: no such step
} Curve;

// Call for each step, with its own loss (not a smoothed one) and progress in [0, 1].
void curve_add(Curve *curve, double progress, double loss, double rate_multiplier);
cJSON *curve_to_json(const Curve *curve);
Curve curve_from_json(const cJSON *value); // empty if the value is missing or is not a curve

// What a run in progress is held against.
typedef struct {
    int number; // of the best experiment
    Curve curve;
    double noise; // the deviation between seeds, as a part of the score
} Pace;

// What to take the noise for until it has been measured.
#define EARLY_STOP_UNKNOWN_NOISE 0.05

// Whether the run in progress has no real chance of beating the best. If so, `why`, unless NULL, gets a sentence.
// Cheap enough to call after every step. Not for a baseline, a confirmation or a final rerun.
bool early_stop_hopeless(Buffer *why, const Curve *running, const Pace *best);
