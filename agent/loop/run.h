// A run: baseline, then propose, commit, train, judge and record, until a limit or the user ends it (docs/running.md).
// It works in the current folder, which is the lab. A process has one run open at a time.
#pragma once

#include "agent/jobs/slots.h"
#include "agent/judge/final_check.h"
#include "llm/llm.h"
#include "plan/compile.h"
#include "records/tag_store.h"

#include <signal.h>
#include <stdio.h>

// What it points to must outlive the run.
typedef struct {
    const char *tag; // NULL: named after the dataset
    Hardware hardware;
    Protocol protocol;
    const Source *source; // the base of a new tag; it may hold AUTO
    Sandbox sandbox;      // for that source
    const char *rev;      // the base's parent; NULL for HEAD
    const char *start;    // the options that chose the source, which a resume must repeat
    const char *command;  // the whole command line, for the record

    // Limits on the tag, over all its resumes; 0 for none, but a paid LLM always has a cap.
    int max;
    double max_hours, max_dollars;

    JudgeRule judge;
    bool early_stop;
    int final_seeds;        // 0: no final check
    double timeout_seconds; // of one training; 0: worked out from the budget and the baseline
    int slots;
    Launch launch;
    LlmOptions llm;
    double llm_share; // 0: the default

    const char *agent;  // a shell command that does research through the tools, or NULL
    int agent_restarts; // in a row, without its having asked for a training
    // If given, nothing is proposed: the run gets a baseline and serves the queue until these requests have been met.
    const Words *awaited;

    FILE *out;
    const volatile sig_atomic_t *interrupt; // once it is not 0, trainings are killed and the run ends
} RunOptions;

typedef struct Run Run;

// Claims the tag, checks all that can be checked before training, and commits the base of a new tag. The dataset must
// have been prepared. Release *out with run_close, also on failure.
int run_open(Run **out, const RunOptions *options, Error *err);
const TagStore *run_store(const Run *run);
// Runs to the end. Being stopped or interrupted is no failure.
int run_experiments(Run *run, Error *err);
// The status file's object (docs/formats.md), which the caller releases.
cJSON *run_summary(const Run *run);
void run_close(Run *run);
