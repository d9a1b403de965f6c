// What the final check's scores come to (docs/running.md).
#pragma once

#include "agent/judge/judge.h"
#include "base/buffer.h"
#include "records/journal.h"

// Baseline and winner on one seed. 0 stands for no score.
typedef struct {
    double baseline, winner;
} FinalPair;

// `night` is the noise that the search measured. It leaves the result's numbers of experiments and job to the caller.
// Without an interval, as when the winner failed on a seed, the means, the gain and its bounds are 0.
FinalResult final_sum_up(const FinalPair *pairs, int count, Noise night);
// Appends one line, without its end: "held-out gain: 0.018000 (95% interval 0.015516 to 0.020484, 3 seeds): confirmed".
void final_describe(Buffer *out, const FinalResult *final);
