// Faults of the machine, told apart from those of a proposal.
#pragma once

#include "agent/loop/experiments.h"
#include "agent/loop/patience.h"

// Start with the first two.
typedef struct {
    const TagStore *store;
    const TagBase *base;
    bool cannot_compile; // the base failed to compile when last tried
    Patience patience;
} Faults;

// Fails while a disk that the run writes to is full.
int faults_check_room(const Faults *faults, Error *err);
// Also if the base does not compile, which no proposal can be blamed for.
int faults_check_machine(Faults *faults, Error *err);
// Whether what failed so is worth trying again.
bool faults_may_pass(const Faults *faults, const Error *err);
// Whether a training may have failed for such a fault. `began` is by clock_now, or 0 if it never did.
bool faults_struck(const Faults *faults, const TrainingRecord *training, double began);
