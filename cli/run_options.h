// The options of `run` beyond train_options and llm_options, for the commands that start it.
#pragma once

#include "agent/loop/run.h"
#include "cli/command.h"

#include <cjson/cJSON.h>
#include <signal.h>
#include <stdio.h>

extern const Option run_options[];

// SIGINT or SIGTERM, once one has been caught. Any other signal that is caught ends nothing; ignoring it instead would
// pass on to children.
extern volatile sig_atomic_t run_interrupt;
void run_catch_signals(int first, int second, int flags); // flags of sigaction

// Runs the command of --on-finish, whose output goes to `out`. Its failure is only a warning.
void run_on_finish(const char *command, const cJSON *summary, FILE *out);
// The command for the record, less what does not bear on results and what may hold a secret; and those of its options
// that chose the source, whose names match the pattern `starting`.
void run_describe_command(Buffer *command, Buffer *start, const Args *args, const char *starting);
// Says where it is, and adds that to the summary. Its failure is only a warning.
void run_write_report(cJSON *summary, const Run *run, FILE *out);
