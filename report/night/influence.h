// What a night measured about each setting. Only an experiment that differs from its parent in one setting and nothing
// else says anything about that setting, and only if the difference stands out from the noise between seeds.
#pragma once

#include "report/night/night.h"

typedef struct {
    const Row *row;     // its one change is what was measured
    double gain, reach; // positive is better; the true gain lies within `reach` of it
} Effect;

typedef struct {
    const char *name;
    const char *first, *last; // its value in the baseline, and in the winner if a keep changed it; "" if unknown
    int trials, keeps;
    int alone; // scored trials that changed nothing else
    bool won;  // the winner's value was measured to be better than the baseline's
} Influence;

// The texts and rows point into the night.
typedef struct {
    Influence *items; // those that won, then those that were kept, then the rest
    size_t count;
    Effect *effects; // the largest first
    size_t effect_count;
} Influences;

Influences influences_of(const Night *night);
// True if the winner is known to have another value of it than the baseline.
bool influence_changed(const Influence *influence);
void influences_free(Influences *influences);
