// What the commands of the researcher's tools share: which tag they mean, the working files as an idea, and serving
// the queue while no run does.
#pragma once

#include "agent/tools/tools.h"
#include "cli/train_options.h"

extern const Option desk_options[];    // --tag --json
extern const Option serving_options[]; // --judge --no-early-stop --timeout --launcher
// clang-format off
#define DESK_DATASET_OPTION {"dataset", OPTION_TEXT, "NAME", "the tag's dataset, if the lab has several", 0, 0}
#define DESK_FROM_OPTION \
    {"from", OPTION_TEXT, "EXP", "the files were edited from this experiment: carry only those edits over to the best", 0, 0}
// clang-format on

typedef struct {
    const Args *args;
    Bench bench;
    bool has_baseline;
    // The rest is private.
    char *dir, *tag;
    Hardware hardware; // once bench.compile points to it
    Protocol protocol;
    bool saw_run;
    Proposal proposal;
} Desk;

// Does a command's work at a desk, and prints the answer. With `any_tag`, the newest will do where several could be
// meant. Returns the exit status.
typedef int DeskWork(Answer *out, Desk *desk, Error *err);
int desk_run(const Args *args, bool any_tag, DeskWork *work, Error *err);
// Prints an answer, or with --json also a failure, and releases it. Returns `status`.
int desk_print(Answer *answer, const Args *args, int status, const Error *err);

// Each returns 0 or an exit status.
int desk_detect_hardware(Desk *desk, Error *err);
// Compiles the working files, for a tag that has no baseline.
int desk_check_alone(Answer *out, Desk *desk, Error *err);
// Measures a baseline if there is none, or waits for the run that is doing so.
int desk_need_baseline(Desk *desk, Error *err);
// The working files, after --rev, --preset and --set, as a change to the best or to --from. The desk owns its proposal.
int desk_read_idea(Idea *out, Desk *desk, Error *err);
// Runs the final check if it is due, and writes the report.
int desk_finish(Answer *out, Desk *desk, Error *err);
// "exp7" or "7".
int desk_read_number(int *out, const char *text, Error *err);
