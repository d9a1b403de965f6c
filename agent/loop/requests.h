// Serves the tag's queue (agent/tools/queue.h). It keeps no state: the queue, the slots and the journal say what is
// left.
#pragma once

#include "agent/loop/trainings.h"

// Starts or refuses the oldest request that waits, if a slot is free. Returns 1 if it did.
int requests_serve(Trainings *trainings, Faults *faults, Error *err);
// Whether any of these has yet to become an experiment or a probe.
bool requests_wait(const Trainings *trainings, const Words *ids);
// Whether an experiment that was asked for is open, or a probe is in training.
bool requests_are_training(const Trainings *trainings);
// Starts those of the best's ablations that are missing, in the free slots, if there is time for a training.
int requests_ablate(Trainings *trainings, Faults *faults, double trainings_left, Error *err);
