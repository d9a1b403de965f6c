// The loop in which an LLM writes kernels, and learns what the judge made of each.
#pragma once

#include "kernel_search/search/archive.h"
#include "llm/llm.h"

typedef struct {
    Llm *llm;
    Archive *archive;
    const Testbed *testbed;
    const char *against, *hint; // each may be NULL
    bool use_tools;
    int turns;           // for each task
    double max_hours;    // over all tasks; 0 for no cap
    double started;      // by clock_now
    double rest_seconds; // for llm_next_rest
} KernelSearch;

// Judges a kernel file's text, which it takes over. *record, which the caller releases, is not yet in the archive.
int kernel_judge(cJSON **record, const KernelSearch *search, const Task *task, char *source, const char *origin,
                 Error *err);
// Reports each turn on standard error. Every attempt is archived as soon as it is judged, so it may be interrupted.
// `start` is an attempt to go on from, or NULL.
int kernel_search(KernelSearch *search, const Task *task, const cJSON *start, Error *err);

// remeasure.c judges kernels with stale figures again, and archives them as new attempts.
// Call archive_set_aside_stale first.
// Those of the task, on this model of card, that were once correct. `against` is as for benchmark_add_incumbent.
int remeasure_attempts(Archive *archive, const Task *task, const char *against, const Testbed *testbed, Error *err);
// The task's promoted kernel, if the archive has no present figures for it. A new promotion then cannot lose its
// source.
int remeasure_promoted(Archive *archive, const Task *task, const Testbed *testbed, Error *err);
