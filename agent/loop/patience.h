// How long a fault of the machine, such as a full disk, is waited out. Times are by clock_now.
#pragma once

#include <stdbool.h>

enum { PATIENCE_MINUTES = 10 };

// Start as {0}.
typedef struct {
    double first_seen, last_seen; // of the latest spell of faults
} Patience;

// Notes a fault. Returns true if it begins a spell: there was none for half a minute.
bool patience_note(Patience *patience, double now);
bool patience_is_spent(const Patience *patience);
bool patience_saw_fault_since(const Patience *patience, double time);
