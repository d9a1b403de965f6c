// Faults of the machine, told apart from those of a proposal.
#pragma once

#include "agent/loop/experiments.h"

enum { PATIENCE_MINUTES = 10 };

// How long a fault, such as a full disk, is waited out. Times are by clock_now. Start as {0}.
typedef struct {
    double first_seen, last_seen; // of the latest spell of faults
} Patience;

// Notes a fault. Returns true if it begins a spell: there was none for half a minute.
bool patience_note(Patience *patience, double now);
bool patience_is_spent(const Patience *patience);
bool patience_saw_fault_since(const Patience *patience, double time);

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
