// Whether a change makes a step faster, from pairs of times without it and with it. One that changes nothing wins at
// most one race in a thousand, by Student's test on the pairs' differences.
#pragma once

#include "base/statistics.h"

#include <stdbool.h>

// Start as {0}.
typedef struct {
    int pairs_won;
    Moments before, gains;
} Race;

typedef struct {
    double before, after, error; // the mean times, and the standard error of their difference
    bool won;
} RaceResult;

void race_add(Race *race, double before, double after);
// A race is given up early, but never won early.
bool race_is_over(const Race *race);
// Once it is over.
RaceResult race_result(const Race *race);
