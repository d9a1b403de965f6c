// The options of `run` beyond train_options and llm_options, for the commands that start it.
#pragma once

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
