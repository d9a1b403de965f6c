// Whether a found kernel belongs in the trainer: it is judged again, then checked and timed within real steps.
#pragma once

#include "kernel_search/search/archive.h"
#include "plan/plan.h"

// Tries the archive's best for the task, once stale attempts and a stale promotion have been measured again, and
// stores it if it passes. Appends a line that says what happened to
// `report`, and returns 1 if it was promoted, 0 if it was not, and -1 if it could not be tried.
int kernel_promote(Buffer *report, const Task *task, const Plan *plan, Archive *archive, const Testbed *testbed,
                   Error *err);
