// The update: clipping, AdamW for each parameter, a step on each n-gram table's touched rows, and Muon on batches of
// matrices that share a group and a shape.
#pragma once

#include "engine/launch.h"
#include "engine/params.h"

typedef struct {
    int group, first; // `first` indexes Optimiser.states
    MuonArgs args;
} MuonBatch;

typedef struct {
    const Params *params;
    StepValues *values; // device, by group
    float *squares;     // device: their sum over the gradients, for clipping
    ParamState *states; // device: Muon's matrices, batch after batch
    int *matrices;      // their ids
    int matrix_count;
    MuonBatch *batches;
    int batch_count;
    size_t workspace_bytes; // needed only during an update, so it shares the activations' memory
} Optimiser;

void optimiser_lay_out(Optimiser *optimiser, const Params *params, Carver *carver, size_t activation_bytes);
void optimiser_upload(const Optimiser *optimiser, Backend *backend);
void optimiser_free(Optimiser *optimiser);

// Fills values[group], for the caller to upload to Optimiser.values.
void optimiser_step_values(StepValues *values, const Plan *plan, int64_t step, double progress, int micro_batches);
void optimiser_launch(const Optimiser *optimiser, Launcher *launcher, void *workspace);
// Moves the weights' average, if the plan keeps one, once every weight is up to date. It cannot be part of a graph.
void optimiser_average(const Optimiser *optimiser, Launcher *launcher, int64_t step, double progress);
