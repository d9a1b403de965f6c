// The final check (docs/running.md). The search chose its winner by scores on the validation rows, so that score
// flatters it. Baseline and winner are trained again on seeds, and scored on rows, that had no part in the choice.
#pragma once

#include "agent/judge/review.h"

// Baseline and winner on one seed. 0 stands for no score.
typedef struct {
    double baseline, winner;
} FinalPair;

// `night` is the noise that the search measured. It leaves the result's numbers of experiments and job to the caller.
// Without an interval, as when the winner failed on a seed, the means, the gain and its bounds are 0.
FinalResult final_sum_up(const FinalPair *pairs, int count, Noise night);
// Appends one line, without its end: "held-out gain: 0.018000 (95% interval 0.015516 to 0.020484, 3 seeds): confirmed".
void final_describe(Buffer *out, const FinalResult *final);

enum { MAX_FINAL_SEEDS = 32 };

typedef struct {
    const Journal *journal;
    const Tag *tag;
    int first_job; // of those that this run starts
    int seeds;
    const TrainingOrder *running; // [running_count]
    int running_count;
} FinalCheck;

typedef struct {
    TrainingOrder orders[2 * MAX_FINAL_SEEDS]; // those that it lacks, and that are not running
    int count;
    FinalResult result; // its `seeds` is 0 until it lacks none
} FinalNext;

// Whether the best is not the baseline, and has not been checked under the present conditions.
bool final_is_due(const FinalCheck *check);
// Fails once a training has been lost too often.
int final_next(FinalNext *out, const FinalCheck *check, Error *err);
