// Kernels whose figures are stale are judged again, and archived as new attempts. Call archive_set_aside_stale first.
#pragma once

#include "kernel_search/search/archive.h"

// Those of the task, on this model of card, that were once correct. `against` is as for benchmark_add_incumbent.
int remeasure_attempts(Archive *archive, const Task *task, const char *against, const Testbed *testbed, Error *err);
// The task's promoted kernel, if the archive has no present figures for it. A new promotion then cannot lose its
// source.
int remeasure_promoted(Archive *archive, const Task *task, const Testbed *testbed, Error *err);
