// An experiment's diff as people and LLMs read it: with the values that it trained with, where its commit says AUTO.
#pragma once

#include "records/git.h"

// Appends the patch between the sources that a commit and its parent stand for.
int diff_resolved(Buffer *out, Repo *repo, const Experiment *experiment, Error *err);
// Reads that from the experiment's folder, or else its commit's own patch. `dir` is a dataset's folder.
bool diff_file_read(Buffer *out, const char *dir, int experiment);
