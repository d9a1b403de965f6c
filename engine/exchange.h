// The engine's part in data-parallel training. Every rank holds all weights and runs its own rows. During the last
// backward pass of a step, gradients are summed over the ranks as they become complete. Of the matrices whose rule
// has a matrix function, each rank then steps its share and sends it to the others. All ranks step the rest.
// A Reduction needs peers; without them the other calls do nothing.
#pragma once

#include "engine/optimiser.h"
#include "engine/touched.h"

int exchange_ranks(const Backend *backend);

// Of `count` matrices, those whose step `rank` takes.
typedef struct {
    int first, count;
} Share;
Share exchange_share(const Backend *backend, int count, int rank);

// Gradients lie in the order of first use, so a backward pass completes them from the end.
typedef struct {
    Backend *backend;
    const Params *params;
    const Touched *touched; // of an n-gram table, only these rows are summed
    size_t bucket_floats;
    int complete, sent; // the lowest id whose gradient is complete, and the lowest that is being summed
} Reduction;
Reduction reduction_begin(Backend *backend, const Params *params, const Touched *touched);
// After a node's backward pass. It sends what is complete once that is worth a call.
void reduction_advance(Reduction *reduction, int node);
// Sends the rest. Work that is queued after this sees the sums.
void reduction_end(Reduction *reduction);

// After an update: each matrix's owner sends its new weights.
void exchange_weights(const Optimiser *optimiser, Backend *backend);
// Before saving: each matrix's owner sends its optimiser state.
void exchange_moments(const Optimiser *optimiser, Backend *backend);
