// The trainings of the final check. The search chose its winner by scores on the validation rows, so that score
// flatters it. Baseline and winner are trained again on seeds, and scored on rows, that had no part in the choice.
#pragma once

#include "agent/judge/review.h"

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
