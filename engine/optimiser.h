// The update: clipping, each group's rule on batches of parameters that share a shape, and the weights' average.
#pragma once

#include "engine/rule_batch.h"

typedef struct {
    const Params *params;
    float *values;  // device: what changes from step to step, so that an update can be replayed
    float *squares; // device: their sum over the gradients, for clipping
    RuleBatch *batches;
    int value_count, batch_count;
    size_t lane_starts[LANE_COUNT]; // in the workspace
    size_t workspace_bytes;         // needed only during an update, so it shares the activations' memory
} Optimiser;

void optimiser_lay_out(Optimiser *optimiser, const Params *params, Carver *carver, size_t activation_bytes);
// Every launch must then be given the same workspace.
void optimiser_upload(const Optimiser *optimiser, Backend *backend, void *workspace);
void optimiser_free(Optimiser *optimiser);

// Fills values[value_count], for the caller to upload to Optimiser.values.
void optimiser_step_values(float *values, const Optimiser *optimiser, int64_t step, double progress, int micro_batches);
// The part of an update that is the same at every step, and so can be a graph.
void optimiser_launch(const Optimiser *optimiser, Launcher *launcher, void *workspace);
// The rest, which follows it: the groups that have a cadence.
void optimiser_launch_cadenced(const Optimiser *optimiser, Launcher *launcher, void *workspace, int64_t step);
// Moves the weights' average, if the plan keeps one, once every weight is up to date. It cannot be part of a graph.
void optimiser_average(const Optimiser *optimiser, Launcher *launcher, int64_t step, double progress);
