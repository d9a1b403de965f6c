// A tree-structured Parzen estimator on the unit cube. It splits the trials into the good and the rest, fits a density
// to each, and of many candidates takes the one that is likeliest under the first relative to the second.
#pragma once

#include "base/random.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    int levels;     // 0: continuous. Otherwise level i lies at (i + 0.5) / levels
    bool unordered; // neighbouring levels are no more alike than others
} Dimension;

typedef struct {
    const Dimension *dimensions;
    size_t dimension_count;
    const double *points; // [count][dimension_count], the best first; NAN where a value is not known
    size_t count;         // at least 1
    size_t scored;        // those after these failed or are still running
} Observations;

// How many of the first observations count as good.
size_t tpe_good_count(const Observations *seen);

// Suggests a good observation, whose index it returns, with some coordinates moved. `moves` gets those, and NAN for
// the others.
size_t tpe_suggest(double *moves, const Observations *seen, Random *random);
