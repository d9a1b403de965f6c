// Feeds optimiser steps to the engine, always one micro-batch ahead, so that the device never waits for the host.
#pragma once

#include "data/loader.h"
#include "train/instance.h"

typedef struct {
    Engine *engine;
    Loader *loader;  // if NULL, every micro-batch is `tokens` as the caller filled it
    int32_t *tokens; // a micro-batch for each rank; all ranks read the same rows, and each takes its part
    int rank, ranks;
    int rows, seq;           // of a micro-batch in the present phase, before it is cut
    int most_rows;           // in any phase
    int queued;              // micro-batches of the coming step that the engine has already
    ReadPlace read, trained; // after the rows that have been queued, and after those of the last step
} Stepper;

// Release with stepper_free.
Stepper stepper_new(const Instance *instance, Loader *loader);
// For a run that resumes: reads the last row that it trained on, at which the loader must stand.
int stepper_catch_up(Stepper *stepper, Error *err);
// Before a step of which nothing is queued. A phase that is not a later one is ignored.
void stepper_enter(Stepper *stepper, int phase);
// Fills `tokens` at random, for a stepper with no loader.
void stepper_draw_tokens(Stepper *stepper, int vocab, uint64_t seed);

typedef struct {
    int64_t number;
    double progress;
    int tokens, next_tokens; // over all ranks, of this step and of the next; 0 if none follows
    int next_phase;
} Step;

// Returns when the step's update is done, with this rank's mean loss. The first micro-batch of the next step is running
// by then.
int stepper_step(Stepper *stepper, double *loss, Step step, Error *err);
// Waits for that micro-batch, if no step is to follow after all. It has changed no weight.
int stepper_finish(Stepper *stepper, Error *err);
void stepper_free(Stepper *stepper);
